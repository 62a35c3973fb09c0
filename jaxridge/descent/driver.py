"""Runs the compiled loop for NumPy callers: alone or vmapped, in slices that can be interrupted."""

import functools
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxridge.descent import history, loop, rates
from jaxridge.descent.bridge import Method
from jaxridge.descent.loop import Record, Setting
from jaxridge.descent.options import Options
from jaxridge.descent.task import Task
from jaxridge.numerics.arrays import Array, full_precision
from jaxridge.support import progress
from jaxridge.support.status import Code

STOPS = 64  # records taken by one call of the compiled loop
SLICE = 0.2  # seconds that one call should last
FIRST_HORIZON = 500
CHUNK_FLOATS = 2**23  # held by the runs in progress
PAIRED_FLOATS = 2**18  # below it, a second thread gains nothing


class Outcome(NamedTuple):
    """The first axis of each field is the run."""

    code: Array
    evaluations: Array
    setting: Setting
    last: Record
    records: Record | None  # (runs, records, …)


class Runs:
    """Tasks of one shape, trained side by side. A single task is not vmapped."""

    def __init__(self, method: Method, tasks: list[Task], *, record: bool) -> None:
        self.method, self.tasks, self.record = method, tasks, record
        self.compile_time, self.total_steps = 0.0, 0
        self._stops, self._quota, self._compiled = STOPS if record else 1, 1000, False
        self._many = len(tasks) > 1

        def stack(axis: int | None, *leaves: Any) -> Any:
            return leaves[0] if axis is None else np.stack(leaves)

        task = tasks[0]
        if self._many:
            axes = _axes(task, task.T.ndim == 1)
            task = jax.tree.map(stack, axes, *tasks, is_leaf=lambda axis: axis is None)
        self._task = jax.device_put(task)

    def train(self, options: Options) -> Outcome:
        """With the rate given, derived or searched, as the options and the method say."""
        steps = max(rates.budget(self.method, options, task) for task in self.tasks)
        if not rates.searched(self.method, options):
            return self.run([rates.setting(self.method, options, t, steps) for t in self.tasks])
        return self.run(self._search(options, steps))

    def run(self, settings: list[Setting], *, quiet: bool = False, limit: int = 2**31) -> Outcome:
        stacked = Setting(*map(np.stack, zip(*settings)))
        setting = jax.device_put(stacked if self._many else settings[0])
        steps = min(int(stacked.steps.max()), limit)
        keep = self.record and not quiet
        wanted = (
            history.schedule(steps, np.size(self.tasks[0].start) * len(settings))
            if keep
            else [steps]
        )

        started = time.perf_counter()
        state = _init(self.method, self._task, setting)
        if not self._compiled:  # a call that takes no step times the compiler alone
            jax.block_until_ready(self._advance(setting, state, np.zeros(self._stops)))
            self.compile_time, self._compiled = time.perf_counter() - started, True

        pieces, reached, label = [], -1, f"Training {self.method.name}"
        while True:
            started, ahead = time.perf_counter(), np.asarray(wanted)[np.greater(wanted, reached)]
            stops = np.pad(ahead[: self._stops], (0, max(self._stops - len(ahead), 0)), "edge")
            stops = np.minimum(stops, reached + self._quota)
            state, records = self._advance(setting, state, stops)
            code, records = self._fetch((state.code, records))
            first = np.isin(stops, ahead) & (np.diff(stops, prepend=-1) > 0)
            pieces.append(jax.tree.map(lambda a, first=first: a[:, first], records))
            if time.perf_counter() - started < SLICE / 4 and stops[-1] == reached + self._quota:
                self._quota = min(4 * self._quota, 2**24)
            reached = int(stops[-1])
            if reached >= steps or (code != Code.running).all():
                break
            progress.report(label, reached, steps)
        progress.report(label, steps, steps)
        last = jax.tree.map(lambda a: a[:, -1], records)
        self.total_steps += int(last.step.max())
        pieces.append(jax.tree.map(lambda a: a[:, -1:], records))
        kept = jax.tree.map(lambda *parts: np.concatenate(parts, 1), *pieces) if keep else None
        return Outcome(code, self._fetch(state.evaluations), stacked, last, kept)

    def _search(self, options: Options, steps: int) -> list[Setting]:
        """Try each rate on a short run, then those near the best on runs four times as long.
        Runs are judged by the loss and the gradient alone, never by the answer."""
        count = len(self.tasks)
        horizon = min(FIRST_HORIZON, steps) if options.tol else steps
        best: list[Any] = [None] * count  # (grade, choice, setting) for each task
        trials = [np.full(count, k) for k in np.argsort(abs(np.arange(rates.N_RATES) - 3))]
        while True:
            best = [b if b and b[0][0] == 0 else None for b in best]  # only finished runs stand
            for choices in trials:
                settings = [
                    rates.setting(self.method, options, task, horizon, choice)
                    for task, choice in zip(self.tasks, choices)
                ]
                done = all(b and b[0][0] == 0 for b in best)
                limit = max(b[0][2] for b in best) if done else horizon
                grades = _grades(self.run(settings, quiet=True, limit=limit))
                tried = zip(grades, choices, settings)
                best = [min(filter(None, pair), key=lambda b: b[0]) for pair in zip(best, tried)]
            if horizon == steps or all(b[0][0] == 0 for b in best):
                return [b[2] for b in best]
            horizon = min(4 * horizon, steps)
            trials = [np.array([b[1] for b in best]) + k for k in (0, -1, 1, 2)]

    def _advance(self, setting: Setting, state: loop.State, stops: Array) -> Any:
        return _advance(self.method, self._task, setting, state, stops.astype(np.int32))

    def _fetch(self, tree: Any) -> Any:
        return jax.tree.map(lambda a: np.asarray(a) if self._many else np.asarray(a)[None], tree)


def in_chunks(
    cells: Iterator[tuple[Task, Any]], total: int, *, paired: bool = False
) -> Iterator[tuple[list, list, int]]:
    """Tasks and their settings in groups that bound the memory, and how many of each group count.

    The last group is padded to the size of the others, so that one compiled loop serves them all.
    `paired` groups are sized to run two at a time.
    """
    first = next(cells)
    task, cells = first[0], itertools.chain([first], cells)
    floats = 40 * task.start.size + 4 * task.z.size + (2 * task.T.size if task.T.ndim == 2 else 0)
    floats += 0 if task.rows is None else 4 * len(task.rows.X) + task.rows.X.size // 4
    rounds = math.ceil(total / max(CHUNK_FLOATS // floats, 1))
    size = math.ceil(total / rounds / (2 if paired and total * floats > PAIRED_FLOATS else 1))
    while chunk := list(itertools.islice(cells, size)):
        tasks, settings = zip(*chunk, *[chunk[-1]] * (size - len(chunk)))
        yield list(tasks), list(settings), len(chunk)


def _grades(outcome: Outcome) -> list[tuple[Any, ...]]:
    """Lower is better: finished runs by their steps, then the rest by loss, then by gradient."""
    return [
        (0, code != Code.converged, int(step))
        if code in (Code.converged, Code.precision_limit)
        else (1 + (code == Code.diverged), float(f"{loss:.11e}"), slope)
        for code, step, loss, slope in zip(outcome.code, *outcome.last[:3])
    ]


def _axes(task: Task, diagonal: bool) -> Task:
    """What all the runs share, such as the summary, is not copied for each."""
    shared = {"d": None, "rows": None} | ({"A": None} if diagonal else {})
    return replace(jax.tree.map(lambda _: 0, task), **shared)


def _mapped(function: Any, task: Task, *others: int | None) -> Any:
    if task.lam.ndim == 0:
        return function
    return jax.vmap(function, (_axes(task, task.T.ndim == 2), *others))


@full_precision
@jax.jit
def _init(method: Method, task: Task, setting: Setting) -> loop.State:
    return _mapped(functools.partial(loop.init, method), task, 0)(task, setting)


@full_precision
@jax.jit
def _advance(method: Method, task: Task, *arguments: Any) -> Any:
    return _mapped(functools.partial(loop.advance, method), task, 0, 0, None)(task, *arguments)
