"""Runs the compiled loop for NumPy callers: alone or vmapped, in slices that can be interrupted."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import numpy as np

from jaxridge.descent import history, loop, tune
from jaxridge.descent.batches import Sampler
from jaxridge.descent.history import Record
from jaxridge.descent.loop import Plan, Slice, State
from jaxridge.descent.precondition import Task
from jaxridge.descent.tune import Job
from jaxridge.numerics import parallel
from jaxridge.numerics.arrays import Array, T, full_precision
from jaxridge.problem.sparse.design import SparseDesign
from jaxridge.support import progress
from jaxridge.support.status import Code

STOPS = 64  # records taken by one call of the compiled loop
SLICE = 0.2  # seconds that one call should last
FIRST_QUOTA, MAX_QUOTA = 2**10, 2**24  # steps in one call
FIRST_WORK = 2**27  # entries of A that the first call may read, before Ctrl-C is heard
CHUNK_FLOATS = 2**24  # held by the runs in progress
PAIRED_FLOATS = 2**19  # below it, a second thread gains nothing
STATE_COPIES = 40  # of the unknowns, in the largest optimizers' states


class Trace(NamedTuple):
    """A finished run, with the status that its own bound gave it."""

    task: Task
    plan: Plan
    code: int
    records: Record
    evaluations: int  # it and the rest are costs, which add up
    tuning_steps: int
    tuning_time: float
    compile_time: float


def combined(main: Trace, parts: list[Trace], records: Record) -> Trace:
    """`main`, with these records and the costs of all the parts."""
    costs = map(sum, zip(*(part[4:] for part in parts)))
    return Trace(main.task, main.plan, main.code, records, *costs)


def train(jobs: Iterable[Job], count: int, report: Callable[[Trace], T], records: int) -> list[T]:
    """Train `count` jobs that differ only in their numbers, and return what `report` makes of each.

    Each keeps at most `records` records after its first. The jobs run under vmap, in chunks that
    bound the memory, and two chunks at a time, since XLA spreads small operations poorly.
    """
    jobs, device = iter(jobs), jax.default_device.value
    first = next(jobs)
    jobs, floats = itertools.chain([first], jobs), count * _floats(first, records)
    chunks = math.ceil(floats / CHUNK_FLOATS) * (2 if floats > PAIRED_FLOATS else 1)
    size = math.ceil(count / chunks)

    def run(chunk: list[Job]) -> list[T]:
        padded = chunk + chunk[-1:] * (size - len(chunk))  # so that one compilation serves all
        with jax.enable_x64(True), jax.default_device(device):  # each thread has its own
            return [report(trace) for trace in _Runs(padded, records).train()[: len(chunk)]]

    found = parallel.in_pairs(run, iter(lambda: list(itertools.islice(jobs, size)), []))
    return [result for chunk in found for result in chunk]


def _floats(job: Job, records: int) -> int:
    """Roughly what one run holds."""
    task, size = job.task, job.options.batch_size or 0
    held = (STATE_COPIES + min(records, STOPS) + records + 2 * size) * task.start.size
    rows = 0 if task.sample is None else max(len(task.sample), 2**16)
    if isinstance(task.A, SparseDesign):  # XLA holds a product's terms before it sums them
        held += task.A.size * len(task.c)
    return held + 4 * task.z.size + (2 * task.T.size if task.T.ndim == 2 else 0) + rows


class _Runs:
    """Jobs trained side by side. A single one is not vmapped."""

    def __init__(self, jobs: list[Job], records: int) -> None:
        self.jobs, self.records, self.many = jobs, records, len(jobs) > 1
        self.steps_taken, self.compile_time = np.zeros(len(jobs), int), 0.0
        self.quota = min(FIRST_QUOTA, 1 + FIRST_WORK // (jobs[0].task.A.size + 1))
        self.n_stops = STOPS if records > 1 or jobs[0].options.batch_size else 1
        self.drawn = range(0)  # the steps whose batches are in the window
        self.window: Array | None = None
        # What all the tasks share, such as the rows, is not copied for each.
        columns = list(zip(*(jax.tree.leaves(job.task) for job in jobs)))
        axes = tuple(None if all(a is c[0] for a in c) else 0 for c in columns)
        leaves = [c[0] if axis is None else np.stack(c) for c, axis in zip(columns, axes)]
        self.task = jax.device_put(jax.tree.unflatten(jax.tree.structure(jobs[0].task), leaves))
        self.axes = axes if self.many else None

    def train(self) -> list[Trace]:
        jobs, started = self.jobs, time.perf_counter()
        steps = max(map(tune.budget, jobs))
        choices: Array = np.zeros(len(jobs), int)
        horizons = choices + steps

        def attempt(choices: Array, horizon: Array, limit: Array) -> tuple[Array, Record]:
            plans = [tune.plan(job, horizon, choice) for job, choice in zip(jobs, choices)]
            code, _, records = self.run(plans, int(limit), 1)
            return code, history.take(records, np.s_[:, -1])

        if searched := jobs[0].tuning == "search":
            best = tune.search(attempt, steps, jobs[0].options.tol, np.zeros(len(jobs)))
            choices, horizons = best.choice, best.horizon
        tuning_steps = self.steps_taken.tolist()
        tuning_time = searched * (time.perf_counter() - started - self.compile_time) / len(jobs)
        plans = list(map(tune.plan, jobs, horizons, choices))
        code, evaluations, records = self.run(plans, int(max(horizons)), self.records)
        return [
            Trace(
                task=job.task,
                plan=plans[i],
                code=int(code[i]),
                records=history.without_repeats(history.take(records, i)),
                evaluations=int(evaluations[i]),
                tuning_steps=tuning_steps[i],
                tuning_time=tuning_time,
                compile_time=self.compile_time / len(jobs),
            )
            for i, job in enumerate(jobs)
        ]

    def run(self, plans: list[Plan], steps: int, count: int) -> tuple[Array, Array, Record]:
        """The codes, the evaluations and `count` records, with the run on their first axis."""
        plan = jax.tree.map(lambda *a: np.stack(a), *plans) if self.many else plans[0]
        stops = wanted = history.schedule(steps, count)
        if samplers := [each.sampler for each in plans if each.sampler]:
            ends = [min(int(each.goal.steps), steps) for each in plans]
            stops = np.union1d(history.thinning(steps, history.PER_DOUBLING), ends)
            wanted = history.schedule(steps, count, history.PER_DOUBLING)
        plan, last = jax.device_put(plan), self._draw(samplers, 0, steps)
        started, state = time.perf_counter(), _init(self.axes, self.task, plan)

        def advance(state: State, begin: int, end: int) -> tuple[State, Record]:
            ahead = stops[np.minimum(np.arange(self.n_stops), len(stops) - 1)]
            return _advance(
                self.axes, self.task, plan, state, Slice(ahead, begin, end), self.window
            )

        if not self.compile_time:  # a call that takes no step times the compiler alone
            jax.block_until_ready(advance(state, 0, 0))
            self.compile_time = time.perf_counter() - started
        reached, pieces, label = 0, [], f"Training {plans[0].optimizer.name.partition(':')[0]}"
        while True:
            started = time.perf_counter()
            end = int(min(reached + self.quota, last, stops[: self.n_stops][-1]))
            state, records = advance(state, reached, end)
            code, records = self._fetch((state.code, records))
            passed = stops[stops <= end]
            pieces.append(history.take(records, np.s_[:, np.flatnonzero(np.isin(passed, wanted))]))
            if time.perf_counter() - started < SLICE / 4 and end == reached + self.quota:
                self.quota = min(4 * self.quota, MAX_QUOTA)
            reached, stops = end, stops[len(passed) :]
            if not len(stops) or (code != Code.running).all():
                break
            progress.report(label, reached, steps)
            last = self._draw(samplers, reached, steps)
        progress.report(label, steps, steps)
        self.steps_taken += records.step[:, -1]
        pieces.append(history.take(records, np.s_[:, -1:]))
        kept = jax.tree.map(lambda *parts: np.concatenate(parts, 1), *pieces)
        return code, self._fetch(state.iterate.evaluations), kept

    def _draw(self, samplers: list[Sampler], step: int, steps: int) -> int:
        """Have the batches around this step at hand, and return the step at which they run out."""
        if not samplers:
            return steps
        first = step - step % samplers[0].window_steps
        last = min(first + samplers[0].window_steps, steps)
        if self.window is None or first != self.drawn.start or last > self.drawn.stop:
            distinct = {int(sampler.seed): sampler for sampler in samplers}
            windows = {seed: sampler.window(first, last) for seed, sampler in distinct.items()}
            each = [windows[int(sampler.seed)] for sampler in samplers]
            self.drawn = range(first, last)
            self.window = jax.device_put(np.stack(each) if len(windows) > 1 else each[0])
        return last

    def _fetch(self, tree: T) -> T:
        return jax.tree.map(lambda a: np.asarray(a) if self.many else np.asarray(a)[None], tree)


Axes = tuple[int | None, ...] | None  # of a task's leaves; None for a single run


def _mapped(
    function: Callable[..., T], axes: Axes, task: Task, *others: object
) -> Callable[..., T]:
    if axes is None:
        return function
    return jax.vmap(function, (jax.tree.unflatten(jax.tree.structure(task), axes), *others))


@full_precision
@functools.partial(jax.jit, static_argnums=0)
def _init(axes: Axes, task: Task, plan: Plan) -> State:
    return _mapped(functools.partial(loop.init, draws=False), axes, task, 0)(task, plan)


@full_precision
@functools.partial(jax.jit, static_argnums=0)
def _advance(
    axes: Axes, task: Task, plan: Plan, state: State, part: Slice, window: Array | None
) -> tuple[State, Record]:
    own = 0 if window is not None and window.ndim == 3 else None  # each run has its own batches
    return _mapped(loop.advance, axes, task, 0, 0, None, own)(task, plan, state, part, window)
