"""Leave-one-out with many levels, where a row costs a few look-ups and not one term a direction.

A row's directions are U = f·L, and its features f are a few numbers and a 1 for each category. So
Σⱼ Uⱼ²·wⱼ is a sum over the pairs of f's entries, from tables of Σⱼ LₐⱼLᵦⱼ·wⱼ. The weights
wⱼ = lam / (σⱼ² + lam) are smooth in lam, and some 40 vectors span them all: the tables hold those.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.problem.data.blocks import Block
from jaxridge.problem.data.rows import Rows
from jaxridge.selection.loo.leverage import Leverage, shares

SPANNED = 1e-12  # the error left in a weight, which lies between 0 and 1
TERMS = 40  # about how many vectors that takes
BEYOND = 3  # decades of lams that the basis spans on each side of the spectrum
PER_DECADE = 8  # lams from which the basis is made
PER_DIRECTION = 100  # what a row costs without the tables, in entries of a table
MAX_KAPPA = 500  # the pairs' terms cancel by its square
MAX_ERROR = 1e-9  # of the directions; worse ones are re-orthogonalised, which leaves them no L
MAX_CELLS = 2**26  # of the tables
SLAB = 16  # levels whose pairs are tabulated at a time


@dataclass(frozen=True)
class Projected(Leverage):
    """Its U is (rows, 1 + targets, terms): U² and then U·Uᵀz, each times the `basis`."""

    basis: np.ndarray = field(kw_only=True)

    def products(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        terms = self.basis.T @ weights
        top = self.U[:, 1:].reshape(-1, len(terms)) @ terms
        return top.reshape(len(self.U), -1, terms.shape[1]).swapaxes(1, 2), self.U[:, 0] @ terms


@dataclass(frozen=True)
class Lookups:
    path: SvdPath
    basis: np.ndarray  # (penalised directions, terms)
    # Each table has a column for each term, and then one for the plain sum over all directions.
    linear: np.ndarray  # for U·Uᵀz, by the features and then the constant
    numbers: np.ndarray  # for U², by the pairs of numbers, of which the constant is the last
    levels: np.ndarray  # the same by each level with each number, and then with each other level

    @staticmethod
    def of(path: SvdPath, n_rows: int) -> Lookups | None:
        """None where the tables would be slower, or less accurate."""
        spectrum = path.spectrum
        levels = path.features.levels
        if not levels or path.inner is not None:
            return None
        p, count = path.lifted.shape
        a = path.problem.n_features - sum(levels) + 1
        cells = TERMS * (a * p + sum(k * m for k, m in itertools.combinations(levels, 2)))
        looked_up = TERMS * (a + len(levels)) ** 2 / 2
        if not (
            cells <= min(PER_DIRECTION * n_rows, MAX_CELLS)
            and looked_up < PER_DIRECTION * (count - 2 * TERMS) / 4
            and len(spectrum.sigma) > TERMS > spectrum.uz.shape[1]
            and spectrum.kappa.max() <= MAX_KAPPA
            and path.direction_error <= MAX_ERROR
        ):
            return None
        basis = _basis(np.square(spectrum.sigma))
        L = path.lifted[: path.problem.n_features]
        W = np.c_[np.pad(basis, [(spectrum.n_free, 0), (0, 0)]), np.ones(count)]
        weighted = (spectrum.uz[:, :, None] * W[:, None]).reshape(count, -1)
        linear = np.vstack([L, path.constant]) @ weighted
        numbers, *categories = np.split(L, np.cumsum([a - 1, *levels[:-1]]))
        numbers = np.vstack([numbers, path.constant])
        i, j = np.triu_indices(a)
        squares = ((2 - (i == j))[:, None] * numbers[i] * numbers[j]) @ W
        return Lookups(path, basis, linear, squares, _tabulate(numbers, categories, W))

    def leverage(self, block: Rows) -> Projected:
        path = self.path
        F, z = self.path.centred(block)
        n = block.n_rows
        assert isinstance(F, Block)
        x = np.c_[F.numbers, np.ones(n)]
        i, j = np.triu_indices(x.shape[1])
        squares = (x[:, i] * x[:, j]) @ self.numbers + self._pairs(x, F.codes - 1) @ self.levels
        linear = (F.times(self.linear[:-1]) + self.linear[-1]).reshape(n, z.shape[1], -1)
        share = shares(path, block)
        one_minus_h = 1 - share * (squares[:, -1] + path.problem.centred)
        U = np.concatenate([squares[:, None, :-1], linear[:, :, :-1]], axis=1)
        return Projected(
            path.spectrum, share, U, one_minus_h, z - linear[:, :, -1], basis=self.basis
        )

    def _pairs(self, x: np.ndarray, codes: np.ndarray) -> sparse.csr_array:
        """Each row's products of a level with a number or a level, in the order of the table."""
        n, a = x.shape
        levels = self.path.features.levels
        start = 0
        columns = []
        for code, k in zip(codes, levels):
            columns.append(start + np.arange(a) * k + code[:, None])
            start += a * k
        for (first, k), (second, m) in itertools.combinations(zip(codes, levels), 2):
            columns.append((start + first * m + second)[:, None])
            start += k * m
        index = np.hstack(columns, dtype=np.int32, casting="same_kind")
        values = np.hstack([*[x] * len(levels), np.ones((n, index.shape[1] - a * len(levels)))])
        ends = np.arange(0, index.size + 1, index.shape[1], dtype=np.int32)
        return sparse.csr_array((values.ravel(), index.ravel(), ends), (n, start))


def _basis(squares: np.ndarray) -> np.ndarray:
    """Orthonormal vectors that span lam / (σ² + lam) for every lam."""
    low = np.log10(squares.min()) - BEYOND
    high = np.log10(squares.max()) + BEYOND
    lams = np.logspace(low, high, int(PER_DECADE * (high - low)))
    vectors, sizes, _ = np.linalg.svd(lams / (squares[:, None] + lams), full_matrices=False)
    return vectors[:, sizes > SPANNED]


def _tabulate(numbers: np.ndarray, categories: list[np.ndarray], W: np.ndarray) -> np.ndarray:
    """2·Σⱼ AₐⱼBᵦⱼWⱼ for each pair of rows. A level's square joins its pair with the constant."""
    pairs = [*((numbers, B) for B in categories), *itertools.combinations(categories, 2)]
    table = np.empty((sum(len(A) * len(B) for A, B in pairs), W.shape[1]))
    start = 0
    for A, B in pairs:
        part = table[start : (start := start + len(A) * len(B))].reshape(len(A), len(B), -1)
        few, many, view = (A, B, part) if len(A) <= len(B) else (B, A, part.swapaxes(0, 1))
        for at in range(0, len(few), SLAB):
            scaled = 2 * few[at : at + SLAB, None] * W.T
            products = many @ scaled.reshape(-1, len(W)).T
            view[at : at + SLAB] = products.reshape(len(many), -1, W.shape[1]).swapaxes(0, 1)
        if A is numbers:
            part[-1] += B**2 @ W
    return table
