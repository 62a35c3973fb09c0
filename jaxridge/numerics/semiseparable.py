"""The Cholesky factor R of I + CCᵀ, for a C of few columns, without its square.

With G = R⁻ᵀC, the part of R above its diagonal blocks is that of GCᵀ, and the same part of R⁻¹ is
that of −CGᵀ. So a product or a solve carries only a thin sum from one block to the next.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxridge.numerics.arrays import solve_upper

BLOCK = 64  # rows: enough to keep BLAS busy


@dataclass(frozen=True)
class Semiseparable:
    C: np.ndarray
    G: np.ndarray
    blocks: list[tuple[slice, np.ndarray]]  # R's diagonal ones, with their places

    @staticmethod
    def of(C: np.ndarray) -> Semiseparable:
        n, m = C.shape
        G = np.empty_like(C)
        blocks = []
        for start in range(0, n, size := max(BLOCK, m)):
            part = left = C[rows := slice(start, start + size)]
            if start:  # the Schur complement of the rows above is I + left·partᵀ
                left = np.linalg.solve(np.eye(m) + C[:start].T @ C[:start], part.T).T
            R = np.linalg.cholesky(np.eye(len(part)) + left @ part.T, upper=True)
            G[rows] = solve_upper(R, left, transpose=True)
            blocks.append((rows, R))
        return Semiseparable(C, G, blocks)

    def multiply(self, V: np.ndarray) -> np.ndarray:
        """R·V, written over V."""
        below = np.zeros((self.C.shape[1], V.shape[1]))
        for rows, R in reversed(self.blocks):
            own = self.C[rows].T @ V[rows]
            V[rows] = R @ V[rows] + self.G[rows] @ below
            below += own
        return V

    def solve(self, V: np.ndarray, *, transpose: bool = False) -> np.ndarray:
        """R⁻¹V, or R⁻ᵀV."""
        outer, inner = (self.C, self.G) if transpose else (self.G, self.C)
        X = np.empty(V.shape)
        done = np.zeros((self.C.shape[1], V.shape[1]))
        for rows, R in self.blocks if transpose else reversed(self.blocks):
            X[rows] = solve_upper(R, V[rows] - outer[rows] @ done, transpose=transpose)
            done += inner[rows].T @ X[rows]
        return X
