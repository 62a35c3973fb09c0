"""Work on the rows where they lie: chunk by chunk, or on each shard of a JAX mesh.

Between devices and processes, only the results travel.
"""

import functools
import itertools
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxridge.numerics.arrays import Array, T, on_host
from jaxridge.numerics.double import Double
from jaxridge.numerics.parallel import blas_threads
from jaxridge.problem.data.rows import Data, Rows

Sum = TypeVar("Sum", np.ndarray, Array, Double)


def each(data: Data, work: Callable[[Rows, int], T]) -> Iterator[T]:
    """`work(rows, start)` for each part in order, where `start` counts the rows before it.

    Rows on a device need float64 to be enabled for as long as this runs.
    """
    if data.sharded:
        whole = next(data.chunks())
        local = _local(whole)
        counts = _everywhere(whole, {at: rows.n_counted for at, rows in local.items()})
        starts = dict(zip(counts, np.cumsum([0, *counts.values()]).tolist()))
        with ThreadPoolExecutor() as pool:
            work = jax.enable_x64(True)(work)  # each thread has its own
            jobs = {at: pool.submit(work, rows, starts[at]) for at, rows in local.items()}
        # An error travels as a result does, or the other processes would wait for this one.
        results = {at: job.exception() or jax.device_get(job.result()) for at, job in jobs.items()}
        for at, result in _everywhere(whole, results).items():
            if isinstance(result, ValueError):
                raise ValueError(f"In the shard that starts at row {at}: {result}")
            if isinstance(result, BaseException):
                raise result
            yield result
    else:
        start = 0
        for rows in data.placed():
            yield work(rows, start)
            start += rows.n_counted


@jax.enable_x64(True)
def total_of(data: Data, terms: Callable[[Rows], list[Sum]], size: int) -> list[Sum]:
    """`total` over all the parts of the data, on the host."""
    data = replace(data, device=None)
    return functools.reduce(_add, each(data, lambda rows, _: total(terms, rows.fetch(), size)))


@jax.enable_x64(True)
def numbered_total(data: Data, terms: Callable[[Rows, int], list[Sum]], size: int) -> list[Sum]:
    """`total_of` the rows that count, where `terms` is also told how many come before a block."""

    def chunk(rows: Rows, start: int) -> list[Sum] | None:
        rows = rows.counted()
        return (
            _total(lambda block, at: terms(block, start + at), rows, size) if rows.n_rows else None
        )

    return functools.reduce(_add, filter(None, each(data, chunk)))


def total(terms: Callable[[Rows], list[Sum]], rows: Rows, size: int) -> list[Sum]:
    """Add up `terms(block)` over blocks of `size` rows."""
    return _total(lambda block, _: terms(block), rows, size)


def _total(terms: Callable[[Rows, int], list[Sum]], rows: Rows, size: int) -> list[Sum]:
    """BLAS threads a thin product poorly and NumPy's other work not at all, so each of the
    threads that BLAS would have used takes its own share of the rows."""

    def add_up(start: int, stop: int) -> list[Sum]:
        blocks = rows.take(slice(start, stop)).blocks(size, dense=False)
        with np.errstate(over="ignore", invalid="ignore"):  # the caller checks the sums
            return functools.reduce(_add, map(terms, blocks, itertools.count(start, size)))

    if not on_host(rows.X) or rows.n_rows <= size:
        return add_up(0, rows.n_rows)
    with blas_threads() as threads:
        edges = np.linspace(0, rows.n_rows, min(threads, rows.n_rows // size + 1) + 1).astype(int)
        with ThreadPoolExecutor(len(edges) - 1) as pool:
            return functools.reduce(_add, list(pool.map(add_up, edges[:-1], edges[1:])))


def _add(first: list[Sum], second: list[Sum]) -> list[Sum]:
    return [a + b for a, b in zip(first, second)]


def _local(rows: Rows) -> dict[int, Rows]:
    """This process's shards, by their first row."""
    X = rows.X
    assert isinstance(X, jax.Array)
    if X.sharding.shard_shape(X.shape)[1] != X.shape[1]:
        raise ValueError("X must be sharded by rows only, but its columns are split.")
    found = {}
    for shard in X.addressable_shards:
        if shard.replica_id == 0:
            weight = None if rows.weight is None else _beside(rows.weight, shard)
            part = Rows(shard.data, _beside(rows.Y, shard), weight)
            # NumPy reads a CPU device's memory in place, and has nothing to compile.
            found[shard.index[0].start or 0] = (
                part.fetch() if shard.device.platform == "cpu" else part
            )
    return found


def _beside(array: Array, shard: jax.Shard) -> Array:
    """The rows of `array` that go with a shard of X, on that shard's device."""
    wanted = shard.index[0].indices(len(array))
    for other in array.addressable_shards if isinstance(array, jax.Array) else []:
        whole = other.data.shape[1:] == array.shape[1:]
        if whole and other.device == shard.device and other.index[0].indices(len(array)) == wanted:
            return other.data
    if isinstance(array, jax.Array) and not (
        array.is_fully_addressable or array.is_fully_replicated
    ):
        raise ValueError("y and sample_weight must be sharded by rows as X is, or not at all.")
    return jax.device_put(np.asarray(array)[shard.index[0]], shard.device)


def _everywhere(rows: Rows, values: dict[int, T]) -> dict[int, T]:
    """The values of every process, in order. They are pickled because their shapes differ."""
    if isinstance(rows.X, jax.Array) and not rows.X.is_fully_addressable:
        payload = np.frombuffer(pickle.dumps(values), np.uint8)
        sizes = multihost_utils.process_allgather(np.int32(len(payload)))
        padded = multihost_utils.process_allgather(np.pad(payload, (0, sizes.max() - len(payload))))
        for row, size in zip(padded, sizes):
            values = values | pickle.loads(row[:size].tobytes())
    return {at: values[at] for at in sorted(values)}
