"""The expected course of a run, computed exactly and with no seeds."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxridge.descent import pure, search
from jaxridge.descent.expectation import tuning, work
from jaxridge.descent.expectation.course import expect, quadratic_of
from jaxridge.descent.expectation.linear import Recurrence, recurrence_of
from jaxridge.descent.job import Job
from jaxridge.descent.loop import Plan
from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import FitKeywords, Options, split
from jaxridge.descent.population import takes_population
from jaxridge.descent.precondition import Task, first_theta, precondition
from jaxridge.numerics.arrays import STATIC, Array, Scalar, constant, full_precision
from jaxridge.problem.data.names import array_layout, resolve
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.problem.objective import predictions
from jaxridge.problem.population.gaussian import Population
from jaxridge.problem.population.quadratic import ENDLESS, pose_population
from jaxridge.problem.quadratic import Problem
from jaxridge.support import checks
from jaxridge.support.display import Brief
from jaxridge.support.status import Code


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Expected(Brief):
    """What `forecast` returns. The first four have a value for each t = 0 … steps."""

    loss_gap: Array  # E[J(wₜ)] − J*
    bias: Array  # J(E[wₜ]) − J*: the error that is left from the start
    variance: Array  # the rest, which the batches' noise adds
    test_error: Array | None  # on a population, the risk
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
    if isinstance(X, Population):
        return _on_population(X, lam, optimizer, options)
    if y is None or lam is None:
        raise TypeError("A forecast on rows needs X, y and lam.")
    options.setdefault("sampling", "iid")
    run = pure.init(X, y, lam, optimizer, sample_weight=sample_weight, **options)
    task = run._task
    work.checked(len(task.sample or task.z), len(task.start) + len(task.scale), run._options)
    recurrence = recurrence_of(run._plan.optimizer, task.start, run._options.steps or 0)
    sound = run._state.code != int(Code.invalid_input)
    return _expected(run._problem, task, run._plan, recurrence, sound, run._features, run._flat)


def _on_population(
    population: Population, lam: Scalar | None, given: OptimizerLike, keywords: FitKeywords
) -> Expected:
    p = len(population.coef)
    model, options = split(keywords)
    layout = array_layout(p, 1)
    optimizer = Optimizer.of(given, options).for_unknowns(p, 1, False)
    options = pure.traceable_options(options.resolved(layout, model))
    work.checked(ENDLESS, p + 1, options)
    if np.ndim(lam):  # type: ignore[arg-type]
        raise ValueError("lam must be one number. For several, use jax.vmap.")
    lam = lam if checks.traced(lam) else checks.number("lam", lam)
    problem, task, plan, sound = _plan(population, lam, resolve(model, layout), optimizer, options)
    recurrence = recurrence_of(plan.optimizer, task.start, options.steps or 0)
    return _expected(problem, task, plan, recurrence, sound, Features(), True)


@jax.jit
def _plan(
    population: Population, lam: Scalar, model: Model, optimizer: Optimizer, options: Options
) -> tuple[Problem, Task, Plan, Array]:
    """With whether the numbers are valid."""
    dtype = jnp.result_type(population.eigenvalues, population.coef)
    population = jax.tree.map(lambda part: part.astype(dtype), population)
    problem = pose_population(population, model)
    start = first_theta(problem, options.coef_init)
    sample = problem.A if options.batch_size else None
    task = precondition(problem, lam, options.precondition, sample, start)  # type: ignore[arg-type]
    job = Job(task, optimizer, options)
    if job.tuning == "search":
        fixed = job._replace(task=constant(task), optimizer=constant(optimizer))

        def attempt(rates: Array, horizon: Array, limit: Array, seed: Array) -> search.Trial:
            return jax.lax.map(lambda rate: tuning.trial(fixed, rate, horizon), rates)

        job = job.at_rate(constant(search.minibatch(attempt, *search.span(fixed), job.steps).rate))
    sizes = jnp.hstack([population.eigenvalues, population.noise, lam])
    sound = ((sizes >= 0) & (sizes < jnp.inf)).all() & jnp.isfinite(population.coef).all()
    return problem, task, job.plan(job.steps), sound


@functools.partial(jax.jit, static_argnums=(5, 6))
def _expected(
    problem: Problem,
    task: Task,
    plan: Plan,
    recurrence: Recurrence,
    sound: Array,
    features: Features,
    flat: bool,
) -> Expected:
    found = expect(task, plan, recurrence, quadratic_of(problem, task))
    mark = jnp.where(sound & recurrence.linear, 1, jnp.nan)
    bias, variance, risk, theta = jax.tree.map(lambda a: a * mark, found)
    coef, intercept = (part[0] if flat else part for part in problem.params(theta))
    return Expected(bias + variance, bias, variance, risk, coef, intercept, features, flat)
