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
    on_host,
    rough_norms,
    sums,
)
from jaxridge.numerics.triangular import pivoted_qr, solve_upper
from jaxridge.problem.data.null import Null

ROUNDINGS = 3  # that an input may have been through, as in a change of unit
ARITHMETIC = 0.75  # of one column's `tolerance`: what QR leaves of an exact dependency
SIGNIFICANT = 25  # an F statistic that chance gives about once in a million times
MUCH = 0.25  # of the residual: more than rounding errors that go with a few values explain
VISIBLE = 1e-2  # of y's spread: an effect that a user would miss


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
        return xp.where(xp.abs(C) * rough_norms(self.triangle)[:, None] > 1, C, 0)

    def null(self, among: Array | None = None) -> Null:
        """For a square R: the dependencies, or those of the pivots that are `among` some."""
        xp = namespace(self.R)
        identity = xp.eye(len(self.R), dtype=self.R.dtype)
        dropped = ~self.independent if among is None else among
        C = xp.where(dropped[None], self.coefficients(), 0)
        V = xp.where(dropped[None], identity, 0) - C
        # V holds regression coefficients, so a misfit moves them by the rows of R⁻¹.
        misfit = rough_norms(self.R @ V) + epsilon(V) * (rough_norms(self.R) @ abs(V))
        sensitivity = rough_norms(solve_upper(self.triangle, identity).T)
        error = xp.where(C == 0, 0, xp.outer(sensitivity, misfit))
        back = xp.argsort(self.order)
        listed = self.order[dropped] if on_host(V) else xp.arange(len(V), dtype=np.int32)
        units = self.noise[listed][None] / self.noise[:, None]
        return Null(V[back][:, back[listed]] * units, listed, error[back][:, back[listed]] * units)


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
    failed = ~(large & (rough_norms(inverse) < 1))
    return RankRevealingQR(Q, R, order, noise, xp.cumsum(failed) == 0)


class Evidence(NamedTuple):
    """What is known of the rows behind a factor."""

    n_rows: Scalar = 0.0  # 0, unless their inputs are coarse enough to hide a real direction
    summed: Scalar = 0.0  # the relative error with which they were summed
    monomials: bool = False  # which are rounded again, and so can lose what the inputs hold


NO_EVIDENCE = Evidence()


class Dependencies(NamedTuple):
    null: Null
    noise: Array  # the length of the errors that are left in each column
    doubtful: Array  # whether directions were kept that may be noise


def dependencies(
    A: Array, z: Array, c: Array, noise: Array | None, evidence: Evidence
) -> Dependencies:
    """For the error ‖Aθ − z‖² + c: the rule for rank, where the rows cannot be read again.

    A direction is surely noise if the rounding of its own terms explains it, and it explains none
    of the targets z. If any is not, all of them stay, and the inputs' rounding counts as an error.
    """
    xp = namespace(A)
    A, z = not_wide(A), not_wide(z, A.shape[1])
    lengths = norms(A)
    noise = 0 * lengths if noise is None else noise
    summed = evidence.summed * lengths
    qr = reveal(A, xp.maximum(noise, summed))
    dependent = ~qr.independent
    residual = rough_norms(xp.where(dependent[:, None], qr.R, 0))
    own = (noise / qr.noise)[qr.order] * float(not evidence.monomials)
    arithmetic = ARITHMETIC * tolerance(A[:, :1]) * rough_norms(qr.R)
    rounding, arithmetic = (
        xp.hypot(each, rough_norms(each[:, None] * qr.coefficients()))
        for each in (xp.maximum(own, arithmetic), arithmetic)
    )
    pivots = abs(xp.diag(qr.R))
    squares = (qr.Q.T @ z) ** 2
    total, fitted = sums(squares, xp.where(qr.independent[:, None], squares, 0))
    spare = evidence.n_rows - len(squares) - 1
    real = is_measurement(squares, pivots / nonzero(rounding), total + c, total + c - fitted, spare)
    doubtful = (dependent & ((residual > rounding) | (real & (pivots > arithmetic)))).any()
    null = qr.null(dependent & ~doubtful)
    changes = xp.where(dependent, residual, 0)[xp.argsort(qr.order)] * qr.noise
    left = xp.where(doubtful, xp.maximum(noise, changes), changes)
    return Dependencies(null, summed + left, doubtful)


def is_measurement(
    explained: Array, length: Array, total: Array, left: Array, spare: Scalar
) -> Array:
    """Which directions within the noise are real all the same, since they explain some target.

    Rounding errors go with the values, so where those repeat they explain a little of anything.

    Args:
        explained: The mean square that each direction explains of each target.
        length: Of each direction, relative to its noise.
        total: The mean square of each target.
        left: What the other directions leave of that.
        spare: The degrees of freedom of what is left.
    """
    rest = left[None] - explained
    significant = (explained * spare > SIGNIFICANT * rest) & (spare > 0)
    unlike_rounding = (length[:, None] > 1 / ROUNDINGS) | (explained > MUCH * rest)
    visible = explained > VISIBLE**2 * total[None]
    return namespace(rest).any(significant & unlike_rounding & visible, axis=1)


def is_plainly_full(A: Array, noise: Array | None, evidence: Evidence) -> Array:
    """Whether `reveal` would drop nothing. It takes no pivoting, if A is a triangle or is tall."""
    xp = namespace(A)
    lengths = norms(A)
    unit = xp.maximum(
        xp.maximum(evidence.summed, tolerance(A)) * lengths, 0 if noise is None else noise
    )
    R = xp.linalg.qr(A, mode="r") if len(A) > len(unit) else A
    R = R / nonzero(unit)[None]
    large = abs(xp.diag(R)) > 1  # as in `reveal`
    inverse = solve_upper(_leading(R, large), xp.eye(len(R), dtype=R.dtype))
    return (inverse**2).sum() < 1


def not_wide(A: Array, columns: int | None = None) -> Array:
    """With rows of zeros, up to as many as it has columns, or as these."""
    missing = (columns or A.shape[1]) - len(A)
    return namespace(A).pad(A, [(0, missing), (0, 0)]) if missing > 0 else A


def _leading(R: Array, chosen: Array) -> Array:
    xp = namespace(R)
    return xp.where(chosen[:, None] & chosen[None], R[:, : len(R)], xp.eye(len(R), dtype=R.dtype))
