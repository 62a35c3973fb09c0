"""The dependencies among the features, as a basis of their null space."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jaxridge.numerics.arrays import EPSILON

MAX_ENTRY = 2  # of a balanced null vector, beside its dependent entry


class Null(NamedTuple):
    """Combinations that are 0 in every row. In a summary, the last entry is a constant's."""

    vectors: np.ndarray  # (columns, nullity)
    dependent: np.ndarray  # vectors[dependent] is the identity
    error: np.ndarray  # how far each entry may be off
    certain: bool = True  # False if the rank could not be decided

    @staticmethod
    def empty(n_columns: int, *, certain: bool = True) -> Null:
        nothing = np.zeros((n_columns, 0))
        return Null(nothing, np.zeros(0, int), nothing, certain)

    def exchange(self, i: int, j: int) -> Null:
        """The same span, with column i as the dependent one of vector j: a Gauss-Jordan step."""
        V = self.vectors
        pivot = V[:, j] / V[i, j]
        pivot_error = (self.error[:, j] + abs(pivot) * self.error[i, j]) / abs(V[i, j])
        pivot_error[i] = 0
        change = np.outer(pivot, V[i])
        error = self.error + np.outer(abs(pivot), self.error[i]) + np.outer(pivot_error, abs(V[i]))
        V = V - change
        cancelled = (change != 0) & (abs(V) <= error + 4 * EPSILON * abs(change))
        V[cancelled] = 0
        error[cancelled] = 0  # as for any entry that is 0: the dependency does not involve it
        V[:, j] = pivot
        error[:, j] = pivot_error
        dependent = self.dependent.copy()
        dependent[j] = i
        return Null(V, dependent, error, self.certain)

    def balanced(self, scale: np.ndarray) -> Null:
        """The same span, in vectors whose dependent entry is about their largest, times `scale`."""
        null = self
        for _ in range(4 * len(scale)):
            scaled = abs(null.vectors) * scale[:, None] / scale[null.dependent]
            i, j = np.unravel_index(scaled.argmax(), scaled.shape)
            if scaled[i, j] <= MAX_ENTRY:
                break
            null = null.exchange(int(i), int(j))
        return null

    def without_constant(self, *, centred: bool) -> Null:
        """Without an intercept, a combination that equals a constant other than 0 is not null."""
        null = self
        if not centred and self.vectors[-1].any():
            constants = abs(self.vectors[-1])
            surest = int(np.argmax(constants / (self.error[-1] + EPSILON * constants.max())))
            null = self.exchange(len(self.vectors) - 1, surest)
            rest = np.arange(len(constants)) != surest
            null = Null(
                null.vectors[:, rest], null.dependent[rest], null.error[:, rest], null.certain
            )
        return Null(null.vectors[:-1], null.dependent, null.error[:-1], null.certain)
