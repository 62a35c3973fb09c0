"""The stability limits of a sweep. With minibatches they cost time, so only a reader pays it."""

import jax
import numpy as np

from jaxridge.descent import theory
from jaxridge.descent.expectation import stability
from jaxridge.descent.expectation.course import quadratic_of
from jaxridge.descent.options import Options
from jaxridge.descent.planning import Setup
from jaxridge.numerics.arrays import Array

MAX_WORK = 4e11  # floating-point operations for all of a sweep's limits: some tens of seconds


def of_settings(setups: list[Setup], lams: Array, shape: tuple[int, ...]) -> Array | None:
    """By lam, and then by setup, in this `shape`. It is NaN where theory has none."""
    limits = np.full((len(lams), len(setups)), np.nan)
    problem, sample = setups[0][:2]
    n = len(sample or ())
    costly = sum(bool(s.options.batch_size or not theory.momentum(s.optimizer)) for s in setups)
    affordable = costly * len(lams) * stability.cost(n, problem.A.shape[1]) <= MAX_WORK
    for i, lam in enumerate(lams):
        task = setups[0].task(lam)
        possible = n and affordable and (problem.dense or task.is_population)
        analysis = None
        for j, setup in enumerate(setups):
            optimizer, options = setup.optimizer, setup.options
            formula = theory.stability_limit(optimizer, task.hessian.largest)
            if formula and not options.batch_size:
                limits[i, j] = formula
            elif possible and stability.repeats(optimizer, task.start, options.steps or 0):
                with jax.enable_x64(True):
                    analysis = analysis or stability.Stability(quadratic_of(problem, task))
                limits[i, j] = analysis.limit(optimizer, task.start, _independent(options, n))
    return None if np.isnan(limits).all() else limits.reshape(len(lams), *shape)


def _independent(options: Options, n: int) -> float:
    """The size of an iid batch that is as noisy as one of these."""
    size = options.batch_size or np.inf
    if options.sampling == "iid":
        return size
    return size * (n - 1) / (n - size) if size < n else np.inf
