"""Cross-validation by any scheme, and the choice of lam from its errors."""

import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from jaxridge.data import reduce
from jaxridge.data.rows import Data
from jaxridge.data.summary import Summary
from jaxridge.exact import folds
from jaxridge.exact.loo import leave_one_out
from jaxridge.exact.scores import Scores, gcv
from jaxridge.exact.spectrum import Spectrum
from jaxridge.model.options import Model
from jaxridge.numerics.arrays import Array
from jaxridge.study.regression import Regression
from jaxridge.support import checks
from jaxridge.support.status import GridEdgeWarning

RULES = ("min", "1se")


class Scheme:
    """`cv` as a user gives it: "loo", "gcv", a number of folds, a splitter, splits, or None."""

    def __init__(self, cv: Any, groups: Any, data: Data) -> None:
        self.data, self._folds = data, list[Summary]()
        if isinstance(cv, str):
            checks.known("cv", [cv], ["loo", "gcv"])
            self.name = {"loo": "leave-one-out", "gcv": "GCV"}[cv]
        elif isinstance(cv, Integral):
            self.name = f"{checks.integer('cv', cv, minimum=2)}-fold"
        elif cv is None or hasattr(cv, "split") or isinstance(cv, Iterable):
            self.name = type(cv).__name__ if hasattr(cv, "split") else "held-out"
        else:
            raise ValueError(f'cv must be "loo", "gcv", a number of folds or a splitter: {cv!r}.')
        if hasattr(cv, "split") and not isinstance(cv, str):
            rows = data.collect("a splitter")
            cv = cv.split(rows.X, data.layout.shape(rows.Y), groups)
        elif groups is not None:
            raise ValueError("groups need a splitter that reads them, such as cv=GroupKFold(5).")
        # Listed, so that every degree meets the same splits.
        self.cv: Any = cv if cv is None or isinstance(cv, str | Integral) else list(cv)
        if isinstance(self.cv, list) and any(np.isscalar(split) for split in self.cv):
            raise ValueError("cv must list (train, test) pairs. For labels, use PredefinedSplit.")

    def regression(self, model: Model) -> Regression:
        """The folds' summaries merge into the whole one, so k-fold reads the rows only once."""
        if not isinstance(self.cv, Integral):
            return Regression.of(self.data, model, scored=True)
        reduce.check_size(self.data, model)
        self._folds = folds.consecutive(self.data, model, int(self.cv))
        return Regression(model, self._folds[0].merge(*self._folds[1:]), self.data)

    def score(self, regression: Regression, spectrum: Spectrum, lams: Array) -> Scores | None:
        """For the regression made last."""
        data, model, problem = self.data, regression.model, regression.problem
        if self.cv is None:
            return None
        if self.cv == "loo":
            return leave_one_out(data, model, regression.summary, problem, spectrum, lams)
        if self.cv == "gcv":
            return gcv(spectrum, data.n_rows, problem.centred, lams)
        if self._folds:
            return folds.score(folds.each_held_out(self._folds), model, lams)
        return folds.score(folds.from_indices(data, model, self.cv), model, lams)


def lowest(lams: Array, error: Array) -> Array:
    """For each column, the index of the least error. A tie goes to the larger lam."""
    if not np.isfinite(error).any(axis=0).all():
        raise ValueError("The cross-validation error is not finite at any lam. Rescale the data.")
    return largest_within(lams, error, np.nanmin(error, axis=0))


def largest_within(lams: Array, error: Array, limit: Array) -> Array:
    return np.argmax(np.where(error <= limit, lams[:, None], -1), axis=0)


def one_se_limit(scores: Scores, best: Array) -> Array:
    """The least error plus its standard error, which a single split does not have."""
    columns = np.arange(len(best))
    return scores.error[best, columns] + np.nan_to_num(scores.se[best, columns])


def warn_at_edge(lams: Array, chosen: Array) -> None:
    """Nothing lies below 0, so a choice of 0 is at no edge."""
    for edge, side in [(lams.min(), "smallest"), (lams.max(), "largest")]:
        if np.ptp(lams) > 0 and edge > 0 and np.any(chosen == edge):
            warnings.warn(
                f"The best lam, {edge:g}, is at the edge of the grid: it is the {side} given. "
                "Widen the grid, or leave it out to get one from the spectrum.",
                GridEdgeWarning,
                stacklevel=4,
            )
