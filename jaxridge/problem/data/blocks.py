"""Products of a block of rows. Categories are never expanded, nor thin sparse rows filled."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from jaxridge.numerics.arrays import Array, is_traced, namespace, on_host
from jaxridge.numerics.gram import symmetric_product
from jaxridge.problem.data.rows import Rows, block_rows
from jaxridge.problem.model.features import Features
from jaxridge.problem.sparse.design import with_columns

THIN = 0.05  # the share of stored entries below which a sparse product beats BLAS
THIN_ENTRIES = 2**17  # to a block


@dataclass(frozen=True)
class Block:
    """Features F = [numbers | one column for each level], and the rows' weights."""

    numbers: Array
    codes: np.ndarray  # (categories, rows), from 1; 0 is a level that has no column
    levels: tuple[int, ...]
    weight: Array | None

    @staticmethod
    def of(rows: Rows, features: Features, origin: np.ndarray | None = None) -> Block | SparseBlock:
        """With `origin` taken from the numbers. It must be 0 for the levels."""
        if _thin(rows, features):
            return SparseBlock.of(rows, origin)
        levels = features.levels if on_host(rows.X) else ()
        first = rows.X.shape[1] - len(levels)
        X = replace(features, levels=()).expand(rows.X[:, :first]) if levels else None
        X = features.expand(rows.X) if X is None else X
        if origin is not None and (is_traced(origin) or origin.any()):
            X = X - origin[None, : X.shape[1]]
        codes = np.asarray(rows.X[:, first:].T, np.intp, order="C") + 1 if levels else np.zeros(0)
        return Block(X, codes, levels, rows.weight)

    def times(self, W: Array) -> Array:
        """F·W."""
        start = self.numbers.shape[1]
        product = self.numbers @ W[:start]
        if self.levels:
            product += self.one_hot @ W[start:]
        return product

    def cross(self, Y: Array) -> Array:
        """FᵀSY."""
        Y = self.weighted(Y)
        product = self.numbers.T @ Y
        return np.vstack([product, self.one_hot.T @ Y]) if self.levels else product

    def gram(self) -> Array:
        """FᵀSF. With categories it is mostly zeros, so it comes packed, for `unpack`."""
        X = self.numbers
        if self.weight is not None:
            X = X * namespace(X).sqrt(self.weight)[:, None]
        if not self.levels:
            return X.T @ X if on_host(X) else symmetric_product(X, np.ones(()))
        parts = [X.T @ X, self.one_hot.T @ self.weighted(self.numbers)]
        for i, (codes, k) in enumerate(zip(self.codes, self.levels)):
            parts.append(np.bincount(codes, self.weight, k + 1)[1:])
            for others, m in zip(self.codes[:i], self.levels):
                table = np.bincount(codes * (m + 1) + others, self.weight, (k + 1) * (m + 1))
                parts.append(table.reshape(k + 1, m + 1)[1:, 1:])
        return np.concatenate([part.ravel() for part in parts])

    def weighted(self, Y: Array) -> Array:
        return Y if self.weight is None else Y * self.weight[:, None]

    @cached_property
    def one_hot(self) -> sparse.csr_array:
        shape = self.codes.T.shape
        start = 0
        columns = np.empty(shape, np.int32)
        values = np.empty(shape)
        for i, (codes, k) in enumerate(zip(self.codes, self.levels)):
            columns[:, i] = np.maximum(codes, 1) + (start - 1)
            values[:, i] = codes > 0
            start += k
        ends = np.arange(0, columns.size + 1, len(self.levels), dtype=np.int32)
        return sparse.csr_array((values.ravel(), columns.ravel(), ends), (shape[0], start))


@dataclass(frozen=True)
class SparseBlock:
    """The same products for F = X − 1·restᵀ, which would be dense if it were formed."""

    X: sparse.csr_array
    rest: np.ndarray
    weight: Array | None

    @staticmethod
    def of(rows: Rows, origin: np.ndarray | None) -> SparseBlock:
        X = sparse.csr_array(rows.X, dtype=float)
        weight = rows.weight
        rest = np.zeros(X.shape[1]) if origin is None else origin.copy()
        if rest.any():  # it can cancel digits only in columns that are mostly full
            s = np.ones(rows.n_rows) if weight is None else weight
            stored = np.bincount(X.indices, np.repeat(s, np.diff(X.indptr)), X.shape[1])
            if len(full := np.flatnonzero(2 * stored > s.sum())):
                X = with_columns(X, full, X[:, full].toarray() - rest[full])
                rest[full] = 0
        return SparseBlock(X, rest, weight)

    @property
    def numbers(self) -> np.ndarray:
        return self.X.toarray() - self.rest

    def times(self, W: Array) -> np.ndarray:
        product = self.X @ W
        return product - self.rest @ W if self.rest.any() else product

    def cross(self, Y: Array) -> np.ndarray:
        Y = self.weighted(Y)
        return self.X.T @ Y - np.outer(self.rest, Y.sum(axis=0))

    def gram(self) -> np.ndarray:
        s = np.ones(self.X.shape[0]) if self.weight is None else self.weight
        X = self.X if self.weight is None else sparse.diags_array(np.sqrt(s)) @ self.X
        gram = (X.T @ X).toarray()
        if self.rest.any():
            half = np.outer(s @ self.X - s.sum() / 2 * self.rest, self.rest)
            gram -= half + half.T
        return gram

    def weighted(self, Y: Array) -> Array:
        return Y if self.weight is None else Y * self.weight[:, None]


def _thin(rows: Rows, features: Features) -> bool:
    X = rows.X
    return sparse.issparse(X) and features.linear and X.size < THIN * X.shape[0] * X.shape[1]


def unpack(packed: Array, p: int, levels: tuple[int, ...]) -> Array:
    """The p×p matrix, from `Block.gram` or a sum of those."""
    if packed.ndim == 2:
        return packed
    gram = np.zeros((p, p))
    start = 0
    edges = np.cumsum([0, p - sum(levels), *levels])
    numbers, *spans = itertools.starmap(slice, itertools.pairwise(edges))
    places = [gram[numbers, numbers], gram[numbers.stop :, numbers]]
    for i, span in enumerate(spans):
        places.append(np.einsum("ii->i", gram[span, span]))
        places += [gram[span, other] for other in spans[:i]]
    for place in places:
        place[...] = packed[start : (start := start + place.size)].reshape(place.shape)
    for span in spans:
        gram[: span.start, span] = gram[span, : span.start].T
    return gram


def block_size(rows: Rows, features: Features) -> int:
    """With categories, enough rows to outweigh the table of counts that each block makes."""
    p = features.count(rows.X.shape[1])
    if not on_host(rows.X):
        return rows.block_size(p)
    if _thin(rows, features):
        return max(THIN_ENTRIES, p * p) // (rows.X.size // rows.n_rows + 2)
    stored = p - sum(features.levels) + 3 * len(features.levels)
    counts = sum(k * m for k, m in itertools.combinations(features.levels, 2))
    return max(block_rows(stored), counts // stored)
