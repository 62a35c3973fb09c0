"""Finding the lam at which a decreasing quantity, such as ‖w‖ or df, meets a goal."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from jaxridge.numerics.arrays import Array, namespace

Lams = TypeVar("Lams", bound=Array)


def find_lam(quantity: Callable[[Lams], Array], goal: Lams, highest: Array) -> Lams:
    """Bisection on log(lam), elementwise. The result is 0 where the goal is met already."""
    xp = namespace(goal, highest)

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = xp.sqrt(low) * xp.sqrt(high)
        above = quantity(middle) > goal
        return xp.where(above, middle, low), xp.where(above, high, middle)

    limits = np.finfo(highest.dtype)
    bracket = (xp.full_like(highest, limits.tiny), xp.clip(highest, limits.tiny, limits.max**0.9))
    if xp is np:
        for step in range(limits.bits):
            bracket = halve(step, bracket)
    else:
        bracket = jax.lax.fori_loop(0, limits.bits, halve, bracket)
    return xp.where(quantity(xp.zeros_like(highest)) > goal, bracket[1], 0)


def multiplier_bound(spread: Array, radius: Array) -> Array:
    """‖w‖ = ‖σ/(σ² + lam)·z‖ ≤ ‖z‖ / (2√lam), so no multiplier exceeds this."""
    return (spread / radius) ** 2 / 4
