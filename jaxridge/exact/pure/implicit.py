"""Derivatives of the minimiser, from the condition ∇J = 0.

Derivatives through a factorisation are NaN at repeated singular values. So every factorisation is a
constant, and only has to supply a way to multiply by the inverse of H = AᵀA + lam·LᵀL.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxridge.exact.method import DenseFactor
from jaxridge.exact.pure import equations
from jaxridge.exact.pure.objective import Objective
from jaxridge.numerics.arrays import Array, constant, epsilon, nonzero
from jaxridge.numerics.control import saved, with_value
from jaxridge.problem import accuracy, traced
from jaxridge.problem.factors.qr import QR
from jaxridge.problem.factors.reduced import Reduced
from jaxridge.problem.model.penalty import Diagonal


class Fit(NamedTuple):
    """What a factor gives at one lam."""

    theta: Array
    lam: Array
    digits: Array  # NaN if the data are not finite, and −∞ if the factorisation broke down
    condition: Array
    by_qr: Array


def fit(J: Objective, factor: DenseFactor, lam: Array, *, replaced: bool) -> Fit:
    """The factor's minimiser, with its derivatives. `replaced`: a QR follows a failed Cholesky."""
    if isinstance(factor, QR):
        theta = Inverse.of(J, factor, lam).minimiser(saved(factor.minimiser))
        digits = judged(J, factor.reduced, lam, factor.digits())
        return Fit(theta, lam, digits, factor.condition, jnp.bool(True))
    digits = equations.digits(J, factor)
    # Where the factorisation broke down, NaN must not reach the derivatives of what replaces it.
    sound = jnp.isfinite(digits)
    kept = sound if replaced else True
    carrier = equations.system_of(J).differentiable(
        factor.equations, lam, lambda g: jnp.where(kept, factor.inverse(g), 0)
    )
    theta = with_value(jnp.where(sound, factor.minimiser, 0), carrier)
    return Fit(theta, lam, digits, jnp.where(sound, factor.condition, jnp.inf), jnp.bool(False))


def judged(J: Objective, reduced: Reduced, lam: Array, digits: Array) -> Array:
    """The digits of a QR, less what the rounding of monomials may have hidden."""
    problem = reduced.problem
    digits = J.at_most_summed(digits)
    if J.evidence.monomials:
        hidden = traced.missed(problem, lam, J.cancellation * problem.lengths)
        digits = jnp.minimum(digits, accuracy.as_digits(hidden))
    return jnp.where(jnp.isfinite(problem.lengths.sum() + problem.y_norm.sum()), digits, jnp.nan)


def null_root(reduced: Reduced) -> Array:
    """As `Inverse` takes it."""
    problem, small, basis = reduced
    if isinstance(problem.penalty, Diagonal):
        singular = (small.lengths > 0).sum() < len(problem.d)
        return jnp.where(singular & (problem.d > 0), 1 / nonzero(problem.d), 0)
    assert basis.deflation is not None and basis.deflation.seen is not None
    return basis.deflation.seen


@dataclass(frozen=True)
class Inverse:
    """H⁻¹ = within + on_null_space/lam, on the span of the solutions and on the null space of A."""

    objective: Objective
    lam: Array
    within: Callable[[Array], Array]
    # K with KKᵀ = (LᵀL)⁺, or its diagonal. It is 0 if A has no null space.
    root: Array
    shrinkage: Array  # the sum of 1 − filter factor, over the span

    @staticmethod
    def of(J: Objective, factor: QR, lam: Array) -> "Inverse":
        W = saved(factor.root)
        shrinkage = saved(factor.lam * ((factor.reduced.problem.penalty @ W) ** 2).sum())
        return Inverse(J, lam, lambda g: W @ (W.T @ g), saved(null_root(factor.reduced)), shrinkage)

    def minimiser(self, theta: Array) -> Array:
        """The constant θ at the minimum, given its derivatives."""
        J = self.objective
        # One Newton step from any point is exact, so it carries every derivative.
        step = self.solve(J.descent(theta, self.lam))
        # In the limit lam → 0 the least penalty decides: LᵀLθ stays in the span of the rows.
        pull = J.problem.penalty.pull(theta)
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
