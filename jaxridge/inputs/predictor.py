"""From a user's rows and some coefficients to predictions: the code behind every `predict`."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from jaxridge.inputs import data_warnings
from jaxridge.inputs.data import Table, as_inputs
from jaxridge.numerics.arrays import Array, hosted
from jaxridge.numerics.double import Double
from jaxridge.problem.data import reduce
from jaxridge.problem.data.blocks import Block
from jaxridge.problem.data.rows import Layout, Rows, block_rows
from jaxridge.problem.model.options import Model
from jaxridge.problem.objective import Params
from jaxridge.problem.sparse.features import expand


@dataclass(frozen=True)
class Predictor:
    """Knows how the training rows became features, and does the same to new ones."""

    model: Model
    layout: Layout

    def __call__(
        self, X: Table, coef: Array, intercept: Array, low: Params | None = None
    ) -> np.ndarray:
        """One prediction for each row, and for each target if y was 2-D.

        `coef` is (targets, features). `low` holds any digits of the two beyond float64.
        """
        inputs = as_inputs(X, self.layout, self.model.unseen)
        return self.of_inputs(inputs, coef, intercept, low)

    def of_inputs(
        self, inputs: Array, coef: Array, intercept: Array, low: Params | None
    ) -> np.ndarray:
        """The same, for rows that are encoded already."""
        rows = Rows(inputs, np.zeros((inputs.shape[0], 0)), None).fetch()
        features = self.layout.features(self.model)
        # BLAS sums in an order that depends on the layout, so the layout is always the same.
        w = np.ascontiguousarray(coef.T)
        b = np.asarray(intercept)

        def predict(block: Rows) -> np.ndarray:
            block = block._replace(X=np.ascontiguousarray(block.X))
            if low is None:
                return hosted(Block.of(block, features).times(w)) + b
            exact = Double(w, np.ascontiguousarray(low.coef.T))
            return features.predict_exactly(block.X, exact, Double(b, np.asarray(low.intercept)))

        width = len(w) - sum(features.levels) + len(features.levels)
        with np.errstate(over="ignore", invalid="ignore"):
            if sparse.issparse(inputs) and low is None:
                predictions = expand(inputs, features) @ w + b
            else:
                predictions = np.concatenate(list(map(predict, rows.blocks(block_rows(width)))))
        if not np.isfinite(predictions).all():
            reduce.check_values(rows, self.layout, self.model)
            raise ValueError("The predictions overflow float64.")
        if not features.linear and isinstance(rows.X, np.ndarray):
            raised = len(self.layout.encoding.numbers) - self.model.passthrough
            data_warnings.about_reach(self.layout.encoding, rows.X[:, :raised])
        return predictions[:, 0] if self.layout.flat else predictions
