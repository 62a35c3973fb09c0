"""The search's trials on a population, as forecasts: they have no noise, and draw no rows."""

import jax
import numpy as np

from jaxridge.descent.expectation import work
from jaxridge.descent.expectation.course import expect
from jaxridge.descent.expectation.linear import if_linear, linearize
from jaxridge.descent.expectation.modes import Modes
from jaxridge.descent.job import Job
from jaxridge.descent.search import UNFINISHED, Trial
from jaxridge.numerics.arrays import Array
from jaxridge.problem.population.quadratic import ENDLESS


def applies(job: Job) -> bool:
    """Whether it has a forecast at O(p) a step."""
    if not job.task.is_population:
        return False
    optimizer = job.at_rate(1.0).plan(job.steps).optimizer
    with jax.enable_x64(True):
        return if_linear(optimizer, job.task.start, job.steps) is not None


def trial(job: Job, rate: Array, horizon: Array) -> Trial:
    """The expected J after `horizon` steps, which may be traced, and are at most the job's."""
    task = job.task
    modes = Modes.of(task)
    plan = job.at_rate(rate).plan(horizon)
    operations = work.operations(ENDLESS, len(task.start), job.steps, job.options.batch_size)
    found = expect(task, plan, linearize(plan.optimizer, task.start, job.steps), modes, operations)
    most = np.finfo(rate.dtype).max ** 0.9  # the search adds trials up
    gap = found.bias[horizon].clip(0, most) + found.variance[horizon].clip(0, most)
    least = task.losses(modes.centre / task.scale) @ task.scale**2
    steps = 0 * rate + horizon
    return Trial(0 * horizon + UNFINISHED, steps, least + gap, gap, rate, horizon, rise=0 * rate)
