"""The summary of a set of rows: all that the objective needs of them.

    MSE(w, b) = ‖Rw − z‖² + c + (x̄·w + b − ȳ)²

R has no more rows than features, and fewer than the data. Summaries of separate rows merge.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import jax
import numpy as np

from jaxridge.numerics.arrays import (
    STATIC,
    Array,
    Scalar,
    cached_on_host,
    fetched,
    hosted,
    namespace,
    nonzero,
    norms,
    on_host,
)
from jaxridge.numerics.double import Double
from jaxridge.numerics.placement import kernel
from jaxridge.numerics.triangular import triangle
from jaxridge.problem import rank
from jaxridge.problem.data import dependencies
from jaxridge.problem.data.dependencies import Factored
from jaxridge.problem.data.noise import FLOAT64, feature_uncertainty
from jaxridge.problem.data.null import Null
from jaxridge.problem.data.rows import Layout
from jaxridge.problem.data.sources import MARGIN, FactorSource, Scatter, Source
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model

CANCELLED = 1e-7  # a Gram product finds the residual by subtraction: less than this share is lost
HOST_CELLS = 2**18  # up to which NumPy is done with a summary before a device has compiled
FEW_FEATURES = 32  # up to which listing the null vectors of wide rows costs nothing worth saving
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
    uncertainty: np.ndarray | None = None  # of each input, as `rank.uncertainty` gives it
    # What the rule for rank found:
    null: Null | None = None  # None for wide rows whose many null vectors are not listed
    noise: Array | None = None  # how far each feature may be from the one that R stands for

    @cached_on_host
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

    def settled(self) -> Summary:
        """On the host, but for a factor and targets that are large enough to repay a device."""
        if on_host(self.z):
            return self
        if self.R.size + self.z.size <= HOST_CELLS:
            return jax.device_get(self)
        return replace(jax.device_get(replace(self, R=None, z=None)), R=self.R, z=self.z)  # type: ignore[arg-type]

    def hosted(self) -> Summary:
        return self if on_host(self.z) else jax.device_get(self)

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
        parts = [self, *others]
        uncertainty = np.max([hosted(part.uncertainty) for part in parts], axis=0)
        merged = replace(stack(parts), uncertainty=uncertainty)
        if not merged.needs_null_vectors:
            return merged.as_wide()
        mean = merged.mean[: self.R.shape[1]]
        source = FactorSource(
            merged.products(),
            merged.features,
            mean,
            uncertainty,
            merged.R,
            merged.z,
            hosted(merged.noise),
        )
        found = dependencies.factor_with_null_space(source)
        # More rows cannot undo the independence that the rows of one part have shown.
        nulls = [part.null for part in parts if part.null]
        most = min((len(null.dependent) * null.certain for null in nulls), default=np.inf)
        if found and len(found.null.dependent) > (most if merged._resolves_powers() else 0):
            found = None
        return merged.with_rank(found, source)

    def _resolves_powers(self) -> bool:
        """Whether a factor tells the highest power of each input from the lower ones.

        Far from 0, the part of xᵈ that they leave is about (deviation / mean)ᵈ⁻¹ of its length.
        """
        uncertainty = hosted(self.uncertainty)
        count = len(uncertainty) - self.features.passthrough - len(self.features.levels)
        ratio = np.minimum(self.deviation[:count] / nonzero(abs(self.mean.high[:count])), 1)
        varies = ratio > uncertainty[:count]
        floor = MARGIN**2 * rank.tolerance(self.R)
        return bool((ratio[varies] ** (self.features.degree - 1) > floor).all())

    @property
    def needs_null_vectors(self) -> bool:
        """Wide rows that are independent, or that are very wide, are solved in their own span."""
        k, p = self.R.shape
        if k >= p or p <= FEW_FEATURES:
            return True
        return (
            k > 0
            and p <= MAX_WIDE
            and not rank.reveal(hosted(self.R), self._column_noise()).independent.all()
        )

    def as_wide(self) -> Summary:
        """With no list of null vectors, and with 0 for each feature that is constant.

        Rows that are too wide to be tested may hide a dependency, so there the rounding of the
        inputs counts as an error.
        """
        constant = self.deviation <= self._column_noise()
        untested = self.features.linear and self.R.shape[1] > MAX_WIDE
        noise = self._column_noise(FLOAT64) if untested else None
        return replace(
            self,
            R=namespace(self.R).where(constant, 0, self.R) if constant.any() else self.R,
            noise=_larger(self.noise, noise),
        )

    def _column_noise(self, most: float = np.inf) -> np.ndarray:
        relative = feature_uncertainty(self.features, np.minimum(hosted(self.uncertainty), most))
        return relative * np.hypot(self.deviation, self.mean.high[: len(relative)])

    def products(self) -> Scatter:
        """From the factor."""
        sizes = hosted(self.deviation)
        scale = Scatter.units(sizes, self.mean.high[: len(sizes)])
        R = self.R / scale
        return Scatter(scale, R.T @ R, R.T @ self.z, sizes / scale)

    def with_rank(self, found: Factored | None, source: Source) -> Summary:
        """With no more rows than features, and the dependencies that were `found` made exact.

        Later merges then still find them, however often the factor is rounded.
        """
        p = self.R.shape[1]
        if found and self._drops_a_measurement(found, source):
            # The values then count as given, but their rank stays in doubt.
            given = replace(source, uncertainty=np.minimum(source.uncertainty, FLOAT64))
            found = dependencies.factor_with_null_space(given)
            found = found and found._replace(null=found.null._replace(certain=False))
        if found is None or len(found.R) >= self.count:  # more than centred rows can have
            return replace(self.compress().hosted(), null=Null.empty(p + 1, certain=False))
        explained = hosted((found.z**2).sum(axis=0))
        c = self.c + hosted((self.z**2).sum(axis=0)) - explained
        # After a Gram product, QR would keep no more digits than the Cholesky factor has.
        if self.squared and (len(self.R) == 0 or (c > CANCELLED * explained).all()):
            R, z = (_with_rows(part, p) for part in (found.R, found.z))
            factor = replace(self, R=R, z=z, c=np.maximum(c, 0), reflected=False)
        else:
            factor = self.compress()
        factor = replace(factor, null=found.null, noise=_larger(self.noise, found.noise))
        V = found.null.vectors[:-1]
        if V.size == 0:
            return factor
        R = np.require(factor.R, requirements="W")
        R[:, found.null.dependent] = 0
        R[:, found.null.dependent] = R @ -V
        shift = np.array(self.shift)
        shift[found.null.dependent] -= ((self.mean[:p] - source.point)[:, None] * V).sum().high
        return replace(factor, R=R, z=hosted(factor.z), shift=shift)

    def _drops_a_measurement(self, found: Factored, source: Source) -> bool:
        """What float64 rounds away is none, but timestamps in float32 may be."""
        if found.dropped is None or source.uncertainty.max() <= FLOAT64:
            return False
        total = self.target_deviation**2
        left = total - (found.z**2).sum(axis=0)
        spare = self.count - len(found.R) - 2
        return bool(rank.is_measurement(*found.dropped, total, left, spare).any())

    def compress(self) -> Summary:
        """The same MSE with a triangular R, if that is smaller."""
        if len(self.R) <= self.R.shape[1]:
            return self
        R, z, c = triangle(self.R, self.z)
        return replace(self, R=R, z=z, c=self.c + fetched(c), reflected=False)


def _larger(*noises: Array | None) -> np.ndarray | None:
    given = [noise for noise in noises if noise is not None]
    return np.max(given, axis=0) if given else None


def _with_rows(matrix: Array, count: int) -> Array:
    """Rows of zeros keep R square, as it is for any tall data."""
    return np.pad(matrix, [(0, count - len(matrix)), (0, 0)]) if len(matrix) < count else matrix


def stack(parts: list[Summary]) -> Summary:
    """Total scatter is the scatter within the parts plus the scatter of their means."""
    first = parts[0]
    p = first.R.shape[1]
    xp = namespace(*(part.z for part in parts))
    weights = np.array([part.weight for part in parts])
    means = np.array([part.origin - first.origin + part.shift for part in parts])
    between = centre(means[:, :p], means[:, p:], weights)
    shares = weights / weights.sum()
    return replace(
        first,
        weight=weights.sum(),
        count=sum(part.count for part in parts),
        shift=between.origin + between.shift,
        R=xp.vstack([*(q**0.5 * part.R for q, part in zip(shares, parts)), between.R]),
        z=xp.vstack([*(q**0.5 * part.z for q, part in zip(shares, parts)), between.z]),
        c=sum((q * part.c for q, part in zip(shares, parts)), np.zeros_like(first.c)),
        squared=any(part.squared for part in parts),
        reflected=False,
        null=None,
        noise=_larger(
            *(None if part.noise is None else q**0.5 * part.noise for q, part in zip(shares, parts))
        ),
    )


@kernel
def centre(F: Array, Y: Array, weight: Array | None, low: Array | None = None) -> Summary:
    """The summary of features F, uncompressed. `low` holds any digits of F beyond float64.

    Centred rows are linearly dependent. The reflection that takes √s to the first axis centres
    them and leaves n − 1 independent ones, so no later step has to discover that null direction.
    """
    xp = namespace(F, Y)
    s = xp.ones(len(F), F.dtype) if weight is None else weight
    share = s / s.sum()
    root = xp.sqrt(share)
    heaviest = xp.argmax(s)

    def reflect(M: Array, low: Array | None) -> tuple[Array, Array, Array]:
        origin = M[heaviest]  # a real row, so that a constant column becomes exactly 0
        moved = M - origin[None]
        if low is not None:
            moved += low - low[heaviest]
        shift = share @ moved
        moved -= shift[None]
        rest = share @ moved  # the rounding of that long sum, which would hide a dependency
        shift += rest
        rows = moved[1:]
        rows -= ((rest + root[0] * moved[0]) / (1 + root[0]))[None]
        rows *= root[1:, None]
        return origin, shift if low is None else shift + low[heaviest], rows

    x0, dx, R = reflect(F, low)
    y0, dy, z = reflect(Y, None)
    origin = xp.concatenate([x0, y0])
    shift = xp.concatenate([dx, dy])
    return Summary(s.sum(), (s > 0).sum(), origin, shift, R, z, xp.zeros_like(y0), reflected=True)


def unreflect(rows: Array, mean_row: Array, share: Array) -> np.ndarray:
    """Undo `centre`'s reflection on any columns: back to one row for each row of the data."""
    stacked = np.vstack([-mean_row, rows])
    normal = np.sqrt(share) + (np.arange(len(share)) == 0)
    along = normal @ stacked / normal[0]
    for row, part in zip(stacked, normal):  # an outer product would double the memory
        row -= part * along
    return stacked
