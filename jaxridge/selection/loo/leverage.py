"""What leave-one-out needs of each row: its directions, its leverage and its residual.

Near a leverage of 1, both 1 − leverage and the residual would cancel their digits. But the hat
matrix H of least squares is a projection, so they follow from the other rows j ≠ i:

    Hᵢᵢ·(1 − Hᵢᵢ) = Σⱼ Hᵢⱼ²        Hᵢᵢ·rᵢ = −Σⱼ Hᵢⱼ·rⱼ
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.exact.leave_one_out import Leverage, fraction
from jaxridge.numerics.arrays import EPSILON, Array, T, hosted, namespace, nonzero, norms
from jaxridge.numerics.placement import kernel
from jaxridge.problem.data import shards
from jaxridge.problem.data.blocks import Block
from jaxridge.problem.data.reduce import summarize
from jaxridge.problem.data.rows import DEVICE_CELLS, Data, Rows
from jaxridge.problem.data.summary import unreflect
from jaxridge.support import checks

HEAVY = 0.05  # rows with more of the weight than this are too far apart to share a series
CLOSE = 1e-2  # below this, 1 − leverage is found from the other rows
PRECISE = 1e-11  # the error allowed to the directions, which a leverage may magnify by 1/CLOSE
BLOCK = 2**17  # entries of U that are worked on together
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
    """(rows, lams): the error in √q·residual over y's size, from this one in √q·U and √o."""
    q = rows.share[:, None]
    inverse = 1 / (rows.squares[:, None] + lams)
    o = rows.one_minus_h[:, None]
    lam = np.where(o == 0, 1, (1 - q) * lams)
    squares = rows.U**2
    below = o + lam * q * (squares @ inverse)
    in_leverage = 2 * error * (np.sqrt(o) + lam * np.sqrt(q * (squares @ inverse**2)))
    uz = abs(rows.uz / nonzero(y_norm)).max(axis=1)
    above = error * ((o > 0) + lam * norms(uz[:, None] * inverse))
    return np.nan_to_num((in_leverage + above) / below, nan=np.inf, posinf=UNKNOWN)


class Projected(NamedTuple):
    """Some of the rows that count, after least squares."""

    places: np.ndarray
    share: Array
    U: Array  # in all the directions, with the free ones
    residual: Array

    def take(self, chosen: np.ndarray) -> Projected:
        return Projected._make(part[chosen] for part in self)


class Close(NamedTuple):
    """The rows whose leverage is near 1."""

    rows: Leverage
    places: np.ndarray
    unsure: np.ndarray  # an o of 0 may be only a tiny one


@dataclass(frozen=True)
class Hat:
    """The hat matrix of a path's rows, which is read a block of them at a time."""

    path: SvdPath
    data: Data

    @staticmethod
    def of(path: SvdPath, data: Data) -> Hat:
        """With directions that keep their digits row by row."""
        if path.spectrum.basis.dual is None:
            is_enough = path.direction_error <= PRECISE or data.sharded
            return Hat(path if is_enough else path.reorthogonalised(data), data)
        if not path.summary.reflected:  # U's rows must be those of X
            rows = data.collect("leave-one-out").counted()
            path = path.with_summary(summarize(replace(data, source=rows), path.model))
        return Hat(path.hosted(), data)

    @property
    def error(self) -> float:
        """In √q·U and in √o."""
        spectrum = self.path.spectrum
        own = self.path.direction_error if spectrum.basis.dual is None else spectrum.orthogonality
        return 4 * float(EPSILON + own)

    def shares(self, rows: Rows) -> Array:
        """q: each row's share of the weight of all the rows."""
        weight = np.ones(rows.n_rows) if rows.weight is None else rows.weight
        return weight / float(self.path.summary.weight)

    def total(self, use: Callable[[Leverage, np.ndarray], T]) -> tuple[T, Close | None]:
        """The sum of `use(rows, their places)` over the rows that are not close, and the rest."""

        def terms(rows: Projected) -> list:
            found = self._leverage(rows, 1 - self._diagonal(rows))
            if found.one_minus_h.min() >= CLOSE:
                return [use(found, rows.places), []]
            close = hosted(found.one_minus_h < CLOSE)
            return [
                use(found.take(~close), rows.places[~close]),
                [jax.device_get(rows.take(close))],
            ]

        total, close = self._over_blocks(terms)
        return total, self._close(Projected(*map(np.concatenate, zip(*close)))) if close else None

    def whole(self) -> Leverage:
        """Of all the rows at once, in any order."""
        parts, close = self.total(lambda rows, _: [jax.device_get(rows)])
        parts += [close.rows] if close else []
        return Leverage(*parts[0][:2], *map(np.concatenate, list(zip(*parts))[2:]))

    def _close(self, close: Projected) -> Close:
        spectrum = self.path.spectrum
        centred = self.path.problem.centred
        root = np.sqrt(close.share)

        def from_the_others(rows: Projected) -> list[np.ndarray]:
            xp = namespace(rows.U)
            H = xp.where(rows.places[:, None] == close.places, 0, rows.U @ close.U.T + centred)
            weighted = rows.share[:, None] * H
            return [hosted((weighted * H).sum(axis=0)), hosted(weighted.T @ rows.residual)]

        squares = 0 * root
        products = 0 * close.residual
        if spectrum.U.shape[1] + centred < self.data.n_rows:  # or least squares fits every row
            squares, products = self._over_blocks(from_the_others)
        noise = min(100 * EPSILON * spectrum.condition, 1e-10) if self.path.inner is None else 0
        is_fitted = root * np.sqrt(squares) <= max(noise, 16 * self.error)
        factor = ~is_fitted / self._diagonal(close)
        close = close._replace(residual=-factor[:, None] * products)
        rows = jax.device_get(self._leverage(close, factor * close.share * squares))
        unshrunk = root * norms(rows.U.T) < UNSHRUNK
        return Close(rows, close.places, is_fitted & (unshrunk | self._is_dominant(close)))

    def _is_dominant(self, close: Projected) -> np.ndarray:
        """Which of these rows outweigh all others, in a column of numbers that others have too."""
        summary = self.path.summary
        p = len(summary.deviation) - sum(self.path.features.levels)
        mean = summary.mean.high[:p]
        q = hosted(close.share)
        reach = np.sqrt(DOMINANT * abs(1 - q) / q)  # in deviations

        def terms(rows: Rows, start: int) -> list:
            F = Block.of(rows.fetch().floats(), self.path.features).numbers
            here = np.flatnonzero((start <= close.places) & (close.places < start + len(F)))
            apart = abs(F[close.places[here] - start] - mean)
            i, j = np.nonzero(apart > np.outer(reach[here], nonzero(summary.deviation[:p])))
            return [np.count_nonzero(F, axis=0), list(zip(here[i], j))]

        counts, outliers = shards.numbered_total(self.data, terms, BLOCK // (p + 1) + 1)
        found = q > DOMINANT
        found[[i for i, j in outliers if counts[j] > 1]] = True
        return found

    def _diagonal(self, rows: Projected) -> Array:
        squares = namespace(rows.U).einsum("ij,ij->i", rows.U, rows.U)
        return rows.share * (squares + self.path.problem.centred)

    def _leverage(self, rows: Projected, one_minus_h: Array) -> Leverage:
        spectrum = self.path.spectrum
        U = rows.U[:, spectrum.n_free :]
        return Leverage(
            spectrum.squares, spectrum.shrunk, rows.share, U, one_minus_h, rows.residual
        )

    def _over_blocks(self, terms: Callable[[Projected], list]) -> list:
        def of_block(block: Rows, start: int, U: Array, z: Array) -> list:
            index = start + np.arange(block.n_rows)
            residual = z - U @ self.path.spectrum.uz
            return terms(Projected(index, self.shares(block), U, residual))

        if self.path.spectrum.basis.dual is not None:
            rows = self.data.collect("leave-one-out").counted()
            return of_block(rows, 0, *self._from_summary(hosted(self.shares(rows))))
        cells = DEVICE_CELLS if self.data.device else BLOCK
        size = max(cells // (len(self.path.problem.d) + 100), 512)
        return shards.numbered_total(
            self.data, lambda rows, start: of_block(rows, start, *self.path.directions(rows)), size
        )

    def _from_summary(self, share: np.ndarray) -> list[np.ndarray]:
        """U and the targets. In dual form the summary holds all the rows, reflected."""
        problem = self.path.problem
        checks.fits_in_memory(
            6 * len(share) ** 2, "Leave-one-out on these wide data", "Use folds, such as cv=10."
        )
        found = []
        for M in (self.path.spectrum.U, problem.z):
            rows, mean = (M, np.zeros(M.shape[1])) if problem.centred else (M[:-1], M[-1])
            found.append(unreflect(rows, mean, share) / np.sqrt(share)[:, None])
        return found
