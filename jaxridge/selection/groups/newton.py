"""REML with the largest category absorbed, by Newton's method on one log(lam) for each group.

The average information (Gilmour, Thompson and Cullis, 1995) stands in for the criterion's
curvature, and costs one solve for each group.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jaxridge.exact.direct.absorbed.fit import AbsorbedRegression, SchurFit
from jaxridge.exact.direct.absorbed.summary import NotAbsorbableError
from jaxridge.exact.reml import deviance, slope
from jaxridge.numerics.arrays import nonzero
from jaxridge.selection.groups.found import FAR, Found
from jaxridge.support import progress

MAX_STEPS = 100
LONGEST = 3.0  # step in a log(lam)
SETTLED = 1e-5  # a step in log(lam) after which none is needed
TIE = 1e-6  # a rise in the criterion that is rounding
NO_DF = 1e-4  # degrees of freedom: a group with fewer, and a slope towards none, is shrunk to 0
INFINITE = 1e6  # times a group's variance: a lam that leaves it a millionth of its effect
DF_ROUNDING = 1e-9  # a slope this small is the rounding of the degrees of freedom


def search_absorbed(regression: AbsorbedRegression, member: np.ndarray) -> Found:
    summary = regression.summary
    # With a level for each row, the levels may be the noise itself.
    if len(summary.shares) == summary.count or not member.any():
        raise NotAbsorbableError
    variances = column_variances(regression, member)
    starts = [np.log(each[each > 0] / summary.count) for each in variances]
    low = np.array([each.min() - np.log(FAR) if len(each) else -np.inf for each in starts])
    high = infinite_log_lams(regression, member)
    point = _best_start(SchurFit(regression, member, high), starts)
    converged = False
    steps = 0
    while not converged and steps < MAX_STEPS:
        steps += 1
        progress.report("Searching for lams", steps, MAX_STEPS)
        vanishing = (point.df < NO_DF) & (slope(point).sum(axis=1) < DF_ROUNDING)
        step = _newton_step(point, ~vanishing)
        converged = bool(abs(step).max() < SETTLED)
        while True:
            moved = np.where(vanishing, high, np.minimum(point.log_lams + step, high))
            trial = SchurFit(regression, member, moved)
            if _value(trial) <= _value(point) + TIE or abs(step).max() < SETTLED:
                break
            step /= 2
        point = trial
        if (point.log_lams < low).any():  # the fit interpolates
            raise NotAbsorbableError
    lams = np.exp(point.log_lams)
    return Found(lams, np.where(point.log_lams == high, np.inf, lams), converged, steps, [])


def infinite_log_lams(regression: AbsorbedRegression, member: np.ndarray) -> np.ndarray:
    return np.log(INFINITE * nonzero(column_variances(regression, member).sum(axis=1)))


def column_variances(regression: AbsorbedRegression, member: np.ndarray) -> np.ndarray:
    """(groups, columns), in the units of the penalty. A category's is the sum over its levels."""
    summary = regression.summary
    squares = np.r_[0, summary.deviation**2] + summary.shift**2 * (not regression.problem.centred)
    first = summary.numbers.stop
    edges = np.r_[:first, first + np.cumsum([0, *summary.features.levels[:-1]])]
    return np.add.reduceat(member * squares / nonzero(regression.system.penalty), edges, axis=1)


def _best_start(infinite: SchurFit, starts: list[np.ndarray]) -> SchurFit:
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
            if _value(trial) < _value(best):
                best = trial
    return best


def _newton_step(point: SchurFit, moving: np.ndarray) -> np.ndarray:
    """Damped so that it is never much longer than LONGEST, and not at all near the minimum."""
    rise = slope(point).sum(axis=1)[moving]
    curvature = _information(point)[np.ix_(moving, moving)] + np.diag(abs(rise) / LONGEST)
    step = np.zeros(len(moving))
    step[moving] = -np.linalg.lstsq(curvature, rise)[0] if moving.any() else 0
    return step / max(abs(step).max() / LONGEST, 1)


def _value(point: SchurFit) -> float:
    return float(deviance(point).sum())


def _information(point: SchurFit) -> np.ndarray:
    summary = point.regression.summary
    own = point.member[:, :, None] * point.theta
    no_targets = 0 * summary.y_means, 0 * summary.within_y
    # With no targets, the minimiser is H⁻¹·diag(λ) times its prior.
    solved = np.stack([point.factor.minimiser(*no_targets, each) for each in own])
    crossed = np.einsum("gjt,j,hjt->gh", own / point.J, point.factor.lams, solved)
    shares = point.penalties / point.J
    return point.m * (np.diag(shares.sum(axis=1)) - crossed - shares @ shares.T)
