"""Training for NumPy callers. It needs no closed form: each status comes from the run's bound."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from jaxridge.descent import history, lagrangian, tune
from jaxridge.descent.driver import Trajectory, run_jobs
from jaxridge.descent.history import Record
from jaxridge.descent.job import Cost, Job
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.options import Options
from jaxridge.descent.precondition import first_theta, precondition
from jaxridge.numerics.arrays import Array, Scalar
from jaxridge.numerics.parallel import blas_threads
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.sample import AnySample
from jaxridge.support.status import Code


@dataclass(frozen=True)
class Trainer:
    """One optimizer with its options, on one problem."""

    problem: Problem
    sample: AnySample | None
    optimizer: Optimizer
    options: Options
    grid: tune.Grid = field(default_factory=dict)  # hyperparameters to search along with the rate

    def prepared(self, optimizer: Optimizer) -> Optimizer:
        """Prepared for this problem's unknowns."""
        return optimizer.for_unknowns(
            self.problem.n_features, len(self.problem.c), self.problem.ones
        )

    def job(self, lam: Scalar, start: Array | None = None) -> Job:
        """The run at one lam, from θ = `start`, or else from `coef_init`. It is not yet tuned."""
        optimizer = self.prepared(self.optimizer)
        started = time.perf_counter()
        start = first_theta(self.problem, self.options.coef_init) if start is None else start
        with np.errstate(over="ignore"), blas_threads(self.problem.A):
            task = precondition(self.problem, lam, self.options.precondition, self.sample, start)
        return Job(task, optimizer, self.options, Cost(time=time.perf_counter() - started))

    def tuned(self, job: Job) -> Job:
        records = history.capacity(job.task.start.size)
        if not self.grid:
            return tune.with_best_rates([job], records)[0]
        each = [
            self.prepared(job.optimizer.with_hyperparameters(cell))
            for cell in tune.combinations(self.grid)
        ]
        return tune.best_of_grid([job._replace(optimizer=one) for one in each], self.grid, records)

    def run(
        self,
        lam: Scalar,
        radius: Scalar | None = None,
        seeds: Sequence[int] | None = None,
        start: Array | None = None,
    ) -> list[Trajectory]:
        """Tune once, then train with each seed. With a radius, lam is not read."""
        if seeds and self.sample is None:  # a seed changes nothing
            return self.run(lam, radius, None, start) * len(seeds)
        if radius is not None or np.ndim(lam):
            return self._by_target(lam, radius, seeds)
        job = self.tuned(self.job(lam, start))
        jobs = [job.with_options(random_state=seed) for seed in seeds] if seeds else [job]
        return run_jobs(jobs, len(jobs), lambda run: run, history.capacity(job.task.start.size))

    def _by_target(
        self, lam: Scalar, radius: Scalar | None, seeds: Sequence[int] | None
    ) -> list[Trajectory]:
        """With a lam for each target, or a radius, each target has runs of its own."""
        if self.grid:
            raise ValueError("tune= needs one lam, not a radius or a lam for each target.")
        start = first_theta(self.problem, self.options.coef_init)
        values = np.broadcast_to(lam if radius is None else radius, len(self.problem.c))
        each = seeds or [int(self.options.random_state or 0)]
        found = []
        for one, value in zip(np.arange(len(values))[:, None], values):
            sample = self.sample and self.sample.targets(one)
            alone = replace(self, problem=self.problem.targets(one), sample=sample)
            own = None if start is None else start[:, one]
            if radius is None:
                found.append(alone.run(value, None, seeds, own))
            else:
                found.append([alone._within(value, seed, own) for seed in each])
        return [_side_by_side(runs) for runs in zip(*found)]

    def _within(self, radius: float, seed: int, start: Array | None) -> Trajectory:
        def descend(lam: float, start: Array | None, options: Options) -> Trajectory:
            return replace(self, options=options).run(lam, None, [seed], start)[0]

        return lagrangian.ascend(self.problem, radius, self.options, descend, start)


def _side_by_side(runs: Sequence[Trajectory]) -> Trajectory:
    """The worst target's run, with all the targets' records at the steps of the longest."""

    def badness(run: Trajectory) -> tuple:
        return run.code == Code.diverged, run.code != Code.converged, run.records.step[-1]

    steps = max((run.records.step for run in runs), key=lambda step: step[-1])
    _, losses, slopes, thetas, lams = zip(*(history.at(run.records, steps) for run in runs))
    lam = np.stack(lams, axis=1) if len(lams) > 1 else lams[0]
    records = Record(steps, np.sum(losses, 0), np.hypot.reduce(slopes), np.dstack(thetas), lam)
    cost = Cost().plus(*(run.cost for run in runs))
    return max(runs, key=badness)._replace(records=records, cost=cost)
