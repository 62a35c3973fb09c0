"""The one training engine: `init`, `step` and `run`.

They are written for one run. Under vmap the runs go in lockstep: all take every step, and only
the `Verdict` of one that has ended is frozen. So the optimizer's counters stay unbatched, and a
`lax.cond` on one of them stays a branch.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.descent import bridge, stop
from jaxridge.descent.batches import Sampler
from jaxridge.descent.history import Probes, Record
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.precondition import Batch, Point, Task
from jaxridge.descent.seeds import Seed
from jaxridge.numerics.arrays import Array, T, constant
from jaxridge.numerics.compiled import compiled
from jaxridge.numerics.control import all_members, repeat_while
from jaxridge.support.status import Code

DRAWN = 512  # row numbers at once: enough to hide the cost of starting a kernel


class Plan(NamedTuple):
    """A run, in numbers. They are traced, so changing them compiles nothing."""

    task: Task
    optimizer: Optimizer
    goal: stop.Goal
    sampler: Sampler | None
    seed: Array
    average_from: Array | None
    probes: Probes
    replica: Array  # the seed is one of a study's `seeds`

    @property
    def seeded(self) -> Optimizer:
        return replace(self.optimizer, seed=Seed(self.seed, self.replica))


class Verdict(NamedTuple):
    """What the last stopping test found."""

    code: Array
    step: Array
    evaluations: Array
    point: Point  # after a failed step, the last good one
    probed: dict[str, Array]


class State(NamedTuple):
    """Where a run stands."""

    step: Array
    params: Array
    opt_state: bridge.OptimizerState
    mean: Array | None  # of the answers so far, if they are averaged
    verdict: Verdict

    @property
    def answer(self) -> Array:
        return bridge.answer(self.params, self.opt_state) if self.mean is None else self.mean


def init(plan: Plan) -> State:
    """Stand at the start. On a plan of NumPy's arrays, only the optimizer's own part compiles."""
    u = plan.task.start
    zero = np.zeros((), np.int32)
    mean = None if plan.average_from is None else u
    untested = Verdict(zero, zero, zero, plan.task.first, {})
    state = State(zero, u, compiled(Optimizer.init)(plan.seeded, u), mean, untested)
    return state._replace(verdict=_verdict(plan, state, plan.task.first))


def step(plan: Plan, state: State, batch: Batch | None = None) -> State:
    """One update, on a batch or on all the rows. It leaves the verdict as it was."""
    task = plan.task
    u = state.params
    loss = task.loss if batch is None else functools.partial(task.batch_loss, batch=batch)
    if batch is None and state.answer is u:  # the stopping test has just taken this gradient
        u, losses, gradient = state.verdict.point
        value = losses.sum()
    else:
        value, gradient = jax.value_and_grad(loss)(u)
    rows = None if batch is None else batch.rows
    slope = bridge.Slope(value, gradient, loss, task.loss, rows)
    u, opt_state = bridge.update(plan.seeded.at(state.step), u, state.opt_state, slope)
    mean = state.mean
    if mean is not None and plan.average_from is not None:
        count = jnp.maximum(state.step + 2 - plan.average_from, 1).astype(u.dtype)
        mean += (bridge.answer(u, opt_state) - mean) / count
    return State(state.step + 1, u, opt_state, mean, state.verdict)


def run(
    plan: Plan,
    state: State,
    stops: Array,
    until: Array | int,
    *,
    gap: int | None = None,
    heeds_status: bool = True,
) -> tuple[State, Record]:
    """Step until the run ends or reaches step `until`, and take a record at each of the `stops`.

    A full-batch run is tested at every step, since that needs only the step's own gradient.
    Minibatches are tested at the stops alone, so that a step costs no more than its batch.
    Given the longest `gap` between stops, the loops have a fixed length, which reverse mode needs.
    """

    def live(state: State) -> Array:
        code = state.verdict.code
        return code == int(Code.running) if heeds_status else code != int(Code.invalid_input)

    def to_stop(state: State, stop: Array) -> tuple[State, Record]:
        end = jnp.minimum(stop, until)

        def going(state: State) -> Array:
            return (state.step < end) & ~all_members(~live(state))

        def on_all_rows(state: State) -> State:
            return tested(plan, step(plan, state), live(state))

        def on_batches(state: State) -> State:
            first = state.step
            last = jnp.minimum(end, first + ahead)
            rows = _rows_at(plan, first + jnp.arange(ahead, dtype=jnp.int32))
            return repeat_while(
                lambda state: state.step < last,
                lambda state: step(plan, state, plan.task.batch(rows[state.step - first])),
                state,
                None if gap is None else ahead,
            )

        if plan.sampler is None:
            state = repeat_while(going, on_all_rows, state, gap)
        else:
            ahead = min(math.ceil(DRAWN / plan.sampler.size), gap or DRAWN)
            is_due = going(state) & (stop <= until)
            state = repeat_while(going, on_batches, state, gap and math.ceil(gap / ahead))
            state = jax.lax.cond(is_due, lambda: tested(plan, state, live(state)), lambda: state)
        return state, record(plan.task, state.verdict)

    return jax.lax.scan(to_stop if gap is None else jax.checkpoint(to_stop), state, stops)


def _rows_at(plan: Plan, steps: Array) -> Array:
    assert plan.sampler is not None
    return jax.vmap(functools.partial(plan.sampler.rows, plan.seed))(steps)


def batch_at(plan: Plan, t: Array) -> Batch | None:
    """The rows that step t reads, unless it reads them all."""
    return None if plan.sampler is None else plan.task.batch(plan.sampler.rows(plan.seed, t))


def tested(plan: Plan, state: State, wanted: Array) -> State:
    """With a new verdict, where one is wanted."""
    verdict = _verdict(plan, state, stop.evaluate(plan.task, state.answer))
    return state._replace(verdict=_choose(wanted, verdict, state.verdict))


def record(task: Task, verdict: Verdict) -> Record:
    """In the problem's own units."""
    u, losses, gradient = verdict.point
    slope = jnp.linalg.norm(constant(gradient.reshape(len(u), -1) * task.scale[None]))
    loss = losses @ task.scale**2
    return Record(verdict.step, loss, slope, task.theta(u), task.lam, verdict.probed)


def _verdict(plan: Plan, state: State, point: Point) -> Verdict:
    before = state.verdict.point
    line_search = bridge.searches_lines(state.opt_state)
    code, failed = stop.stopping_test(
        plan.task, plan.goal, state.step, before, point, line_search=line_search
    )
    probed = plan.probes.read(state.params, state.opt_state.inner)
    evaluations = state.opt_state.evaluations
    return Verdict(code, state.step, evaluations, _choose(failed, before, point), probed)


def _choose(condition: Array, first: T, second: T) -> T:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), first, second)
