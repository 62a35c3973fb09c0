"""The optimizers' paths over the contours of the MSE, and the ball that touches one of them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jaxridge.numerics.arrays import Array
from jaxridge.plots.canvas import Where, colours, literal, panels, styled

POINTS = 400  # of the grid, each way
LEVELS = 12
REACH = 4  # the view takes in what is within this many times the distance from start to solution
BALL = "#f2b134"


class Paraboloid(NamedTuple):
    """‖residual + slopes·(w − solution)‖² in the plane."""

    residual: Array
    slopes: Array  # (residuals, 2)

    def rise(self, move: Array) -> Array:
        """Above its value at the solution."""
        curved = ((move @ (self.slopes.T @ self.slopes)) * move).sum(axis=-1)
        return curved + 2 * move @ (self.residual @ self.slopes)

    @property
    def bottom(self) -> Array:
        """The shortest move to a minimum."""
        return np.linalg.lstsq(self.slopes, -self.residual)[0]

    @property
    def corners(self) -> Array:
        """The moves to two corners of the box around the contour through the solution."""
        widths = np.diag(np.linalg.pinv(self.slopes.T @ self.slopes))
        return self.bottom + np.outer([-1, 1], np.sqrt(np.abs(self.rise(self.bottom)) * widths))


class Plane(NamedTuple):
    names: tuple[str | None, ...]  # None stands for the intercept
    solution: Array
    lam: float
    error: Paraboloid
    penalty: Paraboloid
    ball: str  # its label
    precondition: str  # of the runs
    whole: bool  # there are no other coefficients; else they are held at the solution


@styled
def draw(plane: Plane, paths: Mapping[str, Array], *, ax: Where = None) -> Figure:
    """Each path is (steps, 2)."""
    figure, (axis,) = panels(1, width=7.6, height=5, ax=ax)
    low, high = _view(plane, list(paths.values()))
    grid = np.meshgrid(*np.linspace(low, high, POINTS).T)
    keys = _contours(axis, plane, grid)
    for (name, path), colour in zip(paths.items(), colours(len(paths))):
        keys += axis.plot(*path.T, ".-", color=colour, markersize=4, lw=1.2, label=literal(name))
    label = f"solution, lam = {plane.lam:.3g}"
    keys += axis.plot(*plane.solution, "*", color="black", mec="white", ms=15, label=label)
    free = plane.solution + plane.error.bottom
    if plane.lam and ((low < free) & (free < high)).all():
        label = "least squares" if plane.whole else "least MSE in this plane"
        keys += axis.plot(*free, "x", color="black", label=label)
    axis.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    for side, feature in zip((axis.xaxis, axis.yaxis), plane.names):
        side.set_label_text(
            "intercept" if feature is None else f"coefficient of {literal(feature)}"
        )
    axis.grid(False)
    if 1 / 3 < np.divide(*(high - low)) < 3:  # a ball is round where that leaves room to see
        axis.set_aspect("equal")
    held = "" if plane.whole else "\nThe other coefficients are held at the solution"
    axis.set_title(f"precondition={plane.precondition}{held}", fontsize="medium")
    if ax is None:
        figure.set_layout_engine("compressed")
        axis.legend(handles=keys, loc="center left", bbox_to_anchor=(1, 0.5))
    else:
        axis.legend(handles=keys, frameon=True, edgecolor="none")
    return figure


def _contours(axis: Axes, plane: Plane, grid: tuple[Array, ...]) -> list[Artist]:
    move = np.stack(grid, axis=-1) - plane.solution
    depth = max(-float(plane.error.rise(plane.error.bottom)), 0)
    # Even steps in the root of the height are even steps across the plane.
    height = np.sqrt(np.maximum(plane.error.rise(move) + depth, 0))
    touching = np.sqrt(depth)
    keys: list[Artist] = [Line2D([], [], color="0.75", linewidth=0.8, label="contours of the MSE")]
    if spacing := np.ptp(height) / LEVELS:
        levels = touching + spacing * np.arange(-LEVELS, LEVELS + 1)
        axis.contour(*grid, height, levels[levels > spacing / 4], colors="0.75", linewidths=0.8)
    rise = plane.penalty.rise(move)
    if plane.lam and rise.min() < 0:
        axis.contourf(*grid, rise, [2 * rise.min(), 0], colors=BALL, alpha=0.25)
        axis.contour(*grid, rise, [0], colors=BALL, linewidths=1.4)
        axis.contour(*grid, height, [touching], colors="0.2", linewidths=1.2)
        keys.append(Patch(facecolor=(BALL, 0.25), edgecolor=BALL, label=plane.ball))
    return keys


def _view(plane: Plane, paths: list[Array]) -> tuple[Array, Array]:
    """Two corners. A run that diverges leaves the picture, as does a distant least squares."""
    ball = plane.penalty.corners if plane.lam else np.zeros((1, 2))
    core = np.vstack([[0, 0], ball, *(path[0] - plane.solution for path in paths)])
    size = np.ptp(core, axis=0)
    size = np.where(size > 0, size, size.max() or 1)
    rest = np.vstack([plane.error.bottom, *(path - plane.solution for path in paths)])
    shown = np.vstack([core, rest[(np.abs(rest) <= REACH * size).all(axis=1)]])
    margin = 0.1 * np.maximum(np.ptp(shown, axis=0), size)
    return plane.solution + shown.min(axis=0) - margin, plane.solution + shown.max(axis=0) + margin
