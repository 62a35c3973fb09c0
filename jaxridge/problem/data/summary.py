"""The summary of a set of rows: all that the objective needs of them.

    MSE(w, b) = ‖Rw − z‖² + c + (x̄·w + b − ȳ)²

R has no more rows than features, and fewer than the data. Summaries of separate rows merge.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from jaxridge.numerics.arrays import STATIC, Array, Scalar, hosted, namespace, nonzero, norms
from jaxridge.numerics.double import Double
from jaxridge.problem.data.dependence import OfFactor, Scatter, unit_scale
from jaxridge.problem.data.null import Null
from jaxridge.problem.data.rows import Layout
from jaxridge.problem.data.ulps import feature_ulps
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model

CANCELLED = 1e-7  # a Gram product finds the residual by subtraction: less than this share is lost
PLAINLY = 1e-10  # a ratio of eigenvalues that no rounding explains
SINGLE = 2.0**-23  # the rounding of float32
FEW = 32  # features, up to which a search for dependencies costs nothing worth saving
MAX_WIDE = 512  # features, up to which wide rows are worth a features × features matrix


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Summary:
    """What `summarize` returns. It merges with others, pickles, and fits with `fit_summary`."""

    weight: Scalar  # Σs
    count: int | Array  # rows with a weight above 0
    # The mean of [X | y] is origin + shift. In two parts it keeps its digits under a large offset.
    origin: Array
    shift: Array
    R: Array
    z: Array
    c: Array
    squared: bool = field(default=False, metadata=STATIC)  # came through a Gram product
    reflected: bool = field(default=False, metadata=STATIC)  # R is as `centre` left it
    layout: Layout | None = field(default=None, metadata=STATIC)
    expansion: tuple[int, int] | None = field(default=None, metadata=STATIC)  # degree, passthrough
    null: Null | None = None  # the dependencies that were proven; None if none were looked for
    unsure: bool = field(default=False, metadata=STATIC)  # the rank could not be decided
    ulps: np.ndarray | None = None  # the relative uncertainty of each input

    @property
    def deviation(self) -> Array:
        """The standard deviation of each feature."""
        return norms(self.R)

    @property
    def target_deviation(self) -> np.ndarray:
        return np.hypot(norms(self.z), np.sqrt(self.c))

    @property
    def mean(self) -> Double:
        return Double.of(self.origin) + self.shift

    @property
    def features(self) -> Features:
        assert self.layout is not None and self.expansion is not None
        degree, passthrough = self.expansion
        return self.layout.features(Model(degree=degree, passthrough=passthrough))

    def merge(self, *others: Summary) -> Summary:
        """The summary of all these summaries' rows together.

        Args:
            others: Summaries of other rows, with the same columns and degree.

        >>> import jaxridge
        >>> first = jaxridge.summarize([[0.0], [1.0]], [1.0, 3.0])
        >>> int(first.merge(jaxridge.summarize([[2.0]], [5.0])).count)
        3
        """
        for other in others:
            if (other.layout, other.expansion) != (self.layout, self.expansion):
                raise ValueError("Only summaries of the same columns and degree can be merged.")
        parts, p = [self, *others], self.R.shape[1]
        merged = stack(parts)
        ulps = np.max([part.ulps for part in parts if part.ulps is not None], axis=0)
        if not merged.in_doubt:
            return replace(merged, ulps=ulps).without_noise()
        scatter = OfFactor(
            merged.features, ulps, *merged.scatter(), hosted(merged.R), hosted(merged.z)
        )
        settled = merged.settle(scatter)
        # More rows cannot undo what the rows of one part have shown.
        known = [len(part.null.dependent) for part in parts if part.null is not None]
        most = 0 if merged._bends_unseen(ulps) else min(known, default=p)
        if settled.null is not None and len(settled.null.dependent) > most:
            return replace(merged.compress(), null=Null.empty(p), ulps=ulps, unsure=True)
        return settled

    def _bends_unseen(self, ulps: np.ndarray) -> bool:
        """Whether an input lies so far from 0 that float64 takes its powers for dependent."""
        degree, count = (
            self.features.degree,
            len(ulps) - self.features.passthrough - len(self.features.levels),
        )
        sizes, mean = self.deviation[:count], abs(self.mean.high[:count])
        varies = sizes > ulps[:count] * mean
        return degree > 1 and bool((sizes < PLAINLY ** (1 / (degree - 1)) * mean)[varies].any())

    @property
    def in_doubt(self) -> bool:
        """Wide rows that are plainly independent need no list of their many null vectors."""
        k, p = self.R.shape
        if k >= p or p <= FEW:
            return True
        if p > MAX_WIDE or k == 0:
            return False
        sizes, mean = self.deviation, abs(self.mean.high[:p])
        R = self.R / np.maximum(nonzero(sizes), mean * SINGLE / PLAINLY**0.5)
        squares = np.linalg.eigvalsh(R @ R.T)
        return not squares[0] > PLAINLY * squares[-1]

    def without_noise(self) -> Summary:
        """With 0 for each feature that varies by no more than its rounding."""
        assert self.ulps is not None
        ulps, mean = feature_ulps(self.features, self.ulps), abs(self.mean.high[: self.R.shape[1]])
        noise = self.deviation <= self.features.degree * ulps * mean
        return replace(self, R=np.where(noise, 0, self.R)) if noise.any() else self

    def scatter(self) -> tuple[Double, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The features' mean, scale, Gram matrix, products with y and sizes: see `Scatter`."""
        mean, sizes = self.mean[: self.R.shape[1]], np.asarray(self.deviation)
        scale = unit_scale(sizes, mean.high)
        R = np.asarray(self.R) / scale
        return mean, scale, R.T @ R, R.T @ self.z, sizes / scale

    def settle(self, scatter: Scatter) -> Summary:
        """With the rank decided, and with no more rows than features."""
        found, p = scatter.reveal(), self.R.shape[1]
        if found is None:
            return replace(self.compress(), null=Null.empty(p), ulps=scatter.ulps, unsure=True)
        R, z, null = found
        settled = replace(self, ulps=scatter.ulps)
        if self.squared:  # then a QR would keep no more digits than this factor has
            lost = (self.z**2).sum(axis=0) - (z**2).sum(axis=0)
            if (self.c + lost > CANCELLED * (z**2).sum(axis=0)).all():
                return settled.with_factor(R, z, self.c + lost).given(null, scatter.anchor)
        return settled.compress().given(null, scatter.anchor)

    def with_factor(self, R: np.ndarray, z: np.ndarray, c: np.ndarray) -> Summary:
        """Rows of zeros keep R square, as it is for any tall data."""
        missing = [(0, R.shape[1] - len(R)), (0, 0)]
        if len(R) < R.shape[1]:
            R, z = np.pad(R, missing), np.pad(z, missing)
        return replace(self, R=R, z=z, c=c, reflected=False)

    def given(self, null: Null, anchor: Callable[[], Double]) -> Summary:
        """With these dependencies made exact, so that later merges still find them. R is reused."""
        if len(null.dependent) == 0:
            return replace(self, null=null)
        R, shift, V = np.require(self.R, requirements="W"), np.array(self.shift), null.vectors[:-1]
        R[:, null.dependent] = 0
        R[:, null.dependent] = R @ -V
        shift[null.dependent] -= ((self.mean[: len(V)] - anchor())[:, None] * V).sum().high
        return replace(self, R=R, shift=shift, null=null)

    def compress(self) -> Summary:
        """The same MSE with a triangular R, if that is smaller."""
        xp, (k, p) = namespace(self.R), self.R.shape
        if k <= p:
            return self
        if self.z.shape[1] <= p:
            T = xp.linalg.qr(xp.hstack([self.R, self.z]), mode="r")
            R, z, rest = T[:p, :p], T[:p, p:], T[p:, p:]
        else:  # avoids a targets × targets matrix
            Q, R = xp.linalg.qr(self.R)
            z = Q.T @ self.z
            rest = self.z - Q @ z
        return replace(self, R=R, z=z, c=self.c + (rest**2).sum(axis=0), reflected=False)


def stack(parts: list[Summary]) -> Summary:
    """Total scatter is the scatter within the parts plus the scatter of their means."""
    first, p = parts[0], parts[0].R.shape[1]
    weights = np.array([part.weight for part in parts])
    means = np.array([part.origin - first.origin + part.shift for part in parts])
    between = centre(means[:, :p], means[:, p:], weights)
    shares = weights / weights.sum()
    return replace(
        first,
        weight=weights.sum(),
        count=sum(part.count for part in parts),
        shift=between.origin + between.shift,
        R=np.vstack([*(q**0.5 * part.R for q, part in zip(shares, parts)), between.R]),
        z=np.vstack([*(q**0.5 * part.z for q, part in zip(shares, parts)), between.z]),
        c=sum((q * part.c for q, part in zip(shares, parts)), np.zeros_like(first.c)),
        squared=any(part.squared for part in parts),
        reflected=False,
        null=None,
        unsure=False,
    )


def centre(F: Array, Y: Array, weight: Array | None, low: Array | None = None) -> Summary:
    """The summary of features F, uncompressed. `low` holds any digits of F beyond float64.

    Centred rows are linearly dependent. The reflection that takes √s to the first axis centres
    them and leaves n − 1 independent ones, so no later step has to discover that null direction.
    """
    xp = namespace(F, Y)
    s = xp.ones(len(F), F.dtype) if weight is None else weight
    share = s / s.sum()
    root, heaviest = xp.sqrt(share), xp.argmax(s)

    def reflect(M: Array, low: Array | None) -> tuple[Array, Array, Array]:
        origin = M[heaviest]  # a real row, so that a constant column becomes exactly 0
        moved = M - origin[None]
        if low is not None:
            moved += low - low[heaviest]
        shift = share @ moved
        rows = moved[1:]
        rows -= ((shift + root[0] * moved[0]) / (1 + root[0]))[None]
        rows *= root[1:, None]
        return origin, shift if low is None else shift + low[heaviest], rows

    (x0, dx, R), (y0, dy, z) = reflect(F, low), reflect(Y, None)
    origin, shift = xp.concatenate([x0, y0]), xp.concatenate([dx, dy])
    return Summary(s.sum(), (s > 0).sum(), origin, shift, R, z, xp.zeros_like(y0), reflected=True)


def unreflect(rows: Array, mean_row: Array, share: Array) -> np.ndarray:
    """Undo `centre`'s reflection on any columns: back to one row for each row of the data."""
    stacked = np.vstack([-mean_row, rows])
    normal = np.sqrt(share) + (np.arange(len(share)) == 0)
    along = normal @ stacked / normal[0]
    for row, part in zip(stacked, normal):  # an outer product would double the memory
        row -= part * along
    return stacked
