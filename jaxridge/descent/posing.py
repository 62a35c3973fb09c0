"""From the arrays that a pure function is given to the task that it trains on."""

import contextlib
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.linalg import LinAlgError

from jaxridge.descent.options import Options
from jaxridge.descent.precondition import Task, task_for
from jaxridge.numerics.arrays import Array, Scalar
from jaxridge.numerics.compiled import compiled
from jaxridge.numerics.parallel import blas_threads
from jaxridge.problem import traced
from jaxridge.problem.data.rows import Rows, valid
from jaxridge.problem.model.options import Model
from jaxridge.problem.population.gaussian import Population
from jaxridge.problem.population.quadratic import GaussianDesign, pose_population
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.sample import AnySample, Sample
from jaxridge.support import checks

SMALL = 2**20  # entries of X, which NumPy summarises in some tens of milliseconds


class Posed(NamedTuple):
    problem: Problem
    sample: AnySample | None
    task: Task
    sound: Array  # whether the numbers are valid


def posed(
    data: Rows | Population, lam: Scalar, model: Model, options: Options, roundoff: float
) -> Posed:
    """NumPy poses a small problem of known values far sooner than XLA compiles the same code."""
    request = data, lam, model, options
    # NumPy's whitener leaves out the null space's columns, which would change the shapes.
    if isinstance(data, Rows) and options.precondition != "whiten" and not checks.traced(request):
        is_placed = any(array.committed for array in jax.tree.leaves(data))
        if data.X.size <= SMALL and not is_placed and valid(*jax.device_get((data, lam))):
            # After an overflow NumPy raises, where XLA goes on to a status.
            with np.errstate(all="ignore"), contextlib.suppress(LinAlgError), blas_threads():
                return _pose(*jax.device_get(request), roundoff=roundoff)
    return compiled(_pose)(*request, roundoff=roundoff)


def _pose(
    data: Rows | Population, lam: Scalar, model: Model, options: Options, *, roundoff: float
) -> Posed:
    if isinstance(data, Rows):
        centring = options.precondition != "none"
        problem, lost = traced.pose_for_training(data, model, roundoff, centring=centring)
        if options.precondition == "orthogonal" and not model.features.linear:
            ends = traced.extremes(data.X, traced.shares(data))
            problem = replace(problem, polynomials=model.features.chebyshev(ends, ends.shape[1]))
        rows: AnySample = Sample.of(problem, data, model.features)
        sound = valid(data, lam)
    else:
        dtype = jnp.result_type(data.eigenvalues, data.coef)
        problem = pose_population(jax.tree.map(lambda part: part.astype(dtype), data), model)
        assert isinstance(problem.A, GaussianDesign)
        rows = problem.A
        lost = 0 * problem.lengths
        sizes = jnp.hstack([data.eigenvalues, data.noise, lam])
        sound = ((sizes >= 0) & (sizes < jnp.inf)).all() & jnp.isfinite(data.coef).all()
    sample = rows if options.batch_size else None
    task = task_for(problem, sample, options, lam)
    task = replace(task, rounding=task.rounding + traced.missed(problem, task.lam, lost))
    return Posed(problem, sample, task, sound)
