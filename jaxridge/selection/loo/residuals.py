"""Exact leave-one-out errors at every lam, from one spectrum.

Without row i the loss is a mean over the other rows, so the same lam acts on the full sum as
λᵢ = lam·(1 − qᵢ), where qᵢ is the row's share of the weight. Its held-out residual is then

    (rᵢ + λᵢ·Σⱼ Uᵢⱼ (Uᵀz)ⱼ / (σⱼ² + λᵢ))  /  (oᵢ + λᵢ·Σⱼ Uᵢⱼ² / (σⱼ² + λᵢ)),

with r the least-squares residual and o = 1 − the least-squares leverage, intercept included.
The usual form, residual / (1 − leverage), subtracts nearly equal numbers when lam is tiny.
A row for which even this form has few digits, such as a far outlier, is left out and refitted.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from jaxridge.exact.direct.family import Family
from jaxridge.numerics.arrays import EPSILON
from jaxridge.problem.data import shards
from jaxridge.problem.data.reduce import summarize
from jaxridge.problem.data.rows import Data, Rows
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.options import Model
from jaxridge.problem.quadratic import pose
from jaxridge.selection.loo.leverage import Leverage, at_once, in_block
from jaxridge.selection.loo.lookups import Lookups
from jaxridge.selection.scores import Scores, pooled, relative, units
from jaxridge.support import checks

TOLERANCE = 1e-9  # the relative error allowed to one row's residual
NEAR = 1e-2  # the route by blocks must hold that tolerance for leverages up to 1 − this
FEW = 8  # rows that may be refitted whatever it costs
CHEAP = 1e8  # refits × rows × features², up to which more rows may be
LOOKED_UP = 4096  # rows to a block, where they have no directions to hold
BLOCK = 2**17  # entries of U that are worked on together
BATCH = 2**21  # residuals held at once


@dataclass
class LeaveOneOut:
    data: Data
    model: Model
    summary: Summary
    family: Family

    def scores(self, lams: np.ndarray) -> Scores:
        unit = units(self.family.problem.y_norm)
        sums = np.zeros((2, len(lams), len(unit)))

        def terms(_: np.ndarray, share: np.ndarray, some: slice, e: np.ndarray) -> np.ndarray:
            """Σq·e² and Σq·e⁴, for the mean over the targets and then for each."""
            found, e = np.zeros_like(sums), np.multiply(e, e, out=e)
            for part in [slice(1), slice(1, None)][: 1 + (e.shape[2] > 1)]:
                values = e.mean(axis=2, keepdims=True) if part.stop and e.shape[2] > 1 else e
                values *= 1 / unit[part]
                found[0, some, part] = np.tensordot(share, values, 1)
                found[1, some, part] = np.tensordot(share, np.square(values, out=values), 1)
            return found

        total, doubt = self._visit(lams, terms)
        sums += total
        if len(unit) == 2:
            sums[:, :, 1] = sums[:, :, 0]
        scores = pooled(sums[0], sums[1], self.data.n_rows, unit)
        spread = self.family.problem.spread
        return scores._replace(
            doubt=relative(doubt, scores.error[:, 1:], spread, self.family.spectrum.doubt)
        )

    def residuals(self, lams: np.ndarray) -> np.ndarray:
        """(rows that count, lams, targets): each target less its held-out prediction."""
        found = np.empty((self.data.n_rows, len(lams), len(self.family.problem.c)))

        def keep(index: np.ndarray, _: np.ndarray, some: slice, e: np.ndarray) -> float:
            found[index, some] = e
            return 0.0

        self._visit(lams, keep)
        return found

    def _visit(
        self, lams: np.ndarray, use: Callable[..., np.ndarray | float]
    ) -> tuple[np.ndarray | float, np.ndarray]:
        """The sum of `use(rows, shares, lams, residuals)`, and the residuals' error in the mean."""
        if self.data.n_rows < 2:
            raise ValueError("Leave-one-out needs at least 2 rows, but there is 1 sample.")

        def add_up(rows: Leverage, index: np.ndarray) -> np.ndarray | float:
            batch = max(
                BATCH // max(len(index) * rows.residual.shape[1], rows.spectrum.uz.size, 1), 1
            )
            total: np.ndarray | float = 0.0
            for start in range(0, len(lams) if len(index) else 0, batch):
                some = slice(start, start + batch)
                total += use(index, rows.share, some, rows.held_out(lams[some]))
            return total

        found = self._in_blocks(add_up) or self._at_once(add_up, lams)
        total, doubt, refits = found
        spectrum = self.family.spectrum
        doubt = doubt + spectrum.prediction_error(lams, np.ones(len(spectrum.uz)))
        for i in refits:
            share, residuals, error = self._refit(i, lams)
            doubt = np.hypot(doubt, np.sqrt(share) * error)
            total += use(np.array([i]), np.array([share]), slice(None), residuals[None])
        return total, doubt

    def _in_blocks(self, add_up: Callable) -> tuple | None:
        """With U recomputed from the rows, a block at a time. None if too many rows are close."""
        if self.family.spectrum.U.shape[1] + 1 >= self.data.n_rows or self.family.problem.wide:
            return None
        lookups = Lookups.of(self.family, self.data.n_rows)
        if lookups is None and self.family.blur.max(initial=0) > TOLERANCE * NEAR:
            self._sharpen()
        family, weight = self.family, float(self.summary.weight)
        least = max(family.blur.max(initial=0), EPSILON) * 2 / TOLERANCE
        size = max(2**17 // (len(family.problem.d) + 100), 512)  # each is passed over many times
        if lookups is not None:
            least, size = 2 * NEAR, LOOKED_UP

        def terms(block: Rows, start: int) -> list:
            index, total = start + np.arange(block.n_rows), np.float64(0)
            if lookups is not None:  # which leave only the rows of a leverage near 1
                found = lookups.leverage(block, weight)
                far = found.outside >= least
                total = add_up(found.take(slice(None) if far.all() else far), index[far])
                block, index = block.take(~far), index[~far]
            rows = in_block(family, self.summary, block, weight, least)
            close = (rows.outside < least) & (rows.outside != 0)
            clear = ~close if close.any() else slice(None)
            return [total + add_up(rows.take(clear), index[clear]), index[close].tolist()]

        total, close = shards.numbered_total(self.data, terms, size)
        return None if len(close) > FEW else (total, 0.0, close)

    def _at_once(self, add_up: Callable, lams: np.ndarray) -> tuple:
        """With all of U in memory, a row's part outside its span is found without cancelling."""
        n, p = self.data.n_rows, len(self.family.problem.d)
        checks.fits_in_memory(
            6 * n * min(n, p),
            "Leave-one-out on these data, which are wide or have many leverages near 1,",
            "Use k-fold cross-validation, such as cv=10.",
        )
        everything = self.data.collect("leave-one-out").counted()
        if self.family.spectrum.basis.Q is None:
            self._sharpen()
        elif not self.summary.reflected:
            self.summary = summarize(replace(self.data, source=everything), self.model)
            self.family = Family.of(self.summary, self.model).accurate(self.data, lams)
        rows = at_once(self.family, self.summary, everything)
        blocks = np.array_split(np.arange(n), n * rows.U.shape[1] // BLOCK + 1)
        doubts = np.concatenate([rows.take(block).doubt(lams) for block in blocks])
        doubts *= np.sqrt(rows.share)[:, None]
        worst = doubts.max(axis=1)
        allowed = max(FEW, int(CHEAP / (n * p * min(n, p))))
        refits = np.argsort(-worst)[: min((worst > TOLERANCE).sum(), allowed)]
        rest = np.delete(np.arange(n), refits)
        doubt = np.linalg.norm(doubts[rest], axis=0)[:, None] * self.family.problem.y_norm
        blocks = [np.setdiff1d(block, refits) for block in blocks]
        return sum(add_up(rows.take(block), block) for block in blocks), doubt, refits

    def _sharpen(self) -> None:
        self.family = self.family.sharpened(self.data) if not self.data.sharded else self.family

    def _refit(self, i: int, lams: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Row i's share of the weight, its held-out residuals, and their error."""
        others, (row,) = self.data.without(i, i + 1), self.data.between(i, i + 1).blocks(1)
        summary = summarize(others, self.model, scored=True)
        # The penalty is that of all the rows, as it is in the formula.
        problem = replace(pose(summary, self.model), penalty=self.family.problem.penalty)
        family = Family.of(summary, self.model, problem)
        U, z = family.directions(row)
        error = family.spectrum.prediction_error(lams, abs(U[0]))
        share = (1.0 if row.weight is None else float(row.weight[0])) / float(self.summary.weight)
        if (np.sqrt(share) * error > TOLERANCE * family.spectrum.y_norm).any():
            family = family.sharpened(others)
            U, z = family.directions(row)
        spectrum = family.spectrum
        if spectrum.n_free < self.family.spectrum.n_free:
            raise ValueError(
                f"Leave-one-out is undefined: row {i} alone determines an unpenalised coefficient. "
                "Give it a penalty_factor above 0, or use k-fold cross-validation."
            )
        residuals = z - (spectrum.kept(lams) * U) @ spectrum.uz
        return share, residuals, spectrum.prediction_error(lams, abs(U[0]))
