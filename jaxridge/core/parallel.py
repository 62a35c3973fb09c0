"""How work is spread over the cores, and when BLAS is held to one of them."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from jaxridge.core import progress
from jaxridge.core.arrays import Array, on_host
from jaxridge.core.data import Rows

SMALL = 256**2  # entries of a matrix that one thread factorises as fast as several
_lock = threading.Lock()


def total(terms: Callable[[Rows], list[Array]], rows: Rows, size: int) -> list[Array]:
    """Add up `terms(block)` over blocks of `size` rows.

    BLAS threads a thin product poorly and NumPy's other work not at all, so each of the threads
    that BLAS would have used takes its own share of the rows.
    """

    def add_up(part: Rows) -> list[Array]:
        with np.errstate(over="ignore", invalid="ignore"):  # the caller checks the sums
            return functools.reduce(_add, map(terms, part.blocks(size)))

    if not on_host(rows.X) or len(rows.X) <= size:
        return add_up(rows)
    with serial_blas() as threads:
        edges = np.linspace(0, len(rows.X), min(threads, len(rows.X) // size + 1) + 1).astype(int)
        parts = [rows.take(slice(*pair)) for pair in itertools.pairwise(edges)]
        with ThreadPoolExecutor(len(parts)) as pool:
            return functools.reduce(_add, list(pool.map(add_up, parts)))


def in_pairs(work: Callable[[Any], Any], items: Iterator[Any]) -> list[Any]:
    """`map`, with a helper thread. After an error or Ctrl-C, it stops at its next report."""
    stop, results = threading.Event(), []

    def check(*_: Any) -> None:
        if stop.is_set():
            raise CancelledError

    with ThreadPoolExecutor(1, initializer=progress.listener.set, initargs=(check,)) as helper:
        try:
            for first in items:
                second = [helper.submit(work, item) for item in itertools.islice(items, 1)]
                results += [work(first), *(future.result() for future in second)]
        finally:
            stop.set()
    return results


@contextlib.contextmanager
def serial_blas() -> Iterator[int]:
    """Hold BLAS to one thread, and yield how many it had."""
    if not _lock.acquire(blocking=False):  # another call holds the limit, and will restore it
        yield 1
        return
    try:
        threads = min((library["num_threads"] for library in _blas().info()), default=1)
        with _blas().limit(limits=1):
            yield threads
    finally:
        _lock.release()


def serial_if_small(matrix: Array) -> contextlib.AbstractContextManager:
    """Once woken, BLAS's threads spin for about 0.1 s, on the cores that the next work needs."""
    return serial_blas() if matrix.size <= SMALL else contextlib.nullcontext()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _add(first: list[Array], second: list[Array]) -> list[Array]:
    return [a + b for a, b in zip(first, second)]
