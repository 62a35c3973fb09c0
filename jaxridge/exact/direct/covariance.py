"""The inverse of H = AᵀA + lam·LᵀL, in a form that serves every variance.

    H⁻¹ = K·Kᵀ + D·(I − VVᵀ)·D        H⁻¹AᵀA·H⁻¹ = K·diag(filters)·Kᵀ

K's columns are directions that the data see, and the filter factors are the share of each that
survives the penalty. The second term is the prior's variance outside the span of wide rows.
If H is singular, this is the covariance of the shortest minimiser, which the fit returns.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jaxridge.numerics.arrays import EPSILON, hosted, nonzero, norms
from jaxridge.problem.dual import Basis, reduced_form
from jaxridge.problem.factor import amplification, factorize
from jaxridge.problem.model.penalty import Matrix
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.standard_form import standard
from jaxridge.support import checks

INSIDE = 0.99  # nearer than this to the span of the rows, 1 − ‖Vⱼ‖² would cancel digits


@dataclass(frozen=True)
class Covariance:
    """Of θ, in units of σ²/Σs. At lam 0 and with a null space, use `SingularCovariance`."""

    K: np.ndarray
    filters: np.ndarray
    null: np.ndarray  # a basis of H's null space
    rounding: float  # an estimate of the relative error in a standard deviation
    D: np.ndarray | None = None  # the prior's standard deviations, and 0 for a free column
    V: np.ndarray | None = None

    @staticmethod
    def of(problem: Problem, lam: float) -> Covariance:
        small, basis = _square(problem)
        k = len(small.d)
        checks.fits_in_memory(6 * k * len(problem.d), "The covariance", "Use fewer features.")
        factor = factorize(small, np.asarray(lam))
        prior = np.sqrt(lam) * small.d
        K = factor.back(np.eye(k))
        _, sigma, rotation = np.linalg.svd(small.A @ K, full_matrices=len(small.A) < k)
        K = K @ rotation.T
        filters = np.pad(sigma**2, (0, k - len(sigma)))
        unseen = np.asarray(factor.lengths == 0)  # columns of zeros, which the factor leaves out
        rounding = EPSILON * float(amplification(factor.condition, factor.squared))
        proper = unseen & (prior > 0)
        null = np.eye(k)[:, unseen & ~proper]
        if factor.null is not None:
            null = np.hstack([null, hosted(factor.null)[:, ~factor.keep]])
        null = hosted(basis.lift(null))
        if lam == 0:
            filters = filters.round()
        if basis.Q is None:
            K = np.hstack([K, np.eye(k)[:, proper] / prior[proper]])
            filters = np.pad(filters, (0, proper.sum()))
        K = hosted(basis.lift(K))
        if null.size:
            null = null / nonzero(norms(null))
            K = K - null @ np.linalg.lstsq(null, K)[0]
        if basis.Q is None:
            return Covariance(K, filters, null, rounding)
        V = np.asarray(problem.penalty @ basis.lift(np.eye(k)[:, (prior > 0) & ~unseen]))
        D = np.asarray(basis.inverse) / (lam or 1) ** 0.5
        return Covariance(K, filters, null, rounding, D, V)

    @property
    def df(self) -> float:
        """The trace of the hat matrix."""
        return float(self.filters.sum())

    def root(self, G: np.ndarray, *, sampling: bool = False) -> np.ndarray:
        """Rows whose inner products are the covariances of Gθ."""
        seen = G @ self.K
        if sampling:
            return seen * np.sqrt(self.filters)
        if self.D is None or self.V is None:
            return seen
        outside = G * self.D
        for _ in range(2):  # the second pass removes what rounding left of the first
            outside -= (outside @ self.V) @ self.V.T
        return np.hstack([seen, outside])

    def deviations(self) -> np.ndarray:
        """The roots of H⁻¹'s diagonal, with no unknowns × unknowns matrix for wide data."""
        if self.D is None or self.V is None:
            return np.asarray(norms(self.K.T))
        inside = (self.V**2).sum(axis=1)
        found = np.hypot(norms(self.K.T), self.D * np.sqrt(abs(1 - inside)))
        near = np.flatnonzero(inside > INSIDE)
        found[near] = norms(self.root(1.0 * (near[:, None] == np.arange(len(found)))).T)
        return found


def _square(problem: Problem) -> tuple[Problem, Basis]:
    """As `reduced_form`, but null directions stay: the prior gives them a variance."""
    if isinstance(problem.penalty, Matrix):
        diagonal, T = standard(problem)
        return diagonal, Basis(T=T)
    return reduced_form(replace(problem, null=None))
