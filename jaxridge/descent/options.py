"""The training options. They mean the same wherever they are accepted."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypedDict, Unpack

import jax
import numpy as np
import optax
from jax.typing import ArrayLike as JaxLike
from numpy.typing import ArrayLike

from jaxridge.descent.schedule import Shape, checked_shape, read_decay
from jaxridge.numerics.arrays import Array, Scalar
from jaxridge.problem.data.names import coefficients
from jaxridge.problem.data.rows import Layout
from jaxridge.problem.model.options import ALL_OPTIONS, Model, ModelKeywords, finite_values
from jaxridge.problem.objective import Params
from jaxridge.support import checks, labels
from jaxridge.support.options import COUNT, TRAINING, option

MAX_BASIS = 2000  # features, beyond which a change of basis takes longer than a run
MAX_SEEDS = 100_000  # each is a run, with a history of its own


class SharedKeywords(TypedDict, total=False):
    """The training options that all the runs of a study share."""

    precondition: Literal["auto", "none", "diagonal", "orthogonal", "whiten"]
    tol: Scalar
    batch_size: int | None
    random_state: int | Array | np.random.RandomState | None
    coef_init: ArrayLike | JaxLike | Params | None
    sampling: Literal["shuffle", "iid"]


class RunKeywords(SharedKeywords, total=False):
    """The training options but for the rate and the steps, which a sweep names itself."""

    schedule: Literal["constant", "linear", "cosine", "wsd"] | Shape | None
    average: bool | int


class TrainingKeywords(RunKeywords, total=False):
    """The training options, as a user passes them. docs/api.md explains each."""

    learning_rate: Scalar | str | optax.Schedule
    steps: int | None


class FitKeywords(ModelKeywords, TrainingKeywords, total=False):
    """The model options and the training options."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Options:
    """The training options, checked, with their defaults."""

    learning_rate: Scalar | str | optax.Schedule = option("learning_rate")
    precondition: str = option("precondition")
    steps: int | None = option("steps")
    tol: Scalar = option("tol", static=False)
    batch_size: int | None = option("batch_size")
    random_state: int | Array | None = option("random_state", static=False)
    coef_init: Params | None = option("coef_init", static=False)
    sampling: str = option("sampling")
    average: int = option("average")
    schedule: str | Shape | None = option("schedule")

    @staticmethod
    def of(**given: Unpack[TrainingKeywords]) -> Options:
        checks.known("option", given, TRAINING_OPTIONS, TypeError)
        checked: dict = dict(given)
        for name, value in given.items():
            if name == "coef_init" or not checks.traced(value):
                checked[name] = _STRUCTURED.get(name, checks.option)(name, value)
        options = Options(random_state=checked.pop("random_state", 0), **checked)
        rate = options.learning_rate
        if options.schedule and not options.automatic and (callable(rate) or isinstance(rate, str)):
            raise ValueError(
                "This learning_rate is a schedule already, so it excludes schedule=. To use "
                'that, give the peak rate as a number, or "auto".'
            )
        return options

    @property
    def automatic(self) -> bool:
        return isinstance(self.learning_rate, str) and self.learning_rate == "auto"

    @property
    def has_functions(self) -> bool:
        """Then they cannot be saved."""
        return callable(self.learning_rate) or callable(self.schedule)

    def resolved(self, layout: Layout, model: Model, *, dense: bool = True) -> Options:
        """For these columns: with a preconditioner, and any labels of `coef_init` put in order."""
        kind = self.precondition
        if kind == "auto":
            p = layout.features(model).count(len(layout.inputs))
            kind = "orthogonal" if dense and model.degree > 1 and p <= MAX_BASIS else "diagonal"
        if self.coef_init is None:
            return replace(self, precondition=kind)
        coef, intercept = self.coef_init
        if isinstance(coef, dict):
            coef = coefficients("coef_init", coef, layout, model)
        if isinstance(intercept, dict):
            intercept = np.array(labels.by_target("coef_init", intercept, layout.targets))
        return replace(self, precondition=kind, coef_init=Params(coef, intercept))

    def keywords(self) -> dict[str, object]:
        """As a user would pass them. Those that format 1 of a saved model lacks, only if set."""
        later = ("coef_init", "sampling", "average", "schedule")
        values = vars(self) | {"coef_init": self.coef_init and self.coef_init._asdict()}
        return {k: v for k, v in values.items() if k not in later or v != getattr(Options, k)}


def checked_seeds(seeds: Iterable[int] | None) -> list[int] | None:
    if seeds is None:
        return None
    given = list(itertools.islice(seeds, MAX_SEEDS + 1)) if isinstance(seeds, Iterable) else [seeds]
    if not given:
        raise ValueError("seeds is empty: give at least one, as in range(5).")
    if len(given) > MAX_SEEDS:
        raise checks.TooLargeError(f"A study takes at most {MAX_SEEDS:,} seeds. Use fewer.")
    return [checks.integer("A seed", seed, minimum=0) % 2**32 for seed in given]


def split(given: Mapping) -> tuple[Model, Options]:
    """A user's keyword arguments, sorted into model options and training options."""
    checks.known("option", given, ALL_OPTIONS + TRAINING_OPTIONS, TypeError)
    model = Model.of(**{k: v for k, v in given.items() if k in ALL_OPTIONS})
    return model, Options.of(**{k: v for k, v in given.items() if k in TRAINING_OPTIONS})


def _rate(name: str, value: object) -> object:
    if isinstance(value, str) and value != "auto":
        read_decay(value)
    given = isinstance(value, str) or callable(value)
    return value if given else checks.number(name, value, positive=True)


def _average(name: str, value: object) -> object:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    return value if value is None else checks.count(name, value, COUNT)


def _seed(name: str, value: object) -> int:
    if isinstance(value, np.random.RandomState):
        return value.randint(2**31)
    return checks.integer(name, 0 if value is None else value, minimum=0) % 2**32


def _start(name: str, value: object) -> Params | None:
    """Coefficients alone, or with an intercept: as `Params` or a dict."""
    if value is None:
        return None
    if isinstance(value, Mapping) and value.keys() == set(Params._fields):
        value = Params(**value)
    start: tuple = value if isinstance(value, Params) else (value, 0.0)
    if any(part is None for part in start):
        raise ValueError(f"{name} must hold finite numbers, shaped as the coefficients are.")
    return Params._make(finite_values(name, part) for part in start)


_STRUCTURED: dict[str, Callable[[str, object], object]] = {
    "learning_rate": _rate,
    "schedule": checked_shape,
    "random_state": _seed,
    "coef_init": _start,
    "average": _average,
}
TRAINING_OPTIONS = tuple(TRAINING)
