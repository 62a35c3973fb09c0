"""Exact leave-one-out errors at every lam, from one spectrum and exact/leave_one_out.py.

A row for which even that formula has few digits, such as a far outlier, is left out and refitted.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.exact.leave_one_out import Leverage
from jaxridge.numerics.arrays import Array, hosted, namespace, norms, on_host
from jaxridge.numerics.placement import kernel
from jaxridge.problem.data.reduce import summarize
from jaxridge.problem.data.rows import Data
from jaxridge.selection.loo import leverage
from jaxridge.selection.loo.leverage import Hat
from jaxridge.selection.scores import EACH, MEANS, Scores, mean_weights, pooled, relative, units

TOLERANCE = 1e-9  # the relative error allowed to one row's residual
FEW_REFITS = 8  # rows that may be refitted whatever it costs
CHEAP = 1e8  # refits × rows × features², up to which more rows may be
BATCH = 2**21  # residuals held at once
DEVICE_BATCH = 2**29

Total: TypeAlias = np.ndarray | float
# Takes the places of some rows, their shares, some of the lams, and their held-out residuals.
Use: TypeAlias = Callable[[np.ndarray, Array, slice, Array], Total]


@dataclass(frozen=True)
class LeaveOneOut:
    hat: Hat

    @staticmethod
    def of(path: SvdPath, data: Data) -> LeaveOneOut:
        if data.n_rows < 2:
            raise ValueError("Leave-one-out needs at least 2 rows, but there is 1 sample.")
        return LeaveOneOut(Hat.of(path, data))

    def scores(self, lams: np.ndarray) -> Scores:
        path = self.hat.path
        deviation = path.summary.target_deviation
        unit = units(path.problem.y_norm, deviation)
        means = mean_weights(deviation)
        sums = np.zeros((2, len(lams), len(unit)))

        def terms(_: np.ndarray, share: Array, some: slice, e: Array) -> np.ndarray:
            found = np.zeros_like(sums)
            found[:, some] = _moments(e, share, means, unit)
            return found

        total, rounding = self._visit(lams, terms)
        sums += total
        scores = pooled(sums[0], sums[1], self.hat.data.n_rows, unit)
        floor = path.errors.floor(lams)
        rounding = relative(rounding, scores.error[:, EACH], path.problem.spread, floor)
        return scores._replace(rounding=rounding)

    def residuals(self, lams: np.ndarray) -> np.ndarray:
        """(rows that count, lams, targets): each target less its held-out prediction."""
        found = np.empty((self.hat.data.n_rows, len(lams), len(self.hat.path.problem.c)))

        def keep(index: np.ndarray, _: Array, some: slice, e: Array) -> float:
            found[index, some] = e
            return 0.0

        self._visit(lams, keep)
        return found

    def _visit(self, lams: np.ndarray, use: Use) -> tuple[Total, np.ndarray]:
        """The sum of `use` over all the rows, and the root mean square of the residuals' errors."""
        path = self.hat.path

        def add_up(rows: Leverage, index: np.ndarray) -> Total:
            held = BATCH if on_host(rows.U) else DEVICE_BATCH
            batch = max(held // max(rows.residual.size, rows.uz.size, 1), 1)
            total: Total = 0.0
            for start in range(0, len(lams) if len(index) else 0, batch):
                some = slice(start, start + batch)
                total += use(index, rows.share, some, leverage.held_out(rows, lams[some]))
            return total

        rounding = path.errors.of_predictions(lams, np.ones(len(path.spectrum.uz)))
        total, close = self.hat.total(add_up)
        if close is None:
            return total, rounding

        errors = leverage.rounding(close.rows, lams, self.hat.error, path.spectrum.y_norm)
        errors[close.unsure] = leverage.UNKNOWN
        worst = errors.max(axis=1)
        n, p = self.hat.data.n_rows, len(path.problem.d)
        allowed = max(FEW_REFITS, int(CHEAP / (n * p * min(n, p))))
        refitted, kept = np.split(np.argsort(-worst), [min((worst > TOLERANCE).sum(), allowed)])
        total += add_up(close.rows.take(kept), close.places[kept])
        rounding = rounding + norms(errors[kept])[:, None] * path.problem.y_norm
        for i in close.places[refitted]:
            share, residuals, error = self._refit(i, lams)
            rounding = np.hypot(rounding, np.sqrt(share) * error)
            total += use(np.array([i]), np.array([share]), slice(None), residuals[None])
        return total, rounding

    def _refit(self, i: int, lams: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Row i's share of the weight, its held-out residuals, and their error."""
        whole = self.hat.path
        others = self.hat.data.without(i, i + 1)
        (row,) = self.hat.data.between(i, i + 1).blocks(1)
        share = float(self.hat.shares(row)[0])
        path = whole.with_summary(summarize(others, whole.model, scored=True))

        def held_out(path: SvdPath) -> tuple[np.ndarray, np.ndarray]:
            U, z = map(hosted, path.directions(row))
            residuals = z - (path.spectrum.filter_factors(lams) * U) @ path.spectrum.uz
            error = path.errors.of_predictions(lams, abs(U[0]))
            error += path.errors.floor(lams)[:, None] * abs(residuals)
            return residuals, error

        if path.spectrum.n_free < whole.spectrum.n_free:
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
