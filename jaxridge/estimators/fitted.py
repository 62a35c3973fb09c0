"""A fitted model: all that prediction needs, and all that a saved file holds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxridge.data import reduce
from jaxridge.data.rows import Layout, Rows, block_rows
from jaxridge.exact.solution import Solution
from jaxridge.model.features import one_hot_names
from jaxridge.model.options import Model
from jaxridge.numerics.arrays import Array
from jaxridge.numerics.double import Double


@dataclass(frozen=True)
class Fitted:
    model: Model
    layout: Layout
    solution: Solution  # with an axis for the targets
    # How the command line read the file. The one-hot columns are the last of the inputs.
    categories: dict[str, list[str]] = field(default_factory=dict)
    na: tuple[str, ...] = ()
    decimal: str = "."

    @property
    def numeric(self) -> list[str]:
        """The inputs that are read as they are."""
        inputs = self.layout.inputs
        return list(inputs[: len(inputs) - len(one_hot_names(self.categories))])

    def predict(self, X: Array) -> Array:
        """(rows, targets)."""
        rows = Rows(np.asarray(X), np.zeros((len(X), 0)), None)
        size = block_rows(self.solution.coef.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            # BLAS sums in an order that depends on the layout, so the layout is always the same.
            blocks = [self._predict(np.ascontiguousarray(block.X)) for block in rows.blocks(size)]
        predictions = np.concatenate(blocks)
        if not np.isfinite(predictions).all():
            reduce.check_values(rows, self.layout, self.model)
            raise ValueError("The predictions overflow float64.")
        return predictions

    def encode(self, frame: Any) -> Array:
        """The inputs, from a data frame that has the original columns, categories as text."""
        for name in [*self.numeric, *self.categories]:
            if name not in frame.columns:
                raise ValueError(f"The model needs the column {name!r}, and X has none.")
        columns = [np.asarray(frame[name], float)[:, None] for name in self.numeric]
        for name, levels in self.categories.items():
            values = np.char.strip(np.asarray(frame[name]).astype(str))
            columns.append(values[:, None] == np.array(levels))
            for unseen in values[~columns[-1].any(axis=1)][:1]:
                raise ValueError(f"Column {name!r} has the unseen category {str(unseen)!r}.")
        return np.hstack(columns, dtype=float)

    def _predict(self, X: Array) -> Array:
        coef, intercept, low = self.solution.coef, self.solution.intercept, self.solution.low
        if low is None:
            return (
                self.layout.features(self.model).expand(X) @ np.ascontiguousarray(coef.T)
                + intercept
            )
        w = Double(np.ascontiguousarray(coef.T), np.ascontiguousarray(low.coef.T))
        return self.layout.features(self.model).predict_exactly(
            X, w, Double(intercept, low.intercept)
        )
