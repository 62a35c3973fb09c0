"""The dependencies that were proven among the features."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jaxridge.numerics.arrays import EPSILON


class Null(NamedTuple):
    """Combinations of the features and a last column of ones that are 0 in every row."""

    vectors: np.ndarray  # (features + 1, nullity)
    dependent: np.ndarray  # vectors[dependent] is the identity
    doubt: np.ndarray  # how far each entry may be off

    @staticmethod
    def empty(n_features: int) -> Null:
        nothing = np.zeros((n_features + 1, 0))
        return Null(nothing, np.zeros(0, int), nothing)

    def exchange(self, i: int, j: int) -> Null:
        """The same span, with row i as the dependent one of vector j."""
        V, doubt, dependent = self.vectors, self.doubt, self.dependent.copy()
        pivot = V[:, j] / V[i, j]
        unsure = (doubt[:, j] + abs(pivot) * doubt[i, j]) / abs(V[i, j])
        unsure[i], change = 0, np.outer(pivot, V[i])
        doubt = doubt + np.outer(abs(pivot), doubt[i]) + np.outer(unsure, abs(V[i]))
        V = V - change
        cancelled = abs(V) <= doubt + 4 * EPSILON * abs(change)
        V[cancelled] = 0
        V[:, j], doubt[:, j], dependent[j] = pivot, unsure, i
        return Null(V, dependent, doubt)
