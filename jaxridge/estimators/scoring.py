"""MSE and R² of predictions that come a block at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Errors(NamedTuple):
    """Of some rows. All but the weight have a value for each target."""

    weight: float
    mean: np.ndarray  # of the true values
    variance: np.ndarray  # likewise
    mse: np.ndarray

    @staticmethod
    def of(Y: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None) -> Errors:
        mean = Y[0] + np.average(Y - Y[0], 0, weight)  # so that a constant is its own mean
        variance, mse = (np.average((Y - other) ** 2, 0, weight) for other in (mean, predicted))
        return Errors(len(Y) if weight is None else weight.sum(), mean, variance, mse)

    @staticmethod
    def join(parts: list[Errors]) -> Errors:
        """The variance is that within the parts plus that between their means."""
        weights, means, variances, errors = map(np.array, zip(*parts))
        between = Errors.of(means, means, weights)
        variance = np.average(variances, 0, weights) + between.variance
        return between._replace(variance=variance, mse=np.average(errors, 0, weights))

    @property
    def r2(self) -> np.ndarray:
        """NaN for a constant target."""
        return 1 - self.mse / np.where(self.variance > 0, self.variance, np.nan)
