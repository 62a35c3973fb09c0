"""Warnings about data that can be fitted, but probably are not what the user meant."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from jaxridge.numerics.arrays import Array, on_host
from jaxridge.problem.data.rows import Data, Layout, block_rows
from jaxridge.problem.model.encoding import Cells, Encoding
from jaxridge.support.status import DataWarning, warn
from jaxridge.support.words import listing

Span: TypeAlias = tuple[tuple[float, float], ...]

FEW_ROWS = 20  # in a shorter table, distinct values prove nothing
SPARSEST = 2  # row numbers run up to this many times the rows, as in half of a table
REACH = 0.5  # of its range: how far a polynomial may be asked beyond either end in silence


def about_columns(
    encoding: Encoding, cells: Cells, n_rows: int, asked: Sequence[str | int] | None
) -> None:
    """`cells` are the first rows, or all. A category that was `asked` for is no identifier."""
    for name in _row_numbers(encoding, cells, n_rows):
        _warn(f"The column {name!r} looks like a row number. If it is one, drop it.")
    for place, (name, levels) in zip(encoding.coded, encoding.categories.items()):
        spellings = collections.defaultdict(list)
        for level in levels:
            spellings[level.casefold()].append(repr(level))
        if pairs := [" and ".join(each) for each in spellings.values() if len(each) > 1]:
            _warn(
                f"The column {name!r} has levels that differ only in letter case, and are kept "
                f"apart: {listing(pairs, 5)}."
            )
        named = name in (asked or ()) or place in (asked or ())
        if not named and len(levels) > max(n_rows, FEW_ROWS) / 2:
            _warn(
                f"The column {name!r} looks like an identifier: it has {len(levels):,} levels in "
                f"{n_rows:,} rows. Drop it, or if it is a category, name it in categorical=."
            )


def span(slabs: Sequence[Array], weight: Array | None, earlier: Span | None = None) -> Span | None:
    """The least and the greatest of each column, over the rows that count and any earlier ones."""
    if not (slabs and isinstance(slabs[0], np.ndarray) and on_host(weight)):
        return None
    if weight is not None and not weight.any():
        return earlier
    counted = (slab if weight is None or weight.all() else slab[weight > 0] for slab in slabs)
    ends = np.hstack([[np.fmin.reduce(x), np.fmax.reduce(x)] for x in counted], dtype=float)
    ends = np.vstack([ends, np.transpose(earlier or ends.T)])
    return tuple(zip(np.fmin.reduce(ends).tolist(), np.fmax.reduce(ends).tolist()))


def widened(layout: Layout, data: Data) -> Layout:
    """The layout, with a span that covers these further rows."""
    encoding = layout.encoding
    for rows in data.blocks(block_rows(len(layout.inputs))) if encoding.span else ():
        wider = span([rows.X[:, : len(encoding.numbers)]], None, encoding.span)
        encoding = replace(encoding, span=wider)
    return replace(layout, encoding=encoding)


def about_reach(encoding: Encoding, raised: np.ndarray) -> None:
    """`raised` are the inputs that enter powers: the first ones."""
    far = []
    for name, (low, high), column in zip(encoding.numbers, encoding.span or (), raised.T):
        margin = REACH * (high - low)
        if margin > 0 and (count := np.sum((column < low - margin) | (column > high + margin))):
            far.append(f"{count:,} row(s) in {name!r}, fitted from {low:g} to {high:g}")
    if far:
        _warn(
            "The polynomial is asked to extrapolate far outside the range that it was fitted on, "
            f"where it may be wild: {'; '.join(far)}."
        )


def _row_numbers(encoding: Encoding, cells: Cells, n_rows: int) -> Iterator[str]:
    """Distinct whole numbers, none much above the count of rows. An only input is meant."""
    if len(encoding.columns) == 1 or cells.n_rows < FEW_ROWS:
        return

    def distinct_counts(values: np.ndarray) -> np.ndarray:
        values = np.sort(values.astype(float), axis=0)
        whole = (values >= 0) & (values <= SPARSEST * n_rows) & (values == values.round())
        return whole.all(axis=0) & (values[1:] > values[:-1]).all(axis=0)

    first = 0
    for slab in (slab for slab in cells.slabs if isinstance(slab, np.ndarray)):
        for j in np.flatnonzero(distinct_counts(slab[:FEW_ROWS])):
            if distinct_counts(slab[:, j]):
                yield encoding.numbers[first + j]
        first += slab.shape[1]


def _warn(message: str) -> None:
    warn(message, DataWarning)
