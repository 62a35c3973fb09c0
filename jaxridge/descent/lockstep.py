"""The engine for NumPy callers: many runs at once, in slices between which Ctrl-C is heard."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxridge.descent import engine, history
from jaxridge.descent.engine import Plan
from jaxridge.descent.history import Record
from jaxridge.descent.stacking import Levels, first_state, side_by_side, stacked
from jaxridge.numerics import placement
from jaxridge.numerics.arrays import Array, T, own_arithmetic
from jaxridge.numerics.stopwatch import Stopwatch
from jaxridge.support import checks, progress
from jaxridge.support.status import Code

SLICE = 0.2  # seconds that one call of the compiled loop should last
FIRST_WORK = 2**27  # multiplications in the first call
MAX_QUOTA = 2**24  # steps in any one call
MAX_STOPS = 256  # records that one call takes
SLICE_FLOATS = 2**17  # in those records
BLOCK_FLOATS = 2**24  # held by the runs in progress
DEVICE_FLOATS = 2**28  # likewise
FLOPS_PER_ENTRY = 20  # of a step's products, as a multiple of BLAS's time for one operation
PAIRED_FLOATS = 2**19  # below it, a second thread gains nothing
SERIAL_ENTRIES = 2**15  # of a step's products, up to which waking a thread costs more than they do
STEP_ENTRIES = 2**12  # what the loop itself costs a step, in the same units
STATE_COPIES = 40  # of the unknowns, in the largest optimizers' states


class Block(NamedTuple):
    """Runs that step together."""

    seeds: range  # their places among those given
    settings: range
    shape: tuple[int, int]  # of all the blocks. A short one is filled up, so as not to compile anew
    plan: Plan  # stacked
    levels: Levels
    device: jax.Device
    until: int
    records: int  # the most that a run keeps after its first


class Ended(NamedTuple):
    """The first two axes of the arrays are the block's seeds and settings."""

    block: Block
    code: Array
    evaluations: Array
    records: Record  # a run that has ended repeats its last one


@contextlib.contextmanager
def _float64() -> Iterator[None]:
    with jax.enable_x64(True), own_arithmetic():
        yield


@_float64()  # each thread has its own
def lockstep(block: Block) -> Ended:
    """`engine.run`, in slices that grow until each lasts a moment."""
    seeds, settings, shape, plan, levels, device, until, count = block

    def fetch(tree: T) -> T:
        grid = jax.tree.map(lambda a: np.asarray(a).reshape(shape + a.shape[len(levels) :]), tree)
        return history.take(grid, np.s_[: len(seeds), : len(settings)])

    label = f"Training {plan.optimizer.family}"
    progress.report(label, 0, until)
    with jax.default_device(device):
        state, axes = first_state(plan, levels)
    state = jax.device_put(state, device)  # as it will be after the first slice
    unknowns = state.verdict.point.u.size
    entries = unknowns * _rows_read(plan)
    serial = plan.sampler is not None and entries <= SERIAL_ENTRIES
    run = side_by_side(engine.run, jax.tree.structure((plan, state)), levels, axes, serial)
    quota = 1 + FIRST_WORK // (entries + STEP_ENTRIES)
    per_call = np.arange(np.clip(SLICE_FLOATS // unknowns, 2, MAX_STOPS))
    stops, wanted = _stops(plan, until, count)
    pieces = []
    reached = 0
    while len(stops):
        ahead = stops.take(per_call, mode="clip").astype(np.int32)
        end = min(reached + quota, int(ahead[-1]))
        with Stopwatch() as watch:
            state, records = run(plan, state, ahead, np.int32(end))
            records = fetch(records)
        passed = np.searchsorted(stops, end, "right")
        pieces.append(history.take(records, np.s_[:, :, np.flatnonzero(wanted[:passed])]))
        if watch.running < SLICE / 4 and end == reached + quota:
            quota = min(4 * quota, MAX_QUOTA)
        reached = end
        stops = stops[passed:]
        wanted = wanted[passed:]
        if (np.asarray(state.verdict.code) != Code.running).all():
            break
        progress.report(label, reached, until)
    progress.report(label, until, until)
    pieces.append(history.take(records, np.s_[:, :, -1:]))
    recorded = jax.tree.map(lambda *parts: np.concatenate(parts, 2), *pieces)
    return Ended(block, *fetch((state.verdict.code, state.verdict.evaluations)), recorded)


def blocks_of(
    plans: Sequence[Plan], seeds: Sequence[int] | None, records: int, until: int | None = None
) -> Iterator[Block]:
    """Plans that differ only in their numbers, each with every seed, or else with the first's.

    Blocks bound the memory. They suit `parallel.in_pairs`, as XLA spreads small operations poorly.
    """
    plans = [plan._replace(replica=np.asarray(bool(seeds))) for plan in plans]
    seeds = seeds or [int(plans[0].seed)]
    until = max(int(plan.goal.steps) for plan in plans) if until is None else until
    floats = _floats(plans[0], records, len(plans))
    device = _device(plans[0], len(seeds) * len(plans), until, floats)
    shape = height, width = _block_shape(len(seeds), len(plans), floats, device)
    with _float64():
        sample = jax.device_put(plans[0].task.sample, device)  # the rows are copied once
    for rows, columns in itertools.product(_ranges(len(seeds), height), _ranges(len(plans), width)):
        own_seeds = [seeds[i] for i in _filled(rows, height)]
        plan, levels = stacked([plans[j] for j in _filled(columns, width)], own_seeds, sample)
        yield Block(rows, columns, shape, plan, levels, device, until, records)


def in_groups(plans: Iterable[Plan], records: int) -> Iterator[list[Plan]]:
    """As many at a time as memory allows, where each lam has a task of its own."""
    plans = iter(plans)
    for first in plans:
        floats = _floats(first, records, settings=BLOCK_FLOATS)  # they share their batches
        yield [first, *itertools.islice(plans, BLOCK_FLOATS // floats)]


def _floats(plan: Plan, records: int, settings: int) -> int:
    """Roughly what one run holds."""
    task = plan.task
    batch_size = plan.sampler.size if plan.sampler else 0
    copies = STATE_COPIES + 2 * records + math.ceil(2 * batch_size / settings)
    # XLA holds a sparse product's terms before it sums them.
    terms = 0 if isinstance(task.A, Array) else task.A.size * len(task.c)
    whitener = 2 * task.T.size if task.T.ndim == 2 else 0
    residuals = 4 * (task.z.size + batch_size * len(task.c))
    floats = copies * task.start.size + terms + whitener + residuals
    checks.fits_in_memory(floats, "One run", "Use smaller batches, or fewer features.")
    return floats


def _device(plan: Plan, runs: int, steps: int, floats: int) -> jax.Device:
    arrays = [leaf for leaf in jax.tree.leaves(plan.task.sample) if isinstance(leaf, Array)]
    largest = max(arrays, key=np.size, default=None)
    copied = sum(array.nbytes for array in arrays)
    flops = FLOPS_PER_ENTRY * runs * plan.task.start.size * _rows_read(plan) * steps
    return placement.device_for(largest, placement.Work(flops, copied, copied + 8 * floats, steps))


def _rows_read(plan: Plan) -> int:
    """In one step."""
    return plan.sampler.size if plan.sampler else plan.task.z.shape[-2]


def _block_shape(seeds: int, settings: int, floats: int, device: jax.Device) -> tuple[int, int]:
    """Seeds are parted before settings are, which keeps the products wide."""
    total = seeds * settings * floats
    blocks = math.ceil(total / BLOCK_FLOATS) * (2 if total > PAIRED_FLOATS else 1)
    if device.platform != "cpu":
        blocks = math.ceil(total / DEVICE_FLOATS)
    return math.ceil(seeds / blocks), math.ceil(settings / math.ceil(blocks / seeds))


def _ranges(count: int, size: int) -> list[range]:
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def _filled(places: range, size: int) -> list[int]:
    return [*places, *[places[-1]] * (size - len(places))]


def _stops(plan: Plan, steps: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the loop pauses, and which of those steps are kept. Minibatches are tested at each."""
    if plan.sampler is None:
        stops = history.recorded_steps(steps, count)
        return stops, np.ones(len(stops), bool)
    ends = np.minimum(np.asarray(plan.goal.steps), steps)
    # With tol = 0 a test can only find a divergence, which is not worth the cost of several steps.
    is_wasted = plan.task.z.shape[-2] > plan.sampler.size and not np.any(plan.goal.tol)
    most = max(count, history.CURVE) if is_wasted else history.MAX_RECORDS
    stops = np.union1d(history.recorded_steps(steps, most, history.PER_DOUBLING), ends)
    return stops, np.isin(stops, history.recorded_steps(steps, count, history.PER_DOUBLING))
