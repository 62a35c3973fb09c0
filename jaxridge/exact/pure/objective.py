"""The objective as the pure functions hold it: differentiable in the rows, weights and penalty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from jaxridge.exact.method import Method
from jaxridge.numerics.arrays import Array, Scalar, constant, sums
from jaxridge.numerics.control import varying_alike
from jaxridge.numerics.gram import LARGE, TINY, in_blocks, normal_products, weighted_product
from jaxridge.problem import accuracy, rank, traced
from jaxridge.problem.data.rows import Rows
from jaxridge.problem.factors.cholesky import has_dual_form
from jaxridge.problem.factors.reduced import Reduced, full_rank_form
from jaxridge.problem.model.options import Model
from jaxridge.problem.quadratic import Problem, pose, without_rows

FEW_ROWS = 64  # too few for the rounding errors of a sum over them to add up
SINGLE = rank.roundoff(jnp.float32)


@dataclass(frozen=True)
class Objective:
    """J(θ) = Σ shareᵢ·(aᵢ·θ − zᵢ)² + θᵀGθ − 2·θᵀg + c + lam·‖Lθ‖², where products = [G | g].

    The rows are not scaled by the roots of their weights, which have no derivative at 0.
    """

    problem: Problem  # A and z are the rows, centred if the intercept is free
    share: Array  # of the weight: one number for all the rows, or a column
    mean: Array  # of A's columns before centring
    roundoff: Scalar  # of the dtype that the inputs came in
    # The same problem with no more rows than it needs and the inputs' rounding, as a constant.
    compressed: Callable[[], Problem]
    uncertainty: Callable[[], Array]  # of each column, relative to its values
    count: Array  # of the rows with a weight above 0
    evidence: rank.Evidence
    products: Array | None = None  # of rows that are no longer held
    cancellation: Scalar = 0.0  # `traced.cancellation` of the monomials

    @staticmethod
    def of(rows: Rows, model: Model, roundoff: float, *, residuals: bool = False) -> Objective:
        """Of rows of inputs, which came in a dtype with this `roundoff`.

        An error in the mean enters the solution only as its square, but `residuals` in full.
        """
        F = model.features.expand(rows.X)
        Y = rows.Y
        share = traced.shares(rows)
        deviation = traced.scales(F, share, roundoff, model)
        x_origin, x_shift = mean_in_two_parts(F, share, uniform=rows.weight is None)
        y_origin, y_shift = mean_in_two_parts(Y, share, uniform=rows.weight is None)
        if rows.weight is None and len(F) <= FEW_ROWS and not residuals:  # one pass is enough
            x_origin = share @ F
            x_shift = jnp.zeros_like(x_origin)
            y_origin = Y[0]
            y_shift = share @ (Y - Y[:1])
        origin = jnp.concatenate([x_origin, y_origin])
        shift = jnp.concatenate([x_shift, y_shift])
        problem = without_rows(model, origin, shift, deviation)
        A, z = problem.rows(F, Y)
        if max(FEW_ROWS, A.shape[1]) < len(A) and TINY < A.shape[1] < LARGE and not in_blocks(A):
            A = jax.lax.optimization_barrier(A.T).T  # or XLA holds the rows in both layouts

        # Only QR reads these, so they must not be computed outside its branch.
        def uncertainty() -> Array:
            relative = traced.uncertainty(F, share, roundoff, model.degree)
            return jnp.pad(relative, (0, int(problem.ones)))

        def compressed() -> Problem:
            relative = uncertainty()[: F.shape[1]]
            summary = traced.summarize(*constant((F, Y, share)), relative)
            return constant(pose(summary, model, deviation=deviation))

        count = jnp.asarray(len(F) if rows.weight is None else (share > 0).sum(), F.dtype)
        each = jnp.asarray(1 / len(F), F.dtype) if rows.weight is None else share[:, None]
        return Objective(
            *varying_alike((replace(problem, A=A, z=z), each)),
            constant(jnp.pad(problem.origin[: F.shape[1]], (0, int(problem.ones)))),
            roundoff,
            compressed,
            uncertainty,
            count,
            traced.evidence(count, roundoff, model),
            cancellation=traced.cancellation(rows.X, share, model.features),
        )

    @property
    def wide(self) -> bool:
        return self.products is None and len(self.problem.A) <= len(self.problem.d)

    @property
    def dual(self) -> bool:
        """Whether the Gram matrix of the rows can stand in for the larger one of the columns."""
        return self.wide and has_dual_form(self.problem) and len(self.problem.A) > 1

    def method(self, asked: Method) -> Method:
        """Wide rows without a dual form would have a singular Gram matrix."""
        return "qr" if asked == "auto" and self.wide and not self.dual else asked

    @property
    def precision(self) -> Scalar:
        """The relative error with which rows that are no longer held were summed."""
        return self.evidence.summed

    def at_most_summed(self, digits: Array) -> Array:
        """No solution has more digits than the sums that it came from."""
        if self.products is None:
            return digits
        return jnp.minimum(digits, accuracy.as_digits(jnp.asarray(self.precision)))

    def reduced(self, least: Array) -> Reduced:
        """For a QR at any lam from `least` up."""
        problem = self.compressed()
        if len(problem.A) == 0:  # centring leaves nothing of a single row
            problem = replace(problem, A=rank.not_wide(problem.A, 1), z=rank.not_wide(problem.z, 1))
        assert problem.noise is not None
        roundoff = self.effective_roundoff(constant(least), problem.lengths**2 + self.mean**2)
        problem = replace(problem, noise=problem.noise * (roundoff / self.roundoff))
        return full_rank_form(problem, self.evidence)

    def fixed(self) -> Objective:
        """The same, hidden from differentiation."""
        problem, share, products = constant((self.problem, self.share, self.products))
        return replace(self, problem=problem, share=share, products=products)

    def target(self, index: Array) -> Objective:
        """The objective of one target."""
        products = self.products
        if products is not None:
            p = len(products)
            products = jnp.hstack([products[:, :p], products[:, p + index][:, None]])
        return replace(
            self,
            problem=self.problem.targets(index[None]),
            products=products,
            compressed=lambda: self.compressed().targets(index[None]),
        )

    def with_penalty_of(self, other: Objective) -> Objective:
        penalty = other.problem.penalty
        return replace(
            self,
            problem=replace(self.problem, penalty=penalty),
            compressed=lambda: replace(self.compressed(), penalty=constant(penalty)),
        )

    def normal_equations(self) -> tuple[Array, Array]:
        """AᵀA and Aᵀz, with the weights."""
        G, g = normal_products(self.problem.A, self.share, self.problem.z)
        if self.products is None:
            return G, g
        return G + self.products[:, : len(G)], g + self.products[:, len(G) :]

    def cross(self) -> Array:
        """Aᵀz, with the weights."""
        g = weighted_product(self.problem.A, self.share, self.problem.z)
        return g if self.products is None else g + self.products[:, len(g) :]

    def mse(self, theta: Array) -> Array:
        """For each target."""
        problem = self.problem
        found = (self.share * (problem.A @ theta - problem.z) ** 2).sum(axis=0) + problem.c
        if self.products is not None:
            G, g = jnp.split(self.products, [len(theta)], axis=1)
            found += (theta * (G @ theta - 2 * g)).sum(axis=0)
        return jnp.maximum(found, 0)

    def y_norm(self) -> Array:
        """The root of J at θ = 0, for each target. If its square underflows, a lower bound."""
        z = self.problem.z
        squares, sizes = sums(self.share * z**2, self.share * jnp.abs(z))
        return jnp.maximum(jnp.sqrt(squares + constant(self.problem.c)), sizes)

    def times(self, v: Array, lam: Scalar) -> Array:
        """Hv, where H = AᵀA + lam·LᵀL is half the Hessian."""
        A = self.problem.A
        product = weighted_product(A, self.share, A @ v) + lam * self.problem.penalty.pull(v)
        return product if self.products is None else product + self.products[:, : len(v)] @ v

    def descent(self, theta: Array, lam: Scalar) -> Array:
        """Minus half the gradient."""
        A = self.problem.A
        g = weighted_product(A, self.share, self.problem.z - A @ theta)
        g -= lam * self.problem.penalty.pull(theta)
        if self.products is None:
            return g
        return g + self.products[:, len(g) :] - self.products[:, : len(g)] @ theta

    def effective_roundoff(self, lam: Array, squares: Array) -> Array:
        """For each column of this mean square, the roundoff that the rule for rank is to allow for.

        Half precision is too coarse to judge by unless it must: real directions would go. So its
        values count as given, in float32, wherever the penalty outweighs their rounding errors.
        """
        noise = (rank.ROUNDINGS * self.roundoff) ** 2 * squares
        weak = lam * constant(self.problem.penalty.floor) ** 2 <= noise
        return jnp.where(weak, self.roundoff, jnp.minimum(self.roundoff, SINGLE)).astype(lam.dtype)


def mean_in_two_parts(M: Array, share: Array, *, uniform: bool) -> tuple[Array, Array]:
    """The mean as it is first found, and what that leaves: the corrected two-pass algorithm."""
    if uniform:
        origin = constant(M.mean(axis=0))
        return origin, (M - origin[None]).mean(axis=0)
    origin = constant((share[:, None] * M).sum(axis=0))
    return origin, share @ (M - origin[None])
