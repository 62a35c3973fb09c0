"""What `Ridge` and `RidgeCV` share: the model options, the fitted attributes, predict and save."""

import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxridge.estimators import storage
from jaxridge.estimators.fitted import Fitted
from jaxridge.model.options import Model
from jaxridge.numerics.arrays import Array
from jaxridge.study.inputs import column_names, matrix
from jaxridge.study.regression import shaped


@dataclass(kw_only=True, repr=False, eq=False)
class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    degree: Any = Model.degree
    standardize: bool = Model.standardize
    fit_intercept: bool = Model.fit_intercept
    penalize_intercept: bool = Model.penalize_intercept
    penalty_factor: Any = Model.penalty_factor
    passthrough: int = Model.passthrough

    def predict(self, X: Any) -> Array:
        """One prediction for each row, and for each target if y was 2-D."""
        check_is_fitted(self)
        fitted = self._fitted
        if fitted.categories and column_names(X) not in (None, fitted.layout.inputs):
            return fitted.layout.shape(fitted.predict(matrix(fitted.encode(X))))
        return fitted.layout.shape(fitted.predict(self._matching(X)))

    def save(self, file: str | os.PathLike) -> None:
        """Write the model as JSON, for `jaxridge.load` and `jaxridge predict`."""
        check_is_fitted(self)
        storage.write(file, self._fitted, self._settings)

    @property
    def features_(self) -> list[str]:
        """The name of each coefficient, after polynomial expansion."""
        check_is_fitted(self)
        return self._fitted.layout.names(self._fitted.model)

    def _options(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def _matching(self, X: Any) -> Array:
        """X as an array, if it has the columns that were fitted."""
        named = column_names(X) is not None
        if named:  # a wrong name says more than a wrong value
            validate_data(self, X, reset=False, skip_check_array=True)
        array = matrix(X)
        return array if named else validate_data(self, array, reset=False, skip_check_array=True)

    def _adopt(self, fitted: Fitted, settings: dict[str, Any]) -> Self:
        """Nothing is set before this, so a fit that fails leaves the earlier one whole.

        `settings` are the arguments of a `Ridge` that would give this fit.
        """
        self._fitted, self._settings = fitted, settings
        solution = shaped(fitted.solution, fitted.layout)
        self.coef_, self.intercept_, self.lam_ = solution.coef, solution.intercept, solution.lam
        self.status_, self.method_, self.rank_ = solution.status, solution.method, solution.rank
        self.condition_, self.digits_ = solution.condition, solution.digits
        self.n_features_in_ = len(fitted.layout.inputs)
        if fitted.layout.named:
            self.feature_names_in_ = np.array(fitted.layout.inputs, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self
