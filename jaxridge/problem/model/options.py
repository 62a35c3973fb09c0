"""The model options: everything that defines the objective, apart from lam."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike as JaxLike
from numpy.typing import ArrayLike
from scipy import sparse

from jaxridge.numerics.arrays import STATIC, Array
from jaxridge.problem.model.features import Features
from jaxridge.support import checks, labels
from jaxridge.support.options import MODEL, option


class CommonKeywords(TypedDict, total=False):
    """The model options but for the degree, of which a path takes several."""

    standardize: bool | Literal["numeric"]
    fit_intercept: bool
    penalize_intercept: bool
    penalty_factor: ArrayLike | JaxLike | Mapping[str, float] | None
    penalty_matrix: ArrayLike | JaxLike | None
    prior: ArrayLike | JaxLike | None
    passthrough: int
    categorical: Sequence[str | int] | None
    missing: Literal["error", "impute"]
    unseen: Literal["error", "ignore"]
    solver: Literal["auto", "direct", "krylov"]


class ModelKeywords(CommonKeywords, total=False):
    """The model options, as a user passes them. docs/api.md explains each."""

    degree: int


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """The model options, checked, with their defaults."""

    degree: int = option("degree")
    standardize: bool | Literal["numeric"] = option("standardize")
    fit_intercept: bool = option("fit_intercept")
    penalize_intercept: bool = option("penalize_intercept")
    # Each of these three may be a dict by name, until `resolve` has met the columns.
    penalty_factor: Array | dict[str, float] | None = option("penalty_factor", static=False)
    penalty_matrix: Array | dict[str, Array] | None = option("penalty_matrix", static=False)
    prior: Array | dict | None = option("prior", static=False)
    passthrough: int = option("passthrough")
    categorical: tuple[str | int, ...] | None = option("categorical")
    missing: Literal["error", "impute"] = option("missing")
    unseen: Literal["error", "ignore"] = option("unseen")
    solver: Literal["auto", "direct", "krylov"] = option("solver")
    # Not an option: where penalty_factor is 0, kept apart because shapes depend on it.
    free: tuple[int, ...] = field(default=(), metadata=STATIC)
    # Nor this: how many of the last features are the markers and levels that "numeric" leaves.
    unscaled: int = field(default=0, metadata=STATIC)

    @staticmethod
    def of(**options: object) -> Model:
        """From the user's `ModelKeywords`, which may hold anything."""
        refuse_alpha(options, TypeError)
        checks.known("option", options, ALL_OPTIONS, TypeError)
        checked = {k: _STRUCTURED.get(k, checks.option)(k, v) for k, v in options.items()}
        model = Model(**checked)
        for first, second, reason in CONFLICTS:
            if model.changed(first) and model.changed(second):
                raise ValueError(reason.format(first, second))
        factor = model.penalty_factor
        return model.with_factor(factor) if isinstance(factor, np.ndarray) else model

    def with_factor(self, factor: Array) -> Model:
        free = () if checks.traced(factor) else tuple(np.flatnonzero(factor == 0).tolist())
        return replace(self, penalty_factor=factor, free=free)

    @property
    def features(self) -> Features:
        """Of an array of numbers. A table's `Layout` adds its categories."""
        if self.categorical or self.missing == "impute" or self.solver == "krylov":
            raise ValueError(
                "The pure functions take a dense array of numbers, so they cannot use "
                'categorical=, missing="impute" or solver="krylov". Use Ridge.'
            )
        return Features(self.degree, self.passthrough)

    @property
    def free_intercept(self) -> bool:
        return self.fit_intercept and not self.penalize_intercept

    def changed(self, option: str) -> bool:
        value = getattr(self, option)
        default = getattr(Model, option)
        return value is not None if default is None else value != default


def refuse_alpha(options: Container[str], error: type[Exception]) -> None:
    """scikit-learn's name for the penalty, which is on another scale."""
    for theirs, ours in [("alpha", "lam"), ("alphas", "lams")]:
        if theirs in options:
            raise error(
                f"There is no option {theirs!r}: the penalty is {ours!r}, and it is added to the "
                "mean squared error, so scikit-learn's alpha is lam times the number of rows. "
                'jaxridge.convert_lam(alpha, "sklearn", y) converts it.'
            )


def _factor(name: str, value: object) -> object:
    value = labels.as_dict(name, value)
    if isinstance(value, Mapping):
        return {
            key: each if checks.traced(each) else checks.number(f"{name}[{key!r}]", each)
            for key, each in value.items()
        }
    return value if value is None or checks.traced(value) else checks.numbers(name, value)


def finite_values(name: str, value: object, *, rows: bool = True) -> object:
    """An array, or if the value has labels, a dict of arrays. `rows` is as in `labels.as_dict`."""
    if value is None or checks.traced(value):
        return value
    if isinstance(value := labels.as_dict(name, value, rows=rows), Mapping):
        return {key: finite_values(name, each, rows=rows) for key, each in value.items()}
    if sparse.issparse(value):
        checks.fits_in_memory(
            3 * math.prod(sparse.coo_array(value).shape), f"A dense {name}", "Use penalty_factor."
        )
    array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    if jnp.issubdtype(array.dtype, jnp.floating):  # NumPy's kinds leave out bfloat16
        array = array.astype(float, copy=False)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all() or array.ndim > 2:
        raise ValueError(f"{name} must be an array of finite numbers, with at most two axes.")
    return array.astype(float, copy=not sparse.issparse(value))


def _columns(name: str, value: object) -> object:
    if value is None:
        return None
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    columns = (
        tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    )
    label = f"A column in {name}, unless it is a name,"
    return tuple(
        str(c) if isinstance(c, str) else checks.integer(label, c, minimum=0) for c in columns
    )


def _standardize(name: str, value: object) -> object:
    if isinstance(value, str) and value == "numeric":
        return "numeric"
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f'{name} must be "numeric", True or False, not {value!r}.')
    return bool(value)


_STRUCTURED: dict[str, Callable] = {
    "standardize": _standardize,
    "penalty_factor": _factor,
    "penalty_matrix": lambda name, value: finite_values(name, value, rows=False),
    "prior": finite_values,
    "categorical": _columns,
}
ALL_OPTIONS = tuple(MODEL)

_IS_ALL_OF_L = "{} is the whole penalty, so it excludes {}. Scale its columns instead."
# Pairs of options that cannot both leave their defaults.
CONFLICTS = [
    ("penalize_intercept", "fit_intercept", "{}=True needs an intercept, but {}=False."),
    ("penalty_matrix", "standardize", _IS_ALL_OF_L),
    ("penalty_matrix", "penalty_factor", _IS_ALL_OF_L),
]
