"""Wall time, split into what JAX spent compiling and the rest."""

import functools
import itertools
import threading
import time
from typing import Self

import jax

_spans = list[tuple[float, float]]()  # in which JAX was compiling, disjoint and in order
_lock = threading.Lock()


class Stopwatch:
    """A context. Once it has ended, `compiling` and `running` add up to its length in seconds."""

    def __enter__(self) -> Self:
        _listen()
        self._start = time.time()  # the clock of JAX's reports
        return self

    def __exit__(self, *_: object) -> None:
        elapsed = time.time() - self._start
        with _lock:
            recent = itertools.takewhile(lambda span: span[1] > self._start, reversed(_spans))
            self.compiling = sum((end - max(start, self._start) for start, end in recent), 0.0)
        self.running = max(elapsed - self.compiling, 0.0)


@functools.cache
def _listen() -> None:
    jax.monitoring.register_event_time_span_listener(_note)


def _note(event: str, start_time: float, end_time: float, **_: str | int) -> None:
    """Traces nest and threads overlap, so a span swallows those that it meets."""
    if event.startswith("/jax/core/compile/"):
        with _lock:
            while _spans and _spans[-1][1] >= start_time:
                start_time = min(start_time, _spans.pop()[0])
            _spans.append((start_time, end_time))
