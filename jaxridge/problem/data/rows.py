"""Rows of data, whether they lie in memory, on devices or in a file that is read in passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from scipy import sparse

from jaxridge.numerics import placement
from jaxridge.numerics.arrays import Array, Either, Scalar, namespace, on_device, on_host, unshared
from jaxridge.problem.model.encoding import Encoded, Encoding
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.support import checks, labels

DEVICE_CELLS = 2**26
TRAVELLING = 1 / 8  # of a device's free memory, for rows that are copied to it


class Rows(NamedTuple):
    X: Array | sparse.csr_array  # (rows, inputs). Sparse is `canonical`. A table's is `Encoded`
    Y: Array  # (rows, targets)
    weight: Array | None

    @property
    def n_rows(self) -> int:
        return len(self.Y)

    @property
    def n_counted(self) -> int:
        return self.n_rows if self.weight is None else int((self.weight > 0).sum())

    @property
    def is_counted(self) -> np.ndarray:
        """For each row, whether its weight is above 0."""
        return np.ones(self.n_rows, bool) if self.weight is None else np.asarray(self.weight) > 0

    def take(self, index: slice | Array) -> Rows:
        weight = None if self.weight is None else self.weight[index]
        return Rows(self.X[index], self.Y[index], weight)

    def counted(self) -> Rows:
        """Without the rows of weight 0."""
        return self if self.weight is None or self.weight.all() else self.take(self.weight > 0)

    def floats(self, *, dense: bool = True) -> Rows:
        """In float64."""
        X = self.X.toarray() if dense and isinstance(self.X, sparse.csr_array) else self.X
        X = np.asarray(X) if isinstance(X, Encoded) else X
        weight = None if self.weight is None else self.weight.astype(float, copy=False)
        return Rows(X.astype(float, copy=False), self.Y.astype(float, copy=False), weight)

    def fetch(self) -> Rows:
        """On the host."""
        X = self.X
        if isinstance(X, jax.Array) and not (X.is_fully_addressable or X.is_fully_replicated):
            raise ValueError(
                "This needs all the rows in one process, and they are spread over several. "
                'Use no batch_size, and cv="gcv" or a number of folds.'
            )
        weight = None if self.weight is None else np.asarray(self.weight)
        return Rows(X if on_host(X) else np.asarray(X), np.asarray(self.Y), weight)

    def block_size(self, columns: int) -> int:
        """The host wants blocks that stay in cache, and a device few, large ones."""
        if on_host(self.X):
            return block_rows(columns)
        return block_rows(columns + self.Y.shape[1], DEVICE_CELLS)

    def blocks(self, size: int, *, dense: bool = True) -> Iterator[Rows]:
        """In float64, a block at a time, so that X is never copied whole."""
        for start in range(0, self.n_rows, size):
            yield self.take(slice(start, start + size)).floats(dense=dense)

    @staticmethod
    def join(parts: list[Rows]) -> Rows:
        weight = [np.ones(p.n_rows) if p.weight is None else p.weight for p in parts]
        stack = sparse.vstack if sparse.issparse(parts[0].X) else np.concatenate
        return Rows(
            stack([p.X for p in parts]),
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
    markers: int = 0  # columns of 0 and 1 that mark missing values, after the numbers
    levels: tuple[tuple[str, ...], ...] = ()  # of the categories, whose codes are the last columns
    # Of the dtype that each number came in. It is empty if all came as float64.
    roundoff: tuple[float, ...] = field(default=(), compare=False)
    encoding: Encoding = field(default=Encoding(()), compare=False)  # from a table to the inputs

    @staticmethod
    def of(
        encoding: Encoding,
        targets: tuple[str, ...],
        *,
        named: bool,
        flat: bool,
        roundoff: tuple[float, ...] = (),
    ) -> Layout:
        return Layout(
            encoding.inputs,
            targets,
            named,
            flat,
            markers=len(encoding.marked),
            levels=encoding.levels,
            roundoff=roundoff,
            encoding=encoding,
        )

    def features(self, model: Model) -> Features:
        return Features(
            model.degree, model.passthrough + self.markers, tuple(map(len, self.levels))
        )

    def names(self, model: Model) -> list[str]:
        """Of the features."""
        return self.features(model).names(self.inputs, self.levels)

    def shape(self, per_target: Either, axis: int = -1) -> Either:
        """Drop the axis of targets if y has none."""
        return per_target.squeeze(axis)[()] if self.flat else per_target


@dataclass(frozen=True)
class Data:
    """A data set that can be read any number of times."""

    source: Rows | Callable[[], Iterator[Rows]]
    n_rows: int  # those with a weight above 0
    layout: Layout
    device: jax.Device | None = field(default=None, kw_only=True)  # None is NumPy, on the host

    @property
    def sharded(self) -> bool:
        X = self.source.X if isinstance(self.source, Rows) else None
        return isinstance(X, jax.Array) and len(X.sharding.device_set) > 1

    @property
    def sparse(self) -> bool:
        return isinstance(self.source, Rows) and sparse.issparse(self.source.X)

    @property
    def weight(self) -> float:
        """Σs."""
        with jax.enable_x64(True):
            return float(
                sum(r.n_rows if r.weight is None else r.weight.sum() for r in self.chunks())
            )

    def chunks(self) -> Iterator[Rows]:
        return iter([self.source]) if isinstance(self.source, Rows) else self.source()

    def placed(self) -> Iterator[Rows]:
        """The chunks, where they are worked on. Rows that travel take a part of its memory."""
        if self.device is None:
            yield from self.chunks()
            return
        for rows in self.chunks():
            size = rows.n_rows
            if on_host(rows.X):
                width = rows.X.shape[1] + rows.Y.shape[1]
                size = int(min(size, TRAVELLING * placement.memory(self.device) / (8 * width)))
            for start in range(0, rows.n_rows, size):
                part = rows if size == rows.n_rows else rows.take(slice(start, start + size))
                yield jax.device_put(part, self.device)

    def where_they_lie(self, purpose: str) -> Rows:
        """`collect`, but rows on a device stay there."""
        return (
            self.source if self.device and isinstance(self.source, Rows) else self.collect(purpose)
        )

    def targets(self, index: Array) -> Data:
        """The same rows with some of the targets."""
        return replace(self, source=lambda: (r._replace(Y=r.Y[:, index]) for r in self.chunks()))

    def between(self, start: int, stop: int) -> Data:
        """The rows that count, from one place among them up to another."""
        return self._where(lambda place: (start <= place) & (place < stop), stop - start)

    def without(self, start: int, stop: int) -> Data:
        """The rest of them."""
        kept = self.n_rows - (stop - start)
        return self._where(lambda place: (place < start) | (stop <= place), kept)

    def _where(self, keep: Callable[[np.ndarray], np.ndarray], n_rows: int) -> Data:
        def source() -> Iterator[Rows]:
            start = 0
            for chunk in self.chunks():
                chunk = chunk.fetch().counted()
                index = np.flatnonzero(keep(start + np.arange(chunk.n_rows)))
                start += chunk.n_rows
                if len(index):
                    yield chunk.take(index)

        held = isinstance(self.source, Rows)
        return replace(self, source=next(source()) if held else source, n_rows=n_rows)

    def blocks(self, size: int) -> Iterator[Rows]:
        """The rows that count, as dense NumPy blocks."""
        for chunk in self.chunks():
            for block in chunk.fetch().blocks(size):
                if (block := block.counted()).n_rows:
                    yield block

    def collect(self, purpose: str) -> Rows:
        """All the rows at once, for the few jobs that cannot work in passes."""
        if isinstance(rows := self.source, Rows):
            return rows.floats() if isinstance(rows.X, Encoded) else rows.fetch()
        cells = self.n_rows * (len(self.layout.inputs) + len(self.layout.targets))
        checks.fits_in_memory(2 * cells, f"Holding every row, for {purpose},", "Use fewer rows.")
        return Rows.join(list(self.chunks()))


def block_rows(columns: int, cells: int = 2**17) -> int:
    """Rows to a block: few enough to stay in cache, and enough to keep BLAS busy."""
    return max(cells // columns, min(8 * columns, 4096, max(2**25 // columns, 1)))


def traceable(
    X: ArrayLike,
    y: ArrayLike,
    weight: ArrayLike | None,
    lam: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> tuple[Rows, bool]:
    """JAX arrays of one float dtype, by default the inputs', and whether y is 1-D."""
    if sparse.issparse(X):
        raise TypeError("The pure functions take dense arrays. For sparse X, use Ridge.")
    labels.check_rows(X=X, y=y, sample_weight=weight)
    X = on_device(unshared(X))
    y = on_device(unshared(y))
    if jnp.iscomplexobj(X) or jnp.iscomplexobj(y):
        raise ValueError("Complex data not supported.")
    if X.ndim != 2 or y.ndim not in (1, 2) or len(X) != len(y) or 0 in X.shape + y.shape:
        raise ValueError(
            "X must be (rows, inputs) and y (rows,) or (rows, targets), with the same rows and "
            f"none of them empty. Their shapes are {X.shape} and {y.shape}."
        )
    if dtype is None:
        floats = [a.dtype for a in (X, y) if jnp.issubdtype(a.dtype, jnp.floating)]
        wide = any(each.itemsize == 8 for each in floats or [jnp.result_type(float)])
        dtype = np.float64 if wide else np.float32
    if weight is not None:
        weight = jnp.asarray(unshared(weight), dtype)
        if weight.shape != (len(X),):
            raise ValueError(f"sample_weight must have shape ({len(X)},), not {weight.shape}.")
    if lam is not None and not checks.traced(lam):
        checks.numbers("lam", lam)
    return Rows(X.astype(dtype), y.astype(dtype).reshape(len(y), -1), weight), y.ndim == 1


def valid(rows: Rows, lam: Scalar) -> Array:
    """What the NumPy-facing layer would raise an error for, as a value that can be traced."""
    xp = namespace(rows.X, rows.Y, lam)
    ok = xp.isfinite(rows.X).all() & xp.isfinite(rows.Y).all()
    if rows.weight is not None:
        ok &= (rows.weight >= 0).all() & (rows.weight > 0).any() & xp.isfinite(rows.weight).all()
    return ok & xp.all(lam >= 0) & xp.isfinite(lam).all()
