"""From a study's results to the plain arrays that the figures take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxridge.data import reduce
from jaxridge.data.rows import Data, Rows, block_rows
from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import Array
from jaxridge.problem.objective import Params
from jaxridge.study.predictor import Predictor
from jaxridge.study.uncertainty import Uncertainty
from jaxridge.support import checks

if TYPE_CHECKING:
    from jaxridge.plots.canvas import Figure, Where
    from jaxridge.study.runs import Run

DRAWN = 5_000  # rows in a figure
GRID = 400  # points on a fitted curve
LEVEL = 0.95  # of its band


def position(kind: str, value: int | str, names: Sequence[str]) -> int:
    """The place of one of the names, given as itself or by its index."""
    if isinstance(value, int | np.integer) and -len(names) <= value < len(names):
        return int(value) % len(names)
    checks.known(kind, [value], names)
    return names.index(value)


def fit(
    predictor: Predictor,
    solution: Solution,
    uncertainty: Uncertainty | None,
    data: Data,
    target: int | str,
    ax: Where,
) -> Figure:
    """The fit to some of these rows. `solution` has an axis for the targets."""
    from jaxridge.plots import fit

    layout, stride = predictor.layout, slice(None, None, -(-data.n_rows // DRAWN))
    i, blocks = (
        position("target", target, layout.targets),
        data.blocks(block_rows(len(layout.inputs))),
    )
    # Copied, or each sample would keep its whole block in memory.
    rows, curve = Rows.join([Rows.join([block.take(stride)]) for block in blocks]), None
    reduce.check_values(rows, layout, predictor.model)

    def predict(X: np.ndarray) -> np.ndarray:
        found = predictor.of_inputs(X, solution.coef, solution.intercept, solution.low)
        return found.reshape(len(X), -1)[:, i]

    X, y = np.asarray(rows.X), np.asarray(rows.Y)[:, i]
    if len(layout.inputs) == 1 and not layout.levels:
        grid = np.linspace(X.min(), X.max(), GRID)
        middle, band = predict(grid[:, None]), None
        if uncertainty and (margins := uncertainty.band(grid[:, None], LEVEL)) is not None:
            ends = middle - margins[:, i], middle + margins[:, i]
            band = fit.Band(f"{LEVEL:.0%} interval of the mean", *ends)
        curve = fit.Curve(layout.inputs[0], X[:, 0], grid, middle, band)
    return fit.draw(layout.targets[i], y, predict(X), curve, ax=ax)


def contours(
    exact: Solution,
    runs: Mapping[str, Run],
    pair: tuple[int | str, int | str],
    target: int | str,
    ax: Where,
) -> Figure:
    """The plane of two unknowns through the solution. The intercept counts as the last."""
    from jaxridge.plots import contours

    first = next(iter(runs.values()))
    model, layout = first._predictor.model, first._predictor.layout
    names = layout.names(model) + ["intercept"] * model.fit_intercept
    if len(names) < 2:
        raise ValueError("Contours need two coefficients, and this model has one.")
    both = [position("feature", each, names) for each in pair]
    if both[0] == both[1]:
        raise ValueError(f"x and y must be different features, but both are {names[both[0]]!r}.")
    i, t = position("target", target, layout.targets), len(layout.targets)
    problem = first._problem.targets(np.array([i]))
    p = problem.n_features

    def unknowns(coef: Array, intercept: Array) -> np.ndarray:
        return np.c_[np.reshape(coef, (-1, t, p))[:, i], np.reshape(intercept, (-1, t))[:, i]]

    best = unknowns(exact.coef, exact.intercept)
    theta = problem.theta(Params(best[:, :p], best[:, p]))
    moves = (np.arange(p + 1)[:, None] == both).astype(float)
    own = moves[: len(theta)]
    error = contours.Bowl((problem.A @ theta - problem.z)[:, 0], problem.A @ own)
    if problem.centred and p in both:  # centring took the mean residual out; now it is an axis
        mean = np.r_[(problem.origin + problem.shift)[:p], 1]
        error = contours.Bowl(np.r_[error.residual, 0], np.vstack([error.slopes, mean @ moves]))
    plain = np.array_equal(problem.penalty @ own, own) and problem.prior is None
    plane = contours.Plane(
        names=tuple(names[j] if j < p else None for j in both),
        solution=best[0, both],
        lam=float(np.broadcast_to(exact.lam, t)[i]),
        error=error,
        penalty=contours.Bowl((problem.penalty @ theta)[:, 0], problem.penalty @ own),
        ball="‖w‖ ≤ r" if plain else "‖Lw‖ ≤ r" if problem.prior is None else "‖L(w − w₀)‖ ≤ r",
        whole=np.count_nonzero(own) == len(theta),
    )
    paths = {
        name: unknowns(run.history.coef, run.history.intercept)[:, both]
        for name, run in runs.items()
    }
    return contours.draw(plane, paths, ax=ax)
