"""A regression for the Krylov solver, which only multiplies by the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxridge.exact.krylov.solver import Krylov, fit, lam_at_radius
from jaxridge.exact.regression import Regression
from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import Array, PerTarget
from jaxridge.problem.data.reduce import check_entries
from jaxridge.problem.data.rows import Data, Rows
from jaxridge.problem.model.penalty import deviations
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.sample import AnySample
from jaxridge.problem.sparse.quadratic import SparseProblem, SparseSample, pose_rows


@dataclass(frozen=True)
class KrylovRegression(Regression):
    """The rows, kept sparse, and read only through products."""

    data: Data
    why_inaccurate = (
        "the Krylov solver bounds the error by a residual over lam, so it cannot prove a lam that "
        'is 0, or tiny beside the variance of X. Raise lam, standardize, or use solver="direct".'
    )

    @cached_property
    def collected(self) -> Rows:
        rows = self.data.collect("the Krylov solver")
        check_entries(rows, self.layout, self.model)
        return rows

    @cached_property
    def problem(self) -> SparseProblem:
        return self.pose()

    @cached_property
    def krylov(self) -> Krylov:
        return Krylov.of(self.problem)

    @cached_property
    def deviations(self) -> tuple[Array, Array]:
        Y = np.asarray(self.collected.counted().Y, float)
        return np.asarray(self.problem.deviation), deviations(Y, self.problem.A.root**2)

    def pose(self, *, centring: bool = True) -> SparseProblem:
        return pose_rows(self.collected.counted(), self.layout, self.model, centring=centring)

    def with_rows(self, problem: Problem, data: Data) -> Problem:
        assert isinstance(problem, SparseProblem)
        return problem.on_rows(replace(self, data=data).collected.counted(), self.features)

    def sample(self, problem: Problem) -> AnySample:
        assert isinstance(problem, SparseProblem)
        return SparseSample(problem.A, problem.z)

    def fit(self, lam: PerTarget | None, radius: PerTarget | None = None) -> Solution:
        if radius is not None:
            radii = enumerate(np.broadcast_to(radius, self.problem.c.shape))
            lam = np.array([lam_at_radius(self.krylov, r, target) for target, r in radii])
        assert lam is not None
        return fit(self.krylov, lam)
