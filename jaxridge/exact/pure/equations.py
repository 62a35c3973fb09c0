"""The normal equations of traced rows, their derivatives, and the rounding of their long sums."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.exact.pure.objective import FEW_ROWS, Objective
from jaxridge.numerics.arrays import Array, Scalar, constant, diagonal, nonzero, rough_norms, sums
from jaxridge.numerics.gram import LARGE, by_halves, rough_product
from jaxridge.problem import accuracy
from jaxridge.problem.factors.cholesky import Cholesky, NormalEquations
from jaxridge.problem.factors.dual import RowSpace
from jaxridge.problem.factors.reduced import Basis

MANY_ROWS = 2**16
MIXTURES = 4  # of the targets, in which the rounding of long sums is measured

Inverse: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True)
class Primal:
    objective: Objective

    def equations(self, lam: Array | None = None) -> NormalEquations:
        """Given the one `lam` that they are solved at, many rows may take a rough product."""
        J = self.objective.fixed()
        A = J.problem.A
        P = J.problem.penalty.gram()
        residual = None
        if lam is None or not _is_worth_refining(J):
            G, b = J.normal_equations()
        else:
            fixed = constant(lam)
            G = rough_product(A, J.share, fixed * P)
            b = by_halves(A, J.share, J.problem.z)
            residual = lambda g, x: g - J.times(x, fixed)  # noqa: E731
        lengths = jnp.sqrt(diagonal(G))
        return NormalEquations(J.problem, G, P, b, lengths, J.y_norm(), residual=residual)

    def differentiable(self, equations: NormalEquations, lam: Array, inverse: Inverse) -> Array:
        J = self.objective
        return jax.lax.custom_linear_solve(
            lambda v: J.times(v, lam), J.cross(), lambda _, g: inverse(g), symmetric=True
        )

    def residual(self, equations: NormalEquations, lam: Array, x: Array, mix: Array) -> Array:
        """Of the equations for a mixture of the targets, from the rows if they are there."""
        J = self.objective.fixed()
        A = J.problem.A
        pull = lam * J.problem.penalty.pull(x)
        if J.products is not None:
            return equations.b @ mix - equations.G @ x - pull
        return by_halves(A, J.share, J.problem.z @ mix - A @ x) - pull

    def noise(self, equations: NormalEquations, lam: Array) -> Array:
        """The length of the inputs' rounding errors in each column."""
        squares = diagonal(equations.G) + self.objective.mean**2
        return self.objective.effective_roundoff(lam, squares) * jnp.sqrt(squares)


@dataclass(frozen=True)
class Dual:
    """Weights scale the rows.

    Centred rows are dependent. The solution has no part along that dependence, so adding a multiple
    of it to the matrix changes nothing, and lets lam be 0.
    """

    objective: Objective

    @property
    def root(self) -> Array:
        """Of each row's share, and 0 for a row that does not count."""
        J = self.objective
        return jnp.broadcast_to(jnp.sqrt(constant(J.share)), (len(J.problem.A), 1))

    def equations(self, lam: Array | None = None) -> NormalEquations:
        J = self.objective.fixed()
        problem = J.problem
        root = self.root
        B = problem.A / nonzero(problem.d)[None]
        G = root * (B @ B.T) * root.T
        G += jnp.trace(G) / len(G) * float(problem.centred) * root * root.T
        # A traced penalty factor may be 0, and then these equations do not hold.
        z = jnp.where(problem.d.min() > 0, root * problem.z, jnp.nan)
        basis = _combination(J, root)
        return NormalEquations.of_dual(problem, G, z, J.y_norm(), basis)

    def differentiable(self, equations: NormalEquations, lam: Array, inverse: Inverse) -> Array:
        """The weights multiply the equations, since their roots have no derivative at 0."""
        J = self.objective
        root = nonzero(self.root)
        factor = J.share / root**2
        combination = _combination(J, root)

        def times(x: Array) -> Array:
            fitted = J.problem.A @ combination.lift(x) + self._level(equations) * (root.T @ x)
            return factor * root * fitted + lam * x

        def solve(times: Inverse, g: Array) -> Array:
            x = inverse(g)
            # The factor leaves out the columns of the rows of weight 0, which one step restores.
            return x + inverse(g - times(x)) if J.share.ndim else x

        z = factor * root * J.problem.z
        return combination.lift(jax.lax.custom_linear_solve(times, z, solve, solve))

    def residual(self, equations: NormalEquations, lam: Array, x: Array, mix: Array) -> Array:
        fitted = equations.problem.A @ equations.basis.lift(x)
        fitted += self._level(equations) * (self.root.T @ x)
        return equations.b @ mix - self.root * fitted - lam * x

    def noise(self, equations: NormalEquations, lam: Array) -> Array:
        """The length of the inputs' rounding errors in each row."""
        J = self.objective.fixed()
        d = nonzero(J.problem.d)
        squares = diagonal(equations.G) + self.root[:, 0] ** 2 * ((J.mean / d) ** 2).sum()
        typical = J.mean**2 + self._level(equations) * len(squares) / len(d) * d**2
        return J.effective_roundoff(lam, typical).max() * jnp.sqrt(squares)

    def _level(self, equations: NormalEquations) -> Array:
        """The multiple of root·rootᵀ that was added."""
        return jnp.trace(equations.G) / (len(equations.G) + 1) * float(equations.problem.centred)


def _is_worth_refining(J: Objective) -> bool:
    """A step of refinement takes three products of the rows with the targets."""
    n, p = J.problem.A.shape
    is_large = n >= MANY_ROWS and p >= max(LARGE, 8 * len(J.problem.c))
    return is_large and J.problem.A.dtype == np.float32 and J.products is None


def _combination(J: Objective, root: Array) -> Basis:
    """θ as a combination of the rows, over d²."""
    return Basis((RowSpace(J.problem.A.T, 1 / nonzero(J.problem.d) ** 2, weights=root),))


def system_of(J: Objective) -> Primal | Dual:
    return Dual(J) if J.dual else Primal(J)


def digits(J: Objective, factor: Cholesky, *, stable: bool = True) -> Array:
    """NaN if the data are not finite, and −∞ if the factorisation broke down.

    `stable` says that the solver's errors scale with each column, as Cholesky's do, where those of
    eigenvectors scale with the longest.
    """
    system = system_of(J)
    equations = factor.equations
    lam = jnp.asarray(constant(factor.lam))
    off: Scalar = 2 * J.precision
    if len(J.problem.A) > FEW_ROWS or not stable:  # the errors add up where values repeat
        k = factor.x.shape[1]
        mix: Array = np.eye(k, dtype=lam.dtype)
        if k > MIXTURES:
            mix = accuracy.probes(k, lam.dtype, seed=1)[:, :MIXTURES] * (accuracy.PROBES / k) ** 0.5
        mix = mix / nonzero(factor.terms)[:, None]
        residual = system.residual(equations, lam, factor.x @ mix, mix)
        off += 2 * rough_norms(residual / jnp.sqrt(equations.diagonal(lam))[:, None]).max()
    found = J.at_most_summed(factor.digits(off, factor.noise(system.noise(equations, lam))))
    found = jnp.where(jnp.isfinite(factor.condition), found, -jnp.inf)
    size = sums(diagonal(equations.G))[0] + equations.y_norm.sum()
    return jnp.where(jnp.isfinite(size), found, jnp.nan)
