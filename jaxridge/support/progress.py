"""Long loops report how far they are. The command line listens, and so does `shown`."""

import contextlib
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

PATIENCE = 3.0  # seconds before a call shows its progress
REFRESH = 0.5

listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)


def report(task: str, done: int, total: int) -> None:
    if (listen := listener.get()) is not None:
        listen(task, done, total)


@contextlib.contextmanager
def within(stage: str) -> Iterator[None]:
    """Reports from inside carry this name before their own."""
    outer = listener.get()
    token = listener.set(outer and (lambda task, *counts: outer(f"{stage}, {task}", *counts)))
    try:
        yield
    finally:
        listener.reset(token)


@contextlib.contextmanager
def shown(stage: str) -> Iterator[None]:
    """Keep one line up to date on a terminal or in a notebook, once the work has lasted a while.

    A thread writes it, so it goes on while JAX compiles. It can decorate a function too.
    """
    watched = "ipykernel" in sys.modules or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
    if listener.get() is not None or not watched:
        yield
        return
    started = time.monotonic()
    ended = threading.Event()
    latest = stage

    def listen(task: str, done: int, total: int) -> None:
        nonlocal latest
        latest = f"{task}: {done:,} of {total:,}" if done and total else task

    def write() -> None:
        width = 0
        while not ended.wait(REFRESH if width else PATIENCE):
            line = f"{latest} ({time.monotonic() - started:.0f} s)"
            line = line[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)
            width = len(line)
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)

    writer = threading.Thread(target=write, daemon=True)
    token = listener.set(listen)
    writer.start()
    try:
        yield
    finally:
        listener.reset(token)
        ended.set()
        writer.join()
