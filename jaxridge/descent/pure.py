"""Training as pure JAX functions: they work under jit, vmap and grad, in the input's dtype."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from typing import Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxridge.descent import history, loop, search
from jaxridge.descent.advice.causes import Advice, diagnose
from jaxridge.descent.advice.evidence import Case
from jaxridge.descent.history import History, Record
from jaxridge.descent.job import Job
from jaxridge.descent.loop import Plan, Slice, State
from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import FitKeywords, Options, split
from jaxridge.descent.precondition import Task, first_theta, precondition
from jaxridge.numerics.arrays import STATIC, Array, Scalar, constant, full_precision
from jaxridge.numerics.mesh import gathered
from jaxridge.problem import traced
from jaxridge.problem.data.names import array_layout, resolve
from jaxridge.problem.data.rows import Rows, traceable, valid
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.problem.objective import Params, predictions
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.sample import Sample
from jaxridge.support.display import Brief
from jaxridge.support.status import Code, Status

DEFAULT_STEPS = 10_000  # the loop's length must be known before the data are
FLOAT32_TOL = 1e-3  # about what float32 can prove at a condition number of 1,000


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Training(Brief):
    """A run in progress. `init` makes one, and `step` advances it."""

    _problem: Problem
    _task: Task
    _plan: Plan
    _state: State
    _options: Options
    _features: Features = field(metadata=STATIC)
    _flat: bool = field(metadata=STATIC)
    _shown = ("status", "steps", "loss", "coef", "intercept")

    @property
    def coef(self) -> Array:
        return self._params(self._record.theta).coef

    @property
    def intercept(self) -> Array:
        return self._params(self._record.theta).intercept

    @property
    def loss(self) -> Array:
        return self._record.loss

    @property
    def steps(self) -> Array:
        return self._state.step

    @property
    def status(self) -> Status:
        return Status(self._state.code)

    def predict(self, X: ArrayLike) -> Array:
        """One prediction for each row of `X`, from the coefficients so far.

        >>> training = init(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), 1.0, "sgd")
        >>> training.predict(jnp.array([[1.0]])).tolist()
        [2.0]
        """
        return predictions(self, X, self._features, flat=self._flat)

    @property
    @full_precision
    def _record(self) -> Record:
        return loop.record(self._task, self._state)

    @full_precision
    def _params(self, theta: Array) -> Params:
        coef, intercept = self._problem.params(theta)
        return Params(coef[..., 0, :], intercept[..., 0]) if self._flat else Params(coef, intercept)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Trained(Brief):
    """What `train` returns."""

    coef: Array
    intercept: Array
    loss: Array
    status: Status
    steps: Array
    learning_rate: Array
    history: History  # of a fixed length: once the run has stopped, its last record repeats
    _training: Training
    _shown = (*Training._shown, "learning_rate")

    def predict(self, X: ArrayLike) -> Array:
        """One prediction for each row of `X`, which has the inputs that were trained on.

        >>> fit = train(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), 1.0, "sgd")
        >>> round(float(fit.predict(jnp.array([[1.0]]))[0]), 2)
        3.0
        """
        return predictions(self, X, self._training._features, flat=self._training._flat)

    @property
    def advice(self) -> Advice | None:
        """Why the run missed, or None. It reads values, so call it outside jit and vmap."""
        run, past = jax.device_get((self._training, self.history))
        past = history.without_repeats(past)
        unique = run._task.lam > 0 or not run._problem.wide
        return diagnose(Case(str(self.status), run._options, run._task, run._plan, past, unique))


@full_precision
def init(
    X: ArrayLike,
    y: ArrayLike,
    lam: Scalar,
    optimizer: OptimizerLike = "adam",
    *,
    sample_weight: ArrayLike | None = None,
    **options: Unpack[FitKeywords],
) -> Training:
    """Summarise the rows, precondition, choose the learning rate, and stand at the start.

    The arguments are those of `train`.

    >>> training = init(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), 1.0, "sgd")
    >>> training.coef.tolist(), training.status
    ([0.0], running)
    """
    model, training = split(options)
    rows, flat = traceable(X, y, sample_weight, lam)
    layout = array_layout(rows.X.shape[1], rows.Y.shape[1])
    model = resolve(model, layout)
    training = training.resolved(layout, model)
    if jnp.ndim(lam):
        raise ValueError("lam must be one number. For several, use jax.vmap.")
    intercept = model.fit_intercept and (
        model.penalize_intercept or training.precondition == "none"
    )
    features = model.features.count(rows.X.shape[1])
    resolved = Optimizer.of(optimizer, training).for_unknowns(features, rows.Y.shape[1], intercept)
    lenient = "tol" not in options and rows.X.dtype == jnp.float32
    roundoff = traced.input_roundoff(X, rows)
    return _init(
        gathered(rows),
        lam,
        model,
        resolved,
        traceable_options(training),
        roundoff=roundoff,
        flat=flat,
        lenient=lenient,
    )


def traceable_options(options: Options) -> Options:
    """As an argument of compiled code, once the optimizer holds the rate."""
    return replace(
        options,
        learning_rate="auto" if options.automatic else "traced",
        steps=DEFAULT_STEPS if options.steps is None else options.steps,
        random_state=jnp.asarray(options.random_state, jnp.uint32),
    )


@functools.partial(jax.jit, static_argnames=("roundoff", "flat", "lenient"))
def _init(
    rows: Rows,
    lam: Scalar,
    model: Model,
    optimizer: Optimizer,
    options: Options,
    *,
    roundoff: float,
    flat: bool,
    lenient: bool,
) -> Training:
    problem, lost = traced.pose_for_training(
        rows, model, roundoff, centring=options.precondition != "none"
    )
    sample = Sample.of(problem, rows, model.features) if options.batch_size else None
    start = first_theta(problem, options.coef_init)
    task = precondition(problem, lam, options.precondition, sample, start)
    task = replace(task, rounding=task.rounding + traced.missed(problem, task.lam, lost))
    plan = _tuned_plan(Job(task, optimizer, options), lenient)
    state = loop.init(task, plan)
    sound = valid(rows, task.lam)
    point = state.point._replace(u=jnp.where(sound, state.point.u, jnp.nan))
    code = jnp.where(sound, state.code, jnp.int32(Code.invalid_input))
    state = state._replace(code=code, point=point)
    return Training(problem, task, plan, state, options, model.features, flat)


def _tuned_plan(job: Job, lenient: bool) -> Plan:
    """With `lenient`, a run that can go no further has converged if it proves `FLOAT32_TOL`."""
    task = constant(job.task)
    stops = history.thinning(job.steps, history.PER_DOUBLING).astype("int32")

    def planned(job: Job, horizon: Array | int) -> Plan:
        plan = job.plan(horizon)
        last_tol = jnp.float32(FLOAT32_TOL) if lenient else plan.goal.tol
        return plan._replace(goal=plan.goal._replace(last_tol=last_tol))

    def attempt(rates: Array, horizon: Array, limit: Array, seed: Array) -> search.Trial:
        if rates.ndim:
            return jax.vmap(lambda rate: attempt(rate, horizon, limit, seed))(rates)
        plan = constant(planned(job.at_rate(rates).with_options(random_state=seed), horizon))
        part = Slice(jnp.minimum(stops, limit), 0, limit)
        state, records = loop.advance(task, plan, loop.init(task, plan), part)
        return search.Trial.of(state.code, records, rates, horizon)

    if job.tuning != "search":
        return planned(job, job.steps)
    low, high = constant(search.span(job))
    if job.options.batch_size:
        best = search.minibatch(attempt, low, high, job.steps)
    else:
        best = search.full_batch(attempt, low, high, job)
    return planned(job.at_rate(best.rate), best.horizon)


@full_precision
@jax.jit
def step(training: Training) -> Training:
    """Take one step of `training`, whatever its status says.

    >>> training = init(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), 1.0, "sgd")
    >>> round(float(step(training).coef[0]), 2)
    1.0
    """
    return replace(training, _state=loop.once(training._task, training._plan, training._state))


@full_precision
def train(
    X: ArrayLike,
    y: ArrayLike,
    lam: Scalar,
    optimizer: OptimizerLike = "adam",
    *,
    sample_weight: ArrayLike | None = None,
    **options: Unpack[FitKeywords],
) -> Trained:
    """Minimise MSE + lam·‖w‖² with an optax optimizer, until `tol` is proven or `steps` run out.

    `X` is (rows, inputs), `y` is (rows,) or (rows, targets), and `sample_weight` has a weight for
    each row. `optimizer` is a name such as "adam:b1=0.8", a function from a learning rate to a
    transformation, or a transformation. `options` are the model and the training options.

    >>> fit = train(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), 1.0, "sgd")
    >>> round(float(fit.coef[0]), 2), round(float(fit.intercept), 2), fit.status
    (1.0, 2.0, converged)
    """
    return _finish(init(X, y, lam, optimizer, sample_weight=sample_weight, **options))


@jax.jit
def _finish(run: Training) -> Trained:
    task = run._task
    plan = run._plan
    steps = run._options.steps or 0
    stops = history.evenly(steps, history.capacity(task.start.size))
    gap = int(max(stops[1:] - stops[:-1], default=1))
    part = Slice(jnp.minimum(stops, plan.goal.steps), 0, steps)
    state, records = loop.advance(task, plan, run._state, part, gap=gap)
    run = replace(run, _state=state)
    past = History(*records[:3], *run._params(records.theta), records.lam)
    rate = jnp.asarray(plan.optimizer.rate)
    return Trained(run.coef, run.intercept, run.loss, run.status, run.steps, rate, past, run)
