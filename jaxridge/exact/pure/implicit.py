"""The minimiser as a differentiable JAX function of the problem.

Derivatives through a factorisation are NaN at repeated singular values. So the factorisation is a
constant here, and derivatives come from the condition ∇J = 0 instead.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from jaxridge.numerics.arrays import Array, constant, epsilon, nonzero
from jaxridge.problem import traced
from jaxridge.problem.data.rows import Rows
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.dual import Basis, narrow
from jaxridge.problem.factor import Factor, factorize
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import Diagonal, deviations, penalty_of
from jaxridge.problem.quadratic import Problem, pose


@dataclass(frozen=True)
class Objective:
    """J twice: as a constant problem to factorise, and row by row to differentiate.

    A problem's rows are scaled by the roots of their weights, which have no derivative at 0.
    """

    fixed: Problem
    rows: Problem  # A and z are the data's rows, centred but not scaled
    share: Array  # of the weight
    changes: Array  # to each column, by the rule for rank
    lost: Array  # for each column, the size of a part that was dropped without proof

    @staticmethod
    def of(features: Rows, model: Model, eps: float) -> "Objective":
        """`eps` is that of the dtype in which the inputs came."""
        F, Y, weight = features
        # Without the barrier, XLA would spend minutes folding sums over a million ones.
        share = jax.lax.optimization_barrier(jnp.ones_like(Y[:, 0])) if weight is None else weight
        share = share / share.sum()
        uncertainty = traced.uncertainty(F, share, eps / 2, model.degree)
        F = traced.with_constants(F, share, uncertainty)
        problem = pose(traced.summarize(F, Y, share), model)
        if model.standardize:
            penalty = penalty_of(model, deviations(F, share))
            penalty = penalty.with_intercept(model.penalize_intercept) if problem.ones else penalty
            problem = replace(problem, penalty=penalty)
        A, z = problem.rows(F, Y)
        fixed = constant(problem)
        changes = lost = 0 * fixed.d
        if len(fixed.A):
            found = traced.Dependencies.of(fixed, traced.column_noise(fixed, F, share, uncertainty))
            fixed, changes, lost = (
                found.rotated(fixed),
                found.changes,
                found.lost(monomials=model.degree > 1),
            )
        return Objective(fixed, replace(problem, A=A, z=z), share, changes, lost)

    def with_penalty_of(self, other: "Objective") -> "Objective":
        fixed = replace(self.fixed, penalty=other.fixed.penalty)
        return replace(self, fixed=fixed, rows=replace(self.rows, penalty=other.rows.penalty))

    def pull(self, theta: Array) -> Array:
        """LᵀLθ."""
        return jax.grad(lambda t: self.rows.penalty.squared(t).sum() / 2)(theta)

    def back_project(self, residuals: Array) -> Array:
        return self.rows.A.T @ (self.share[:, None] * residuals)


@dataclass(frozen=True)
class System:
    """H = AᵀA + lam·LᵀL, half the Hessian of J, factorised."""

    objective: Objective
    lam: Array
    small: Problem
    basis: Basis
    factor: Factor

    @staticmethod
    def of(objective: Objective, lam: Array) -> "System":
        small, basis = compact(objective.fixed)
        return System(objective, lam, small, basis, factorize(small, constant(lam)))

    def minimiser(self) -> Array:
        J, A = self.objective, self.objective.rows.A
        theta = self.basis.lift(self.factor.minimiser())
        pull = J.pull(theta)
        # One Newton step from any point is exact, so it carries every derivative.
        step = self.solve(J.back_project(J.rows.z - A @ theta) - self.lam * pull)
        # Where H is singular, the least penalty decides: LᵀLθ stays in the span of the rows.
        drift = A.T @ constant(J.share[:, None] * (A @ self._within(pull))) - pull
        step += jnp.where(self._interpolates(), self._outside(drift), 0)
        if (N := self.factor.null) is not None:
            step += self.basis.lift(N @ (N.T @ self.basis.lower(drift)))
        return _with_value(theta, step)

    def solve(self, g: Array) -> Array:
        """H⁻¹g, differentiable in g and in H."""
        J = self.objective

        def inverse(_: Callable[[Array], Array], g: Array) -> Array:
            gain = jnp.where(self._interpolates(), 0, 1 / nonzero(constant(self.lam)))
            return self._within(g) + gain * self._outside(g)

        def times(v: Array) -> Array:
            return J.back_project(J.rows.A @ v) + self.lam * J.pull(v)

        return jax.lax.custom_linear_solve(times, g, inverse, symmetric=True)

    def _within(self, g: Array) -> Array:
        """H⁺g within the span of the rows."""
        g, factor = self.basis.lower(g), self.factor
        g = jax.linear_transpose(factor.shortest, g)(g)[0]
        return self.basis.lift(factor.shortest(factor.solve(g)))

    def _outside(self, g: Array) -> Array:
        """lam·H⁻¹g outside the span of the rows, where only the penalty acts."""
        if (Q := self.basis.Q) is None:
            return jnp.zeros_like(g)
        assert self.basis.inverse is not None
        scaled = self.basis.inverse[:, None] * g
        return self.basis.inverse[:, None] * (scaled - Q @ (Q.T @ scaled))

    def _interpolates(self) -> Array:
        """lam is so small that dividing by it would magnify rounding, and the limit is closer."""
        squares = (self.small.A[:, len(self.basis.free) :] ** 2).sum(axis=0)
        least = jnp.min(squares, initial=jnp.inf)
        return constant(self.lam) <= epsilon(squares) ** 0.5 * least


def compact(problem: Problem) -> tuple[Problem, Basis]:
    """An equivalent problem that is neither tall nor wide."""
    small, basis = narrow(problem)
    if basis.free:  # with a traced penalty_factor, these columns only might be free
        lengths = jnp.asarray(small.d).at[: len(basis.free)].set(problem.d[jnp.array(basis.free)])
        small = replace(small, penalty=Diagonal(lengths, small.free))
    one = jnp.ones(())
    summary = Summary(one, one, small.origin, small.shift, small.A, small.z, small.c).compress()
    return replace(small, A=summary.R, z=summary.z, c=summary.c), basis


@jax.custom_jvp
def _with_value(value: Array, carrier: Array) -> Array:
    """`value`, with the derivatives of `carrier`. If none is taken, jit drops the carrier."""
    return value


@_with_value.defjvp
def _with_value_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    return _with_value(*primals), tangents[1]
