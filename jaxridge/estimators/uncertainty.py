"""How sure a fit is: σ², covariances and intervals, from the summary that the fit left.

docs/guide/uncertainty.md has the definitions. Everything here has an axis for the targets. The
terms are the intercept, which is 0 if the model has none, and then the coefficients.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxridge.estimators.contrasts import Contrasts
from jaxridge.exact.direct.absorbed.summary import LevelSummary
from jaxridge.exact.direct.posterior import Posterior
from jaxridge.exact.solution import Solution
from jaxridge.exact.solvers import Summarised
from jaxridge.numerics.arrays import EPSILON, hosted, nonzero, norms
from jaxridge.numerics.double import Double
from jaxridge.problem.data.blocks import Block
from jaxridge.problem.data.rows import Layout, Rows, block_rows
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import Diagonal, penalty_of
from jaxridge.problem.objective import Params
from jaxridge.support import checks
from jaxridge.support.status import AccuracyWarning, DataWarning, warn
from jaxridge.support.words import listing

MIN_RESIDUAL_DF = 5  # with fewer, σ may well be off by a factor of 2
DF_ROUNDING = 1e-6  # fewer degrees of freedom are rounding, in n − df
VISIBLE_ERROR = 1e-4  # a relative error that would show in a printed standard error


class UnavailableError(ValueError, AttributeError):
    """This fit has no such number. As an AttributeError, it lets `hasattr` ask."""


@dataclass(frozen=True)
class Uncertainty:
    regression: Summarised
    solution: Solution

    @property
    def model(self) -> Model:
        return self.regression.model

    @property
    def layout(self) -> Layout:
        return self.regression.layout

    @property
    def summary(self) -> Summary | LevelSummary:
        return self.regression.summary

    @cached_property
    def lams(self) -> np.ndarray:
        return np.broadcast_to(self.solution.lam, len(self.layout.targets))

    @property
    def terms(self) -> np.ndarray:
        """(terms, targets)."""
        return np.vstack([self.solution.intercept, self.solution.coef.T])

    @property
    def feature_means(self) -> Double:
        return self.summary.mean[: len(self.summary.deviation)]

    @cached_property
    def df(self) -> np.ndarray:
        return self._by_target(lambda posterior: posterior.df)

    @property
    def residual_df(self) -> np.ndarray:
        """The degrees of freedom that are left for σ²."""
        return np.maximum(int(self.summary.count) - self.df - self.model.free_intercept, 0)

    @cached_property
    def mse(self) -> np.ndarray:
        coef = hosted(self.solution.coef)
        problem = self.regression.problem
        return hosted(problem.loss(problem.theta(Params(coef, self.solution.intercept)), 0.0))

    def sigma2(self) -> np.ndarray:
        """The variance of the noise in a row of weight 1. NaN where the fit interpolates."""
        left = self.residual_df
        if left.min() < MIN_RESIDUAL_DF:
            warn(
                f"Only {left.min():.2g} degrees of freedom are left for σ², so it is a rough "
                "guess, and so is every interval. It helps to raise lam or to add rows.",
                AccuracyWarning,
            )
        if self._mse_cancels():
            warn(
                "The fit is so nearly perfect that σ² has few correct digits. "
                "RidgeCV([lam]) keeps more of them than Ridge(lam).",
                AccuracyWarning,
            )
        return float(self.summary.weight) * self.mse / np.where(left > DF_ROUNDING, left, np.nan)

    def covariance(self, kind: str) -> np.ndarray:
        """(targets, terms, terms), without an intercept that the model lacks."""
        sampling = checks.choice("kind", kind, ["posterior", "sampling"]) == "sampling"
        contrasts = Contrasts.of(self.layout, self.model)
        size = (2 * len(self.lams) + 4) * contrasts.count**2
        remedy = "coef_table() has the standard errors without it."
        checks.fits_in_memory(size, "The covariance matrix", remedy)
        scale = self._noise()[:, None] * self._estimable(contrasts)
        found = self._by_target(lambda posterior: posterior.matrix(sampling=sampling))
        found *= scale[:, None] * scale[:, :, None]
        first = int(not self.model.fit_intercept)
        return found[:, first:, first:]

    def std_errors(self, contrasts: Contrasts) -> np.ndarray:
        """(targets, terms), and NaN for a level that is not estimable."""

        def variances(posterior: Posterior) -> np.ndarray:
            found = posterior.diagonal()
            for name in contrasts.baselines:
                found[contrasts.categories[name]] = posterior.variances(contrasts.differences(name))
            return found

        scale = self._noise()[:, None] * self._estimable(contrasts)
        return scale * np.sqrt(self._by_target(variances))

    def std_error_of_mean(self, contrasts: Contrasts, category: str) -> np.ndarray:
        """Of the mean of a category's levels, for each target."""
        variance = self._by_target(lambda posterior: posterior.variances(contrasts.mean(category)))
        return np.sqrt(variance[:, 0] * self.mse / self.residual_df)

    def std_errors_of_rows(self, rows: Rows, *, noise: bool) -> np.ndarray:
        """(rows, targets): of each row's y, or of its mean. By default it has the mean weight."""
        scale = self._noise()
        blocks = rows.blocks(block_rows(len(self.layout.inputs)))
        variances = np.concatenate([self._of_rows(np.asarray(block.X)) for block in blocks])
        if len(unknown := np.flatnonzero(np.isnan(variances).any(axis=1))):
            warn(
                f"The predictions for the row(s) {listing(list(map(str, unknown)), 5)} are not "
                "estimable, so their intervals are infinite: they break a linear dependence among "
                "the unpenalised features that holds in all the fitted rows.",
                DataWarning,
            )
            variances[np.isnan(variances)] = np.inf
        if noise:
            total = float(self.summary.weight)
            weight = np.full(1, total / self.summary.count) if rows.weight is None else rows.weight
            with np.errstate(divide="ignore"):
                variances += (total / weight)[:, None]
        return scale * np.sqrt(variances)

    def check(self) -> None:
        """Refuse a fit that has no intervals."""
        if self.residual_df.min() <= DF_ROUNDING:
            raise UnavailableError(
                "The fit passes through every row, which leaves nothing to estimate σ² from. "
                "Raise lam."
            )

    def _mse_cancels(self) -> bool:
        """A Gram product finds the MSE by taking the fit's effects from y's variance."""
        effects = norms(self.summary.deviation[:, None] * self.solution.coef.T)
        cancels = VISIBLE_ERROR * self.mse < EPSILON * effects**2
        return self.summary.squared and bool(cancels.any())

    @cached_property
    def _posteriors(self) -> dict[float, Posterior]:
        return {lam: self.regression.posterior(lam) for lam in set(self.lams)}

    def _by_target(self, ask: Callable[[Posterior], np.ndarray | float]) -> np.ndarray:
        """Targets that share a lam share the answer."""
        found = {lam: ask(posterior) for lam, posterior in self._posteriors.items()}
        return np.array([found[lam] for lam in self.lams])

    @property
    def inaccurate(self) -> bool:
        return any(each.rounding > VISIBLE_ERROR for each in self._posteriors.values())

    def _noise(self) -> np.ndarray:
        """σ/√Σs, the unit of every standard deviation."""
        self.check()
        if self.inaccurate:
            warn(
                "The standard errors have few correct digits: the problem is ill-conditioned. "
                "It helps to centre the inputs, to lower the degree or to raise lam.",
                AccuracyWarning,
            )
        return np.sqrt(self.sigma2() / float(self.summary.weight))

    def _estimable(self, contrasts: Contrasts) -> np.ndarray:
        """(targets, terms): 1, or NaN for a level that is not. Numbers that are not are refused."""
        estimable = self._by_target(lambda posterior: contrasts.estimable(*posterior.null))
        estimable[:, 0] |= not self.model.fit_intercept
        if not estimable.all():
            unknown = np.flatnonzero(~estimable.all(axis=0))
            names = np.array(["intercept", *self.layout.names(self.model)], object)
            n_terms = contrasts.count - sum(map(len, self.layout.levels))  # before the levels
            if len(numbers := unknown[(unknown > 0) & (unknown < n_terms)]):
                raise UnavailableError(self._why_not_estimable(names[numbers].tolist()))
            warn(
                f"{listing(list(map(repr, names[unknown])), 5)} are not estimable, so they have no "
                "standard errors: the unpenalised categories are nested, or fall into groups that "
                "share no rows. Within such a group, differences from a baseline are estimable.",
                DataWarning,
            )
        return np.where(estimable, 1.0, np.nan)

    def _why_not_estimable(self, names: list[str]) -> str:
        if self.lams.min() == 0:
            cause = "at lam 0 the features are linearly dependent"
            remedy = "Use a lam above 0, or drop such a feature."
        else:
            cause = "some combination of the features is fixed by neither the data nor the penalty"
            remedy = "Penalise or drop such a feature."
            if self.model.fit_intercept and not self.layout.levels:
                remedy += " If they sum to a constant, as splines do, use fit_intercept=False."
        return (
            f"The coefficients of {listing(list(map(repr, names)), 10)} are not estimable: "
            f"{cause}. {remedy} Predictions still have their intervals."
        )

    def _of_rows(self, X: np.ndarray) -> np.ndarray:
        """(rows, targets): the variances of the predictions, and NaN if one is not estimable."""
        features = self.layout.features(self.model)
        of_new_levels = self._of_new_levels(X)
        n_numbers = X.shape[1] - len(features.levels)
        rows = Rows(X, X[:, :0], None)
        magnitudes = rows._replace(X=np.hstack([abs(X[:, :n_numbers]), X[:, n_numbers:]]))

        def variances(posterior: Posterior) -> np.ndarray:
            null, error = posterior.null
            if null.size == 0:
                return posterior.of_rows(X)
            moved = abs(Block.of(rows, features).times(null[1:]) + null[0])
            allowed = Block.of(magnitudes, features).times(error[1:, None]) + error[0]
            return np.where((moved <= allowed).all(axis=1), posterior.of_rows(X), np.nan)

        found = self._by_target(variances).T + of_new_levels
        return np.where(np.isinf(of_new_levels), np.inf, found)

    def _of_new_levels(self, X: np.ndarray) -> np.ndarray:
        """An unseen level's effect is a draw from the prior of its category, if that has one."""
        categories = Contrasts.of(self.layout, self.model).categories.values()
        total = np.zeros((len(X), len(self.lams)))
        for codes, levels in zip(X[:, X.shape[1] - len(categories) :].T, categories):
            if (codes < 0).any():
                penalty = penalty_of(self.model, self.summary.deviation)
                own = slice(levels.start - 1, levels.stop - 1)
                d = hosted(penalty.lengths)[own]
                proper = d.all() and (
                    isinstance(penalty, Diagonal)
                    or np.count_nonzero(penalty.L[:, own].T @ penalty.L) == len(d)
                )
                variance = np.mean(nonzero(d) ** -2.0) / nonzero(self.lams)
                total[codes < 0] += np.where(proper & (self.lams > 0), variance, np.inf)
        return total
