"""REML along a path.

The criterion is m·log V, where V = min J · volume^(1/m). V is in the units of a mean squared error,
so a path treats it as it does any other error.
"""

import numpy as np
from scipy.optimize import brentq

from jaxridge.exact.reml import Likelihood, RemlFit, slope
from jaxridge.selection.scores import MEAN, Scores


def reml_scores(fit: RemlFit, varying: np.ndarray, constant: float = 0.0) -> Scores:
    """Targets keep their own σ², so the mean of the `varying` ones is geometric.

    One standard error is the rise in V that adds 1 to −2·log-likelihood. The `constant` is the log
    volume at an infinite lam.
    """
    V = np.atleast_2d(fit.J * np.exp((fit.log_volume - constant) / fit.m))
    count = varying.sum()
    mean = (V[:, varying] ** (1 / count)).prod(axis=1)
    error = np.column_stack([mean, mean, V])
    return Scores(error, error * np.expm1(1 / (fit.m * np.r_[count, count, np.ones(V.shape[1])])))


def with_optima(
    likelihood: Likelihood, lams: np.ndarray, *, per_target: bool, open_ended: bool
) -> np.ndarray:
    """The grid, and the best lam between its points. If `open_ended`, below them as well.

    With little noise, the best lam lies far below the spectrum, where the fit no longer changes
    but the variance that lam stands for still does.
    """

    def rise(log_lam: float, targets: np.ndarray) -> float:
        return float(slope(likelihood.at(np.exp([log_lam]), targets)).mean())

    grid = np.unique(lams)
    knots = np.r_[0 if open_ended else grid[0], grid, grid[-1]]
    knots = np.log(np.maximum(knots, likelihood.floor))
    error = np.delete(reml_scores(likelihood.at(grid), likelihood.varying).error, MEAN, axis=1)
    found = []
    each = np.arange(len(likelihood.rest) if per_target else 0)[:, None]
    for column, targets in enumerate([likelihood.varying, *each]):
        low, best, high = knots[error[:, column].argmin() + np.arange(3)]
        low, high = (best, high) if rise(best, targets) < 0 else (low, best)
        if rise(low, targets) < 0 < rise(high, targets):
            found.append(np.exp(brentq(rise, low, high, args=(targets,))))
    more = np.r_[lams, np.setdiff1d(found, lams)]
    return np.sort(more) if np.array_equal(lams, grid) else more
