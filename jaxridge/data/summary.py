"""The summary of a set of rows: all that the objective needs of them.

    MSE(w, b) = ‖Rw − z‖² + c + (x̄·w + b − ȳ)²

R has no more rows than features, and fewer than the data. Summaries of separate rows merge.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import jax
import numpy as np

from jaxridge.data.rows import Layout
from jaxridge.numerics import gram
from jaxridge.numerics.arrays import STATIC, Array, namespace, nonzero, norms, on_host, solve_upper


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Summary:
    """What `summarize` returns. It merges with others, pickles, and fits with `fit_summary`."""

    weight: Array  # Σs
    count: Array  # rows with a weight above 0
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

    @property
    def deviation(self) -> Array:
        """The standard deviation of each feature."""
        return norms(self.R)

    def merge(self, *others: Summary) -> Summary:
        """The summary of all these summaries' rows together."""
        for other in others:
            if (other.layout, other.expansion) != (self.layout, self.expansion):
                raise ValueError("Only summaries of the same columns and degree can be merged.")
        parts, p = [self, *others], self.R.shape[1]
        weights = np.array([part.weight for part in parts])
        # Total scatter is the scatter within the parts plus the scatter of their means.
        means = np.array([part.origin - self.origin + part.shift for part in parts])
        between = centre(means[:, :p], means[:, p:], weights)
        shares = weights / weights.sum()
        merged = replace(
            self,
            weight=weights.sum(),
            count=sum(part.count for part in parts),
            shift=between.origin + between.shift,
            R=np.vstack([*(q**0.5 * part.R for q, part in zip(shares, parts)), between.R]),
            z=np.vstack([*(q**0.5 * part.z for q, part in zip(shares, parts)), between.z]),
            c=sum(q * part.c for q, part in zip(shares, parts)),
            squared=any(part.squared for part in parts),
            reflected=False,
        )
        return merged.compress()

    def compress(self) -> Summary:
        """The same MSE with a triangular R, if that is smaller."""
        xp, (k, p) = namespace(self.R), self.R.shape
        if k <= p:
            return self
        if self.squared and on_host(self.R) and (fast := self._through_gram()):
            return fast
        if self.z.shape[1] <= p:
            T = xp.linalg.qr(xp.hstack([self.R, self.z]), mode="r")
            R, z, rest = T[:p, :p], T[:p, p:], T[p:, p:]
        else:  # avoids a targets × targets matrix
            Q, R = xp.linalg.qr(self.R)
            z = Q.T @ self.z
            rest = self.z - Q @ z
        return replace(self, R=R, z=z, c=self.c + (rest**2).sum(axis=0), reflected=False)

    def _through_gram(self) -> Summary | None:
        R = gram.cholesky(self.R.T @ self.R)
        if R is None:
            return None
        z, c = project(R, self.R.T @ self.z, (self.z**2).sum(axis=0))
        return replace(self, R=R, z=z, c=self.c + c)


def project(R: Array, xy: Array, yy: Array) -> tuple[Array, Array]:
    """z and c from RᵀR = XᵀX, Xᵀy and yᵀy."""
    invertible = R.copy()
    np.fill_diagonal(invertible, nonzero(np.diag(R)))
    z = solve_upper(invertible, xy, transpose=True)
    return z, np.maximum(yy - (z**2).sum(axis=0), 0)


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


def unreflect(rows: Array, mean_row: Array, share: Array) -> Array:
    """Undo `centre`'s reflection on any columns: back to one row for each row of the data."""
    xp = namespace(rows)
    stacked = xp.vstack([-mean_row, rows])
    normal = xp.sqrt(share) + (xp.arange(len(share)) == 0).astype(share.dtype)
    return stacked - xp.outer(normal, normal @ stacked) / normal[0]
