"""One lam for each group of features, found by L-BFGS on the gradient of a criterion."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.exact.direct.regression import DirectRegression
from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.exact.reml import Likelihood, deviance, slope
from jaxridge.numerics import plateau
from jaxridge.numerics.arrays import nonzero, norms
from jaxridge.problem.model.penalty import Diagonal
from jaxridge.selection.groups.criteria import Kernel, KernelFit, LooCriterion
from jaxridge.selection.groups.found import FAR, Found
from jaxridge.selection.loo.leverage import Hat
from jaxridge.selection.reml import reml_scores
from jaxridge.selection.scores import SHARED
from jaxridge.support import checks

MARGIN = 1e4  # the search may always go this far below the best common lam
STARTS = 50  # common lams, among which REML chooses where to start
Value: TypeAlias = Callable[[np.ndarray], float]
ValueAndSlope: TypeAlias = Callable[[np.ndarray], tuple[float, np.ndarray]]


def search(regression: DirectRegression, member: np.ndarray, cv: str) -> Found:
    """`member` is (groups, unknowns), and True for the penalised unknowns of each group."""
    problem = regression.problem
    data = regression.data
    assert data is not None
    d = np.asarray(problem.d)
    variances = member * (norms(problem.A) / nonzero(d)) ** 2
    # On one scale, the groups' lams are of one order, so they can all start from one.
    totals = np.asarray(nonzero(variances.sum(axis=1)))
    d = d * np.sqrt(totals @ member)
    problem = replace(problem, penalty=Diagonal(d, problem.free))
    path = SvdPath.of(regression.summary, regression.model, problem)
    path = path if cv == "reml" else Hat.of(path, data).path
    problem = path.problem
    spectrum = path.spectrum
    if len(spectrum.sigma) == 0:
        return Found(totals * FAR, np.full(len(member), np.inf), True, 0, [])
    kernel = Kernel.of(spectrum.U[:, spectrum.n_free :].T @ problem.A / nonzero(d), member)
    checks.fits_in_memory(16 * kernel.rows.size, "The search for lams", "Use fewer features.")

    likelihood = Likelihood.of(spectrum, data.n_rows, problem.centred)
    starts = np.geomspace(likelihood.squares.min() / FAR, 1, STARTS)
    scores = reml_scores(likelihood.at(starts), likelihood.varying)
    common = starts[scores.error[:, SHARED].argmin()]
    smallest = variances.min(axis=1, where=variances > 0, initial=np.inf) / totals
    low = np.log(np.minimum(smallest / FAR, common / MARGIN))
    high = np.full_like(low, np.log(FAR))
    # Where the model can interpolate, every tiny lam is alike, and a start there has no slope.
    if not likelihood.rest.any():
        common = max(common, likelihood.squares.min())
    confounded = [] if likelihood.rest.any() else kernel.like_noise()
    low[confounded] = high[confounded]
    start = np.maximum(np.log(common), low)
    if cv == "reml":
        functions = _reml(partial(KernelFit.of, kernel, spectrum, likelihood))
    else:
        functions = _loo(LooCriterion.of(kernel, path, data))
    with jax.enable_x64(True):
        found = _minimise(*functions, start, low, high)
    lams = found.lams * totals
    return found._replace(lams=lams, limits=found.limits * totals, confounded=confounded)


def _reml(at: Callable[[np.ndarray], KernelFit]) -> tuple[Value, ValueAndSlope]:
    def value_and_slope(x: np.ndarray) -> tuple[float, np.ndarray]:
        fit = at(x)
        return deviance(fit).sum(), slope(fit).sum(axis=1)

    return lambda x: deviance(at(x)).sum(), value_and_slope


def _loo(criterion: LooCriterion) -> tuple[Value, ValueAndSlope]:
    with jax.enable_x64(True):
        criterion = jax.device_put(criterion)

    def at(x: np.ndarray) -> LooCriterion:
        return replace(criterion, kernel=criterion.kernel.at(x))

    return lambda x: float(_value(x, at(x))), lambda x: jax.device_get(_value_and_slope(x, at(x)))


def _minimise(
    value: Value,
    value_and_slope: ValueAndSlope,
    start: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> Found:
    if not np.isfinite(value(start)):
        raise ValueError(
            "Leave-one-out is undefined: one row alone determines an unpenalised coefficient. "
            'Give it a penalty_factor above 0, or use cv="reml".'
        )
    x, converged, steps = plateau.minimise(value, value_and_slope, start, low, high)
    infinite = x == high
    # Lams may also run to 0 together, with ratios that still matter.
    together = value(np.where(infinite, x, x - np.log(MARGIN))) <= value(x) + plateau.LEVEL
    limits = np.select([infinite, (x == low) | together], [np.inf, 0], np.exp(x))
    return Found(np.exp(x), limits, converged, steps, [])


@jax.jit
def _value(log_lams: jax.Array, criterion: LooCriterion) -> jax.Array:
    return jnp.asarray(criterion(log_lams))


_value_and_slope = jax.jit(jax.value_and_grad(_value))
