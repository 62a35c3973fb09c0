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
from jaxridge.exact.direct.absorbed.summary import NotAbsorbableError
from jaxridge.exact.direct.spectrum import decompose
from jaxridge.exact.reml import Likelihood, deviance
from jaxridge.exact.solvers import Summarised
from jaxridge.numerics.arrays import hosted, nonzero, norms
from jaxridge.problem.model.penalty import penalty_of
from jaxridge.selection.grid import MARGIN, POINTS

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
        deviances = cache(lambda lam: deviance(stated.regression.reml(lam)).ravel())
        lams = np.array([_at_most_tied(deviances, *each) for each in enumerate(stated.lams)])
        if (lams == stated.lams).all():
            return stated
        with contextlib.suppress(NotAbsorbableError):
            found = _refitted(stated.regression, lams)
            if found.residual_df.min() >= MIN_RESIDUAL_DF:
                return found
        return stated

    @property
    def _factor(self) -> np.ndarray:
        factor = self.fit.model.penalty_factor
        return np.ones(len(self.fit.summary.deviation)) if factor is None else np.array(factor)

    def _freeing(self, features: np.ndarray) -> Summarised:
        factor = self._factor
        factor[features] = 0
        model = replace(self.fit.model, penalize_intercept=False).with_factor(factor)
        return replace(self.fit.regression, model=model)

    def _resolved(self, features: np.ndarray) -> np.ndarray:
        """Those that the solver can free. A Schur complement needs a prior on one of two copies."""
        unresolved = self.fit.regression.unresolved
        free = np.setdiff1d(features, unresolved)
        for j in features[np.isin(features, unresolved)]:
            with contextlib.suppress(NotAbsorbableError):
                posterior = self._freeing(np.append(free, j)).posterior(self.fit.lams.max())
                if posterior.rounding < VISIBLE_ERROR:
                    free = np.append(free, j)
        return free

    def _with_free(self, features: np.ndarray) -> tuple[Uncertainty, int]:
        """With these unpenalised, and how many directions among the numbers it cannot see."""
        fit = self.fit
        numbers = np.arange(self.n_numbers)
        free = self._resolved(features)
        regression = self._freeing(free)
        problem = regression.problem
        lams = fit.lams
        d = hosted(penalty_of(fit.model, fit.summary.deviation).lengths)
        null = regression.posterior(lams.max()).null[0][1:][numbers]
        n_unseen = len(features) - len(free)
        if null.any():
            n_unseen += np.linalg.matrix_rank(null / nonzero(norms(null.T))[:, None])
        unseen = orth(d[numbers, None] * null) if null.any() else null[:, :0]
        if unseen.size:
            on_numbers = np.pad(unseen.T * d[numbers], [(0, 0), (0, len(d) - len(numbers))])
            L = np.vstack([np.diag(hosted(problem.d))[self.n_numbers :], on_numbers])
            plain = {"standardize": False, "unscaled": 0, "penalty_factor": None, "free": ()}
            model = replace(regression.model, penalty_matrix=L, **plain)  # type: ignore[arg-type]
            regression = replace(regression, model=model)
        elif not problem.d.any():  # then one factorisation serves the targets of every lam
            lams = np.full(len(lams), lams.max())
        return _refitted(regression, lams), n_unseen

    def _least_plausible(self) -> Uncertainty:
        """With too few rows for least squares, the least penalty that REML finds plausible.

        It is the same for all the numbers, on their own scales, so their units do not matter.
        """
        fit = self.fit
        n_levels = len(fit.summary.deviation) - self.n_numbers
        model = replace(fit.model, standardize=True, unscaled=n_levels, penalize_intercept=False)
        model = model.with_factor(1.0 * (self._factor > 0))
        regression = replace(fit.regression.dense(), model=model)
        spectrum = decompose(regression.problem)
        if len(spectrum.sigma) == 0:
            return fit
        likelihood = Likelihood.of(spectrum, int(fit.summary.count), regression.problem.centred)
        lams = np.geomspace(likelihood.squares.min() / MARGIN, likelihood.squares.max(), POINTS)
        lams = np.r_[lams, MARGIN * lams[-1]]
        residual_df = likelihood.m + spectrum.n_free - spectrum.df(lams)
        lams = lams[residual_df >= min(2 * MIN_RESIDUAL_DF, likelihood.m / 2)]
        deviances = deviance(likelihood.at(lams))
        least = (deviances <= deviances.min(axis=0) + PLAUSIBLE).argmax(axis=0)
        return _refitted(regression, lams[least])


def _at_most_tied(criterion: Callable[[float], np.ndarray], target: int, lam: float) -> float:
    """The target's lam, or if REML prefers a smaller one, about the best."""
    lams = lam / 2.0 ** np.arange(HALVINGS)
    deviances = []
    with contextlib.suppress(NotAbsorbableError):
        for smaller in lams[lams > 0]:
            deviances.append(criterion(smaller)[target])
            if deviances[-1] > min(deviances) + TIED:
                break
    if not deviances or deviances[0] <= min(deviances) + TIED:
        return lam
    return lams[np.argmin(deviances)]


def _refitted(regression: Summarised, lams: np.ndarray) -> Uncertainty:
    return Uncertainty(regression, regression.fit(lams))
