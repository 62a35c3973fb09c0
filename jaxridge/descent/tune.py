"""Runs the trials of the search: in lockstep for NumPy callers, inside a trace, or as forecasts."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.descent import engine, history, search
from jaxridge.descent.engine import Plan
from jaxridge.descent.expectation import work
from jaxridge.descent.expectation.course import expect
from jaxridge.descent.expectation.linear import if_linear, linearize
from jaxridge.descent.expectation.modes import Modes
from jaxridge.descent.lockstep import Block, blocks_of, lockstep
from jaxridge.descent.planning import Setup
from jaxridge.descent.precondition import Task
from jaxridge.descent.search import Trial
from jaxridge.numerics import parallel
from jaxridge.numerics.arrays import Array, constant
from jaxridge.problem.population.quadratic import ENDLESS
from jaxridge.support import progress

Grid: TypeAlias = Mapping[str, Sequence[object]]  # the values to try, by hyperparameter


class Tuned(NamedTuple):
    """A plan, and the account of the search for it."""

    plan: Plan
    trial: Trial | None = None  # that chose it
    steps: int = 0  # in all the trials
    edges: tuple[str, ...] = ()  # the settings that lie at an end of those tried


def tuned(setup: Setup, tasks: Sequence[Task]) -> list[Tuned]:
    """A plan for each task, with its rate searched if it needs that."""
    if setup.tuning != "search":
        return [Tuned(setup.plan(task)) for task in tasks]
    if setup.options.batch_size:  # there the rates go side by side, and here the tasks do
        return [_searched(setup, [task])[0] for task in tasks]
    return _searched(setup, tasks)


def best_of_grid(setup: Setup, task: Task, grid: Grid) -> Tuned:
    """Each combination of the grid's values gets the same search."""
    cells = [dict(zip(grid, values)) for values in itertools.product(*grid.values())]
    setups = [setup.using(setup.optimizer.with_hyperparameters(cell)) for cell in cells]
    found = [_searched(each, [task])[0] for each in setups]
    best = search.best_of(jax.tree.map(_stack, *(each.trial for each in found)))
    edges = [name for name, values in grid.items() if at_edge(cells[best][name], values)]
    steps = sum(each.steps for each in found)
    return found[best]._replace(steps=steps, edges=(*found[best].edges, *edges))


def at_edge(value: object, values: Sequence[object], floor: int = 0) -> bool:
    """Whether a better value may lie beyond those tried. Of one or two, each is at an end."""
    numbers = {each for each in values if isinstance(each, int | float)}
    return len(numbers) > 2 and value in (min(numbers), max(numbers)) and value != floor


def traced(setup: Setup, task: Task) -> Plan:
    """`tuned`, inside a trace."""
    if setup.tuning != "search":
        return setup.plan(task)
    fixed, at = constant((setup, task))
    steps = setup.steps(task)
    stops = history.thinning(steps, history.PER_DOUBLING).astype(np.int32)

    def attempt(rates: Array, horizon: Array, limit: Array, seed: Array) -> Trial:
        if task.is_population:
            one = functools.partial(_forecast, fixed, at, horizon=horizon)
            return jax.lax.map(one, rates) if rates.ndim else one(rates)
        if rates.ndim:
            return jax.vmap(lambda rate: attempt(rate, horizon, limit, seed))(rates)
        plan = fixed.plan(at, rates, horizon)._replace(seed=seed)
        state, records = engine.run(plan, engine.init(plan), jnp.minimum(stops, limit), limit)
        return Trial.of(state.verdict.code, records, rates, horizon)

    best = search.best(attempt, fixed, *search.span(at, fixed.optimizer, fixed.options), steps)
    return setup.plan(task, best.rate, best.horizon)


def _searched(setup: Setup, tasks: Sequence[Task]) -> list[Tuned]:
    """On all the rows, the tasks are searched side by side. With minibatches there is one."""
    noisy = bool(setup.options.batch_size)
    steps = max(map(setup.steps, tasks))
    # Whether a run bursts shows only in its records.
    records = history.capacity(search.WIDTH * tasks[0].start.size) if noisy else 1
    taken = np.zeros(len(tasks), int)
    tried = list[Array]()

    def by_runs(rates: Array, horizon: Array, limit: Array, seed: Array) -> Trial:
        def trials(block: Block) -> Trial:
            runs = lockstep(block)
            own = history.take(runs.records, 0)
            return Trial.of(runs.code[0], own, rates[block.settings], horizon)

        plans = [setup.plan(task, r, horizon) for task, r in zip(itertools.cycle(tasks), rates)]
        blocks = blocks_of(plans, [int(seed)], records, int(limit))
        found = history.joined(parallel.in_pairs(trials, blocks))
        lengths = np.abs(found.steps).astype(int)
        # Rates that step together each cost as much as the longest.
        taken[:] += len(rates) * lengths.max() if noisy else lengths
        return found

    @functools.cache  # the seed changes nothing
    def forecast(rate: float, horizon: int) -> Trial:
        taken[:] += horizon
        with jax.enable_x64(True):
            return _forecast(setup, tasks[0], np.asarray(rate), np.asarray(horizon), horizon)

    def by_forecasts(rates: Array, horizon: Array, limit: Array, seed: Array) -> Trial:
        return jax.tree.map(_stack, *(forecast(rate, int(horizon)) for rate in rates))

    trials = by_forecasts if noisy and _has_forecast(setup, tasks[0]) else by_runs

    def attempt(rates: Array, horizon: Array, limit: Array, seed: Array) -> Trial:
        if horizon == steps or not noisy:
            tried.extend(rates.reshape(-1, len(tasks)))
        return trials(rates, horizon, limit, seed)

    low, high = np.transpose([search.span(task, setup.optimizer, setup.options) for task in tasks])
    with progress.within("Tuning"):
        best = search.best(attempt, setup, *((low[0], high[0]) if noisy else (low, high)), steps)
    found = []
    for i, task in enumerate(tasks):
        trial = Trial(*(np.ravel(field)[i] for field in best))
        plan = setup.plan(task, float(trial.rate), int(trial.horizon))
        edge = at_edge(float(trial.rate), [float(rates[i]) for rates in tried])
        found.append(Tuned(plan, trial, int(taken[i]), ("learning_rate",) if edge else ()))
    return found


def _has_forecast(setup: Setup, task: Task) -> bool:
    """Whether it has one at O(p) a step. That has no noise, and draws no rows."""
    if not task.is_population:
        return False
    with jax.enable_x64(True):
        return if_linear(setup.plan(task).optimizer, task.start, setup.steps(task)) is not None


def _forecast(
    setup: Setup, task: Task, rate: Array, horizon: Array, steps: int | None = None
) -> Trial:
    """The expected J after `horizon` steps, which may be traced, and are at most `steps`."""
    steps = setup.steps(task) if steps is None else steps
    modes = Modes.of(task)
    plan = setup.plan(task, rate, horizon)
    operations = work.operations(ENDLESS, len(task.start), steps, setup.options.batch_size)
    found = expect(plan, linearize(plan.optimizer, task.start, steps), modes, operations)
    most = np.finfo(rate.dtype).max ** 0.9  # the search adds trials up
    gap = found.bias[horizon].clip(0, most) + found.variance[horizon].clip(0, most)
    least = task.losses(modes.centre / task.scale) @ task.scale**2
    rank = 0 * horizon + search.UNFINISHED
    return Trial(rank, 0 * rate + horizon, least + gap, gap, rate, horizon, rise=0 * rate)


def _stack(*parts: Array) -> Array:
    return np.stack(parts)
