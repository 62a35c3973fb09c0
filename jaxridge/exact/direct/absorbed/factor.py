"""The Cholesky factor of the Schur complement, at one lam for each term.

With the penalty Σⱼ λⱼ·θⱼ², and hₖ = nₖλₖ / (nₖ + λₖ) for the absorbed levels, it is

    S = within  +  meansᵀ·diag(h)·means  +  diag(λ),

a sum in which nothing cancels. `within` is singular, since each category's levels sum to 1. Its
null vectors are taken as unknowns of their own, so that it is exactly 0 there and the penalty alone
decides them, however small lam is. Those that the penalty does not see either are left out.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpocon, dpotrf, dpotrs, dtrtri

from jaxridge.exact.direct.absorbed.counts import AnyMatrix, made_whole, null_space, weighted_gram
from jaxridge.exact.direct.absorbed.summary import LevelSummary, NotAbsorbableError
from jaxridge.numerics.arrays import hosted
from jaxridge.numerics.parallel import blas_threads
from jaxridge.problem.data.blocks import dense
from jaxridge.problem.data.rows import block_rows
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import penalty_of
from jaxridge.support import checks


@dataclass(frozen=True)
class SchurSystem:
    """What all lams above 0 share, or else what lam 0 needs. The unknowns a give v = basis·a."""

    summary: LevelSummary
    penalty: np.ndarray  # each term's λ at lam 1
    independent: np.ndarray  # the others that are the first unknowns; null vectors are the rest
    basis: sparse.csr_array
    means: AnyMatrix  # the summary's, times the basis
    null: sparse.csr_array  # (terms, directions) that were left out
    constraints: np.ndarray  # likewise: the fit has constraintsᵀθ = 0, and constraintsᵀ·null = I

    @staticmethod
    def of(summary: LevelSummary, model: Model, *, penalised: bool) -> SchurSystem:
        lengths = hosted(penalty_of(model, summary.deviation).lengths)
        penalty = np.r_[model.penalize_intercept, lengths**2]
        first = summary.numbers.stop
        independent = np.r_[1:first, first + summary.null.independent]
        null = _null_vectors(summary, model.fit_intercept)
        overlap = weighted_gram(null, 1.0 * (penalty > 0))
        split = null_space(overlap, overlap.diagonal())
        seen = null[:, split.independent]
        unseen = made_whole(null @ split.vectors)
        kept = seen if penalised else seen[:, :0]
        own = sparse.eye_array(len(summary.others), format="csr")[:, independent]
        parts = [summary.means[:, independent], -kept[summary.absorbed]]
        return SchurSystem(
            summary,
            penalty,
            independent,
            basis=sparse.hstack([own, kept[summary.others]], format="csr"),
            means=(
                sparse.hstack(parts, format="csr")
                if sparse.issparse(summary.means)
                else np.hstack([dense(part) for part in parts])
            ),
            null=unseen if penalised else sparse.hstack([seen, unseen], format="csr"),
            constraints=_constraints(seen[:, :0] if penalised else seen, unseen, penalty),
        )

    @property
    def size(self) -> int:
        """The unknowns, with the absorbed ones."""
        return sum(self.means.shape)

    @cached_property
    def within(self) -> np.ndarray:
        return self.summary.within[np.ix_(self.independent, self.independent)]


@dataclass(frozen=True)
class SchurFactor:
    system: SchurSystem
    lams: np.ndarray  # of each term
    R: np.ndarray  # RᵀR = S / scale·scaleᵀ
    scale: np.ndarray  # the sizes of the products that make up S's diagonal

    @staticmethod
    def of(system: SchurSystem, lams: np.ndarray) -> SchurFactor:
        summary = system.summary
        h = summary.shares * (lams[summary.absorbed] / (summary.shares + lams[summary.absorbed]))
        S = weighted_gram(system.means, h)
        S += weighted_gram(system.basis, lams[summary.others])
        count = len(system.independent)
        squares = S.diagonal() + np.pad(summary.squares[system.independent], (0, len(S) - count))
        if not (np.isfinite(squares) & (squares > 0)).all():
            raise NotAbsorbableError
        S[:count, :count] += system.within
        scale = np.sqrt(squares)
        S /= scale
        S /= scale[:, None]
        with blas_threads(S):
            R, failed = dpotrf(S if S.flags.f_contiguous else S.T, overwrite_a=True)
        if failed:
            raise NotAbsorbableError
        return SchurFactor(system, lams, R, scale)

    @cached_property
    def filters(self) -> np.ndarray:
        """For each absorbed level, the share of its own mean that survives the penalty."""
        return self.system.summary.shares / self.pivots

    @cached_property
    def pivots(self) -> np.ndarray:
        """The Hessian's diagonal block."""
        return self.system.summary.shares + self.lams[self.system.summary.absorbed]

    @cached_property
    def condition(self) -> float:
        """An estimate of ‖S⁻¹‖ in the units of `scale`, which is how far it magnifies rounding."""
        return 1 / max(dpocon(self.R, 1.0)[0], np.finfo(float).tiny) if len(self.R) else 1.0

    @property
    def log_determinant(self) -> float:
        """Of the Hessian."""
        return float(np.log(self.pivots).sum() + 2 * np.log(self.R.diagonal() * self.scale).sum())

    def minimiser(self, y_means: np.ndarray, within_y: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """(terms, targets), for targets that are given as the summary gives its own."""
        system = self.system
        summary = system.summary
        absorbed_prior = prior[summary.absorbed]
        left = self.filters[:, None] * (y_means - absorbed_prior)
        right_side = system.means.T @ (self.lams[summary.absorbed, None] * left)
        right_side += system.basis.T @ (self.lams[:, None] * prior)[summary.others]
        right_side[: len(system.independent)] += within_y[system.independent]
        a = right_side / self.scale[:, None]
        a = dpotrs(self.R, a)[0] / self.scale[:, None] if len(a) else a
        theta = np.empty(prior.shape)
        theta[summary.others] = system.basis @ a
        theta[summary.absorbed] = absorbed_prior + left - self.filters[:, None] * (system.means @ a)
        return theta - system.null @ (system.constraints.T @ (theta - prior))

    def solve(self, g: np.ndarray) -> np.ndarray:
        """H⁻¹g, for a g that has no part along the null vectors, as a gradient near the fit."""
        summary = self.system.summary
        sums = g[summary.absorbed]
        within = g[summary.others] - summary.means.T @ sums
        return self.minimiser(sums / summary.shares[:, None], within, np.zeros(g.shape))

    def schur_root(self, G: AnyMatrix) -> np.ndarray:
        """Rows whose inner products are G·H⁻¹·Gᵀ, less the diagonal block's own part of it."""
        system = self.system
        summary = system.summary
        through_levels = G[:, summary.absorbed] @ sparse.diags_array(self.filters) @ system.means
        return (G[:, summary.others] @ system.basis - through_levels) @ self._inverse

    @cached_property
    def degrees_of_freedom(self) -> np.ndarray:
        """Each term's: 1 − λⱼ·H⁻¹ⱼⱼ."""
        system = self.system
        summary = system.summary
        df = np.ones(len(self.lams))
        df[summary.absorbed] = self.filters
        df[summary.others] -= self.lams[summary.others] * self._squared_roots(system.basis)
        if self.lams[summary.absorbed].any():
            spread = self.filters**2 * self._squared_roots(system.means)
            df[summary.absorbed] -= self.lams[summary.absorbed] * spread
        return df

    @property
    def df(self) -> float:
        """The trace of the hat matrix."""
        return self.system.size - float((1 - self.degrees_of_freedom).sum())

    def _squared_roots(self, M: AnyMatrix) -> np.ndarray:
        """The diagonal of M·S⁻¹·Mᵀ."""
        size = block_rows(1 + len(self.R))
        roots = (M[start : start + size] @ self._inverse for start in range(0, M.shape[0], size))
        return np.concatenate([np.einsum("ij,ij->i", root, root) for root in roots])

    @cached_property
    def _inverse(self) -> np.ndarray:
        """K, where KKᵀ = S⁻¹."""
        with blas_threads(self.R):
            inverse = dtrtri(self.R)[0] if len(self.R) else self.R
        return np.divide(inverse, self.scale[:, None], order="C")


def _null_vectors(summary: LevelSummary, intercept: bool) -> sparse.csr_array:
    """(terms, directions) that change no prediction: the absorbed levels undo `within`'s."""
    first = summary.numbers.stop
    constant = sparse.eye_array(first, int(intercept))
    v = sparse.block_diag([constant, summary.null.vectors], format="csr")
    if intercept:  # it undoes a category's sum, so that no other penalty enters that direction
        sums = np.r_[0, (summary.shift[summary.others] @ v)[1:].round()]
        v -= sparse.eye_array(v.shape[0], 1) @ sparse.csr_array(sums[None])
    u = -made_whole(summary.means @ v)
    start = summary.absorbed.start
    return sparse.vstack([v[:start], u, v[start:]], format="csr")


def _constraints(
    seen: sparse.csr_array, unseen: sparse.csr_array, penalty: np.ndarray
) -> np.ndarray:
    """They choose the least penalty along `seen`, and then the shortest w along `unseen`."""
    size = 4 * len(penalty) * (seen.shape[1] + unseen.shape[1])
    checks.fits_in_memory(size, "Fitting these nested categories", "Drop the coarser one.")

    def dual(vectors: sparse.csr_array, weights: np.ndarray) -> np.ndarray:
        weighted = weights[:, None] * vectors.toarray()
        return np.linalg.solve(vectors.T @ weighted, weighted.T).T

    first = dual(seen, penalty)
    second = dual(unseen, 1.0 * (np.arange(len(penalty)) > 0))
    return np.hstack([first, second - first @ (seen.T @ second)])
