"""The closed form of a summary that lies on a device, by the same factors as on the host.

Only the coefficients are fetched. Each function gives None unless it has digits to spare, and the
host then refines.
"""

from dataclasses import replace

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
    if not is_exact(problem):
        return None
    theta, condition, digits = _cholesky(
        replace(problem, null=None), lam, dual=problem.null is None
    )
    return _solution(problem, theta, lam, float(condition), float(digits))


def by_spectrum(path: SvdPath, lams: PerTarget) -> Solution | None:
    """One product serves a lam for each target."""
    digits = accuracy.as_digits(path.error(np.unique(lams)).max())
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
