"""Exact leave-one-out errors at every lam, from one spectrum and exact/leave_one_out.py.

A row for which even that formula has few digits, such as a far outlier, is left out and refitted.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import jax
import numpy as np

from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.exact.leave_one_out import Leverage
from jaxridge.numerics.arrays import EPSILON, Array, hosted, namespace, on_host
from jaxridge.numerics.placement import kernel
from jaxridge.problem.data import shards
from jaxridge.problem.data.reduce import summarize
from jaxridge.problem.data.rows import DEVICE_CELLS, Data, Rows
from jaxridge.selection.loo import leverage
from jaxridge.selection.scores import EACH, MEANS, Scores, mean_weights, pooled, relative, units
from jaxridge.support import checks

TOLERANCE = 1e-9  # the relative error allowed to one row's residual
FEW_REFITS = 8  # rows that may be refitted whatever it costs
CHEAP = 1e8  # refits × rows × features², up to which more rows may be
NEAR = 1e-2  # a pass by blocks must keep its digits for leverages up to 1 − this
BLOCK = 2**17  # entries of U that are worked on together
BATCH = 2**21  # residuals held at once
DEVICE_BATCH = 2**29

Total: TypeAlias = np.ndarray | float
# Takes the places of some rows, their shares, some of the lams, and their held-out residuals.
Use: TypeAlias = Callable[[np.ndarray, Array, slice, Array], Total]
# Takes some rows and their places, and applies a `Use` to them at every lam.
AddUp: TypeAlias = Callable[[Leverage, np.ndarray], Total]


class _Pass(NamedTuple):
    """What the formula gave."""

    path: SvdPath  # that it was fed from
    total: Total
    rounding: Total  # the root mean square of the error that leverages near 1 brought
    left: Sequence[int]  # the rows that must be refitted


@dataclass(frozen=True)
class LeaveOneOut:
    data: Data
    path: SvdPath

    def scores(self, lams: np.ndarray) -> Scores:
        deviation = self.path.summary.target_deviation
        unit = units(self.path.problem.y_norm, deviation)
        means = mean_weights(deviation)
        sums = np.zeros((2, len(lams), len(unit)))

        def terms(_: np.ndarray, share: Array, some: slice, e: Array) -> np.ndarray:
            found = np.zeros_like(sums)
            found[:, some] = _moments(e, share, means, unit)
            return found

        found = self._visit(lams, terms)
        sums += found.total
        scores = pooled(sums[0], sums[1], self.data.n_rows, unit)
        rounding = relative(
            np.asarray(found.rounding),
            scores.error[:, EACH],
            self.path.problem.spread,
            found.path.errors.floor(lams),
        )
        return scores._replace(rounding=rounding)

    def residuals(self, lams: np.ndarray) -> np.ndarray:
        """(rows that count, lams, targets): each target less its held-out prediction."""
        found = np.empty((self.data.n_rows, len(lams), len(self.path.problem.c)))

        def keep(index: np.ndarray, _: Array, some: slice, e: Array) -> float:
            found[index, some] = e
            return 0.0

        self._visit(lams, keep)
        return found

    def _visit(self, lams: np.ndarray, use: Use) -> _Pass:
        """Add up `use` over all the rows: by the formula where it holds, and else by refits."""
        if self.data.n_rows < 2:
            raise ValueError("Leave-one-out needs at least 2 rows, but there is 1 sample.")

        def add_up(rows: Leverage, index: np.ndarray) -> Total:
            held = BATCH if on_host(rows.U) else DEVICE_BATCH
            batch = max(held // max(rows.residual.size, rows.uz.size, 1), 1)
            total: Total = 0.0
            for start in range(0, len(lams) if len(index) else 0, batch):
                some = slice(start, start + batch)
                total += use(index, rows.share, some, leverage.held_out(rows, lams[some]))
            return total

        path, total, rounding, left = self._in_blocks(add_up, lams) or self._at_once(add_up, lams)
        rounding = rounding + path.errors.of_predictions(lams, np.ones(len(path.spectrum.uz)))
        for i in left:
            share, residuals, error = self._refit(i, lams)
            rounding = np.hypot(rounding, np.sqrt(share) * error)
            total += use(np.array([i]), np.array([share]), slice(None), residuals[None])
        return _Pass(path, total, rounding, [])

    def _in_blocks(self, add_up: AddUp, lams: np.ndarray) -> _Pass | None:
        """With U recomputed from the rows, a block at a time. None if too many rows are close."""
        if self.path.spectrum.U.shape[1] + 1 >= self.data.n_rows or self.path.problem.wide:
            return None
        precise = self.path.direction_error <= TOLERANCE * NEAR
        path = self.path if precise else self._reorthogonalised
        least = max(path.direction_error, EPSILON) * 2 / TOLERANCE
        size = max(
            (DEVICE_CELLS if self.data.device else BLOCK) // (len(path.problem.d) + 100), 512
        )
        error = leverage.error_of(path)

        def terms(block: Rows, start: int) -> list:
            index = start + np.arange(block.n_rows)
            rows = leverage.in_block(path, block, least)
            if rows.one_minus_h.min() >= least:
                return [add_up(rows, index), np.zeros(len(lams)), []]
            fitted = hosted(rows.one_minus_h == 0)
            close = hosted(rows.one_minus_h < least) & ~fitted
            exact = jax.device_get(rows.take(fitted))
            squares = exact.share @ leverage.rounding(exact, lams, error, path.spectrum.y_norm) ** 2
            total = add_up(rows.take(~close) if close.any() else rows, index[~close])
            return [total, squares, index[close].tolist()]

        total, squares, close = shards.numbered_total(self.data, terms, size)
        rounding = np.sqrt(squares)[:, None] * path.problem.y_norm
        return None if len(close) > FEW_REFITS else _Pass(path, total, rounding, close)

    def _at_once(self, add_up: AddUp, lams: np.ndarray) -> _Pass:
        """With all of U in memory, a row's part outside its span is found without cancelling."""
        n = self.data.n_rows
        p = len(self.path.problem.d)
        checks.fits_in_memory(
            6 * n * min(n, p),
            "Leave-one-out on these data, which are wide or have many leverages near 1,",
            "Use k-fold cross-validation, such as cv=10.",
        )
        path = leverage.row_by_row(self._reorthogonalised.hosted(), self.data)
        rows, unsure = leverage.at_once(path, self.data)
        blocks = np.array_split(np.arange(n), n * rows.U.shape[1] // BLOCK + 1)
        sizes = leverage.error_of(path), path.spectrum.y_norm
        errors = np.concatenate([leverage.rounding(rows.take(i), lams, *sizes) for i in blocks])
        errors[unsure] = leverage.UNKNOWN
        errors *= np.sqrt(rows.share)[:, None]
        worst = errors.max(axis=1)
        allowed = max(FEW_REFITS, int(CHEAP / (n * p * min(n, p))))
        left = np.argsort(-worst)[: min((worst > TOLERANCE).sum(), allowed)]
        rounding = np.linalg.norm(np.delete(errors, left, 0), axis=0)[:, None] * path.problem.y_norm
        blocks = [np.setdiff1d(block, left) for block in blocks]
        total = sum(add_up(rows.take(block), block) for block in blocks)
        return _Pass(path, total, rounding, left.tolist())

    @cached_property
    def _reorthogonalised(self) -> SvdPath:
        return self.path if self.data.sharded else self.path.reorthogonalised(self.data)

    def _refit(self, i: int, lams: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Row i's share of the weight, its held-out residuals, and their error."""
        model = self.path.model
        others = self.data.without(i, i + 1)
        (row,) = self.data.between(i, i + 1).blocks(1)
        share = float(leverage.shares(self.path, row)[0])
        path = self.path.with_summary(summarize(others, model, scored=True))

        def held_out(path: SvdPath) -> tuple[np.ndarray, np.ndarray]:
            U, z = map(hosted, path.directions(row))
            residuals = z - (path.spectrum.filter_factors(lams) * U) @ path.spectrum.uz
            error = path.errors.of_predictions(lams, abs(U[0]))
            error += path.errors.floor(lams)[:, None] * abs(residuals)
            return residuals, error

        if path.spectrum.n_free < self.path.spectrum.n_free:
            raise ValueError(
                f"Leave-one-out is undefined: row {i} alone determines an unpenalised coefficient. "
                "Give it a penalty_factor above 0, or use k-fold cross-validation."
            )
        residuals, error = held_out(path)
        if (np.sqrt(share) * error > TOLERANCE * path.spectrum.y_norm).any():
            residuals, error = held_out(path.reorthogonalised(others))
        return share, residuals, error


@kernel
def _moments(e: Array, share: Array, means: Array, unit: Array) -> Array:
    """(2, lams, columns of the scores): Σq·e² and Σq·e⁴, in their units. It overwrites e."""
    xp = namespace(e)

    def sums(squares: Array, unit: Array) -> Array:
        squares *= 1 / unit
        first = xp.tensordot(share, squares, 1)
        squares *= squares
        return xp.stack([first, xp.tensordot(share, squares, 1)])

    e *= e
    if len(means) == 1:
        return xp.tile(sums(e, unit[EACH]), len(unit))
    return xp.concatenate([sums(e @ means, unit[MEANS]), sums(e, unit[EACH])], axis=2)
