"""One singular value decomposition that solves the problem at every lam.

With the free columns projected out and the rest divided by d, A = U·diag(σ)·Vᵀ and

    d∘θ(lam) = V · σ/(σ² + lam) · Uᵀz.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgejsv

from jaxridge.numerics.arrays import (
    EPSILON,
    Array,
    nonzero,
    norms,
    pivoted_qr,
    rank_tolerance,
    smallest_singular_value,
    solve_upper,
)
from jaxridge.numerics.roots import find_lam, multiplier_bound
from jaxridge.problem.dual import Basis, narrow
from jaxridge.problem.factor import CLEAR_RANK, amplification
from jaxridge.problem.quadratic import Problem

NO_SIGNAL = 1e-6  # of y's spread: a component below this is judged as if it were this large
FEW_COLUMNS = 48  # below it, squaring saves no time worth its digits
MAX_SPREAD = 1e3  # of the columns' lengths, up to which the usual method loses little
MAX_SKEW = 1e-10  # a quick decomposition is kept if its directions are this near to orthonormal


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
    # What rounding does to it:
    kappa: Array  # for each direction, how far the columns cancel to make it
    squared: bool  # A came through a Gram product
    skew: float  # how far U is from orthonormal
    doubt: float  # the relative error of the basis
    lost: float  # a bound on the σ of any direction that was dropped without proof

    @cached_property
    def y_norm(self) -> Array:
        return norms(np.vstack([self.uz, np.sqrt(self.rest)]))

    @cached_property
    def amplified(self) -> Array:
        return amplification(np.maximum(self.kappa, 1), self.squared)

    def error(self, lams: Array) -> Array:
        """For each lam, an estimate of the coefficients' relative error, in the worst target."""
        penalty = np.r_[np.zeros(self.n_free), 1 / self.sigma]
        uz = np.hypot(self.uz / nonzero(self.y_norm), NO_SIGNAL)
        errors = [np.full(len(lams), max(self.doubt, EPSILON))]
        for weights in (penalty, self.kappa):  # in the penalty's norm, and on unit columns
            size = _lengths(self.kept(lams) * weights, uz) * self.y_norm
            error = self._slip(lams, weights)
            if weights is penalty and self.lost:
                worst = np.minimum(self.lost, np.sqrt(lams))[:, None]
                error += worst / nonzero(worst**2 + lams[:, None]) * np.sqrt(self.mse(lams))
                error[lams == 0] = np.inf
            errors.append((error / nonzero(size)).max(axis=1))
        return np.minimum(np.max(errors, axis=0), 1)

    def prediction_error(self, lams: Array, sizes: Array) -> Array:
        """(lams, targets): the same for predictions, on rows of these sizes in each direction."""
        missing = (self.lost**2 / nonzero(self.lost**2 + lams))[:, None] * self.y_norm
        return self._slip(lams, sizes) + missing

    def _slip(self, lams: Array, weights: Array) -> Array:
        """δθ = H⁻¹(δAᵀr − AᵀδA·θ) for columns rounded by δA, direction by direction."""
        kept, ones = self.kept(lams), np.ones((len(weights), 1))
        size = _lengths(kept * self.kappa, self.uz) + self.y_norm
        gain = EPSILON * self.amplified / np.maximum(self.kappa, 1)
        return 2 * (
            _lengths(kept * weights * EPSILON * self.kappa, ones) * np.sqrt(self.mse(lams))
            + _lengths(kept * weights * gain, ones) * size
            + _lengths(kept * weights, ones) * self.skew * self.y_norm
        )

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


def _lengths(rows: Array, columns: Array) -> Array:
    """‖row∘column‖ for every pair, safe from overflow."""
    down, across = nonzero(abs(rows).max(axis=1, initial=0))[:, None], nonzero(norms(columns))
    return np.sqrt((rows / down) ** 2 @ (columns / across) ** 2) * down * across


def decompose(problem: Problem) -> Spectrum:
    small, basis = narrow(problem)
    A, free = small.A, small.d == 0
    identity, lengths = np.eye(len(free)), norms(A)
    first = _svd(A[:, free], lengths[free])
    M_free = identity[:, free] @ (first.V / first.sigma)
    B, lift = A[:, ~free] / small.d[~free], identity[:, ~free] / small.d[~free]
    for _ in range(2 if len(first.sigma) else 0):  # twice, to be orthogonal to rounding level
        overlap = first.U.T @ B
        B, lift = B - first.U @ overlap, lift - M_free @ overlap
    U, sigma, V, condition, skew, lost = _svd(B, lengths[~free] / small.d[~free])
    M = lift @ (V / sigma) if free.any() else V / sigma / small.d[:, None]
    U, M = np.hstack([first.U, U]), np.hstack([M_free, M]) * (lengths > 0)[:, None]
    uz, condition = U.T @ small.z, max(condition, first.condition)
    rest = small.c + (((small.z - U @ uz) ** 2).sum(axis=0) if U.shape[1] < len(U) else 0)
    dropped = np.count_nonzero(lengths) > U.shape[1] or (basis.Q is not None and not lengths.all())
    unproven = dropped and (
        (problem.null is not None and basis.T is None) or condition > CLEAR_RANK
    )
    largest = (lengths[~free] / small.d[~free]).max(initial=0)
    return Spectrum(
        U=U,
        M=M,
        basis=basis,
        sigma=sigma,
        n_free=len(first.sigma),
        uz=uz,
        rest=rest,
        condition=condition,
        kappa=norms((lengths if basis.sizes is None else basis.sizes)[:, None] * M),
        squared=small.squared,
        skew=max(skew, first.skew),
        doubt=0.0 if basis.deflation is None else basis.deflation.tilt(condition),
        lost=(lost or rank_tolerance(A) * largest) if unproven else 0.0,
    )


class _Svd(NamedTuple):
    U: Array
    sigma: Array
    V: Array
    condition: float  # of the columns scaled by the lengths that were given
    skew: float
    lost: float = 0.0


def _svd(B: Array, lengths: Array) -> _Svd:
    """Without the null directions, and by the quickest method that keeps the small σ."""
    k, p = B.shape
    if 0 < p <= k and lengths.all():
        order = np.argsort(-lengths)
        quick = [_by_eigh] * (p >= FEW_COLUMNS) + [_by_bidiagonal]
        for method in quick:
            V = method(B[:, order])[np.argsort(order)]
            U = B @ V
            sigma = norms(U)
            if sigma.all():
                U /= sigma
                condition = float(norms(lengths[:, None] * V / sigma).max())
                skew = float(abs(U.T @ U - np.eye(p)).max())
                if (
                    skew < (MAX_SKEW if p >= FEW_COLUMNS else rank_tolerance(B))
                    and condition < CLEAR_RANK
                ):
                    return _Svd(U, sigma, V, condition, skew)
    rank = 0
    if B.size:  # the rank is judged on unit columns, so that it does not depend on their units
        Q, R, order = pivoted_qr(B / nonzero(lengths))
        rank = int((abs(np.diag(R)) > rank_tolerance(R)).sum())
    if rank == 0:
        return _Svd(np.zeros((k, 0)), np.zeros(0), np.zeros((p, 0)), 1.0, 0.0)
    condition = float(1 / smallest_singular_value(R[:rank, :rank]))
    lost = _dropped(R, rank, lengths[order], condition)
    R = np.where(abs(R) > rank_tolerance(R) / 8, R, 0) if rank < p else R
    rows = R[:rank, np.argsort(order)] * lengths
    spread = lengths.max() / lengths[lengths > 0].min()
    if spread < MAX_SPREAD:
        V, sigma, Ut = np.linalg.svd(rows.T, full_matrices=False)
        return _Svd(Q[:, :rank] @ Ut.T, sigma, V, condition, EPSILON * sigma[0] / sigma[-1], lost)
    # Jacobi's method keeps the small singular values of columns on very different scales.
    sigma, V, U, work, _, info = dgejsv(rows.T, joba=2, jobr=0, jobp=1)
    if info or not sigma.all():
        raise ValueError("The columns' scales are too far apart for a path. Use standardize=True.")
    sigma = sigma * work[0] / work[1]
    # It leaves each entry of V an absolute error, which a far longer column would magnify in B·V.
    for _ in range(3):
        stray = U.T @ (rows @ V) / sigma[:, None]
        V -= V @ np.where((abs(stray) < rank_tolerance(R)) & (sigma[:, None] > sigma), stray, 0)
    return _Svd(Q[:, :rank] @ U, sigma, V, condition, 0.0, lost)


def _dropped(R: Array, rank: int, lengths: Array, condition: float) -> float:
    """A bound on the singular values that a pivoted QR of unit columns has left out."""
    null = np.vstack([-solve_upper(R[:rank, :rank], R[:rank, rank:]), np.eye(R.shape[1] - rank)])
    null[:rank] *= abs(null[:rank]) > rank_tolerance(R) * condition
    null = null[:, lengths[rank:] > 0] / nonzero(lengths)[:, None]
    if null.size == 0:
        return 0.0
    least = max(np.linalg.svd(null, compute_uv=False)[-1], 1 / lengths.max())
    return float(rank_tolerance(R) / least)


def _by_eigh(B: Array) -> Array:
    scaled = B / abs(B).max()
    return np.linalg.eigh(scaled.T @ scaled)[1][:, ::-1]


def _by_bidiagonal(B: Array) -> Array:
    return np.linalg.svd(B, full_matrices=False)[2].T
