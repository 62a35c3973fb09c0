"""Training for NumPy callers. It needs no closed form: each status comes from the run's bound."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jaxridge.descent import history, lagrangian, tune
from jaxridge.descent.history import Record
from jaxridge.descent.lockstep import Ended, blocks_of, lockstep
from jaxridge.descent.options import Options
from jaxridge.descent.outcome import Cost, Outcome
from jaxridge.descent.planning import Setup
from jaxridge.descent.precondition import first_theta
from jaxridge.numerics import parallel
from jaxridge.numerics.arrays import Array, Scalar
from jaxridge.numerics.stopwatch import Stopwatch
from jaxridge.support.status import Code


def train(
    setup: Setup,
    lam: Scalar,
    radius: Scalar | None = None,
    seeds: Sequence[int] | None = None,
    start: Array | None = None,
    grid: tune.Grid | None = None,
) -> list[Outcome]:
    """Tune once, then train with each seed. With a radius, lam is not read.

    `grid` has hyperparameters to search along with the rate.
    """
    if seeds and not setup.is_random:
        (only,) = train(setup, lam, radius, None, start, grid)
        return [only._replace(cost=only.cost.shared(len(seeds)))] * len(seeds)
    if radius is not None or np.ndim(lam):
        if grid:
            raise ValueError("tune= needs one lam, not a radius or a lam for each target.")
        return _by_target(setup, lam, radius, seeds)
    with Stopwatch() as preparing:
        task = setup.task(lam, start)
        with Stopwatch() as tuning:
            tuned = tune.best_of_grid(setup, task, grid) if grid else tune.tuned(setup, [task])[0]
    with Stopwatch() as running:
        blocks = blocks_of([tuned.plan], seeds, history.capacity(task.start.size))
        ends = [end for runs in parallel.in_pairs(lockstep, blocks) for end in _each_seed(runs)]
    cost = Cost(
        time=preparing.running + running.running,
        compile_time=preparing.compiling + running.compiling,
        tuning_steps=tuned.steps,
        tuning_time=tuning.running if tuned.steps else 0.0,
    ).shared(len(ends))
    return [
        Outcome(tuned.plan, code, records, cost._replace(evaluations=evaluations), tuned.edges)
        for code, evaluations, records in ends
    ]


def _each_seed(runs: Ended) -> Iterator[tuple[int, int, Record]]:
    for i in range(len(runs.code)):
        records = history.without_repeats(history.take(runs.records, (i, 0)))
        yield int(runs.code[i, 0]), int(runs.evaluations[i, 0]), records


def _by_target(
    setup: Setup, lam: Scalar, radius: Scalar | None, seeds: Sequence[int] | None
) -> list[Outcome]:
    """With a lam for each target, or a radius, each target has runs of its own."""
    start = first_theta(setup.problem, setup.options.coef_init)
    values = np.broadcast_to(lam if radius is None else radius, len(setup.problem.c))
    each = [[seed] for seed in seeds] if seeds else [None]
    found = []
    for one, value in zip(np.arange(len(values))[:, None], values):
        sample = setup.sample and setup.sample.targets(one)
        alone = setup._replace(problem=setup.problem.targets(one), sample=sample)
        alone = alone.using(setup.optimizer)
        own = None if start is None else start[:, one]
        if radius is None:
            found.append(train(alone, value, None, seeds, own))
        else:
            found.append([_within(alone, value, seed, own) for seed in each])
    return [_side_by_side(runs) for runs in zip(*found)]


def _within(setup: Setup, radius: float, seed: list[int] | None, start: Array | None) -> Outcome:
    def descend(lam: float, start: Array | None, options: Options) -> Outcome:
        return train(setup._replace(options=options), lam, None, seed, start)[0]

    return lagrangian.ascend(setup.problem, radius, setup.options, descend, start)


def _side_by_side(runs: Sequence[Outcome]) -> Outcome:
    """The worst target's run, with all the targets' records at the steps of the longest."""

    def badness(run: Outcome) -> tuple:
        return run.code == Code.diverged, run.code != Code.converged, run.records.step[-1]

    def by_target(*parts: Array) -> Array:
        return np.stack(parts, axis=1) if len(parts) > 1 else parts[0]

    steps = max((run.records.step for run in runs), key=lambda step: step[-1])
    _, losses, slopes, thetas, lams, probed = zip(*(history.at(run.records, steps) for run in runs))
    records = Record(
        step=steps,
        loss=np.sum(losses, 0),
        grad_norm=np.hypot.reduce(slopes),
        theta=np.dstack(thetas),
        lam=by_target(*lams),
        probed=jax.tree.map(by_target, *probed),
    )
    cost = Cost().plus(*(run.cost for run in runs))
    return max(runs, key=badness)._replace(records=records, cost=cost)
