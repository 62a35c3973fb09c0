"""The dependencies among the features, as a basis of their null space."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jaxridge.numerics.arrays import EPSILON, Array, epsilon, namespace
from jaxridge.numerics.control import repeat_while

MAX_ENTRY = 2  # of a balanced null vector, beside its dependent entry


class Null(NamedTuple):
    """Combinations that are 0 in every row. In a summary, the last entry is a constant's.

    Under JAX there is a vector for every column, and those of the independent ones are 0.
    """

    vectors: Array  # (columns, nullity)
    dependent: Array  # vectors[dependent] is the identity
    error: Array  # how far each entry may be off
    certain: bool = True  # False if the rank could not be decided

    @staticmethod
    def empty(n_columns: int, *, certain: bool = True) -> Null:
        nothing = np.zeros((n_columns, 0))
        return Null(nothing, np.zeros(0, int), nothing, certain)

    @property
    def is_dependent(self) -> Array:
        """For each column."""
        places = namespace(self.vectors).arange(len(self.vectors), dtype=self.dependent.dtype)
        return ((places[:, None] == self.dependent[None]) & (self.vectors != 0)).any(axis=1)

    def exchange(self, i: int | Array, j: int | Array) -> Null:
        """The same span, with column i as the dependent one of vector j: a Gauss-Jordan step."""
        V = self.vectors
        xp = namespace(V)
        pivot = V[:, j] / V[i, j]
        pivot_error = (self.error[:, j] + abs(pivot) * self.error[i, j]) / abs(V[i, j])
        pivot_error = xp.where(xp.arange(len(V)) == i, 0, pivot_error)
        change = xp.outer(pivot, V[i])
        error = self.error + xp.outer(abs(pivot), self.error[i]) + xp.outer(pivot_error, abs(V[i]))
        V = V - change
        # An entry that is 0 has no error: the dependency does not involve that column.
        cancelled = (change != 0) & (abs(V) <= error + 4 * epsilon(V) * abs(change))
        own = xp.arange(V.shape[1]) == j
        return self._replace(
            vectors=xp.where(own[None], pivot[:, None], xp.where(cancelled, 0, V)),
            dependent=xp.where(own, xp.asarray(i, self.dependent.dtype), self.dependent),
            error=xp.where(own[None], pivot_error[:, None], xp.where(cancelled, 0, error)),
        )

    def balanced(self, scale: Array) -> Null:
        """The same span, in vectors whose dependent entry is about their largest, times `scale`."""
        xp = namespace(scale)

        def sizes(null: Null) -> Array:
            return xp.abs(null.vectors) * scale[:, None] / scale[null.dependent][None]

        def is_uneven(state: tuple[int, Null]) -> Array:
            return (state[0] < 4 * len(scale)) & xp.any(sizes(state[1]) > MAX_ENTRY)

        def exchanged(state: tuple[int, Null]) -> tuple[int, Null]:
            count, null = state
            return count + 1, null.exchange(*divmod(sizes(null).argmax(), len(null.dependent)))

        return repeat_while(is_uneven, exchanged, (0, self))[1]._replace(certain=self.certain)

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
