"""L-BFGS in a box, for a function that levels off towards the box's ends.

Such a function has no slope on a plateau, whether or not the minimum lies there. So after each
descent, every coordinate walks both ways, until the function rises steeply or the box ends.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize

# The function is taken to be scaled like −2·log-likelihood, and its arguments to be logarithms.
TIE = 1e-6  # a difference in its value that is none
SLOPES = (1e-2, 1e-5)  # at which the first descent stops, and the later ones
LEVEL = 1e-3  # a slope that no statistician would follow
STRIDE = 2.5  # between the points of a walk
RIDGE = 10  # a rise that ends a walk: no valley is likely to lie behind it
ROUNDS = 5  # each but the last has found a better valley or plateau, so few are ever needed
MAX_STEPS = 200  # of one descent


class Minimum(NamedTuple):
    x: np.ndarray
    converged: bool
    steps: int


def minimise(
    value: Callable[[np.ndarray], float],
    value_and_slope: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> Minimum:
    """A coordinate that does as well at an end of its range is returned at that end."""
    x = start
    steps = 0
    for attempt in range(ROUNDS):
        x, reached, taken = _descend(value_and_slope, x, np.c_[low, high], SLOPES[attempt > 0])
        least = reached
        steps = steps + taken
        for i in range(len(x)):
            x, least = _along(value, x, least, i, low[i], high[i])
        if settled := attempt > 0 and least > reached - LEVEL:
            break
    slope = np.clip(x - value_and_slope(x)[1], low, high) - x
    return Minimum(x, bool(settled and np.isfinite(least) and abs(slope).max() < LEVEL), steps)


def _descend(
    value_and_slope: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    box: np.ndarray,
    slope: float,
) -> tuple[np.ndarray, float, int]:
    # In a box the first step is the slope itself, which unscaled would leap onto a plateau.
    first = value_and_slope(start)
    unit = max(abs(first[1]).max(), 1)

    def scaled(x: np.ndarray) -> tuple[float, np.ndarray]:
        found = first if np.array_equal(x, start) else value_and_slope(x)
        return found[0] / unit, found[1] / unit

    options = {"gtol": slope / unit, "ftol": 0, "maxiter": MAX_STEPS}
    found = optimize.minimize(
        scaled, start, method="L-BFGS-B", jac=True, bounds=box, options=options
    )
    return found.x, float(found.fun) * unit, found.nit


def _along(
    value: Callable[[np.ndarray], float], x: np.ndarray, now: float, i: int, low: float, high: float
) -> tuple[np.ndarray, float]:
    """The best of some points that differ from x in coordinate i. A tie goes to the high end."""

    def moved(to: float) -> np.ndarray:
        return np.where(np.arange(len(x)) == i, to, x)

    tried = {x[i]: now}
    for end, stride in [(low, -STRIDE), (high, STRIDE)]:
        for to in np.r_[np.arange(x[i], end, stride), end][1:]:
            tried[to] = value(moved(to))
            if not tried[to] < now + RIDGE:
                break
    least = min(tried.values())
    best = next(to for to in [high, low, *tried] if tried.get(to, np.inf) <= least + TIE)
    return moved(best), tried[best]
