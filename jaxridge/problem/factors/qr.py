"""The closed form by QR: ridge is least squares on the stack [A; √lam·L] (Golub, 1965).

The columns are scaled to unit length, so the accuracy does not depend on their units. Above them
stands a diagonal of the size of their rounding. That keeps R invertible, and makes Householder's
method that of Gram and Schmidt, which is accurate row by row (Björck and Paige, 1992).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from jaxridge.numerics.arrays import Array, Scalar, epsilon, namespace, nonzero
from jaxridge.numerics.triangular import solve_upper, triangle
from jaxridge.problem import accuracy
from jaxridge.problem.factors.reduced import Reduced

FLOOR = 4  # roundings. With fewer, the coefficients of a hopeless problem round its fit away


@dataclass(frozen=True)
class QR:
    """A `Factor`."""

    reduced: Reduced
    lam: Scalar
    times_root: Callable[[Array], Array]  # `reduced_root @`, by substitution, for more digits
    rotated: Array  # Qᵀz
    root: Array  # W, where WWᵀ = H⁻¹
    reduced_root: Array  # the same for the reduced problem
    minimiser: Array
    condition: Array

    @staticmethod
    def of(reduced: Reduced, lam: Scalar) -> QR:
        _, small, basis = reduced
        xp = namespace(small.A)
        p = len(small.d)
        used = small.lengths > 0
        scale = xp.where(used, 1 / nonzero(xp.hypot(small.lengths, lam**0.5 * small.d)), 0)
        floor = xp.diag(xp.where(used, FLOOR * epsilon(scale), 1).astype(scale.dtype))
        penalty = lam**0.5 * small.penalty.dense()
        stack = xp.vstack([floor, small.A * scale[None], penalty * scale[None]])
        R, rotated, _ = triangle(stack, xp.pad(small.z, [(p, len(penalty)), (0, 0)]))

        def times_root(u: Array) -> Array:
            return scale[:, None] * solve_upper(R, u)

        both = solve_upper(R, xp.hstack([xp.eye(p, dtype=R.dtype), rotated]))
        unknowns = scale[:, None] * both
        root, minimiser = xp.split(basis.lift(unknowns), [p], axis=1)
        condition = _largest_singular_value(both[:, :p])
        return QR(reduced, lam, times_root, rotated, root, unknowns[:, :p], minimiser, condition)

    def solve(self, g: Array) -> Array:
        return self.root @ (self.root.T @ g)

    def digits(
        self,
        theta: Array | None = None,
        *,
        precision: float | None = None,
        noise: Array | None = None,
        correction: Array | None = None,
    ) -> Array:
        """`accuracy.digits` of the minimiser, or of a θ that was refined against the rows."""
        share: Scalar = 0.0
        if theta is None and self.reduced.small.squared:
            share = accuracy.amplification(self.condition, True) / self.condition**2
        theta = self.minimiser if theta is None else theta
        drift = self.reduced.drift(theta, self.reduced_root @ self.rotated, self.solve)
        return accuracy.digits(
            self.reduced.problem,
            self.lam,
            theta,
            self.solve,
            precision=precision,
            noise=noise,
            squared=share,
            correction=correction,
            drift=drift,
        ) * float(self.reduced.basis.certain)


def _largest_singular_value(M: Array) -> Array:
    """From below, by the power method, and at least 1."""
    xp = namespace(M)
    v = M @ accuracy.probes(M.shape[1], M.dtype, seed=0)
    v = v / xp.sqrt((v**2).sum())
    return xp.fmax(xp.sqrt(((M.T @ v) ** 2).sum()), 1)
