"""What the REML criterion reads of a Schur factor, with a lam for each group of terms."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jaxridge.exact.direct.absorbed.factor import SchurFactor
from jaxridge.exact.direct.absorbed.summary import NotAbsorbableError
from jaxridge.numerics.arrays import hosted

if TYPE_CHECKING:
    from jaxridge.exact.direct.absorbed.fit import AbsorbedRegression

CANCELLED = 1e-9  # of y's variance: a smaller J has too few digits for its logarithm


@dataclass(frozen=True)
class SchurFit:
    """A `RemlFit`."""

    regression: AbsorbedRegression
    member: np.ndarray  # (groups, terms), and True for the penalised terms of each group
    log_lams: np.ndarray

    @cached_property
    def factor(self) -> SchurFactor:
        system = self.regression.system
        return SchurFactor.of(system, system.penalty * (np.exp(self.log_lams) @ self.member))

    @property
    def m(self) -> int:
        return self.regression.summary.count - self.regression.system.size + int(self.member.sum())

    @cached_property
    def theta(self) -> np.ndarray:
        """Less the prior."""
        return self.regression.minimiser(self.factor) - self.regression.prior

    @cached_property
    def penalties(self) -> np.ndarray:
        """(groups, targets)."""
        return self.member @ (self.factor.lams[:, None] * self.theta**2)

    @cached_property
    def J(self) -> np.ndarray:
        regression = self.regression
        mse = regression.problem.loss(self.theta[regression.design.terms], 0.0)
        J = hosted(mse) + self.penalties.sum(axis=0)
        if self.m < 1 or not (CANCELLED * regression.summary.target_deviation**2 < J).all():
            raise NotAbsorbableError
        return J

    @property
    def log_volume(self) -> float:
        return self.factor.log_determinant - np.log(self.factor.lams[self.member.any(axis=0)]).sum()

    @property
    def df(self) -> np.ndarray:
        return self.member @ self.factor.degrees_of_freedom
