"""A regression for the direct solver, which factorises a summary of the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import jax
import numpy as np

from jaxridge.exact.direct.fit import DirectSolver, on_its_device
from jaxridge.exact.direct.posterior import DensePosterior, Posterior
from jaxridge.exact.direct.spectrum import decompose
from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.exact.regression import Regression
from jaxridge.exact.reml import Likelihood, RemlFit
from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import PerTarget, on_host
from jaxridge.problem.data.reduce import summarize, summarize_in_place
from jaxridge.problem.data.rows import Data
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.options import Model
from jaxridge.problem.quadratic import Problem, pose
from jaxridge.problem.sample import AnySample, Sample
from jaxridge.problem.sparse.quadratic import SparseSample, pose_rows

REMEDY = (
    "It helps to centre and scale the inputs before a polynomial expansion, to lower the degree, "
    "to drop nearly duplicate columns, or to raise lam."
)


@dataclass(frozen=True)
class DirectRegression(Regression):
    """The rows, reduced to their summary. Without `data`, only that is left of them."""

    summary: Summary
    why_inaccurate = f"the problem is ill-conditioned there. {REMEDY}"
    unresolved = ()  # the rule for rank has judged every feature

    @classmethod
    def of(cls, data: Data, model: Model, *, scored: bool = False) -> Self:
        return cls(model, data.layout, data, summarize_in_place(data, model, scored=scored))

    def hosted(self) -> Self:
        return self if on_host(self.summary.z) else replace(self, summary=self.summary.hosted())

    @cached_property
    def path(self) -> SvdPath:
        return SvdPath.of(self.summary, self.model, self.problem)

    @property
    def rows(self) -> Data | None:
        """What refinement may read. Sharded rows stay on their devices."""
        return None if self.data is None or self.data.sharded else self.data

    def pose(self, *, centring: bool = True) -> Problem:
        return pose(self.summary, self.model, centring=centring)

    def with_rows(self, problem: Problem, data: Data) -> Problem:
        return problem.with_rows(summarize(data, self.model, scored=True))

    @jax.enable_x64(True)
    def sample(self, problem: Problem) -> AnySample:
        if self.data is None:
            raise ValueError("Minibatches need the rows, and a summary has none: use fit.")
        rows = self.data.where_they_lie("minibatches").counted()
        if self.data.sparse:
            posed = pose_rows(rows, self.layout, self.model, centring=problem.centred)
            return SparseSample(posed.A, posed.z)
        return Sample.of(problem, rows, self.features)

    @jax.enable_x64(True)
    def fit(self, lam: PerTarget | None, radius: PerTarget | None = None) -> Solution:
        if radius is None and not on_host(self.summary.z):
            assert lam is not None
            if found := on_its_device(self.problem, lam):
                return found
        solver = DirectSolver(self.hosted().problem, self.model, self.rows)
        if radius is not None:
            return solver.fit_radius(np.broadcast_to(radius, self.problem.c.shape))
        assert lam is not None
        return solver.fit(lam)

    def posterior(self, lam: float) -> Posterior:
        return DensePosterior.of(self.problem, self.features, lam)

    def reml(self, lam: float) -> RemlFit:
        return self.likelihood.at(np.array([lam]))

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood.of(decompose(self.problem), int(self.summary.count), self.problem.centred)

    def dense(self) -> DirectRegression:
        return self

    def _accuracy_warning(self, solution: Solution) -> str:
        cause = f"condition number {solution.condition:.1e}"
        if solution.rank is not None and solution.rank < min(self.problem.A.shape):
            cause = f"columns that are collinear to within rounding leave rank {solution.rank}"
        if self.summary.null and not self.summary.null.certain:
            cause = "rounding hides whether some columns are collinear"
        text = (
            f"The coefficients have only about {solution.digits:.0f} correct digits: the "
            f"problem is ill-conditioned ({cause}). "
        )
        if self.rows is None:
            text += "A fit on all the rows at once could do better. "
        return text + REMEDY
