"""Training as pure JAX functions: they work under jit, vmap and grad, in the input's dtype."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxridge.data.rows import Rows, traceable, valid
from jaxridge.data.summary import centre
from jaxridge.descent import history, loop, rates
from jaxridge.descent.advice import Advice, Case, diagnose
from jaxridge.descent.bridge import Method
from jaxridge.descent.history import History
from jaxridge.descent.loop import Setting, State
from jaxridge.descent.options import Options, split
from jaxridge.descent.task import Task, batch_rows, prepare
from jaxridge.model.options import Model
from jaxridge.numerics.arrays import STATIC, Array, constant, full_precision
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem, pose
from jaxridge.support.status import Code, Status

DEFAULT_STEPS = 10_000  # the loop's length must be known before the data are


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Training:
    """A run in progress. `init` makes one, and `step` advances it."""

    _method: Method
    _problem: Problem
    _task: Task
    _setting: Setting
    _state: State
    _precondition: str = field(metadata=STATIC)
    _flat: bool = field(metadata=STATIC)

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
    def _record(self) -> loop.Record:
        return loop.record(self._task, self._state)

    @full_precision
    def _params(self, theta: Array) -> Params:
        coef, intercept = self._problem.params(theta)
        return Params(coef[..., 0, :], intercept[..., 0]) if self._flat else Params(coef, intercept)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Trained:
    """What `train` returns."""

    coef: Array
    intercept: Array
    loss: Array
    status: Status
    steps: Array
    learning_rate: Array
    history: History  # of a fixed length: once the run has stopped, its last record repeats
    _training: Training

    @property
    def advice(self) -> Advice | None:
        """Why the run missed, or None. It reads values, so call it outside jit and vmap."""
        run, past = jax.device_get((self._training, self.history))
        past = history.without_repeats(past)
        return diagnose(
            Case(str(self.status), run._method, run._precondition, run._task, run._setting, past)
        )


@full_precision
def init(
    X: Array, y: Array, lam: Array, optimizer: Any = "adam", *, sample_weight: Array = None,
    **options: Any,
) -> Training:  # fmt: skip
    """Summarise the rows, precondition, choose the learning rate, and stand at w = 0.

    It takes the model options and the training options.
    """
    model, training = split(options)
    rows, flat = traceable(X, y, sample_weight, lam)
    if jnp.ndim(lam):
        raise ValueError("lam must be one number. For several, use jax.vmap.")
    method = Method.of(optimizer, training)
    rate = None if training.automatic or method.schedule else training.learning_rate
    steps = DEFAULT_STEPS if training.steps is None else training.steps
    numbers = (lam, rate, training.tol, jnp.asarray(training.random_state, jnp.uint32))
    return _init(rows, numbers, model, method, training.precondition, steps, flat)


@functools.partial(jax.jit, static_argnums=(4, 5, 6))
def _init(
    rows: Rows,
    numbers: Any,
    model: Model,
    method: Method,
    precondition: str,
    steps: int,
    flat: bool,
) -> Training:
    lam, rate, tol, seed = numbers
    rate = method.schedule or ("auto" if rate is None else rate)
    options = Options(rate, precondition, steps, tol, method.batch_size, seed)
    F = model.features.expand(rows.X)
    summary = centre(F, rows.Y, rows.weight).compress()
    problem = pose(summary, model, centring=precondition != "none")
    batches = batch_rows(problem, rows._replace(X=F)) if method.batch_size else None
    task = prepare(problem, lam, precondition, batches)
    choice = _search(method, options, constant(task)) if rates.searched(method, options) else 0
    setting = rates.setting(method, options, task, steps, choice)
    state = loop.init(method, task, setting)
    code = jnp.where(valid(rows, task.lam), state.code, jnp.int32(Code.invalid_input))
    spoiled = jnp.where(code == int(Code.invalid_input), jnp.nan, state.point.u)
    state = state._replace(code=code, point=state.point._replace(u=spoiled))
    return Training(method, problem, task, setting, state, precondition, flat)


def _search(method: Method, options: Options, task: Task) -> Array:
    """Run every candidate rate in one vmap. The first to finish wins, else the least gradient."""
    steps = options.steps or 0

    def attempt(choice: Array) -> State:
        setting = rates.setting(method, options, task, steps, choice)
        start = loop.init(method, task, setting)
        return loop.advance(method, task, setting, start, jnp.array([steps], jnp.int32))[0]

    choices = jnp.arange(rates.N_RATES, dtype=task.z.dtype)
    ends = jax.vmap(attempt)(choices)
    slopes = jnp.linalg.norm(ends.point.gradient.reshape(len(choices), -1), axis=1)
    diverged, unproven = ends.code == int(Code.diverged), ends.code != int(Code.converged)
    return choices[jnp.lexsort((slopes, ends.step, unproven, diverged))[0]]


@full_precision
@jax.jit
def step(training: Training) -> Training:
    """Take one step, whatever the status says."""
    state = loop.step(training._method, training._task, training._setting, training._state)
    return replace(training, _state=state)


@full_precision
def train(
    X: Array, y: Array, lam: Array, optimizer: Any = "adam", *, sample_weight: Array = None,
    **options: Any,
) -> Trained:  # fmt: skip
    """Minimise MSE + lam·‖w‖² with an optax optimizer, until `tol` is proven or `steps` run out.

    >>> fit = train(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), 1.0, "sgd", tol=1e-3)
    >>> round(float(fit.coef[0]), 2), round(float(fit.intercept), 2), fit.status
    (1.0, 2.0, converged)
    """
    training = init(X, y, lam, optimizer, sample_weight=sample_weight, **options)
    steps = options.get("steps")
    return _finish(training, DEFAULT_STEPS if steps is None else int(steps))


@functools.partial(jax.jit, static_argnums=1)
def _finish(run: Training, steps: int) -> Trained:
    stops = history.schedule(steps, run._task.start.size, even=True)
    gap = int(max(stops[1:] - stops[:-1], default=1))
    state, records = loop.advance(run._method, run._task, run._setting, run._state, stops, gap)
    run = replace(run, _state=state)
    lams = jnp.broadcast_to(run._task.lam, records.loss.shape)
    past = History(*records[:3], *run._params(records.theta), lams)
    rate = run._setting.rate
    return Trained(run.coef, run.intercept, run.loss, run.status, run.steps, rate, past, run)
