"""Long loops report how far they are. Nobody listens unless the command line does."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)


def report(task: str, done: int, total: int) -> None:
    if (listen := listener.get()) is not None:
        listen(task, done, total)
