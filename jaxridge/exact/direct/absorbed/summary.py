"""The rows, reduced to the means of the largest category's levels and the scatter within them.

With u for that category's terms, v for all the others, and nₖ for level k's share of the weight,

    MSE = Σₖ nₖ·(uₖ + meansₖ·v − ȳₖ)²  +  (v, −1)ᵀ·within·(v, −1).
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from jaxridge.exact.direct.absorbed.counts import AnyMatrix, NullSpace, null_space, weighted_gram
from jaxridge.numerics import gram
from jaxridge.numerics.double import Double
from jaxridge.numerics.triangular import solve_upper
from jaxridge.problem import rank
from jaxridge.problem.data import shards
from jaxridge.problem.data.blocks import Block, block_size, dense, moments
from jaxridge.problem.data.noise import input_roundoff
from jaxridge.problem.data.rows import Data, Layout, Rows
from jaxridge.problem.data.sources import sample
from jaxridge.problem.data.summary import Summary, centre
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.support import checks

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


@np.errstate(over="ignore", invalid="ignore")
def summarize_levels(data: Data, model: Model) -> LevelSummary:
    """One pass over the rows."""
    features = data.layout.features(model)
    size = block_size(next(data.chunks()).fetch(), features)
    origin, y_origin = _guess_means(next(data.blocks(size)), features)
    y_sums, yy, FY, XX, DX, DD = shards.total_of(
        data, lambda rows: moments(rows.counted(), origin, y_origin, features=features), size
    )
    weight = y_sums[-1]
    a = len(XX)
    largest = int(np.argmax(features.levels))
    start = 1 + a + sum(features.levels[:largest])
    absorbed = slice(start, start + features.levels[largest])
    others = np.delete(np.arange(1 + len(FY)), absorbed)

    # Each term's products with the targets, and with the others.
    sums, cross = np.r_[weight, FY[:, -1]], np.vstack([y_sums, FY])[:, :-1]
    left = np.column_stack([sums, np.vstack([sums[1 : 1 + a], XX, DX])])
    levels = others[1 + a :]
    right = sparse.vstack([sparse.csr_array(left[levels].T), DD[:, levels - 1 - a]])
    products = sparse.hstack([sparse.csr_array(left), right], "csr")

    shares = sums[absorbed] / weight
    y_means = cross[absorbed] / sums[absorbed, None]
    means = products[absorbed]
    means.data /= np.repeat(sums[absorbed], np.diff(means.indptr))  # a share of all is exactly 1
    if means.nnz > MIN_FILL * np.prod(means.shape):
        means = means.toarray()
    within = products[others].toarray() / weight
    squares = within.diagonal().copy()
    within -= weighted_gram(means, shares)
    within_y = (cross[others] - means.T @ cross[absorbed]) / weight
    within[0] = within[:, 0] = within_y[0] = 0
    within_yy = yy[:-1] / weight - shares @ y_means**2

    mean = sums / weight
    own = np.r_[XX.diagonal(), yy[:-1]] / weight
    variance = np.maximum(own - np.r_[mean[1 : 1 + a], y_sums[:-1] / weight] ** 2, 0)
    is_usable = (own > 1 / SQUARABLE) & (own < SQUARABLE) & (own <= MAX_OFFSET**2 * variance)
    is_constant = (own == 0) & ~np.hstack([DX, cross[1 + a :]]).any(axis=0)
    if not (is_usable | is_constant).all():
        raise NotAbsorbableError

    origin = np.r_[0, origin]
    if not model.free_intercept:
        means = means + means[:, [0]] @ sparse.csr_array(origin[None, others])
        y_means += y_origin
        mean += origin
        origin = 0 * origin
        y_origin = 0 * y_origin
    return LevelSummary(
        data.layout,
        features,
        weight,
        data.n_rows,
        origin,
        y_origin,
        absorbed,
        others,
        shares,
        means,
        y_means,
        within,
        within_y,
        within_yy,
        squares,
        shift=mean,
        deviation=np.sqrt(np.r_[variance[:a], _level_variances(mean[1 + a :], features)]),
        target_deviation=np.sqrt(variance[a:]),
    )


def _guess_means(rows: Rows, features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Of the numbers and the targets. Products about 0 would cancel the digits of an offset."""
    some = sample(rows)
    mean = centre(Block.of(some, features).numbers, some.Y, some.weight).mean.high
    numbers, targets = np.split(mean, [-rows.Y.shape[1]])
    return np.pad(numbers, (0, sum(features.levels))), targets


def _level_variances(shares: np.ndarray, features: Features) -> np.ndarray:
    """n·(1 − n), where the largest level's 1 − n is the sum of the others, so as not to cancel."""
    rest = 1 - shares
    for start, stop in itertools.pairwise(np.cumsum([0, *features.levels])):
        own = shares[start:stop]
        rest[start + own.argmax()] = np.delete(own, own.argmax()).sum()
    return shares * rest
