"""The penalty seam: the L of lam·‖L(w − w₀)‖², and the directions that it leaves free."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

import jax
import numpy as np

from jaxridge.numerics.arrays import (
    STATIC,
    Array,
    constant,
    namespace,
    nonzero,
    norms,
    on_host,
)
from jaxridge.problem import rank
from jaxridge.problem.model.options import Model


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Diagonal:
    """L = diag(lengths)."""

    lengths: Array  # of L's columns
    free: tuple[int, ...] = field(default=(), metadata=STATIC)  # where they are 0
    # Always 0. A root has no derivative at 0, so this carries that of lengths² in a factor of 0.
    onset: Array | None = None

    @staticmethod
    def of(lengths: Array) -> Diagonal:
        free = tuple(np.flatnonzero(lengths == 0).tolist()) if on_host(lengths) else ()
        return Diagonal(lengths, free)

    @property
    def values(self) -> Array:
        return self.lengths

    @property
    def n_free(self) -> int:
        return len(self.free)

    @property
    def floor(self) -> Array:
        """A d with ‖Lθ‖ ≥ ‖d∘θ‖ for every θ."""
        return self.lengths

    def __matmul__(self, theta: Array) -> Array:
        return self.lengths[:, None] * theta

    def adjoint(self, v: Array) -> Array:
        """Lᵀv."""
        return self @ v

    def pull(self, theta: Array) -> Array:
        """LᵀLθ."""
        found = self @ (self @ theta)
        return found if self.onset is None else found + self.onset[:, None] * theta

    def absolute(self) -> Diagonal:
        return self

    def squared(self, theta: Array) -> Array:
        """‖Lθ‖² for each target, differentiable in a penalty factor of 0 as well."""
        squares = (self @ theta) ** 2
        if self.onset is not None:
            squares += self.onset[:, None] * theta * theta
        return squares.sum(axis=0)

    def dense(self) -> Array:
        return namespace(self.lengths).diag(self.lengths)

    def gram(self) -> Array:
        """LᵀL."""
        return namespace(self.lengths).diag(self.lengths**2)

    def with_intercept(self, penalised: bool) -> Diagonal:
        """The same penalty, with one more unknown at the end."""
        xp = namespace(self.lengths)
        d = self.lengths
        free = self.free if penalised else (*self.free, len(d))
        onset = None if self.onset is None else xp.pad(self.onset, (0, 1))
        return Diagonal(xp.append(d, xp.asarray(penalised, d.dtype)), free, onset)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Matrix:
    """Any L, of any shape and rank. Under JAX the rank is a value, so nothing is listed as free."""

    L: Array
    free: tuple[int, ...] = field(default=(), metadata=STATIC)  # L's columns of zeros
    n_free: int = field(default=0, metadata=STATIC)  # the dimension of its null space

    @staticmethod
    def of(L: Array) -> Matrix:
        if not on_host(L):
            return Matrix(L)
        free = tuple(j for j, column in enumerate(L.T) if not column.any())
        return Matrix(L, free, int((~Matrix(L).revealed().independent).sum()))

    @property
    def lengths(self) -> Array:
        return norms(self.L)

    @property
    def floor(self) -> Array:
        return 0 * self.lengths

    def __matmul__(self, theta: Array) -> Array:
        return self.L @ theta

    def adjoint(self, v: Array) -> Array:
        return self.L.T @ v

    def pull(self, theta: Array) -> Array:
        return self.L.T @ (self.L @ theta)

    def absolute(self) -> Matrix:
        return Matrix(namespace(self.L).abs(self.L), self.free, self.n_free)

    def squared(self, theta: Array) -> Array:
        return ((self.L @ theta) ** 2).sum(axis=0)

    def dense(self) -> Array:
        return self.L

    def gram(self) -> Array:
        return self.L.T @ self.L

    @property
    def values(self) -> Array:
        return self.L

    def with_intercept(self, penalised: bool) -> Matrix:
        xp = namespace(self.L)
        p = self.L.shape[1]
        L = xp.pad(self.L, [(0, 0), (0, 1)])
        if penalised:
            return Matrix(xp.vstack([L, xp.eye(1, p + 1, p, L.dtype)]), self.free, self.n_free)
        return Matrix(L, (*self.free, p), self.n_free + 1)

    def is_nearly_singular(self) -> bool:
        """Whether L has a singular value above rounding whose square is lost beside the others.

        A root of a singular LᵀL, taken by eigh or SVD, has such values in place of its zeros.
        """
        values = np.linalg.svd(self.L / nonzero(self.lengths), compute_uv=False)
        counted = values[: self.L.shape[1] - self.n_free]
        return bool((counted**2 < rank.tolerance(self.L) * values[0] ** 2).any())

    def revealed(self) -> rank.RankRevealingQR:
        """The rule for rank, applied to L's columns."""
        return rank.reveal(rank.not_wide(self.L))


Penalty: TypeAlias = Diagonal | Matrix


def penalty_of(model: Model, deviation: Array) -> Penalty:
    """What the options ask for, given the features' standard deviations."""
    xp = namespace(deviation)
    if model.penalty_matrix is not None:
        L = xp.asarray(model.penalty_matrix, deviation.dtype)
        if L.ndim != 2 or L.shape[1] != len(deviation):
            raise ValueError(
                f"penalty_matrix needs two axes, and a column for each of the {len(deviation)} "
                f"features (counted after expansion). Its shape is {L.shape}."
            )
        return Matrix.of(L)
    d = nonzero(deviation) if model.standardize else xp.ones_like(deviation)
    if model.unscaled:
        d = xp.where(xp.arange(len(d)) < len(d) - model.unscaled, d, 1)
    if model.penalty_factor is None:
        return Diagonal(d)
    factor = xp.asarray(model.penalty_factor, d.dtype)
    if factor.shape != d.shape:
        raise ValueError(
            f"penalty_factor needs one value for each of the {len(d)} features "
            f"(counted after polynomial expansion), not {factor.size}."
        )
    onset = None if on_host(d) else xp.where(factor == 0, factor, 0) * d * d
    return Diagonal(d * xp.where(factor == 0, 0, xp.sqrt(nonzero(factor))), model.free, onset)


def deviations(F: Array, share: Array) -> Array:
    """The standard deviation of each column, differentiable in a row's share even at 0."""
    xp = namespace(F)
    q = share[:, None]
    # About one of its own values, a constant column is exactly 0.
    moved = F - constant(xp.where(q > 0, F, -xp.inf).max(axis=0, keepdims=True))
    moved -= (q * moved).sum(axis=0, keepdims=True)
    scale = constant(norms(xp.sqrt(constant(q)) * moved))
    return scale * xp.sqrt(nonzero((q * (moved / nonzero(scale)[None]) ** 2).sum(axis=0)))


def prior_of(model: Model, n_features: int, like: Array) -> Array | None:
    """w₀ as (features, targets), where `like` has one value for each target. None stands for 0."""
    if model.prior is None:
        return None
    xp = namespace(like)
    shape = (len(like), n_features)
    prior = xp.asarray(model.prior, like.dtype)
    if prior.shape not in [(), shape[1:], shape]:
        raise ValueError(
            f"prior must be one number, or have the coefficients' shape, {shape[1:]} or {shape}, "
            f"not {prior.shape}."
        )
    return xp.broadcast_to(prior, shape).T
