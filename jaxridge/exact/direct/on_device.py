"""The closed form of a summary that lies on a device, by the same factors as on the host.

Only the coefficients are fetched. Each function gives None unless it has digits to spare, and the
host then refines.
"""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from jaxridge.exact.direct.fit import equations_of, is_exact, judged, rank_of
from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import Array, PerTarget
from jaxridge.numerics.placement import kernel
from jaxridge.problem import accuracy
from jaxridge.problem.data.null import Null
from jaxridge.problem.factors.cholesky import Cholesky
from jaxridge.problem.quadratic import Problem


def by_cholesky(problem: Problem, lam: PerTarget) -> Solution | None:
    """Each distinct lam solves for every target, since a subset's shape would compile anew."""
    if not is_exact(problem):
        return None
    dual = problem.null is None
    theta = None
    conditions = []
    digits = []
    for each in np.unique(lam):
        found, condition, correct = _cholesky(replace(problem, null=None), float(each), dual=dual)
        theta = found if theta is None else jnp.where(lam == each, found, theta)
        conditions.append(float(condition))
        digits.append(float(correct))
    assert theta is not None
    return _solution(problem, theta, lam, max(conditions), float(np.min(digits)))


def by_spectrum(path: SvdPath, lams: PerTarget) -> Solution | None:
    """One product serves a lam for each target, but proves fewer digits."""
    digits = accuracy.as_digits(path.error(np.unique(lams)).max())
    if digits < accuracy.spare_digits(path.spectrum.uz):  # before the large product
        return None
    theta = path.spectrum.basis.lift(path.spectrum.at(np.asarray(lams)))
    return _solution(path.problem, theta, lams, path.spectrum.condition, float(digits))


@kernel
def _cholesky(problem: Problem, lam: PerTarget, *, dual: bool) -> tuple[Array, Array, Array]:
    """A summary with dependent columns is on the host, so a tall one here has none."""
    if not dual:
        problem = replace(problem, null=Null.empty(len(problem.d)))
    factor, digits = judged(Cholesky.of(equations_of(problem), lam))
    return factor.minimiser, factor.condition, digits


def _solution(
    problem: Problem, theta: Array, lam: PerTarget, condition: float, digits: float
) -> Solution | None:
    if not digits >= accuracy.spare_digits(theta) or problem.cancels(theta):
        return None
    params = problem.params(np.asarray(theta))
    return Solution(*params, lam, "converged", rank_of(problem), condition, digits, "gram")
