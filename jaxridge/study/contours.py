"""From a comparison to the arrays that the plot of contours takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import Array
from jaxridge.problem.objective import Params
from jaxridge.support.checks import position

if TYPE_CHECKING:
    from jaxridge.plots.canvas import Figure, Where
    from jaxridge.study.runs import Run


def plot_contours(
    exact: Solution,
    runs: Mapping[str, Run],
    pair: tuple[int | str, int | str],
    target: int | str,
    ax: Where,
) -> Figure:
    """The plane of two unknowns through the solution. The intercept counts as the last."""
    from jaxridge.plots import contours

    first = next(iter(runs.values()))
    model = first._predictor.model
    layout = first._predictor.layout
    names = layout.names(model)
    if model.fit_intercept:
        names = [*names, "intercept"]
    if len(names) < 2:
        raise ValueError("Contours need two coefficients, and this model has one.")
    both = [position("feature", each, names) for each in pair]
    if both[0] == both[1]:
        raise ValueError(f"x and y must be different features, but both are {names[both[0]]!r}.")
    i = position("target", target, layout.targets)
    t = len(layout.targets)
    problem = first._problem.targets(np.array([i]))
    p = problem.n_features

    def unknowns(coef: Array, intercept: Array) -> np.ndarray:
        return np.c_[np.reshape(coef, (-1, t, p))[:, i], np.reshape(intercept, (-1, t))[:, i]]

    best = unknowns(exact.coef, exact.intercept)
    theta = problem.theta(Params(best[:, :p], best[:, p]))
    moves = (np.arange(p + 1)[:, None] == both).astype(float)
    own = moves[: len(theta)]
    error = contours.Paraboloid((problem.A @ theta - problem.z)[:, 0], problem.A @ own)
    if problem.centred and p in both:  # centring took the mean residual out; now it is an axis
        mean = np.r_[(problem.origin + problem.shift)[:p], 1]
        error = contours.Paraboloid(
            np.r_[error.residual, 0], np.vstack([error.slopes, mean @ moves])
        )
    ball = "‖w‖ ≤ r" if np.array_equal(problem.penalty @ own, own) else "‖Lw‖ ≤ r"
    plane = contours.Plane(
        names=tuple(names[j] if j < p else None for j in both),
        solution=best[0, both],
        lam=float(np.broadcast_to(exact.lam, t)[i]),
        error=error,
        penalty=contours.Paraboloid((problem.penalty @ theta)[:, 0], problem.penalty @ own),
        ball=ball if problem.prior is None else "‖L(w − w₀)‖ ≤ r",
        precondition=first.precondition,
        whole=np.count_nonzero(own) == len(theta),
    )
    paths = {
        name: unknowns(run.history.coef, run.history.intercept)[:, both]
        for name, run in runs.items()
    }
    return contours.draw(plane, paths, ax=ax)
