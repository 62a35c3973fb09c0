"""Training for NumPy callers. It needs no closed form: each status comes from the run's bound."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jaxridge.descent import driver, history, lagrangian
from jaxridge.descent.driver import Trace
from jaxridge.descent.history import Record
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.options import Options
from jaxridge.descent.precondition import first_theta, precondition
from jaxridge.descent.tune import Job
from jaxridge.numerics.arrays import Array, Scalar
from jaxridge.numerics.parallel import serial_if_small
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

    def job(self, lam: Scalar, start: Array | None = None) -> Job:
        """The run at one lam, from θ = `start`, or else from `coef_init`."""
        problem, options = self.problem, self.options
        start = first_theta(problem, options.coef_init) if start is None else start
        with np.errstate(over="ignore"), serial_if_small(problem.A):
            task = precondition(problem, lam, options.precondition, self.sample, start)
        return Job(task, self.optimizer, options)

    def train(
        self, lam: Scalar | None, radius: Scalar | None = None, start: Array | None = None
    ) -> Trace:
        """At one lam, or at a lam or a radius for each target."""
        start = first_theta(self.problem, self.options.coef_init) if start is None else start
        if radius is None and not np.ndim(lam):
            return self._descend(lam, start)
        traces = []
        for i, value in enumerate(
            np.broadcast_to(lam if radius is None else radius, len(self.problem.c))
        ):
            sample = self.sample and self.sample.targets([i])
            alone = replace(self, problem=self.problem.targets([i]), sample=sample)
            own = None if start is None else start[:, [i]]
            if radius is None:
                traces.append(alone._descend(value, own))
            else:
                traces.append(
                    lagrangian.ascend(alone.problem, value, self.options, alone._descend, own)
                )
        return _side_by_side(traces)

    def _descend(self, lam: Scalar, start: Array | None, options: Options | None = None) -> Trace:
        job = self.job(lam, start)._replace(options=options or self.options)
        return driver.train([job], 1, lambda trace: trace, history.capacity(job.task.start.size))[0]


def _side_by_side(traces: list[Trace]) -> Trace:
    """The worst target's run, with all the targets' records at the steps of the longest."""
    worst = max(traces, key=lambda t: (t.code == Code.diverged, t.code != Code.converged))
    steps = max((trace.records.step for trace in traces), key=lambda step: step[-1])
    _, losses, slopes, thetas, lams = zip(*(history.at(trace.records, steps) for trace in traces))
    lam = np.stack(lams, axis=1) if len(lams) > 1 else lams[0]
    records = Record(steps, sum(losses), np.hypot.reduce(slopes), np.concatenate(thetas, -1), lam)
    return driver.combined(worst, traces, records)
