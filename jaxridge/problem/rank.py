"""The rule for rank: a combination of columns that is no longer than its rounding errors is zero.

`uncertainty` says how large the rounding errors of the inputs are, and `reveal` applies the rule.
Both run on NumPy and on JAX. Where the rows can be read again, data/dependencies.py first finds
the exact dependencies, and measures the short combinations more precisely.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxridge.numerics.arrays import (
    Array,
    Scalar,
    epsilon,
    namespace,
    nonzero,
    norms,
    pivoted_qr,
    solve_upper,
)

ROUNDINGS = 3  # that an input may have been through, as in a change of unit


@functools.cache
def roundoff(dtype: DTypeLike) -> float:
    """The largest relative error of one rounding to this dtype. Integers are read as float64."""
    return float(jnp.finfo(dtype if jnp.issubdtype(dtype, jnp.floating) else np.float64).eps) / 2


def uncertainty(X: Array, roundoff: Scalar) -> Array:
    """The relative error of each column's values, given the `roundoff` of the dtype they came in.

    A column of whole numbers that this dtype can count is exact, so 1e15 + {0, 1} is no constant.
    The price is that measurements too large to have a fraction in their dtype pass as exact too.
    """
    xp = namespace(X)
    whole = (xp.round(X) == X) & (xp.abs(X) * roundoff <= 1)
    return xp.where(whole.all(axis=0), 0, ROUNDINGS * roundoff).astype(X.dtype)


def is_constant(X: Array, uncertainty: Array) -> Array:
    """Which columns could hold one value, rounded in several ways, as 0.3 and 0.1 + 0.2 do."""
    low = X.min(axis=0)
    high = X.max(axis=0)
    return high - low <= uncertainty * (abs(high) + abs(low))


def tolerance(A: Array) -> float:
    """A bound on the error that a QR factorisation adds to a column, relative to its length."""
    factor = 32 if A.dtype == np.float64 else 4  # float32 has few digits to spare
    return factor * epsilon(A) * max(A.shape[1], 1) ** 0.5


class RankRevealingQR(NamedTuple):
    """(A / noise)[:, order] = QR, so that in R the error of every column has a length of 1."""

    Q: Array
    R: Array
    order: Array
    noise: Array  # the length of each column's error, in A's order and units
    independent: Array  # for each row of R: whether its pivot stands above the noise

    @property
    def triangle(self) -> Array:
        """R's block for the independent columns, filled up with the identity to a fixed shape."""
        return _leading(self.R, self.independent)

    def coefficients(self) -> Array:
        """C with R ≈ triangle·C: each column as a combination of the independent ones.

        A term that is shorter than the noise is left out. That changes the column by no more than
        its own error, and keeps the term from being magnified where the columns' units differ.
        """
        xp = namespace(self.R)
        C = solve_upper(self.triangle, xp.where(self.independent[:, None], self.R, 0))
        return xp.where(xp.abs(C) * norms(self.triangle)[:, None] > 1, C, 0)

    def null_vectors(self) -> tuple[Array, Array]:
        """For a square R: V with AV ≈ 0, and the error of each entry from the QR's rounding.

        Column j of V belongs to A's column order[j], and is 0 if that one is independent.
        """
        xp = namespace(self.R)
        identity = xp.eye(len(self.R), dtype=self.R.dtype)
        C = xp.where(self.independent[None], 0, self.coefficients())
        V = xp.where(self.independent[None], 0, identity) - C
        rounding = epsilon(V) / tolerance(V) * norms(V)
        sensitivity = norms(solve_upper(self.triangle, identity).T)
        error = xp.where(C == 0, 0, xp.outer(sensitivity, rounding))
        back = xp.argsort(self.order)
        return V[back] / self.noise[:, None], error[back] / self.noise[:, None]


def reveal(A: Array, noise: Scalar = 0.0) -> RankRevealingQR:
    """Decide which of A's columns are independent, if their errors have the lengths `noise`.

    The columns are scaled to equal errors and factorised with pivoting (Stewart, "Rank
    degeneracy", 1984), so the result does not depend on their units. Column j of R⁻¹ is the
    combination of the first j columns that has a length of 1. Its errors are independent, so they
    add up to the length of that column of R⁻¹. Once that reaches 1, the combination is noise, and
    so are all the later ones, whose pivots are smaller.
    """
    xp = namespace(A)
    noise = nonzero(xp.maximum(noise, tolerance(A) * norms(A)))
    Q, R, order = pivoted_qr(A / noise[None])
    large = abs(xp.diag(R)) > 1  # which the test needs anyway, and which keeps R⁻¹ finite
    inverse = solve_upper(_leading(R, large), xp.eye(len(R), dtype=R.dtype))
    failed = ~(large & (norms(inverse) < 1))
    return RankRevealingQR(Q, R, order, noise, xp.cumsum(failed) == 0)


def _leading(R: Array, chosen: Array) -> Array:
    xp = namespace(R)
    return xp.where(chosen[:, None] & chosen[None], R[:, : len(R)], xp.eye(len(R), dtype=R.dtype))
