"""Products with a block of rows. Categories are never expanded, nor thin sparse rows filled."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from jaxridge.numerics.arrays import Array, is_traced, namespace, on_host
from jaxridge.numerics.double import Double
from jaxridge.numerics.gram import symmetric_product
from jaxridge.numerics.placement import kernel
from jaxridge.problem.data.rows import Rows, block_rows
from jaxridge.problem.model.features import Features
from jaxridge.problem.sparse.design import moved

THIN = 0.05  # the share of stored entries below which a sparse product beats BLAS
THIN_ENTRIES = 2**17  # to a block
LEVEL_CELLS = 2**19  # in a block with categories: enough to outweigh its tables of counts
NEAR = 3  # deviations from 0, up to which an offset cancels no more than a digit


def split_mean(mean: Double, deviation: Array, features: Features) -> tuple[np.ndarray, np.ndarray]:
    """A `Block`'s origin and rest. Columns that lie near 0 are neither copied nor filled."""
    is_far = abs(mean.high) > NEAR * deviation
    is_far[len(is_far) - sum(features.levels) :] = False
    origin = mean.high * is_far
    return origin, (mean - origin).high


@dataclass(frozen=True)
class Block:
    """The features of some rows, less a mean: F = [numbers | one_hot] − 1·restᵀ."""

    numbers: Array | sparse.csr_array
    one_hot: sparse.csr_array | None
    rest: np.ndarray | None
    weight: Array | None

    @staticmethod
    def of(
        rows: Rows,
        features: Features,
        origin: np.ndarray | None = None,
        rest: np.ndarray | None = None,
    ) -> Block:
        """`origin` is taken from the numbers themselves, and `rest` only from products."""
        X = rows.X
        one_hot = None
        if features.levels and on_host(X):
            one_hot = features.one_hot(X)
            X = X[:, : -len(features.levels)]
            features = replace(features, levels=())
        X = sparse.csr_array(X, dtype=float) if _thin(rows, features) else features.expand(X)
        if origin is not None and (is_traced(origin) or origin.any()):
            X = moved(X, origin) if sparse.issparse(X) else X - origin[None, : X.shape[1]]
        return Block(X, one_hot, rest, rows.weight)

    def times(self, W: Array) -> Array:
        """F·W."""
        start = self.numbers.shape[1]
        product = self.numbers @ W[:start]
        if self.one_hot is not None:
            product += self.one_hot @ W[start:]
        if self.rest is not None:
            product -= self.rest[None] @ W
        return product

    def cross(self, Y: Array) -> Array:
        """FᵀSY."""
        Y = self.weighted(Y)
        product = self.numbers.T @ Y
        if self.one_hot is not None:
            product = np.vstack([product, self.one_hot.T @ Y])
        return product if self.rest is None else product - np.outer(self.rest, Y.sum(axis=0))

    def gram(self) -> list[Array]:
        """XᵀSX of the numbers, and with levels also DᵀSX and the sparse DᵀSD. It has no `rest`."""
        X = self.numbers
        D = self.one_hot
        if self.weight is not None:
            X = X * namespace(X).sqrt(self.weight)[:, None]
        XX = dense(X.T @ X) if on_host(X) else symmetric_product(X, np.ones(()))
        if D is None:
            return [XX]
        return [XX, D.T @ self.weighted(self.numbers), sparse.csr_array(D.T @ self.weighted(D))]

    def weighted(self, Y: Array) -> Array:
        return Y if self.weight is None else Y * self.weight[:, None]


@kernel
def moments(rows: Rows, origin: np.ndarray, y_origin: Array, *, features: Features) -> list[Array]:
    """With Y = [targets | 1]: the weighted sums of Y and of its squares, FᵀSY, and the `gram`."""
    xp = namespace(rows.X)
    block = Block.of(rows, features, origin)
    Y = xp.hstack([rows.Y - y_origin[None], xp.ones((rows.n_rows, 1))])
    SY = block.weighted(Y)
    return [SY[:, -1] @ Y, xp.einsum("ij,ij->j", SY, Y), block.cross(Y), *block.gram()]


def whole_gram(XX: Array, *with_levels: Array) -> Array:
    """FᵀSF as one matrix, from its parts."""
    if not with_levels:
        return XX
    DX, DD = with_levels
    return np.block([[XX, DX.T], [DX, dense(DD)]])


def dense(M: Array | sparse.sparray) -> np.ndarray:
    return M.toarray() if sparse.issparse(M) else M  # type: ignore[union-attr, return-value]


def block_size(rows: Rows, features: Features) -> int:
    p = features.count(rows.X.shape[1])
    if _thin(rows, features):
        return max(THIN_ENTRIES, p * p) // (rows.X.size // rows.n_rows + 2)
    if features.levels and on_host(rows.X):
        width = p - sum(features.levels) + len(features.levels) + rows.Y.shape[1]
        return block_rows(width, LEVEL_CELLS)
    return rows.block_size(p)


def _thin(rows: Rows, features: Features) -> bool:
    X = rows.X
    return sparse.issparse(X) and features.linear and X.size < THIN * X.shape[0] * X.shape[1]
