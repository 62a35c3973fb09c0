"""The reference fit of the bias-aware intervals: the same model, with its numbers unpenalised.

The posterior σ²H⁻¹ is right only if lam is the true prior. The reference's estimate ŵ₀ and its
covariance V₀ hold whatever the coefficients are. So d = ŵ − ŵ₀ measures the bias of the fit, and

    V = V₀ + d·dᵀ.

Levels keep their penalty, as random effects do, and so do directions that the rows do not see.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.linalg import orth

from jaxridge.estimators.uncertainty import MIN_RESIDUAL_DF, VISIBLE_ERROR, Uncertainty
from jaxridge.exact.direct.absorbed.fit import AbsorbedSolver
from jaxridge.exact.direct.absorbed.summary import LevelSummary, NotAbsorbableError
from jaxridge.exact.direct.fit import DirectSolver
from jaxridge.exact.direct.posterior import DensePosterior
from jaxridge.exact.direct.spectrum import decompose
from jaxridge.numerics.arrays import EPSILON, hosted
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
    """Of one fit. Either may be that fit itself, if it has no bias to allow for."""

    fit: Uncertainty
    n_numbers: int  # the features before the levels

    @cached_property
    def of_levels(self) -> Uncertainty:
        """With the prior that the model states for its levels."""
        fit = self.fit
        if fit.model.penalty_matrix is not None or not fit.lams.any():
            return fit
        if not self._factor[: self.n_numbers].any() and not fit.model.penalize_intercept:
            return fit
        n_free = min(self.n_numbers, fit.solution.rank or self.n_numbers)
        if int(fit.summary.count) - fit.model.fit_intercept - n_free >= MIN_RESIDUAL_DF:
            found = self._with_free_numbers()
            if found.residual_df.min() >= MIN_RESIDUAL_DF:
                return found
        return self._least_plausible()

    @cached_property
    def of_numbers(self) -> Uncertainty:
        """Levels that are shrunk too much pass their effects on to the numbers.

        So where REML rejects the levels' lam as too large, this takes REML's own.
        """
        stated = self.of_levels
        fit = self.fit
        has_prior = self._factor[self.n_numbers :].any() and fit.model.penalty_matrix is None
        if not (self.n_numbers and has_prior and fit.lams.any()):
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

    def _with_free_numbers(self) -> Uncertainty:
        fit = self.fit
        numbers = np.arange(self.n_numbers)
        if isinstance(fit.summary, LevelSummary):
            return self._absorbed(fit.summary, numbers[fit.summary.deviation[numbers] > 0])
        model = self._freeing(numbers)
        problem = pose(fit.summary, model)
        posterior = DensePosterior.of(problem, fit.layout.features(model), fit.lams.max())
        d = hosted(penalty_of(fit.model, fit.summary.deviation).lengths)
        unseen = np.zeros((len(d), posterior.null[0].shape[1]))
        unseen[numbers] = d[numbers, None] * posterior.null[0][1:][numbers]
        if unseen.any():
            L = np.vstack([np.diag(d)[self.n_numbers :], orth(unseen).T * d])
            plain = {"standardize": False, "unscaled": 0, "penalty_factor": None, "free": ()}
            model = replace(model, penalty_matrix=L, **plain)  # type: ignore[arg-type]
        elif not problem.d.any():  # then one factorisation serves the targets of every lam
            return _refitted(fit, model, fit.summary, np.full(len(fit.lams), fit.lams.max()))
        return _refitted(fit, model, fit.summary, fit.lams)

    def _absorbed(self, summary: LevelSummary, numbers: np.ndarray) -> Uncertainty:
        """A Schur complement needs independent numbers, so one of each copy keeps its prior."""
        free = np.setdiff1d(numbers, summary.unresolved)
        for j in np.intersect1d(numbers, summary.unresolved):
            with contextlib.suppress(NotAbsorbableError):
                solver = AbsorbedSolver(summary, self._freeing(np.append(free, j)))
                if EPSILON * solver.factor(self.fit.lams.max()).condition < VISIBLE_ERROR:
                    free = np.append(free, j)
        return _refitted(self.fit, self._freeing(free), summary, self.fit.lams)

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
