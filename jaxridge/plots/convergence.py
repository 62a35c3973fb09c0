"""The error of training runs against their steps, with theory beside it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxridge.numerics.arrays import Array, Scalar
from jaxridge.plots.canvas import Where, colours, literal, log_steps, panels, styled
from jaxridge.plots.forecast import thinned

FLOOR = 1e-34  # stands in for 0 on a log axis: below the square of float64's precision
CEILING = 1e4  # times the first value: a diverging run leaves the picture there
DIRECTIONS = 12
COLOURED = 4  # runs among many
FAILED: dict = {"ha": "right", "va": "center", "color": "0.4", "fontsize": "small"}
BAND = (10, 90)  # percentiles over the seeds
LABELS = {"coef_error": "‖w − w*‖ / ‖w*‖", "loss_gap": "J(w) − J(w*)", "test_error": "test MSE"}
TITLES = {
    "coef_error": "Distance from the closed form",
    "loss_gap": "Loss above the closed form's",
    "test_error": "Error on new rows",
}


class ErrorCurve(NamedTuple):
    step: Array
    values: Array  # (seeds, steps)
    predicted_rate: float | None
    forecast: Array | None = None  # at every step


class Standings(NamedTuple):
    names: list[str]  # the best first
    mean: Array
    se: Array  # NaN with one seed
    measure: str
    failures: dict[str, str]  # what to write in place of a run's point


@styled
def with_ranking(
    curves: dict[str, ErrorCurve], note: str, measure: str, table: Standings, *, ax: Where = None
) -> Figure:
    """The best few in colour over the rest in grey, and beside them all the runs in order."""
    height = max(4.6, 1.2 + 0.2 * len(curves))
    figure, (left, *others) = panels(2, height=height, ax=ax)
    best = table.names[:COLOURED]
    rest = table.names[COLOURED:]
    _curves(left, {name: curves[name] for name in best}, note, measure, [curves[n] for n in rest])
    for right in others:
        shades = [*colours(len(best)), *["0.5"] * len(rest)]
        for place, (name, colour) in enumerate(zip(table.names, shades)):
            if name in table.failures:
                edge = right.get_yaxis_transform()
                right.text(0.98, place, table.failures[name], transform=edge, **FAILED)
            else:
                se = np.nan_to_num(table.se[place])
                right.errorbar(table.mean[place], place, xerr=se, fmt="o", color=colour, ms=4)
        right.set_yticks(range(len(curves)), [literal(name, 30) for name in table.names])
        bars = ": mean ± standard error" if np.nan_to_num(table.se).any() else ""
        right.set(ylim=(len(curves) - 0.5, -0.5), title=f"Ranking{bars}")
        right.set(xscale="log" if (table.mean > 0).all() else "linear")
        right.set_xlabel(LABELS.get(table.measure, "gradients to reach tol"))
    return figure


@styled
def alone(
    curves: dict[str, ErrorCurve], note: str, measure: str, *, logarithmic: bool, ax: Where = None
) -> Figure:
    figure, (axis,) = panels(1, width=6.8, ax=ax)
    _curves(axis, curves, note, measure)
    if logarithmic:
        log_steps(axis)
    return figure


@styled
def with_directions(
    curves: dict[str, ErrorCurve],
    note: str,
    tol: float,
    name: str,
    directions: tuple[Array, Array, Array] | None,
    *,
    ax: Where = None,
) -> Figure:
    """`directions` holds steps, the Hessian's eigenvalues, and run `name`'s error along each."""
    figure, (left, *others) = panels(2 if directions or ax is not None else 1, ax=ax)
    _curves(left, curves, note, "coef_error", tol=tol)
    if directions is not None and others:
        step, values, sizes = directions
        right = others[0]
        values = np.maximum(values, values[-1] * np.finfo(float).eps)
        norm = mpl.colors.LogNorm(values[0] / 1.1, values[-1] * 1.1)
        shade = mpl.cm.ScalarMappable(norm, "viridis")
        for j in np.unique(np.linspace(0, len(values) - 1, DIRECTIONS).round().astype(int)):
            right.plot(
                step, np.maximum(sizes[:, j], FLOOR), color=shade.to_rgba(values[j]), linewidth=1.2
            )
        figure.colorbar(shade, ax=right, label="eigenvalue")
        right.set(yscale="log", ylim=left.get_ylim(), ylabel="share of the first error")
        right.set_title(f"{literal(name, 24)}, along each eigenvector of the Hessian")
        step_axis(right, [step])
    return figure


@styled
def with_multiplier(
    curves: dict[str, ErrorCurve],
    note: str,
    tol: float,
    lams: dict[str, tuple[Array, Array]],
    exact: Scalar,
    *,
    ax: Where = None,
) -> Figure:
    """`lams` has each run's steps, and its multiplier at each."""
    figure, (left, *others) = panels(2, ax=ax)
    _curves(left, curves, note, "coef_error", tol=tol)
    for right in others:
        for (step, lam), colour in zip(lams.values(), colours(len(lams))):
            right.plot(step, lam, color=colour, drawstyle="steps-post")
        for i, lam in enumerate(np.ravel(exact)):
            right.axhline(lam, color="black", linestyle=":", label=None if i else "closed form")
        right.set(
            yscale="log" if np.min(exact) > 0 else "linear", ylabel="lam", title="The multiplier"
        )
        step_axis(right, [step for step, _ in lams.values()])
        legend_below(right)
    return figure


def _curves(
    axis: Axes,
    curves: dict[str, ErrorCurve],
    note: str,
    measure: str,
    grey: Sequence[ErrorCurve] = (),
    tol: float = 0,
) -> None:
    """`note` says under the title what was run."""
    for i, (step, values, *_) in enumerate(grey):
        label = None if i else f"{len(grey)} others"
        median = np.median(np.maximum(values, FLOOR), axis=0)
        axis.plot(step, median, color="0.75", linewidth=0.6, zorder=1, label=label)
    for (name, (step, values, rate, forecast)), colour in zip(curves.items(), colours(len(curves))):
        values = np.maximum(values, FLOOR)
        axis.plot(step, np.median(values, axis=0), color=colour, label=literal(name))
        if len(values) > 1 and not (grey and axis.collections):  # among many, the best has one
            axis.fill_between(
                step, *np.percentile(values, BAND, axis=0), color=colour, alpha=0.2, lw=0
            )
        if forecast is not None:
            # A logarithmic axis overflows long before a float does.
            expected = np.clip(forecast[: step[-1] + 1], FLOOR, 1 / FLOOR * values[0, 0])
            dark = 0.5 * np.array(mpl.colors.to_rgb(colour))
            axis.plot(
                *thinned(expected),
                "--",
                color=dark,
                lw=1.2,
                label=f"{literal(name)}: forecast mean",
            )
        if rate and rate < 1:
            slow = f"÷10 in {-1 / np.log10(rate):,.0f} steps"
            label = f"theory: {slow if rate > 0.999 else f'×{rate:.4g} a step'}"
            axis.plot(step, values[0, 0] * rate**step, "--", color=colour, linewidth=1, label=label)
    if tol:
        axis.axhline(tol, color="grey", linestyle=":", label="tol")
    every = np.concatenate([curve.values.ravel() for curve in curves.values()])
    first = max(float(curve.values[0, 0]) for curve in curves.values()) or 1.0
    low = min(every[every > 0].min(initial=first), tol or first)
    high = np.clip(every.max(), first, CEILING * first)
    margin = max(high / low, 2) ** 0.05
    axis.set(yscale="log", ylim=(low / margin, high * margin))
    axis.set(ylabel=LABELS[measure], title=f"{TITLES[measure]}\n{note}")
    step_axis(axis, [curve.step for curve in (*curves.values(), *grey)])
    legend_below(axis)


def legend_below(axis: Axes) -> None:
    """Curves can run anywhere in a panel, so only outside it is a legend sure to cover none."""
    labels = axis.get_legend_handles_labels()[1]
    many = len(labels) > 12
    columns = max((100 if many else 75) // (max(map(len, labels), default=0) + 6), 1)
    style = {"fontsize": "xx-small"} if many else {}
    below = mpl.transforms.offset_copy(axis.transAxes, axis.figure.figure, y=-32, units="points")
    axis.legend(
        loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, ncols=columns, **style
    )


def step_axis(axis: Axes, steps: Iterable[Array]) -> None:
    """Logarithmic when the runs differ widely in length, or their records thin out."""
    ends = [max(step[-1], 1) for step in steps]
    if max(ends) > min(20 * min(ends), 1000):
        log_steps(axis)
    axis.set(xlabel="step", xlim=(0, None))
