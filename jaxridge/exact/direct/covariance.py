"""The inverse of H = AᵀA + lam·LᵀL, in a form that serves every variance.

    H⁻¹ = K·Kᵀ + N·Nᵀ + D·(I − VVᵀ)·D        H⁻¹AᵀA·H⁻¹ = K·(AK)ᵀ(AK)·Kᵀ

K's columns are directions that the rows see. The other terms are the prior's variance in those
that they do not: along the null vectors N, or outside the span V of wide rows. If H is singular,
this is the covariance of the shortest minimiser, which the fit returns.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import null_space

from jaxridge.numerics.arrays import EPSILON, hosted, nonzero, norms
from jaxridge.problem.accuracy import amplification
from jaxridge.problem.factors.deflation import by_penalty
from jaxridge.problem.factors.qr import QR
from jaxridge.problem.factors.reduced import full_rank_form
from jaxridge.problem.quadratic import Problem
from jaxridge.support import checks

INSIDE = 0.99  # nearer than this to the span of the rows, 1 − ‖Vⱼ‖² would cancel digits


@dataclass(frozen=True)
class Covariance:
    """Of θ, in units of σ²/Σs."""

    lam: float
    K: np.ndarray
    AK: np.ndarray
    N: np.ndarray
    unfixed: np.ndarray  # the null vectors that the penalty does not see either
    rounding: float  # an estimate of the relative error in a standard deviation
    inverse: np.ndarray | None = None  # for wide rows: 1/d, and 0 for a free column
    V: np.ndarray | None = None

    @staticmethod
    def of(problem: Problem, lam: float) -> Covariance:
        reduced = full_rank_form(problem)
        _, small, basis = reduced
        checks.fits_in_memory(
            6 * len(small.d) * len(problem.d), "The covariance", "Use fewer features."
        )
        factor = QR.of(reduced, lam)
        K = hosted(factor.root)
        N = unfixed = K[:, :0]
        if basis.deflation is not None:
            unfixed = hosted(
                basis.dual.lift(basis.deflation.null) if basis.dual else basis.deflation.null
            )
            unfixed = unfixed[:, unfixed.any(axis=0)]
        if lam and unfixed.size:
            N, unfixed = (unfixed @ part for part in by_penalty(unfixed, problem.penalty))
            N = N / lam**0.5
        if unfixed.size:
            unfixed = unfixed / nonzero(norms(unfixed))
        if lam and unfixed.size:
            N = N - unfixed @ np.linalg.lstsq(unfixed, N)[0]
        rounding = EPSILON * float(amplification(factor.condition, small.squared))
        AK = hosted(small.A @ factor.reduced_root)
        if basis.dual is None:
            return Covariance(lam, K, AK, N, unfixed, rounding)
        n_free = len(problem.free)
        span = basis.dual.lift(np.eye(n_free + basis.dual.Q.shape[1])[:, n_free:])
        V = hosted(problem.penalty @ span)
        return Covariance(lam, K, AK, N, unfixed, rounding, hosted(basis.dual.inverse), V)

    @property
    def df(self) -> float:
        """The trace of the hat matrix."""
        trace = float((self.AK**2).sum())
        return trace if self.lam else round(trace)

    @cached_property
    def null(self) -> np.ndarray:
        """A basis of H's null space."""
        if self.lam or self.inverse is None or self.V is None:
            return self.unfixed
        checks.fits_in_memory(6 * len(self.V) ** 2, "Finding what is estimable", "Raise lam.")
        penalised = np.flatnonzero(self.inverse)
        outside = np.diag(self.inverse)[:, penalised] @ null_space(self.V[penalised].T)
        return np.hstack([self.unfixed, outside])

    def root(self, G: np.ndarray, *, sampling: bool = False) -> np.ndarray:
        """Rows whose inner products are the covariances of Gθ."""
        if sampling:
            return G @ self.K @ self.AK.T
        if not self.lam or self.inverse is None or self.V is None:
            return np.hstack([G @ self.K, G @ self.N])
        outside = G * (self.inverse / self.lam**0.5)
        for _ in range(2):  # the second pass removes what rounding left of the first
            outside -= (outside @ self.V) @ self.V.T
        return np.hstack([G @ self.K, G @ self.N, outside])

    def deviations(self) -> np.ndarray:
        """The roots of H⁻¹'s diagonal, with no unknowns × unknowns matrix for wide data."""
        found = np.hypot(norms(self.K.T), norms(self.N.T))
        if not self.lam or self.inverse is None or self.V is None:
            return found
        inside = (self.V**2).sum(axis=1)
        found = np.hypot(found, self.inverse * np.sqrt(abs(1 - inside) / self.lam))
        near = np.flatnonzero(inside > INSIDE)
        found[near] = norms(self.root(1.0 * (near[:, None] == np.arange(len(found)))).T)
        return found
