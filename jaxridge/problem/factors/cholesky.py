"""The closed form by a Cholesky factor of the normal equations.

    (AᵀA + lam·LᵀL)·θ = Aᵀz

With fewer rows than unknowns and L = diag(d), their dual form is smaller. With B = A/d, it is

    (BBᵀ + lam·I)·x = z,    θ = Bᵀx/d.

Either squares the condition number and decides no rank, so it must know when it has lost its
digits. Each equation is off by the rounding of its terms, and a few more right-hand sides of that
size show how far this moves the solution (Kenney and Laub, 1994).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import jax

from jaxridge.numerics import gram
from jaxridge.numerics.arrays import (
    Array,
    Scalar,
    diagonal,
    epsilon,
    namespace,
    nonzero,
    rough_norms,
    smallest_exact,
    sums,
)
from jaxridge.problem import accuracy
from jaxridge.problem.factors.reduced import Basis, Reduced
from jaxridge.problem.model.penalty import Diagonal
from jaxridge.problem.quadratic import Problem


@dataclass(frozen=True)
class NormalEquations:
    """(G + lam·P)·x = b, where θ = basis.lift(x)."""

    problem: Problem
    G: Array
    P: Array
    b: Array
    lengths: Array  # of A's columns
    y_norm: Array
    basis: Basis = field(default_factory=Basis)
    dual: bool = False
    # If G is rough: from g and x, what the rows leave of the equations with that right-hand side.
    residual: Callable[[Array, Array], Array] | None = None

    @staticmethod
    def of(reduced: Reduced) -> NormalEquations:
        problem, small, basis = reduced
        G = small.A.T @ small.A
        b = small.A.T @ small.z
        P = small.penalty.gram()
        return NormalEquations(problem, G, P, b, problem.lengths, problem.y_norm, basis)

    @staticmethod
    def of_dual(
        problem: Problem, G: Array, z: Array, y_norm: Array, basis: Basis
    ) -> NormalEquations:
        """No effect on the fit is magnified here, so errors are judged by their penalty."""
        identity = namespace(G).eye(len(G), dtype=G.dtype)
        return NormalEquations(problem, G, identity, z, problem.d, y_norm, basis, dual=True)

    def diagonal(self, lam: Scalar) -> Array:
        return diagonal(self.G) + lam * diagonal(self.P)


def has_dual_form(problem: Problem) -> bool:
    return isinstance(problem.penalty, Diagonal) and not problem.free


class Sums(NamedTuple):
    """Over the equations, for each target."""

    fitted: Array  # the squares of x's effects
    explained: Array  # xᵀb
    signal: Array  # |b|
    share: Array  # of the rows, and not the penalty, in the diagonal
    n_tiny: Array  # diagonal entries that may have underflowed


@dataclass(frozen=True)
class Cholesky:
    """A `Factor`. If the factorisation broke down, all that comes from it is NaN."""

    equations: NormalEquations
    lam: Scalar
    inverse: Callable[[Array], Array]  # multiplies by (G + lam·P)⁻¹
    x: Array
    probes: Array  # right-hand sides whose outer product is about the matrix's diagonal
    responses: Array  # the inverse times them
    minimiser: Array
    errors: Array  # the responses, as changes of θ

    @staticmethod
    def of(
        equations: NormalEquations, lam: Scalar, inverse: Callable[[Array], Array] | None = None
    ) -> Cholesky:
        """A path has eigenvectors already, and gives their `inverse`."""
        xp = namespace(equations.G)
        b = equations.b
        sizes = xp.sqrt(equations.diagonal(lam))
        H = equations.G + lam * equations.P
        if inverse is None and gram.is_swept(H):  # its whole inverse is the best set of probes
            whole = gram.swept_inverse(H)
            x = (whole[:, :, None] * b[None]).sum(axis=1)
            probes = xp.diag(sizes)
            responses = whole * sizes[None]
            inverse = whole.__matmul__
        else:
            inverse = inverse or gram.inverse(H)
            if equations.residual is not None:
                inverse = partial(_refined, inverse, equations.residual)
            probes = sizes[:, None] * accuracy.probes(len(b), b.dtype, seed=0)
            x, responses = xp.split(inverse(xp.hstack([b, probes])), [b.shape[1]], axis=1)
        theta, errors = x, responses
        if equations.basis.steps:
            both = equations.basis.lift(xp.hstack([x, responses]))
            theta, errors = xp.split(both, [b.shape[1]], axis=1)
        return Cholesky(equations, lam, inverse, x, probes, responses, theta, errors)

    def solve(self, g: Array) -> Array:
        assert not self.equations.dual
        basis = self.equations.basis
        return basis.lift(self.inverse(basis.lower(g)))

    @cached_property
    def condition(self) -> Array:
        """By one step of the power method."""
        squares = self.equations.diagonal(self.lam)[:, None] * self.responses**2
        top, bottom = sums(squares, self.probes * self.responses, axes=(0, 1))
        return namespace(top).sqrt(top / bottom)

    @cached_property
    def terms(self) -> Array:
        """For each target, the size of the terms in an equation whose diagonal entry is 1."""
        fitted = self._sums.fitted
        share = self._sums.share
        if self.equations.dual:
            return fitted**0.5
        # Where the penalty outweighs every column, Aᵀz rounds little.
        return fitted**0.5 + namespace(share).minimum(share, 1) ** 0.5 * self.equations.y_norm

    @cached_property
    def _sums(self) -> Sums:
        G, b = self.equations.G, self.equations.b
        squares = self.equations.diagonal(self.lam)[:, None]
        ones = namespace(b).ones_like(b)
        tiny = (squares < smallest_exact(b)).astype(b.dtype)
        share = diagonal(G)[:, None] / squares
        terms = squares * self.x**2, self.x * b, namespace(b).abs(b), share * ones, tiny * ones
        return Sums(*sums(*terms))

    def digits(self, off: Scalar = 0.0, noise: Scalar = 0.0) -> Array:
        """Both arguments are relative to the equations' terms.

        Args:
            off: How far the equations are off, besides their own rounding.
            noise: The rounding of the inputs, if the rule for rank has not been applied to them.
        """
        equations = self.equations
        xp = namespace(self.x)
        y_norm = equations.y_norm
        terms = self.terms
        _, explained, signal, _, n_tiny = self._sums
        residual = terms if equations.dual else xp.sqrt(xp.maximum(y_norm**2 - explained, 0))
        gain, floor = accuracy.sensitivity(
            equations.problem, equations.lengths, y_norm, self.minimiser, self.errors
        )
        error = gain * terms * (accuracy.SAFETY * epsilon(self.x) + off + noise**2) + floor
        # Values count as given, unless a direction made of their rounding could spoil the fit.
        hidden = gain * noise * (residual + noise * terms)
        error += xp.where(hidden > 10 ** -accuracy.few_digits(self.x), hidden, 0)
        underflows = (n_tiny > 0) | (y_norm > 0) & (
            xp.minimum(signal, y_norm**2) < smallest_exact(y_norm)
        )
        return accuracy.as_digits(xp.where(underflows, 1, error).max())

    def noise(self, errors: Array) -> Array:
        """The `noise` of `digits`, from the length of the inputs' errors in each equation."""
        relative = errors / namespace(errors).sqrt(nonzero(self.equations.diagonal(self.lam)))
        return rough_norms(relative[:, None])[0] / len(errors) ** 0.5


def _refined(inverse: Callable[[Array], Array], residual: Callable, g: Array) -> Array:
    """With one step of iterative refinement, which a CPU's exact products do not need."""
    x = inverse(g)
    return jax.lax.platform_dependent(cpu=lambda: x, default=lambda: x + inverse(residual(g, x)))
