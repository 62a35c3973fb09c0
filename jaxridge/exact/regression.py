"""A data set with its model, and its closed form in the user's shapes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import jax
import numpy as np

from jaxridge.exact.direct.absorbed.summary import LevelSummary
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

FAR_PRIOR = 1e6  # times the error of predicting 0: such a prior is more likely a mistake


@dataclass(frozen=True)
class Regression(ABC):
    """What every fit and study works on. Each solver is a subclass, and solvers.py chooses one."""

    model: Model  # with no option by name
    layout: Layout
    data: Data | None  # None if only a summary is left of the rows
    summary: Summary | LevelSummary | None = None
    why_inaccurate: ClassVar[str]  # the cause of few digits, and the remedy

    @classmethod
    def of(cls, data: Data, model: Model, *, scored: bool = False) -> Self:
        """A summary that is `scored` keeps the digits of its error too."""
        return cls(model, data.layout, data)

    @property
    def names(self) -> list[str]:
        return self.layout.names(self.model)

    @property
    def features(self) -> Features:
        return self.layout.features(self.model)

    @property
    def deviations(self) -> tuple[Array, Array]:
        """The standard deviation of each feature, and of each target."""
        assert self.summary is not None
        return self.summary.deviation, self.summary.target_deviation

    @cached_property
    def problem(self) -> Problem:
        return self.pose()

    @abstractmethod
    def pose(self, *, centring: bool = True) -> Problem:
        """With `centring=False` a free intercept stays an unknown."""

    @abstractmethod
    def fit(self, lam: PerTarget | None, radius: PerTarget | None = None) -> Solution:
        """The closed form, with an axis for the targets."""

    def hosted(self) -> Self:
        """With its summary on the host. Only `solve` and a path work on one that is not."""
        return self

    def with_rows(self, problem: Problem, data: Data) -> Problem:
        """For training: a problem from `pose`, with its error taken on other rows."""
        raise NotImplementedError

    def sample(self, problem: Problem) -> AnySample:
        """For training: the rows behind a problem from `pose`, to draw minibatches from."""
        raise NotImplementedError

    @jax.enable_x64(True)
    def solve(self, lam: PerTarget | None, radius: PerTarget | None = None) -> Solution:
        """`fit`, with a warning if few digits are left."""
        solution = self.fit(lam, radius)
        self.warn_of_far_prior()
        if solution.status != "converged":
            warn(self._accuracy_warning(solution), AccuracyWarning)
        return solution

    def warn_of_far_prior(self) -> None:
        problem = self.problem
        if problem.prior is None:
            return
        spread = problem.spread
        if (miss := (problem.y_norm / np.where(spread > 0, spread, np.inf)).max()) > FAR_PRIOR:
            warn(
                f"The prior's own predictions miss y by {miss:.0e} times its spread, which costs "
                "paths and intervals that many digits. A prior is in the coefficients' units.",
                DataWarning,
            )

    def _accuracy_warning(self, solution: Solution) -> str:
        return (
            f"The coefficients have only {solution.digits:.0f} proven digits at lam "
            f"{np.min(solution.lam):g}: {self.why_inaccurate}"
        )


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
