"""When a run ends. A small gradient alone proves nothing, so it stops on a bound of the error."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.descent.precondition import Point, Task
from jaxridge.numerics.arrays import Array, constant, epsilon, namespace, nonzero
from jaxridge.support.status import Code

BLOWN_UP = 1e15  # a loss this many times its first value will not come back
UPHILL = 1 + 1e-6  # more than a line search may climb through rounding


class Goal(NamedTuple):
    steps: Array
    tol: Array
    last_tol: Array  # what will do once the run can go no further
    max_growth: Array  # a run that ends at this many times its first loss was on its way out


def evaluate(task: Task, u: Array) -> Point:
    losses, pull_back = jax.vjp(task.losses, u)
    return Point(u, losses, *pull_back(jnp.ones_like(losses)))


def noise(task: Task, u: Array) -> Array:
    """For each target, the length of the rounding errors in the gradient."""
    norm = namespace(u, task.z).linalg.norm
    size = norm(task.lengths[:, None] * u.reshape(len(u), -1), axis=0)
    return 2 * epsilon(u) * norm(task.lengths) * (size + task.origin_norm + task.y_norm)


def error_bound(task: Task, u: Array, slope: Array) -> Array:
    """From strong convexity: the most that w, or the predictions, can be off, relatively."""
    xp = namespace(u)
    size = xp.linalg.norm((task.origin + task.move(u))[: task.n_features] + task.prior, axis=0)
    distance = task.hessian.inverse_norm * slope
    in_w = xp.where(size > distance, distance / nonzero(size - distance), xp.inf)
    in_fit = slope / xp.sqrt(2 * task.hessian.smallest) / nonzero(task.y_norm)
    return xp.where(slope == 0, 0, xp.maximum(in_w, in_fit)).max() + task.rounding


@np.errstate(all="ignore")
def stopping_test(
    task: Task, goal: Goal, step: Array, before: Point, now: Point, *, line_search: bool
) -> tuple[Array, Array]:
    """The status, and whether the step to `now` failed. A `line_search` may have set its size."""
    xp = namespace(now.u)
    task, goal, before, now = constant((task, goal, before, now))
    slope = xp.linalg.norm(now.gradient.reshape(len(now.u), -1), axis=0)
    floor = noise(task, now.u)
    loss = now.losses.sum()
    y_loss = (task.y_norm**2).sum()
    first = task.first_loss
    # After a failed line search, L-BFGS steps anyway.
    ceiling = (
        UPHILL * before.losses.sum() + epsilon(loss) * y_loss if line_search else BLOWN_UP * first
    )
    failed = ~(loss <= ceiling)
    spent = step >= goal.steps
    # With tol = 0 every step is taken, unless a line search would be searching in noise.
    exhausted = (slope <= floor).all() & ((goal.tol > 0) | line_search)
    tol = xp.where(exhausted | spent, goal.last_tol, goal.tol)
    endings = [
        (failed, Code.stalled if line_search else Code.diverged),
        ((error_bound(task, now.u, slope + floor) <= tol) & (tol > 0), Code.converged),
        (exhausted, Code.precision_limit),
        (spent & (loss > goal.max_growth * first), Code.diverged),
        (spent, Code.max_steps),
    ]
    code: Array = np.asarray(Code.running, np.int32)
    for met, ending in reversed(endings):
        code = xp.where(met, np.int32(ending), code)
    return code, failed
