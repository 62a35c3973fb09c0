"""A run laid over the exact path, each iterate at the lam whose solution is nearest."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from jaxridge.numerics.arrays import Array
from jaxridge.plots.canvas import Where, colours, literal, log_steps, panels, styled
from jaxridge.plots.convergence import legend_below, step_axis

FEATURES = 10  # the largest are drawn


class Trail(NamedTuple):
    step: Array
    lam: Array
    coef: Array
    distance: Array


@styled
def draw(lams: Array, path: Array, run: Trail, names: list[str], *, ax: Where = None) -> Figure:
    figure, (left, *others) = panels(3, width=5, ax=ax)
    lam = np.where((run.lam > 0) & (run.lam < np.inf), run.lam, np.nan)
    largest = np.sort(np.argsort(-np.abs(path).max(axis=0))[:FEATURES])
    for j, colour in zip(largest, colours(len(largest))):
        left.plot(lams, path[:, j], color=colour, linewidth=1, label=literal(names[j], 20))
        left.plot(lam, run.coef[:, j], ".", color=colour, markersize=3)
    left.set(xscale="log", xlabel="lam", ylabel="coefficient")
    left.set_title("The exact path (lines) and the run (dots)")
    legend_below(left)
    rest = [(lam, "lam", "The nearest lam"), (run.distance, "‖w − w*(lam)‖ / ‖w‖", "How near")]
    for axis, (values, label, title) in zip(others, rest):
        # Between gaps, a point with no marker would not show.
        axis.plot(run.step[1:], values[1:], ".-", color="black", markersize=3)
        axis.set(yscale="log" if (values[1:] > 0).any() else "linear", ylabel=label, title=title)
        log_steps(axis)
        step_axis(axis, [run.step])
    return figure
