"""The model options: everything that defines the objective, apart from lam."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxridge.model.features import Features
from jaxridge.numerics.arrays import STATIC, Array
from jaxridge.support import checks


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    degree: int = field(default=1, metadata=STATIC)
    standardize: bool = field(default=False, metadata=STATIC)
    fit_intercept: bool = field(default=True, metadata=STATIC)
    penalize_intercept: bool = field(default=False, metadata=STATIC)
    penalty_factor: Array | None = None
    passthrough: int = field(default=0, metadata=STATIC)
    # Not an option: where penalty_factor is 0, kept apart because shapes depend on it.
    free: tuple[int, ...] = field(default=(), metadata=STATIC)

    @staticmethod
    def of(**options: Any) -> Model:
        """A model from a user's keyword arguments, checked."""
        checks.known("option", options, MODEL_OPTIONS, TypeError)
        model = Model(**options)
        flags = {
            name: checks.flag(name, getattr(model, name))
            for name in ("standardize", "fit_intercept", "penalize_intercept")
        }
        if model.penalize_intercept and not model.fit_intercept:
            raise ValueError("penalize_intercept=True needs an intercept, but fit_intercept=False.")
        factor, free = model.penalty_factor, Model.free
        if factor is not None and not checks.traced(factor):
            factor = checks.numbers("penalty_factor", factor)
            free = tuple(np.flatnonzero(factor == 0).tolist())
        return Model(
            degree=checks.integer("degree", model.degree, minimum=1),
            passthrough=checks.integer("passthrough", model.passthrough, minimum=0),
            penalty_factor=factor,
            free=free,
            **flags,
        )

    @property
    def features(self) -> Features:
        """Of an array of numbers. A table's `Layout` adds its categories."""
        return Features(self.degree, self.passthrough)


MODEL_OPTIONS = tuple(f.name for f in dataclasses.fields(Model) if f.name != "free")
