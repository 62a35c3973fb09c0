"""What leave-one-out needs of each row: its directions, its leverage and its residual."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.exact.leave_one_out import Leverage, fraction
from jaxridge.numerics.arrays import EPSILON, Array, hosted, namespace, nonzero, norms
from jaxridge.numerics.placement import kernel
from jaxridge.problem.data.reduce import summarize
from jaxridge.problem.data.rows import Data, Rows
from jaxridge.problem.data.summary import unreflect

HEAVY = 0.05  # rows with more of the weight than this are too far apart to share a series
CLOSE = 1e-4  # below this, 1 − leverage is found as the length of a vector
DOMINANT = 0.99  # a row with this share of a column's variance hides the other rows' digits
UNSHRUNK = 1e-10  # a row with no more than this in the penalised directions has none
UNKNOWN = 1e9  # stands for an infinite error, and can be squared


def held_out(rows: Leverage, lams: np.ndarray) -> Array:
    """(rows, lams, targets): the held-out residuals."""
    least = float(rows.share.min())
    most = float(rows.share.max())
    if least < most and most > HEAVY:
        found = np.empty((len(rows.share), len(lams), rows.uz.shape[1]))
        kinds = np.where(rows.share > HEAVY, rows.share, 0)
        for kind in np.unique(kinds):
            found[kinds == kind] = held_out(rows.take(kinds == kind), lams)
        return found
    ratio = (most - least) / nonzero(2 - most - least)
    return _residuals(rows, lams, terms=math.ceil(math.log(EPSILON, max(ratio, EPSILON))))


@kernel
def _residuals(rows: Leverage, lams: Array, *, terms: int) -> Array:
    top, bottom = fraction(rows, lams, terms)
    top /= bottom[:, :, None]
    return top


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def rounding(rows: Leverage, lams: np.ndarray, error: float, y_norm: np.ndarray) -> np.ndarray:
    """(rows, lams): the relative error in the held-out residuals, from this one in √q·U and √o."""
    q = rows.share[:, None]
    inverse = 1 / (rows.squares[:, None] + lams)
    o = rows.one_minus_h[:, None]
    lam = np.where(o == 0, 1, (1 - q) * lams)
    squares = rows.U**2
    below = o + lam * q * (squares @ inverse)
    in_leverage = 2 * error * (np.sqrt(o) + lam * np.sqrt(q * (squares @ inverse**2)))
    uz = abs(rows.uz / nonzero(y_norm)).max(axis=1)
    above = error * ((o > 0) + lam * norms(uz[:, None] * inverse))
    relative = np.where(o >= CLOSE, 0, (in_leverage + above) / below / np.sqrt(q))
    return np.nan_to_num(relative, nan=np.inf, posinf=UNKNOWN)


def shares(path: SvdPath, rows: Rows) -> Array:
    """q: each row's share of the weight of all the rows."""
    weight = np.ones(rows.n_rows) if rows.weight is None else rows.weight
    return weight / float(path.summary.weight)


def in_block(path: SvdPath, block: Rows, least: float) -> Leverage:
    """From some of the rows. An o below `least` has few digits, unless it is exactly 0."""
    spectrum = path.spectrum
    U, z = path.directions(block)
    share = shares(path, block)
    xp = namespace(U)
    one_minus_h = 1 - share * (xp.einsum("ij,ij->i", U, U) + path.problem.centred)
    residual = z - U @ spectrum.uz
    U = U[:, spectrum.n_free :]
    if (close := one_minus_h < least).any():
        # A level that only this row has: least squares fits the row exactly.
        index = hosted(xp.flatnonzero(close))
        own = hosted(share[index])
        F = path.features.expand(hosted(block.X[index]))
        mean = path.summary.mean.high[: F.shape[1]] / own[:, None]
        lone = np.zeros(len(close), bool)
        lone[index] = ((F == 1) & (abs(mean - 1) < 64 * EPSILON)).any(axis=1)
        lone[index] &= np.sqrt(own) * norms(U[index].T) > UNSHRUNK
        one_minus_h = xp.where(lone, 0, xp.where(close, least / 2, one_minus_h))
        residual = xp.where(lone[:, None], 0, residual)
    return Leverage(spectrum.squares, spectrum.shrunk, share, U, one_minus_h, residual)


def error_of(path: SvdPath) -> float:
    """In √q·U and in √o."""
    spectrum = path.spectrum
    own = path.direction_error if spectrum.basis.dual is None else spectrum.orthogonality
    return 4 * float(EPSILON + own)


def row_by_row(path: SvdPath, data: Data) -> SvdPath:
    """The same path, as `at_once` needs it: in dual form, U's rows must be those of X."""
    if not path.spectrum.basis.dual or path.summary.reflected:
        return path
    summary = summarize(replace(data, source=data.collect("leave-one-out").counted()), path.model)
    return path.with_summary(summary)


def at_once(path: SvdPath, data: Data) -> tuple[Leverage, np.ndarray]:
    """From all the rows, with those for which an o of 0 may be only a tiny one."""
    rows = data.collect("leave-one-out").counted()
    n = rows.n_rows
    spectrum = path.spectrum
    centred = path.problem.centred
    share = hosted(shares(path, rows))
    root = np.sqrt(share)[:, None]
    if spectrum.basis.dual is None:
        U, z = (root * part for part in path.directions(rows.floats()))
    else:  # in dual form, the summary holds all the rows, and U is read from it
        U, z = (
            unreflect(M, np.zeros(M.shape[1]), share)
            if centred
            else unreflect(M[:-1], M[-1], share)
            for M in (spectrum.U, path.problem.z)
        )
    one_minus_h = np.zeros(n)
    residual = np.zeros_like(z)
    unsure = np.zeros(n, bool)
    if U.shape[1] + centred < n:
        span = np.hstack([U, root]) if centred else U
        one_minus_h = 1 - (span**2).sum(axis=1)
        residual = z - U @ spectrum.uz
        # Near leverage 1, take the row's part outside the span as a vector: nothing cancels then.
        close = np.flatnonzero(one_minus_h < CLOSE)
        apart = np.zeros((n, len(close)))
        apart[close, np.arange(len(close))] = 1
        for _ in range(2):
            apart -= span @ (span.T @ apart)
        noise = min(100 * EPSILON * spectrum.condition, 1e-10) if path.inner is None else 0
        apart *= norms(apart) > max(noise, 16 * error_of(path))
        one_minus_h[close] = norms(apart) ** 2
        residual[close] = apart.T @ residual
        fitted = np.flatnonzero(one_minus_h == 0)
        unsure[fitted] = _dominant(path, rows, share, fitted)
    U = U[:, spectrum.n_free :]
    unsure |= (one_minus_h == 0) & (norms(U.T) < UNSHRUNK)
    U /= root
    residual /= root
    return Leverage(spectrum.squares, spectrum.shrunk, share, U, one_minus_h, residual), unsure


def _dominant(path: SvdPath, rows: Rows, share: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Which of these rows outweigh all others, in a column where there are others."""
    if len(index) == 0:
        return np.zeros(0, bool)
    F = path.features.expand(rows.floats().X)
    shared = np.count_nonzero(F, axis=0) > 1
    part = (F[index] - path.summary.mean.high[: F.shape[1]]) / nonzero(path.summary.deviation)
    q = share[index, None]
    return (q[:, 0] > DOMINANT) | (q * part[:, shared] ** 2 > DOMINANT * (1 - q)).any(axis=1)
