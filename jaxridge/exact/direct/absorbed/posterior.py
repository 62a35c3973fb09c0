"""The variances of an absorbed fit, without the terms × terms matrix."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from jaxridge.exact.direct.absorbed.counts import WHOLE
from jaxridge.exact.direct.absorbed.factor import SchurFactor
from jaxridge.numerics.arrays import EPSILON
from jaxridge.problem.data.blocks import dense
from jaxridge.problem.data.rows import block_rows
from jaxridge.problem.sparse.features import expand


@dataclass(frozen=True)
class AbsorbedPosterior:
    """A `Posterior`. The fit obeys its constraints, so g·θ is (g − g·null·constraintsᵀ)·θ."""

    factor: SchurFactor
    free_intercept: bool

    @property
    def df(self) -> float:
        return self.factor.df - self.free_intercept

    @property
    def rounding(self) -> float:
        return EPSILON * self.factor.condition

    @cached_property
    def null(self) -> tuple[np.ndarray, np.ndarray]:
        system = self.factor.system
        error = np.full(len(system.penalty), WHOLE)
        error[system.summary.numbers] = 0
        return system.null.toarray(), error

    def diagonal(self) -> np.ndarray:
        return self.variances(sparse.eye_array(len(self.factor.lams), format="csr"))

    def variances(self, G: sparse.csr_array) -> np.ndarray:
        size = block_rows(1 + len(self.factor.R), 2**20)
        blocks = (G[start : start + size] for start in range(0, G.shape[0], size))
        return np.concatenate([self._variances(self._centred(block)) for block in blocks])

    def of_rows(self, X: np.ndarray) -> np.ndarray:
        F = expand(X, self.factor.system.summary.features)
        ones = sparse.csr_array(np.ones((len(X), 1)))
        return self.variances(sparse.hstack([ones, F], format="csr"))

    def matrix(self, *, sampling: bool) -> np.ndarray:
        system = self.factor.system
        terms = self._centred(sparse.eye_array(len(self.factor.lams), format="csr"))
        root = self._root(terms.toarray() - terms @ system.null @ system.constraints.T)
        if sampling:  # H⁻¹AᵀA·H⁻¹
            root = root @ self._root(system.summary.root()).T
        return root @ root.T

    def _centred(self, G: sparse.csr_array) -> sparse.csr_array:
        """The factor's intercept is the prediction at the origin."""
        return G - G[:, [0]] @ sparse.csr_array(self.factor.system.summary.origin[None])

    def _root(self, G: np.ndarray) -> np.ndarray:
        """Rows whose inner products are G·H⁻¹·Gᵀ."""
        own = G[:, self.factor.system.summary.absorbed] / np.sqrt(self.factor.pivots)
        return np.hstack([own, self.factor.schur_root(G)])

    @cached_property
    def _constraints(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their `_root` in its two parts, and the first one's Gram matrix."""
        root = self._root(self.factor.system.constraints.T)
        own, schur = np.split(root, [len(self.factor.pivots)], axis=1)
        return np.ascontiguousarray(own.T), schur, own @ own.T

    def _variances(self, G: sparse.csr_array) -> np.ndarray:
        """The squares of `_root`. Its first part is expanded, so that G stays sparse."""
        factor = self.factor
        own_part, schur_part, gram = self._constraints
        moved = dense(G @ factor.system.null)
        schur = dense(factor.schur_root(G)) - moved @ schur_part
        own = G[:, factor.system.summary.absorbed] @ sparse.diags_array(factor.pivots**-0.5)
        variances = (own * own).sum(axis=1) + (moved * (moved @ gram - 2 * own @ own_part)).sum(1)
        return np.maximum(variances, 0) + np.einsum("ij,ij->i", schur, schur)
