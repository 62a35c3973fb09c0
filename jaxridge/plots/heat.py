"""A sweep's errors as a heat map."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from jaxridge.numerics.arrays import Array
from jaxridge.plots.canvas import literal, panels, styled

DIVERGED = "0.85"


@styled
def draw(lams: Array, rates: Array, error: Array, limit: Array | None, title: str) -> Figure:
    """`error` is (lams, rates), infinite where a run diverged. `limit` has a rate for each lam."""
    figure, (axis,) = panels(1, width=7.2, height=5)
    lams, rows = np.unique(lams, return_index=True)
    rates, columns = np.unique(rates, return_index=True)
    error = np.ma.masked_invalid(np.maximum(error[np.ix_(rows, columns)], 1e-16))
    norm = mpl.colors.LogNorm(min(error.filled(1).min(), 1e-6), 1)
    palette = mpl.colormaps["viridis_r"].with_extremes(bad=DIVERGED)
    image = axis.imshow(error, palette, norm, origin="lower", aspect="auto")
    figure.colorbar(image, label="‖w − w*‖ / ‖w*‖")
    _label(axis.xaxis, rates)
    _label(axis.yaxis, lams)
    axis.set(xlabel="learning rate", ylabel="lam", title=literal(title))
    axis.grid(False)
    keys: list[Any] = [Patch(color=DIVERGED, label="diverged")] if error.mask.any() else []
    if limit is not None:
        places = np.repeat(_place(limit[rows], rates), 2)
        edges = np.repeat(np.arange(len(lams) + 1) - 0.5, 2)[1:-1]
        label = "stability limit" + (" (off the grid)" if np.isnan(places).all() else "")
        keys += axis.plot(places, edges, color="red", label=label)
    if keys:
        figure.legend(handles=keys, loc="outside lower center", ncols=2)
    return figure


def _label(axis: Any, values: Array) -> None:
    shown = np.arange(0, len(values), -(-len(values) // 10))
    axis.set_ticks(shown, [f"{value:.3g}" for value in values[shown]])


def _place(limit: Array, rates: Array) -> Array:
    """Where a rate falls among the columns, whose centres are at 0, 1, 2, …"""
    logs = np.log(rates)
    margins = np.diff(logs)[[0, -1]] / 2 if len(logs) > 1 else np.ones(2)
    known = np.r_[logs[0] - margins[0], logs, logs[-1] + margins[1]]
    places = np.r_[-0.5, np.arange(len(logs)), len(logs) - 0.5]
    return np.interp(np.log(limit), known, places, left=np.nan, right=np.nan)
