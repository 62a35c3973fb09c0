"""What is kept of a run: every step of a short one, and a bounded sample of a long one."""

from typing import NamedTuple

import numpy as np

from jaxridge.numerics.arrays import Array
from jaxridge.support import checks

MAX_RECORDS = 1000
MAX_VALUES = 2**23  # coefficients over all records: 64 MB


class History(NamedTuple):
    """The first axis of each field is the record."""

    step: Array
    loss: Array
    grad_norm: Array  # in the preconditioned variables
    coef: Array
    intercept: Array
    lam: Array  # with a radius, the multiplier so far
    coef_error: Array = None  # against the closed form, where a study has it


def schedule(steps: int, values: int, *, even: bool = False) -> Array:
    """The steps to record, from 0 to the last. They thin out with time unless `even` is set."""
    count = int(np.clip(MAX_VALUES // values, 8, MAX_RECORDS))
    checks.fits_in_memory(3 * count * values, "The history of this run", "Fit fewer targets.")
    if steps <= count:
        return np.arange(steps + 1, dtype=np.int32)
    spaced = np.linspace(1, steps, count) if even else np.geomspace(1, steps, count)
    return np.unique(np.r_[0, spaced.round()]).astype(np.int32)


def without_repeats(history: History) -> History:
    """A run that has stopped is recorded again at each later stop."""
    first = np.diff(history.step, prepend=-1) > 0
    return History(*(None if field is None else field[first] for field in history))


def thinned(steps: Array, values: int) -> Array:
    """Which of these recorded steps to keep, so that joined histories stay bounded too."""
    return np.unique(np.searchsorted(steps, schedule(int(steps[-1]), values, even=True)))
