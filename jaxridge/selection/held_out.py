"""Each row's held-out prediction, computed on request from the rows that a path was made of."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import jax
import numpy as np

from jaxridge.exact.direct.regression import DirectRegression
from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.exact.regression import Regression
from jaxridge.exact.solution import Solution
from jaxridge.inputs.predictor import Predictor
from jaxridge.numerics.arrays import hosted, nonzero
from jaxridge.problem.data.rows import Rows
from jaxridge.problem.model.options import Model
from jaxridge.problem.quadratic import Problem
from jaxridge.selection.loo.residuals import LeaveOneOut
from jaxridge.selection.schemes import Scheme

UNCHANGED = 1e-9  # the relative difference between two readings of the same rows


@dataclass
class HeldOut:
    """Refers to the user's rows, which are neither copied nor pickled."""

    scheme: Scheme | None = None
    solver: type[Regression] = DirectRegression
    model: Model = field(default_factory=Model)
    fingerprint: np.ndarray | None = None

    @staticmethod
    def of(scheme: Scheme, regression: Regression) -> HeldOut:
        return HeldOut(scheme, type(regression), regression.model, _fingerprint(regression.problem))

    def __reduce__(self) -> tuple:
        return HeldOut, ()

    def unchanged(self, purpose: str) -> Regression:
        """The rows, read again."""
        if self.scheme is None or self.fingerprint is None:
            raise ValueError(
                f"{purpose} needs the rows, which a pickled path does not keep, nor one from REML "
                "on a large category: use ridge_path with folds, such as cv=5. Only scikit-learn's "
                "cross_val_predict holds rows out of the search for penalty_groups too."
            )
        regression = self.solver.of(self.scheme.data, self.model, scored=True).hosted()
        if not np.allclose(_fingerprint(regression.problem), self.fingerprint, 0, UNCHANGED):
            raise ValueError("The rows have changed since this path was made. Make it again.")
        return regression

    def solve(self, lam: np.ndarray) -> Solution:
        return self.unchanged("A lam off the grid").solve(lam)

    @jax.enable_x64(True)
    def __call__(self, lam: np.ndarray) -> np.ndarray:
        """(rows, targets), at one lam for each target."""
        regression = self.unchanged("held_out")
        assert self.scheme is not None
        data = self.scheme.data
        counts = np.concatenate([chunk.is_counted for chunk in data.chunks()])
        found = np.concatenate([np.asarray(chunk.Y) for chunk in data.chunks()], dtype=float)
        if isinstance(self.scheme.cv, int | list):
            found[counts] = self._by_refits(self.scheme, lam)
        elif isinstance(regression, DirectRegression):
            lams, which = np.unique(lam, return_inverse=True)
            path = SvdPath.of(regression.summary, self.model).accurate(regression.rows, lams)
            residuals = LeaveOneOut.of(path, data).residuals(lams)
            found[counts] -= residuals[:, which, np.arange(len(lam))]
        else:
            raise ValueError("With the Krylov solver, held_out needs folds, such as cv=5.")
        if not counts.all():  # a row of weight 0 is held out of every fit
            others = [chunk.fetch().take(~chunk.is_counted) for chunk in data.chunks()]
            found[~counts] = _predictions(regression, lam, others)
        return found

    def _by_refits(self, scheme: Scheme, lam: np.ndarray) -> np.ndarray:
        """The mean over the splits that hold a row out, and NaN if none does."""
        total = np.zeros((scheme.data.n_rows, len(lam)))
        times = np.zeros(len(total))
        for split in scheme.splits():
            train, test = split.rows()
            index = np.arange(len(total))[split.places]
            regression = self.solver.of(train, self.model)
            np.add.at(total, index, _predictions(regression, lam, test.chunks()))
            np.add.at(times, index, 1)
        return total / np.where(times > 0, times, np.nan)[:, None]


def _predictions(regression: Regression, lam: np.ndarray, chunks: Iterable[Rows]) -> np.ndarray:
    fit = regression.fit(lam)
    predictor = Predictor(regression.model, regression.layout)
    inputs = (hosted(rows.fetch().floats(dense=False).X) for rows in chunks if rows.n_rows)
    parts = [predictor.of_inputs(X, fit.coef, fit.intercept, fit.low) for X in inputs]
    return np.concatenate(parts).reshape(-1, len(lam))


def _fingerprint(problem: Problem) -> np.ndarray:
    """Numbers without units: the columns' correlations with the targets, and their log sizes."""
    lengths = hosted(problem.lengths)
    mixture = problem.z @ (1 / nonzero(problem.y_norm) / len(problem.c))[:, None]
    correlations = hosted(problem.A.T @ mixture)[:, 0] / nonzero(lengths)
    spreads = np.r_[lengths[: problem.n_features], problem.y_norm]
    sizes = np.r_[spreads, np.hypot(spreads, problem.origin + problem.shift)]
    return np.r_[correlations, np.log(nonzero(sizes))]
