"""Options that give a value by name, turned into a value for each feature."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import jax.numpy as jnp
import numpy as np

from jaxridge.problem.data.rows import Layout
from jaxridge.problem.model.encoding import Encoding
from jaxridge.problem.model.options import Model
from jaxridge.support import checks
from jaxridge.support.status import DataWarning, warn
from jaxridge.support.words import listing

T = TypeVar("T")


def resolve(model: Model, layout: Layout) -> Model:
    """The model, with its options by name or by kind resolved for these columns.

    A feature that `penalty_factor` does not name keeps a factor of 1.
    """
    if model.labels:
        check_order(model.labels, layout, model)
        model = replace(model, labels=())  # so that the warning comes once
    if model.standardize == "numeric":
        model = replace(model, unscaled=layout.markers + sum(map(len, layout.levels)))
    if not isinstance(model.penalty_factor, dict):
        return model
    factors = assigned(model.penalty_factor, layout, model, "penalty_factor")
    xp = jnp if checks.traced(model.penalty_factor) else np
    return model.with_factor(xp.array([1.0 if factor is None else factor for factor in factors]))


def resolve_for_array(model: Model, n_inputs: int) -> Model:
    """`resolve`, for the pure functions, whose columns are called x0, x1, …"""
    if not isinstance(model.penalty_factor, dict):
        return model
    encoding = Encoding(tuple(f"x{i}" for i in range(n_inputs)))
    return resolve(model, Layout.of(encoding, ("y",), named=False, flat=True))


def check_order(labels: checks.Labels, layout: Layout, model: Model) -> None:
    """A series is read by position, as y is, whatever its index says."""
    for option, given in labels:
        if list(given) != (names := layout.names(model)) and set(given) == set(names):
            warn(
                f"The labels of {option} are the features in another order, and it is read by "
                f"position. Put them in this one: {listing(names)}.",
                DataWarning,
            )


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
