"""A finished run, as NumPy callers get it."""

from __future__ import annotations

from typing import NamedTuple

from jaxridge.descent.engine import Plan
from jaxridge.descent.history import Record


class Cost(NamedTuple):
    evaluations: int = 0  # of the gradient
    time: float = 0.0  # seconds, with tuning and without compilation
    compile_time: float = 0.0
    tuning_steps: int = 0
    tuning_time: float = 0.0

    def plus(self, *others: Cost) -> Cost:
        return Cost._make(map(sum, zip(self, *others)))

    def shared(self, replicas: int) -> Cost:
        """One replica's part of the times, so that those of a study add up."""
        times = ("time", "compile_time", "tuning_time")
        return self._replace(**{name: getattr(self, name) / replicas for name in times})


class Outcome(NamedTuple):
    plan: Plan
    code: int  # the status that its own bound gave it
    records: Record
    cost: Cost
    edges: tuple[str, ...]  # the tuned settings that lie at an end of those tried
