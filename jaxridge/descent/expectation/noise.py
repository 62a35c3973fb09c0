"""The noise in the gradient of one row of a table."""

from __future__ import annotations

from typing import NamedTuple

import jax
import numpy as np

from jaxridge.numerics.arrays import Array, namespace
from jaxridge.support import progress

BLOCK = 2048  # rows whose products are held at once
FLOPS_PER_READ = 8  # about what a matrix product does while memory delivers one number


class GradientNoise(NamedTuple):
    """The covariance of one row's gradient, as a linear function of S = E[eeᵀ].

    Here e is v − centre above an identity matrix, so that the residuals of a row r are r·e.
    """

    rows: Array
    gram: Array  # the mean of rrᵀ
    table: Array | None  # the rows' fourth moments, where they are quicker to read than the rows

    @staticmethod
    def of(rows: Array, uses: int) -> GradientNoise:
        n, q = rows.shape
        tabled = work(n, q, uses) < _work_on_rows(n, q, uses)
        return GradientNoise(rows, rows.T @ rows / n, _fourth_moments(rows) if tabled else None)

    def __call__(self, S: Array, p: int) -> Array:
        xp = namespace(S, self.rows)
        n, q = self.rows.shape
        if self.table is None:
            squares = ((self.rows @ S) * self.rows).sum(axis=1)
            second = (self.rows[:, :p].T * squares) @ self.rows[:, :p] / n
        else:
            i, j = np.triu_indices(q)
            place = np.zeros((q, q), np.int32)
            place[i, j] = place[j, i] = np.arange(len(i))
            second = (self.table @ xp.where(i == j, S[i, j], 2 * S[i, j]))[place[:p, :p]]
        return 4 * (second - self.gram[:p] @ S @ self.gram[:, :p])


def work(n: int, q: int, uses: int) -> float:
    """The operations that `GradientNoise` needs for n rows of q numbers, the cheaper way."""
    entries = (q * (q + 1) / 2) ** 2
    return min(entries * (2 * n + FLOPS_PER_READ * uses), _work_on_rows(n, q, uses))


def _work_on_rows(n: int, q: int, uses: int) -> float:
    return 4.0 * n * q**2 * uses


def _fourth_moments(rows: Array) -> Array:
    xp = namespace(rows)
    i, j = np.triu_indices(rows.shape[1])

    def gram(block: Array) -> Array:
        products = block[:, i] * block[:, j]
        return products.T @ products / len(rows)

    size = min(BLOCK, len(rows))
    blocks = xp.pad(rows, ((0, -len(rows) % size), (0, 0))).reshape(-1, size, rows.shape[1])
    total = xp.zeros((len(i), len(i)), rows.dtype)
    if xp is not np:
        return jax.lax.scan(lambda total, block: (total + gram(block), None), total, blocks)[0]
    for done, block in enumerate(blocks, 1):
        total += gram(block)
        progress.report("Measuring the gradient noise", done, len(blocks))
    return total
