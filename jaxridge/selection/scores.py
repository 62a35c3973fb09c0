"""Cross-validation errors and their standard errors."""

from typing import NamedTuple

import numpy as np

from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.numerics.arrays import Array, Scalar, nonzero
from jaxridge.numerics.double import power_of_two

PERFECT = 1e-5  # of y's spread: residuals below this are 0 for any choice of lam


# The columns of the scores. A shared lam is chosen by the first, in which each target's error
# counts relative to its variance. The second is the plain mean, and the rest are the targets.
SHARED = 0
MEAN = 1
MEANS = slice(2)
EACH = slice(2, None)


class Scores(NamedTuple):
    error: np.ndarray  # (lams, 2 + targets)
    se: np.ndarray  # its standard error
    rounding: np.ndarray | None = None  # (lams,): the relative error that rounding may leave in it


def mean_weights(deviation: Array) -> np.ndarray:
    """(targets, MEANS), given the targets' standard deviations. A constant one has no say."""
    equal = np.ones(len(deviation))
    spread = np.where(deviation > 0, deviation, np.inf)
    precision = (spread.min() / spread) ** 2 if deviation.any() else equal
    return np.column_stack([precision / precision.sum(), equal / equal.sum()])


def with_means(per_target: Array, deviation: Array) -> np.ndarray:
    """All the columns of the scores."""
    return np.concatenate([per_target @ mean_weights(deviation), per_target], axis=-1)


def units(y_norm: Array, deviation: Array) -> np.ndarray:
    """For each column of the scores, a size in which the squares of errors cannot overflow."""
    return power_of_two(with_means(y_norm**2, deviation))


def relative(
    residual_error: np.ndarray, error: np.ndarray, y_norm: Scalar, floor: np.ndarray
) -> np.ndarray:
    """For each lam, the worst relative error of mean squares, given that of their residuals."""
    size = nonzero(np.maximum(np.sqrt(error), PERFECT * y_norm))
    change = np.minimum(residual_error / size, 1)
    return np.clip(change * (2 * np.sqrt(error) / size + change), floor[:, None], 1).max(axis=1)


def pooled(
    mean: np.ndarray, mean_square: np.ndarray, count: int, unit: float | np.ndarray = 1.0
) -> Scores:
    """From the weighted moments of the errors of `count` rows or folds, in units of `unit`."""
    variance = np.maximum(mean_square - mean**2, 0) / (count - 1) if count > 1 else np.nan * mean
    return Scores(mean * unit, np.sqrt(variance) * unit)


def gcv(path: SvdPath, n_rows: int, lams: np.ndarray) -> Scores:
    """MSE / (1 − df/n)², with no intercept in df, as in MASS::lm.ridge.

    That form tends to 0 when the model can interpolate, so then the intercept does count.
    """
    spectrum = path.spectrum
    centred = path.problem.centred
    spare = n_rows - spectrum.U.shape[1]
    squares = spectrum.squares
    left = spare + (lams[:, None] / (squares + lams[:, None])).sum(axis=1)
    if spare > centred:
        error = spectrum.mse(lams) * (n_rows / left[:, None]) ** 2
    elif len(squares):  # lam cancels between the error and the freedom that is left
        inverse = (squares.min() + lams[:, None]) / (squares + lams[:, None])
        error = inverse**2 @ spectrum.shrunk**2
        error *= (n_rows / inverse.sum(axis=1, keepdims=True)) ** 2
    else:
        raise ValueError(f"GCV needs more than {n_rows} sample(s) for this model.")
    residual_error = path.errors.of_predictions(lams, np.ones(len(spectrum.uz)))
    rounding = relative(
        residual_error,
        spectrum.mse(lams) if spare > centred else error,
        path.problem.spread,
        path.errors.floor(lams),
    )
    error = with_means(error, path.summary.target_deviation)
    # A mean of squared normal errors with this many degrees of freedom has this spread.
    return Scores(error, error * np.sqrt(2 / left)[:, None], rounding)
