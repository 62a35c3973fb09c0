"""The rows behind a problem, for those who read them a batch at a time."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TypeAlias

import jax

from jaxridge.numerics.arrays import STATIC, Array
from jaxridge.problem.data.rows import Rows
from jaxridge.problem.model.features import Features
from jaxridge.problem.population.quadratic import GaussianDesign
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.sparse.quadratic import SparseSample


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sample:
    problem: Problem
    rows: Rows  # of inputs, not features, with weights of mean 1
    features: Features = field(metadata=STATIC)

    @staticmethod
    def of(problem: Problem, rows: Rows, features: Features) -> Sample:
        weight = None if rows.weight is None else rows.weight / rows.weight.mean()
        return Sample(problem, rows._replace(weight=weight), features)

    def __len__(self) -> int:
        return len(self.rows.Y)

    def batch(self, index: Array) -> Rows:
        """These rows alone are expanded and centred. Their residuals are X·θ − Y."""
        X, Y, weight = self.rows.take(index)
        dtype = self.problem.z.dtype
        F = self.features.expand(X.astype(dtype))
        return Rows(*self.problem.rows(F, Y.astype(dtype)), weight)

    def targets(self, index: Array) -> Sample:
        rows = self.rows._replace(Y=self.rows.Y[:, index])
        return replace(self, problem=self.problem.targets(index), rows=rows)


AnySample: TypeAlias = Sample | SparseSample | GaussianDesign
