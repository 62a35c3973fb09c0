"""A small, well-conditioned problem in a few LAPACK calls, since its time is all overhead.

It gives what `Factorization` would, and a test holds the two together.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dsyev

from jaxridge.exact.solution import Solution
from jaxridge.numerics import gram
from jaxridge.numerics.arrays import Array, hosted
from jaxridge.problem import accuracy
from jaxridge.problem.data.rows import Rows
from jaxridge.problem.model.penalty import Diagonal
from jaxridge.problem.quadratic import Problem


def solve(
    problem: Problem, lam: float, rows: Rows | None, enough: Callable[[Solution, np.ndarray], bool]
) -> Solution | None:
    """None if the problem is not of that kind, or is left without `enough` digits.

    `rows` are given if their inputs are the features.
    """
    A = problem.A
    null = problem.null
    full_rank = null is not None and null.certain and len(null.dependent) == 0
    if not (problem.squared and full_rank and isinstance(problem.penalty, Diagonal)):
        return None
    if not problem.n_features <= min(len(A), gram.FEW_COLUMNS) or lam > 1 / gram.SMALLEST:
        return None
    H = hosted(A.T @ A)
    lengths = np.sqrt(H.diagonal() + lam * problem.d**2)[:, None]
    H /= lengths * lengths.T
    H.flat[:: len(H) + 1] = 1
    least = dsyev(H, compute_v=0)[0][0]
    if not least * gram.MAX_CONDITION > 1:
        return None
    T = dpotrf(H)[0]

    def inverse(g: Array) -> np.ndarray:
        return dpotrs(T, g / lengths)[0] / lengths

    theta = inverse(A.T @ problem.z)
    params = problem.params(theta)
    digits = accuracy.digits_at_least(problem, theta, params, lengths, least)
    found = Solution(*params, lam, "converged", len(H), least**-0.5, digits, "gram")
    if enough(found, theta):
        return found
    if rows is None or rows.weight is not None:
        return None
    # One step of refinement on the rows wins back the digits that the Gram product lost.
    F, Y = problem.rows(rows.X, rows.Y)
    theta += inverse(F.T @ (Y - F @ theta) / rows.n_rows - lam * problem.d[:, None] ** 2 * theta)
    digits = float(accuracy.digits(problem, lam, theta, inverse))
    found = Solution(
        *problem.params(theta), lam, "converged", len(H), least**-0.5, digits, "refined"
    )
    return found if enough(found, theta) else None
