"""Restricted maximum likelihood (REML) at every lam, from one spectrum.

Read the penalty as the prior Lθ ~ N(0, σ²/(lam·Σs)), and integrate θ out. With m rows more than
there are free coefficients, and σ² at its best, −2·log-likelihood is m·log V plus a constant, where

    V(lam) = min J · Π(1 + σⱼ²/lam)^(1/m).

V is in the units of a mean squared error, so a path treats it as it does any other error.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from jaxridge.exact.direct.spectrum import Spectrum
from jaxridge.numerics.arrays import EPSILON, nonzero
from jaxridge.selection.scores import MEAN, Scores


def likelihood_scores(V: np.ndarray, m: int, varying: np.ndarray) -> Scores:
    """From V for each lam and target. Targets keep their own σ², so their mean is geometric.

    One standard error is the rise in V that adds 1 to −2·log-likelihood.
    """
    count = varying.sum()
    mean = (V[:, varying] ** (1 / count)).prod(axis=1)
    error = np.column_stack([mean, mean, V])
    return Scores(error, error * np.expm1(1 / (m * np.r_[count, count, np.ones(V.shape[1])])))


@dataclass(frozen=True)
class Likelihood:
    squares: np.ndarray  # σⱼ²
    signal: np.ndarray  # (Uᵀz)², for each penalised direction and target
    rest: np.ndarray  # the MSE of least squares
    m: int

    @staticmethod
    def of(spectrum: Spectrum, n_rows: int, centred: bool) -> "Likelihood":
        m = n_rows - centred - spectrum.n_free
        squares = np.asarray(spectrum.sigma) ** 2
        if m < 1:
            raise ValueError(f"REML needs more than {n_rows} sample(s) for this model.")
        rest = np.asarray(spectrum.rest) * (m > len(squares))
        return Likelihood(squares, np.asarray(spectrum.uz[spectrum.n_free :]) ** 2, rest, m)

    @property
    def varying(self) -> np.ndarray:
        """The targets that have a say. One that the free columns fit exactly has none."""
        varying = self.rest + self.signal.sum(axis=0) > 0
        return varying | ~varying.any()

    def scores(self, lams: np.ndarray) -> Scores:
        return likelihood_scores(self._V(lams), self.m, self.varying)

    def deviance(self, lams: np.ndarray) -> np.ndarray:
        """(lams, targets): −2·log-likelihood, but for a constant."""
        return self.m * np.log(nonzero(self._V(lams)))

    def _V(self, lams: np.ndarray) -> np.ndarray:
        lam = np.maximum(lams, EPSILON**2 * self.squares.min(initial=1))[:, None]  # 0 is a limit
        volume = np.exp(np.log1p(self.squares / lam).sum(axis=1, keepdims=True) / self.m)
        return (self.rest + lam / (self.squares + lam) @ self.signal) * volume

    def slope(self, log_lam: float, targets: np.ndarray) -> float:
        """Of m·log V in log lam: m times the penalty's share of J, less the degrees of freedom."""
        lam = np.exp(log_lam)
        signal = self.signal[:, targets]
        filters = self.squares / (self.squares + lam)
        shrinkage = lam / (self.squares + lam)
        share = (filters * shrinkage) @ signal / nonzero(self.rest[targets] + shrinkage @ signal)
        return float(self.m * share.mean() - filters.sum())

    def with_optima(self, lams: np.ndarray, *, per_target: bool, open_ended: bool) -> np.ndarray:
        """The grid, and the best lam between its points. If `open_ended`, below them as well.

        With little noise, the best lam lies far below the spectrum, where the fit no longer
        changes but the variance that lam stands for still does.
        """
        grid = np.unique(lams)
        floor = EPSILON**2 * self.squares.min(initial=1)
        knots = np.log(np.maximum(np.r_[0 if open_ended else grid[0], grid, grid[-1]], floor))
        error = np.delete(self.scores(grid).error, MEAN, axis=1)
        found = []
        each = np.arange(len(self.rest) if per_target else 0)[:, None]
        for column, targets in enumerate([self.varying, *each]):
            low, best, high = knots[error[:, column].argmin() + np.arange(3)]
            low, high = (best, high) if self.slope(best, targets) < 0 else (low, best)
            if self.slope(low, targets) < 0 < self.slope(high, targets):
                found.append(np.exp(brentq(self.slope, low, high, args=(targets,))))
        more = np.r_[lams, np.setdiff1d(found, lams)]
        return np.sort(more) if np.array_equal(lams, grid) else more
