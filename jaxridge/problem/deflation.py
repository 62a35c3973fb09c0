"""Removing the directions that the data cannot see, so that what is left is well conditioned.

With A's dependent columns A_D = A_B·C, the fit depends on u = θ_B + C·θ_D alone. Of all θ with the
same u, the one of least penalty has, in units where the penalty is the identity,

    θ = [I; Cᵀ]·K⁻¹u   and   ‖θ‖² = uᵀK⁻¹u,   where K = I + CCᵀ = RᵀR.

So v = R⁻ᵀu are the unknowns of a ridge problem of full rank.
"""

from dataclasses import dataclass, replace

import numpy as np

from jaxridge.numerics.semiseparable import Semiseparable
from jaxridge.problem.data.null import Null
from jaxridge.problem.model.penalty import Diagonal
from jaxridge.problem.quadratic import Problem, cached_per_problem

FREE = 2.0**-120  # a free column is one whose penalty is this much less than any other's


@dataclass(frozen=True)
class Deflation:
    """Maps v to θ."""

    basic: np.ndarray
    dependent: np.ndarray
    C: np.ndarray
    error: np.ndarray  # of C's entries
    R: Semiseparable
    d: np.ndarray  # the penalty of each of θ's entries, with none quite 0
    unit: np.ndarray  # the same for v's

    def lift(self, v: np.ndarray) -> np.ndarray:
        theta = np.empty((len(self.d), v.shape[1]))
        theta[self.basic] = basic = self.R.solve(self.unit[:, None] * v)
        theta[self.dependent] = self.C.T @ basic
        return theta / self.d[:, None]

    def lower(self, g: np.ndarray) -> np.ndarray:
        """The transpose of `lift`, which takes a gradient in θ to one in v."""
        g = g / self.d[:, None]
        basic = g[self.basic] + self.C @ g[self.dependent]
        return self.unit[:, None] * self.R.solve(basic, transpose=True)

    def drift(self, theta: np.ndarray) -> np.ndarray:
        """How far each entry of θ could move if C were off by its error."""
        size = abs(theta) * self.d[:, None]
        moved = np.zeros_like(theta)
        moved[self.dependent] = dependent = self.error.T @ size[self.basic]
        moved[self.basic] = self.error @ size[self.dependent] + abs(self.C) @ dependent
        return moved / self.d[:, None]


@cached_per_problem
def deflate(problem: Problem) -> tuple[Problem, Deflation]:
    assert problem.null is not None
    null = problem.null
    d = np.asarray(problem.d)
    free = d == 0
    d = np.where(free, FREE * d[~free].min(initial=1), d)
    null = null.balanced(d)  # a small C keeps K well conditioned
    # In this order R mixes only smaller columns into larger ones, and so loses neither.
    order = np.lexsort([-problem.lengths / d, ~free])
    basic = order[~np.isin(order, null.dependent)]
    ratio = d[basic, None] / d[null.dependent]
    C = -null.vectors[basic] * ratio
    error = null.error[basic] * ratio
    R = Semiseparable.of(C)
    unit = np.where(free[basic], d[basic], 1)
    n_free = int(free[basic].sum())
    columns = np.asarray(problem.A).T[basic]
    columns /= d[basic, None]
    A = R.multiply(columns).T
    A *= unit
    penalty = Diagonal.standard(n_free, len(basic) - n_free, d)
    small = replace(problem, A=A, penalty=penalty, null=Null.empty(len(basic)))
    return small, Deflation(basic, null.dependent, C, error, R, d, unit)
