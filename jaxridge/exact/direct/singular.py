"""The covariance where H = AᵀA + lam·LᵀL is singular, as it is with an unpenalised category.

Of all the minimisers, the fit returns one in the span of the spectrum's directions M, where A·M = U
is orthonormal. So P = M·UᵀA projects onto that span along A's null space, and that estimate has

    M·diag(filters)·Mᵀ  +  (I − P)·(lam·LᵀL)⁺·(I − P)ᵀ

as its covariance. The second term is the prior's, in the directions that only the penalty sees.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxridge.exact.direct.spectrum import decompose
from jaxridge.numerics.arrays import EPSILON, hosted, nonzero, norms
from jaxridge.problem.data.rows import block_rows
from jaxridge.problem.model.penalty import Diagonal, Penalty
from jaxridge.problem.quadratic import Problem
from jaxridge.support import checks


@dataclass(frozen=True)
class SingularCovariance:
    """Of θ, in units of σ²/Σs. It is used as `Covariance` is."""

    problem: Problem
    M: np.ndarray
    projection: np.ndarray  # UᵀA
    filters: np.ndarray
    prior: np.ndarray | None  # a root of (lam·LᵀL)⁺, or only its diagonal. None at lam 0
    rounding: float  # an estimate of the relative error in a standard deviation

    @staticmethod
    def of(problem: Problem, lam: float) -> SingularCovariance:
        spectrum = decompose(problem)
        return SingularCovariance(
            problem,
            M=hosted(spectrum.basis.lift(spectrum.M)),
            projection=spectrum.U.T @ hosted(problem.A),
            filters=np.r_[np.ones(spectrum.n_free), 1 / (1 + lam / spectrum.sigma**2)],
            prior=_pseudo_inverse(problem.penalty) / lam**0.5 if lam else None,
            rounding=EPSILON * spectrum.condition ** (2 if problem.squared else 1),
        )

    @property
    def df(self) -> float:
        return float(self.filters.sum())

    def root(self, G: np.ndarray, *, sampling: bool = False) -> np.ndarray:
        """Rows whose inner products are the covariances of Gθ."""
        seen = G @ self.M
        if sampling:
            return seen * self.filters
        if self.prior is None:
            return seen
        unseen = G - seen @ self.projection
        unseen = unseen * self.prior if self.prior.ndim == 1 else unseen @ self.prior
        return np.hstack([seen * np.sqrt(self.filters), unseen])

    def deviations(self) -> np.ndarray:
        k = len(self.M)
        size = min(block_rows(k), k)
        blocks = (np.eye(min(size, k - start), k, start) for start in range(0, k, size))
        return np.concatenate([norms(self.root(G).T) for G in blocks])

    def null(self) -> np.ndarray:
        """A basis of H's null space, which is orthonormal once A's columns have unit length."""
        penalty = self.problem.penalty
        lengths = hosted(nonzero(self.problem.lengths))[:, None]
        count = len(lengths) if self.prior is None else penalty.n_free
        checks.fits_in_memory(6 * len(lengths) * count, "Finding what is estimable", "Raise lam.")
        if self.prior is None:
            free = np.diag(1 / lengths[:, 0])
        else:
            free = np.linalg.qr(lengths * _null_space(penalty))[0] / lengths
        unseen = lengths * (free - self.M @ (self.projection @ free))
        basis, values, _ = np.linalg.svd(unseen, full_matrices=False)
        # I − P is a projection on these directions, so its singular values are 0 or at least 1.
        return basis[:, values > 0.5] / lengths


def _pseudo_inverse(penalty: Penalty) -> np.ndarray:
    """Of L, or for a diagonal L, its diagonal."""
    if isinstance(penalty, Diagonal):
        return hosted((penalty.lengths > 0) / nonzero(penalty.lengths))
    _, values, Vt = np.linalg.svd(hosted(penalty.L), full_matrices=False)
    rank = Vt.shape[1] - penalty.n_free
    return Vt[:rank].T / values[:rank]


def _null_space(penalty: Penalty) -> np.ndarray:
    k = len(penalty.lengths)
    if isinstance(penalty, Diagonal):
        return 1.0 * (np.arange(k)[:, None] == np.array(penalty.free, int))
    return np.linalg.svd(hosted(penalty.L))[2][k - penalty.n_free :].T
