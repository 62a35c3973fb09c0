"""From traced rows to a problem that obeys the rule for rank.

Two kinds of rounding can pass for a direction: that of a long QR, which repeated values add up
instead of cancelling, and that of the inputs themselves. A second QR removes the first, and
`rank.reveal` drops the directions that are no longer than the second.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxridge.numerics.arrays import (
    Array,
    Scalar,
    constant,
    epsilon,
    nonzero,
    norms,
    pivoted_qr,
    solve_upper,
)
from jaxridge.problem import rank
from jaxridge.problem.data.rows import Rows
from jaxridge.problem.data.sources import MARGIN
from jaxridge.problem.data.summary import MAX_WIDE, Summary, centre
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.problem.quadratic import Problem, pose

FEW_ROWS = 32  # too few for their rounding to add up
ARITHMETIC = 3  # times eps: what the factorisations leave of a column that is exactly dependent


def input_roundoff(X: ArrayLike, rows: Rows) -> float:
    """Of the dtype that X came in, or of the one that its `rows` have now, whichever is coarser."""
    return max(rank.roundoff(getattr(X, "dtype", float)), rank.roundoff(rows.X.dtype))


def shares(rows: Rows) -> Array:
    """Each row's share of the weight. All are NaN if one is negative, or the sum overflows."""
    if rows.weight is None:
        # Without the barrier, XLA would spend minutes folding sums over a million numbers.
        return jax.lax.optimization_barrier(jnp.full(len(rows.Y), 1 / len(rows.Y), rows.Y.dtype))
    total = rows.weight.sum()
    overflows = total > 1 / jnp.finfo(total.dtype).tiny  # every share would come out as 0
    return jnp.where((rows.weight.min() < 0) | overflows, jnp.nan, rows.weight / total)


def uncertainty(F: Array, share: Array, roundoff: float, degree: int = 1) -> Array:
    """`rank.uncertainty` of each feature, in the rows that count, for monomials up to `degree`."""
    return degree * rank.uncertainty(jnp.where(share[:, None] > 0, constant(F), 0), roundoff)


def _counted(F: Array, share: Array) -> tuple[Array, Array]:
    """F as a constant, with its heaviest row in place of any of weight 0, and that row."""
    values = constant(F)
    heaviest = values[jnp.argmax(share)][None]
    return jnp.where(share[:, None] > 0, values, heaviest), heaviest


def with_constants(F: Array, share: Array, uncertainty: Array) -> Array:
    """F, with each column that is constant up to its rounding made exactly so."""
    counted, heaviest = _counted(F, share)
    return F + jnp.where(rank.is_constant(counted, uncertainty)[None], heaviest - counted, 0)


def cancellation(X: Array, share: Array, features: Features) -> Scalar:
    """The rounding of a monomial if that can hide a real direction, and otherwise 0.

    Far from 0, the part of xᵈ that lower powers leave is about (deviation / mean)ᵈ⁻¹ of its length.
    """
    if features.linear:
        return 0.0
    tolerance = rank.tolerance(X) * features.degree
    counted, _ = _counted(X[:, : X.shape[1] - features.passthrough], share)
    ratio = jnp.ptp(counted, axis=0) / nonzero(jnp.abs(counted).max(axis=0)) / MARGIN
    varies = ~rank.is_constant(counted, rank.uncertainty(counted, rank.roundoff(X.dtype)))
    cancels = jnp.any(varies & (ratio ** (features.degree - 1) < tolerance))
    return epsilon(X) * cancels.astype(X.dtype)


def missed(problem: Problem, lam: Scalar, lost: Array) -> Array:
    """θ's relative error if a real direction is as long as `lost` says for each column.

    Only the penalty then holds that direction down.
    """
    lengths, d, lam = constant((problem.lengths, problem.d, lam))
    is_feature = jnp.arange(len(d)) < problem.n_features
    return jnp.where(is_feature & (lost > 0), lost / d * (lengths / d) / lam, 0).max()


def column_noise(problem: Problem, F: Array, share: Array, uncertainty: Array) -> Array:
    """The length of the inputs' rounding errors in each of the problem's columns."""
    share = constant(share)
    # Centring takes a row's own share out of its error.
    left = share * (1 - share) if problem.centred else share
    noise = uncertainty * norms(jnp.sqrt(left)[:, None] * constant(F))
    return jnp.pad(noise, (0, int(problem.ones)))


def summarize(F: Array, Y: Array, share: Array) -> Summary:
    """The summary of constants, with an error that does not grow with the rows."""
    rough = centre(F, Y, share)
    n, p = F.shape
    if n <= max(p + 1, FEW_ROWS):
        return rough.compress()
    origin = rough.origin + rough.shift
    root = jnp.sqrt(share)[:, None]
    F = F - origin[None, :p]
    Y = Y - origin[None, p:]
    # The mean is rounded too, so a column of ones goes first and takes what is left of it.
    rows = replace(rough, R=jnp.hstack([root, root * F]), z=root * Y, reflected=False)
    R, z, c = _triangle(rows)
    shift = jnp.concatenate([share @ F, share @ Y])
    return replace(rows, origin=origin, shift=shift, R=R[1:, 1:], z=z[1:], c=c)


def _triangle(rows: Summary) -> tuple[Array, Array, Array]:
    """R, z and c by QR, twice if the first leaves a pivot that its own rounding may have made."""
    first = rows.compress()
    lengths = nonzero(norms(first.R))
    eps = epsilon(lengths)

    def again() -> tuple[Array, Array, Array]:
        # Row by row, A·P⁻¹ has columns that are either orthonormal or short, and a QR's error is
        # relative to each column.
        _, R, order = pivoted_qr(first.R / lengths[None])
        P = jnp.where(abs(jnp.diag(R))[:, None] > eps**0.5, R, jnp.eye(len(R), dtype=R.dtype))
        B = solve_upper(P, (rows.R / lengths[None])[:, order].T, transpose=True).T
        second = replace(rows, R=B).compress()
        Q, T = jnp.linalg.qr((second.R @ P)[:, jnp.argsort(order)] * lengths[None])
        return T, Q.T @ second.z, second.c

    clear = _separation(first.R) > len(rows.R) * eps + eps**0.5
    return jax.lax.cond(clear, lambda: (first.R, first.z, first.c), again)


def _separation(R: Array) -> Array:
    """The length of the shortest combination of a triangle's unit columns, to a small factor.

    An unpivoted diagonal would not show it. It is 0 or NaN if R is singular.
    """
    inverse = solve_upper(R / nonzero(norms(R))[None], jnp.eye(len(R), dtype=R.dtype))
    return 1 / norms(inverse).max()


class Dependencies(NamedTuple):
    """The rule for rank, applied to a problem's columns, whose errors have the lengths `noise`."""

    qr: rank.RankRevealingQR
    noise: Array
    misfit: Array  # the part of qr.R that must go for the dependencies to be exact

    @staticmethod
    def of(problem: Problem, noise: Array) -> "Dependencies":
        qr = rank.reveal(constant(problem.A), noise)
        exact = qr.triangle @ qr.coefficients()
        p = qr.R.shape[1]
        # With more columns than rows, independent rows leave nothing to decide.
        independent = jnp.pad(
            qr.independent, (0, p - len(qr.R)), constant_values=qr.independent.all()
        )
        return Dependencies(qr, noise, jnp.where(independent[None], 0, qr.R - exact))

    def correction(self) -> Array:
        """What to take from A, in its own rows, to make the dependencies exact."""
        return self.qr.Q @ self._unscaled(self.misfit)

    def rotated(self, problem: Problem) -> Problem:
        """The same in the rows of R, of which those beyond the rank are exactly 0."""
        qr = self.qr
        rows = qr.independent[:, None]
        z = jnp.where(rows, qr.Q.T @ problem.z, 0)
        c = problem.c + ((problem.z - qr.Q @ z) ** 2).sum(axis=0)
        return replace(problem, A=jnp.where(rows, self._unscaled(qr.R - self.misfit), 0), z=z, c=c)

    @property
    def changes(self) -> Array:
        """The length by which each column was changed."""
        return norms(self._unscaled(self.misfit))

    def lost(self, *, monomials: bool) -> Array:
        """For each column, the length of a part that was dropped and may be a real direction.

        A dropped residual is surely noise if the rounding of the columns that make it up explains
        it. But `monomials` are rounded again, which can hide a direction that the inputs hold, so
        there only the QR's own error excuses a residual.
        """
        qr = self.qr
        sizes = norms(qr.R)
        residual = norms(jnp.where(qr.independent[:, None], 0, qr.R))
        rounded = jnp.maximum(
            (self.noise / qr.noise)[qr.order], ARITHMETIC * epsilon(sizes) * sizes
        )
        explained = jnp.hypot(rounded, norms(rounded[: len(qr.R), None] * qr.coefficients()))
        limit = rank.tolerance(qr.R) * sizes if monomials else explained
        return self._unscaled(jnp.where(residual > limit, residual, 0)[None])[0]

    def _unscaled(self, R: Array) -> Array:
        return R[:, jnp.argsort(self.qr.order)] * self.qr.noise[None]


def pose_for_training(
    rows: Rows, model: Model, roundoff: float, *, centring: bool
) -> tuple[Problem, Rows, Array]:
    """The problem under the rule for rank, differentiable in the rows, and the rows to sample.

    The last result is, for each column, the length of a part that may or may not be real.
    """
    share = shares(rows)
    rows = rows._replace(X=with_constants(rows.X, share, uncertainty(rows.X, share, roundoff)))
    F = model.features.expand(rows.X)
    relative = uncertainty(F, share, roundoff, model.degree)
    F = F if model.features.linear else with_constants(F, share, relative)
    summary = centre(F, rows.Y, rows.weight).compress()
    problem = pose(summary, model, centring=centring)
    fixed, R = constant((problem, summary.R))
    hidden = cancellation(rows.X, share, model.features) * fixed.lengths
    k, p = R.shape
    if k == 0 or (k < p and p > MAX_WIDE):  # as on the host, very wide rows are taken as given
        return problem, rows, hidden
    noise = column_noise(fixed, F, share, relative)

    def correction() -> tuple[Array, Array]:
        found = Dependencies.of(fixed, noise)
        lost = found.lost(monomials=not model.features.linear)
        return jnp.where(lost.any(), 0, found.correction()), lost

    if k < p:
        change, lost = correction()
    else:
        floor = MARGIN * jnp.maximum((noise[:p] / nonzero(norms(R))).max(), rank.tolerance(R))
        nothing = 0 * fixed.A, 0 * noise
        change, lost = jax.lax.cond(_separation(R) > floor, lambda: nothing, correction)
    return replace(problem, A=problem.A - change), rows, jnp.maximum(hidden, lost)
