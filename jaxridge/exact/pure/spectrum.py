"""One decomposition that serves every lam, and the degrees of freedom and errors that it gives.

In a basis W that makes both WᵀAᵀAW and WᵀLᵀLW diagonal, every lam is a division. For the plain
penalty W holds the singular vectors, and for any other, the generalised ones (Van Loan, 1976).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxridge.exact.leave_one_out import Leverage, fraction
from jaxridge.exact.method import Method, quickest
from jaxridge.exact.pure import equations
from jaxridge.exact.pure.implicit import Inverse, judged, null_root
from jaxridge.exact.pure.objective import Objective
from jaxridge.numerics.arrays import Array, constant, epsilon, nonzero
from jaxridge.numerics.control import with_value
from jaxridge.numerics.triangular import solve_upper
from jaxridge.problem import accuracy, rank
from jaxridge.problem.accuracy import few_digits
from jaxridge.problem.factors.cholesky import Cholesky
from jaxridge.problem.factors.qr import QR
from jaxridge.problem.model.options import Model


class Decomposition(NamedTuple):
    W: Array
    data: Array  # the diagonal of WᵀAᵀAW
    penalty: Array  # that of WᵀLᵀLW
    projected: Array  # WᵀAᵀz
    root: Array  # as `Inverse` takes it
    resolved: Array  # how many of W's columns the rows are known to see

    def gain(self, lam: Array) -> Array:
        """The diagonal of (WᵀHW)⁻¹, with a column for each lam in a row of them."""
        total = self.data[:, None] + constant(lam) * self.penalty[:, None]
        return jnp.where(total > 0, 1 / nonzero(total), 0)

    def minimiser(self, lam: Array) -> Array:
        return self.W @ (self.gain(lam) * self.projected)

    def inverse(self, J: Objective, lam: Array) -> Inverse:
        gain = self.gain(lam)
        shrinkage = jnp.max(constant(lam) * (self.penalty @ gain))
        return Inverse(J, lam, lambda g: self.W @ (gain * (self.W.T @ g)), self.root, shrinkage)


class Decomposed(NamedTuple):
    """All are constants."""

    spectrum: Decomposition
    digits: Array  # at each lam
    by_qr: Array


def decomposed(J: Objective, lams: Array, model: Model, method: Method) -> Decomposed:
    J = J.fixed()
    return quickest(
        J.method(method),
        lambda: Decomposed(*_by_eigenvectors(J, lams, model), jnp.asarray(False)),
        lambda: Decomposed(*_by_svd(J, lams), jnp.asarray(True)),
    )


def _by_eigenvectors(J: Objective, lams: Array, model: Model) -> tuple[Decomposition, Array]:
    system = equations.system_of(J).equations()
    penalty = J.problem.penalty
    d = J.problem.d
    if system.dual:
        # Centred rows are dependent along the roots of their shares, so that direction is left out.
        Q = jnp.linalg.qr(equations.Dual(J).root, mode="complete")[0][:, int(J.problem.centred) :]
        values, V = _eigenvectors(Q.T @ system.G @ Q)
        V = Q @ V
    elif model.penalty_factor is None and model.penalty_matrix is None:
        values, V = _eigenvectors(system.G / (d[:, None] * d[None]))
        V /= d[:, None]
    else:  # L may be singular, so the coordinates are those that make one H the identity
        H = system.G + lams.max() * system.P
        T = jax.lax.linalg.cholesky(jnp.asarray(H), symmetrize_input=False).T
        inverse = solve_upper(T, jnp.eye(len(T), dtype=T.dtype))
        values, V = _eigenvectors(inverse.T @ system.G @ inverse)
        V = inverse @ V
    weights = jnp.ones_like(values) if J.dual else ((penalty @ V) ** 2).sum(axis=0)
    rounding = rank.tolerance(V) * values[-1]
    resolved = (values > rounding).sum(dtype=jnp.int32)

    def digits(lam: Array) -> Array:
        total = (values + lam * weights)[:, None]
        found = equations.digits(
            J, Cholesky.of(system, lam, lambda g: V @ (V.T @ g / total)), stable=False
        )
        # The estimate multiplies by H⁻¹, so it knows nothing if rounding has decided an eigenvalue.
        return jnp.where(total.min() > rounding, found, jnp.minimum(found, 0))

    if system.dual:
        # Each row of weight 0 accounts for one of the least eigenvalues.
        real = jnp.arange(len(values)) >= (equations.Dual(J).root == 0).sum()
        U = jnp.where(real[None], V / jnp.sqrt(values)[None], 0)
        projected = values[:, None] * (U.T @ system.b)
        spectrum = Decomposition(
            system.basis.lift(U), values, weights, projected, 1 / nonzero(d), resolved
        )
    else:
        root = jnp.zeros_like(d if model.penalty_matrix is None else V)
        spectrum = Decomposition(V, values, weights, V.T @ system.b, root, resolved)
    return spectrum, jax.vmap(digits)(lams)


def _eigenvectors(G: Array) -> tuple[Array, Array]:
    """An eigenvalue that rounding has made 0 or negative is raised, so that it can divide."""
    V, values = jax.lax.linalg.eigh(jnp.asarray(G), symmetrize_input=False)
    return jnp.maximum(values, epsilon(G) * nonzero(values[-1])), V


def _by_svd(J: Objective, lams: Array) -> tuple[Decomposition, Array]:
    reduced = J.reduced(lams.min())
    problem, small, basis = reduced
    # With the identity for its targets, the QR gives the rows of Q that belong to A.
    identity = jnp.eye(len(small.A), dtype=lams.dtype)
    factor = QR.of(reduced._replace(small=replace(small, z=identity)), lams.max())
    U, cosines, Vt = jnp.linalg.svd(factor.rotated.T, full_matrices=False)
    used = jnp.arange(len(Vt)) < (small.lengths > 0).sum()
    cosines = jnp.where(used, cosines, 0)
    unknowns = jnp.where(used[None], factor.times_root(Vt.T), 0)
    W = basis.lift(unknowns)
    weights = ((problem.penalty @ W) ** 2).sum(axis=0)
    projected = cosines[:, None] * (U.T @ problem.z)
    spectrum = Decomposition(
        W, cosines**2, weights, projected, null_root(reduced), used.sum(dtype=jnp.int32)
    )

    def digits(lam: Array) -> Array:
        theta = spectrum.minimiser(lam)
        solve = spectrum.inverse(J, lam).within
        # The SVD's errors are relative to the largest lam, so they are measured.
        descent = problem.A.T @ (problem.z - problem.A @ theta)
        descent -= lam * J.problem.penalty.pull(theta)
        v = unknowns @ (spectrum.gain(lam) * projected)
        drift = reduced.drift(theta, v, solve)
        found = accuracy.digits(problem, lam, theta, solve, correction=solve(descent), drift=drift)
        return judged(J, reduced, lam, found)

    return spectrum, jax.vmap(digits)(lams)


@dataclass(frozen=True)
class Smoother:
    """The results at one lam, with values from the spectrum and derivatives from H⁻¹."""

    objective: Objective
    spectrum: Decomposition

    def minimiser(self, lam: Array) -> Array:
        return self.spectrum.inverse(self.objective, lam).minimiser(self.spectrum.minimiser(lam))

    def df(self, lam: Array) -> Array:
        """The trace of H⁻¹AᵀA."""
        J = self.objective
        A = J.problem.A
        solve = self.spectrum.inverse(J, lam).solve
        carrier = (
            (J.share * A * solve(A.T).T).sum()
            if J.wide
            else jnp.trace(solve(J.normal_equations()[0]))
        )
        return with_value(self.spectrum.data @ self.spectrum.gain(lam)[:, 0], carrier)

    def gcv(self, lam: Array) -> Array:
        """MSE/(1 − df/n)². The intercept counts in df only if the model can interpolate."""
        J = self.objective
        count = J.count
        centred = float(J.problem.centred)
        interpolates = self.spectrum.resolved.astype(count.dtype) + centred >= count
        slack = 1 - (self.df(lam) + jnp.where(interpolates, centred, 0)) / count
        return _held_out(J.mse(self.minimiser(lam)).mean(), slack, self._floor(lam))

    def leave_one_out(self, lam: Array) -> Array:
        """Each residual over 1 − leverage, with lam scaled by the other rows' share."""
        J = self.objective
        A = J.problem.A
        rest = (lam * (1 - J.share)).T
        solved = self.spectrum.inverse(J, rest).solve(A.T).T
        leverage = J.share * ((A * solved).sum(axis=1, keepdims=True) + float(J.problem.centred))
        residuals, slack, floor = self._residuals(constant(lam))
        residuals = with_value(residuals, J.problem.z - solved @ J.cross())
        slack = with_value(slack, 1 - leverage)
        squares = (residuals**2).mean(axis=1, keepdims=True)
        return (J.share * _held_out(squares, slack, jnp.where(J.share > 0, floor, 0))).sum()

    def _residuals(self, lam: Array) -> tuple[Array, Array, Array]:
        """Each row's residual, its 1 − leverage, and the least of that which rounding allows."""
        J = self.objective.fixed()
        W, data, penalty, projected, _, resolved = self.spectrum
        lengths = jnp.sqrt(nonzero(data))
        U = jnp.where(data[None] > 0, J.problem.A @ W / lengths[None], 0)
        uz = projected / lengths[:, None]
        q = jnp.broadcast_to(J.share, U[:, :1].shape)
        # If the rows are independent, least squares fits each one exactly.
        fitted = (q > 0) & (resolved + int(J.problem.centred) >= (q > 0).sum(dtype=jnp.int32))
        left = 1 - q * ((U * U).sum(axis=1, keepdims=True) + float(J.problem.centred))
        left = jnp.where(fitted, 0, jnp.maximum(left, epsilon(W)))[:, 0]
        residuals = jnp.where(fitted, 0, J.problem.z - U @ uz)
        rows = Leverage(nonzero(data) / penalty, uz, q[:, 0], U, left, residuals)

        def alone(index: Array) -> tuple[Array, ...]:
            return tuple(part[0] for part in fraction(rows.take(index[None]), lam[None]))

        # The series needs a number of terms, so rows of their own weights each take their own.
        each = J.share.ndim > 0
        top, bottom = jax.vmap(alone)(jnp.arange(len(U))) if each else fraction(rows, lam[None])
        scale = (1 - q) * jnp.where(fitted, jnp.maximum(lam, epsilon(W) ** 2 / bottom.max()), 1)
        return scale * top[:, 0], scale * bottom, jnp.where(fitted, 0, self._floor(lam))

    def _floor(self, lam: Array) -> Array:
        return jnp.asarray(epsilon(lam) * 10 ** (few_digits(lam) + 0.5), lam.dtype)


def _held_out(squares: Array, slack: Array, floor: Array) -> Array:
    """squares/slack², or infinity if the slack is no larger than rounding can make it."""
    known = slack > floor
    return jnp.where(known, squares / jnp.where(known, slack, 1) ** 2, jnp.inf)
