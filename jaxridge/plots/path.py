"""The coefficient trace and the cross-validation error along a path."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from jaxridge.numerics.arrays import Array
from jaxridge.plots.canvas import Where, colours, literal, panels, styled
from jaxridge.support.words import plural

LABELLED = 10  # the largest coefficients get a colour and a name; the rest are grey
DOTS = 25  # lams at which trained coefficients are marked
NEAR = 3  # the vertical axis fits the coefficients at all lams above the chosen one over this


class CoefficientPaths(NamedTuple):
    lams: Array
    df: Array
    coefs: Array  # (lams, features)
    trained: Array | None
    features: list[str]
    label: str  # of the vertical axis


class ValidationCurve(NamedTuple):
    label: str
    error: Array
    se: Array
    lam_min: float
    lam_1se: float
    others: Mapping[int, tuple[Array, Array]]  # the lams and errors of the other degrees
    chosen_by: str = ""  # the error that chose the two lams, if it is not the one drawn


class TestCurve(NamedTuple):
    label: str
    error: Array


@styled
def draw(
    trace: CoefficientPaths,
    errors: ValidationCurve | None,
    test: TestCurve | None,
    *,
    ax: Where = None,
) -> Figure:
    figure, axes = panels(2 if errors or test else 1, width=6.4, height=4.8, ax=ax)
    order = np.argsort(trace.lams)
    for axis in axes:
        _lam_axis(axis, trace.lams[order], trace.df[order])
    _coefficients(axes[0], trace, order, 0 if errors is None else errors.lam_min)
    # Our own figure makes room for legends beside the data. A user's may have none to spare.
    if ax is None:
        axes[0].legend(handlelength=1.2, loc="center left", bbox_to_anchor=(1, 0.5))
    else:
        axes[0].legend(handlelength=1.2, ncols=2)
    if errors is not None:
        chosen = [("least error", errors.lam_min, "--"), ("1-SE rule", errors.lam_1se, ":")]
        for axis, (name, lam, dashes) in itertools.product(axes, chosen):
            label = f"{name}{errors.chosen_by}: lam = {lam:.3g}"
            axis.axvline(lam, color="black", linestyle=dashes, linewidth=1, label=label)
    for axis in axes[1:]:
        if errors is not None:
            _errors(axis, trace.lams[order], errors, order, alone=test is None)
        if test is not None:
            _test_error(axis, trace.lams[order], test.error[order], test.label)
        if ax is None:
            axis.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2)
        else:
            axis.legend()
    return figure


def _coefficients(axis: Axes, trace: CoefficientPaths, order: Array, chosen: float) -> None:
    lams = trace.lams[order]
    coefs = trace.coefs[order]
    near = coefs[lams >= chosen / NEAR]
    named, rest = np.split(np.argsort(-abs(near).max(axis=0)), [LABELLED])
    marker = "o" if len(lams) == 1 else None
    for j, colour in zip(named, colours(len(named))):
        label = literal(trace.features[j], 22)
        axis.plot(lams, coefs[:, j], color=colour, marker=marker, label=label)
    if len(rest):
        lines = [np.column_stack([lams, coefs[:, j]]) for j in rest]
        label = f"{len(rest)} {plural('other', len(rest))}"
        axis.add_collection(LineCollection(lines, label=label, color="0.75", lw=0.5, zorder=1))
        if marker:  # a line through one point does not show
            axis.plot(np.repeat(lams, len(rest)), coefs[0, rest], ".", color="0.75", zorder=1)
    if trace.trained is not None:
        some = order[:: math.ceil(len(order) / DOTS)]
        dots: dict = {"marker": "o", "linestyle": "", "fillstyle": "none", "markersize": 4}
        for j, colour in zip(named, colours(len(named))):
            axis.plot(trace.lams[some], trace.trained[some, j], color=colour, **dots)
        axis.plot([], [], color="0.3", label="trained", **dots)
    # Towards lam = 0, correlated features can take coefficients that dwarf those of interest.
    if np.ptp(coefs) > 2 * np.ptp(near) > 0:
        margin = 0.05 * np.ptp(near)
        axis.set_ylim(near.min() - margin, near.max() + margin)
        beyond = (coefs < near.min() - margin) | (coefs > near.max() + margin)
        count = beyond.any(axis=0).sum()
        furthest = coefs[beyond][abs(coefs[beyond]).argmax()]
        text = f"{count} {plural('coefficient', count)} cropped, reaching {furthest:.3g}"
        axis.text(0.99, 0.01, text, transform=axis.transAxes, ha="right", fontsize="small")
    axis.set_ylabel(literal(trace.label))


def _errors(axis: Axes, lams: Array, errors: ValidationCurve, order: Array, *, alone: bool) -> None:
    error = errors.error[order]
    se = errors.se[order]
    label = literal(errors.label)
    axis.plot(lams, error, marker="o" if len(lams) == 1 else None, label=None if alone else label)
    axis.fill_between(lams, error - se, error + se, alpha=0.2, label="± one standard error")
    # At tiny lams the error can be orders of magnitude above any that is of interest.
    top = min(np.nanmax(error + np.nan_to_num(se)), 2 * max(error[-1], np.nanmin(error)))
    bottom = max(np.nanmin(error - np.nan_to_num(se)), 0)
    if top > 100 * np.nanmin(error) > 0:
        axis.set(yscale="log", ylim=(np.nanmin(error) / 3, 1.5 * top))
    elif top > bottom:
        axis.set(ylim=(bottom - 0.05 * (top - bottom), top + 0.05 * (top - bottom)))
    for degree, (others, values) in errors.others.items():
        by_lam = np.argsort(others)
        axis.plot(others[by_lam], values[by_lam], linewidth=0.8, label=f"degree {degree}")
    axis.set_ylabel(label)


def _test_error(axis: Axes, lams: Array, error: Array, label: str) -> None:
    """Any limits that were set widen to show its least value, and that at the largest lam."""
    axis.plot(lams, error, color="tab:red", marker="o" if len(lams) == 1 else None, label=label)
    if not axis.get_autoscaley_on():
        low, high = axis.get_ylim()
        least = float(error.min())
        axis.set_ylim(min(low, 0.97 * least), max(high, 1.03 * float(error[-1]), 1.1 * least))
    axis.set_ylabel("mean squared error")


def _lam_axis(axis: Axes, lams: Array, df: Array) -> None:
    """lam below, on a log scale with room for 0, and the degrees of freedom above."""
    if lams[0] > 0:
        axis.set_xscale("log")
    else:
        axis.set_xscale("symlog", linthresh=lams[lams > 0].min(initial=1))
    if lams[-1] > lams[0]:
        axis.set(xlim=(lams[0], lams[-1]))
    else:
        axis.set(xlim=(lams[0] / 10, lams[0] * 10) if lams[0] > 0 else (-1, 1))
    axis.set_xlabel("lam")
    position = axis.xaxis.get_transform().transform(lams)
    ticks = np.unique(
        abs(position - np.linspace(position[0], position[-1], 7)[:, None]).argmin(axis=1)
    )
    above = axis.secondary_xaxis("top")
    above.set_xticks(lams[ticks], [f"{value:.1f}" for value in df[ticks]])
    above.minorticks_off()
    above.set_xlabel("degrees of freedom")
