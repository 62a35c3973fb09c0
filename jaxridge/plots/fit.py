"""A fit and its residuals."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxridge.numerics.arrays import Array
from jaxridge.plots.canvas import Where, literal, panels, styled


class Band(NamedTuple):
    label: str
    lower: Array
    upper: Array


class Curve(NamedTuple):
    """The fit as a function of its one input."""

    name: str
    x: Array  # the input in each row
    grid: Array
    fitted: Array  # on the grid, as is the band
    band: Band | None = None


@styled
def draw(
    target: str, y: Array, predicted: Array, curve: Curve | None, *, ax: Where = None
) -> Figure:
    """The fitted curve, or without one the observed against the predicted; then the residuals."""
    figure, (left, *rest) = panels(2, ax=ax)
    if curve is None:
        _dots(left, predicted, y)
        left.axline((float(y.mean()),) * 2, slope=1, color="black", linewidth=1)
        left.set_xlabel("predicted")
    else:
        name, x, grid, fitted, band = Curve(*curve)
        _dots(left, x, y)
        left.plot(grid, fitted, color="black", linewidth=1.5)
        left.set_xlabel(literal(name))
        if band is not None:
            left.fill_between(grid, *band[1:], color="0.5", alpha=0.2, lw=0, label=band.label)
            left.legend()
    left.set(ylabel=literal(target), title="The fit")
    for right in rest:
        _dots(right, predicted, y - predicted)
        right.axhline(0, color="black", linewidth=1)
        right.set(xlabel="predicted", ylabel="observed − predicted", title="Residuals")
    return figure


def _dots(axis: Axes, x: Array, y: Array) -> None:
    """The more there are, the fainter, so that their density shows."""
    axis.scatter(x, y, s=14, alpha=float(np.clip(300 / len(y), 0.15, 0.8)), linewidths=0)
