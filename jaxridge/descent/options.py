"""The training options. They mean the same wherever they are accepted."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxridge.model.options import MODEL_OPTIONS, Model
from jaxridge.support import checks

PRECONDITIONERS = ("none", "diagonal", "whiten")


@dataclass(frozen=True)
class Options:
    learning_rate: Any = "auto"  # or a number, or an optax schedule
    precondition: str = "diagonal"
    steps: int | None = None  # None sets the budget from the condition number
    tol: Any = 1e-6
    batch_size: int | None = None
    random_state: Any = None

    @staticmethod
    def of(**given: Any) -> Options:
        """Options from a user's keyword arguments, checked."""
        options = Options(**given)
        checks.known("preconditioner", [options.precondition], PRECONDITIONERS)
        rate, seed = options.learning_rate, options.random_state
        if not (options.automatic or callable(rate) or checks.traced(rate)):
            rate = checks.number('learning_rate, unless it is "auto",', rate, positive=True)
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        if not checks.traced(seed):
            seed = checks.integer("random_state", 0 if seed is None else seed, minimum=0) % 2**32
        sizes: dict[str, Any] = {
            name: checks.integer(name, value, minimum=minimum)
            for name, minimum in [("steps", 0), ("batch_size", 1)]
            if (value := getattr(options, name)) is not None
        }
        if sizes.get("steps", 0) >= 2**31:
            raise ValueError(f"steps must be below 2**31, not {options.steps}.")
        tol = options.tol if checks.traced(options.tol) else checks.number("tol", options.tol)
        return dataclasses.replace(options, learning_rate=rate, random_state=seed, tol=tol, **sizes)

    @property
    def automatic(self) -> bool:
        return isinstance(self.learning_rate, str) and self.learning_rate == "auto"


TRAINING_OPTIONS = tuple(field.name for field in dataclasses.fields(Options))


def split(options: dict[str, Any]) -> tuple[Model, Options]:
    """A user's keyword arguments, sorted into model options and training options."""
    checks.known("option", options, MODEL_OPTIONS + TRAINING_OPTIONS, TypeError)
    model = Model.of(**{k: v for k, v in options.items() if k in MODEL_OPTIONS})
    return model, Options.of(**{k: v for k, v in options.items() if k in TRAINING_OPTIONS})
