"""The one training loop: step, apply the stopping test, and now and then take a record."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxridge.descent import bridge, stop
from jaxridge.descent.batches import Sampler, Window
from jaxridge.descent.history import Record
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.precondition import Task
from jaxridge.descent.step import step
from jaxridge.numerics.arrays import Array, T, constant
from jaxridge.support.status import Code


class Plan(NamedTuple):
    """How a task is trained. Its numbers are traced, so changing them compiles nothing."""

    optimizer: Optimizer
    goal: stop.Goal
    sampler: Sampler | None
    average_from: Array | None


class Iterate(NamedTuple):
    """What a step changes."""

    u: Array
    opt_state: bridge.OptimizerState
    mean: Array | None  # of the answers so far, if they are averaged
    evaluations: Array
    batches: Array | None  # those of this cycle, if the loop draws its own

    @property
    def answer(self) -> Array:
        return bridge.answer(self.u, self.opt_state) if self.mean is None else self.mean


class State(NamedTuple):
    step: Array
    code: Array
    point: stop.Point  # the last one that the stopping test saw
    iterate: Iterate


class Slice(NamedTuple):
    """The steps that one call may take."""

    stops: Array  # where to take a record
    begin: Array | int
    end: Array | int


def init(task: Task, plan: Plan, *, draws: bool = True) -> State:
    u = task.start
    zero = jnp.zeros((), jnp.int32)
    batches = plan.sampler.draw(0) if plan.sampler and draws else None
    mean = None if plan.average_from is None else u
    iterate = Iterate(u, plan.optimizer.init(u), mean, zero, batches)
    return with_stopping_test(task, plan, State(zero, zero, stop.evaluate(task, u), iterate))


def update(
    task: Task,
    plan: Plan,
    t: Array,
    iterate: Iterate,
    point: stop.Point,
    window: Window | None = None,
) -> Iterate:
    """Take step t, on all the rows or on its batch, and keep the average."""
    u, opt_state, mean, evaluations, batches = iterate
    loss = task.loss
    known = None
    sampler = plan.sampler
    if sampler is not None:
        if window is None:
            cycle, place = jnp.divmod(t, sampler.cycle)
            batches = jax.lax.cond(place == 0, sampler.draw, lambda _: batches, cycle)
            window = Window(t - place, batches)
        index = jnp.asarray(window.batches)[t - window.first]
        counted = (index >= 0).astype(u.dtype) if sampler.ragged else jnp.ones(len(index), u.dtype)
        loss = functools.partial(task.batch_loss, index=index, counted=counted)
    elif iterate.answer is u:  # the stopping test has just taken this gradient
        known = point.losses.sum(), point.gradient
    u, opt_state = step(loss, plan.optimizer.at(t), u, opt_state, known)
    if mean is not None and plan.average_from is not None:
        count = jnp.maximum(t + 2 - plan.average_from, 1).astype(u.dtype)
        mean += (bridge.answer(u, opt_state) - mean) / count
    return Iterate(u, opt_state, mean, evaluations + bridge.evaluations(opt_state), batches)


def with_stopping_test(task: Task, plan: Plan, state: State) -> State:
    """Look at the answer on all the rows. After a failed step, the last good point stays."""
    point = stop.evaluate(task, state.iterate.answer)
    line_search = bridge.searches_lines(state.iterate.opt_state)
    code, failed = stop.stopping_test(
        task, plan.goal, state.step, state.point, point, line_search=line_search
    )
    return state._replace(code=code, point=_choose(failed, state.point, point))


def once(task: Task, plan: Plan, state: State) -> State:
    iterate = update(task, plan, state.step, state.iterate, state.point)
    return with_stopping_test(task, plan, state._replace(step=state.step + 1, iterate=iterate))


def advance(
    task: Task,
    plan: Plan,
    state: State,
    part: Slice,
    window: Window | None = None,
    gap: int | None = None,
) -> tuple[State, Record]:
    """Step until the run or the slice ends, and take a record at each of its stops.

    A full-batch run is tested at every step, since that needs only the step's own gradient.
    Minibatches are tested at the stops alone, so that a step costs no more than its batch.
    The loop draws their rows, unless the caller has done so in a `window`.
    Given the longest `gap` between stops, the loops have a fixed length, which reverse mode needs.
    """

    repeat = jax.lax.while_loop if gap is None else functools.partial(_bounded_while, gap)

    def segment(state: State, bounds: tuple[Array, Array, Array]) -> tuple[State, Record]:
        begin, end, due = bounds

        def going(state: State) -> Array:
            return (state.code == int(Code.running)) & (state.step < end)

        def minibatches(state: State) -> State:
            def one(at: tuple[Array, Iterate]) -> tuple[Array, Iterate]:
                return at[0] + 1, update(task, plan, *at, state.point, window)

            # Runs under vmap share this counter, so none of them needs a mask at each step.
            _, iterate = repeat(lambda at: at[0] < end, one, (begin, state.iterate))
            state = state._replace(step=end, iterate=iterate)
            return _choose(due, with_stopping_test(task, plan, state), state)

        if plan.sampler is None:
            state = repeat(going, functools.partial(once, task, plan), state)
        elif gap is None:  # this loop runs once, or not at all
            state = jax.lax.while_loop(going, minibatches, state)
        else:
            state = _choose(going(state), minibatches(state), state)
        return state, record(task, state)

    ends = jnp.minimum(part.stops, part.end).astype(jnp.int32)
    bounds = (jnp.roll(ends, 1).at[0].set(part.begin), ends, part.stops <= part.end)
    return jax.lax.scan(segment if gap is None else jax.checkpoint(segment), state, bounds)


def record(task: Task, state: State) -> Record:
    u, losses, gradient = state.point
    slope = jnp.linalg.norm(constant(gradient.reshape(len(u), -1) * task.scale[None]))
    return Record(state.step, losses @ task.scale**2, slope, task.theta(u), task.lam)


def _bounded_while(most: int, going: Callable[[T], Array], body: Callable[[T], T], carry: T) -> T:
    """A while loop of at most this many turns, which can be differentiated in reverse."""
    return jax.lax.fori_loop(
        0, most, lambda _, c: jax.lax.cond(going(c), body, lambda c: c, c), carry
    )


def _choose(condition: Array, first: T, second: T) -> T:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), first, second)
