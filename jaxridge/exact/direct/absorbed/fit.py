"""The closed form with the largest category absorbed, measured and refined against the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from jaxridge.exact.direct.absorbed.counts import RESOLVED, WHOLE
from jaxridge.exact.direct.absorbed.factor import SchurFactor, SchurSystem
from jaxridge.exact.direct.absorbed.posterior import AbsorbedPosterior
from jaxridge.exact.direct.absorbed.quadratic import LevelDesign, LevelFactor, pose_levels
from jaxridge.exact.direct.absorbed.summary import (
    ROUNDED_PIVOT,
    LevelSummary,
    NotAbsorbableError,
    summarize_levels,
)
from jaxridge.exact.direct.posterior import Posterior
from jaxridge.exact.direct.refine import refine
from jaxridge.exact.direct.regression import DirectRegression
from jaxridge.exact.regression import Regression
from jaxridge.exact.solution import Solution, at_each_lam
from jaxridge.numerics.arrays import PerTarget, hosted
from jaxridge.numerics.parallel import blas_threads
from jaxridge.problem.data.blocks import LEVEL_CELLS
from jaxridge.problem.data.noise import feature_uncertainty
from jaxridge.problem.data.rows import Data, block_rows
from jaxridge.problem.data.sources import MARGIN
from jaxridge.problem.model.options import Model
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem

MAX_CLAIMED = 13.0  # digits: a level's long sums round more than the estimate allows for
MIN_DIGITS = 7  # below them, the dense solver's extra precision is worth its cost
CANCELLED = 1e-9  # of y's variance: a smaller J has too few digits for its logarithm


@dataclass(frozen=True)
class AbsorbedRegression(Regression):
    """Any step may raise `NotAbsorbableError`. θ has the intercept at the summary's origin."""

    summary: LevelSummary

    @classmethod
    def of(cls, data: Data, model: Model, *, scored: bool = False) -> Self:
        return cls(model, data.layout, data, summarize_levels(data, model))

    @cached_property
    def system(self) -> SchurSystem:
        """For any lam above 0."""
        return SchurSystem.of(self.summary, self.model, penalised=True)

    def pose(self, *, centring: bool = True) -> Problem:
        return pose_levels(self.summary, self.model)

    @property
    def design(self) -> LevelDesign:
        assert isinstance(self.problem.A, LevelDesign)
        return self.problem.A

    @cached_property
    def prior(self) -> np.ndarray:
        """(terms, targets)."""
        if self.problem.prior is None:
            return np.zeros((len(self.summary.origin), len(self.problem.c)))
        return np.pad(self.problem.prior, [(1, 0), (0, 0)])

    def factor(self, lam: float) -> SchurFactor:
        system = self.system if lam else SchurSystem.of(self.summary, self.model, penalised=False)
        return SchurFactor.of(system, lam * system.penalty)

    def minimiser(self, factor: SchurFactor) -> np.ndarray:
        """With one step on the summary's residuals, which settles the least penalty too."""
        summary = self.summary
        theta = factor.minimiser(summary.y_means, summary.within_y, self.prior)
        v = theta[summary.others]
        between = summary.y_means - theta[summary.absorbed] - summary.means @ v
        within = summary.within_y - summary.within @ v
        return theta + factor.minimiser(between, within, self.prior - theta)

    def fit(self, lam: PerTarget | None, radius: PerTarget | None = None) -> Solution:
        """Without the rows nothing is refined, so the digits are not known."""
        assert lam is not None
        rank, max_condition = (None, np.inf) if self.data is None else self._rank(self.data)

        def solve(lam: float, targets: np.ndarray) -> Solution:
            schur = self.factor(lam)
            if not schur.condition < max_condition:
                raise NotAbsorbableError
            problem = self.problem.targets(targets)
            theta = (self.minimiser(schur) - self.prior)[np.ix_(self.design.terms, targets)]
            factor = LevelFactor(problem, self.design, schur, lam, theta)
            params = problem.params(theta)
            found = Solution(*params, lam, "converged", rank, factor.condition, np.nan, "gram")
            if self.data is None:
                return found
            w, b, digits = refine(self.data.targets(targets), self.model, problem, factor, theta, 0)
            if not digits >= MIN_DIGITS:
                raise NotAbsorbableError
            low = Params(w.low.T, b.low) if problem.cancels(theta) else None
            digits = min(digits, MAX_CLAIMED)
            return replace(found, coef=w.high.T, intercept=b.high, digits=digits, low=low)

        with blas_threads(self.summary.within):
            return at_each_lam(solve, lam, len(self.layout.targets))

    def posterior(self, lam: float) -> Posterior:
        return AbsorbedPosterior(self.factor(lam), self.problem.centred)

    def reml(self, lam: float) -> SchurFit:
        return SchurFit(self, (self.system.penalty > 0)[None], np.log([lam]))

    def dense(self) -> DirectRegression:
        return DirectRegression(self.model, self.layout, self.data, self.summary.dense())

    @property
    def unresolved(self) -> list[int]:
        """The numbers that the summary takes for dependent. Its products cannot prove that."""
        return self.summary.number_factor(ROUNDED_PIVOT * self.summary.number_sizes)[2].tolist()

    def _prove_null_vectors(self, data: Data) -> None:
        """A row of tiny weight can link two groups of levels and leave no trace in their products.

        Each category's sum is known to be null. If there are more null vectors, a random
        combination of them all must vanish in every row.
        """
        summary = self.summary
        vectors = summary.null.vectors
        if vectors.shape[1] < len(summary.features.levels):
            return
        v = np.zeros((len(summary.origin), 1))
        levels = summary.others[summary.numbers.stop :]
        v[levels] = vectors @ np.random.default_rng(0).normal(size=(vectors.shape[1], 1))
        v[summary.absorbed] = -summary.means @ v[summary.others]
        for rows in data.blocks(block_rows(len(self.layout.inputs), LEVEL_CELLS)):
            if np.abs(summary.features.one_hot(rows.X) @ v[summary.numbers.stop :]).max() > WHOLE:
                raise NotAbsorbableError

    def _rank(self, data: Data) -> tuple[int | None, float]:
        """The rank, and the largest condition number at which the rule for rank cannot matter.

        As in problem/data/dependencies.py, a number is independent if its pivot is clear of its
        rounding errors. Only the dense solver can judge a weak one, so then the rank is None.
        """
        self._prove_null_vectors(data)
        summary = self.summary
        sizes = summary.number_sizes
        uncertainty = feature_uncertainty(summary.features, summary.uncertainty)[: len(sizes)]
        mean = summary.mean.high[: len(sizes)]
        noise = uncertainty * np.hypot(summary.deviation[: len(sizes)], mean)
        least: np.ndarray = np.maximum(RESOLVED * sizes, MARGIN * noise)
        _, strong, weak = summary.number_factor(least)
        if len(weak := weak[sizes[weak] > 0]):
            return None, float((least[weak] / sizes[weak]).max() ** -2)
        levels = len(summary.shares) + len(summary.null.independent)
        return levels + len(strong) - self.problem.centred, RESOLVED**-2


@dataclass(frozen=True)
class SchurFit:
    """A `RemlFit`, with a lam for each group of terms."""

    regression: AbsorbedRegression
    member: np.ndarray  # (groups, terms), and True for the penalised terms of each group
    log_lams: np.ndarray

    @cached_property
    def factor(self) -> SchurFactor:
        system = self.regression.system
        return SchurFactor.of(system, system.penalty * (np.exp(self.log_lams) @ self.member))

    @property
    def m(self) -> int:
        return self.regression.summary.count - self.regression.system.size + int(self.member.sum())

    @cached_property
    def theta(self) -> np.ndarray:
        """Less the prior."""
        return self.regression.minimiser(self.factor) - self.regression.prior

    @cached_property
    def penalties(self) -> np.ndarray:
        """(groups, targets)."""
        return self.member @ (self.factor.lams[:, None] * self.theta**2)

    @cached_property
    def J(self) -> np.ndarray:
        regression = self.regression
        mse = regression.problem.loss(self.theta[regression.design.terms], 0.0)
        J = hosted(mse) + self.penalties.sum(axis=0)
        if self.m < 1 or not (CANCELLED * regression.summary.target_deviation**2 < J).all():
            raise NotAbsorbableError
        return J

    @property
    def log_volume(self) -> float:
        return self.factor.log_determinant - np.log(self.factor.lams[self.member.any(axis=0)]).sum()

    @property
    def df(self) -> np.ndarray:
        return self.member @ self.factor.degrees_of_freedom
