"""REML with the largest category absorbed, by Newton's method on one log(lam) for each group.

With m rows more than there are free coefficients, and the Hessian H, the criterion is

    m·log(min J) + log det H − Σⱼ log λⱼ,

summed over the targets. Its slope in a group is m times that group's share of J, less the group's
degrees of freedom. The average information (Gilmour, Thompson and Cullis, 1995) stands in for its
curvature, and costs one solve for each group.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxridge.exact.direct.absorbed.factor import SchurFactor
from jaxridge.exact.direct.absorbed.fit import AbsorbedSolver
from jaxridge.exact.direct.absorbed.summary import NotAbsorbableError
from jaxridge.numerics.arrays import hosted, nonzero
from jaxridge.selection.groups.found import FAR, Found
from jaxridge.support import progress

MAX_STEPS = 100
LONGEST = 3.0  # step in a log(lam)
SETTLED = 1e-5  # a step in log(lam) after which none is needed
TIE = 1e-6  # a rise in the criterion that is rounding
NO_DF = 1e-4  # degrees of freedom: a group with fewer, and a slope towards none, is shrunk to 0
INFINITE = 1e6  # times a group's variance: a lam that leaves it a millionth of its effect
DF_ROUNDING = 1e-9  # a slope this small is the rounding of the degrees of freedom
CANCELLED = 1e-9  # of y's variance: a smaller J has too few digits for its logarithm


@dataclass(frozen=True)
class RemlPoint:
    """The criterion and its derivatives at some lams."""

    solver: AbsorbedSolver
    member: np.ndarray  # (groups, terms), and True for the penalised terms of each group
    log_lams: np.ndarray

    @cached_property
    def factor(self) -> SchurFactor:
        system = self.solver.system
        return SchurFactor.of(system, system.penalty * (np.exp(self.log_lams) @ self.member))

    @property
    def m(self) -> int:
        return self.solver.summary.count - self.solver.system.size + int(self.member.sum())

    @cached_property
    def theta(self) -> np.ndarray:
        """Less the prior."""
        return self.solver.minimiser(self.factor) - self.solver.prior

    @cached_property
    def penalties(self) -> np.ndarray:
        """(groups, targets)."""
        return self.member @ (self.factor.lams[:, None] * self.theta**2)

    @cached_property
    def J(self) -> np.ndarray:
        mse = self.solver.problem.loss(self.theta[self.solver.design.terms], 0.0)
        return hosted(mse) + self.penalties.sum(axis=0)

    @property
    def log_volume(self) -> float:
        return self.factor.log_determinant - np.log(self.factor.lams[self.member.any(axis=0)]).sum()

    @property
    def value(self) -> float:
        return float(self.deviance.sum())

    @cached_property
    def deviance(self) -> np.ndarray:
        """The criterion of each target."""
        if self.m < 1 or not (CANCELLED * self.solver.summary.target_deviation**2 < self.J).all():
            raise NotAbsorbableError
        return self.m * np.log(self.J) + self.log_volume

    @property
    def df(self) -> np.ndarray:
        return self.member @ self.factor.degrees_of_freedom

    @cached_property
    def slope(self) -> np.ndarray:
        return (self.m * self.penalties / self.J - self.df[:, None]).sum(axis=1)

    def information(self) -> np.ndarray:
        summary = self.solver.summary
        own = self.member[:, :, None] * self.theta
        no_targets = 0 * summary.y_means, 0 * summary.within_y
        # With no targets, the minimiser is H⁻¹·diag(λ) times its prior.
        solved = np.stack([self.factor.minimiser(*no_targets, each) for each in own])
        crossed = np.einsum("gjt,j,hjt->gh", own / self.J, self.factor.lams, solved)
        shares = self.penalties / self.J
        return self.m * (np.diag(shares.sum(axis=1)) - crossed - shares @ shares.T)


def search_absorbed(solver: AbsorbedSolver, member: np.ndarray) -> Found:
    summary = solver.summary
    # With a level for each row, the levels may be the noise itself.
    if len(summary.shares) == summary.count or not member.any():
        raise NotAbsorbableError
    starts = [np.log(each[each > 0] / summary.count) for each in column_variances(solver, member)]
    low = np.array([each.min() - np.log(FAR) if len(each) else -np.inf for each in starts])
    high = infinite_log_lams(solver, member)
    point = _best_start(RemlPoint(solver, member, high), starts)
    converged = False
    steps = 0
    while not converged and steps < MAX_STEPS:
        steps += 1
        progress.report("Searching for lams", steps, MAX_STEPS)
        vanishing = (point.df < NO_DF) & (point.slope < DF_ROUNDING)
        step = _newton_step(point, ~vanishing)
        converged = bool(abs(step).max() < SETTLED)
        while True:
            moved = np.where(vanishing, high, np.minimum(point.log_lams + step, high))
            trial = RemlPoint(solver, member, moved)
            if trial.value <= point.value + TIE or abs(step).max() < SETTLED:
                break
            step /= 2
        point = trial
        if (point.log_lams < low).any():  # the fit interpolates
            raise NotAbsorbableError
    lams = np.exp(point.log_lams)
    return Found(lams, np.where(point.log_lams == high, np.inf, lams), converged, steps, [])


def infinite_log_lams(solver: AbsorbedSolver, member: np.ndarray) -> np.ndarray:
    return np.log(INFINITE * nonzero(column_variances(solver, member).sum(axis=1)))


def column_variances(solver: AbsorbedSolver, member: np.ndarray) -> np.ndarray:
    """(groups, columns), in the units of the penalty. A category's is the sum over its levels."""
    summary = solver.summary
    squares = np.r_[0, summary.deviation**2] + summary.mean**2 * (not solver.model.free_intercept)
    first = summary.numbers.stop
    edges = np.r_[:first, first + np.cumsum([0, *summary.features.levels[:-1]])]
    return np.add.reduceat(member * squares / nonzero(solver.system.penalty), edges, axis=1)


def _best_start(infinite: RemlPoint, starts: list[np.ndarray]) -> RemlPoint:
    """At each of a group's `starts`, one of its columns has as large an effect as the noise.

    Columns of unlike scales give the criterion a minimum for each, so all those scales are tried.
    """
    log_lams = [each.max() if len(each) else top for each, top in zip(starts, infinite.log_lams)]
    best = replace(infinite, log_lams=np.array(log_lams))
    for group, each in enumerate(starts):
        top = best.log_lams[group]
        for steps in np.setdiff1d(np.round((top - each) / LONGEST), 0):
            moved = np.where(np.arange(len(starts)) == group, top - steps * LONGEST, best.log_lams)
            trial = replace(best, log_lams=moved)
            if trial.value < best.value:
                best = trial
    return best


def _newton_step(point: RemlPoint, moving: np.ndarray) -> np.ndarray:
    """Damped so that it is never much longer than LONGEST, and not at all near the minimum."""
    slope = point.slope[moving]
    curvature = point.information()[np.ix_(moving, moving)] + np.diag(abs(slope) / LONGEST)
    step = np.zeros(len(moving))
    step[moving] = -np.linalg.lstsq(curvature, slope)[0] if moving.any() else 0
    return step / max(abs(step).max() / LONGEST, 1)
