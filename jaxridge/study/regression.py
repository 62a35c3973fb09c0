"""A data set with its model and summary, and its closed form in the user's shapes."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxridge.data.names import bound
from jaxridge.data.reduce import summarize
from jaxridge.data.rows import Data, Layout
from jaxridge.data.summary import Summary
from jaxridge.exact.fit import fit, fit_radius
from jaxridge.exact.solution import Solution
from jaxridge.model.features import Features
from jaxridge.model.options import Model
from jaxridge.numerics.arrays import Array
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem, pose
from jaxridge.study.inputs import per_target
from jaxridge.support.status import AccuracyWarning

REMEDY = (
    "It helps to centre and scale the inputs before a polynomial expansion, to lower the degree, "
    "to drop nearly duplicate columns, or to raise lam."
)


@dataclass(frozen=True)
class Regression:
    """What every study works on. Without `data`, only the summary is left of the rows."""

    model: Model
    summary: Summary
    data: Data | None

    @staticmethod
    def of(
        data: Data, model: Model, lam: Array | None = None, *, scored: bool = False
    ) -> Regression:
        model = bound(model, data.layout)
        return Regression(model, summarize(data, model, scored=scored), data)

    @property
    def layout(self) -> Layout:
        assert self.summary.layout is not None
        return self.summary.layout

    @property
    def names(self) -> list[str]:
        return self.layout.names(self.model)

    @property
    def features(self) -> Features:
        return self.layout.features(self.model)

    @cached_property
    def problem(self) -> Problem:
        return pose(self.summary, self.model)

    @property
    def rows(self) -> Data | None:
        """What refinement may read. Sharded rows stay on their devices."""
        return None if self.data is None or self.data.sharded else self.data

    def fit(self, lam: Array | None, radius: Array | None = None) -> Solution:
        """The closed form, with an axis for the targets."""
        if radius is None:
            return fit(self.problem, self.model, lam, self.rows)
        radii = np.broadcast_to(radius, self.problem.c.shape)
        return fit_radius(self.problem, self.model, radii, self.rows)

    def solve(self, lam: Array | None, radius: Array | None = None) -> Solution:
        """`fit`, with a warning if few digits are left."""
        solution = self.fit(lam, radius)
        if solution.status != "converged":
            warnings.warn(self._doubt(solution), AccuracyWarning, stacklevel=4)
        return solution

    def _doubt(self, solution: Solution) -> str:
        cause = f"condition number {solution.condition:.1e}"
        if solution.rank < min(self.problem.A.shape):
            cause = f"columns that are collinear to within rounding leave rank {solution.rank}"
        text = (
            f"The coefficients have only about {solution.digits:.0f} correct digits: the "
            f"problem is ill-conditioned ({cause}). "
        )
        if self.rows is None and solution.digits >= 1:
            text += "A fit on all the rows at once could refine them. "
        return text + REMEDY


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


def penalty(lam: Any, radius: Any, data: Data | Summary) -> tuple[Array | None, Array | None]:
    """lam and radius, checked. A radius takes the place of lam."""
    if lam is None and radius is None:
        raise ValueError("Give lam, or a radius.")
    lam = None if lam is None else per_target("lam", lam, data)
    if radius is None:
        return lam, None
    unbounded = np.ndim(radius) == 0 and radius == np.inf
    return (0.0, None) if unbounded else (None, per_target("radius", radius, data, positive=True))
