"""The covariance of least squares, at lam 0, where AᵀA is singular.

Of all the minimisers, the fit returns the one of least penalty. It lies in the span of the
spectrum's directions M, where A·M = U is orthonormal, so its covariance is MMᵀ.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxridge.exact.direct.spectrum import decompose
from jaxridge.numerics.arrays import EPSILON, hosted, nonzero, norms
from jaxridge.problem.quadratic import Problem
from jaxridge.support import checks


@dataclass(frozen=True)
class SingularCovariance:
    """Of θ, in units of σ²/Σs. It is used as `Covariance` is."""

    problem: Problem
    M: np.ndarray
    projection: np.ndarray  # UᵀA
    rounding: float  # an estimate of the relative error in a standard deviation

    @staticmethod
    def of(problem: Problem) -> SingularCovariance:
        spectrum = decompose(problem)
        return SingularCovariance(
            problem,
            M=hosted(spectrum.basis.lift(spectrum.M)),
            projection=spectrum.U.T @ hosted(problem.A),
            rounding=EPSILON * spectrum.condition ** (2 if problem.squared else 1),
        )

    @property
    def df(self) -> float:
        return float(self.M.shape[1])

    def root(self, G: np.ndarray, *, sampling: bool = False) -> np.ndarray:
        """Rows whose inner products are the covariances of Gθ. Both kinds are the same here."""
        return G @ self.M

    def deviations(self) -> np.ndarray:
        return hosted(norms(self.M.T))

    @property
    def null(self) -> np.ndarray:
        """A basis of A's null space, along which M·UᵀA projects."""
        lengths = hosted(nonzero(self.problem.lengths))[:, None]
        checks.fits_in_memory(6 * len(lengths) ** 2, "Finding what is estimable", "Raise lam.")
        unseen = np.eye(len(lengths)) - (lengths * self.M) @ (self.projection / lengths.T)
        basis, values, _ = np.linalg.svd(unseen)
        # That is a projection, so its singular values are 0 or at least 1.
        return basis[:, values > 0.5] / lengths
