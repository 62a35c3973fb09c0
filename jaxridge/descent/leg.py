"""One recorded stretch of training. Legs join end to end, and side by side for several targets."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jaxridge.descent import history
from jaxridge.descent.bridge import Method
from jaxridge.descent.driver import Runs
from jaxridge.descent.loop import Record, Setting
from jaxridge.descent.options import Options
from jaxridge.descent.task import Task
from jaxridge.numerics.arrays import Array


@dataclass(frozen=True)
class Leg:
    task: Task
    setting: Setting
    code: int
    records: Record
    lams: Array  # at each record
    evaluations: int
    tuning_steps: int
    compile_time: float

    @staticmethod
    def train(method: Method, task: Task, options: Options) -> Leg:
        runs = Runs(method, [task], record=True)
        code, evaluations, setting, _, recorded = runs.train(options)
        assert recorded is not None
        new = np.diff(recorded.step[0], prepend=-1) > 0
        records = Record(*(field[0, new] for field in recorded))
        return Leg(
            task,
            Setting(*(field[0] for field in setting)),
            int(code[0]),
            records,
            np.full(new.sum(), task.lam),
            int(evaluations[0]),
            runs.total_steps - int(records.step[-1]),
            runs.compile_time,
        )

    def then(self, later: Leg) -> Leg:
        moved = later.records._replace(step=later.records.step + self.records.step[-1])
        # The later leg's first record is this one's last, at the new lam.
        pairs = zip((*self.records, self.lams), (*moved, later.lams))
        fields = [np.concatenate([first[:-1], second]) for first, second in pairs]
        keep = history.thinned(fields[0], self.task.start.size)
        return replace(
            later,
            records=Record(*(field[keep] for field in fields[:-1])),
            lams=fields[-1][keep],
            evaluations=self.evaluations + later.evaluations,
            tuning_steps=self.tuning_steps + later.tuning_steps,
            compile_time=self.compile_time + later.compile_time,
        )


def side_by_side(legs: list[Leg]) -> tuple[Record, Array]:
    """The records of all the targets at the steps of the longest leg, and lam (records, legs)."""
    steps = max((leg.records.step for leg in legs), key=lambda step: step[-1])
    places = [np.searchsorted(leg.records.step, steps, "right") - 1 for leg in legs]
    _, losses, slopes, thetas = zip(
        *([field[place] for field in leg.records] for leg, place in zip(legs, places))
    )
    records = Record(steps, sum(losses), np.hypot.reduce(slopes), np.concatenate(thetas, axis=-1))
    return records, np.stack([leg.lams[place] for leg, place in zip(legs, places)], axis=1)
