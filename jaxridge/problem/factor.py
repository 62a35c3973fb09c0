"""The triangular factor of the penalised problem at one lam, singular or not.

Ridge is least squares on the stack [A; √lam·diag(d)]. Its columns are scaled to unit length before
a pivoted QR, so that neither the rank nor the accuracy depends on the columns' units.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxridge.numerics import gram
from jaxridge.numerics.arrays import (
    Array,
    Scalar,
    epsilon,
    namespace,
    nonzero,
    norms,
    on_host,
    pivoted_qr,
    rank_tolerance,
    smallest_singular_value,
    solve_upper,
)
from jaxridge.numerics.rank import TRUSTED
from jaxridge.problem.quadratic import Problem

CLEAR_RANK = 1e6  # above this condition number, a dropped column may not be truly dependent
MAX_SQUARED = 10 / TRUSTED  # pivots can understate a condition number by about this factor


@dataclass(frozen=True)
class Factor:
    R: Array  # dependent columns are replaced by those of the identity
    z: Array  # the targets, rotated as the rows were
    order: Array
    keep: Array  # in pivoted order: True for an independent column
    lengths: Array  # of the stack's columns; 0 for a column of zeros
    squared: bool  # a Gram product was used, here or before
    tie: Array  # among minimisers, the one with the least ‖tie∘θ‖ is the limit lam → 0
    null: Array | None = None  # for each dependent column, how the others cancel it
    orthonormal_null: Array | None = None  # the same span, orthonormal in the norm ‖tie∘θ‖

    @property
    def rank(self) -> Array:
        return self.keep.sum() - (self.lengths == 0).sum()

    @cached_property
    def condition(self) -> Array:
        """1 / the least singular value of the independent columns, scaled to unit length."""
        return 1 / smallest_singular_value(self.R)

    @property
    def uneven(self) -> bool:
        """Whether κ is so large that it is worth asking which unknowns it reaches."""
        return on_host(self.R) and bool(self.condition >= MAX_SQUARED)

    def exposure(self, G: Array) -> Array:
        """For each column g, the error in gᵀθ if the unit columns' worst direction is off by 1."""
        return norms(self.forward(G)) / self.condition

    def forward(self, g: Array) -> Array:
        """u = R⁻ᵀg."""
        return solve_upper(self.R, (g / nonzero(self.lengths)[:, None])[self.order], transpose=True)

    def back(self, u: Array) -> Array:
        """θ = R⁻¹u, with 0 for each dependent column."""
        xp = namespace(self.R)
        scaled = solve_upper(self.R, xp.where(self.keep[:, None], u, 0))
        inverse = xp.where(self.lengths == 0, 0, 1 / nonzero(self.lengths))
        return scaled[xp.argsort(self.order)] * inverse[:, None]

    def solve(self, g: Array) -> Array:
        """(AᵀA + lam·d²)⁻¹g on the independent columns."""
        return self.back(self.forward(g))

    def shortest(self, theta: Array) -> Array:
        """The θ of least norm with the same predictions."""
        if (N := self.orthonormal_null) is not None:
            for _ in range(2):  # the second pass removes what rounding left of the first
                theta = theta - N @ (N.T @ (self.tie[:, None] ** 2 * theta))
        return theta

    def minimiser(self) -> Array:
        return self.shortest(self.back(self.z))


def factorize(problem: Problem, lam: Scalar) -> Factor:
    A, d, xp = problem.A, problem.d, namespace(problem.A)
    p, ridge = len(d), xp.sqrt(lam) * d
    # Columns of exactly one length would leave the pivots, and so whitening's axes, to rounding.
    stagger = 1 + epsilon(A) ** 0.5 * xp.linspace(0, 1, p, dtype=A.dtype)
    lengths = xp.hypot(norms(A), ridge) * stagger
    if on_host(A):  # a column of zeros gets exactly 0; only a derivative would need its penalty
        lengths = lengths * A.any(axis=0)
    scale, ridge = nonzero(lengths), xp.where(lengths == 0, 1, ridge / nonzero(lengths))
    # Next to a penalised column, a free one counts for nothing when a tie is broken.
    least = xp.min(xp.where(d > 0, d, nonzero(d.max())))
    tie = xp.where(d > 0, d, epsilon(A) ** 0.5 * least)

    if on_host(A) and gram.worthwhile(len(A) + p, p) and scale.min() > gram.SMALLEST:
        H = np.asarray(A.T @ A)
        H /= scale
        H /= scale[:, None]
        H[np.diag_indices(p)] += ridge**2
        if (T := gram.cholesky(H)) is not None:
            z = solve_upper(T, A.T @ problem.z / scale[:, None], transpose=True)
            return Factor(T, z, np.arange(p), np.ones(p, bool), lengths, True, tie)

    Q, R, order = pivoted_qr(xp.vstack([A / scale[None], xp.diag(ridge)]))
    keep = ~(abs(xp.diag(R)) <= rank_tolerance(R))
    basic = xp.where(keep[:, None] & keep[None], R, xp.eye(p, dtype=R.dtype))
    factor = Factor(basic, Q[: len(A)].T @ problem.z, order, keep, lengths, problem.squared, tie)
    if on_host(A) and keep.all():
        return factor
    coupling = solve_upper(basic, xp.where(keep[:, None] & ~keep[None], R, 0))
    # Left in, rounding noise here would be magnified by the ratio of the columns' units.
    coupling = xp.where(xp.abs(coupling) > rank_tolerance(R), coupling, 0)
    null = (xp.diag((~keep).astype(R.dtype)) - coupling)[xp.argsort(order)]
    return _with_null(factor, null / nonzero(lengths)[:, None])


def _with_null(factor: Factor, null: Array) -> Factor:
    xp = namespace(null)
    unit = null / nonzero(norms(factor.tie[:, None] * null))[None]
    padding = xp.diag(factor.keep.astype(null.dtype))  # stands in for the columns that are 0
    R = xp.linalg.qr(xp.vstack([factor.tie[:, None] * unit, padding]), mode="r")
    return replace(factor, null=null, orthonormal_null=solve_upper(R, unit.T, transpose=True).T)


def amplification(kappa: Array, squared: bool) -> Array:
    """A Gram product squares κ, but only as far as it is trusted: the rest is measured anew."""
    xp = namespace(kappa)
    return xp.maximum(kappa, xp.minimum(kappa, MAX_SQUARED) ** 2) if squared else kappa


def worst_error(problem: Problem, factor: Factor, theta: Array, eps: float) -> Array:
    """For each target, the error in θ on unit columns, if the data are off by a relative `eps`.

    It is the perturbation bound of least squares: κ·(‖θ‖ + ‖y‖) + κ²·‖residual‖.
    """
    xp, kappa = namespace(theta), factor.condition
    size = norms(factor.lengths[:, None] * theta)
    residual = norms(xp.vstack([problem.A @ theta - problem.z, xp.sqrt(problem.c)]))
    # Where the penalty outweighs the data, so does it outweigh the data's errors.
    share = xp.max(norms(problem.A) / nonzero(factor.lengths))
    first = amplification(kappa, factor.squared)
    return 2 * eps * (first * (size + share * problem.y_norm) + kappa**2 * share * residual)


def rounding_error(problem: Problem, factor: Factor, theta: Array, eps: float) -> Array:
    """The same as an estimate of |θ − θ*|, entry by entry."""
    xp, lengths = namespace(theta), factor.lengths
    reach = factor.exposure(xp.eye(len(lengths))) if factor.uneven else 1 / nonzero(lengths)
    reach = xp.where(lengths == 0, 0, reach)
    return reach[:, None] * worst_error(problem, factor, theta, eps)[None]
