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

    def train(self, lam: Scalar, radius: Scalar | None = None) -> Trace:
        """At one lam, or at a lam for each target. With a radius, lam is not read."""
        start = first_theta(self.problem, self.options.coef_init)
        if radius is None and not np.ndim(lam):
            return self._descend(lam, start)
        values, traces = np.broadcast_to(lam if radius is None else radius, len(self.problem.c)), []
        for one in np.arange(len(values))[:, None]:
            sample = self.sample and self.sample.targets(one)
            alone = replace(self, problem=self.problem.targets(one), sample=sample)
            value, own = values[one[0]], None if start is None else start[:, one]
            if radius is None:
                trace = alone._descend(value, own)
            else:
                trace = lagrangian.ascend(alone.problem, value, self.options, alone._descend, own)
            traces.append(trace)
        return _side_by_side(traces)

    def replicas(self, lam: Scalar, radius: Scalar | None, each: list[Options]) -> list[Trace]:
        """`train` with each of these options, which differ only in their seeds."""
        if self.sample is None:  # a seed changes nothing
            return [self.train(lam, radius)] * len(each)
        if radius is not None or np.ndim(lam):
            return [replace(self, options=options).train(lam, radius) for options in each]
        return _together(self.job(lam), each)

    def _descend(self, lam: Scalar, start: Array | None, options: Options | None = None) -> Trace:
        return _together(self.job(lam, start), [options or self.options])[0]


def _together(job: Job, each: list[Options]) -> list[Trace]:
    jobs = (job._replace(options=options) for options in each)
    return driver.train(jobs, len(each), lambda trace: trace, history.capacity(job.task.start.size))


def _side_by_side(traces: list[Trace]) -> Trace:
    """The worst target's run, with all the targets' records at the steps of the longest."""

    def badness(trace: Trace) -> tuple:
        return trace.code == Code.diverged, trace.code != Code.converged, trace.records.step[-1]

    worst = max(traces, key=badness)
    steps = max((trace.records.step for trace in traces), key=lambda step: step[-1])
    _, losses, slopes, thetas, lams = zip(*(history.at(trace.records, steps) for trace in traces))
    lam = np.stack(lams, axis=1) if len(lams) > 1 else lams[0]
    records = Record(steps, np.sum(losses, 0), np.hypot.reduce(slopes), np.dstack(thetas), lam)
    return driver.combined(worst, traces, records)
