"""Training as pure JAX functions: they work under jit, vmap and grad, in the input's dtype."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from typing import Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxridge.descent import history, loop, tune
from jaxridge.descent.advice.causes import Advice, diagnose
from jaxridge.descent.advice.evidence import Case
from jaxridge.descent.history import History, Record
from jaxridge.descent.loop import Plan, Slice, State
from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import Keywords, Options, split
from jaxridge.descent.precondition import Task, first_theta, precondition
from jaxridge.numerics.arrays import STATIC, Array, Scalar, constant, full_precision
from jaxridge.problem.data.names import bound_to_array
from jaxridge.problem.data.rows import Rows, traceable, valid
from jaxridge.problem.data.summary import centre
from jaxridge.problem.model.options import Model
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem, pose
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
    **options: Unpack[Keywords],
) -> Training:
    """Summarise the rows, precondition, choose the learning rate, and stand at the start.

    The arguments are those of `train`.

    >>> training = init(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), 1.0, "sgd")
    >>> training.coef.tolist(), training.status
    ([0.0], running)
    """
    model, training = split(options)
    rows, flat = traceable(X, y, sample_weight, lam)
    model = bound_to_array(model, rows.X.shape[1])
    if jnp.ndim(lam):
        raise ValueError("lam must be one number. For several, use jax.vmap.")
    resolved = Optimizer.of(optimizer, training)
    training = replace(
        training,
        learning_rate="auto" if training.automatic else "traced",  # the optimizer holds the number
        steps=DEFAULT_STEPS if training.steps is None else training.steps,
        random_state=jnp.asarray(training.random_state, jnp.uint32),
    )
    return _init(rows, lam, model, resolved, training, flat=flat, lenient="tol" not in options)


@functools.partial(jax.jit, static_argnames=("flat", "lenient"))
def _init(
    rows: Rows,
    lam: Scalar,
    model: Model,
    optimizer: Optimizer,
    options: Options,
    *,
    flat: bool,
    lenient: bool,
) -> Training:
    summary = centre(model.features.expand(rows.X), rows.Y, rows.weight).compress()
    problem = pose(summary, model, centring=options.precondition != "none")
    sample = Sample.of(problem, rows, model.features) if options.batch_size else None
    start, steps = first_theta(problem, options.coef_init), options.steps or 0
    job = tune.Job(
        precondition(problem, lam, options.precondition, sample, start), optimizer, options
    )

    def planned(horizon: Array | int, choice: Array | int) -> Plan:
        plan = tune.plan(job, horizon, choice)
        if lenient and rows.X.dtype == jnp.float32:
            return plan._replace(goal=plan.goal._replace(last_tol=jnp.float32(FLOAT32_TOL)))
        return plan

    def attempt(choice: Array, horizon: Array, limit: Array) -> tuple[Array, Record]:
        task, plan = constant((job.task, planned(horizon, choice)))
        stops = jnp.minimum(history.thinning(steps, history.PER_DOUBLING).astype("int32"), limit)
        state, _ = loop.advance(task, plan, loop.init(task, plan), Slice(stops, 0, limit))
        return state.code, loop.record(task, state)

    task, plan = job.task, planned(steps, 0)
    if job.tuning == "search":
        best = tune.search(attempt, steps, options.tol, constant(task.lam))
        plan = planned(best.horizon, best.choice)
    state, sound = loop.init(task, plan), valid(rows, task.lam)
    point = state.point._replace(u=jnp.where(sound, state.point.u, jnp.nan))
    code = jnp.where(sound, state.code, jnp.int32(Code.invalid_input))
    return Training(problem, task, plan, state._replace(code=code, point=point), options, flat)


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
    **options: Unpack[Keywords],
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
    task, plan, steps = run._task, run._plan, run._options.steps or 0
    stops = history.evenly(steps, history.capacity(task.start.size))
    gap = int(max(stops[1:] - stops[:-1], default=1))
    part = Slice(jnp.minimum(stops, plan.goal.steps), 0, steps)
    state, records = loop.advance(task, plan, run._state, part, gap=gap)
    run = replace(run, _state=state)
    past = History(*records[:3], *run._params(records.theta), records.lam)
    rate = jnp.asarray(plan.optimizer.rate)
    return Trained(run.coef, run.intercept, run.loss, run.status, run.steps, rate, past, run)
