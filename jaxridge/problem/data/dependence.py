"""The one rule for rank: features that are dependent up to the rounding of the inputs, are.

numerics/rank.py asks the questions, and the rows or a factor of them answer here.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from jaxridge.numerics import double
from jaxridge.numerics.arrays import EPSILON, hosted, norms, rank_tolerance
from jaxridge.numerics.double import Double, power_of_two
from jaxridge.numerics.rank import CLEAR, Revealed, reveal
from jaxridge.problem.data import shards
from jaxridge.problem.data.blocks import Block, SparseBlock, block_size
from jaxridge.problem.data.null import Null
from jaxridge.problem.data.rows import Rows, block_rows
from jaxridge.problem.data.ulps import OFFSET, feature_ulps, with_whole
from jaxridge.problem.model.features import Features

SHORT_BITS = 16  # a coefficient that people wrote has few bits, and a Gram matrix gives it more
NEGLIGIBLE = 1e-8  # of a combination's length: less than a Gram matrix can see
LONGER = 4  # times the usual block, for a pass that reads each entry only once
SAMPLE = 256  # rows that stand for all, for a guess or a spot check


@dataclass
class Scatter:
    """Centred features, of which `numerics.rank` asks its questions, in units of `scale`."""

    features: Features
    ulps: np.ndarray  # the relative uncertainty of each input
    mean: Double
    scale: np.ndarray  # powers of two, so that nothing underflows and nothing is rounded
    gram: np.ndarray
    cross: np.ndarray
    sizes: np.ndarray  # of the columns, as they were multiplied
    evenness: float = field(default=1.0, kw_only=True)

    def reveal(self) -> tuple[np.ndarray, np.ndarray, Null] | None:
        """R, z and the null vectors, in the features' own units."""
        blur = self.features.degree * self.evenness * self._feature_ulps * self._lengths
        found = reveal(self.gram, self.cross, self.sizes, blur, self)
        return found and (np.multiply(found.R, self.scale, out=found.R), found.z, self._null(found))

    def noise(self, W: np.ndarray) -> np.ndarray:
        """Rounding x moves a monomial by its power of x. The moves cancel as the monomials do."""
        if self.features.degree == 1:
            return self.evenness * self._feature_ulps * self._lengths @ abs(W)
        noise, mean = NEGLIGIBLE * self._feature_ulps * self._lengths @ abs(W), self._mean
        for k, (used, powers) in self._powers.items():
            move = powers[:, None] * W[used]
            squares = abs(np.einsum("ij,ij->j", move, self.gram[np.ix_(used, used)] @ move))
            noise += self.ulps[k] * np.sqrt(squares + (mean[used] @ move) ** 2)
        return self.evenness * noise

    def rounding(self, W: np.ndarray, exactly: bool) -> np.ndarray:
        if exactly:
            return CLEAR * double.EPSILON * self._lengths @ abs(W)
        # Monomials are rounded before they are centred.
        return EPSILON * (self.sizes if self.features.degree == 1 else self._lengths) @ abs(W)

    def vanishing(self, W: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        short = _short(W)
        short[(abs(W) * self.sizes[:, None] <= NEGLIGIBLE * (self.sizes @ abs(W))) & (W != 1)] = 0
        return short, self.constant(short) if W.size else np.zeros(0, bool)

    def constant(self, W: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def moments(self, W: Double, exactly: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        raise NotImplementedError

    def anchor(self) -> Double:
        """A point that satisfies every dependence, free of the rounding of a long sum."""
        return self.mean

    def _null(self, found: Revealed) -> Null:
        if not found.dependent.size:
            return Null.empty(len(self.scale))
        ratio = self.scale[found.dependent] / self.scale[:, None]
        V, doubt, mean = found.null * ratio, found.doubt * ratio, abs(self.mean.high)
        level = (self.anchor()[:, None] * V).sum().high
        noise = (
            self.features.degree * self._feature_ulps * self._lengths + CLEAR * EPSILON * self.sizes
        )
        slack = mean @ doubt + noise * self.scale @ abs(V)
        level = np.where(abs(level) > slack, level, 0)
        plain = ~doubt.any(axis=0) & (abs(level - _short(level)) <= slack)
        plain &= slack < NEGLIGIBLE * abs(level)
        level, slack = np.where(plain, _short(level), level), np.where(plain, 0, slack)
        return Null(
            np.vstack([V, -level]), found.dependent, np.vstack([doubt, slack * (level != 0)])
        )

    @cached_property
    def _mean(self) -> np.ndarray:
        return self.mean.high / self.scale

    @cached_property
    def _lengths(self) -> np.ndarray:
        return np.hypot(np.sqrt(abs(np.diag(self.gram))), self._mean)

    @property
    def _feature_ulps(self) -> np.ndarray:
        return feature_ulps(self.features, self.ulps)

    @cached_property
    def _powers(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """For each input, the features that hold it, and to what power."""
        held = defaultdict(list)
        for j, inputs in enumerate(self.features.made_of(len(self.ulps))):
            for k, power in Counter(inputs).items():
                held[k].append((j, power))
        return {k: (np.array(pairs)[:, 0], np.array(pairs)[:, 1]) for k, pairs in held.items()}


@dataclass
class OfFactor(Scatter):
    """With no rows to look back at, a factor stands for them, and its rounding counts as noise."""

    R: np.ndarray
    z: np.ndarray

    def noise(self, W: np.ndarray) -> np.ndarray:
        return super().noise(W) + self._tolerance(W)

    def rounding(self, W: np.ndarray, exactly: bool) -> np.ndarray:
        return EPSILON * self.sizes @ abs(W)

    def constant(self, W: np.ndarray) -> np.ndarray:
        return norms(self.R @ (W / self.scale[:, None])) <= self._tolerance(W)

    def moments(self, W: Double, exactly: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        G = self.R @ (W.high / self.scale[:, None])
        return self.R.T @ G / self.scale[:, None], G.T @ G, G.T @ self.z

    def _tolerance(self, W: np.ndarray) -> np.ndarray:
        return rank_tolerance(self.R) / 4 * norms(self.sizes[:, None] * W)


@dataclass
class OfRows(Scatter):
    """Each question is a pass over the rows."""

    rows: Rows
    y_mean: np.ndarray
    _looked: bool = False

    def reveal(self) -> tuple[np.ndarray, np.ndarray, Null] | None:
        found = super().reveal()
        return found if found is None or self._holds_row_by_row(found[2]) else None

    def noise(self, W: np.ndarray) -> np.ndarray:
        if not self._looked:  # only now is it worth a pass
            self.ulps = with_whole(self.ulps, self._host, np.flatnonzero(self.ulps))
            self._looked = True
        return super().noise(W)

    def constant(self, W: np.ndarray) -> np.ndarray:
        V = W / self.scale[:, None]
        if self._sums_of_levels(V):
            return np.ones(V.shape[1], bool)
        origin = self._without_levels(self.anchor().high)
        origin *= abs(origin) > OFFSET * self.sizes * self.scale  # spare the copy if it is idle
        first = Block.of(self._sample.take(slice(1)), self.features, origin).times(V)

        def misses(block: Rows) -> list[np.ndarray]:
            G = Block.of(block.counted(), self.features, origin).times(V)
            return [np.ones(len(G)) @ np.abs(G - first)]

        size = min(LONGER * block_size(self._host, self.features), block_rows(W.shape[1]))
        return shards.total(misses, self._host, size)[0] == 0

    def _sums_of_levels(self, V: np.ndarray) -> bool:
        """Whether V only adds up whole categories, in which every row has a level."""
        edges = len(V) - np.cumsum([0, *self.features.levels[::-1]])[::-1]
        spans = [slice(*pair) for pair in itertools.pairwise(edges) if V[slice(*pair)].any()]
        whole = (self.mean.high[span].sum() > 1 - 0.5 / self.rows.n_rows for span in spans)
        level = all((V[span] == V[span.start]).all() for span in spans)
        return self.rows.weight is None and not V[: edges[0]].any() and level and all(whole)

    def anchor(self) -> Double:
        F = Block.of(self._sample, self.features).numbers
        away = np.abs(F - self.mean.high[: F.shape[1]]) / self.scale[: F.shape[1]]
        return self.features.expand_exactly(self._sample.X[[away.sum(axis=1).argmin()]])[0]

    def _without_levels(self, point: np.ndarray) -> np.ndarray:
        return point * (np.arange(len(point)) < len(point) - sum(self.features.levels))

    def moments(self, W: Double, exactly: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        origin = self._without_levels(self.mean.high)
        V, used = W.scaled(1 / self.scale[:, None]), np.asarray(W.high.any(axis=1))

        def residuals(rows: Rows, block: Block | SparseBlock) -> Double | np.ndarray:
            if not exactly:
                return hosted(block.times(V.high))
            F = self.features.expand_exactly(rows.X)[:, used] - origin[used]
            return F.scaled(1 / self.scale[used]) @ W[used]

        # G is taken about a guess at its mean, which would otherwise cancel its digits.
        some = self._sample
        guess = Double.of(residuals(some, Block.of(some, self.features, origin)))
        guess = guess[[0 if some.weight is None else int(some.weight.argmax())]]

        def terms(rows: Rows) -> list[np.ndarray]:
            block = Block.of(rows, self.features, origin)
            G = residuals(rows, block)
            G = (G - guess).high if isinstance(G, Double) else G - guess.high
            G = np.hstack([G, np.ones((len(G), 1))])
            SG = hosted(block.weighted(G))
            return [hosted(block.cross(G)), G.T @ SG, SG.T @ (hosted(rows.Y) - self.y_mean)]

        size = block_size(self._host, self.features)
        FG, GG, GY = shards.total(terms, self._host, min(size, block_rows(len(origin))))
        FG, GG, GY = (M / GG[-1, -1] for M in (FG, GG, GY))
        mean = GG[-1, :-1]
        return (
            (FG[:, :-1] - np.outer(FG[:, -1], mean)) / self.scale[:, None],
            GG[:-1, :-1] - np.outer(mean, mean),
            GY[:-1] - np.outer(mean, GY[-1]),
        )

    def _holds_row_by_row(self, null: Null) -> bool:
        """The rounding of one huge row can hide, in a norm, all that the other rows tell apart."""
        doubt = null.doubt[:-1]
        if not doubt.any():
            return True
        V, F = null.vectors[:-1], self.features.expand(self._sample.X)
        ulps = self.features.degree * np.maximum(self._feature_ulps, EPSILON)[:, None]
        G, slack = F @ V, abs(F) @ (CLEAR * ulps * abs(V) + doubt)
        typical = np.median(slack, axis=0)
        return bool((abs(np.diff(G, axis=0)) <= slack[1:] + slack[:-1] + CLEAR * typical).all())

    @cached_property
    def _host(self) -> Rows:
        return self.rows.fetch()

    @cached_property
    def _sample(self) -> Rows:
        return sample(self.rows)


def _short(values: np.ndarray) -> np.ndarray:
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.round(fraction * 2**SHORT_BITS), exponent - SHORT_BITS)


def sample(rows: Rows) -> Rows:
    """Some rows that count, from all over, with the heaviest among them."""
    index = np.arange(0, rows.n_rows, max(rows.n_rows // SAMPLE, 1))
    if rows.weight is not None:
        index = np.union1d(index, int(rows.weight.argmax()))
    return rows.take(index).floats().fetch().counted()


def unit_scale(sizes: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return power_of_two(np.where(sizes > 0, sizes, abs(mean)))
