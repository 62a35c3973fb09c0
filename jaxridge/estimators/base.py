"""What `Ridge` and `RidgeCV` share: the model options, the fitted attributes, predict and save."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxridge.estimators import storage
from jaxridge.estimators.fit_plot import plot_fit
from jaxridge.estimators.fitted import Fitted
from jaxridge.estimators.intervals import Intervals
from jaxridge.exact.regression import shaped
from jaxridge.inputs.columns import Columns
from jaxridge.inputs.containers import column_names
from jaxridge.inputs.data import Table, as_data, check_target_order
from jaxridge.problem.model.options import Model, refuse_alpha
from jaxridge.support import checks, labels

if TYPE_CHECKING:
    from jaxridge.plots.canvas import Figure, Where


@dataclass(kw_only=True, repr=False, eq=False)
class Regressor(Intervals, MultiOutputMixin, RegressorMixin, BaseEstimator):
    """scikit-learn wants each option as an argument. `Model` checks them, and has the defaults."""

    degree: int | Sequence[int] = Model.degree
    standardize: bool | str = Model.standardize
    fit_intercept: bool = Model.fit_intercept
    penalize_intercept: bool = Model.penalize_intercept
    penalty_factor: ArrayLike | Mapping[str, float] | None = None
    penalty_matrix: ArrayLike | None = None
    prior: ArrayLike | None = None
    passthrough: int = Model.passthrough
    categorical: Sequence[str | int] | None = Model.categorical
    missing: str = Model.missing
    unseen: str = Model.unseen
    solver: str = Model.solver

    def __new__(cls, *args: object, **options: object) -> Self:
        if options and cls.__module__.startswith("jaxridge."):  # a subclass may have an alpha
            refuse_alpha(options, TypeError)
        return super().__new__(cls)

    def set_params(self, **params: object) -> Self:
        """Change some options, as for any estimator of scikit-learn.

        Args:
            **params: Arguments of the constructor.

        >>> from jaxridge import Ridge
        >>> Ridge().set_params(lam=2.0).lam
        2.0
        """
        refuse_alpha(params.keys() - vars(self).keys(), ValueError)
        return super().set_params(**params)

    def predict(self, X: Table) -> np.ndarray:
        """One prediction for each row, and for each target if y was 2-D.

        Args:
            X: Rows with the columns that were fitted. If some were categories, a frame's columns
                are matched by name, and any others are ignored.

        >>> from jaxridge import Ridge
        >>> Ridge(0).fit([[0.0], [1.0]], [1.0, 3.0]).predict([[2.0]]).round(9).tolist()
        [5.0]
        """
        return self._reader(X).predict(X, self.unseen)

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of the predictions, as a mean over the targets.

        Args:
            X: As for `predict`.
            y: The true values, paired with the rows by position.
            sample_weight: A weight for each row.

        >>> from jaxridge import Ridge
        >>> Ridge(1.0).fit([[-1.0], [1.0]], [0.0, 4.0]).score([[-1.0], [1.0]], [0.0, 4.0])
        0.75
        """
        check_is_fitted(self)
        if targets := column_names(y):
            check_target_order(targets, self._fitted.layout)
        labels.check_rows(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def plot(self, X: Table, y: Table, target: int | str = 0, *, ax: Where = None) -> Figure:
        """The fitted curve for one input, or else y against the predictions; then the residuals.

        The curve has the 95% band of its mean, if the model has intervals.

        Args:
            X: Rows with the columns that were fitted. At most 5,000 are drawn, evenly spread.
            y: Their targets.
            target: The one to draw, by its index or its name.
            ax: Axes to draw on: one for the fit, or two for the residuals as well.

        >>> from jaxridge import Ridge
        >>> X, y = [[0.0], [1.0], [2.0]], [1.0, 3.0, 4.0]
        >>> [axis.get_title() for axis in Ridge(degree=2).fit(X, y).plot(X, y).axes]
        ['The fit', 'Residuals']
        """
        check_is_fitted(self)
        fitted = self._fitted
        predictor = fitted.predictor(self.unseen)
        data = as_data(X, y, None, predictor.model, like=fitted.layout)
        return plot_fit(fitted, predictor, data, target, ax)

    def save(
        self,
        file: str | os.PathLike,
        *,
        na: Iterable[str] = (),
        decimal: str | None = None,
        intervals: bool = False,
    ) -> None:
        """Write the model as JSON, for `jaxridge.load` and `jaxridge predict`.

        Args:
            file: Where to write. Only a saved model or an empty file is replaced, and it stays
                whole if this fails.
            na: For a model of a file: more cells that `jaxridge predict` is to read as missing.
            decimal: For a model of a file: its decimal mark, "." or ",".
            intervals: Also keep the summary of the rows that gives the covariance and intervals.

        >>> import tempfile
        >>> from jaxridge import Ridge, load
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Ridge(1.0).fit([[-1.0], [1.0]], [0.0, 4.0]).save(f"{folder}/model.json")
        ...     load(f"{folder}/model.json").coef_.round(9).tolist()
        [1.0]
        """
        check_is_fitted(self)
        fitted = self._fitted
        model = replace(fitted.model, unseen=Model.of(unseen=self.unseen).unseen)
        words = [na] if isinstance(na, str) else map(str, na)
        fitted = replace(fitted, model=model, na=(*fitted.na, *words))
        if decimal is not None:
            fitted = replace(fitted, decimal=checks.choice("decimal", decimal, ".,"))
        if checks.flag("intervals", intervals):
            self._fitted.uncertainty.check()
        storage.write(file, fitted if intervals else replace(fitted, summary=None))

    @property
    def features_(self) -> list[str]:
        """The name of each coefficient, such as "age^2", "region=north" or "age is missing"."""
        check_is_fitted(self)
        return self._fitted.layout.names(self._fitted.model)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "impute"
        has_categories = self.categorical is not None and np.size(self.categorical) > 0
        tags.input_tags.sparse = self.missing != "impute" and not has_categories
        return tags

    def _changed(self, names: Iterable[str]) -> dict:
        """Those of these options that have left their defaults: the rest need no check."""
        given = vars(self)
        fields = self.__dataclass_fields__
        return {name: given[name] for name in names if given[name] is not fields[name].default}

    def _reader(self, X: Table) -> Fitted:
        """The form of the model that reads these columns."""
        check_is_fitted(self)
        fitted = self._fitted
        if fitted.as_one_hot and column_names(X) in (None, fitted.one_hot.layout.inputs):
            fitted = fitted.one_hot
        self._check_columns(X, fitted)
        return fitted

    def _check_columns(self, X: Table, fitted: Fitted) -> None:
        """scikit-learn's own errors and warnings, for a table without categories."""
        if not fitted.layout.levels:
            if (names := column_names(X)) is None:
                Columns(X)  # a wrong shape says more than a wrong count
            elif not is_pandas_dataframe(X):  # before 1.9, scikit-learn misses polars 2's names
                import pandas as pd  # slow to import, and arrays do without

                X = pd.DataFrame(np.empty((0, len(names))), columns=names)
            validate_data(self, X, reset=False, skip_check_array=True)

    def _keep(self, fitted: Fitted) -> Self:
        """Nothing is set before this, so a fit that fails leaves the earlier one whole."""
        self._fitted = fitted
        solution = shaped(fitted.solution, fitted.layout)
        self.coef_ = solution.coef
        self.intercept_ = solution.intercept
        self.lam_ = solution.lam
        self.status_ = solution.status
        self.method_ = solution.method
        self.rank_ = solution.rank
        self.condition_ = solution.condition
        self.digits_ = solution.digits
        layout = fitted.shown.layout
        self.n_features_in_ = len(layout.encoding.columns)
        if layout.named:
            self.feature_names_in_ = np.array(layout.encoding.columns, object)
        else:
            self.__dict__.pop("feature_names_in_", None)
        return self
