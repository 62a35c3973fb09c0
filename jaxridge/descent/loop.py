"""The one training step and the one training loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxridge.descent import bridge
from jaxridge.descent.bridge import Method
from jaxridge.descent.task import Task
from jaxridge.numerics.arrays import Array, constant, epsilon
from jaxridge.support.status import Code

BLOWN_UP = 1e15  # a loss this many times its first value will not come back


class Setting(NamedTuple):
    """The numbers that define a run. They are traced, so changing them compiles nothing."""

    rate: Array
    momentum: Array  # read by the "momentum" optimizer alone
    decay_from: Array  # the rate is flat until this step,
    decay: Array  # and then falls by a factor of exp(−decay) at each one
    steps: Array
    tol: Array
    seed: Array


class Point(NamedTuple):
    """The optimizer's current answer, and what the full data say of it."""

    u: Array
    losses: Array
    gradient: Array


class State(NamedTuple):
    step: Array
    code: Array
    evaluations: Array
    point: Point
    params: Any
    optimizer: Any
    order: Array | None  # this epoch's shuffle of the rows


class Record(NamedTuple):
    step: Array
    loss: Array
    grad_norm: Array
    theta: Array


def init(method: Method, task: Task, setting: Setting) -> State:
    u, zero = jnp.zeros(task.shape, task.z.dtype), jnp.zeros((), jnp.int32)
    params, optimizer = bridge.start(transformation(method, setting, zero), u)
    order = None if task.rows is None else jnp.arange(len(task.rows.X), dtype=jnp.int32)
    point = _evaluate(task, u)
    code = _judge(task, setting, point, zero, bridge.searches_lines(optimizer))
    return State(zero, code, zero, point, params, optimizer, order)


def step(method: Method, task: Task, setting: Setting, state: State) -> State:
    """One optax update from `jax.grad` of the loss."""
    loss, order = _loss(method, task, setting, state)
    at = bridge.probe(state.params)
    if task.rows is None and bridge.answer(state.params, state.optimizer) is at:
        value, gradient = state.point.losses.sum(), state.point.gradient
    else:
        value, gradient = jax.value_and_grad(loss)(at)
    optimizer = transformation(method, setting, state.step)
    params, memory = bridge.update(optimizer, state.params, state.optimizer, loss, value, gradient)

    point, lines = _evaluate(task, bridge.answer(params, memory)), bridge.searches_lines(memory)
    code = _judge(task, setting, point, state.step + 1, lines)
    before, after = state.point.losses.sum(), point.losses.sum()
    if lines:  # after a failed search, L-BFGS steps anyway
        failed = ~(after <= before * (1 + 1e-6) + epsilon(after) * (task.spread**2).sum())
    else:
        failed = ~(after <= BLOWN_UP * (task.spread**2).sum())
    # Out of steps with a loss above its first, a run was on its way out, if slowly.
    leaving = (code == int(Code.max_steps)) & (after > (1 + 1e-3) * _first_loss(task))
    code = jnp.where(leaving, jnp.int32(Code.diverged), code)
    code = jnp.where(failed, jnp.int32(Code.stalled if lines else Code.diverged), code)
    point = jax.tree.map(lambda old, new: jnp.where(failed, old, new), state.point, point)
    evaluations = state.evaluations + jnp.asarray(bridge.evaluations(memory), jnp.int32)
    return State(state.step + 1, code, evaluations, point, params, memory, order)


def advance(
    method: Method, task: Task, setting: Setting, state: State, stops: Array, gap: int | None = None
) -> tuple[State, Record]:
    """Step until the run ends, and take a record at each of `stops`.

    Given the longest `gap` between stops, the loop has a fixed length, which reverse mode needs.
    """

    def segment(state: State, stop: Array) -> tuple[State, Record]:
        def going(state: State) -> Array:
            return (state.code == int(Code.running)) & (state.step < stop)

        def one(state: State) -> State:
            return step(method, task, setting, state)

        if gap is None:
            state = jax.lax.while_loop(going, one, state)
        else:
            state = jax.lax.fori_loop(
                0, gap, lambda _, s: jax.lax.cond(going(s), one, lambda s: s, s), state
            )
        return state, record(task, state)

    return jax.lax.scan(segment if gap is None else jax.checkpoint(segment), state, stops)


def record(task: Task, state: State) -> Record:
    u, losses, gradient = state.point
    slope = jnp.linalg.norm(constant(gradient.reshape(len(u), -1) * task.unit[None]))
    return Record(state.step, losses @ task.unit**2, slope, task.theta(u))


def transformation(method: Method, setting: Setting, step: Array) -> Any:
    if method.schedule is not None:
        rate = jnp.asarray(method.schedule(step), setting.rate.dtype)
    else:
        late = jnp.maximum(step - setting.decay_from, 0).astype(setting.rate.dtype)
        rate = setting.rate * jnp.exp(-setting.decay * late)
    return method.build(rate, setting.momentum)


def _evaluate(task: Task, u: Array) -> Point:
    def total(u: Array) -> tuple[Array, Array]:
        losses = task.losses(u)
        return losses.sum(), losses

    gradient, losses = jax.grad(total, has_aux=True)(u)
    return Point(u, losses, gradient)


def _first_loss(task: Task) -> Array:
    return jnp.maximum(task.losses(jnp.zeros(task.shape, task.z.dtype)), task.spread**2).sum()


def _judge(task: Task, setting: Setting, point: Point, step: Array, lines: bool) -> Array:
    """A small gradient alone proves nothing, so the run stops on a bound of the error."""
    task, (u, _, gradient) = constant(task), constant(point)
    slope, noise = jnp.linalg.norm(gradient.reshape(len(u), -1), axis=0), task.noise(u)
    bound = task.error_bound(u, slope + noise)
    certain = (bound + task.blur <= setting.tol) & (setting.tol > 0)
    # With tol = 0 every step is taken, unless a line search would be searching in noise.
    exhausted = (slope <= noise).all() & ((setting.tol > 0) | lines)
    ends = [certain, exhausted, step >= setting.steps]
    codes = [jnp.int32(c) for c in (Code.converged, Code.precision_limit, Code.max_steps)]
    return jnp.select(ends, codes, jnp.int32(Code.running))


def _loss(
    method: Method, task: Task, setting: Setting, state: State
) -> tuple[Callable[[Array], Array], Array | None]:
    """This step's loss function, and the order of the rows if it is a minibatch's."""
    if state.order is None or method.batch_size is None:
        return lambda u: task.losses(u).sum(), None
    n = len(state.order)
    size = min(method.batch_size, n)
    epoch, batch = jnp.divmod(state.step, -(-n // size))
    key = jax.random.fold_in(jax.random.key(setting.seed), epoch)
    order = jax.lax.cond(
        batch == 0, lambda: jax.random.permutation(key, n).astype(jnp.int32), lambda: state.order
    )
    places = batch * size + jnp.arange(size, dtype=jnp.int32)
    index = order[jnp.minimum(places, n - 1)]
    return lambda u: task.batch_loss(u, index, places < n), order
