"""How uncertain each input is: a whole number that its dtype holds is exact, and any other value
is uncertain by a few units in the last place."""

import numpy as np

from jaxridge.numerics.arrays import EPSILON, Array
from jaxridge.problem.data.rows import Rows, block_rows
from jaxridge.problem.model.features import Features

ULPS = 3  # a value may have been through a few operations, such as a change of unit
OFFSET = 16  # a mean this many deviations from 0 makes it worth asking if the values are whole


def input_ulps(rows: Rows, features: Features, single: tuple[int, ...]) -> np.ndarray:
    """Before any input is known to be whole."""
    ulps = np.full(rows.X.shape[1], ULPS * EPSILON / 2)
    ulps[list(single)] = ULPS * np.finfo(np.float32).eps / 2
    ulps[len(ulps) - len(features.levels) :] = 0
    return ulps


def feature_ulps(features: Features, ulps: np.ndarray) -> np.ndarray:
    if features.degree == 1:
        return np.pad(ulps, (0, features.count(len(ulps)) - len(ulps))) if features.levels else ulps
    return np.array([ulps[list(inputs)].max() for inputs in features.made_of(len(ulps))])


def with_whole(ulps: np.ndarray, rows: Rows, asked: np.ndarray) -> np.ndarray:
    """With 0 for each of the `asked` inputs that holds only whole numbers, exactly."""
    largest = np.where(ulps > ULPS * EPSILON, 2.0**24, 2.0**53)
    for block in rows.fetch().blocks(block_rows(len(ulps))):
        if len(asked) == 0:
            break
        X = block.counted().X[:, asked]
        asked = asked[((np.rint(X) == X) & (abs(X) <= largest[asked])).all(axis=0)]
    return np.where(np.isin(np.arange(len(ulps)), asked), 0, ulps)


def far_inputs(features: Features, n_inputs: int, sizes: Array, mean: Array) -> np.ndarray:
    """The inputs whose offsets make their rounding large beside their variation."""
    far = np.flatnonzero(np.abs(mean) > OFFSET * sizes)
    if features.degree > 1:
        return np.arange(n_inputs if len(far) else 0)
    return far[far < n_inputs - len(features.levels)]


def evenness(weight: Array | None) -> float:
    """A row with nearly all the weight is the mean, so its rounding adds little to the scatter."""
    if weight is None:
        return 1.0
    share = np.asarray(weight / weight.sum())
    return min(np.sqrt(2 * np.delete(share, share.argmax()).sum()), 1.0)
