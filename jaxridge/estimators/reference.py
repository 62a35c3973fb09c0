"""The reference fit of the bias-aware intervals: the same model, with its numbers unpenalised.

The posterior σ²H⁻¹ is right only if lam is the true prior. The reference's estimate ŵ₀ and its
covariance V₀ hold whatever the coefficients are. So d = ŵ − ŵ₀ measures the bias of the fit, and

    V = V₀ + d·dᵀ.

Levels keep their prior, as random effects do, and so do directions that the rows do not see. But
levels that are shrunk pass their effects on to the numbers, so those have a reference of their own.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.linalg import orth

from jaxridge.estimators.contrasts import Contrasts
from jaxridge.estimators.uncertainty import MIN_RESIDUAL_DF, VISIBLE_ERROR, Uncertainty
from jaxridge.exact.direct.absorbed.fit import AbsorbedSolver
from jaxridge.exact.direct.absorbed.summary import LevelSummary, NotAbsorbableError
from jaxridge.exact.direct.fit import DirectSolver
from jaxridge.exact.direct.posterior import DensePosterior
from jaxridge.exact.direct.spectrum import decompose
from jaxridge.numerics.arrays import EPSILON, hosted, nonzero, norms
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import penalty_of
from jaxridge.problem.quadratic import pose
from jaxridge.selection.absorbed import AbsorbedSolutions
from jaxridge.selection.grid import MARGIN, POINTS
from jaxridge.selection.groups.newton import RemlPoint
from jaxridge.selection.reml import Likelihood

# Rises in −2·log-likelihood above its least:
TIED = 1.0  # up to which a lam is as good as REML's own
PLAUSIBLE = 3.84  # that bounds a 95% interval for lam. With 1, weak effects were covered 75% to 87%
HALVINGS = 60  # of the levels' lam, after which nothing is left of it


@dataclass(frozen=True)
class References:
    """Of one fit. Any may be that fit itself, if it has no bias to allow for."""

    fit: Uncertainty
    n_numbers: int  # the features before the levels
    posterior: bool = False  # take the whole penalty for a prior

    @cached_property
    def of_levels(self) -> Uncertainty:
        """With the prior that the model states for its levels."""
        fit = self.fit
        if self.posterior or fit.model.penalty_matrix is not None or not fit.lams.any():
            return fit
        if not self._factor[: self.n_numbers].any() and not fit.model.penalize_intercept:
            return fit
        if not self._is_wide:
            found = self._with_free(np.arange(self.n_numbers))[0]
            if found.residual_df.min() >= MIN_RESIDUAL_DF:
                return found
        return self._least_plausible()

    @cached_property
    def of_rows(self) -> Uncertainty:
        """For the intercept and predictions: with REML's lam, if it rejects the stated one."""
        return self._with_plausible_levels(self.of_levels)

    @cached_property
    def of_numbers(self) -> Uncertainty:
        """With each category unpenalised that the numbers can be told from.

        A mixed model, with free numbers and REML's lam, remains its own reference.
        """
        fit = self.fit
        if self.of_rows is fit or self._is_wide or not fit.layout.levels:
            return self.of_rows
        free = np.arange(self.n_numbers)
        found, n_unseen = self._with_free(free)
        for levels in Contrasts.of(fit.layout, fit.model).categories.values():
            more = np.r_[free, levels.start - 1 : levels.stop - 1]
            with contextlib.suppress(NotAbsorbableError):
                trial, count = self._with_free(more)
                if count == n_unseen and trial.residual_df.min() >= MIN_RESIDUAL_DF:
                    free = more
                    found = trial
        return self._with_plausible_levels(found) if len(free) > self.n_numbers else self.of_rows

    @property
    def _is_wide(self) -> bool:
        """Whether the numbers alone leave too few degrees of freedom."""
        fit = self.fit
        n_free = min(self.n_numbers, int(fit.solution.rank or self.n_numbers))
        return int(fit.summary.count) - fit.model.fit_intercept - n_free < MIN_RESIDUAL_DF

    def _with_plausible_levels(self, stated: Uncertainty) -> Uncertainty:
        fit = self.fit
        lengths = penalty_of(stated.model, fit.summary.deviation).lengths
        has_prior = lengths[self.n_numbers :].any() and fit.model.penalty_matrix is None
        if self.posterior or not (self.n_numbers and has_prior and fit.lams.any()):
            return stated
        deviance = cache(_deviance(stated))
        lams = np.array([_at_most_tied(deviance, *each) for each in enumerate(stated.lams)])
        if (lams == stated.lams).all():
            return stated
        with contextlib.suppress(NotAbsorbableError):
            found = _refitted(fit, stated.model, stated.summary, lams)
            if found.residual_df.min() >= MIN_RESIDUAL_DF:
                return found
        return stated

    @property
    def _factor(self) -> np.ndarray:
        factor = self.fit.model.penalty_factor
        return np.ones(len(self.fit.summary.deviation)) if factor is None else np.array(factor)

    def _freeing(self, features: np.ndarray) -> Model:
        factor = self._factor
        factor[features] = 0
        return replace(self.fit.model, penalize_intercept=False).with_factor(factor)

    def _with_free(self, features: np.ndarray) -> tuple[Uncertainty, int]:
        """With these unpenalised, and how many directions among the numbers it cannot see."""
        fit = self.fit
        numbers = np.arange(self.n_numbers)
        if isinstance(fit.summary, LevelSummary):
            return self._absorbed(fit.summary, features[fit.summary.deviation[features] > 0])
        model = self._freeing(features)
        problem = pose(fit.summary, model)
        posterior = DensePosterior.of(problem, fit.layout.features(model), fit.lams.max())
        d = hosted(penalty_of(fit.model, fit.summary.deviation).lengths)
        null = posterior.null[0][1:][numbers]
        unseen = orth(d[numbers, None] * null) if null.any() else null[:, :0]
        count = np.linalg.matrix_rank(null / nonzero(norms(null.T))[:, None]) if null.any() else 0
        if unseen.size:
            on_numbers = np.pad(unseen.T * d[numbers], [(0, 0), (0, len(d) - len(numbers))])
            L = np.vstack([np.diag(hosted(problem.d))[self.n_numbers :], on_numbers])
            plain = {"standardize": False, "unscaled": 0, "penalty_factor": None, "free": ()}
            model = replace(model, penalty_matrix=L, **plain)  # type: ignore[arg-type]
        elif not problem.d.any():  # then one factorisation serves the targets of every lam
            return _refitted(fit, model, fit.summary, np.full(len(fit.lams), fit.lams.max())), count
        return _refitted(fit, model, fit.summary, fit.lams), count

    def _absorbed(self, summary: LevelSummary, features: np.ndarray) -> tuple[Uncertainty, int]:
        """A Schur complement needs independent numbers, so one of each copy keeps its prior."""
        free = np.setdiff1d(features, summary.unresolved)
        for j in np.intersect1d(features, summary.unresolved):
            with contextlib.suppress(NotAbsorbableError):
                solver = AbsorbedSolver(summary, self._freeing(np.append(free, j)))
                if EPSILON * solver.factor(self.fit.lams.max()).condition < VISIBLE_ERROR:
                    free = np.append(free, j)
        return _refitted(self.fit, self._freeing(free), summary, self.fit.lams), len(
            features
        ) - len(free)

    def _least_plausible(self) -> Uncertainty:
        """With too few rows for least squares, the least penalty that REML finds plausible.

        It is the same for all the numbers, on their own scales, so their units do not matter.
        """
        fit = self.fit
        summary = fit.summary.dense() if isinstance(fit.summary, LevelSummary) else fit.summary
        n_levels = len(summary.deviation) - self.n_numbers
        model = replace(fit.model, standardize=True, unscaled=n_levels, penalize_intercept=False)
        model = model.with_factor(1.0 * (self._factor > 0))
        spectrum = decompose(pose(summary, model))
        if len(spectrum.sigma) == 0:
            return fit
        likelihood = Likelihood.of(spectrum, int(summary.count), model.free_intercept)
        lams = np.geomspace(likelihood.squares.min() / MARGIN, likelihood.squares.max(), POINTS)
        lams = np.r_[lams, MARGIN * lams[-1]]
        residual_df = likelihood.m + spectrum.n_free - spectrum.df(lams)
        lams = lams[residual_df >= min(2 * MIN_RESIDUAL_DF, likelihood.m / 2)]
        deviance = likelihood.deviance(lams)
        least = (deviance <= deviance.min(axis=0) + PLAUSIBLE).argmax(axis=0)
        return _refitted(fit, model, summary, lams[least])


def _deviance(fit: Uncertainty) -> Callable[[float], np.ndarray]:
    """From a lam to each target's −2·log restricted likelihood, but for a constant."""
    summary = fit.summary
    if isinstance(summary, LevelSummary):
        solver = AbsorbedSolver(summary, fit.model)
        penalised = (solver.system.penalty > 0)[None]
        return lambda lam: RemlPoint(solver, penalised, np.log([lam])).deviance
    problem = pose(summary, fit.model)
    likelihood = Likelihood.of(decompose(problem), int(summary.count), problem.centred)
    return lambda lam: likelihood.deviance(np.array([lam]))[0]


def _at_most_tied(deviance: Callable[[float], np.ndarray], target: int, lam: float) -> float:
    """The target's lam, or if REML prefers a smaller one, about the best."""
    lams = lam / 2.0 ** np.arange(HALVINGS)
    deviances = []
    with contextlib.suppress(NotAbsorbableError):
        for smaller in lams[lams > 0]:
            deviances.append(deviance(smaller)[target])
            if deviances[-1] > min(deviances) + TIED:
                break
    if not deviances or deviances[0] <= min(deviances) + TIED:
        return lam
    return lams[np.argmin(deviances)]


def _refitted(
    fit: Uncertainty, model: Model, summary: Summary | LevelSummary, lams: np.ndarray
) -> Uncertainty:
    if isinstance(summary, LevelSummary):
        params = AbsorbedSolutions(summary, model).at(lams)[0]
        solution = replace(fit.solution, **params._asdict(), lam=lams, low=None)
    else:
        solution = DirectSolver(pose(summary, model), summary, model, None).fit(lams)
    return Uncertainty(model, fit.layout, summary, solution)
