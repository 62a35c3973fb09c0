"""Sparse rows as a matrix that is known by its products.

    A = diag(√q)·(F − 1·meanᵀ),  where q is each row's share of the weight.

Subtracting the mean would fill F, so it is subtracted from the products instead.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxridge.numerics.arrays import STATIC, Array, hosted, norms, on_host
from jaxridge.numerics.gram import SMALLEST
from jaxridge.problem import rank
from jaxridge.support import checks

OFFSET = 4  # deviations from 0. Beyond it a column is 94% full, and its products would cancel
AT_ONCE = 16  # columns to a product: enough to share the reading of F, few enough to stay in cache
SHORT_ROW = 4  # entries, as in ratings with a user and an item


class Moments(NamedTuple):
    """Of each column. Its mean is origin + shift."""

    moved: sparse.csr_array  # F − origin
    origin: np.ndarray  # 0, but for the columns that lie far from 0
    shift: np.ndarray
    deviation: np.ndarray
    uncertainty: np.ndarray  # relative to the values


def column_moments(F: sparse.csr_array, share: np.ndarray, roundoff: np.ndarray) -> Moments:
    """`roundoff` is that of each column, as the user gave its inputs."""
    shift = share @ F
    origin = np.zeros(F.shape[1])
    deviation = _deviation(F, share, shift)
    uncertainty = rank.ROUNDINGS * roundoff
    if len(tiny := np.flatnonzero((deviation < SMALLEST) & (abs(shift) < SMALLEST))):
        deviation[tiny] = SMALLEST * _deviation(
            F[:, tiny] / SMALLEST, share, shift[tiny] / SMALLEST
        )
    if len(far := np.flatnonzero(abs(shift) > OFFSET * deviation)):
        checks.fits_in_memory(4 * len(share) * len(far), "Centring X", "Use more even weights.")
        values = F[:, far].toarray()
        origin[far] = values[share.argmax()]  # a real row, so that a constant becomes exactly 0
        apart = values - origin[far]
        uncertainty[far] = rank.uncertainty(values, roundoff[far])
        # In a narrow dtype, values that are several roundings apart may be timestamps.
        slack = np.minimum(uncertainty[far], np.maximum(roundoff[far], rank.tolerance(values)))
        apart[:, rank.is_constant(values, slack)] = 0
        shift[far] = share @ apart
        deviation[far] = norms(np.sqrt(share)[:, None] * (apart - shift[far]))
        F = _with_columns(F, far, apart)
    return Moments(F, origin, shift, deviation, uncertainty)


def _deviation(F: sparse.csr_array, share: np.ndarray, mean: np.ndarray) -> np.ndarray:
    squares = sparse.csr_array((F.data**2, F.indices, F.indptr), F.shape)
    return np.sqrt(abs(share @ squares - mean**2))


def moved(F: sparse.csr_array, origin: Array) -> sparse.csr_array:
    """F less an origin that is 0 in most columns."""
    far = np.flatnonzero(origin)
    return _with_columns(F, far, F[:, far].toarray() - origin[far]) if len(far) else F


def _with_columns(F: sparse.csr_array, index: np.ndarray, values: np.ndarray) -> sparse.csr_array:
    """A copy of F, with other values in these columns."""
    place = sparse.eye_array(F.shape[1], format="csr")[index]
    return F - F[:, index] @ place + sparse.csr_array(values) @ place


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Entries:
    """A CSR matrix as JAX reads it: a product is a gather and a sum, which it can differentiate."""

    values: Array
    rows: Array
    columns: Array
    ends: Array
    shape: tuple[int, int] = field(metadata=STATIC)
    width: int = field(metadata=STATIC)  # the most entries in a row

    @staticmethod
    def of(F: sparse.csr_array) -> Entries:
        counts = np.diff(F.indptr)
        rows = np.repeat(np.arange(len(counts), dtype=F.indices.dtype), counts)
        return Entries(F.data, rows, F.indices, F.indptr, F.shape, int(counts.max()))

    def __matmul__(self, theta: Array) -> Array:
        terms = self.values[:, None] * jnp.asarray(theta)[self.columns]
        return jax.ops.segment_sum(terms, self.rows, self.shape[0], indices_are_sorted=True)

    def take(self, index: Array) -> Entries:
        """Some rows, each filled up with zeros to one width, since shapes must be fixed."""
        ends = jnp.asarray(self.ends)
        count = len(index)
        places = ends[:-1][index, None] + jnp.arange(self.width)
        real = (places < ends[1:][index, None]).ravel()
        values, columns = (
            jnp.where(real, jnp.asarray(each)[places.ravel()], 0)
            for each in (self.values, self.columns)
        )
        rows = jnp.repeat(jnp.arange(count), self.width)
        ends = self.width * jnp.arange(count + 1)
        return Entries(values, rows, columns, ends, (count, self.shape[1]), self.width)


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False)
class SparseDesign:
    """SciPy multiplies NumPy arrays, several times as fast as XLA. Under JAX, F is Entries."""

    F: sparse.csr_array
    root: Array  # √q
    mean: np.ndarray
    lengths: np.ndarray  # of A's columns

    @property
    def shape(self) -> tuple[int, int]:
        return self.F.shape

    @property
    def size(self) -> int:
        """The stored entries."""
        return len(self.F.values) if isinstance(self.F, Entries) else self.F.nnz

    @property
    def T(self) -> Transposed:
        return Transposed(self)

    def __matmul__(self, theta: Array) -> Array:
        if not on_host(theta) or isinstance(self.F, Entries):
            theta = jnp.asarray(theta)
            return self.root[:, None] * (self._entries @ theta - self.mean @ theta)
        rows = self.F @ theta
        rows -= self.mean @ theta
        rows *= self.root[:, None]
        return rows

    def take(self, index: Array) -> SparseDesign:
        """Some rows, for JAX."""
        return replace(self, F=self._entries.take(index), root=jnp.asarray(self.root)[index])

    def normal(self, theta: np.ndarray) -> np.ndarray:
        """AᵀA·θ, with the least work on the rows: FᵀQF·θ − mean·(mean·θ)."""
        if self._gram is None:
            rows = self.F @ theta
            rows *= self._share
            product = self._transposed @ rows
        else:
            product = self._gram @ theta
        product -= self.mean[:, None] * (self.mean @ theta)
        return product

    def columns(self, index: np.ndarray) -> np.ndarray:
        """A[:, index], dense."""
        if len(index) == 0:
            return np.zeros((len(self.root), 0))
        return self.root[:, None] * (self.F[:, index].toarray() - self.mean[index])

    def tree_flatten(self) -> tuple[tuple[Entries, Array, Array, Array], None]:
        return (self._entries, self.root, self.mean, self.lengths), None

    @classmethod
    def tree_unflatten(cls, _: None, parts: tuple) -> SparseDesign:
        return cls(*parts)

    @cached_property
    def _entries(self) -> Entries:
        return Entries.of(self.F) if sparse.issparse(self.F) else self.F

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return self.F.T

    @cached_property
    def _share(self) -> np.ndarray:
        return hosted(self.root)[:, None] ** 2

    @cached_property
    def _gram(self) -> sparse.csr_array | None:
        """FᵀQF, if the rows are so short that it is about as sparse as F, and quicker to read."""
        counts = np.diff(self.F.indptr).astype(float)
        underflows = ((self.lengths > 0) & (self.lengths < SMALLEST)).any()
        if counts @ counts > SHORT_ROW * self.size or underflows:
            return None
        weighted = self.F.data * np.repeat(self._share, np.diff(self.F.indptr))
        return self.F.T.tocsr() @ sparse.csr_array(
            (weighted, self.F.indices, self.F.indptr), self.shape
        )


class Transposed(NamedTuple):
    A: SparseDesign

    def __matmul__(self, rows: np.ndarray) -> np.ndarray:
        A = self.A
        product = A._transposed @ (A.root[:, None] * rows)
        product -= A.mean[:, None] * (A.root @ rows)
        return product
