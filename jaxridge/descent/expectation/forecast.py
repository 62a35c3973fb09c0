"""The expected course of a run, computed exactly and with no seeds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxridge.descent import pure
from jaxridge.descent.expectation.linear import Recurrence, recurrence_of
from jaxridge.descent.expectation.moments import expect
from jaxridge.descent.expectation.noise import NoisyQuadratic, work
from jaxridge.descent.optimizer import OptimizerLike
from jaxridge.descent.options import FitKeywords, Options
from jaxridge.numerics.arrays import STATIC, Array, Scalar, full_precision
from jaxridge.problem.model.features import Features
from jaxridge.problem.objective import predictions
from jaxridge.support import checks
from jaxridge.support.display import Brief
from jaxridge.support.status import Code

MAX_WORK = 4e12  # floating-point operations: a minute or two
STEP_WORK = 1e6  # what a step costs however small the problem is
SETUP, PRODUCTS = 50, 10  # times p³: the factorisations, and a step's products with the Hessian
COPIES = 64  # of a p × p matrix, in the covariance of a state and its gradient


def checked_work(n: int, width: int, options: Options) -> float:
    """The operations that a forecast needs, or a refusal. `width` counts features and targets."""
    steps = options.steps or 0
    if options.batch_size and options.sampling != "iid":
        raise ValueError(
            'A forecast needs sampling="iid". The batches of a shuffled epoch depend on each '
            "other, so it would not be exact."
        )
    total = SETUP * width**3 + steps * (STEP_WORK + 4 * width**2)
    held = COPIES * width**2
    if options.batch_size:
        total += min(work(n, width, steps, tabled=each) for each in (True, False))
        total += steps * PRODUCTS * width**3
        held += 4 * n * width
    what = f"A forecast of {steps:,} steps on {n:,} rows of {width:,} columns"
    remedy = "Use fewer steps or features, or average real runs with compare and its seeds."
    if total > MAX_WORK:
        raise checks.TooLargeError(
            f"{what} is too large: it needs {total:.1e} operations, and the limit is "
            f"{MAX_WORK:.0e}. {remedy}"
        )
    checks.fits_in_memory(held, what, remedy)
    return total


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Expected(Brief):
    """What `forecast` returns. The first three have a value for each t = 0 … steps."""

    loss_gap: Array  # E[J(wₜ)] − J*
    bias: Array  # J(E[wₜ]) − J*: the error that is left from the start
    variance: Array  # the rest, which the batches' noise adds
    coef: Array  # the expected last ones
    intercept: Array
    _features: Features = field(metadata=STATIC)
    _flat: bool = field(metadata=STATIC)
    _shown = ("loss_gap", "coef", "intercept")

    def predict(self, X: ArrayLike) -> Array:
        """The expected prediction for each row of `X`, after the last step.

        >>> X, y = jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0])
        >>> round(float(forecast(X, y, 1.0, steps=5).predict(X)[1]), 2)
        3.0
        """
        return predictions(self, X, self._features, flat=self._flat)


@full_precision
def forecast(
    X: ArrayLike,
    y: ArrayLike,
    lam: Scalar,
    optimizer: OptimizerLike = "sgd",
    *,
    sample_weight: ArrayLike | None = None,
    **options: Unpack[FitKeywords],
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
    task = run._task
    checked_work(len(task.sample or task.z), len(task.start) + len(task.scale), run._options)
    return _expected(run, recurrence_of(run._plan.optimizer, task.start, run._options.steps or 0))


@jax.jit
def _expected(run: pure.Training, recurrence: Recurrence) -> Expected:
    found = expect(run._task, run._plan, recurrence, NoisyQuadratic.of(run._problem, run._task))
    sound = recurrence.linear & (run._state.code != int(Code.invalid_input))
    bias, variance, _, theta = jax.tree.map(lambda a: a * jnp.where(sound, 1, jnp.nan), found)
    return Expected(bias + variance, bias, variance, *run._params(theta), run._features, run._flat)
