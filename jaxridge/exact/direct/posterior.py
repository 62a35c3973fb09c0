"""The variances of a fit's terms: the intercept, and then the coefficients, in the user's units."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from jaxridge.exact.direct.covariance import Covariance
from jaxridge.numerics.arrays import hosted, nonzero
from jaxridge.problem.data.rows import block_rows
from jaxridge.problem.model.features import Features
from jaxridge.problem.quadratic import Problem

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
    covariance: Covariance

    @staticmethod
    def of(problem: Problem, features: Features, lam: float) -> DensePosterior:
        return DensePosterior(problem, features, Covariance.of(problem, lam))

    @property
    def df(self) -> float:
        return self.covariance.df

    @property
    def rounding(self) -> float:
        return self.covariance.rounding

    @cached_property
    def null(self) -> tuple[np.ndarray, np.ndarray]:
        p = self.problem.n_features
        lengths = hosted(nonzero(self.problem.lengths))
        vectors = self.covariance.null
        involved = vectors.any(axis=1) / lengths  # an entry that is exactly 0 has no error
        null = np.linalg.qr(lengths[:, None] * vectors)[0] * involved[:, None]
        error = max(NULL_ERROR, self.rounding) * involved
        intercept = self._of_theta(np.eye(1, 1 + p))
        return np.vstack([intercept @ null, null[:p]]), np.r_[abs(intercept) @ error, error[:p]]

    def diagonal(self) -> np.ndarray:
        p = self.problem.n_features
        intercept = self.variances(sparse.eye_array(1, 1 + p, format="csr"))
        return np.r_[intercept, self.covariance.deviations()[:p] ** 2]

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
        root = self.covariance.root(terms, sampling=sampling)
        matrix = root @ root.T
        matrix[0, 0] += self.problem.centred
        return matrix

    def _of_theta(self, G: np.ndarray) -> np.ndarray:
        """Combinations of the terms, as combinations of θ."""
        problem = self.problem
        mean = hosted(problem.origin + problem.shift)[: problem.n_features]
        return np.hstack([G[:, 1:] - G[:, :1] * mean, G[:, : int(problem.ones)]])

    def _variances(self, G: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        return (self.covariance.root(G) ** 2).sum(axis=1) + self.problem.centred * intercept**2
