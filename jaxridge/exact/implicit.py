"""The minimiser as a differentiable JAX function of the problem.

Derivatives through a factorisation are NaN at repeated singular values. So the factorisation is a
constant here, and derivatives come from the condition ∇J = 0 instead.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from jaxridge.data.summary import Summary
from jaxridge.numerics.arrays import Array, constant, epsilon, nonzero
from jaxridge.problem.dual import Basis, narrow
from jaxridge.problem.factor import Factor, factorize
from jaxridge.problem.quadratic import Problem


@dataclass(frozen=True)
class System:
    """H = AᵀA + lam·d², half the Hessian of J, factorised."""

    problem: Problem
    lam: Array
    small: Problem
    basis: Basis
    factor: Factor

    @staticmethod
    def of(problem: Problem, lam: Array) -> "System":
        small, basis = compact(constant(problem))
        return System(problem, lam, small, basis, factorize(small, constant(lam)))

    def minimiser(self) -> Array:
        problem = self.problem
        theta = self.basis.lift(self.factor.minimiser())
        # One Newton step from any point is exact, so it carries every derivative.
        step = self.solve(-jax.grad(lambda t: problem.loss(t, self.lam).sum())(theta) / 2)
        # Where H is singular, the least norm decides: d²∘θ stays in the span of the rows.
        fixed = constant(problem)
        dual = fixed.A @ self._within(fixed.d[:, None] ** 2 * theta)
        drift = problem.A.T @ dual - problem.d[:, None] ** 2 * theta
        step += jnp.where(self._interpolates(), self._outside(drift), 0)
        if (N := self.factor.orthonormal_null) is not None:
            step += self.basis.lift(N @ (N.T @ self._lower(drift)))
        return _with_value(theta, step)

    def solve(self, g: Array) -> Array:
        """H⁻¹g, differentiable in g and in H."""
        A, d, lam = self.problem.A, self.problem.d[:, None], self.lam

        def inverse(_: Callable[[Array], Array], g: Array) -> Array:
            gain = jnp.where(self._interpolates(), 0, 1 / nonzero(constant(lam)))
            return self._within(g) + gain * self._outside(g)

        return jax.lax.custom_linear_solve(
            lambda v: A.T @ (A @ v) + lam * d**2 * v, g, inverse, symmetric=True
        )

    def _lower(self, g: Array) -> Array:
        """The transpose of the basis's lift."""
        shape = jnp.zeros((len(self.small.d), g.shape[1]), g.dtype)
        return jax.linear_transpose(self.basis.lift, shape)(g)[0]

    def _within(self, g: Array) -> Array:
        """H⁺g within the span of the rows."""
        g, factor = self._lower(g), self.factor
        g = jax.linear_transpose(factor.shortest, g)(g)[0]
        return self.basis.lift(factor.shortest(factor.solve(g)))

    def _outside(self, g: Array) -> Array:
        """lam·H⁻¹g outside the span of the rows, where only the penalty acts."""
        if (Q := self.basis.Q) is None:
            return jnp.zeros_like(g)
        scaled = self.basis.inverse[:, None] * g
        return self.basis.inverse[:, None] * (scaled - Q @ (Q.T @ scaled))

    def _interpolates(self) -> Array:
        """lam is so small that dividing by it would magnify rounding, and the limit is closer."""
        squares = (self.small.A[:, len(self.small.free) :] ** 2).sum(axis=0)
        least = jnp.min(squares, initial=jnp.inf)
        return constant(self.lam) <= epsilon(squares) ** 0.5 * least


def compact(problem: Problem) -> tuple[Problem, Basis]:
    """An equivalent problem that is neither tall nor wide."""
    small, basis = narrow(problem)
    summary = Summary(1.0, 1, small.origin, small.shift, small.A, small.z, small.c).compress()
    return replace(small, A=summary.R, z=summary.z, c=summary.c), basis


@jax.custom_jvp
def _with_value(value: Array, carrier: Array) -> Array:
    """`value`, with the derivatives of `carrier`. If none is taken, jit drops the carrier."""
    return value


@_with_value.defjvp
def _with_value_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Array:
    return _with_value(*primals), tangents[1]
