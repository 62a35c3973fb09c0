"""One singular value decomposition that solves the problem at every lam.

With the free columns projected out and the rest divided by d, A = U·diag(σ)·Vᵀ and

    d∘θ(lam) = V · σ/(σ² + lam) · Uᵀz.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dgejsv

from jaxridge.numerics import gram
from jaxridge.numerics.arrays import (
    Array,
    nonzero,
    norms,
    pivoted_qr,
    rank_tolerance,
    smallest_singular_value,
)
from jaxridge.numerics.roots import find_lam, multiplier_bound
from jaxridge.problem.dual import Basis, narrow
from jaxridge.problem.quadratic import Problem


@dataclass(frozen=True)
class Spectrum:
    """Orthonormal directions among A's rows. The first `n_free` are never shrunk."""

    U: Array
    M: Array  # the unknowns that produce each direction: A·lift(M) = U
    basis: Basis
    sigma: Array  # of the penalised directions, all above 0
    n_free: int
    uz: Array  # Uᵀz
    rest: Array  # the MSE of least squares
    condition: float  # of the columns scaled to unit length

    def kept(self, lams: Array) -> Array:
        """(lams, directions): the share of each least-squares component that survives."""
        shrunk = self.sigma**2 / (self.sigma**2 + lams[:, None])
        return np.hstack([np.ones((len(lams), self.n_free)), shrunk])

    def df(self, lams: Array) -> Array:
        return self.kept(lams).sum(axis=1)

    def mse(self, lams: Array) -> Array:
        lost = lams[:, None] / (self.sigma**2 + lams[:, None])
        return self.rest + lost**2 @ self.uz[self.n_free :] ** 2

    def radius(self, lams: Array) -> Array:
        """(lams, targets): ‖d∘θ‖."""
        return np.sqrt(self._gain(lams) ** 2 @ self.uz[self.n_free :] ** 2)

    def theta(self, lams: Array) -> Array:
        """(lams, unknowns, targets)."""
        parts = self.kept(lams).T[:, :, None] * self.uz[:, None, :]
        columns = len(lams) * self.uz.shape[1]
        theta = self.basis.lift(self.M @ parts.reshape(len(parts), columns))
        return theta.reshape(len(theta), len(lams), -1).swapaxes(0, 1)

    def lam_at_radius(self, radius: Array) -> Array:
        """One radius for each target, or any number of them for a single target."""
        uz = self.uz[self.n_free :]
        highest = multiplier_bound(norms(uz), radius)
        return find_lam(lambda lam: norms(self._gain(lam).T * uz), radius, highest)

    def lam_at_df(self, df: Array) -> Array:
        with np.errstate(divide="ignore"):
            return find_lam(self.df, df, (self.sigma**2).sum() / (df - self.n_free))

    def shrink_rate(self, lam: Array) -> Array:
        """−d log‖d∘θ‖ / d lam, at one lam for each target."""
        squares = (self._gain(lam).T * self.uz[self.n_free :]) ** 2
        rates = squares / (self.sigma[:, None] ** 2 + lam)
        return rates.sum(axis=0) / nonzero(squares.sum(axis=0))

    def _gain(self, lams: Array) -> Array:
        return self.sigma / (self.sigma**2 + lams[:, None])


def decompose(problem: Problem) -> Spectrum:
    small, basis = narrow(problem)
    A, free = small.A, small.d == 0
    identity, lengths = np.eye(len(free)), norms(A)
    Q, s, V, free_condition = _svd(A[:, free], lengths[free])
    M_free = identity[:, free] @ (V / s)
    B, lift = A[:, ~free] / small.d[~free], identity[:, ~free] / small.d[~free]
    for _ in range(2 if len(s) else 0):  # twice, to be orthogonal to rounding level
        overlap = Q.T @ B
        B, lift = B - Q @ overlap, lift - M_free @ overlap
    U, sigma, V, condition = _svd(B, lengths[~free] / small.d[~free])
    M = lift @ (V / sigma) if free.any() else V / sigma / small.d[:, None]
    U, M = np.hstack([Q, U]), np.hstack([M_free, M]) * (lengths > 0)[:, None]
    uz = U.T @ small.z
    rest = small.c + (((small.z - U @ uz) ** 2).sum(axis=0) if U.shape[1] < len(U) else 0)
    return Spectrum(U, M, basis, sigma, len(s), uz, rest, max(condition, free_condition))


def _svd(B: Array, lengths: Array) -> tuple[Array, Array, Array, float]:
    """U, σ, V without the null directions, and the condition number of B / lengths."""
    k, p = B.shape
    if k >= p and gram.worthwhile(k + 8 * p, p):
        squares, V = np.linalg.eigh(B.T @ B)
        if squares[0] * gram.MAX_CONDITION > max(squares[-1], lengths.max() ** 2):
            sigma = np.sqrt(squares)
            return B @ (V / sigma), sigma, V, sigma[-1] / sigma[0]
    rank = 0
    if B.size:  # the rank is judged on unit columns, so that it does not depend on their units
        Q, R, order = pivoted_qr(B / nonzero(lengths))
        rank = int((abs(np.diag(R)) > rank_tolerance(R)).sum())
    if rank == 0:
        return np.zeros((k, 0)), np.zeros(0), np.zeros((p, 0)), 1.0
    condition = 1 / smallest_singular_value(R[:rank, :rank])
    R = np.where(abs(R) > rank_tolerance(R) / 8, R, 0) if rank < p else R
    rows = R[:rank, np.argsort(order)] * lengths
    if lengths.max() < 1e3 * lengths[lengths > 0].min():
        V, sigma, Ut = np.linalg.svd(rows.T, full_matrices=False)
        return Q[:, :rank] @ Ut.T, sigma, V, condition
    # Jacobi's method keeps the small singular values of columns on very different scales.
    sigma, V, U, work, _, info = dgejsv(rows.T, joba=2, jobr=0, jobp=1)
    if info or not sigma.all():
        raise ValueError("The columns' scales are too far apart for a path. Use standardize=True.")
    return Q[:, :rank] @ U, sigma * work[0] / work[1], V, condition
