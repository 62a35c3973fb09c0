"""From a fitted model and some rows to the arrays that the plot of the fit takes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from jaxridge.estimators.fitted import Fitted
from jaxridge.inputs.predictor import Predictor
from jaxridge.problem.data import reduce
from jaxridge.problem.data.rows import Data, Rows, block_rows
from jaxridge.support.checks import position

if TYPE_CHECKING:
    from jaxridge.plots.canvas import Figure, Where

MAX_DRAWN = 5_000  # rows in a figure
GRID = 400  # points on a fitted curve
LEVEL = 0.95  # of its band


def plot_fit(
    fitted: Fitted, predictor: Predictor, data: Data, target: int | str, ax: Where
) -> Figure:
    """The fit to some of these rows."""
    from jaxridge.plots import fit

    layout = fitted.layout
    solution = fitted.solution
    i = position("target", target, layout.targets)
    stride = slice(None, None, -(-data.n_rows // MAX_DRAWN))
    blocks = data.blocks(block_rows(len(layout.inputs)))
    # Copied, or each sample would keep its whole block in memory.
    rows = Rows.join([Rows.join([block.take(stride)]) for block in blocks])
    reduce.check_values(rows, layout, predictor.model)

    def predict(X: np.ndarray) -> np.ndarray:
        found = predictor.of_inputs(X, solution.coef, solution.intercept, solution.low)
        return found.reshape(len(X), -1)[:, i]

    X = np.asarray(rows.X)
    y = np.asarray(rows.Y)[:, i]
    curve = None
    if len(layout.inputs) == 1 and not layout.levels:
        grid = np.linspace(X.min(), X.max(), GRID)
        middle = predict(grid[:, None])
        band = None
        widths = None if fitted.summary is None else fitted.widths("bias-aware")
        if widths and (margins := widths.band(grid[:, None], LEVEL)) is not None:
            label = f"{LEVEL:.0%} interval of the mean"
            band = fit.Band(label, middle - margins[:, i], middle + margins[:, i])
        curve = fit.FittedCurve(layout.inputs[0], X[:, 0], grid, middle, band)
    return fit.draw(layout.targets[i], y, predict(X), curve, ax=ax)
