"""A fitted model: all that prediction needs, and all that a saved file holds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from jaxridge.estimators.coef_table import HeldOutError
from jaxridge.estimators.reference import References
from jaxridge.estimators.uncertainty import UnavailableError, Uncertainty
from jaxridge.estimators.widths import KINDS, Widths
from jaxridge.exact.direct.absorbed.summary import LevelSummary
from jaxridge.exact.solution import Solution
from jaxridge.exact.solvers import regression_from
from jaxridge.inputs.data import Table, as_inputs, as_weights
from jaxridge.inputs.predictor import Predictor
from jaxridge.problem.data.rows import Layout, Rows
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.encoding import Encoding
from jaxridge.problem.model.features import one_hot_names
from jaxridge.problem.model.options import Model
from jaxridge.support import checks


@dataclass(frozen=True)
class Fitted:
    model: Model
    layout: Layout
    solution: Solution  # with an axis for the targets
    settings: dict  # with the model options, the arguments of a `Ridge` for this fit
    # For intervals, and saved only on request:
    summary: Summary | LevelSummary | None = None
    held_out: HeldOutError | None = None
    group_lams: dict[str, float] | None = None
    # How `jaxridge predict` reads a file:
    na: tuple[str, ...] = ()
    decimal: str = "."
    as_one_hot: bool = False  # its columns and options are shown as those of its `one_hot` form
    level_inputs: int = 0  # in that form, how many of the last inputs are levels

    def predict(self, X: Table, unseen: str | None = None) -> np.ndarray:
        """`unseen` overrides the option that the model was fitted with."""
        solution = self.solution
        return self.predictor(unseen)(X, solution.coef, solution.intercept, solution.low)

    def predictor(self, unseen: str | None) -> Predictor:
        model = self.model
        if unseen not in (None, model.unseen):
            model = replace(model, unseen=Model.of(unseen=unseen).unseen)
        return Predictor(model, self.layout)

    def interval(
        self,
        X: Table,
        unseen: str | None,
        level: float,
        *,
        noise: bool,
        weight: ArrayLike | None,
        kind: str,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The predictions, and their intervals' lower and upper ends."""
        widths = self.widths(kind)
        predictor = self.predictor(unseen)
        solution = self.solution
        inputs = as_inputs(X, self.layout, predictor.model.unseen)
        middle = predictor.of_inputs(inputs, solution.coef, solution.intercept, solution.low)
        rows = Rows(inputs, np.zeros((len(middle), 0)), as_weights(weight, len(middle))[0]).fetch()
        margin = self.layout.shape(widths.of_rows(rows, level, noise=checks.flag("noise", noise)))
        return middle, middle - margin, middle + margin

    def widths(self, kind: str) -> Widths:
        if checks.choice("kind", kind, KINDS) == "posterior":
            return Widths(replace(self._references, posterior=True))
        return Widths(self._references)

    @cached_property
    def _references(self) -> References:
        n_levels = self.level_inputs + sum(map(len, self.layout.levels))
        return References(self.uncertainty, self.solution.coef.shape[1] - n_levels)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        if self.summary is not None:
            regression = regression_from(self.summary, self.model, self.layout)
            return Uncertainty(regression, self.solution)
        if self.solution.method == "krylov":
            raise UnavailableError(
                "Degrees of freedom and intervals need a factor of the features, and the Krylov "
                'solver has none. Fit with solver="direct".'
            )
        raise UnavailableError(
            "This model was saved without its covariance. Save it with intervals=True, or with "
            "`jaxridge fit --intervals --save`."
        )

    def dense_summary(self) -> Summary | None:
        return None if self.summary is None else self.uncertainty.regression.dense().summary

    @property
    def shown(self) -> Fitted:
        return self.one_hot if self.as_one_hot else self

    @cached_property
    def one_hot(self) -> Fitted:
        """The same model of plain numbers, with an input for each level."""
        layout = self.layout
        encoding = self.layout.encoding
        levels = one_hot_names(encoding.categories)
        plain = Encoding((*encoding.numbers, *levels), span=encoding.span)
        return replace(
            self,
            model=replace(self.model, passthrough=self.model.passthrough + len(levels)),
            layout=Layout.of(plain, layout.targets, named=layout.named, flat=layout.flat),
            level_inputs=len(levels),
        )
