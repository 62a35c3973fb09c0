"""A fit and its residuals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxridge.numerics.arrays import Array
from jaxridge.plots.canvas import Where, literal, panels, styled

WORST = 100  # held-out residuals that are drawn whether or not their rows are in the sample


class Band(NamedTuple):
    label: str
    lower: Array
    upper: Array


class FittedCurve(NamedTuple):
    """The fit as a function of its one input."""

    name: str
    x: Array  # the input in each row
    grid: Array
    fitted: Array  # on the grid, as is the band
    band: Band | None = None


@styled
def draw(
    target: str, y: Array, predicted: Array, curve: FittedCurve | None, *, ax: Where = None
) -> Figure:
    """The fitted curve, or without one the observed against the predicted; then the residuals."""
    figure, (left, *rest) = panels(2, ax=ax)
    if curve is None:
        _dots(left, predicted, y)
        left.axline((float(y.mean()),) * 2, slope=1, color="black", linewidth=1)
        left.set_xlabel("predicted")
    else:
        name, x, grid, fitted, band = curve
        _dots(left, x, y)
        left.plot(grid, fitted, color="black", linewidth=1.5)
        left.set_xlabel(literal(name))
        if band is not None:
            left.fill_between(grid, *band[1:], color="0.5", alpha=0.2, lw=0, label=band.label)
            left.legend()
    left.set(ylabel=literal(target), title="The fit")
    for right in rest:
        _residuals(right, y, predicted, "predicted", "Residuals")
    return figure


@styled
def with_held_out(
    plot: Callable[..., Figure], y: np.ndarray, held_out: np.ndarray, stride: int
) -> Figure:
    """A model's `plot`, beside the held-out residuals of every stride-th row and of the worst."""
    figure, (left, right) = panels(2)
    plot(ax=left)
    rows = np.flatnonzero(np.isfinite(y - held_out))
    rows = np.union1d(rows[::stride], rows[np.argsort(abs(y - held_out)[rows])[-WORST:]])
    _residuals(right, y[rows], held_out[rows], "held-out prediction", "Held-out residuals")
    return figure


def _residuals(axis: Axes, y: Array, predicted: Array, label: str, title: str) -> None:
    """The largest is ringed, since among many dots a single one is faint."""
    residuals = np.subtract(y, predicted)
    worst = np.argmax(abs(residuals))
    _dots(axis, predicted, residuals)
    axis.scatter(predicted[worst], residuals[worst], s=50, facecolors="none", edgecolors="black")
    axis.axhline(0, color="black", linewidth=1)
    axis.set(xlabel=label, ylabel=f"observed − {label}", title=title)


def _dots(axis: Axes, x: Array, y: Array) -> None:
    """The more there are, the fainter, so that their density shows."""
    axis.scatter(x, y, s=14, alpha=float(np.clip(300 / len(y), 0.15, 0.8)), linewidths=0)
    axis.locator_params(axis="x", nbins=6)  # or long numbers, such as prices, run together
