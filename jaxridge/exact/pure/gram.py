"""The lean method: a Cholesky factor of AᵀA + lam·LᵀL, or of the rows' Gram matrix if they are few.

It squares the condition number and decides no rank, so it must know when it has lost its digits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve

from jaxridge.exact.pure.kernels import TINY, diagonal, sums, swept, weighted_product
from jaxridge.exact.pure.objective import FEW_ROWS, Fit, Objective
from jaxridge.exact.pure.transforms import with_value
from jaxridge.numerics.arrays import Array, Scalar, constant, epsilon, nonzero
from jaxridge.problem import accuracy
from jaxridge.problem.model.penalty import Diagonal

MIXTURES = 4  # of the targets, in which the rounding of long sums is measured


@dataclass(frozen=True)
class Primal:
    """The normal equations (G + lam·P)θ = b, with G = AᵀA, P = LᵀL and b = Aᵀz."""

    objective: Objective
    G: Array
    P: Array
    b: Array

    @staticmethod
    def of(J: Objective) -> Primal:
        fixed = J.fixed()
        L = fixed.problem.penalty
        G, b = fixed.normal_equations()
        P = jnp.diag(L.lengths**2) if isinstance(L, Diagonal) else L.adjoint(L.dense())
        return Primal(J, G, P, b)

    def differentiable(self, lam: Array, solve: Callable[[Array], Array]) -> Array:
        J = self.objective
        return jax.lax.custom_linear_solve(
            lambda v: J.times(v, lam), J.cross(), lambda _, g: solve(g), symmetric=True
        )

    def residual(self, x: Array, mix: Array, lam: Array) -> Array:
        """Of the equations for a mixture of the targets, from the rows if they are there."""
        J = self.objective.fixed()
        A = J.problem.A
        if J.products is None:
            g = weighted_product(A, J.share, J.problem.z @ mix - A @ (x @ mix))
        else:
            g = self.b @ mix - self.G @ (x @ mix)
        return g - lam * J.pull(x @ mix)

    def noise(self, lam: Array) -> Array:
        """The sum of squares of the inputs' rounding errors in each column."""
        squares = diagonal(self.G) + self.objective.mean**2
        return self.objective.effective_roundoff(lam, squares) ** 2 * squares


@dataclass(frozen=True)
class Dual:
    """(BBᵀ + lam·I)x = z, where B is A over L's diagonal d, and θ = Bᵀx/d. Weights scale the rows.

    Centred rows are dependent. The solution has no part along that dependence, so adding a multiple
    of it to the matrix changes nothing, and lets lam be 0.
    """

    objective: Objective
    G: Array
    P: Array
    b: Array
    root: Array  # of each row's share, and 0 for a row that does not count
    level: Array  # the multiple of root·rootᵀ that was added

    @staticmethod
    def of(J: Objective) -> Dual:
        fixed = J.fixed()
        problem = fixed.problem
        n = len(problem.A)
        root = jnp.broadcast_to(jnp.sqrt(fixed.share), (n, 1))
        B = problem.A / nonzero(problem.d)[None]
        G = root * (B @ B.T) * root.T
        level = jnp.trace(G) / n * float(problem.centred)
        identity = jnp.eye(n, dtype=G.dtype)
        # A traced penalty factor may be 0, and then these equations do not hold.
        b = jnp.where(problem.d.min() > 0, root * problem.z, jnp.nan)
        return Dual(J, G + level * root * root.T, identity, b, root, level)

    def lift(self, x: Array) -> Array:
        return _combination(self.objective.fixed(), self.root * x)

    def differentiable(self, lam: Array, solve: Callable[[Array], Array]) -> Array:
        """The weights multiply the equations, since their roots have no derivative at 0."""
        J = self.objective
        root = nonzero(self.root)
        factor = J.share / root**2

        def times(x: Array) -> Array:
            fitted = J.problem.A @ _combination(J, root * x) + self.level * (root.T @ x)
            return factor * root * fitted + lam * x

        def inverse(times: Callable[[Array], Array], g: Array) -> Array:
            x = solve(g)
            # The factor leaves out the columns of the rows of weight 0, which one step restores.
            return x + solve(g - times(x)) if J.share.ndim else x

        x = jax.lax.custom_linear_solve(times, factor * root * J.problem.z, inverse, inverse)
        return _combination(J, root * x)

    def residual(self, x: Array, mix: Array, lam: Array) -> Array:
        x = x @ mix
        fitted = constant(self.objective.problem.A) @ self.lift(x) + self.level * (self.root.T @ x)
        return self.b @ mix - self.root * fitted - lam * x

    def noise(self, lam: Array) -> Array:
        """The sum of squares of the inputs' rounding errors in each row."""
        J = self.objective.fixed()
        d = nonzero(J.problem.d)
        squares = diagonal(self.G) + self.root[:, 0] ** 2 * ((J.mean / d) ** 2).sum()
        typical = J.mean**2 + self.level * len(squares) / len(d) * d**2
        return J.effective_roundoff(lam, typical).max() ** 2 * squares


def _combination(J: Objective, weights: Array) -> Array:
    """Of the rows, over d²."""
    return J.problem.A.T @ weights / nonzero(J.problem.d[:, None]) ** 2


def equations(J: Objective) -> Primal | Dual:
    return Dual.of(J) if J.dual else Primal.of(J)


def fit(system: Primal | Dual, lam: Array) -> Fit:
    fixed = constant(lam)
    H = jnp.asarray(system.G + fixed * system.P)
    if len(H) <= TINY:
        inverse = -swept(H)
        x = (inverse[:, :, None] * system.b[None]).sum(axis=1)
        probes = jnp.diag(jnp.sqrt(_squares(system, fixed)))
        found = assessed(system, fixed, x, probes, inverse * diagonal(probes)[None], stable=True)
        solve = partial(jnp.matmul, inverse)
    else:
        solve = partial(cho_solve, (jax.lax.linalg.cholesky(H, symmetrize_input=False), True))
        found = solved(system, fixed, solve, stable=True)
    # Where the factorisation broke down, NaN must not reach the derivatives of what replaces it.
    sound = jnp.isfinite(found.digits)
    carrier = system.differentiable(lam, lambda g: jnp.where(sound, solve(g), 0))
    return found._replace(theta=with_value(jnp.where(sound, found.theta, 0), carrier))


def solved(
    system: Primal | Dual, lam: Array, solve: Callable[[Array], Array], *, stable: bool
) -> Fit:
    """The constant fit, from one call of `solve`."""
    m, k = system.b.shape
    probes: Array = accuracy.probes(m, system.b.dtype, seed=0) / accuracy.PROBES**0.5
    probes = jnp.sqrt(_squares(system, lam))[:, None] * probes
    both = solve(jnp.hstack([system.b, probes]))
    return assessed(system, lam, both[:, :k], probes, both[:, k:], stable=stable)


def assessed(
    system: Primal | Dual, lam: Array, x: Array, probes: Array, errors: Array, *, stable: bool
) -> Fit:
    """The fit that x stands for, where errors = H⁻¹·probes, and probes·probesᵀ ≈ H's diagonal.

    This is the estimate of `accuracy.digits`, with the one term that rules the normal equations:
    each is off by the rounding of its terms. Every size here is a square, since each root would be
    one more kernel to compile. `stable` says that the solver's errors scale with each column, as
    Cholesky's do, where those of eigenvectors scale with the longest.
    """
    J = system.objective.fixed()
    k = x.shape[1]
    weights = _squares(system, lam)[:, None]
    # The solution and its errors, as coefficients (plain) and as effects on the fit (scaled).
    if isinstance(system, Dual):
        theta, moved = jnp.split(system.lift(jnp.hstack([x, errors])), [k], axis=1)
        (plain,) = sums(theta**2)
        (plain_error,) = sums(moved**2, axes=(0, 1))
        scaled, explained = sums(weights * x**2, x * system.b)
    else:
        theta = jnp.asarray(x)
        is_coef = np.arange(len(x))[:, None] < J.problem.n_features
        (plain_error,) = sums(jnp.where(is_coef, errors, 0) ** 2, axes=(0, 1))
        plain, scaled, explained = sums(jnp.where(is_coef, x, 0) ** 2, weights * x**2, x * system.b)
    scaled_error, trace = sums(weights * errors**2, probes * errors, axes=(0, 1))
    h = weights[:, 0]
    data, noise, finite = sums(diagonal(system.G) / h, system.noise(lam) / h / len(h), h)
    squares = J.squares()
    terms = residual = scaled
    if isinstance(system, Primal):
        terms = 2 * (scaled + squares * jnp.minimum(data, 1))
        residual = jnp.maximum(squares - explained, 0)
    gain = jnp.maximum(scaled_error / nonzero(scaled), plain_error / nonzero(plain))
    error = (_precision(system, lam, x, terms, stable=stable) + noise) ** 2 * (terms * gain)
    # A direction made of the inputs' rounding would be the weakest one, and fit the residual.
    hidden = noise * (residual / 2 + 162 * noise * terms) * gain * (scaled_error / trace**2)
    error += jnp.where(hidden > 100 ** -accuracy.few_digits(x), hidden, 0)
    error = jnp.where(_underflows(x, system.b, squares, h), error + 1, error)
    error = jnp.where(jnp.isnan(error), jnp.inf, error).max()
    digits = jnp.where(error < jnp.inf, accuracy.as_digits(jnp.sqrt(error)), -jnp.inf)
    condition = jnp.where(error < jnp.inf, jnp.sqrt(scaled_error / trace), jnp.inf)
    return Fit(theta, jnp.where(jnp.isfinite(finite + squares.sum()), digits, jnp.nan), condition)


def _underflows(x: Array, b: Array, squares: Array, h: Array) -> Array:
    """For each target, whether something is too small for its rounding to be relative."""
    smallest = jnp.finfo(x.dtype).tiny / epsilon(x)
    size, signal, short = sums(jnp.abs(x), jnp.abs(b), (h[:, None] < smallest).astype(x.dtype))
    return (short > 0) | ((signal > 0) & (jnp.minimum(size, squares) < smallest))


def _squares(system: Primal | Dual, lam: Array) -> Array:
    """H's diagonal."""
    return diagonal(system.G) + lam * diagonal(system.P)


def _precision(
    system: Primal | Dual, lam: Array, x: Array, terms: Array, *, stable: bool
) -> Scalar:
    """How far each equation is off, relative to the root of `terms`.

    The errors of a long sum add up where values repeat, so they are measured: by the residual of a
    few mixtures of the targets, or by the check that streamed rows have kept.
    """
    J = system.objective
    m, k = x.shape
    long = len(J.problem.A) > FEW_ROWS
    assumed: Scalar = epsilon(x) / m**0.5 if long else epsilon(x)
    if J.products is not None:
        assumed = (epsilon(x) + 2 * J.precision) / m**0.5 + epsilon(x) * (m <= TINY)
    if stable and not long:
        return assumed
    mix = accuracy.probes(k, x.dtype, seed=1)[:, :MIXTURES] / k**0.5
    mix = np.eye(k, dtype=x.dtype) if k <= MIXTURES else mix
    residual = system.residual(x, mix * jax.lax.rsqrt(jnp.asarray(nonzero(terms)))[:, None], lam)
    return assumed + 2 * jnp.sqrt((residual**2 / _squares(system, lam)[:, None]).max())
