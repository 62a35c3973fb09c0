"""A data set with its model, and its closed form in the user's shapes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np

from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import Array, PerTarget
from jaxridge.problem.data.rows import Data, Layout
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.sample import AnySample
from jaxridge.support.status import AccuracyWarning, DataWarning, warn

P = TypeVar("P", bound=Problem)
FAR_PRIOR = 1e6  # times the error of predicting 0: such a prior is more likely a mistake


@dataclass(frozen=True)
class Regression(ABC):
    """What every study works on: one subclass for each solver, made by `regression_for`."""

    model: Model
    why_inaccurate: ClassVar[str]  # the cause of few digits, and the remedy

    if TYPE_CHECKING:

        @property
        def data(self) -> Data | None: ...
        @property
        def summary(self) -> Summary | None: ...

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    def names(self) -> list[str]:
        return self.layout.names(self.model)

    @property
    def features(self) -> Features:
        return self.layout.features(self.model)

    @cached_property
    def problem(self) -> Problem:
        return checked_prior(self.pose())

    @abstractmethod
    def pose(self, *, centring: bool = True) -> Problem:
        """With `centring=False` a free intercept stays an unknown."""

    @abstractmethod
    def with_rows(self, problem: Problem, data: Data) -> Problem:
        """A problem from `pose`, with its error taken on other rows."""

    @abstractmethod
    def sample(self, problem: Problem) -> AnySample:
        """The rows behind a problem from `pose`, for minibatches."""

    @abstractmethod
    def fit(self, lam: PerTarget | None, radius: PerTarget | None = None) -> Solution:
        """The closed form, with an axis for the targets."""

    def solve(self, lam: PerTarget | None, radius: PerTarget | None = None) -> Solution:
        """`fit`, with a warning if few digits are left."""
        solution = self.fit(lam, radius)
        if solution.status != "converged":
            warn(self._accuracy_warning(solution), AccuracyWarning)
        return solution

    @abstractmethod
    def _accuracy_warning(self, solution: Solution) -> str: ...


def checked_prior(problem: P) -> P:
    """The same problem, with a warning if its prior is far from the data."""
    if problem.prior is not None:
        spread = problem.spread
        if (miss := (problem.y_norm / np.where(spread > 0, spread, np.inf)).max()) > FAR_PRIOR:
            warn(
                f"The prior's own predictions miss y by {miss:.0e} times its spread, which costs "
                "paths and intervals that many digits. A prior is in the coefficients' units.",
                DataWarning,
            )
    return problem


def shaped(solution: Solution, layout: Layout) -> Solution:
    """Without the axis for the targets, if y had none."""

    def shape(coef: Array, intercept: Array) -> Params:
        return Params(layout.shape(coef, -2), layout.shape(intercept))

    return replace(
        solution,
        **shape(solution.coef, solution.intercept)._asdict(),
        lam=float(np.ravel(solution.lam)[0]) if np.size(solution.lam) == 1 else solution.lam,
        low=solution.low and shape(*solution.low),
    )
