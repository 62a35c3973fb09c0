"""Cross-validation errors and their standard errors."""

from typing import NamedTuple

import numpy as np

from jaxridge.exact.spectrum import Spectrum
from jaxridge.numerics.arrays import Array


class Scores(NamedTuple):
    """Each is (lams, 1 + targets): the mean over the targets, then each target."""

    error: Array
    se: Array


def with_mean(per_target: Array) -> Array:
    return np.concatenate([per_target.mean(axis=-1, keepdims=True), per_target], axis=-1)


def pooled(mean: Array, mean_square: Array, count: int) -> Scores:
    """From the weighted moments of the errors of `count` rows or folds."""
    if count < 2:
        return Scores(mean, np.full_like(mean, np.nan))
    return Scores(mean, np.sqrt(np.maximum(mean_square - mean**2, 0) / (count - 1)))


def gcv(spectrum: Spectrum, n_rows: int, centred: bool, lams: Array) -> Scores:
    """MSE / (1 − df/n)², with no intercept in df, as in MASS::lm.ridge.

    That form tends to 0 when the model can interpolate, so then the intercept does count.
    """
    spare, squares = n_rows - spectrum.U.shape[1], spectrum.sigma**2
    left = spare + (lams[:, None] / (squares + lams[:, None])).sum(axis=1)
    if spare > centred:
        error = spectrum.mse(lams) * (n_rows / left[:, None]) ** 2
    elif len(squares):  # lam cancels between the error and the freedom that is left
        inverse = (squares.min() + lams[:, None]) / (squares + lams[:, None])
        error = inverse**2 @ spectrum.uz[spectrum.n_free :] ** 2
        error *= (n_rows / inverse.sum(axis=1, keepdims=True)) ** 2
    else:
        raise ValueError(f"GCV needs more than {n_rows} sample(s) for this model.")
    # A mean of squared normal errors with this many degrees of freedom has this spread.
    return Scores(with_mean(error), with_mean(error) * np.sqrt(2 / left)[:, None])
