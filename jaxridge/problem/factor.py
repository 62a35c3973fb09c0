"""The triangular factor of the penalised problem at one lam, singular or not.

Ridge is least squares on the stack [A; √lam·L]. Its columns are scaled to unit length before it is
factorised, so that neither the rank nor the accuracy depends on the columns' units.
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
    smallest_singular_value,
    solve_upper,
)
from jaxridge.problem import rank
from jaxridge.problem.model.penalty import Diagonal
from jaxridge.problem.quadratic import Problem

# A Gram product squares the condition number only up to this: shorter directions are measured on
# the rows. The 10 is by how much pivots can understate a condition number.
MAX_SQUARED = 10 / gram.TRUSTED


@dataclass(frozen=True)
class Factor:
    R: Array  # dependent columns are replaced by those of the identity
    z: Array  # the targets, rotated as the rows were
    order: Array
    keep: Array  # in pivoted order: True for an independent column
    lengths: Array  # of the stack's columns; 0 for a column of zeros
    squared: bool  # a Gram product was used, here or before
    tie: Array  # among minimisers, the one with the least ‖tie∘θ‖ is the limit lam → 0
    null: Array | None = None  # a basis of the null space, orthonormal in the norm ‖tie∘θ‖
    null_error: Array | None = None  # of its entries

    @property
    def rank(self) -> Array:
        return self.keep.sum() - (self.lengths == 0).sum()

    @cached_property
    def condition(self) -> Array:
        """1 / the least singular value of the independent columns, scaled to unit length."""
        return 1 / smallest_singular_value(self.R)

    def back(self, u: Array) -> Array:
        """θ = R⁻¹u, with 0 for each dependent column."""
        xp = namespace(self.R)
        scaled = solve_upper(self.R, xp.where(self.keep[:, None], u, 0))
        inverse = xp.where(self.lengths == 0, 0, 1 / nonzero(self.lengths))
        return scaled[xp.argsort(self.order)] * inverse[:, None]

    def solve(self, g: Array) -> Array:
        """(AᵀA + lam·LᵀL)⁻¹g on the independent columns."""
        scaled = (g / nonzero(self.lengths)[:, None])[self.order]
        return self.back(solve_upper(self.R, scaled, transpose=True))

    def shortest(self, theta: Array) -> Array:
        """The θ of least norm with the same predictions."""
        if (N := self.null) is not None:
            for _ in range(2):  # the second pass removes what rounding left of the first
                theta = theta - N @ (N.T @ (self.tie[:, None] ** 2 * theta))
        return theta

    def minimiser(self) -> Array:
        return self.shortest(self.back(self.z))

    def drift(self) -> Array:
        """A bound on how far the errors of the null vectors move each entry of the minimiser.

        They change both the condition Nᵀ(tie²∘θ) = 0 and the step N·t that meets it.
        """
        basic = self.back(self.z)
        if self.null is None or self.null_error is None:
            return 0 * basic
        weights = self.tie[:, None] ** 2
        xp = namespace(basic)
        step = xp.abs(self.null.T @ (weights * basic))
        missed = self.null_error.T @ xp.abs(weights * self.shortest(basic))
        return xp.abs(self.null) @ (missed + epsilon(basic) * step) + self.null_error @ step


def factorize(problem: Problem, lam: Scalar) -> Factor:
    """By Cholesky if the problem is large and well conditioned, and otherwise by pivoted QR."""
    A = problem.A
    d = problem.d
    xp = namespace(A)
    p = len(d)
    # Columns of exactly one length would leave the pivots, and so whitening's axes, to rounding.
    stagger = 1 + epsilon(A) ** 0.5 * xp.linspace(0, 1, p, dtype=A.dtype)
    lengths = xp.hypot(problem.lengths, xp.sqrt(lam) * d) * stagger
    diagonal = isinstance(problem.penalty, Diagonal)
    if on_host(A) and diagonal:  # a column of zeros gets exactly 0; only a derivative would not
        lengths = lengths * (problem.lengths > 0)
    scale = nonzero(lengths)
    # Next to a penalised column, a free one counts for nothing when a tie is broken.
    least = xp.min(xp.where(d > 0, d, nonzero(d.max())))
    tie = xp.where(d > 0, d, epsilon(A) ** 0.5 * least)

    ridge = xp.where(lengths == 0, 1, xp.sqrt(lam) * d / scale)
    if on_host(A) and diagonal and gram.worthwhile(len(A) + p, p) and scale.min() > gram.SMALLEST:
        H = np.asarray(A.T @ A)
        H /= scale
        H /= scale[:, None]
        H[np.diag_indices(p)] += ridge**2
        if (T := gram.cholesky(H)) is not None:
            z = solve_upper(T, A.T @ problem.z / scale[:, None], transpose=True)
            return Factor(T, z, np.arange(p), np.ones(p, bool), lengths, True, tie)

    below = xp.diag(ridge)
    if not diagonal:
        below = xp.vstack(
            [xp.sqrt(lam) * problem.penalty.dense() / scale[None], below * (lengths == 0)[None]]
        )
    stack = xp.vstack([A / scale[None], below])
    qr = rank.reveal(stack, noise := rank.tolerance(stack))
    keep = qr.independent
    R = qr.triangle * xp.where(keep, noise, 1).astype(A.dtype)[None]
    factor = Factor(R, qr.Q[: len(A)].T @ problem.z, qr.order, keep, lengths, problem.squared, tie)
    if on_host(A) and keep.all():
        return factor
    null, error = qr.null_vectors()
    return _with_null(factor, null * noise / scale[:, None], error * noise / scale[:, None])


def _with_null(factor: Factor, null: Array, error: Array) -> Factor:
    xp = namespace(null)
    sizes = nonzero(norms(factor.tie[:, None] * null))[None]
    padding = xp.diag(factor.keep.astype(null.dtype))  # stands in for the columns that are 0
    R = xp.linalg.qr(xp.vstack([factor.tie[:, None] * null / sizes, padding]), mode="r")
    inverse = solve_upper(R, xp.eye(len(R), dtype=R.dtype))
    return replace(factor, null=null / sizes @ inverse, null_error=error / sizes @ abs(inverse))


def amplification(kappa: Array, squared: bool) -> Array:
    """By how much a factor with this condition number magnifies its rounding errors."""
    return kappa * namespace(kappa).clip(kappa, 1, MAX_SQUARED) if squared else kappa
