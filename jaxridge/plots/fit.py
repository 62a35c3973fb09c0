"""A fit and its residuals."""

import numpy as np
from matplotlib.figure import Figure

from jaxridge.numerics.arrays import Array
from jaxridge.plots.canvas import literal, panels, styled


@styled
def draw(
    target: str, y: Array, predicted: Array, curve: tuple[str, Array, Array, Array] | None
) -> Figure:
    """With one input, `curve` is its name, its values, a grid over them and the fit on the grid."""
    figure, (left, right) = panels(2)
    dots = {"s": 14, "alpha": float(np.clip(300 / len(y), 0.15, 0.8)), "linewidths": 0}
    if curve is None:
        left.scatter(predicted, y, **dots)
        left.axline((y.mean(), y.mean()), slope=1, color="black", linewidth=1)
        left.set_xlabel("predicted")
    else:
        name, x, grid, fitted = curve
        left.scatter(x, y, **dots)
        left.plot(grid, fitted, color="black", linewidth=1.5)
        left.set_xlabel(literal(name))
    left.set(ylabel=literal(target), title="The fit")
    right.scatter(predicted, y - predicted, **dots)
    right.axhline(0, color="black", linewidth=1)
    right.set(xlabel="predicted", ylabel="observed − predicted", title="Residuals")
    return figure
