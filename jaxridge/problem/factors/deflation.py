"""Removing the directions that the rows do not see, so that what is left is well conditioned.

With A's dependent columns A_D = A_B·C, the fit depends on u = θ_B + C·θ_D alone. Each u stands for
the θ of least penalty that has it. In units where a diagonal penalty is the identity, that is

    θ = [I; Cᵀ]·K⁻¹u   with   ‖θ‖² = uᵀK⁻¹u,   where K = I + CCᵀ = RᵀR.

So v = R⁻ᵀu are the unknowns of a ridge problem of full rank. Under JAX the shapes cannot change,
so there the dependent columns stay, as zeros.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxridge.numerics.arrays import Array, epsilon, namespace, nonzero, norms, on_host
from jaxridge.numerics.triangular import solve_upper
from jaxridge.problem import rank
from jaxridge.problem.data.null import Null
from jaxridge.problem.model.penalty import Diagonal, Matrix, Penalty
from jaxridge.problem.quadratic import Problem


class Deflation(NamedTuple):
    """θ = T·v, and the null vectors that this leaves out, in units of `d`."""

    T: Array
    d: Array  # the penalty of each of θ's entries, with none quite 0
    vectors: Array
    error: Array  # of their entries
    dependent: Array
    gain: Array  # how far the least penalty magnifies those errors
    seen: Array | None = None  # with a penalty matrix, null vectors that it makes orthonormal

    @staticmethod
    def identity(problem: Problem) -> Deflation:
        xp = namespace(problem.A)
        T = xp.eye(len(problem.d), dtype=problem.A.dtype)
        places = xp.arange(len(T), dtype=np.int32)
        return Deflation(T, xp.ones_like(problem.d), 0 * T, 0 * T, places, xp.ones((), T.dtype))

    def lift(self, v: Array) -> Array:
        return self.T @ v

    def lower(self, g: Array) -> Array:
        return self.T.T @ g

    def drift(self, theta: Array, u: Array) -> Array:
        """The errors change both the condition Nᵀ·LᵀLθ = 0 and the step along N that meets it."""
        xp = namespace(theta)
        size = xp.abs(theta) * self.d[:, None]
        moved = xp.abs(self.vectors) @ (self.gain * (self.error.T @ size))
        return (moved + self.error @ size[self.dependent]) / self.d[:, None]

    @property
    def null(self) -> Array:
        """The vectors, in θ's units."""
        return self.vectors * self.d[self.dependent][None] / self.d[:, None]


def deflate(problem: Problem) -> tuple[Problem, Deflation]:
    assert problem.null is not None
    xp = namespace(problem.A)
    free = problem.d == 0
    # Among minimisers, a free column counts for nothing beside a penalised one.
    d = xp.where(free, epsilon(problem.d) ** 2 * xp.where(free, 1, problem.d).min(), problem.d)
    null = problem.null.balanced(d)  # a small C keeps K well conditioned
    ratio = d[:, None] / d[null.dependent][None]
    vectors = null.vectors * ratio
    # In this order R mixes only smaller columns into larger ones, and so loses neither.
    is_basic = ~null.is_dependent
    order = xp.argsort(xp.where(is_basic, -problem.lengths / d, xp.inf))
    if on_host(order):
        order = order[: max(is_basic.sum(), 1)]
    basic = (
        (xp.arange(len(d), dtype=order.dtype)[:, None] == order[None]) & is_basic[:, None]
    ).astype(d.dtype)
    penalty: Penalty
    if isinstance(problem.penalty, Matrix):
        T, penalty, gain, seen = _least_penalty(basic, null, problem.penalty, d)
        A = problem.A @ basic  # T moves far along the null vectors, whose terms would cancel
    else:
        C = xp.where(is_basic[:, None], -vectors, 0)[order]
        R = xp.linalg.cholesky(xp.eye(len(C), dtype=C.dtype) + C @ C.T).T
        unit = xp.where(free, d, 1)[order]
        columns = xp.arange(len(d), dtype=null.dependent.dtype)
        dependent = (columns[:, None] == null.dependent[None]).astype(d.dtype)
        T = solve_upper(R, basic.T + C @ dependent.T, transpose=True).T * unit[None] / d[:, None]
        A = problem.A @ T  # so that the fit is the best in T's span, however rough the vectors are
        penalty = Diagonal.of((~free[order]).astype(d.dtype))
        gain = xp.ones((), d.dtype)
        seen = None
    small = replace(problem, A=A, penalty=penalty, null=None, noise=None)
    return small, Deflation(T, d, vectors, null.error * ratio, null.dependent, gain, seen)


def by_penalty(N: Array, L: Penalty) -> tuple[Array, Array]:
    """N's span in two parts, as combinations of its columns. Some may be 0.

    L takes the first part to orthonormal columns, and the second to 0.
    """
    xp = namespace(N)
    moved = L @ N
    qr = rank.reveal(rank.not_wide(moved), rank.tolerance(N) * norms(L.absolute() @ xp.abs(N)))
    inverse = solve_upper(qr.triangle, xp.diag(qr.independent).astype(N.dtype))
    return inverse[xp.argsort(qr.order)] / qr.noise[:, None], qr.null().vectors


def _least_penalty(E: Array, null: Null, L: Matrix, d: Array) -> tuple[Array, Matrix, Array, Array]:
    """E's columns, moved along the null vectors to their least penalty, and then least length."""
    xp = namespace(E)
    N = null.vectors
    first, second = by_penalty(N, L)
    seen = N @ first
    T = E - seen @ ((L @ seen).T @ (L @ E))
    unseen = N @ second
    unseen /= nonzero(norms(unseen))[None]
    padding = xp.diag(~unseen.any(axis=0)).astype(E.dtype)
    T -= unseen @ xp.linalg.solve(unseen.T @ unseen + padding, unseen.T @ T)
    # A product that cancels leaves rounding errors, which must not pass for a small penalty.
    moved = L @ T
    cancelled = norms(moved) <= rank.tolerance(T) * norms(L.absolute() @ abs(T))
    gain = xp.maximum(norms(d[null.dependent][:, None] * first).max() ** 2, 1)
    return T, Matrix.of(xp.where(cancelled[None], 0, moved)), gain, seen
