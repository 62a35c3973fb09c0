"""A sweep's errors as a heat map."""

import math
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import Locator

from jaxridge.numerics.arrays import Array
from jaxridge.plots.canvas import Where, inches_wide, literal, panels, set_long_title, styled
from jaxridge.plots.convergence import LABELS

DIVERGED = "0.85"
CHARACTER = 0.65  # the width of a digit, as a share of the font's size
LINE = 1.5  # the height of a label and its gap, likewise


class Side(NamedTuple):
    name: str
    values: Array
    best: int


@styled
def draw(
    x: Side,
    y: Side,
    error: Array,
    limit: Array | None,
    *,
    measure: str,
    title: str,
    ax: Where = None,
) -> Figure:
    """`error` is (y, x), infinite where a run diverged. `limit` has the highest stable rates."""
    figure, (axis,) = panels(1, width=7.2, height=5, ax=ax)
    xs, columns = _order(x.values)
    ys, rows = _order(y.values)
    cells = np.ix_(rows, columns)
    shown = np.ma.masked_invalid(np.maximum(error[cells], np.finfo(float).eps))
    least, most = (shown.min(), shown.max()) if shown.count() else (1, 1)
    if measure == "coef_error":
        scale = "log"
        bottom = min(least, 0.1)
        top = 1.0
    else:  # test errors differ by little near the best, and that is where to look
        scale = "linear"
        bottom = least
        top = min(most, 2 * np.ma.median(shown) - least) * 1.001
    palette = mpl.colormaps["viridis_r"].with_extremes(bad=DIVERGED)
    image = axis.imshow(shown, palette, scale, vmin=bottom, vmax=top, origin="lower", aspect="auto")
    beyond = "max" if most > top else "neither"
    figure.colorbar(image, ax=axis, label=LABELS[measure], extend=beyond)
    _label(axis.xaxis, x.name, xs)
    _label(axis.yaxis, y.name, ys)
    set_long_title(axis, title)
    axis.grid(False)
    keys: list[Artist] = [Patch(color=DIVERGED, label="diverged")] if shown.mask.any() else []
    if shown.count():
        best = [np.searchsorted(v, _numbers(s.values)[s.best]) for v, s in [(xs, x), (ys, y)]]
        keys += axis.plot(*best, "*", color="white", mec="black", markersize=13, label="best")
    if limit is not None:
        across = x.name == "learning_rate"
        limits = limit[cells][:, 0] if across else limit[cells][0]
        places = np.repeat(_place(limits, xs if across else ys), 2)
        edges = np.repeat(np.arange(len(limits) + 1) - 0.5, 2)[1:-1]
        label = "stability limit" + (" (off the grid)" if np.isnan(places).all() else "")
        line = (places, edges) if across else (edges, places)
        keys += axis.plot(*line, color="red", label=label)
    ncols = 3 if inches_wide(axis) > 4 else 1  # a wider legend would squeeze the panel
    axis.legend(handles=keys, loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=ncols)
    return figure


def _numbers(values: Array) -> Array:
    """None, as a batch of all the rows, comes last."""
    return np.array([np.inf if value is None else value for value in values], float)


def _order(values: Array) -> tuple[Array, Array]:
    return np.unique(_numbers(values), return_index=True)


class _CellLocator(Locator):
    """Ticks at as many cells as have room for their labels, however narrow the panel is drawn."""

    def __init__(self, count: int, points: float) -> None:
        self.count = count
        self.points = points  # that a label takes along the axis, with a gap

    def __call__(self) -> list[int]:
        assert isinstance(self.axis, Axis)
        box = self.axis.axes.bbox
        pixels = box.width if isinstance(self.axis, XAxis) else box.height
        cell = max(pixels, 1) * 72 / self.axis.axes.figure.dpi / self.count
        return list(range(0, self.count, math.ceil(self.points / cell)))


def _label(axis: Axis, name: str, values: Array) -> None:
    labels = [f"{value:.4g}".replace("inf", "None") for value in values]
    font = float(axis.get_ticklabels()[0].get_fontsize())
    extent = CHARACTER * (max(map(len, labels)) + 0.5) if isinstance(axis, XAxis) else LINE
    axis.set_major_locator(_CellLocator(len(labels), font * extent))
    axis.set_major_formatter(
        lambda place, _: labels[int(np.clip(round(place), 0, len(labels) - 1))]
    )
    axis.set_label_text(literal(name.replace("_", " ")))


def _place(limit: Array, rates: Array) -> Array:
    """Where a rate falls among the cells, whose centres are at 0, 1, 2, …"""
    logs = np.log(rates)
    margins = np.diff(logs)[[0, -1]] / 2 if len(logs) > 1 else np.ones(2)
    known = np.r_[logs[0] - margins[0], logs, logs[-1] + margins[1]]
    places = np.r_[-0.5, np.arange(len(logs)), len(logs) - 0.5]
    return np.interp(np.log(limit), known, places, left=np.nan, right=np.nan)
