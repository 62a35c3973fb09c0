"""The expected course of a run: its moments, taken through every step."""

import functools
import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.descent.engine import Plan
from jaxridge.descent.expectation.linear import Recurrence, StateMoments
from jaxridge.descent.expectation.modes import Modes
from jaxridge.descent.expectation.moments import NoisyQuadratic
from jaxridge.descent.precondition import Task
from jaxridge.numerics.arrays import Array, namespace
from jaxridge.problem.quadratic import Problem
from jaxridge.support import progress

Quadratic: TypeAlias = NoisyQuadratic | Modes  # of a table, or of a population

SLICE = 1e10  # operations between two reports of progress: a fraction of a second


class ExpectedCurves(NamedTuple):
    """The first three have a value before the first step and after each one."""

    bias: Array  # the loss gap of the mean: what a full batch would have left
    variance: Array  # what the batches' noise adds to it
    test_error: Array | None
    theta: Array  # the mean of the last answer


def quadratic_of(problem: Problem, task: Task, test: Problem | None = None) -> Quadratic:
    if task.is_population:
        return Modes.of(task)
    if not problem.dense:
        raise ValueError('A forecast needs the Hessian as a matrix. Use solver="direct".')
    return NoisyQuadratic.of(problem, task, test)


def expect(
    plan: Plan, recurrence: Recurrence, quadratic: Quadratic, work: float = 0
) -> ExpectedCurves:
    """It goes in slices. On NumPy arrays it reports progress and hears Ctrl-C between them, by
    the operations in `work`. Traced, reverse mode then keeps only about √steps of the moments."""
    task = plan.task
    xp = namespace(task.z)
    steps = len(recurrence.steps)
    slices = min(int(work / SLICE), steps) + 1 if xp is np else math.isqrt(steps + 1)
    propagate = quadratic.propagator(plan.sampler.size if plan.sampler else None, steps)
    start, *maps = _sliced(recurrence, task.scale, plan.average_from, slices)
    moments = quadratic.start(start)
    matrices, answers = map(xp.asarray, maps)
    if xp is np:
        pieces = []
        for i in range(slices):
            moments, piece = propagate(moments, matrices[i], answers[i])
            pieces.append(np.asarray(piece))
            progress.report("Forecasting", i + 1, slices)
    else:

        @jax.checkpoint
        def advance(moments: StateMoments, maps: tuple[Array, Array]) -> tuple[StateMoments, Array]:
            return propagate(moments, *maps)

        moments, pieces = jax.lax.scan(advance, moments, (matrices, answers))
    with np.errstate(over="ignore", invalid="ignore"):
        curves = xp.concatenate(pieces)[-steps - 1 :].T
        # After an overflow, a difference of infinities is NaN.
        bias, variance, *test = xp.where(xp.isnan(curves), xp.inf, curves)
        last = quadratic.unknowns(xp.tensordot(answers[-1, -1], xp.asarray(moments.mean), 1))
        theta = task.theta(last / task.scale)
    return ExpectedCurves(bias, variance, test[0] if test else None, theta)


@functools.partial(jax.jit, static_argnums=3)
def _sliced(
    recurrence: Recurrence, scale: Array, average_from: Array | None, slices: int
) -> tuple[Array, Array, Array]:
    """The first state, and the steps' matrices and answers in slices of one length.

    Steps that change nothing fill up the first slice. The last of them reports on the start.
    """
    if average_from is not None:
        recurrence = recurrence.averaged(average_from)
    start = recurrence.start * scale
    k = len(start)
    idle = slices * math.ceil(len(recurrence.answers) / slices) - len(recurrence.steps)
    identity = jnp.broadcast_to(jnp.eye(k, k + 1, dtype=start.dtype), (idle, k, k + 1))
    matrices = jnp.concatenate([identity, recurrence.steps]).reshape(slices, -1, k, k + 1)
    answers = jnp.pad(recurrence.answers, [(idle - 1, 0), (0, 0)]).reshape(slices, -1, k)
    return start, matrices, answers
