"""Long loops report how far they are. Nobody listens unless the command line does."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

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
