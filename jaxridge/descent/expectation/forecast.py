"""The expected course of a run, computed exactly and with no seeds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxridge.descent import pure
from jaxridge.descent.expectation import work
from jaxridge.descent.expectation.course import expect, quadratic_of
from jaxridge.descent.expectation.linear import Recurrence, recurrence_of
from jaxridge.descent.optimizer import OptimizerLike
from jaxridge.descent.options import FitKeywords
from jaxridge.descent.population import takes_population
from jaxridge.numerics.arrays import STATIC, Array, Scalar, full_precision
from jaxridge.numerics.compiled import compiled
from jaxridge.problem.model.features import Features
from jaxridge.problem.objective import predictions
from jaxridge.problem.population.gaussian import Population
from jaxridge.support import checks
from jaxridge.support.display import Brief
from jaxridge.support.labels import Columns
from jaxridge.support.pickling import Portable
from jaxridge.support.status import Code


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Expected(Brief, Portable):
    """What `forecast` returns. The first four have a value for each t = 0 … steps."""

    loss_gap: Array  # E[J(wₜ)] − J*
    bias: Array  # J(E[wₜ]) − J*: the error that is left from the start
    variance: Array  # the rest, which the batches' noise adds
    test_error: Array | None  # on a population, the risk
    coef: Array  # the expected last ones
    intercept: Array
    _features: Features = field(metadata=STATIC)
    _flat: bool = field(metadata=STATIC)
    _columns: Columns = field(metadata=STATIC)
    _shown = ("loss_gap", "coef", "intercept")

    def predict(self, X: ArrayLike) -> Array:
        """The expected prediction for each row of `X`, after the last step.

        >>> X, y = jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0])
        >>> round(float(forecast(X, y, 1.0, steps=5).predict(X)[1]), 2)
        3.0
        """
        return predictions(self, X, self._features, self._columns, flat=self._flat)


@takes_population
@full_precision
def forecast(
    X: ArrayLike | Population,
    y: ArrayLike | None = None,
    lam: Scalar | None = None,
    optimizer: OptimizerLike = "sgd",
    *,
    sample_weight: ArrayLike | None = None,
    **options: Unpack[FitKeywords],
) -> Expected:
    """The expected loss gap at every step of `train`, under iid batches. It can be differentiated.

    The arguments are those of `train`, and `sampling` is "iid". An optimizer that is not linear in
    the gradients is refused; under jit, like any other bad value, it gives NaN. A `Population`
    stands for X and y, and has derivatives too.

    >>> X, y = jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0])
    >>> def last_gap(rates):
    ...     schedule = lambda t: rates[t]
    ...     return forecast(X, y, 1.0, steps=2, batch_size=1, learning_rate=schedule).loss_gap[-1]
    >>> [round(float(slope), 3) for slope in jax.grad(last_gap)(jnp.array([0.5, 0.0]))]
    [-2.0, -1.0]
    """
    options.setdefault("sampling", "iid")
    if isinstance(X, Population):
        assert lam is not None
        lam = lam if checks.traced(lam) or np.ndim(lam) else checks.number("lam", lam)
        run = pure.started(X, lam, optimizer, options)
    elif y is None or lam is None:
        raise TypeError("A forecast on rows needs X, y and lam.")
    else:
        run = pure.init(X, y, lam, optimizer, sample_weight=sample_weight, **options)
    task = run._plan.task
    work.of_task(task, run._options)
    return _expected(run, recurrence_of(run._plan.optimizer, task.start, run._options.steps or 0))


@compiled
def _expected(run: pure.Training, recurrence: Recurrence) -> Expected:
    problem = run._problem
    found = expect(run._plan, recurrence, quadratic_of(problem, run._plan.task))
    sound = run._state.verdict.code != int(Code.invalid_input)
    mark = jnp.where(sound & recurrence.linear, 1, jnp.nan)
    bias, variance, risk, theta = jax.tree.map(lambda a: a * mark, found)
    coef, intercept = (part[0] if run._flat else part for part in problem.params(theta))
    curves = bias + variance, bias, variance, risk
    return Expected(*curves, coef, intercept, run._features, run._flat, run._columns)
