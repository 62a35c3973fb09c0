"""One singular value decomposition that solves the problem at every lam.

With the free columns projected out and the rest divided by d, A = U·diag(σ)·Vᵀ and

    d∘θ(lam) = V · σ/(σ² + lam) · Uᵀz.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxridge.numerics.arrays import (
    EPSILON,
    hosted,
    nonzero,
    norms,
    rank_tolerance,
)
from jaxridge.numerics.roots import find_lam, multiplier_bound
from jaxridge.numerics.svd import svd
from jaxridge.problem.dual import Basis, narrow
from jaxridge.problem.factor import CLEAR_RANK, amplification
from jaxridge.problem.quadratic import Problem

NO_SIGNAL = 1e-6  # of y's spread: a component below this is judged as if it were this large


@dataclass(frozen=True)
class Spectrum:
    """Orthonormal directions among A's rows. The first `n_free` are never shrunk."""

    U: np.ndarray
    M: np.ndarray  # the unknowns that produce each direction: A·lift(M) = U
    basis: Basis
    sigma: np.ndarray  # of the penalised directions, all above 0
    n_free: int
    uz: np.ndarray  # Uᵀz
    rest: np.ndarray  # the MSE of least squares
    condition: float  # of the columns scaled to unit length
    # What rounding does to it:
    kappa: np.ndarray  # for each direction, how far the columns cancel to make it
    squared: bool  # A came through a Gram product
    skew: float  # how far U is from orthonormal
    doubt: float  # the relative error of the basis
    lost: float  # a bound on the σ of any direction that was dropped without proof

    @cached_property
    def y_norm(self) -> np.ndarray:
        return norms(np.vstack([self.uz, np.sqrt(self.rest)]))

    @cached_property
    def amplified(self) -> np.ndarray:
        return hosted(amplification(np.maximum(self.kappa, 1), self.squared))

    def error(self, lams: np.ndarray) -> np.ndarray:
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

    def prediction_error(self, lams: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """(lams, targets): the same for predictions, on rows of these sizes in each direction."""
        missing = (self.lost**2 / nonzero(self.lost**2 + lams))[:, None] * self.y_norm
        return self._slip(lams, sizes) + missing

    def _slip(self, lams: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """δθ = H⁻¹(δAᵀr − AᵀδA·θ) for columns rounded by δA, direction by direction."""
        kept, ones = self.kept(lams), np.ones((len(weights), 1))
        size = _lengths(kept * self.kappa, self.uz) + self.y_norm
        gain = EPSILON * self.amplified / np.maximum(self.kappa, 1)
        return 2 * (
            _lengths(kept * weights * EPSILON * self.kappa, ones) * np.sqrt(self.mse(lams))
            + _lengths(kept * weights * gain, ones) * size
            + _lengths(kept * weights, ones) * self.skew * self.y_norm
        )

    def kept(self, lams: np.ndarray) -> np.ndarray:
        """(lams, directions): the share of each least-squares component that survives."""
        shrunk = self.sigma**2 / (self.sigma**2 + lams[:, None])
        return np.hstack([np.ones((len(lams), self.n_free)), shrunk])

    def df(self, lams: np.ndarray) -> np.ndarray:
        return self.kept(lams).sum(axis=1)

    def mse(self, lams: np.ndarray) -> np.ndarray:
        lost = lams[:, None] / (self.sigma**2 + lams[:, None])
        return self.rest + lost**2 @ self.uz[self.n_free :] ** 2

    def radius(self, lams: np.ndarray) -> np.ndarray:
        """(lams, targets): ‖d∘θ‖."""
        return np.sqrt(self._gain(lams) ** 2 @ self.uz[self.n_free :] ** 2)

    def theta(self, lams: np.ndarray) -> np.ndarray:
        """(lams, unknowns, targets)."""
        parts = self.kept(lams).T[:, :, None] * self.uz[:, None, :]
        columns = len(lams) * self.uz.shape[1]
        theta = hosted(self.basis.lift(self.M @ parts.reshape(len(parts), columns)))
        return theta.reshape(len(theta), len(lams), -1).swapaxes(0, 1)

    def lam_at_radius(self, radius: np.ndarray) -> np.ndarray:
        """One radius for each target, or any number of them for a single target."""
        uz = self.uz[self.n_free :]
        highest = multiplier_bound(norms(uz), radius)
        return find_lam(lambda lam: norms(self._gain(lam).T * uz), radius, highest)

    def lam_at_df(self, df: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return find_lam(self.df, df, (self.sigma**2).sum() / (df - self.n_free))

    def shrink_rate(self, lam: np.ndarray) -> np.ndarray:
        """−d log‖d∘θ‖ / d lam, at one lam for each target."""
        squares = (self._gain(lam).T * self.uz[self.n_free :]) ** 2
        rates = squares / (self.sigma[:, None] ** 2 + lam)
        return rates.sum(axis=0) / nonzero(squares.sum(axis=0))

    def _gain(self, lams: np.ndarray) -> np.ndarray:
        return self.sigma / (self.sigma**2 + lams[:, None])


def _lengths(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """‖row∘column‖ for every pair, safe from overflow."""
    down, across = nonzero(abs(rows).max(axis=1, initial=0))[:, None], nonzero(norms(columns))
    return np.sqrt((rows / down) ** 2 @ (columns / across) ** 2) * down * across


def decompose(problem: Problem) -> Spectrum:
    small, basis = narrow(problem)
    A, free = hosted(small.A), hosted(small.d) == 0
    d, lengths = hosted(small.d)[~free], norms(A)
    first = svd(A[:, free], lengths[free])
    B, overlap = A if not free.any() and (d == 1).all() else A[:, ~free] / d, 0.0
    for _ in range(2 if len(first.sigma) else 0):  # twice, to be orthogonal to rounding level
        part = first.U.T @ B
        B, overlap = B - first.U @ part, overlap + part
    U, sigma, M, condition, skew, lost = svd(B, lengths[~free] / d)
    M /= sigma
    if free.any():
        M_free, M_rest, k = first.V / first.sigma, M, len(first.sigma)
        U, M = np.hstack([first.U, U]), np.zeros((len(free), k + len(sigma)))
        M[free, :k], M[~free, k:] = M_free, M_rest
        M[free, k:] = -M_free @ (overlap @ M_rest) if k else 0
    M *= ((lengths > 0) / nonzero(small.d))[:, None]
    uz, condition = U.T @ small.z, max(condition, first.condition)
    rest = small.c + (((small.z - U @ uz) ** 2).sum(axis=0) if U.shape[1] < len(U) else 0)
    dropped = np.count_nonzero(lengths) > U.shape[1] or (basis.Q is not None and not lengths.all())
    unproven = dropped and (
        (problem.null is not None and basis.T is None) or condition > CLEAR_RANK
    )
    largest = (lengths[~free] / d).max(initial=0)
    return Spectrum(
        U=U,
        M=M,
        basis=basis,
        sigma=sigma,
        n_free=len(first.sigma),
        uz=hosted(uz),
        rest=hosted(rest),
        condition=condition,
        kappa=norms((lengths if basis.sizes is None else hosted(basis.sizes))[:, None] * M),
        squared=small.squared,
        skew=max(skew, first.skew),
        doubt=0.0 if basis.deflation is None else basis.deflation.tilt(condition),
        lost=(lost or rank_tolerance(A) * largest) if unproven else 0.0,
    )
