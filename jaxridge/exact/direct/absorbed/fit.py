"""The closed form with the largest category absorbed, measured and refined against the rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from jaxridge.exact.direct.absorbed.counts import RESOLVED, WHOLE
from jaxridge.exact.direct.absorbed.factor import SchurFactor, SchurSystem
from jaxridge.exact.direct.absorbed.posterior import AbsorbedPosterior
from jaxridge.exact.direct.absorbed.quadratic import LevelDesign, pose_levels
from jaxridge.exact.direct.absorbed.reml import SchurFit
from jaxridge.exact.direct.absorbed.summary import (
    ROUNDED_PIVOT,
    LevelSummary,
    NotAbsorbableError,
    summarize_levels,
)
from jaxridge.exact.direct.posterior import Posterior
from jaxridge.exact.direct.regression import DirectRegression
from jaxridge.exact.regression import Regression
from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import EPSILON, PerTarget, hosted
from jaxridge.numerics.double import Double
from jaxridge.numerics.parallel import blas_threads
from jaxridge.problem import accuracy
from jaxridge.problem.data.noise import feature_uncertainty
from jaxridge.problem.data.rows import Data
from jaxridge.problem.data.sources import MARGIN
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import prior_of
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem

MAX_CLAIMED = 13.0  # digits: a level's long sums round more than the estimate allows for
MIN_DIGITS = 7  # below them, the dense solver's extra precision is worth its cost
MAX_PASSES = 4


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
        summary = self.summary
        prior = prior_of(self.model, len(summary.deviation), summary.y_origin)
        if prior is None:
            return np.zeros((len(summary.origin), len(summary.y_origin)))
        return np.pad(prior, [(1, 0), (0, 0)])

    def factor(self, lam: float) -> SchurFactor:
        system = self.system if lam else SchurSystem.of(self.summary, self.model, penalised=False)
        return SchurFactor.of(system, lam * system.penalty)

    def minimiser(self, factor: SchurFactor) -> np.ndarray:
        return factor.minimiser(self.summary.y_means, self.summary.within_y, self.prior)

    def fit(self, lam: PerTarget | None, radius: PerTarget | None = None) -> Solution:
        """Without the rows nothing is refined, so the digits are not known."""
        assert lam is not None
        with blas_threads(self.summary.within):
            return self._fit(lam)

    def _fit(self, lam: PerTarget) -> Solution:
        summary = self.summary
        rank, max_condition = (None, np.inf) if self.data is None else self._rank(self.data)
        lams = np.broadcast_to(lam, len(summary.y_origin))
        theta = np.empty(self.prior.shape)
        digits = np.full(len(lams), np.nan)
        condition = 0.0
        for each in np.unique(lams):
            factor = self.factor(each)
            if not factor.condition < max_condition:
                raise NotAbsorbableError
            own = np.flatnonzero(lams == each)
            theta[:, own], digits[own] = self._refined(factor, each, own)
            condition = max(condition, factor.condition**0.5)
        params = Params(theta[1:].T, summary.y_origin + theta[0] - summary.origin @ theta)
        if self.data is not None and not (digits >= MIN_DIGITS).all():
            raise NotAbsorbableError
        least = float(np.minimum(digits.min(), MAX_CLAIMED))
        low = self._low(theta, params)
        return Solution(*params, lam, "converged", rank, condition, least, "gram", low)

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

    def _refined(
        self, factor: SchurFactor, lam: float, targets: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """These targets' θ and its digits, refined until a step would be no more than rounding."""
        theta = self.minimiser(factor)
        if self.data is None:
            return theta[:, targets], np.nan
        for attempt in range(1, MAX_PASSES + 1):
            step = factor.solve(self._residual_products(theta, self.data), self.prior - theta)
            digits = self._digits(factor, lam, targets, theta, step)
            attainable = self._digits(factor, lam, targets, theta, 0 * step)
            if digits >= min(attainable, MAX_CLAIMED) or attempt == MAX_PASSES:
                break
            theta = theta + step
        return theta[:, targets], digits

    def _digits(
        self,
        factor: SchurFactor,
        lam: float,
        targets: np.ndarray,
        theta: np.ndarray,
        step: np.ndarray,
    ) -> float:
        """Given the next `step`. It comes from the rows, so it shows what the products lost."""
        summary = self.summary
        A = self.design
        # A monomial is rounded before its origin is taken from it.
        magnitudes = np.zeros(len(theta))
        magnitudes[summary.numbers] = self._magnitudes
        found = accuracy.digits(
            self.problem.targets(targets),
            lam,
            (theta - self.prior)[np.ix_(A.terms, targets)],
            lambda g: factor.solve(A.as_terms(hosted(g)))[A.terms],
            noise=(self.model.degree - 1) * EPSILON * magnitudes[A.terms],
            correction=accuracy.SAFETY * step[np.ix_(A.terms, targets)],
        )
        return float(found)

    def _residual_products(self, theta: np.ndarray, data: Data) -> np.ndarray:
        """With each term's column, from the rows."""
        products = np.zeros(theta.shape)
        for block, Y in self.summary.blocks(data):
            Y -= theta[0]
            Y -= block.times(theta[1:])
            products[0] += block.weighted(Y).sum(axis=0)
            products[1:] += block.cross(Y)
        return products / self.summary.weight

    def _low(self, theta: np.ndarray, params: Params) -> Params | None:
        """The intercept's further digits, if it cancels the terms of a prediction."""
        if not self.problem.cancels(self.problem.theta(params)):
            return None
        terms = Double.of(self.summary.origin[:, None]) * theta
        intercept = Double.of(self.summary.y_origin) + theta[0] - terms.sum()
        return Params(0 * params.coef, (intercept - params.intercept).high)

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
        for block, _ in summary.blocks(data):
            if np.abs(block.times(v[1:])).max() > WHOLE:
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
        noise = uncertainty * self._magnitudes
        least: np.ndarray = np.maximum(RESOLVED * sizes, MARGIN * noise)
        _, strong, weak = summary.number_factor(least)
        if len(weak := weak[sizes[weak] > 0]):
            return None, float((least[weak] / sizes[weak]).max() ** -2)
        levels = len(summary.shares) + len(summary.null.independent)
        return levels + len(strong) - self.problem.centred, RESOLVED**-2

    @cached_property
    def _magnitudes(self) -> np.ndarray:
        """The root mean square of each number."""
        summary = self.summary
        mean = (summary.origin + summary.shift)[summary.numbers]
        return hosted(np.hypot(summary.deviation[: len(mean)], mean))
