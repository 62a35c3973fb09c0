"""The rows, reduced to the means of the largest category's levels and the scatter within them.

With u for that category's terms, v for all the others, and nₖ for level k's share of the weight,

    MSE = Σₖ nₖ·(uₖ + meansₖ·v − ȳₖ)²  +  (v, −1)ᵀ·within·(v, −1).
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from jaxridge.exact.direct.absorbed.counts import (
    AnyMatrix,
    NullSpace,
    dense,
    null_space,
    weighted_gram,
)
from jaxridge.numerics import gram
from jaxridge.numerics.arrays import hosted, solve_upper
from jaxridge.numerics.double import Double
from jaxridge.numerics.parallel import blas_threads
from jaxridge.problem import rank
from jaxridge.problem.data.blocks import Block
from jaxridge.problem.data.noise import input_roundoff
from jaxridge.problem.data.rows import Data, Layout, block_rows
from jaxridge.problem.data.summary import Summary, centre
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.support import checks

BLOCK_CELLS = 2**19  # values in a block of rows: enough to outweigh its tables of counts
MIN_FILL = 0.1  # the share of entries from which BLAS multiplies the means sooner than SciPy does
SQUARABLE = 1e280  # a mean square, or its inverse, beyond which products leave float64's range
MAX_OFFSET = 100  # deviations from the origin, beyond which a variance would lose four digits
DENSE_COPIES = 30  # float64 values that a number takes on its way into JSON
ROUNDED_PIVOT = 1e-7  # of a column's length: a Gram product's rounding can leave this much


class NotAbsorbableError(ArithmeticError):
    """The numbers are too ill-conditioned for products of the rows. A dense QR has to decide."""


@dataclass(frozen=True)
class LevelSummary:
    layout: Layout
    features: Features
    weight: float  # Σs
    count: int  # rows with a weight above 0
    origin: np.ndarray  # what was taken from each term's column; 0 unless the intercept is free
    y_origin: np.ndarray
    absorbed: slice  # u's places among the terms
    others: np.ndarray  # v's: the intercept, the numbers and the other levels
    shares: np.ndarray
    means: AnyMatrix  # (levels, others)
    y_means: np.ndarray
    within: np.ndarray  # (others, others)
    within_y: np.ndarray  # (others, targets)
    within_yy: np.ndarray
    squares: np.ndarray  # of the others: the sizes whose difference is `within`'s diagonal
    shift: np.ndarray  # the mean of each term's column, less its origin
    deviation: np.ndarray  # of each feature
    target_deviation: np.ndarray
    squared = True  # it comes through a Gram product

    @property
    def mean(self) -> Double:
        """Of each feature."""
        return Double.of(self.origin[1:]) + self.shift[1:]

    @property
    def numbers(self) -> slice:
        """Their places among the terms, and likewise among the others."""
        return slice(1, len(self.origin) - sum(self.features.levels))

    @property
    def uncertainty(self) -> np.ndarray:
        """Of each input, for the rule for rank. No pass has looked for whole numbers."""
        return rank.ROUNDINGS * input_roundoff(self.layout)

    @cached_property
    def null(self) -> NullSpace:
        """Of `within`'s other levels: nested categories, and the sum of each one's levels."""
        first = self.numbers.stop
        return null_space(self.within[first:, first:], self.squares[first:])

    @cached_property
    def unexplained(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers' rows in the levels' Cholesky factor, and the Gram matrix of what is left."""
        levels = self.numbers.stop + self.null.independent
        R = solve_upper(self.null.R, self.within[levels, self.numbers], transpose=True)
        return R, self.within[self.numbers, self.numbers] - R.T @ R

    @cached_property
    def within_root(self) -> tuple[np.ndarray, np.ndarray]:
        """R and z with RᵀR = `within` and Rᵀz = `within_y`. R is exactly 0 on `null`."""
        first = self.numbers.stop
        levels = first + self.null.independent
        above = self.unexplained[0]
        below, strong, _ = self.number_factor(ROUNDED_PIVOT * self.number_sizes)
        R = np.zeros((len(above) + len(below), len(self.others)))
        R[: len(above), levels] = self.null.R
        R[:, first + self.null.dependent] = -R[:, first:] @ self.null.vectors
        R[:, self.numbers] = np.vstack([above, below])
        pivots = np.r_[levels, 1 + strong]
        return R, solve_upper(R[:, pivots], self.within_y[pivots], transpose=True)

    @property
    def number_sizes(self) -> np.ndarray:
        """The lengths of the columns that were multiplied, which set the rounding."""
        return np.sqrt(self.squares[self.numbers])

    def number_factor(self, least: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`gram.pivoted_cholesky` of what the levels leave of the numbers."""
        return gram.pivoted_cholesky(self.unexplained[1], least)

    def blocks(self, data: Data) -> Iterator[tuple[Block, np.ndarray]]:
        """The rows' features and targets, less their origins."""
        return _blocks(data, self.features, self.origin[1:], self.y_origin)

    def root(self) -> np.ndarray:
        """Dense rows A, with a column for each term, whose AᵀA is that of the data."""
        between = np.sqrt(self.shares)[:, None] * self._level_rows()
        return np.vstack([between, self._within_rows()])

    def dense(self) -> Summary:
        """The summary that the dense solver would have made, to save or to add rows to."""
        p = len(self.deviation)
        what = f"A dense summary of {p:,} features"
        checks.fits_in_memory(DENSE_COPIES * p * p, what, "Keep this model by pickling it.")
        between = centre(self._level_rows()[:, 1:], self.y_means, self.shares)
        z = self.within_root[1]
        return replace(
            between,
            weight=self.weight,
            count=self.count,
            origin=np.r_[self.origin[1:], self.y_origin],
            shift=between.origin + between.shift,
            R=np.vstack([between.R, self._within_rows()[:, 1:]]) * (self.deviation > 0),
            z=np.vstack([between.z, z]),
            c=np.maximum(self.within_yy - (z**2).sum(axis=0), 0),
            squared=True,
            reflected=False,
            layout=self.layout,
            expansion=(self.features.degree, self.features.passthrough),
            uncertainty=self.uncertainty,
            noise=self._root_noise(),
        )

    def _level_rows(self) -> np.ndarray:
        """The mean of each term's column in each absorbed level."""
        rows = np.eye(len(self.shares), len(self.origin), self.absorbed.start)
        rows[:, self.others] = dense(self.means)
        return rows

    def _root_noise(self) -> np.ndarray:
        """Each feature's error in `within_root`. A pivot's square has the error of a product."""
        rounding = ROUNDED_PIVOT * self.number_sizes
        R, strong, _ = self.number_factor(rounding)
        noise = np.pad(rounding, (0, sum(self.features.levels)))
        noise[strong] *= rounding[strong] / R[:, strong].diagonal()
        return noise

    def _within_rows(self) -> np.ndarray:
        """`within_root`'s R, with a column for each term."""
        R = self.within_root[0]
        rows = np.zeros((len(R), len(self.origin)))
        rows[:, self.others] = R
        return rows


def summarize_levels(data: Data, model: Model) -> LevelSummary:
    """One pass over the rows. With few numbers it is mostly look-ups, which BLAS's threads slow."""
    features = data.layout.features(model)
    few = features.count(len(data.layout.inputs)) - sum(features.levels) <= gram.FEW_COLUMNS
    with np.errstate(over="ignore", invalid="ignore"), blas_threads() if few else nullcontext():
        return _summarize(data, model)


def _summarize(data: Data, model: Model) -> LevelSummary:
    features = data.layout.features(model)
    p = features.count(len(data.layout.inputs))
    a = p - sum(features.levels)
    origin, y_origin = _guess_means(data, features, p)
    products, sums, counts = _products(_blocks(data, features, origin, y_origin))
    weight = products[0, 0]
    products = products / weight
    sums = sums / weight
    counts.data /= weight

    # Until the end, the columns are [1 | numbers | targets | other levels].
    largest = int(np.argmax(features.levels))
    start = sum(features.levels[:largest])
    inside = slice(start, start + features.levels[largest])
    outside = np.delete(np.arange(len(sums)), inside)
    shares = sums[inside, 0]
    means = sparse.hstack([sparse.csr_array(sums[inside]), counts[inside][:, outside]], "csr")
    means.data /= np.repeat(shares, np.diff(means.indptr))  # so that a share of all is exactly 1
    if means.nnz > MIN_FILL * np.prod(means.shape):
        means = means.toarray()
    within = np.block(
        [[products, sums[outside].T], [sums[outside], dense(counts[outside][:, outside])]]
    )
    squares = within.diagonal().copy()
    within -= weighted_gram(means, shares)
    within[0] = within[:, 0] = 0

    variance = np.maximum(products.diagonal() - products[0] ** 2, 0)
    own = products.diagonal()[1:]
    usable = (own > 1 / SQUARABLE) & (own < SQUARABLE) & (own <= MAX_OFFSET**2 * variance[1:])
    if not (usable | ~sums[:, 1:].any(axis=0) & (own == 0)).all():
        raise NotAbsorbableError
    mean = np.r_[products[0, : 1 + a], sums[:, 0]]
    if not model.free_intercept:
        moved = np.r_[0, origin[:a], y_origin, np.zeros(len(outside))]
        means = means + means[:, [0]] @ sparse.csr_array(moved[None])
        mean = mean + np.r_[0, origin]
        origin = 0 * origin
        y_origin = 0 * y_origin
    targets = np.arange(1 + a, len(products))
    columns = np.delete(np.arange(len(within)), targets)
    return LevelSummary(
        data.layout,
        features,
        weight,
        data.n_rows,
        np.r_[0, origin],
        y_origin,
        absorbed=slice(1 + a + inside.start, 1 + a + inside.stop),
        others=np.r_[: 1 + a, 1 + a + outside],
        shares=shares,
        means=means[:, columns],
        y_means=dense(means[:, targets]),
        within=within[np.ix_(columns, columns)],
        within_y=within[np.ix_(columns, targets)],
        within_yy=within[targets, targets],
        squares=squares[columns],
        shift=mean,
        deviation=np.sqrt(np.r_[variance[1 : 1 + a], _level_variances(sums[:, 0], features)]),
        target_deviation=np.sqrt(variance[targets]),
    )


def _blocks(
    data: Data, features: Features, origin: np.ndarray, y_origin: np.ndarray
) -> Iterator[tuple[Block, np.ndarray]]:
    width = len(origin) - sum(features.levels) + len(features.levels) + len(y_origin)
    for rows in data.blocks(block_rows(width, BLOCK_CELLS)):
        block = Block.of(rows, features, origin)
        assert isinstance(block, Block)
        yield block, hosted(rows.Y) - y_origin


def _guess_means(data: Data, features: Features, p: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the numbers and the targets. Products about 0 would cancel the digits of an offset."""
    block, Y = next(_blocks(data, features, np.zeros(p), np.zeros(len(data.layout.targets))))
    M = np.hstack([block.numbers, Y])
    mean = M[0] + np.average(M - M[0], 0, block.weight)  # so that a constant is its own mean
    a = block.numbers.shape[1]
    return np.pad(mean[:a], (0, p - a)), mean[a:]


def _products(
    blocks: Iterator[tuple[Block, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
    """With Z = [1 | numbers | targets] and the levels' columns D: ZᵀSZ, DᵀSZ and DᵀSD."""
    totals: list[AnyMatrix] = []
    for block, Y in blocks:
        Z = np.empty((len(Y), 1 + block.numbers.shape[1] + Y.shape[1]))
        np.concatenate([np.ones((len(Y), 1)), block.numbers, Y], axis=1, out=Z)
        SZ = block.weighted(Z)
        D = block.one_hot
        parts = [Z.T @ SZ, D.T @ SZ, sparse.csr_array(D.T @ block.weighted(D))]
        totals = [total + part for total, part in zip(totals, parts)] if totals else parts
    return totals[0], totals[1], totals[2]


def _level_variances(shares: np.ndarray, features: Features) -> np.ndarray:
    """n·(1 − n), where the largest level's 1 − n is the sum of the others, so as not to cancel."""
    rest = 1 - shares
    for start, stop in itertools.pairwise(np.cumsum([0, *features.levels])):
        own = shares[start:stop]
        rest[start + own.argmax()] = np.delete(own, own.argmax()).sum()
    return shares * rest
