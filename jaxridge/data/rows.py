"""Rows of data, whether they lie in memory, on devices or in a file that is read in passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxridge.model.features import Features
from jaxridge.model.options import Model
from jaxridge.numerics.arrays import Array, on_host
from jaxridge.support import checks


class Rows(NamedTuple):
    X: Array  # (rows, inputs)
    Y: Array  # (rows, targets)
    weight: Array | None

    @property
    def n_counted(self) -> int:
        return len(self.X) if self.weight is None else int((self.weight > 0).sum())

    def take(self, index: Any) -> Rows:
        return Rows(*(None if part is None else part[index] for part in self))

    def counted(self) -> Rows:
        """Without the rows of weight 0."""
        return self if self.weight is None or self.weight.all() else self.take(self.weight > 0)

    def floats(self) -> Rows:
        return Rows(*(None if part is None else part.astype(float, copy=False) for part in self))

    def fetch(self) -> Rows:
        """As NumPy arrays."""
        if not (on_host(self.X) or self.X.is_fully_addressable or self.X.is_fully_replicated):
            raise ValueError(
                "This needs all the rows in one process, and they are spread over several. "
                'Use no batch_size, and cv="gcv" or a number of folds.'
            )
        return Rows(*(None if part is None else np.asarray(part) for part in self))

    def blocks(self, size: int) -> Iterator[Rows]:
        """In float64, a block at a time, so that X is never copied whole."""
        for start in range(0, len(self.X), size):
            yield self.take(slice(start, start + size)).floats()

    @staticmethod
    def join(parts: list[Rows]) -> Rows:
        weight = [np.ones(len(p.X)) if p.weight is None else p.weight for p in parts]
        return Rows(
            np.concatenate([p.X for p in parts]),
            np.concatenate([p.Y for p in parts]),
            None if all(p.weight is None for p in parts) else np.concatenate(weight),
        )


@dataclass(frozen=True)
class Layout:
    """What the columns are, and how results are shaped for the user."""

    inputs: tuple[str, ...]
    targets: tuple[str, ...]
    named: bool  # the inputs' names are the user's own, not x0, x1, …
    flat: bool  # y is 1-D
    markers: int = 0  # columns of 0 and 1 that mark gaps, after the numbers
    levels: tuple[tuple[str, ...], ...] = ()  # of the categories, whose codes are the last columns
    single: tuple[int, ...] = ()  # the inputs that came as float32, and were rounded as such
    encoding: object = field(default=None, compare=False)  # how a frame becomes these columns

    def features(self, model: Model) -> Features:
        return Features(
            model.degree, model.passthrough + self.markers, tuple(map(len, self.levels))
        )

    def names(self, model: Model) -> list[str]:
        """Of the features."""
        return self.features(model).names(self.inputs, self.levels)

    def shape(self, per_target: Array, axis: int = -1) -> Array:
        """Drop the axis of targets if y has none."""
        return per_target.squeeze(axis)[()] if self.flat else per_target


@dataclass(frozen=True)
class Data:
    """A data set that can be read any number of times."""

    source: Rows | Callable[[], Iterator[Rows]]
    n_rows: int  # those with a weight above 0
    layout: Layout

    @property
    def sharded(self) -> bool:
        X = self.source.X if isinstance(self.source, Rows) else None
        return not on_host(X) and len(X.sharding.device_set) > 1  # type: ignore[union-attr]

    def chunks(self) -> Iterator[Rows]:
        return iter([self.source]) if isinstance(self.source, Rows) else self.source()

    def targets(self, index: Array) -> Data:
        """The same rows with some of the targets."""
        return replace(self, source=lambda: (r._replace(Y=r.Y[:, index]) for r in self.chunks()))

    def blocks(self, size: int) -> Iterator[Rows]:
        """The rows that count, as NumPy blocks."""
        for chunk in self.chunks():
            for block in chunk.fetch().blocks(size):
                if len((block := block.counted()).X):
                    yield block

    def collect(self, purpose: str) -> Rows:
        """All the rows at once, for the few jobs that cannot work in passes."""
        if isinstance(self.source, Rows):
            return self.source.fetch()
        cells = self.n_rows * (len(self.layout.inputs) + len(self.layout.targets))
        checks.fits_in_memory(2 * cells, f"Holding every row, for {purpose},", "Use fewer rows.")
        return Rows.join(list(self.chunks()))


def block_rows(columns: int, cells: int = 2**17) -> int:
    """Rows to a block: few enough to stay in cache, and enough to keep BLAS busy."""
    return max(cells // columns, min(8 * columns, 4096, max(2**25 // columns, 1)))


def traceable(X: Array, y: Array, weight: Array | None, lam: Array) -> tuple[Rows, bool]:
    """JAX arrays of one float dtype, and whether y is 1-D. Values may be traced."""
    X, y = jnp.asarray(X), jnp.asarray(y)
    if jnp.iscomplexobj(X) or jnp.iscomplexobj(y):
        raise ValueError("Complex data not supported.")
    if X.ndim != 2 or y.ndim not in (1, 2) or len(X) != len(y) or 0 in X.shape + y.shape:
        raise ValueError(
            "X must be (rows, inputs) and y (rows,) or (rows, targets), with the same rows and "
            f"none of them empty. Their shapes are {X.shape} and {y.shape}."
        )
    floats = [a.dtype for a in (X, y) if jnp.issubdtype(a.dtype, jnp.floating)]
    wide = any(dtype.itemsize == 8 for dtype in floats or [jnp.result_type(float)])
    dtype = np.float64 if wide else np.float32
    if weight is not None:
        weight = jnp.asarray(weight, dtype)
        if weight.shape != (len(X),):
            raise ValueError(f"sample_weight must have shape ({len(X)},), not {weight.shape}.")
    if lam is not None and not checks.traced(lam):
        checks.numbers("lam", lam)
    return Rows(X.astype(dtype), y.astype(dtype).reshape(len(y), -1), weight), y.ndim == 1


def valid(rows: Rows, lam: Array) -> Array:
    """What the NumPy-facing layer would raise an error for, as a value that can be traced."""
    ok = jnp.isfinite(rows.X).all() & jnp.isfinite(rows.Y).all()
    if rows.weight is not None:
        ok &= (rows.weight >= 0).all() & (rows.weight > 0).any() & jnp.isfinite(rows.weight).all()
    return ok & (lam >= 0).all() & jnp.isfinite(lam).all()
