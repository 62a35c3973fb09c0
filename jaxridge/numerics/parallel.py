"""How work is spread over the cores, and when BLAS is held to one of them."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from jaxridge.numerics.arrays import Array, T
from jaxridge.support import progress

TINY = 64**2  # and of one that wakes no threads
BRIEF = 2000**2  # and of one that it factorises in less time than idle threads go on spinning
Item = TypeVar("Item")
_lock = threading.Lock()


def in_pairs(work: Callable[[Item], T], items: Iterator[Item]) -> list[T]:
    """`map`, with a helper thread. After an error or Ctrl-C, it stops at its next report."""
    head = list(itertools.islice(items, 2))
    if len(head) < 2:
        return list(map(work, head))
    items = itertools.chain(head, items)
    stop = threading.Event()
    results = list[T]()

    def check(*_: object) -> None:
        if stop.is_set():
            raise CancelledError

    helper = ThreadPoolExecutor(1, initializer=progress.listener.set, initargs=(check,))
    with blas_threads(), helper:
        try:
            for first in items:
                second = [helper.submit(work, item) for item in itertools.islice(items, 1)]
                results += [work(first), *(future.result() for future in second)]
        finally:
            stop.set()
    return results


@contextlib.contextmanager
def blas_threads(matrix: Array | None = None) -> Iterator[int]:
    """Hold BLAS to one thread where more would only be in the way, and yield the cores set free.

    Once woken, its threads spin for about 0.1 s on the cores that the next work needs, and SciPy's
    spin against NumPy's. So they repay only the factorisation of a large `matrix`. Without one,
    the work is thin products and look-ups, or has threads of its own.
    """
    leave = matrix is not None and not TINY < matrix.size <= BRIEF
    if leave or not _lock.acquire(blocking=False):  # a call that holds the lock will restore it
        yield 1
        return
    try:
        threads = min((library["num_threads"] for library in _blas().info()), default=1)
        with _blas().limit(limits=1):
            yield threads
    finally:
        _lock.release()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
