"""Double-double arithmetic: a number is the unevaluated sum of two floats, good to 32 digits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from jaxridge.numerics.arrays import Array

EPSILON = 2.0**-104
Index: TypeAlias = int | slice | list[int] | np.ndarray | EllipsisType | None


@dataclass(frozen=True)
class Double:
    high: np.ndarray
    low: np.ndarray

    @staticmethod
    def of(value: Operand) -> Double:
        if isinstance(value, Double):
            return value
        value = np.asarray(value, float)
        return Double(value, np.zeros_like(value))

    @staticmethod
    def join(operands: Sequence[Operand], axis: int) -> Double:
        parts = [Double.of(part) for part in operands]
        return Double(
            np.concatenate([part.high for part in parts], axis),
            np.concatenate([part.low for part in parts], axis),
        )

    @property
    def T(self) -> Double:
        return Double(self.high.T, self.low.T)

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Double:
        return Double(self.high[index], self.low[index])

    def __neg__(self) -> Double:
        return Double(-self.high, -self.low)

    def __add__(self, other: Operand) -> Double:
        other = Double.of(other)
        total = _two_sum(self.high, other.high)
        return _two_sum(total.high, total.low + (self.low + other.low))

    def __sub__(self, other: Operand) -> Double:
        return self + -Double.of(other)

    def __mul__(self, other: Operand) -> Double:
        other = Double.of(other)
        product = self.high * other.high
        a, b = _halves(self.high)
        c, d = _halves(other.high)
        error = ((a * c - product) + a * d + b * c) + b * d
        return _two_sum(product, error + (self.high * other.low + self.low * other.high))

    def __matmul__(self, other: Operand) -> Double:
        """Ozaki's scheme: cut both sides into slices so short that BLAS multiplies them exactly.

        The error is relative to the largest entries of the row and of the column that meet.
        """
        bits = (53 - int(self.high.shape[1]).bit_length()) // 2
        other = Double.of(other)
        left, left_rest = _slices(self, 1, bits)
        right, right_rest = _slices(other, 0, bits)
        tail = left_rest[2] @ other.high + sum(left[i] @ right_rest[2 - i] for i in range(3))
        total = Double.of(left[0] @ right[0])
        for i, j in [(0, 1), (1, 0), (0, 2), (1, 1), (2, 0)]:
            total += left[i] @ right[j]
        return total + tail

    def times(self, matrix: Array) -> Double:
        """A product for entries of any sizes, which `@` would not all keep to 32 digits."""
        scale = power_of_two(abs(self.high).max(axis=0))
        return self.scaled(1 / scale) @ (scale[:, None] * matrix)

    def sum(self) -> Double:
        """Over the first axis, in pairs."""
        total = self
        while (count := len(total.high)) > 1:
            half = count // 2
            total = Double.join([total[:half] + total[half : 2 * half], total[2 * half :]], 0)
        return total[0]

    def scaled(self, powers_of_two: np.ndarray) -> Double:
        return Double(self.high * powers_of_two, self.low * powers_of_two)


Operand: TypeAlias = Double | Array | float


def power_of_two(values: Array) -> np.ndarray:
    """The next power of two above each magnitude. Scaling by it rounds nothing."""
    return np.ldexp(1.0, np.maximum(np.frexp(values)[1], -900))


def _two_sum(a: np.ndarray, b: np.ndarray) -> Double:
    total = a + b
    part = total - a
    return Double(total, (a - (total - part)) + (b - part))


def _halves(a: Array) -> tuple[Array, Array]:
    spread = a * (2.0**27 + 1)
    high = spread - (spread - a)
    return high, a - high


def _slices(matrix: Double, axis: int, bits: int) -> tuple[list[Array], list[Array]]:
    """Three slices of `bits` bits each, and what is left after each."""
    grid = power_of_two(np.max(abs(matrix.high), axis=axis, keepdims=True, initial=0))
    rest = matrix.high
    slices = []
    rests = []
    for _ in range(3):
        grid = grid * 2.0**-bits
        rounder = grid * (1.5 * 2.0**52)  # adding it rounds to a multiple of the grid
        slices.append((rest + rounder) - rounder)
        rest = rest - slices[-1]
        rests.append(rest + matrix.low)
    return slices, rests
