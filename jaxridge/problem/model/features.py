"""The features seam: from a row of inputs to the columns that get a coefficient.

    inputs      numbers           | passthrough | one code for each category
    features    their monomials   | as they are | one column for each level

Monomials have the order and the names of scikit-learn's PolynomialFeatures. A code is a level's
place, from 0, and −1 is a level that has no column.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy import sparse

from jaxridge.numerics.arrays import Array, namespace, nonzero
from jaxridge.numerics.double import Double, power_of_two
from jaxridge.support import checks

Columns = TypeVar("Columns", Array, Double)


@dataclass(frozen=True)
class Features:
    degree: int = 1
    passthrough: int = 0
    levels: tuple[int, ...] = ()  # how many each category has

    @property
    def linear(self) -> bool:
        """Whether each feature is an input as it stands, or a level, and so has no rounding."""
        return self.degree == 1

    def count(self, n_inputs: int) -> int:
        monomials = math.comb(self._n_raised(n_inputs) + self.degree, self.degree) - 1
        return monomials + self.passthrough + sum(self.levels)

    def names(self, inputs: Sequence[str], levels: Sequence[Sequence[str]] = ()) -> list[str]:
        count = self._n_raised(len(inputs))
        products = [
            " ".join(inputs[i] if k == 1 else f"{inputs[i]}^{k}" for i, k in Counter(m).items())
            for degree in range(2, self.degree + 1)
            for m in itertools.combinations_with_replacement(range(count), degree)
        ]
        first = count + self.passthrough
        categories = one_hot_names(dict(zip(inputs[first:], levels)))
        return [*inputs[:count], *products, *inputs[count:first], *categories]

    def made_of(self, n_inputs: int) -> list[tuple[int, ...]]:
        """For each feature, the inputs that it comes from."""
        count = self._n_raised(n_inputs)
        choose = itertools.combinations_with_replacement
        monomials = (m for k in range(1, self.degree + 1) for m in choose(range(count), k))
        others = np.repeat(range(count, n_inputs), [1] * self.passthrough + list(self.levels))
        return [*monomials, *zip(others.tolist())]

    def expand(self, X: Array) -> Array:
        """Every feature as a column. With many levels, give it a block of rows at a time."""
        X = _dense(X)
        if self.linear and not self.levels:
            return X
        count = self.count(X.shape[1])
        what = f"Degree {self.degree}, with {count:,} features,"
        checks.fits_in_memory(len(X) * count, what, "Lower the degree.")
        return namespace(X).concatenate(
            [*self._numeric(X, X.shape[1]), *self._indicators(X)], axis=1
        )

    def expand_exactly(self, X: Array) -> Double:
        """`expand` to 32 digits. Rounded monomials alone would cap NIST's Filip at 7.6 digits."""
        X = _dense(X)
        return Double.join([*self._numeric(Double.of(X), X.shape[1]), *self._indicators(X)], axis=1)

    def one_hot(self, X: Array) -> sparse.csr_array:
        """The levels' columns alone."""
        codes = np.asarray(X[:, X.shape[1] - len(self.levels) :], np.int32, order="C")
        starts = np.cumsum([0, *self.levels], dtype=np.int32)
        known = codes >= 0
        columns = (codes * known + starts[:-1]).ravel()
        ends = np.arange(0, codes.size + 1, len(self.levels), dtype=np.int32)
        return sparse.csr_array((1.0 * known.ravel(), columns, ends), (len(X), starts[-1]))

    def predict_exactly(self, X: Array, w: Double, intercept: Double) -> np.ndarray:
        """Far from 0 the terms of a polynomial cancel, so they are summed to 32 digits."""
        X = _dense(X)
        first = X.shape[1] - len(self.levels)
        F = Features(self.degree, self.passthrough).expand_exactly(X[:, :first])
        start = F.high.shape[1]
        scale = power_of_two(abs(w.high[:start]).max(axis=1))
        total = F.scaled(scale) @ w[:start].scaled(1 / scale[:, None]) + intercept
        for codes, count in zip(np.asarray(X[:, first:], np.intp).T, self.levels):
            total += w[start + codes].scaled(codes[:, None] >= 0)
            start += count
        return total.high

    def chebyshev(self, ends: Array, n_inputs: int) -> Array:
        """Each column is a product of Chebyshev polynomials, as a combination of the features.

        `ends` has the least and the greatest value of each input. The constant comes last, and a
        feature that is no monomial stands for itself.
        """
        xp = namespace(ends)
        count = self._n_raised(n_inputs)
        made_of = [*self.made_of(n_inputs), ()]
        basis = xp.ones((), ends.dtype)
        for i in range(count):
            powers = np.array([inputs.count(i) for inputs in made_of], np.int32)
            basis = basis * _chebyshev(ends[:, i], self.degree)[powers][:, powers]
        is_monomial = np.array([all(i < count for i in inputs) for inputs in made_of])
        identity = xp.eye(len(made_of), dtype=ends.dtype)
        return xp.where(is_monomial[:, None] & is_monomial[None], basis, identity)

    def _n_raised(self, n_inputs: int) -> int:
        numbers = n_inputs - len(self.levels)
        if self.passthrough > numbers:
            raise ValueError(f"passthrough={self.passthrough}, but X has {numbers} columns.")
        return numbers - self.passthrough

    def _numeric(self, X: Columns, n_inputs: int) -> list[Columns]:
        count = self._n_raised(n_inputs)
        by_degree: list[Columns] = [X[:, :count]]
        for inputs, parents in _recipe(count, self.degree):
            by_degree.append(X[:, inputs] * by_degree[-1][:, parents])
        by_degree.append(X[:, count : count + self.passthrough])
        return by_degree

    def _indicators(self, X: Array) -> list[Array]:
        codes = X[:, X.shape[1] - len(self.levels) :].T
        return [(c[:, None] == np.arange(k)).astype(X.dtype) for c, k in zip(codes, self.levels)]


def _chebyshev(ends: Array, degree: int) -> Array:
    """(powers, degrees): the coefficients of Tₖ₊₁ = 2t·Tₖ − Tₖ₋₁, where t is ±1 at the ends."""
    xp = namespace(ends)
    middle = (ends[0] + ends[1]) / 2
    identity = xp.eye(degree + 1, dtype=ends.dtype)
    times_x = xp.eye(degree + 1, k=-1, dtype=ends.dtype)
    times_t = (times_x - middle * identity) / nonzero(ends[1] - middle)
    found = [identity[0], times_t[:, 0]]
    for _ in range(degree - 1):
        found.append(2 * times_t @ found[-1] - found[-2])
    return xp.stack(found, axis=1)


def _dense(X: Array | sparse.csr_array) -> Array:
    return X.toarray() if isinstance(X, sparse.csr_array) else X


def one_hot_names(categories: Mapping[str, Sequence[str]]) -> list[str]:
    return [
        f"{name}={level}" if level else f"{name} is missing"
        for name, levels in categories.items()
        for level in levels
    ]


@functools.lru_cache(maxsize=16)
def _recipe(count: int, degree: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each degree above 1: which input times which monomial of the degree below."""
    first = np.arange(count)
    steps = []
    for _ in range(degree - 1 if count else 0):
        parents = [np.flatnonzero(first >= i) for i in range(count)]
        first = np.repeat(np.arange(count), [len(group) for group in parents])
        # JAX remembers an array's conversion, and only int32 is the same with x64 on and off.
        steps.append((first.astype(np.int32), np.concatenate(parents).astype(np.int32)))
    return steps
