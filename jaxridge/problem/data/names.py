"""Options that give a value by name, turned into a value for each feature."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import jax.numpy as jnp
import numpy as np

from jaxridge.numerics.arrays import Array
from jaxridge.problem.data.rows import Layout
from jaxridge.problem.model.encoding import Encoding
from jaxridge.problem.model.options import Model
from jaxridge.support import checks, labels

T = TypeVar("T")


def resolve(model: Model, layout: Layout) -> Model:
    """The model, with its options by name or by kind resolved for these columns.

    A feature that is not named keeps a factor of 1 and a prior of 0.
    """
    if model.standardize == "numeric":
        model = replace(model, unscaled=layout.markers + sum(map(len, layout.levels)))
    if isinstance(model.prior, dict):
        model = replace(model, prior=coefficients("prior", model.prior, layout, model))
    if isinstance(model.penalty_matrix, dict):
        columns = labels.in_order("penalty_matrix", model.penalty_matrix, layout.names(model))
        model = replace(model, penalty_matrix=_side_by_side(columns))
    if not isinstance(model.penalty_factor, dict):
        return model
    factors = assigned(model.penalty_factor, layout, model, "penalty_factor")
    xp = jnp if checks.traced(model.penalty_factor) else np
    return model.with_factor(xp.array([1.0 if factor is None else factor for factor in factors]))


def array_layout(n_inputs: int, n_targets: int) -> Layout:
    """Of the pure functions, whose columns are called x0, x1, … and y0, y1, …"""
    encoding = Encoding(tuple(f"x{i}" for i in range(n_inputs)))
    targets = tuple(f"y{i}" for i in range(n_targets))
    return Layout.of(encoding, targets, named=False, flat=False)


def resolve_for_array(model: Model, n_inputs: int, n_targets: int) -> Model:
    """`resolve`, for the pure functions. It makes no names unless an option uses them."""
    options = (model.penalty_factor, model.penalty_matrix, model.prior)
    by_name = any(isinstance(option, dict) for option in options)
    return resolve(model, array_layout(n_inputs, n_targets)) if by_name else model


def coefficients(option: str, values: Mapping, layout: Layout, model: Model) -> Array:
    """From values by feature, and perhaps within that by target, to the coefficients' shape.

    A coefficient has its feature's units, so here a column's name does not stand for its powers.
    """
    columns = labels.in_order(option, values, layout.names(model), default=0.0)
    return _side_by_side([labels.by_target(option, each, layout.targets) for each in columns])


def _side_by_side(columns: list) -> Array:
    xp = jnp if checks.traced(columns) else np
    return xp.stack(xp.broadcast_arrays(*map(xp.asarray, columns)), axis=-1)


def _same(first: object, second: object) -> bool:
    return first is second or (not checks.traced((first, second)) and first == second)


def assigned(values: Mapping[str, T], layout: Layout, model: Model, option: str) -> list[T | None]:
    """The value for each feature, or None.

    A column's name stands for all the features made of it: its monomials and its marker of
    missing values, or its levels. Any other feature's name stands for that one, and overrides
    its columns'.
    """
    features = layout.names(model)
    encoding = layout.encoding
    sources = [*encoding.numbers, *(encoding.numbers[j] for j in encoding.marked)]
    sources += encoding.categories
    choices = dict.fromkeys([*encoding.columns, *features])
    checks.known(f"name in {option}:", [name for name in values if name not in choices], choices)
    claims = defaultdict(list)
    plain = set(sources)
    for j, inputs in enumerate(layout.features(model).made_of(len(sources))):
        own = features[j] in values and features[j] not in plain
        for name in [features[j]] if own else {sources[i] for i in inputs} & values.keys():
            claims[j].append(name)
    for j, names in claims.items():
        if not all(_same(values[name], values[names[0]]) for name in names):
            raise ValueError(
                f"{option} gives the feature {features[j]!r} two values, through "
                f"{' and '.join(map(repr, sorted(names)))}. Name that feature too."
            )
    return [values[claims[j][0]] if j in claims else None for j in range(len(features))]
