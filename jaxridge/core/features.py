"""Polynomial features, in the order and with the names of scikit-learn's PolynomialFeatures."""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxridge.core import checks
from jaxridge.core.arrays import Array, namespace
from jaxridge.core.double import Double, power_of_two
from jaxridge.core.model import Model


def expand(X: Array, model: Model) -> Array:
    """All monomials of the inputs up to the degree, then the passthrough inputs as they are."""
    if model.degree == 1:
        return X
    count = model.n_features(X.shape[1])
    checks.fits_in_memory(
        len(X) * count, f"Degree {model.degree}, with {count:,} features,", "Lower the degree."
    )
    return namespace(X).concatenate(_monomials(X, X.shape[1], model), axis=1)


def expand_exactly(X: Array, model: Model) -> Double:
    """`expand` to 32 digits. Rounded monomials alone would cap NIST's Filip at 7.6 digits."""
    return Double.join(_monomials(Double.of(X), X.shape[1], model), axis=1)


def predict_exactly(X: Array, model: Model, w: Double, intercept: Double) -> Array:
    """Far from 0 the terms of a polynomial cancel, so they are summed to 32 digits."""
    scale = power_of_two(abs(w.high).max(axis=1))
    return (expand_exactly(X, model).scaled(scale) @ w.scaled(1 / scale[:, None]) + intercept).high


def feature_names(inputs: Sequence[str], model: Model) -> list[str]:
    count = len(inputs) - model.passthrough
    products = [
        " ".join(inputs[i] if k == 1 else f"{inputs[i]}^{k}" for i, k in Counter(factors).items())
        for degree in range(2, model.degree + 1)
        for factors in itertools.combinations_with_replacement(range(count), degree)
    ]
    return [*inputs[:count], *products, *inputs[count:]]


def one_hot_names(categories: dict[str, list[str]]) -> list[str]:
    return [f"{name}={level}" for name, levels in categories.items() for level in levels]


def _monomials(X: Array, n_inputs: int, model: Model) -> list[Array]:
    count = n_inputs - model.passthrough
    by_degree = [X[:, :count]]
    for inputs, parents in _recipe(count, model.degree):
        by_degree.append(X[:, inputs] * by_degree[-1][:, parents])
    return [*by_degree, X[:, count:]]


@functools.lru_cache(maxsize=16)
def _recipe(count: int, degree: int) -> list[tuple[Array, Array]]:
    """For each degree above 1: which input times which monomial of the degree below."""
    first, steps = np.arange(count), []
    for _ in range(degree - 1 if count else 0):
        parents = [np.flatnonzero(first >= i) for i in range(count)]
        first = np.repeat(np.arange(count), [len(group) for group in parents])
        # JAX remembers an array's conversion, and only int32 is the same with x64 on and off.
        steps.append((first.astype(np.int32), np.concatenate(parents).astype(np.int32)))
    return steps
