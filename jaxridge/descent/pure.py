"""Training as pure JAX functions: they work under jit, vmap and grad, in the input's dtype."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxridge.descent import engine, history, tune
from jaxridge.descent.advice.causes import Advice, diagnose
from jaxridge.descent.advice.evidence import Case
from jaxridge.descent.engine import Plan, State
from jaxridge.descent.history import History
from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import FitKeywords, Options, split
from jaxridge.descent.planning import Setup
from jaxridge.descent.posing import posed
from jaxridge.descent.precondition import Batch, Task
from jaxridge.numerics.arrays import (
    STATIC,
    Array,
    Scalar,
    full_precision,
    namespace,
    nonzero,
    on_host,
)
from jaxridge.numerics.compiled import compiled
from jaxridge.numerics.control import nan_unless
from jaxridge.numerics.mesh import gathered
from jaxridge.problem import traced
from jaxridge.problem.data.names import array_layout, resolve
from jaxridge.problem.data.rows import Rows, traceable, valid
from jaxridge.problem.model.features import Features
from jaxridge.problem.objective import Params, predictions
from jaxridge.problem.population.gaussian import Population
from jaxridge.problem.quadratic import Problem
from jaxridge.support import checks
from jaxridge.support.display import Brief
from jaxridge.support.labels import Columns
from jaxridge.support.pickling import Portable
from jaxridge.support.status import Code, Status

DEFAULT_STEPS = 10_000  # the loop's length must be known before the data are
# What will do by default for a float32 run that can go no further: about what it can prove at a
# condition number of 1,000.
FLOAT32_TOL = 1e-3


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Training(Brief, Portable):
    """A run in progress. `init` makes one, and `step` and `run` advance it."""

    _problem: Problem
    _plan: Plan
    _state: State
    _options: Options
    _features: Features = field(metadata=STATIC)
    _flat: bool = field(metadata=STATIC)
    _columns: Columns = field(metadata=STATIC, default=Columns())
    _shown = ("status", "steps", "loss", "coef", "intercept")

    @property
    def coef(self) -> Array:
        return _reading(self)[0].coef

    @property
    def intercept(self) -> Array:
        return _reading(self)[0].intercept

    @property
    def loss(self) -> Array:
        return _reading(self)[1]

    @property
    def steps(self) -> Array:
        return self._state.verdict.step

    @property
    def opt_state(self) -> optax.OptState:
        return self._state.opt_state.inner

    @property
    def status(self) -> Status:
        return Status(self._state.verdict.code)

    def predict(self, X: ArrayLike) -> Array:
        """One prediction for each row of `X`, from the coefficients so far.

        >>> training = init(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), 1.0, "sgd")
        >>> training.predict(jnp.array([[1.0]])).tolist()
        [2.0]
        """
        return predictions(self, X, self._features, self._columns, flat=self._flat)

    def _params(self, theta: Array) -> Params:
        coef, intercept = self._problem.params(theta)
        return Params(coef[..., 0, :], intercept[..., 0]) if self._flat else Params(coef, intercept)


@full_precision
@compiled
def _reading(training: Training) -> tuple[Params, Array]:
    record = engine.record(training._plan.task, training._state.verdict)
    return training._params(record.theta), record.loss


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Trained(Brief, Portable):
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
        run = self._training
        return predictions(self, X, run._features, self._columns, flat=run._flat)

    @property
    def _columns(self) -> Columns:
        return self._training._columns

    @property
    def advice(self) -> Advice | None:
        """Why the run missed, or None. It reads values, so call it outside jit and vmap."""
        run, past = jax.device_get((self._training, self.history))
        past = history.without_repeats(past)
        unique = run._plan.task.lam > 0 or not run._problem.wide
        return diagnose(Case(str(self.status), run._options, run._plan, past, unique))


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
    rows, flat = traceable(X, y, sample_weight, lam)
    roundoff = traced.input_roundoff(X, rows)
    training = started(gathered(rows), lam, optimizer, options, roundoff=roundoff, flat=flat)
    return replace(training, _columns=Columns.of(X, y))


def started(
    data: Rows | Population,
    lam: Scalar,
    given: OptimizerLike,
    keywords: FitKeywords,
    *,
    roundoff: float = 0.0,
    flat: bool = True,
) -> Training:
    """`init`, on rows that have been checked or on a population."""
    if jnp.ndim(lam):
        raise ValueError("lam must be one number. For several, use jax.vmap.")
    if isinstance(data, Rows):
        inputs, targets = data.X.shape[1], data.Y.shape[1]
    else:
        inputs, targets = len(data.coef), 1
    layout = array_layout(inputs, targets)
    model, options = split(keywords)
    model = resolve(model, layout)
    options = options.resolved(layout, model)
    optimizer = Optimizer.of(given, options)
    options = replace(
        options,
        learning_rate="auto" if options.automatic else "traced",  # the optimizer holds it now
        steps=DEFAULT_STEPS if options.steps is None else options.steps,
        random_state=namespace(options.random_state).asarray(options.random_state, np.uint32),
    )
    problem, sample, task, sound = posed(data, lam, model, options, roundoff)
    setup = Setup(problem, sample, optimizer, options).using(optimizer)
    if "tol" not in keywords and task.z.dtype == np.float32:
        setup = setup._replace(last_tol=FLOAT32_TOL)
    if not on_host(task.z) or setup.tuning == "search" or checks.traced(optimizer):
        return compiled(_init)(setup, task, sound, features=model.features, flat=flat)
    # With no search to run, NumPy is done long before XLA has compiled.
    training = _init(setup, task, sound, features=model.features, flat=flat)
    return jax.device_put(training, may_alias=False)  # or it could not be donated


def _init(setup: Setup, task: Task, sound: Array, *, features: Features, flat: bool) -> Training:
    plan = tune.traced(setup, task)
    state = _invalid_unless(sound, engine.init(plan))
    return Training(setup.problem, plan, state, setup.options, features, flat)


def _invalid_unless(sound: Array, state: State) -> State:
    verdict = state.verdict
    code = namespace(sound).where(sound, verdict.code, np.int32(Code.invalid_input))
    point = verdict.point._replace(u=nan_unless(sound, verdict.point.u))
    return state._replace(verdict=verdict._replace(code=code, point=point))


@full_precision
def step(training: Training, batch: tuple[ArrayLike, ...] | None = None) -> Training:
    """Take one step of `training`, whatever its status says.

    With a `batch`, which is (X, y) or (X, y, weights), the step descends the objective on those
    rows. The loss and the status are still those of the rows that `init` was given.

    >>> training = init(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), 1.0, "sgd")
    >>> round(float(step(training).coef[0]), 2)
    1.0
    """
    rows = None if batch is None else _checked_batch(training, batch)
    return replace(training, _state=_step(training, rows))


def _checked_batch(training: Training, batch: tuple[ArrayLike, ...]) -> Rows:
    problem = training._problem
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise ValueError("batch must be (X, y), with sample weights as a third if any.")
    if training._plan.optimizer.preset.full_batch:
        raise ValueError(f"{training._plan.optimizer.family} needs the full gradient, not a batch.")
    training._columns.check(Columns.of(batch[0], batch[1]))
    weight = batch[2] if len(batch) == 3 else None
    rows, _ = traceable(batch[0], batch[1], weight, dtype=problem.z.dtype)
    found = training._features.count(rows.X.shape[1]), rows.Y.shape[1]
    if found != (problem.n_features, len(problem.c)):
        raise ValueError(
            f"The batch has {found[0]} features and {found[1]} target(s), and the training has "
            f"{problem.n_features} and {len(problem.c)}."
        )
    return rows


@compiled
def _step(training: Training, rows: Rows | None) -> State:
    plan = training._plan
    state = training._state
    batch = engine.batch_at(plan, state.step)
    if rows is not None:
        X, Y = training._problem.rows(training._features.expand(rows.X), rows.Y)
        weight = jnp.ones(len(Y), Y.dtype) if rows.weight is None else rows.weight
        batch = Batch(X, Y, weight / nonzero(weight.sum()))
        # A batch may be all padding, of weight 0.
        is_valid = valid(rows._replace(weight=jnp.where(weight == 0, 1, weight)), plan.task.lam)
        state = _invalid_unless(is_valid, state)
    sound = state.verdict.code != int(Code.invalid_input)
    return engine.tested(plan, engine.step(plan, state, batch), sound)


@full_precision
def run(training: Training, steps: int | Array) -> Training:
    """Take this many steps of `training` in one compiled call, whatever its status says.

    >>> training = init(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), 1.0, "sgd")
    >>> int(run(run(training, 60), 40).steps)
    100
    """
    gap = None
    if not checks.traced(steps):
        steps = checks.integer("steps", steps, minimum=0)
        # A loop of fixed length can be differentiated, and the other compiles once for all lengths.
        gap = steps if _is_traced(training) else None
    return replace(training, _state=_run(training._plan, training._state, steps, gap=gap))


def _is_traced(training: Training) -> bool:
    """The user's optimizer or schedule may also hold a tracer in its closure."""
    if checks.traced(training):
        return True
    optimizer = training._plan.optimizer
    schedule = optimizer.schedule
    if isinstance(optimizer.source, str) and not (schedule.own or callable(schedule.shape)):
        return False
    return checks.traced(jax.make_jaxpr(_step)(training, None).consts)


@compiled
def _run(plan: Plan, state: State, steps: int | Array, *, gap: int | None) -> State:
    end = state.step + jnp.asarray(steps, jnp.int32)
    return engine.run(plan, state, end[None], end, gap=gap, heeds_status=False)[0]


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


@compiled
def _finish(training: Training) -> Trained:
    plan = training._plan
    steps = training._options.steps or 0
    stops = history.evenly(steps, history.capacity(plan.task.start.size))
    gap = int(max(stops[1:] - stops[:-1], default=1))
    state, records = engine.run(plan, training._state, stops, steps, gap=gap)
    done = replace(training, _state=state)
    past = History(*records[:3], *done._params(records.theta), records.lam)
    rate = jnp.asarray(plan.optimizer.rate)
    params, loss = _reading(done)
    return Trained(*params, loss, done.status, done.steps, rate, past, done)
