"""Tuning for NumPy callers: it runs the search's trials, and keeps the account of their cost."""

import functools
import itertools
import time
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import jax
import numpy as np

from jaxridge.descent import history, search
from jaxridge.descent.driver import Driver, run_jobs
from jaxridge.descent.expectation import tuning
from jaxridge.descent.job import Cost, Job
from jaxridge.descent.search import Trial
from jaxridge.numerics.arrays import Array
from jaxridge.support import progress

Grid: TypeAlias = Mapping[str, Sequence[object]]  # the values to try, by hyperparameter


def with_best_rates(jobs: list[Job], records: int = 1) -> list[Job]:
    """Jobs that differ only in their numbers, each with its rate searched if it needs that.

    Given the `records` that the real runs will keep, full-batch trials share their compilation.
    """
    return [job for job, _ in _searched(jobs, records)] if jobs[0].tuning == "search" else jobs


def best_of_grid(jobs: list[Job], grid: Grid, records: int) -> Job:
    """`jobs` has one for each of the grid's `combinations`. Each gets the same search."""
    tuned, trials = zip(*(_searched([job], records)[0] for job in jobs))
    best = search.best_of(_stacked(trials))
    chosen = combinations(grid)[best]
    edges = [name for name, values in grid.items() if at_edge(chosen[name], values)]
    cost = Cost().plus(*(job.cost for job in tuned))
    return tuned[best]._replace(cost=cost, edges=(*tuned[best].edges, *edges))


def combinations(grid: Grid) -> list[dict[str, object]]:
    return [dict(zip(grid, values)) for values in itertools.product(*grid.values())]


def at_edge(value: object, values: Sequence[object], floor: int = 0) -> bool:
    """Whether a better value may lie beyond those tried. Of one or two, each is at an end."""
    numbers = {each for each in values if isinstance(each, int | float)}
    return len(numbers) > 2 and value in (min(numbers), max(numbers)) and value != floor


def _searched(jobs: list[Job], records: int) -> list[tuple[Job, Trial]]:
    """Each job at its best rate, and the trial that chose it."""
    with progress.within("Tuning"):
        if jobs[0].options.batch_size:
            return list(map(_with_minibatches, jobs))
        return _on_all_the_rows(jobs, records)


def _on_all_the_rows(jobs: list[Job], records: int) -> list[tuple[Job, Trial]]:
    started = time.perf_counter()
    driver = Driver([job.task for job in jobs], records > 1)
    longest = max(jobs, key=lambda job: job.steps)
    taken = np.zeros(len(jobs), int)
    tried = []

    def attempt(rates: Array, horizon: Array, limit: Array, seed: Array | None = None) -> Trial:
        plans = [job.at_rate(rate).plan(horizon) for job, rate in zip(jobs, rates)]
        code, _, recorded = driver.run(plans, int(limit), 1)
        taken[:] += recorded.step[:, -1]
        tried.append(rates)
        return Trial.of(code, recorded, rates, horizon)

    if jobs[0].tuning == "search":
        low, high = np.transpose([search.span(job) for job in jobs])
        best = search.full_batch(attempt, low, high, longest)
    else:
        best = attempt(np.ones(len(jobs)), np.asarray(longest.steps), np.asarray(longest.steps))
    seconds = (time.perf_counter() - started - driver.compile_time) / len(jobs)
    shared = Cost(time=seconds, compile_time=driver.compile_time / len(jobs), tuning_time=seconds)
    return [
        _settled(job, Trial(*trial), rates, shared._replace(tuning_steps=int(count)))
        for job, trial, rates, count in zip(jobs, zip(*best), np.transpose(tried), taken)
    ]


def _with_minibatches(job: Job) -> tuple[Job, Trial]:
    costs = []
    tried: list[float] = []
    compiled = set[int]()
    records = history.capacity(search.WIDTH * job.task.start.size)

    def attempt(rates: Array, horizon: Array, limit: Array, seed: Array) -> Trial:
        settings = {"steps": int(horizon), "random_state": int(seed)}
        trials = [
            job._replace(cost=Cost()).at_rate(rate).with_options(**settings) for rate in rates
        ]
        runs = run_jobs(trials, len(trials), lambda run: run, records)
        spent = Cost().plus(*(run.cost for run in runs))
        # They step together, so each costs as much as the longest.
        steps = len(runs) * max(int(run.records.step[-1]) for run in runs)
        costs.append(spent._replace(evaluations=0, tuning_steps=steps, tuning_time=spent.time))
        tried.extend(rates if horizon == job.steps else [])
        return _stacked(
            [Trial.of(np.array(r.code), r.records, rate, horizon) for r, rate in zip(runs, rates)]
        )

    @functools.cache  # the seed changes nothing
    def forecast(rate: float, horizon: int) -> Trial:
        started = time.perf_counter()
        with jax.enable_x64(True):
            trial = tuning.trial(
                job.with_options(steps=horizon), np.asarray(rate), np.asarray(horizon)
            )
        seconds = time.perf_counter() - started
        if horizon in compiled:
            costs.append(Cost(time=seconds, tuning_steps=horizon, tuning_time=seconds))
        else:  # a length's first forecast is mostly compilation
            costs.append(Cost(compile_time=seconds, tuning_steps=horizon))
        compiled.add(horizon)
        tried.extend([rate] * (horizon == job.steps))
        return trial

    def by_forecast(rates: Array, horizon: Array, limit: Array, seed: Array) -> Trial:
        return _stacked([forecast(rate, int(horizon)) for rate in rates])

    chosen = by_forecast if tuning.applies(job) else attempt
    if job.tuning == "search":
        best = search.minibatch(chosen, *search.span(job), job.steps)
    else:
        trials = search.over_seeds(chosen, np.ones(1), np.asarray(job.steps), -1)
        best = Trial(*(field[0] for field in trials))
    return _settled(job, best, np.array(tried), Cost().plus(*costs))


def _settled(job: Job, best: Trial, tried: Array, cost: Cost) -> tuple[Job, Trial]:
    edges = ("learning_rate",) * at_edge(float(best.rate), tried.tolist())
    tuned = job.at_rate(float(best.rate)).with_options(steps=int(best.horizon))
    return tuned._replace(cost=job.cost.plus(cost), edges=edges), best


def _stacked(trials: Sequence[Trial]) -> Trial:
    return Trial(*map(np.stack, zip(*trials)))
