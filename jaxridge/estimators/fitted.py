"""A fitted model: all that prediction needs, and all that a saved file holds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxridge.data.rows import Layout
from jaxridge.exact.solution import Solution
from jaxridge.model.encoding import Encoding
from jaxridge.model.features import one_hot_names
from jaxridge.model.options import Model
from jaxridge.study.inputs import Table
from jaxridge.study.predictor import Predictor


@dataclass(frozen=True)
class Fitted:
    model: Model
    layout: Layout
    solution: Solution  # with an axis for the targets
    settings: dict[str, object]  # with the model options, the arguments of a `Ridge` for this fit
    # How `jaxridge predict` reads a file:
    na: tuple[str, ...] = ()
    decimal: str = "."
    from_file: bool = False  # then format 1 can hold it, as its `one_hot` form

    def predict(self, X: Table, unseen: str | None = None) -> np.ndarray:
        """`unseen` overrides the option that the model was fitted with."""
        model = self.model
        if unseen not in (None, model.unseen):
            model = replace(model, unseen=Model.of(unseen=unseen).unseen)
        solution = self.solution
        return Predictor(model, self.layout)(X, solution.coef, solution.intercept, solution.low)

    @cached_property
    def one_hot(self) -> Fitted:
        """The same model of plain numbers, with an input for each level."""
        layout, encoding = self.layout, self.layout.encoding
        levels = one_hot_names(encoding.categories)
        plain = Encoding((*encoding.numbers, *levels), span=encoding.span)
        return replace(
            self,
            model=replace(self.model, passthrough=self.model.passthrough + len(levels)),
            layout=Layout.of(plain, layout.targets, named=layout.named, flat=layout.flat),
        )
