"""The expected course of a run, computed exactly and with no seeds. docs/forecast.md derives it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxridge.descent import pure
from jaxridge.descent.expectation.linear import System, linearize
from jaxridge.descent.expectation.moments import Moments, propagate
from jaxridge.descent.expectation.noise import Landscape, work
from jaxridge.descent.loop import Plan
from jaxridge.descent.optimizer import OptimizerLike
from jaxridge.descent.options import Keywords, Options
from jaxridge.descent.precondition import Task
from jaxridge.numerics.arrays import Array, Scalar, full_precision
from jaxridge.support import checks
from jaxridge.support.display import Brief
from jaxridge.support.status import Code

MAX_WORK = 4e12  # floating-point operations: a minute or two
STEP_WORK = 1e6  # what a step costs however small the problem is
SETUP, PRODUCTS = 50, 10  # times p³: the factorisations, and a step's products with the Hessian
COPIES = 64  # of a p × p matrix, in the covariance of a state and its gradient


def check_request(n: int, width: int, options: Options) -> None:
    """Refuse what has no forecast, or would take too long. `width` counts features and targets."""
    steps, batch_size = options.steps or 0, options.batch_size
    if batch_size and options.sampling != "iid":
        raise ValueError(
            'A forecast needs sampling="iid". The batches of a shuffled epoch depend on each '
            "other, so it would not be exact."
        )
    total, held = SETUP * width**3 + steps * (STEP_WORK + 4 * width**2), COPIES * width**2
    if batch_size:
        noise = min(work(n, width, steps, tabled=each) for each in (True, False))
        total, held = total + noise + steps * PRODUCTS * width**3, held + 4 * n * width
    what = f"A forecast of {steps:,} steps on {n:,} rows of {width:,} columns"
    remedy = "Use fewer steps or features, or average real runs with compare and its seeds."
    if total > MAX_WORK:
        raise checks.TooLargeError(
            f"{what} is too large: it needs {total:.1e} operations, and the limit is "
            f"{MAX_WORK:.0e}. {remedy}"
        )
    checks.fits_in_memory(held, what, remedy)


def system_of(task: Task, plan: Plan, steps: int) -> System:
    """The optimizer's matrices. If its numbers are traced, `linear` is left to the caller."""
    system = linearize(plan.optimizer, task.start, steps)
    if not checks.traced(system.linear) and not system.linear:
        name = plan.optimizer.name.partition(":")[0]
        raise ValueError(
            f"There is no forecast for the optimizer {name!r}: its update is "
            "not linear in the gradients, or differs between coordinates. Scaling by the "
            "gradients' size as Adam does, clipping, signs, line searches and added noise all "
            "rule one out. sgd, momentum and nesterov have one, with any schedule and averaging."
        )
    return system


@jax.jit
def _expect(
    system: System,
    landscape: Landscape,
    scale: Array,
    batch_size: Scalar,
    average_from: Array | None,
) -> Moments:
    system = system._replace(start=system.start * scale)
    system = system if average_from is None else system.averaged(average_from)
    bias, variance, mean = propagate(system, landscape, batch_size)
    # After an overflow, a difference of infinities is NaN.
    bias, variance = (jnp.where(jnp.isnan(part), jnp.inf, part) for part in (bias, variance))
    return Moments(bias, variance, mean / scale)


def expect(task: Task, plan: Plan, system: System, landscape: Landscape) -> Moments:
    """The expected gap along this run, and the mean of its last θ."""
    batch_size = 1 if plan.sampler is None else plan.sampler.size
    found = _expect(system, landscape, task.scale, batch_size, plan.average_from)
    return found._replace(mean=task.theta(found.mean))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Expected(Brief):
    """What `forecast` returns. The first three have a value for each t = 0 … steps."""

    loss_gap: Array  # E[J(wₜ)] − J*
    bias: Array  # J(E[wₜ]) − J*: the error that is left from the start
    variance: Array  # the rest, which the batches' noise adds
    coef: Array  # the expected last ones
    intercept: Array
    _shown = ("loss_gap", "coef", "intercept")


@full_precision
def forecast(
    X: ArrayLike,
    y: ArrayLike,
    lam: Scalar,
    optimizer: OptimizerLike = "sgd",
    *,
    sample_weight: ArrayLike | None = None,
    **options: Unpack[Keywords],
) -> Expected:
    """The expected loss gap at every step of `train`, under iid batches. It can be differentiated.

    The arguments are those of `train`, and `sampling` is "iid". An optimizer that is not linear in
    the gradients is refused; under jit, like any other bad value, it gives NaN.

    >>> X, y = jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0])
    >>> def last_gap(rates):
    ...     schedule = lambda t: rates[t]
    ...     return forecast(X, y, 1.0, steps=2, batch_size=1, learning_rate=schedule).loss_gap[-1]
    >>> [round(float(slope), 3) for slope in jax.grad(last_gap)(jnp.array([0.5, 0.0]))]
    [-2.0, -1.0]
    """
    options.setdefault("sampling", "iid")
    run = pure.init(X, y, lam, optimizer, sample_weight=sample_weight, **options)
    task, plan, steps = run._task, run._plan, run._options.steps or 0
    n, width = len(task.sample or task.z), len(task.start) + len(task.scale)
    check_request(n, width, run._options)
    system = system_of(task, plan, steps)
    found = expect(task, plan, system, Landscape.of(run._problem, task))
    sound = system.linear & (run._state.code != int(Code.invalid_input))
    bias, variance, mean = (part * jnp.where(sound, 1, jnp.nan) for part in found)
    return Expected(bias + variance, bias, variance, *run._params(mean))
