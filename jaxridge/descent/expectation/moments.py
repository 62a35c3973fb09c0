"""The exact mean and covariance of a linear optimizer's state, under iid batches.

The state x is a few vectors: the parameters, a momentum, an average. A step is x ← Mₜ·(x, g), where
the batch's gradient g is the full one, which is affine in x, plus noise of mean 0 whose covariance
is quadratic in x. So the first two moments close on themselves.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.descent.expectation.linear import Recurrence
from jaxridge.descent.expectation.noise import GradientNoise, NoisyQuadratic, Squares
from jaxridge.descent.loop import Plan
from jaxridge.descent.precondition import Task
from jaxridge.numerics.arrays import Array, Scalar, namespace
from jaxridge.support import progress


class StateMoments(NamedTuple):
    mean: Array  # (k, coordinates, targets)
    cov: Array | None  # (k, k, coordinates, coordinates), summed over targets; None with no noise


class ExpectedCurves(NamedTuple):
    """The first three have a value before the first step and after each one."""

    bias: Array  # the loss gap of the mean: what a full batch would have left
    variance: Array  # what the batches' noise adds to it
    test_error: Array | None
    theta: Array  # the mean of the last answer


def expect(
    task: Task, plan: Plan, recurrence: Recurrence, quadratic: NoisyQuadratic, slices: int = 1
) -> ExpectedCurves:
    """The expected course of a run. Between its `slices`, it reports progress and hears Ctrl-C."""
    xp = namespace(task.z)
    steps = len(recurrence.steps)
    batch_size = 1 if plan.sampler is None else plan.sampler.size
    noise = None if quadratic.rows is None else GradientNoise.of(quadratic.rows, steps)
    given = jax.device_put((quadratic._replace(rows=None), noise, batch_size))
    moments, *maps = _start(recurrence, quadratic, task.scale, plan.average_from, slices)
    matrices, answers = map(xp.asarray, maps)
    pieces = []
    for i in range(slices):
        moments, piece = propagate(*given, moments, matrices[i], answers[i])
        pieces.append(xp.asarray(piece))
        progress.report("Forecasting", i + 1, slices)
    with np.errstate(over="ignore", invalid="ignore"):
        curves = xp.concatenate(pieces)[-steps - 1 :].T
        # After an overflow, a difference of infinities is NaN.
        bias, variance, *test = xp.where(xp.isnan(curves), xp.inf, curves)
        last = quadratic.axes @ xp.tensordot(answers[-1, -1], xp.asarray(moments.mean), 1)
        return ExpectedCurves(
            bias, variance, test[0] + test[1] if test else None, task.theta(last / task.scale)
        )


@functools.partial(jax.jit, static_argnums=4)
def _start(
    recurrence: Recurrence,
    quadratic: NoisyQuadratic,
    scale: Array,
    average_from: Array | None,
    slices: int,
) -> tuple[StateMoments, Array, Array]:
    """The first moments, and the steps' matrices and answers in slices of one length.

    Steps that change nothing fill up the first slice. The last of them reports on the start.
    """
    if average_from is not None:
        recurrence = recurrence.averaged(average_from)
    mean = quadratic.axes.T @ (recurrence.start * scale)
    k, p, _ = mean.shape
    cov = None if quadratic.rows is None else jnp.zeros((k, k, p, p), mean.dtype)
    idle = slices * math.ceil(len(recurrence.answers) / slices) - len(recurrence.steps)
    identity = jnp.broadcast_to(jnp.eye(k, k + 1, dtype=mean.dtype), (idle, k, k + 1))
    matrices = jnp.concatenate([identity, recurrence.steps]).reshape(slices, -1, k, k + 1)
    answers = jnp.pad(recurrence.answers, [(idle - 1, 0), (0, 0)]).reshape(slices, -1, k)
    return StateMoments(mean, cov), matrices, answers


@jax.jit
def propagate(
    quadratic: NoisyQuadratic,
    noise: GradientNoise | None,
    batch_size: Scalar,
    moments: StateMoments,
    matrices: Array,
    answers: Array,
) -> tuple[StateMoments, Array]:
    """Take these steps. After each: the bias and the variance of the gap, and of any test error."""
    root, goal, _ = quadratic.gap
    p, targets = quadratic.centre.shape
    measures = [each for each in (quadratic.gap, quadratic.test) if each is not None]
    hessians = [2 * each.root.T @ each.root for each in measures]
    H = hessians[0]

    def parts(squares: Squares, H: Array, moments: StateMoments, answer: Array) -> Array:
        mean, cov = moments
        bias = ((squares.root @ jnp.tensordot(answer, mean, 1) - squares.goal) ** 2).sum()
        variance = 0 if cov is None else abs(answer @ (cov * H).sum(axis=(2, 3)) @ answer) / 2
        return jnp.array([bias + squares.least, variance])

    def joint(v: Array, cov: Array, noise: GradientNoise) -> Array:
        """The covariance of (x, g), summed over the targets."""
        e = jnp.vstack([v - quadratic.centre, jnp.eye(targets, dtype=v.dtype)])
        S = e @ e.T + jnp.pad(cov[0, 0], (0, targets))
        xg = cov[:, 0] @ H
        gg = H @ xg[0] + noise(S, p) / batch_size
        gx = jnp.concatenate([xg.swapaxes(1, 2), gg[None]])
        return jnp.concatenate([jnp.concatenate([cov, xg[:, None]], axis=1), gx[None]])

    def step(moments: StateMoments, maps: tuple[Array, Array]) -> tuple[StateMoments, Array]:
        mean, cov = moments
        M, answer = maps
        if noise is not None and cov is not None:
            cov = jnp.einsum("ai,bj,ijpq->abpq", M, M, joint(mean[0], cov, noise))
            cov = (cov + cov.transpose(1, 0, 3, 2)) / 2  # nothing damps a lopsided rounding error
        gradient = 2 * root.T @ (root @ mean[0] - goal)
        moments = StateMoments(jnp.tensordot(M, jnp.concatenate([mean, gradient[None]]), 1), cov)
        found = [parts(*each, moments, answer) for each in zip(measures, hessians)]
        return moments, jnp.concatenate(found)

    return jax.lax.scan(jax.checkpoint(step), moments, (matrices, answers))
