"""The closed form on a population, where each coefficient has an equation of its own."""

from __future__ import annotations

from dataclasses import dataclass

import jax
import numpy as np

from jaxridge.exact.regression import Regression
from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import EPSILON, Array, PerTarget
from jaxridge.numerics.roots import find_lam, multiplier_bound
from jaxridge.problem.data.rows import Data
from jaxridge.problem.population.quadratic import GaussianDesign, PopulationData, pose_population
from jaxridge.problem.quadratic import Problem

DIGITS = -np.log10(4 * EPSILON)  # a coefficient takes a sum, a quotient and two products


@dataclass(frozen=True)
class PopulationRegression(Regression):
    data: PopulationData

    def pose(self, *, centring: bool = True) -> Problem:
        wide = jax.tree.map(lambda part: np.asarray(part, float), self.data.population)
        return pose_population(wide, self.model)

    def with_rows(self, problem: Problem, data: Data) -> Problem:
        raise ValueError("A Population takes no test rows: its test_error is the exact risk.")

    def sample(self, problem: Problem) -> GaussianDesign:
        assert isinstance(problem.A, GaussianDesign)
        return problem.A

    def fit(self, lam: PerTarget | None, radius: PerTarget | None = None) -> Solution:
        problem = self.problem
        design = self.sample(problem)

        def theta(lam: Array | float) -> Array:
            return design.minimiser(problem.penalty, lam)[:, None]

        if radius is not None:
            goal = np.ravel(radius)
            highest = multiplier_bound(problem.y_norm, goal)
            lam = float(find_lam(lambda lam: problem.radius(theta(lam)), goal, highest)[0])
        assert lam is not None
        rank = int(np.count_nonzero(design.eigenvalues))
        return Solution(
            *problem.params(theta(lam)), lam, "converged", rank, 1.0, DIGITS, "diagonal"
        )
