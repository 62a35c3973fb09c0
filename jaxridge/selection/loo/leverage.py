"""What leave-one-out needs of each row: its directions, its leverage and its residual."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxridge.exact.direct.spectrum import Spectrum
from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.numerics.arrays import EPSILON, nonzero, norms
from jaxridge.problem.data.rows import Rows
from jaxridge.problem.data.summary import unreflect

HEAVY = 0.05  # rows with more of the weight than this are too far apart to share a series
CLOSE = 1e-4  # below this, 1 − leverage is found as the length of a vector
DOMINANT = 0.99  # a row with this share of a column's variance hides the other rows' digits
UNSHRUNK = 1e-10  # a row with no more than this in the penalised directions has none
NEAR = 1e-2  # a pass by blocks must keep its digits for leverages up to 1 − this
SPANNED = 1e-12  # the error that a basis leaves in a weight, which lies between 0 and 1


@dataclass(frozen=True)
class Leverage:
    spectrum: Spectrum
    share: np.ndarray  # q: of the weight
    U: np.ndarray  # each row's penalised directions, not scaled by its share
    one_minus_h: np.ndarray  # o: 1 − the least-squares leverage
    residual: np.ndarray  # r: of least squares
    error: float = 0.0  # the error in √q·U and in √o
    unsure: np.ndarray | None = None  # the rows for which an o of 0 may be only a tiny one
    basis: np.ndarray | None = None  # from `weight_basis`

    def take(self, index: np.ndarray | slice) -> Leverage:
        parts = ("share", "U", "one_minus_h", "residual")
        unsure = None if self.unsure is None else self.unsure[index]
        return replace(self, unsure=unsure, **{name: getattr(self, name)[index] for name in parts})

    def held_out(self, lams: np.ndarray) -> np.ndarray:
        """(rows, lams, targets): the held-out residuals."""
        heavy = self.share > HEAVY
        if np.ptp(self.share) == 0 or not heavy.any():
            return self._held_out(lams)
        found = np.empty((len(heavy), len(lams), self.residual.shape[1]))
        for rows in [self.share == q for q in np.unique(self.share[heavy])] + [~heavy]:
            if rows.any():
                found[rows] = self.take(rows)._held_out(lams)
        return found

    def _products(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Σⱼ Uᵢⱼ(Uᵀz)ⱼ·wⱼ and Σⱼ Uᵢⱼ²·wⱼ, for each column w of the weights."""
        basis = self.basis
        clear = self.one_minus_h.min() > NEAR
        if basis is not None and basis.shape[1] < weights.shape[1] and clear:
            top, bottom = self._products(basis)
            terms = basis.T @ weights
            return np.tensordot(top, terms, (1, 0)).swapaxes(1, 2), bottom @ terms
        uz = self.spectrum.uz[self.spectrum.n_free :]
        shape = len(self.U), weights.shape[1], uz.shape[1]
        spread = (weights[:, :, None] * uz[:, None]).reshape(len(uz), shape[1] * shape[2])
        return (self.U @ spread).reshape(shape), self._squares @ weights

    @cached_property
    def _squares(self) -> np.ndarray:
        return self.U * self.U

    def _held_out(self, lams: np.ndarray) -> np.ndarray:
        """Each row has its own λᵢ, so 1/(σ² + λᵢ) is expanded in a geometric series about the
        middle one, which keeps the work in matrix products."""
        q = self.share
        middle = (q.min() + q.max()) / 2
        inverse = 1 / (self.spectrum.sigma[:, None] ** 2 + lams * (1 - middle))
        ratio = (q.max() - middle) / max(1 - middle, 1e-300)
        # Where least squares fits the row exactly, λᵢ cancels, which also gives the limit at 0.
        fitted = self.one_minus_h == 0
        factor = 1.0 if fitted.any() else lams
        top, bottom = self._products(inverse * factor)
        for power in range(1, math.ceil(math.log(EPSILON, ratio)) if ratio > EPSILON else 0):
            more_top, more_bottom = self._products(inverse * (lams * inverse) ** power * factor)
            step = ((q - middle) ** power)[:, None]
            top += step[:, :, None] * more_top
            bottom += step * more_bottom
        if fitted.any():
            lam = np.where(fitted[:, None], 1, lams)
            top *= lam[:, :, None]
            bottom *= lam
        others = nonzero(1 - q)[:, None]
        top += (self.residual / others)[:, None]
        bottom *= q[:, None]
        bottom += self.one_minus_h[:, None] / others
        top /= bottom[:, :, None]
        return top

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def rounding(self, lams: np.ndarray) -> np.ndarray:
        """(rows, lams): the error in the held-out residuals, relative to them or to y's spread."""
        spectrum = self.spectrum
        error = self.error
        q = self.share[:, None]
        inverse = 1 / (spectrum.sigma[:, None] ** 2 + lams)
        o = self.one_minus_h[:, None]
        lam = np.where(o == 0, 1, (1 - q) * lams)
        below = o + lam * q * (self._squares @ inverse)
        in_leverage = (
            2 * error * (np.sqrt(o) + lam * np.sqrt(q * (self._squares @ inverse**2))) / below
        )
        uz = abs(spectrum.uz[spectrum.n_free :] / nonzero(spectrum.y_norm)).max(axis=1)
        above = error * ((o > 0) + lam * norms(uz[:, None] * inverse)) / below / np.sqrt(q)
        relative = np.where(o >= CLOSE, 0, in_leverage / np.sqrt(q) + above)
        if self.unsure is not None:
            relative[self.unsure] = np.inf
        return np.nan_to_num(relative, nan=np.inf, posinf=1e9)


def weight_basis(squares: np.ndarray) -> np.ndarray:
    """Orthonormal vectors that span the weights lam / (σ² + lam) of every lam.

    Those are smooth in lam, so some 40 vectors do the work of a longer grid. They come from eight
    lams to a decade, out to three decades on each side of the spectrum.
    """
    lams = 10 ** np.arange(np.log10(squares.min()) - 3, np.log10(squares.max()) + 3, 1 / 8)
    vectors, sizes, _ = np.linalg.svd(lams / (squares[:, None] + lams), full_matrices=False)
    return vectors[:, sizes > SPANNED]


def shares(path: SvdPath, rows: Rows) -> np.ndarray:
    """q: each row's share of the weight of all the rows."""
    weight = np.ones(rows.n_rows) if rows.weight is None else np.asarray(rows.weight, float)
    return weight / float(path.summary.weight)


def in_block(path: SvdPath, block: Rows, least: float) -> Leverage:
    """From some of the rows. An o below `least` has few digits, unless it is exactly 0."""
    spectrum = path.spectrum
    U, z = path.directions(block)
    share = shares(path, block)
    one_minus_h = 1 - share * (np.einsum("ij,ij->i", U, U) + path.problem.centred)
    residual = z - U @ spectrum.uz
    U = U[:, spectrum.n_free :]
    close = np.flatnonzero(one_minus_h < least)
    if len(close):
        # A level that only this row has: least squares fits the row exactly.
        F = path.features.expand(block.X[close])
        mean = path.summary.mean.high[: F.shape[1]] / share[close, None]
        lone = ((F == 1) & (abs(mean - 1) < 64 * EPSILON)).any(axis=1)
        lone &= np.sqrt(share[close]) * norms(U[close].T) > UNSHRUNK
        one_minus_h[close] = np.where(lone, 0, least / 2)
        residual[close[lone]] = 0
    return Leverage(spectrum, share, U, one_minus_h, residual, 4 * (EPSILON + path.direction_error))


def at_once(path: SvdPath, rows: Rows) -> Leverage:
    """From all the rows."""
    n = rows.n_rows
    spectrum = path.spectrum
    centred = path.problem.centred
    share = shares(path, rows)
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
    error = 4 * float(
        EPSILON
        + (spectrum.orthogonality if spectrum.basis.dual is not None else path.direction_error)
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
        apart *= norms(apart) > max(noise, 16 * error)
        one_minus_h[close] = norms(apart) ** 2
        residual[close] = apart.T @ residual
        fitted = np.flatnonzero(one_minus_h == 0)
        unsure[fitted] = _dominant(path, rows, share, fitted)
    U = U[:, spectrum.n_free :]
    unsure |= (one_minus_h == 0) & (norms(U.T) < UNSHRUNK)
    U /= root
    return Leverage(spectrum, share, U, one_minus_h, residual / root, error, unsure)


def _dominant(path: SvdPath, rows: Rows, share: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Which of these rows outweigh all others, in a column where there are others."""
    if len(index) == 0:
        return np.zeros(0, bool)
    F = path.features.expand(rows.floats().X)
    shared = np.count_nonzero(F, axis=0) > 1
    part = (F[index] - path.summary.mean.high[: F.shape[1]]) / nonzero(path.summary.deviation)
    q = share[index, None]
    return (q[:, 0] > DOMINANT) | (q * part[:, shared] ** 2 > DOMINANT * (1 - q)).any(axis=1)
