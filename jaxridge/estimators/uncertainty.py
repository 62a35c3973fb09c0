"""How sure a fit is: σ², covariances and intervals, from the summary that the fit left.

docs/uncertainty.md has the definitions. Everything here has an axis for the targets.
"""

from __future__ import annotations

import contextlib
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from jaxridge.exact.direct.covariance import Covariance
from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import EPSILON, nonzero, norms
from jaxridge.problem.data.rows import Layout, Rows, block_rows
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import Diagonal
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem, pose
from jaxridge.support import checks
from jaxridge.support.status import AccuracyWarning, warn

MIN_RESIDUAL_DF = 5  # with fewer, σ may well be off by a factor of 2
DF_ROUNDING = 1e-6  # fewer degrees of freedom are rounding, in n − df
VISIBLE_ERROR = 1e-4  # a relative error that would show in a printed standard error


class UnavailableError(ValueError, AttributeError):
    """This fit has no such number. As an AttributeError, it lets `hasattr` ask."""


@dataclass(frozen=True)
class Uncertainty:
    model: Model  # with no option by name
    layout: Layout
    summary: Summary
    solution: Solution

    @cached_property
    def problem(self) -> Problem:
        return pose(self.summary, self.model)

    @cached_property
    def lams(self) -> np.ndarray:
        return np.broadcast_to(self.solution.lam, self.summary.c.shape)

    @cached_property
    def df(self) -> np.ndarray:
        return np.array([self._covariances[lam].df for lam in self.lams])

    @property
    def residual_df(self) -> np.ndarray:
        """The degrees of freedom that are left for σ²."""
        return np.maximum(int(self.summary.count) - self.df - self.problem.centred, 0)

    @cached_property
    def mse(self) -> np.ndarray:
        return np.asarray(self.problem.loss(self._theta, np.zeros(())))

    @property
    def target_deviation(self) -> np.ndarray:
        return np.hypot(norms(self.summary.z), np.sqrt(self.summary.c))

    def sigma2(self) -> np.ndarray:
        """The variance of the noise in a row of weight 1. NaN where the fit interpolates."""
        left = self.residual_df
        if left.min() < MIN_RESIDUAL_DF:
            _warn(
                f"Only {left.min():.2g} degrees of freedom are left for σ², so it is a rough "
                "guess, and so is every interval. It helps to raise lam or to add rows."
            )
        terms = norms(self.problem.lengths[:, None] * self._theta)
        if self.summary.squared and (VISIBLE_ERROR * self.mse < EPSILON * terms**2).any():
            _warn(
                "The fit is so nearly perfect that σ² has few correct digits. "
                "RidgeCV([lam]) keeps more of them than Ridge(lam)."
            )
        return float(self.summary.weight) * self.mse / np.where(left > DF_ROUNDING, left, np.nan)

    def covariance(self, kind: str) -> np.ndarray:
        """(targets, terms, terms). The terms are any intercept, and then the coefficients."""
        sampling = checks.choice("kind", kind, ["posterior", "sampling"]) == "sampling"
        m = len(self.problem.d)
        noise = self._noise()
        remedy = "coef_table() has the standard errors without it."
        checks.fits_in_memory((len(noise) + 4) * m**2, "The covariance matrix", remedy)
        terms = np.vstack([self._intercept(), np.eye(self.problem.n_features, m)])
        found = {}
        for lam, covariance in self._covariances.items():
            root = covariance.root(terms, sampling=sampling)
            found[lam] = root @ root.T
            found[lam][0, 0] += self.problem.centred  # ȳ is uncorrelated with the coefficients
        return np.stack([found[lam] * each**2 for lam, each in zip(self.lams, noise)])

    def std_errors(self) -> np.ndarray:
        """(targets, terms): the roots of the posterior covariance's diagonal."""
        noise = self._noise()
        p = self.problem.n_features
        slopes = {lam: each.deviations()[:p] for lam, each in self._covariances.items()}
        first = np.sqrt(self._variances(self._intercept())).T
        return noise[:, None] * np.hstack([first, [slopes[lam] for lam in self.lams]])

    def margins(self, rows: Rows, level: float, *, noise: bool) -> np.ndarray:
        """(rows, targets): half the width of the interval for each row, or for its mean."""
        scale = self.quantile(level) * self._noise()
        features = self.layout.features(self.model)
        problem = self.problem
        p = self.problem.n_features
        parts = []
        for block in rows.blocks(block_rows(p)):
            # Far from 0, a monomial's last digits are all that its distance from the mean has.
            G = (features.expand_exactly(block.X) - problem.origin[:p]).high - problem.shift[:p]
            G = np.hstack([G, np.ones((len(G), int(problem.ones)))])
            parts.append(self._variances(G) + self._of_new_levels(np.asarray(block.X)))
        variances = np.concatenate(parts)
        if noise:
            weight = np.ones(1) if rows.weight is None else rows.weight
            with np.errstate(divide="ignore"):
                variances += (float(self.summary.weight) / weight)[:, None]
        return scale * np.sqrt(variances)

    def band(self, X: np.ndarray, level: float) -> np.ndarray | None:
        """The mean's margins for a figure, which does without them if they cannot be trusted."""
        with contextlib.suppress(UnavailableError), warnings.catch_warnings(action="ignore"):
            if not self._inaccurate:
                return self.margins(Rows(X, X[:, :0], None), level, noise=False)
        return None

    def check(self) -> None:
        """Refuse a fit that has no intervals."""
        for lam, covariance in self._covariances.items():
            if covariance.singular:
                raise UnavailableError(_why_singular(lam, self.model))
        if self.residual_df.min() <= DF_ROUNDING:
            raise UnavailableError(
                "The fit passes through every row, which leaves nothing to estimate σ² from. "
                "Raise lam."
            )

    def quantile(self, level: float) -> np.ndarray:
        """Of Student's t, for a two-sided interval."""
        return -stdtrit(self.residual_df, (1 - checked_level(level)) / 2)

    @cached_property
    def _covariances(self) -> dict[float, Covariance]:
        return {lam: Covariance.of(self.problem, lam) for lam in np.unique(self.lams)}

    @property
    def _theta(self) -> np.ndarray:
        return np.asarray(self.problem.theta(Params(self.solution.coef, self.solution.intercept)))

    @property
    def _inaccurate(self) -> bool:
        return any(each.rounding > VISIBLE_ERROR for each in self._covariances.values())

    def _noise(self) -> np.ndarray:
        """σ/√Σs, the unit of every standard deviation."""
        self.check()
        if self._inaccurate:
            _warn(
                "The standard errors have few correct digits: the problem is ill-conditioned. "
                "It helps to centre the inputs, to lower the degree or to raise lam."
            )
        return np.sqrt(self.sigma2() / float(self.summary.weight))

    def _intercept(self) -> np.ndarray:
        """The row of the problem that predicts at 0, if there is an intercept."""
        zero = np.zeros((int(self.model.fit_intercept), self.problem.n_features))
        return np.asarray(self.problem.rows(zero, np.zeros((len(zero), len(self.lams))))[0])

    def _variances(self, G: np.ndarray) -> np.ndarray:
        """(rows, targets): of the predictions for these rows of the problem."""
        found = {lam: (each.root(G) ** 2).sum(axis=1) for lam, each in self._covariances.items()}
        return np.column_stack([found[lam] for lam in self.lams]) + self.problem.centred

    def _of_new_levels(self, X: np.ndarray) -> np.ndarray:
        """An unseen level's effect is a draw from the prior of its category, if that has one."""
        counts = self.layout.features(self.model).levels
        penalty = self.problem.penalty
        start = self.problem.n_features - sum(counts)
        total = np.zeros((len(X), len(self.lams)))
        for codes, count in zip(X[:, X.shape[1] - len(counts) :].T, counts):
            d = np.asarray(penalty.lengths[start : start + count])
            start = start + count
            proper = isinstance(penalty, Diagonal) and d.all()
            variance = np.mean(nonzero(d) ** -2.0) / nonzero(self.lams)
            total[codes < 0] += np.where(proper & (self.lams > 0), variance, np.inf)
        return total


def checked_level(level: float) -> float:
    if not 0 < checks.number("level", level) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    return float(level)


def _why_singular(lam: float, model: Model) -> str:
    if lam == 0:
        cause = "at lam 0 the features are linearly dependent"
        remedy = "Use a lam above 0, or drop the dependent features."
    else:
        cause = "some combination of the features is fixed by neither the data nor the penalty"
        remedy = "Penalise it, or raise lam."
        if model.fit_intercept:
            remedy += " If the features sum to a constant, as splines do, use fit_intercept=False."
    return f"The coefficients have no finite covariance: {cause}. {remedy}"


def _warn(message: str) -> None:
    warn(message, AccuracyWarning)
