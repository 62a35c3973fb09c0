"""The dual form, for more features than rows.

With B = A/d, the minimiser's d∘θ lies in the span of B's rows. In an orthonormal basis of that span
the problem is square, and no features × features matrix is ever formed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jaxridge.numerics import gram
from jaxridge.numerics.arrays import Array, epsilon, is_traced, namespace, nonzero, norms, on_host
from jaxridge.numerics.triangular import pivoted_qr, solve_upper
from jaxridge.problem import accuracy, rank
from jaxridge.problem.model.penalty import Diagonal
from jaxridge.problem.quadratic import Problem, cached_per_problem


@dataclass(frozen=True)
class RowSpace:
    """θ = Q·R⁻¹·v/d, after the free columns, which come first and stand for themselves."""

    Q: Array
    inverse: Array  # 1/d, and 0 for a free column
    free: tuple[int, ...] = ()
    R: Array | None = None  # None is the identity
    errors: Array | None = None  # the length of the error in each of A's columns
    sizes: Array | None = None  # what the reduced columns' errors go with, if not their own lengths
    weights: Array | None = None  # of Q's columns, which are applied to v instead

    def lift(self, v: Array) -> Array:
        v = v if self.weights is None else self.weights * v
        n_free = len(self.free)
        rest = v[n_free:] if self.R is None else solve_upper(self.R, v[n_free:])
        theta = self.inverse[:, None] * (self.Q @ rest)
        if n_free:
            theta += (np.arange(len(theta))[:, None] == self.free).astype(v.dtype) @ v[:n_free]
        return theta

    def lower(self, g: Array) -> Array:
        rest = self.Q.T @ (self.inverse[:, None] * g)
        rest = rest if self.R is None else solve_upper(self.R, rest, transpose=True)
        return namespace(g).vstack([g[np.array(self.free, int)], rest])

    def drift(self, theta: Array, u: Array) -> Array:
        """An error δA moves d²∘θ by δAᵀu. This is the part of that outside the span."""
        assert self.errors is not None
        errors = (self.errors * self.inverse)[:, None]
        if self.R is None:  # Q is orthonormal
            errors = errors * accuracy.probes(len(theta), theta.dtype, seed=0)
            errors -= self.Q @ (self.Q.T @ errors)
        moved = norms(errors.reshape(-1, 1)) / len(theta) ** 0.5
        return (self.inverse * moved)[:, None] * u[None]


def scaled_rows(problem: Problem) -> tuple[Array, Array]:
    """B, and 1/d. Both are 0 for a free column."""
    xp = namespace(problem.d)
    inverse = xp.where(problem.d > 0, 1 / nonzero(problem.d), 0)
    plain = on_host(problem.d) and (problem.d == 1).all()
    return problem.A if plain else problem.A * inverse[None], inverse


@cached_per_problem
def row_products(problem: Problem) -> Array:
    """BBᵀ."""
    B = scaled_rows(problem)[0]
    return B @ B.T


@cached_per_problem
def dual_form(problem: Problem) -> tuple[Problem, RowSpace]:
    """By a Cholesky factor of BBᵀ if the rows are many and plainly independent, or else by QR."""
    A = problem.A
    xp = namespace(A)
    free = np.array(problem.free, int)
    B, inverse = scaled_rows(problem)
    errors = epsilon(A) * problem.lengths + (0 if problem.noise is None else problem.noise)
    many = not is_traced(A) and gram.worthwhile(len(inverse), len(A))
    R = gram.cholesky(row_products(problem)) if many else None
    square: Array
    if R is not None:
        row_space = RowSpace(B.T, inverse, problem.free, R, errors)
        square = R.T
    else:
        Q, square, sizes = _by_qr(B)
        sizes = xp.concatenate([problem.lengths[free], sizes])
        row_space = RowSpace(Q, inverse, problem.free, None, errors, sizes)
    penalised = namespace(problem.d).arange(len(free) + square.shape[1]) >= len(free)
    return replace(
        problem,
        A=xp.hstack([A[:, free], square]) if len(free) else square,
        penalty=Diagonal(penalised.astype(A.dtype), tuple(range(len(free)))),
        squared=problem.squared or R is not None,
        noise=None if row_space.sizes is None else rank.tolerance(square) * row_space.sizes,
    ), row_space


def _by_qr(B: Array) -> tuple[Array, Array, Array]:
    """Q, the square BQ, and the sizes of its columns' errors. A dependent row leaves zeros."""
    xp = namespace(B)
    k = len(B)
    if k == 0:  # one row, centred
        B = xp.zeros((1, B.shape[1]), B.dtype)
    Q, R, order = pivoted_qr(B.T)
    # Step j leaves rounding errors in proportion to the columns that are still to be eliminated.
    sizes = xp.sort(norms(B))
    top = nonzero(sizes[-1])
    remaining = top * xp.sqrt(xp.cumsum((sizes / top) ** 2))[::-1][: len(R)]
    keep = (abs(xp.diag(R)) > rank.tolerance(R) * remaining).astype(R.dtype)
    square = (R * keep[:, None]).T[xp.argsort(order)]
    return Q * keep[None], square[:k], remaining
