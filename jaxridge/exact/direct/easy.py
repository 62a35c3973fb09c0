"""A small, well-conditioned problem in a few LAPACK calls, since its time is all overhead.

It gives what `factorize` and `predicted_digits` would, and a test holds the two together.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dsyev

from jaxridge.exact.solution import MAX_DIGITS, Solution
from jaxridge.numerics import gram
from jaxridge.numerics.arrays import EPSILON, hosted
from jaxridge.numerics.double import SPLIT_EPSILON, SPLIT_TERMS, Double, Split
from jaxridge.problem.data.rows import Rows
from jaxridge.problem.model.penalty import Diagonal
from jaxridge.problem.quadratic import Problem

NEARLY = 9  # digits from which one step of refinement gives all the rest
POLISHED = 14.0  # digits after that step, in which the penalty's term is rounded


def solve(
    problem: Problem, lam: float, rows: Rows | None, enough: Callable[[Solution, np.ndarray], bool]
) -> Solution | None:
    """None if the problem is not of that kind, or is left without `enough` digits.

    `rows` are given if their inputs are the features.
    """
    A, p = problem.A, problem.n_features
    full_rank = problem.null is not None and len(problem.null.dependent) == 0
    if not (problem.squared and full_rank and isinstance(problem.penalty, Diagonal)):
        return None
    if not p <= min(len(A), gram.FEW_COLUMNS) or lam > 1 / gram.SMALLEST:
        return None
    H = hosted(A.T @ A)
    squares = H.diagonal() + lam * problem.d**2
    lengths = np.sqrt(squares)[:, None]
    share = math.sqrt((H.diagonal() / squares).max())
    H /= lengths * lengths.T
    H.flat[:: len(H) + 1] = 1
    least = dsyev(H, compute_v=0)[0][0]
    if not least * gram.MAX_CONDITION > 1:
        return None
    T = dpotrf(H)[0]
    scaled = dpotrs(T, A.T @ problem.z / lengths)[0]
    theta = scaled / lengths
    params, size, y_norm = problem.params(theta), np.hypot.reduce(scaled), problem.y_norm
    # The perturbation bound of `rounding_error`, for each target, on unit columns.
    error = 2 * EPSILON / least * (size + 2 * share * y_norm)
    mean = (problem.origin + problem.shift)[:p]
    slip = np.hypot.reduce(mean / lengths[:p, 0])
    sizes = [size, np.hypot.reduce(theta[:p]) * lengths[:p].min()]
    sizes += [np.maximum(np.abs(params.intercept), y_norm) / slip] if slip else []
    worst = (error / np.maximum(np.min(sizes, axis=0), error + gram.SMALLEST**2)).max()
    worst = min(max(worst, 10**-MAX_DIGITS) * problem.magnification(theta), 1)
    digits = abs(math.log10(worst))
    solution = Solution(*params, lam, "", len(H), least**-0.5, digits, "gram")
    if enough(solution, theta):
        return solution
    if rows is None or rows.weight is not None or rows.n_rows > SPLIT_TERMS or not problem.centred:
        return None
    if digits < NEARLY or slip**2 * SPLIT_EPSILON > EPSILON * least or problem.cancels(theta):
        return None
    # One step of `refine`, whose residuals need only a few more digits than float64 has.
    w, b = params.coef.T, params.intercept
    F = Split.of(np.concatenate([rows.X, np.ones((rows.n_rows, 1))], axis=1))
    g = F.cross(-(F @ Double.of(np.concatenate([w, b[None]]))) + rows.Y).high / rows.n_rows
    descent = g[:p] - mean[:, None] * g[p] - lam * problem.d[:, None] ** 2 * theta
    step = dpotrs(T, descent / lengths)[0] / lengths
    coef, intercept = (w + step).T, b + (g[p] - mean @ step)
    return replace(solution, coef=coef, intercept=intercept, digits=POLISHED, method="refined")
