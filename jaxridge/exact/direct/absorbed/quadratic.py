"""A summary by levels, as a `Problem` and a `Factor` like any other.

A has a row for each absorbed level, and then those of the root of `within`. It offers only
products. A problem's θ has no intercept if it is centred, and otherwise has it last.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.linalg import LinearOperator

from jaxridge.exact.direct.absorbed.factor import SchurFactor
from jaxridge.exact.direct.absorbed.summary import LevelSummary
from jaxridge.numerics.arrays import Array, hosted
from jaxridge.problem import accuracy
from jaxridge.problem.model.options import Model
from jaxridge.problem.quadratic import Problem, without_rows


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
        products = np.empty((len(summary.origin), rows.shape[1]))
        products[summary.absorbed] = sums
        products[summary.others] = summary.within_root[0].T @ within + summary.means.T @ sums
        return products[self.terms]


def pose_levels(summary: LevelSummary, model: Model) -> Problem:
    origin = np.r_[summary.origin[1:], summary.y_origin]
    shift = np.r_[summary.shift[1:], summary.shares @ summary.y_means]
    bare = without_rows(model, origin, shift, summary.deviation)
    A = LevelDesign(summary, centred=bare.centred, ones=bare.ones)
    within = summary.within_root[1]
    c = np.maximum(summary.within_yy - (within**2).sum(axis=0), 0)
    return replace(bare.on(A, np.vstack([A.weighted(summary.y_means), within]), c), squared=True)


@dataclass(frozen=True)
class LevelFactor:
    """A `Factor`: the Schur complement's, in the problem's unknowns."""

    problem: Problem
    design: LevelDesign
    schur: SchurFactor
    lam: float
    minimiser: np.ndarray

    @property
    def condition(self) -> float:
        return self.schur.condition**0.5

    def solve(self, g: Array) -> np.ndarray:
        return self.schur.solve(self.design.as_terms(hosted(g)))[self.design.terms]

    def digits(self) -> Array:
        return accuracy.digits(self.problem, self.lam, self.minimiser, self.solve, squared=1.0)
