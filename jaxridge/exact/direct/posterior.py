"""The variances of a fit's terms: the intercept, and then the coefficients, in the user's units.

For a dense factor of H = AᵀA + lam·LᵀL, they all come from

    H⁻¹ = K·Kᵀ + N·Nᵀ + D·(I − VVᵀ)·D        H⁻¹AᵀA·H⁻¹ = K·(AK)ᵀ(AK)·Kᵀ

K's columns are directions that the rows see. The other terms are the prior's variance in those
that they do not: along the null vectors N, or outside the span V of wide rows. If H is singular,
this is the covariance of the shortest minimiser, which the fit returns.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import null_space

from jaxridge.numerics.arrays import EPSILON, hosted, nonzero, norms
from jaxridge.problem.accuracy import amplification
from jaxridge.problem.data.rows import block_rows
from jaxridge.problem.factors.deflation import by_penalty
from jaxridge.problem.factors.qr import QR
from jaxridge.problem.factors.reduced import full_rank_form
from jaxridge.problem.model.features import Features
from jaxridge.problem.quadratic import Problem
from jaxridge.support import checks

INSIDE = 0.99  # nearer than this to the span of the rows, 1 − ‖Vⱼ‖² would cancel digits
NULL_ERROR = 1e-10  # the least error allowed to a null vector's entries, on columns of unit length


class Posterior(Protocol):
    """At one lam, in units of σ²/Σs. An intercept that the model lacks has a variance of 0."""

    @property
    def df(self) -> float:
        """The trace of the hat matrix, without a free intercept."""

    @property
    def rounding(self) -> float:
        """An estimate of the relative error in a standard deviation."""

    @property
    def null(self) -> tuple[np.ndarray, np.ndarray]:
        """Directions that neither the data nor the penalty fix, and each term's error in them."""

    def diagonal(self) -> np.ndarray:
        """The variance of each term."""

    def variances(self, G: sparse.csr_array) -> np.ndarray:
        """Of each row of G times the terms."""

    def of_rows(self, X: np.ndarray) -> np.ndarray:
        """The variance of the prediction for each row of inputs."""

    def matrix(self, *, sampling: bool) -> np.ndarray:
        """The covariance of the terms."""


@dataclass(frozen=True)
class DensePosterior:
    """From a summary. If it is centred, ȳ is uncorrelated with θ, and its variance is 1."""

    problem: Problem
    features: Features
    lam: float
    K: np.ndarray
    AK: np.ndarray
    N: np.ndarray
    unfixed: np.ndarray  # the null vectors that the penalty does not see either
    rounding: float
    span: tuple[np.ndarray, np.ndarray] | None  # of wide rows: D's diagonal, and V

    @staticmethod
    def of(problem: Problem, features: Features, lam: float) -> DensePosterior:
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
        span = None
        if (dual := basis.dual) is not None:
            penalised = np.eye(len(dual.free) + dual.Q.shape[1])[:, len(dual.free) :]
            span = hosted(dual.inverse), hosted(problem.penalty @ dual.lift(penalised))
        return DensePosterior(problem, features, lam, K, AK, N, unfixed, rounding, span)

    @property
    def df(self) -> float:
        trace = float((self.AK**2).sum())
        return trace if self.lam else round(trace)

    @cached_property
    def null(self) -> tuple[np.ndarray, np.ndarray]:
        p = self.problem.n_features
        lengths = hosted(nonzero(self.problem.lengths))
        vectors = self.unfixed
        if self.span is not None and self.lam == 0:
            D, V = self.span
            checks.fits_in_memory(6 * len(V) ** 2, "Finding what is estimable", "Raise lam.")
            vectors = np.hstack([vectors, np.diag(D)[:, D > 0] @ null_space(V[D > 0].T)])
        involved = vectors.any(axis=1) / lengths  # an entry that is exactly 0 has no error
        null = np.linalg.qr(lengths[:, None] * vectors)[0] * involved[:, None]
        error = max(NULL_ERROR, self.rounding) * involved
        intercept = self._of_theta(np.eye(1, 1 + p))
        return np.vstack([intercept @ null, null[:p]]), np.r_[abs(intercept) @ error, error[:p]]

    def diagonal(self) -> np.ndarray:
        """With no terms × terms matrix for wide rows."""
        p = self.problem.n_features
        found = np.hypot(norms(self.K.T), norms(self.N.T))
        if self.span is not None and self.lam > 0:
            D, V = self.span
            inside = (V**2).sum(axis=1)
            found = np.hypot(found, D * np.sqrt(abs(1 - inside) / self.lam))
            near = np.flatnonzero(inside > INSIDE)
            found[near] = norms(self._root(1.0 * (near[:, None] == np.arange(len(found)))).T)
        return np.r_[self.variances(sparse.eye_array(1, 1 + p, format="csr")), found[:p] ** 2]

    def variances(self, G: sparse.csr_array) -> np.ndarray:
        size = block_rows(G.shape[1])
        blocks = (G[start : start + size].toarray() for start in range(0, G.shape[0], size))
        return np.concatenate([self._variances(self._of_theta(g), g[:, 0]) for g in blocks])

    def of_rows(self, X: np.ndarray) -> np.ndarray:
        problem = self.problem
        p = problem.n_features
        found = []
        for block in np.array_split(X, len(X) // block_rows(p) + 1):
            # Far from 0, a monomial's last digits are all that its distance from the mean has.
            G = (self.features.expand_exactly(block) - problem.origin[:p]).high - problem.shift[:p]
            G = np.hstack([G, np.ones((len(G), int(problem.ones)))])
            found.append(self._variances(G, np.ones(len(G))))
        return np.concatenate(found)

    def matrix(self, *, sampling: bool) -> np.ndarray:
        terms = self._of_theta(np.eye(1 + self.problem.n_features))
        root = terms @ self.K @ self.AK.T if sampling else self._root(terms)
        matrix = root @ root.T
        matrix[0, 0] += self.problem.centred
        return matrix

    def _of_theta(self, G: np.ndarray) -> np.ndarray:
        """Combinations of the terms, as combinations of θ."""
        problem = self.problem
        mean = hosted(problem.origin + problem.shift)[: problem.n_features]
        return np.hstack([G[:, 1:] - G[:, :1] * mean, G[:, : int(problem.ones)]])

    def _variances(self, G: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        return (self._root(G) ** 2).sum(axis=1) + self.problem.centred * intercept**2

    def _root(self, G: np.ndarray) -> np.ndarray:
        """Rows whose inner products are G·H⁻¹·Gᵀ."""
        if self.span is None or self.lam == 0:
            return np.hstack([G @ self.K, G @ self.N])
        D, V = self.span
        outside = G * (D / self.lam**0.5)
        for _ in range(2):  # the second pass removes what rounding left of the first
            outside -= (outside @ V) @ V.T
        return np.hstack([G @ self.K, G @ self.N, outside])
