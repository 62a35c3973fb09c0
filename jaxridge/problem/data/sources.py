"""Where combinations of the features are measured: on the rows, or failing those, on a factor.

F is the centred features, in the units of a `Scatter`, and each column of W combines F's columns.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxridge.numerics import double
from jaxridge.numerics.arrays import EPSILON, Array, hosted, namespace, norms
from jaxridge.numerics.double import Double, power_of_two
from jaxridge.problem import rank
from jaxridge.problem.data import shards
from jaxridge.problem.data.blocks import Block, block_size, split_mean
from jaxridge.problem.data.noise import Noise, feature_uncertainty, input_uncertainty
from jaxridge.problem.data.rows import Layout, Rows, block_rows
from jaxridge.problem.model.features import Features

SAMPLE = 256  # rows that stand for all, for a guess or a spot check
FEW_ENTRIES = 2**15  # of F, up to which a pass in double-double costs little more than its calls
LONGER = 4  # times the usual block, for a pass that reads each entry only once
USUAL_SHARE = 0.25  # of `rank.tolerance`: what one QR of a small factor is seen to stay within
MARGIN = 30  # by which a length must exceed an error bound to be clear of it


class Scatter(NamedTuple):
    """The products of the centred rows, as they were first computed."""

    scale: np.ndarray  # the features' units: powers of two, so that no square underflows
    gram: Array  # FᵀF
    cross: Array  # FᵀY
    sizes: np.ndarray  # the lengths of the columns that were multiplied, which set the rounding

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(abs(hosted(self.gram.diagonal())))

    @staticmethod
    def units(sizes: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return power_of_two(np.where(sizes > 0, sizes, abs(mean)))


class Products(NamedTuple):
    """Of the combinations G = F·W."""

    FG: np.ndarray
    GG: np.ndarray
    GY: np.ndarray


@dataclass(frozen=True)
class Source(ABC):
    scatter: Scatter
    features: Features
    mean: Double  # of the features, in their own units
    uncertainty: np.ndarray  # of each input

    @cached_property
    def noise(self) -> Noise:
        mean = self.mean.high / self.scatter.scale
        return Noise(self.features, self.uncertainty, self.scatter.gram, mean)

    @abstractmethod
    def is_constant(self, W: np.ndarray) -> np.ndarray:
        """Which combinations are constant as float64 evaluates them, or a factor as it rounds."""

    @abstractmethod
    def products(self, W: Double, precisely: bool) -> Products:
        """With G formed in float64, or `precisely`, in double-double."""

    @abstractmethod
    def rounding(self, W: np.ndarray, precisely: bool) -> np.ndarray:
        """A bound on the length of the error in each column of G."""

    @property
    @abstractmethod
    def point(self) -> Double:
        """Values of the features that satisfy every dependency."""

    @property
    @abstractmethod
    def is_small(self) -> bool:
        """Whether precise products cost too little to try others first."""

    def values(self, W: np.ndarray) -> np.ndarray:
        """Of the uncentred combinations, at the `point`."""
        return (self.point[:, None] * (W / self.scatter.scale[:, None])).sum().high

    @property
    def perturbation(self) -> np.ndarray:
        """How far the rule for rank has moved each column already."""
        return np.zeros(len(self.scatter.scale))

    def examined(self) -> Source:
        """With all that a further pass can tell of the inputs' uncertainty."""
        return self

    def holds_row_by_row(self, W: np.ndarray, error: np.ndarray) -> bool:
        """Whether the combinations are constant up to each row's own rounding, as far as is known.

        In a norm, the rounding of one huge row can hide all that the others tell apart.
        """
        return True


@dataclass(frozen=True)
class FactorSource(Source):
    """Merged summaries have no rows to read again. Their factors are rows of the same scatter."""

    R: Array
    z: Array
    earlier: np.ndarray | None  # the summaries' perturbation, in the features' own units

    @property
    def perturbation(self) -> np.ndarray:
        return super().perturbation if self.earlier is None else self.earlier / self.scatter.scale

    def is_constant(self, W: np.ndarray) -> np.ndarray:
        return norms(self._times(W)) <= self.rounding(W, False)

    def products(self, W: Double, precisely: bool) -> Products:
        G = self._times(W.high)
        FG = hosted(self.R).T @ G / self.scatter.scale[:, None]
        return Products(FG, G.T @ G, G.T @ hosted(self.z))

    def rounding(self, W: np.ndarray, precisely: bool) -> np.ndarray:
        # Each merge makes the dependencies exact again, so only the last QR's rounding counts.
        errors = USUAL_SHARE * rank.tolerance(self.R) * self.scatter.sizes + self.perturbation
        return norms(errors[:, None] * W)

    @property
    def point(self) -> Double:
        return self.mean

    @property
    def is_small(self) -> bool:
        return True

    def _times(self, W: np.ndarray) -> np.ndarray:
        return hosted(self.R) @ (W / self.scatter.scale[:, None])


@dataclass(frozen=True)
class RowSource(Source):
    """Each measurement is a pass over the rows."""

    rows: Rows
    layout: Layout
    y_mean: np.ndarray

    def is_constant(self, W: np.ndarray) -> np.ndarray:
        V = W / self.scatter.scale[:, None]
        origin = self.point.high * (self._centring[0] != 0)
        first = Block.of(self._sample.take(slice(1)), self.features, origin).times(V)

        def misses(block: Rows) -> list[np.ndarray]:
            G = Block.of(block, self.features, origin).times(V)
            counts = np.ones(len(G)) if block.weight is None else 1.0 * (block.weight > 0)
            return [hosted(counts @ namespace(G).abs(G - first))]

        size = min(LONGER * block_size(self.rows, self.features), block_rows(W.shape[1]))
        return shards.total(misses, self.rows, size)[0] == 0

    def products(self, W: Double, precisely: bool) -> Products:
        scale = self.scatter.scale
        origin = self._centring[0]
        used = np.asarray(W.high.any(axis=1))

        def combine(rows: Rows, block: Block) -> Double | np.ndarray:
            if not precisely:
                return hosted(block.times(W.high / scale[:, None]))
            F = self.features.expand_exactly(rows.X)[:, used] - origin[used]
            return F.scaled(1 / scale[used]) @ W[used]

        # G is taken about its value in the heaviest row, or its mean would cancel its digits.
        some = self._sample
        guess = Double.of(combine(some, Block.of(some, self.features, origin)))
        guess = guess[[0 if some.weight is None else int(some.weight.argmax())]]

        def terms(rows: Rows) -> list[np.ndarray]:
            block = Block.of(rows, self.features, origin)
            G = combine(rows, block)
            G = (G - guess).high if isinstance(G, Double) else G - guess.high
            G = np.hstack([G, np.ones((len(G), 1))])  # the ones give the sums that centre them
            SG = hosted(block.weighted(G))
            return [hosted(block.cross(G)), G.T @ SG, SG.T @ (hosted(rows.Y) - self.y_mean)]

        size = min(block_size(self._host, self.features), block_rows(len(origin)))
        sums = shards.total(terms, self._host, size)
        FG, GG, GY = (each / sums[1][-1, -1] for each in sums)
        mean = GG[-1, :-1]
        return Products(
            (FG[:, :-1] - np.outer(FG[:, -1], mean)) / scale[:, None],
            GG[:-1, :-1] - np.outer(mean, mean),
            GY[:-1] - np.outer(mean, GY[-1]),
        )

    def rounding(self, W: np.ndarray, precisely: bool) -> np.ndarray:
        if precisely:
            return MARGIN * double.EPSILON * self.noise.magnitudes @ abs(W)
        # Monomials are rounded before they are centred.
        sizes = self.noise.magnitudes
        if self.features.linear:
            sizes = np.hypot(self.scatter.deviation, self._centring[1] / self.scatter.scale)
        return EPSILON * sizes @ abs(W)

    @cached_property
    def point(self) -> Double:
        """A row near the mean. The mean itself has the rounding of a long sum."""
        F = Block.of(self._sample, self.features).numbers
        away = np.abs(F - self.mean.high[: F.shape[1]]) / self.scatter.scale[: F.shape[1]]
        return self.features.expand_exactly(self._sample.X[[away.sum(axis=1).argmin()]])[0]

    @property
    def is_small(self) -> bool:
        return self.rows.n_rows * len(self.scatter.scale) <= FEW_ENTRIES

    def examined(self) -> RowSource:
        found = input_uncertainty(self._host, self.layout, self.uncertainty > 0)
        return replace(self, uncertainty=np.minimum(found, self.uncertainty))

    def holds_row_by_row(self, W: np.ndarray, error: np.ndarray) -> bool:
        F = self.features.expand(self._sample.X) / self.scatter.scale
        relative = np.maximum(feature_uncertainty(self.features, self.uncertainty), EPSILON)
        allowed = abs(F) @ (MARGIN * relative[:, None] * abs(W) + error)
        # Differences of rows remove the constant. The median covers rows whose values are near 0.
        allowed = allowed[1:] + allowed[:-1] + MARGIN * np.median(allowed, axis=0)
        return bool((abs(np.diff(F @ W, axis=0)) <= allowed).all())

    @cached_property
    def _centring(self) -> tuple[np.ndarray, np.ndarray]:
        return split_mean(self.mean, self.scatter.deviation * self.scatter.scale, self.features)

    @cached_property
    def _host(self) -> Rows:
        return self.rows.fetch()

    @cached_property
    def _sample(self) -> Rows:
        return sample(self.rows).fetch()


def sample(rows: Rows) -> Rows:
    """Some rows that count, with the heaviest among them. A stride could match a period in them."""
    count = rows.n_counted
    index = np.sort(np.random.default_rng(0).choice(count, min(SAMPLE, count), replace=False))
    if rows.weight is not None:
        index = hosted(namespace(rows.weight).flatnonzero(rows.weight)[index])
        index = np.union1d(index, int(rows.weight.argmax()))
    return rows.take(index).floats()
