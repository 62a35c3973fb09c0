"""The error of training runs against their steps, with theory beside it."""

from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from jaxridge.numerics.arrays import Array
from jaxridge.plots.canvas import colours, literal, panels, styled

FLOOR = 1e-17  # stands in for an error of 0 on a log axis
DIRECTIONS = 12


class Curve(NamedTuple):
    step: Array
    error: Array
    predicted_rate: float | None


@styled
def with_directions(
    curves: dict[str, Curve], tol: float, name: str, directions: tuple[Array, Array] | None
) -> Figure:
    """`directions` holds the Hessian's eigenvalues, and the error of run `name` along each."""
    figure, axes = panels(1 if directions is None else 2)
    _errors(axes[0], curves, tol)
    if directions is not None:
        values, sizes = directions
        values = np.maximum(values, values[-1] * 1e-16)
        norm = mpl.colors.LogNorm(values[0] / 1.1, values[-1] * 1.1)
        shade = mpl.cm.ScalarMappable(norm, "viridis")
        for j in np.unique(np.linspace(0, len(values) - 1, DIRECTIONS).round().astype(int)):
            size = np.maximum(sizes[:, j], FLOOR)
            axes[1].plot(curves[name].step, size, color=shade.to_rgba(values[j]), linewidth=1.2)
        figure.colorbar(shade, ax=axes[1], label="eigenvalue")
        axes[1].set(yscale="log", ylim=axes[0].get_ylim(), ylabel="share of the first error")
        axes[1].set_title(f"{literal(name)}, along each eigenvector of the Hessian")
        _step_axis(axes[1], [curves[name]])
    return figure


@styled
def with_multiplier(
    curves: dict[str, Curve], tol: float, lams: dict[str, Array], exact: Array
) -> Figure:
    figure, (left, right) = panels(2)
    _errors(left, {name: c._replace(predicted_rate=None) for name, c in curves.items()}, tol)
    for (name, curve), colour in zip(curves.items(), colours(len(curves))):
        right.plot(curve.step, lams[name], color=colour, drawstyle="steps-post")
    for i, lam in enumerate(np.ravel(exact)):
        right.axhline(lam, color="black", linestyle=":", label=None if i else "closed form")
    scale = "log" if np.min(exact) > 0 else "linear"
    right.set(yscale=scale, ylabel="lam", title="The multiplier")
    right.legend()
    _step_axis(right, list(curves.values()))
    return figure


def _errors(axis: Any, curves: dict[str, Curve], tol: float) -> None:
    errors = np.concatenate([curve.error for curve in curves.values()])
    low = max(min(errors.min(), tol or 1.0) / 5, FLOOR)
    for (name, curve), colour in zip(curves.items(), colours(len(curves))):
        axis.plot(curve.step, np.maximum(curve.error, FLOOR), color=colour, label=literal(name))
        if curve.predicted_rate and curve.predicted_rate < 1:
            label = f"theory: ×{curve.predicted_rate:.4g} a step"
            predicted = curve.error[0] * curve.predicted_rate**curve.step
            axis.plot(curve.step, predicted, "--", color=colour, linewidth=1, label=label)
    if tol:
        axis.axhline(tol, color="grey", linestyle=":", label="tol")
    axis.set(yscale="log", ylim=(low, 3 * np.clip(errors.max(), 1, 1e4)))
    axis.set(ylabel="‖w − w*‖ / ‖w*‖", title="Distance from the closed form")
    _step_axis(axis, list(curves.values()))
    if len(curves) <= 10:
        axis.legend()
    else:
        axis.figure.legend(loc="outside lower center", ncols=7, fontsize="x-small")
        axis.figure.set_figheight(4.4 + len(curves) / 40)


def _step_axis(axis: Any, curves: list[Curve]) -> None:
    """Logarithmic when the runs differ widely in length, or their records thin out."""
    ends = [max(curve.step[-1], 1) for curve in curves]
    if max(ends) > min(20 * min(ends), 1000):
        axis.set_xscale("symlog", linthresh=1, linscale=0.3)
    axis.set(xlabel="step", xlim=(0, None))
