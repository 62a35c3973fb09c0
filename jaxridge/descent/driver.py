"""Runs the compiled loop for NumPy callers: alone or vmapped, in slices that can be interrupted."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

import jax
import numpy as np

from jaxridge.descent import history, loop
from jaxridge.descent.batches import WINDOW, Sampler, Window
from jaxridge.descent.history import Record
from jaxridge.descent.job import Cost, Job
from jaxridge.descent.loop import Plan, Slice, State
from jaxridge.descent.precondition import Task
from jaxridge.numerics import parallel
from jaxridge.numerics.arrays import Array, T
from jaxridge.support import checks, progress
from jaxridge.support.status import Code

Axes: TypeAlias = tuple[int | None, ...] | None  # of a task's leaves; None for a single run

STOPS = 64  # records taken by one call of the compiled loop
SLICE = 0.2  # seconds that one call should last
FIRST_QUOTA = 2**10  # steps in the first call of the loop
MAX_QUOTA = 2**24  # steps in any one call
FIRST_WORK = 2**27  # entries of A that the first call may read, before Ctrl-C is heard
CHUNK_FLOATS = 2**24  # held by the runs in progress
PAIRED_FLOATS = 2**19  # below it, a second thread gains nothing
SERIAL_ENTRIES = 2**15  # of a step's products, up to which waking a thread costs more than they do
STATE_COPIES = 40  # of the unknowns, in the largest optimizers' states


class Trajectory(NamedTuple):
    """A finished run, with the status that its own bound gave it."""

    task: Task
    plan: Plan
    code: int
    records: Record
    cost: Cost
    edges: tuple[str, ...]  # as its job had them


def run_jobs(
    jobs: Iterable[Job],
    count: int,
    report: Callable[[Trajectory], T],
    records: int,
    prepare: Callable[[list[Job]], list[Job]] = list,
) -> list[T]:
    """Run `count` jobs that differ only in their numbers, and return what `report` makes of each.

    Each keeps at most `records` records after its first. The jobs run under vmap, in chunks that
    bound the memory, and two chunks at a time, since XLA spreads small operations poorly.
    `prepare` sees each chunk first, and may tune it.
    """
    jobs = iter(jobs)
    first = next(jobs)
    jobs = itertools.chain([first], jobs)
    floats = _floats(first, records)
    checks.fits_in_memory(floats, "One run", "Use smaller batches, or fewer features.")
    floats *= count
    size = math.ceil(count / math.ceil(floats / CHUNK_FLOATS) / (1 + (floats > PAIRED_FLOATS)))
    device = jax.default_device.value

    def run_chunk(chunk: list[Job]) -> list[T]:
        with jax.default_device(device):  # each thread has its own
            ready = prepare(chunk)
            padded = ready + ready[-1:] * (size - len(ready))  # so that one compilation serves all
            started = time.perf_counter()
            driver = Driver([job.task for job in padded], records > 1)
            steps = max(job.steps for job in ready)
            plans = [job.plan(job.steps) for job in padded]
            code, evaluations, recorded = driver.run(plans, steps, records)
        seconds = time.perf_counter() - started - driver.compile_time
        reports = []
        for i, job in enumerate(ready):
            cost = job.cost.plus(
                Cost(int(evaluations[i]), seconds / size, driver.compile_time / size)
            )
            own = history.without_repeats(history.take(recorded, i))
            reports.append(
                report(Trajectory(job.task, plans[i], int(code[i]), own, cost, job.edges))
            )
        return reports

    if size == count:
        return run_chunk(list(jobs))
    found = parallel.in_pairs(run_chunk, iter(lambda: list(itertools.islice(jobs, size)), []))
    return [result for chunk in found for result in chunk]


def _floats(job: Job, records: int) -> int:
    """Roughly what one run holds."""
    task = job.task
    copies = STATE_COPIES + min(records, STOPS) + records + 2 * (job.options.batch_size or 0)
    rows = (
        0 if task.sample is None else WINDOW if task.is_population else max(len(task.sample), 2**16)
    )
    # XLA holds a sparse product's terms before it sums them.
    terms = 0 if isinstance(task.A, Array) else task.A.size * len(task.c)
    whitener = 2 * task.T.size if task.T.ndim == 2 else 0
    return copies * task.start.size + rows + terms + whitener + 4 * task.z.size


class Driver:
    """Tasks of one shape, held on the device and trained side by side. One is not vmapped."""

    def __init__(self, tasks: list[Task], recording: bool) -> None:
        self.compile_time = 0.0
        self._quota = min(FIRST_QUOTA, 1 + FIRST_WORK // (tasks[0].A.size + 1))
        self._recording = recording
        self._entries_a_row = len(tasks) * tasks[0].start.size
        # What all the tasks share, such as the rows, is not copied for each.
        columns = list(zip(*map(jax.tree.leaves, tasks)))
        axes = tuple(None if all(a is c[0] for a in c) else 0 for c in columns)
        leaves = [c[0] if axis is None else np.stack(c) for c, axis in zip(columns, axes)]
        self._axes = axes if len(tasks) > 1 else None
        with _float64():
            self._task = jax.device_put(jax.tree.unflatten(jax.tree.structure(tasks[0]), leaves))

    def run(self, plans: list[Plan], steps: int, count: int) -> tuple[Array, Array, Record]:
        """The codes, the evaluations and `count` records, with the run on their first axis."""
        samplers = [plan.sampler for plan in plans if plan.sampler]
        stops, wanted = _stops(plans, steps, count)
        per_call = STOPS if self._recording or samplers else 1
        label = f"Training {plans[0].optimizer.family}"
        entries = samplers[0].size * self._entries_a_row if samplers else math.inf
        advance = _advance_serially if entries <= SERIAL_ENTRIES else _advance_in_parallel
        if samplers:
            self._quota = min(self._quota, 1 + FIRST_WORK // int(entries))
        pieces = []
        with _float64(), contextlib.closing(_windows(samplers, steps)) as windows:
            plan = jax.tree.map(lambda *a: np.stack(a), *plans) if self._axes else plans[0]
            arguments = self._axes, self._task, jax.device_put(plan)
            window, drawn_to = next(windows)
            started = time.perf_counter()
            state = _init(*arguments)
            if not self.compile_time:  # a call that takes no step times the compiler alone
                idle = Slice(np.zeros(per_call, int), 0, 0)
                jax.block_until_ready(advance(*arguments, state, idle, window))
                self.compile_time = time.perf_counter() - started
            reached = 0
            while len(stops):
                if reached == drawn_to < steps:
                    window, drawn_to = next(windows)
                started = time.perf_counter()
                ahead = stops[np.minimum(np.arange(per_call), len(stops) - 1)]
                end = int(min(reached + self._quota, drawn_to, ahead[-1]))
                state, records = advance(*arguments, state, Slice(ahead, reached, end), window)
                code, records = self._fetch((state.code, records))
                passed = np.searchsorted(stops, end, "right")
                pieces.append(history.take(records, np.s_[:, np.flatnonzero(wanted[:passed])]))
                if time.perf_counter() - started < SLICE / 4 and end == reached + self._quota:
                    self._quota = min(4 * self._quota, MAX_QUOTA)
                reached = end
                stops = stops[passed:]
                wanted = wanted[passed:]
                if (code != Code.running).all():
                    break
                progress.report(label, reached, steps)
        progress.report(label, steps, steps)
        pieces.append(history.take(records, np.s_[:, -1:]))
        recorded = jax.tree.map(lambda *parts: np.concatenate(parts, 1), *pieces)
        return code, self._fetch(state.iterate.evaluations), recorded

    def _fetch(self, tree: T) -> T:
        return jax.tree.map(lambda a: np.asarray(a) if self._axes else np.asarray(a)[None], tree)


def _stops(plans: list[Plan], steps: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the loop pauses, and which of those steps are kept. Minibatches are tested at each."""
    if plans[0].sampler is None:
        stops = history.recorded_steps(steps, count)
        return stops, np.ones(len(stops), bool)
    ends = [min(int(plan.goal.steps), steps) for plan in plans]
    stops = np.union1d(history.thinning(steps, history.PER_DOUBLING), ends)
    return stops, np.isin(stops, history.recorded_steps(steps, count, history.PER_DOUBLING))


def _windows(
    samplers: list[Sampler], steps: int
) -> Generator[tuple[Window | None, int], None, None]:
    """The batches, and the step at which they run out. A thread draws the next ones meanwhile."""
    if not samplers:
        yield None, steps
        return
    distinct = {int(sampler.seed): sampler for sampler in samplers}

    def draw(first: int, last: int) -> tuple[Window, int]:
        drawn = {seed: each.window(first, last) for seed, each in distinct.items()}
        each = [drawn[int(sampler.seed)] for sampler in samplers]
        return Window(first, np.stack(each) if len(drawn) > 1 else each[0]), last

    spans = itertools.pairwise(itertools.chain([0], samplers[0].window_ends(steps)))
    window, last = draw(*next(spans))
    with ThreadPoolExecutor(1) as helper:
        for span in spans:
            ahead = helper.submit(draw, *span)
            yield window._replace(batches=jax.device_put(window.batches)), last
            window, last = ahead.result()
    yield window._replace(batches=jax.device_put(window.batches)), last


@contextlib.contextmanager
def _float64() -> Iterator[None]:
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def _mapped(
    function: Callable[..., T], axes: Axes, task: Task, *others: object
) -> Callable[..., T]:
    if axes is None:
        return function
    return jax.vmap(function, (jax.tree.unflatten(jax.tree.structure(task), axes), *others))


@functools.partial(jax.jit, static_argnums=0)
def _init(axes: Axes, task: Task, plan: Plan) -> State:
    return _mapped(functools.partial(loop.init, draws=False), axes, task, 0)(task, plan)


def _advance(
    axes: Axes, task: Task, plan: Plan, state: State, part: Slice, window: Window | None
) -> tuple[State, Record]:
    shared = window is None or window.batches.ndim == 2  # or else each run has its own batches
    own = None if shared else Window._make([None, 0])
    mapped = _mapped(loop.advance, axes, task, 0, 0, None, own)
    return mapped(task, plan, state, part, window)


_advance_in_parallel = jax.jit(_advance, static_argnums=0)
# XLA sizes a gather by all the rows, and would share even one small batch out among its threads.
_advance_serially = jax.jit(
    _advance,
    static_argnums=0,
    compiler_options={"xla_disable_hlo_passes": "cpu-parallel-task-assigner"},
)
