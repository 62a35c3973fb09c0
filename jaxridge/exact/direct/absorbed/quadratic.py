"""A summary by levels, posed as the `Problem` that problem/accuracy.py judges.

A has a row for each absorbed level, and then those of the root of `within`. It offers only
products. A problem's θ has no intercept if it is centred, and otherwise has it last.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.linalg import LinearOperator

from jaxridge.exact.direct.absorbed.summary import LevelSummary
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import penalty_of, prior_of
from jaxridge.problem.quadratic import Problem


class LevelDesign(LinearOperator):
    def __init__(self, summary: LevelSummary, *, centred: bool, ones: bool) -> None:
        self.summary = summary
        self.centred = centred
        p = len(summary.deviation)
        self.terms = np.roll(np.arange(p + 1), -1)[: p + ones]  # the places of θ's entries
        lengths = np.hypot(np.r_[0, summary.deviation], 0 if centred else summary.shift)
        self.lengths = lengths[self.terms]
        super().__init__(float, (len(summary.shares) + len(summary.within_root[0]), p + ones))

    def as_terms(self, theta: np.ndarray) -> np.ndarray:
        terms = np.zeros((len(self.summary.origin), theta.shape[1]))
        terms[self.terms] = theta
        return terms

    def weighted(self, means: np.ndarray) -> np.ndarray:
        """A's first rows, from a value for each absorbed level."""
        shares = self.summary.shares
        return np.sqrt(shares[:, None]) * (means - self.centred * shares @ means)

    def _matmat(self, theta: np.ndarray) -> np.ndarray:
        summary = self.summary
        terms = self.as_terms(theta)
        v = terms[summary.others]
        between = self.weighted(terms[summary.absorbed] + summary.means @ v)
        return np.vstack([between, summary.within_root[0] @ v])

    def _rmatmat(self, rows: np.ndarray) -> np.ndarray:
        summary = self.summary
        between, within = np.split(rows, [len(summary.shares)])
        root = np.sqrt(summary.shares[:, None])
        sums = root * self.weighted(between / root)
        return _products(summary, sums, summary.within_root[0].T @ within)[self.terms]


@dataclass(frozen=True)
class LevelProducts:
    """What the check of a solution reads. It owes nothing to the null vectors or to a factor."""

    summary: LevelSummary
    noise = None

    @property
    def origin(self) -> np.ndarray:
        return np.r_[self.summary.origin[1:], self.summary.y_origin]

    @property
    def shift(self) -> np.ndarray:
        return np.r_[self.summary.shift[1:], self.summary.shares @ self.summary.y_means]

    @property
    def target_deviation(self) -> np.ndarray:
        return self.summary.target_deviation

    def gradient(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That of the centred MSE/2 at w, (targets, features), and the lengths of the columns."""
        summary = self.summary
        terms = np.pad(w.T, [(1, 0), (0, 0)])
        v = terms[summary.others]
        between = terms[summary.absorbed] + summary.means @ v - summary.y_means
        sums = summary.shares[:, None] * (between - summary.shares @ between)
        gradient = _products(summary, sums, summary.within @ v - summary.within_y)
        return gradient[1:].T, np.hypot(summary.deviation, summary.shift[1:])


def pose_levels(summary: LevelSummary, model: Model) -> Problem:
    centred = model.free_intercept
    ones = model.fit_intercept and not centred
    A = LevelDesign(summary, centred=centred, ones=ones)
    within = summary.within_root[1]
    z = np.vstack([A.weighted(summary.y_means), within])
    c = np.maximum(summary.within_yy - (within**2).sum(axis=0), 0)
    penalty = penalty_of(model, summary.deviation)
    if ones:
        penalty = penalty.with_intercept(penalised=True)
    products = LevelProducts(summary)
    prior = prior_of(model, len(summary.deviation), c)
    shift = centred * products.shift
    problem = Problem(A, z, c, penalty, products.origin, shift, centred, ones, True, prior)
    return problem if prior is None else replace(problem, z=z - A @ problem.unshifted(0.0))


def _products(summary: LevelSummary, sums: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Of each term's column with some residuals, from their sums by level and their part within."""
    products = np.empty((len(summary.origin), sums.shape[1]))
    products[summary.absorbed] = sums
    products[summary.others] = within + summary.means.T @ sums
    return products
