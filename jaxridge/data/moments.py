"""Products of a block of rows. Categories are never expanded, nor thin sparse rows filled."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from jaxridge.data.design import with_columns
from jaxridge.data.rows import Rows, block_rows
from jaxridge.model.features import Features
from jaxridge.numerics.arrays import Array, namespace, on_host

THIN = 0.05  # the share of stored entries below which a sparse product beats BLAS
THIN_ENTRIES = 2**17  # to a block
DEVICE_CELLS = 2**26  # a device wants few, large blocks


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
        if origin is not None and origin.any():
            X = X - origin[None, : X.shape[1]]
        codes = np.asarray(rows.X[:, first:].T, np.intp, order="C") + 1 if levels else np.zeros(0)
        return Block(X, codes, levels, rows.weight)

    def times(self, W: Array) -> Array:
        """F·W."""
        a = self.numbers.shape[1]
        product = self.numbers @ W[:a]
        return product + self.one_hot @ W[a:] if self.levels else product

    def cross(self, Y: Array) -> Array:
        """FᵀSY."""
        Y = self.weighted(Y)
        product = self.numbers.T @ Y
        return np.vstack([product, self.one_hot.T @ Y]) if self.levels else product

    def gram(self) -> Array:
        """FᵀSF."""
        X = self.numbers
        if self.weight is not None:
            X = X * namespace(X).sqrt(self.weight)[:, None]
        if not self.levels:
            return X.T @ X
        edges = np.cumsum([0, X.shape[1], *self.levels])
        numbers, *spans = itertools.starmap(slice, itertools.pairwise(edges))
        gram = np.zeros((edges[-1], edges[-1]))
        gram[numbers, numbers] = X.T @ X
        gram[numbers.stop :, numbers] = self.one_hot.T @ self.weighted(self.numbers)
        gram[numbers, numbers.stop :] = gram[numbers.stop :, numbers].T
        for i, (codes, k) in enumerate(zip(self.codes, self.levels)):
            np.fill_diagonal(gram[spans[i], spans[i]], np.bincount(codes, self.weight, k + 1)[1:])
            for others, m, span in zip(self.codes[:i], self.levels, spans):
                table = np.bincount(codes * (m + 1) + others, self.weight, (k + 1) * (m + 1))
                gram[spans[i], span] = table.reshape(k + 1, m + 1)[1:, 1:]
                gram[span, spans[i]] = gram[spans[i], span].T
        return gram

    def weighted(self, Y: Array) -> Array:
        return Y if self.weight is None else Y * self.weight[:, None]

    @cached_property
    def one_hot(self) -> sparse.csr_array:
        starts = np.cumsum([0, *self.levels[:-1]])[:, None]
        columns = (np.maximum(self.codes - 1, 0) + starts).T.ravel()
        ends = np.arange(0, columns.size + 1, len(self.levels))
        values = (self.codes > 0).T.astype(float).ravel()
        return sparse.csr_array((values, columns, ends), (len(ends) - 1, sum(self.levels)))


@dataclass(frozen=True)
class SparseBlock:
    """The same products for F = X − 1·restᵀ, which would be dense if it were formed."""

    X: sparse.csr_array
    rest: np.ndarray
    weight: np.ndarray | None

    @staticmethod
    def of(rows: Rows, origin: np.ndarray | None) -> SparseBlock:
        X, weight = sparse.csr_array(rows.X, dtype=float), rows.weight
        rest = np.zeros(X.shape[1]) if origin is None else origin.copy()
        if rest.any():  # it can cancel digits only in columns that are mostly full
            s = np.ones(rows.n_rows) if weight is None else weight
            stored = np.bincount(X.indices, np.repeat(s, np.diff(X.indptr)), X.shape[1])
            if len(full := np.flatnonzero(2 * stored > s.sum())):
                X, rest[full] = with_columns(X, full, X[:, full].toarray() - rest[full]), 0
        return SparseBlock(X, rest, weight)

    @property
    def numbers(self) -> np.ndarray:
        return self.X.toarray() - self.rest

    def times(self, W: np.ndarray) -> np.ndarray:
        product = self.X @ W
        return product - self.rest @ W if self.rest.any() else product

    def cross(self, Y: np.ndarray) -> np.ndarray:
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

    weighted = Block.weighted


def _thin(rows: Rows, features: Features) -> bool:
    X = rows.X
    return sparse.issparse(X) and features.degree == 1 and X.nnz < THIN * X.shape[0] * X.shape[1]


def block_size(rows: Rows, features: Features) -> int:
    """With categories, enough rows to outweigh the table of counts that each block makes."""
    p = features.count(rows.X.shape[1])
    if not on_host(rows.X):
        return block_rows(p, DEVICE_CELLS)
    if _thin(rows, features):
        return max(THIN_ENTRIES, p * p) // (rows.X.nnz // rows.n_rows + 2)
    stored = p - sum(features.levels) + 3 * len(features.levels)
    return max(block_rows(stored), p * p // stored if features.levels else 0)
