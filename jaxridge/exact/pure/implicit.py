"""Derivatives of the minimiser, from the condition ∇J = 0.

Derivatives through a factorisation are NaN at repeated singular values. So every factorisation is a
constant, and only has to supply a way to multiply by the inverse of H = AᵀA + lam·LᵀL.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxridge.exact.pure.objective import Objective
from jaxridge.exact.pure.transforms import with_value
from jaxridge.numerics.arrays import Array, constant, epsilon, nonzero


@dataclass(frozen=True)
class Inverse:
    """H⁻¹ = within + on_null_space/lam, on the span of the solutions and on the null space of A."""

    objective: Objective
    lam: Array
    within: Callable[[Array], Array]
    # K with KKᵀ = (LᵀL)⁺, or its diagonal. It is 0 if A has no null space.
    root: Array
    shrinkage: Array  # the sum of 1 − filter factor, over the span

    def minimiser(self, theta: Array) -> Array:
        """The constant θ at the minimum, given its derivatives."""
        J = self.objective
        # One Newton step from any point is exact, so it carries every derivative.
        step = self.solve(J.descent(theta, self.lam))
        # In the limit lam → 0 the least penalty decides: LᵀLθ stays in the span of the rows.
        pull = J.pull(theta)
        held = J.problem.A.T @ constant(J.share * (J.problem.A @ self.within(pull)))
        if J.products is not None:
            held += J.products[:, : len(theta)] @ constant(self.within(pull))
        step += jnp.where(self._interpolates, self.on_null_space(held - pull), 0)
        return with_value(theta, step)

    def solve(self, g: Array) -> Array:
        """H⁻¹g, differentiable in g and in H."""
        gain = jnp.where(self._interpolates, 0, 1 / nonzero(constant(self.lam)))
        return jax.lax.custom_linear_solve(
            lambda v: self.objective.times(v, self.lam),
            g,
            lambda _, g: self.within(g) + gain * self.on_null_space(g),
            symmetric=True,
        )

    def on_null_space(self, g: Array) -> Array:
        """lam·H⁻¹g on the null space of A, where only the penalty acts."""
        J = self.objective.fixed()
        lam = constant(self.lam)
        K = self.root
        g = g - J.times(self.within(g), lam)
        v = K[:, None] ** 2 * g if K.ndim == 1 else K @ (K.T @ g)
        return v - self.within(J.times(v, lam))

    @property
    def _interpolates(self) -> Array:
        """lam is so small that dividing by it would magnify rounding, and the limit is closer."""
        return self.shrinkage <= epsilon(self.root) ** 0.5
