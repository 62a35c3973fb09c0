"""Ridge regression with lam, and the degree, chosen by cross-validation."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from jaxridge.estimators.base import Regressor
from jaxridge.estimators.fitted import Fitted
from jaxridge.model.options import MODEL_OPTIONS
from jaxridge.study.grid import Grid
from jaxridge.study.inputs import as_data
from jaxridge.study.path import select


@dataclass(repr=False, eq=False)
class RidgeCV(Regressor):
    """The fit at the best lam of `ridge_path`. `degree` may be a list to choose from.

    >>> X, y = [[0.0], [1.0], [2.0], [3.0], [4.0]], [0.1, 0.9, 4.2, 8.9, 16.0]
    >>> RidgeCV(degree=[1, 2]).fit(X, y).degree_
    2
    """

    lams: Any = None
    _: KW_ONLY
    cv: Any = "loo"
    rule: str = "min"
    per_target: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        if self.cv is None:
            raise ValueError('RidgeCV needs a cv: "loo", "gcv", a number of folds or a splitter.')
        data, options = as_data(X, y, sample_weight), self._options(MODEL_OPTIONS)
        grid = Grid.of(lams=self.lams)
        path, chosen = select(data, grid, self.cv, self.rule, groups, self.per_target, options)
        regression = chosen.regression
        chosen.warn_if_blurred(np.min(path.best_lam), "best")
        fitted = Fitted(regression.model, regression.layout, regression.solve(path.best_lam))
        self.path_, self.degree_ = path, path.degree
        return self._adopt(fitted, {"lam": path.best_lam})
