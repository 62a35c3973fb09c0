"""The one encoder: from a table's columns to the inputs that `Features` expands.

    columns    numbers and categories, in any order, with missing values
    inputs     the numbers, filled in | a marker for each with missing values | category codes

A `Survey` of the rows learns the `Encoding`, which never looks at y and is saved with the model.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxridge.numerics.arrays import Array
from jaxridge.support.status import DataWarning, warn
from jaxridge.support.words import listing

GAP = ""  # the level of a missing category
NO_MEAN_YET = "partial_fit cannot impute missing numbers: a mean needs all the rows. Fit Frames."


class Cells(NamedTuple):
    """Some rows of a table, read but not yet encoded."""

    slabs: tuple[Array, ...]  # the numbers, some columns to each, where possible as they lie
    places: tuple[np.ndarray, ...] = ()  # for each category, where each row's text is in `texts`
    texts: tuple[list[str], ...] = ()  # for each category

    @property
    def n_rows(self) -> int:
        return (*self.slabs, *self.places)[0].shape[0]

    @property
    def size(self) -> int:
        return sum(part.size for part in (*self.slabs, *self.places))

    def numbers(self) -> Iterator[np.ndarray]:
        """Column by column."""
        return (column for slab in self.slabs for column in np.asarray(slab).T)

    def counts(self, category: int, weight: np.ndarray | None = None) -> np.ndarray:
        """How often each of its texts occurs."""
        return np.bincount(self.places[category], weight, len(self.texts[category]))


@dataclass(frozen=True)
class Encoding:
    columns: tuple[str, ...]  # in the table's order
    coded: tuple[int, ...] = ()  # the places of the categories among them
    levels: tuple[tuple[str, ...], ...] = ()  # of each category
    means: tuple[float, ...] | None = None  # of each number, if missing values are imputed
    marked: tuple[int, ...] = ()  # the numbers that had missing values
    span: tuple[tuple[float, float], ...] | None = None  # each number's range, for a polynomial

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        if not (coded := set(self.coded)):
            return self.columns
        return tuple(name for i, name in enumerate(self.columns) if i not in coded)

    @property
    def categories(self) -> dict[str, tuple[str, ...]]:
        return {self.columns[i]: levels for i, levels in zip(self.coded, self.levels)}

    @property
    def inputs(self) -> tuple[str, ...]:
        markers = (f"{self.numbers[j]} is missing" for j in self.marked)
        return (*self.numbers, *markers, *(self.columns[i] for i in self.coded))

    def encode(
        self, cells: Cells, unseen: str = "error", weight: Array | None = None
    ) -> Array | Encoded:
        """The inputs. Besides the user's choices, `unseen` may be "quiet", or "refuse" for rows
        that are added to a summary. A row of `weight` 0 may have any level."""
        if not self.coded and self.means is None and len(cells.slabs) == 1:
            return cells.slabs[0]
        codes = [self._codes(k, texts) for k, texts in enumerate(cells.texts)]
        self._check(cells, codes, unseen, None if weight is None else np.asarray(weight) > 0)
        return Encoded(self, cells, codes)

    def place_of(self, category: str, text: str) -> int:
        """Among that category's levels."""
        k = list(self.categories).index(category)
        if (place := int(self._codes(k, [text])[0])) < 0:
            levels = listing(list(map(repr, self.levels[k])))
            raise ValueError(f"{category!r} has no level {text!r}. Its levels are {levels}.")
        return place

    def _codes(self, category: int, texts: list[str]) -> np.ndarray:
        """The level of each text, or −1."""
        known = self._known[category]
        return np.array([known[t] if t in known else known.get(meaning(t), -1) for t in texts])

    @cached_property
    def _known(self) -> list[dict[str, int]]:
        exact = ({level: i for i, level in enumerate(levels)} for levels in self.levels)
        return [{meaning(level): i for level, i in each.items()} | each for each in exact]

    def _check(
        self, cells: Cells, codes: list[np.ndarray], unseen: str, counted: np.ndarray | None
    ) -> None:
        """Report missing values that are not to be imputed, or else levels without a column."""
        missing = dict[str, int]()
        new = dict[str, dict[str, int]]()
        fills = self.means is not None and unseen != "refuse"
        if not fills and any(np.isnan(slab).any() for slab in cells.slabs):
            if self.means is not None:
                raise ValueError(NO_MEAN_YET)
            missing = {name: np.isnan(x).sum() for name, x in zip(self.numbers, cells.numbers())}
        for k, name in enumerate(self.categories):
            if (codes[k] < 0).any():
                counts = cells.counts(k, counted) * (codes[k] < 0)
                new[name] = {cells.texts[k][i]: int(counts[i]) for i in np.flatnonzero(counts)}
                missing[name] = new[name].get(GAP, 0) if self.means is None else 0
        if found := [f"{count:,} in {name!r}" for name, count in missing.items() if count]:
            raise ValueError(
                f"X contains NaN or other missing values: {listing(found)}. Fill them, drop those "
                'rows, or fit with missing="impute".'
            )
        if unseen != "quiet" and any(new.values()):
            _report_unseen({name: counts for name, counts in new.items() if counts}, unseen)


@dataclass(frozen=True)
class Encoded:
    """Stands for the array of inputs, so that a table is encoded by blocks and never copied."""

    encoding: Encoding
    cells: Cells
    codes: list[np.ndarray]  # for each category, the level of each of its texts

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells.n_rows, len(self.encoding.columns) + len(self.encoding.marked)

    def __len__(self) -> int:
        return self.cells.n_rows

    def __getitem__(self, rows: slice | Array) -> Encoded:
        slabs, places, texts = self.cells
        cells = Cells(tuple(s[rows] for s in slabs), tuple(p[rows] for p in places), texts)
        return replace(self, cells=cells)

    def __array__(self, dtype: None = None, copy: bool | None = None) -> np.ndarray:
        X = np.empty(self.shape, order="F")
        p = 0
        marked = self.encoding.marked
        for slab in self.cells.slabs:
            X[:, p : p + slab.shape[1]] = slab
            p += slab.shape[1]
        if self.encoding.means is not None:
            missing = np.isnan(X[:, :p])
            X[:, p : p + len(marked)] = missing[:, marked]
            np.copyto(X[:, :p], self.encoding.means, where=missing)
        for k, (known, places) in enumerate(zip(self.codes, self.cells.places)):
            X[:, p + len(marked) + k] = known.take(places)
        return X


def _report_unseen(new: dict[str, dict[str, int]], unseen: str) -> None:
    def named(texts: Iterable[str]) -> str:
        return listing([repr(text) if text != GAP else "a missing value" for text in texts], 5)

    count = sum(sum(counts.values()) for counts in new.values())
    which = "; ".join(f"{named(counts)} in {name!r}" for name, counts in new.items())
    found = f"{count:,} cell(s) hold an unseen category, one that the fit did not meet: {which}."
    if unseen == "refuse":
        raise ValueError(f"{found} Start with rows that have every level, or fit Frames.")
    if unseen == "error":
        raise ValueError(f'{found} Pass unseen="ignore" to give those no effect.')
    warn(f"{found} They have no effect.", DataWarning)


def meaning(text: str) -> str:
    """Libraries and file formats spell one value as 1 or 1.0, and as True, true or TRUE.

    Nor does it matter which kind of space parts its words, or how its accents are encoded.
    """
    text = " ".join(unicodedata.normalize("NFC", text).split())
    whole, point, fraction = text.partition(".")
    if point and not fraction.strip("0") and whole.removeprefix("-").isdecimal():
        return whole
    return text.lower() if text.lower() in ("true", "false") else text


class Survey:
    """Learns an encoding from any number of blocks. A row of weight 0 is not seen."""

    def __init__(self, columns: Sequence[str], coded: Sequence[int], impute: bool) -> None:
        self._columns = tuple(columns)
        self._coded = tuple(coded)
        self._impute = impute
        p = len(columns) - len(coded)
        self._texts = [set[str]() for _ in coded]
        self._missing = np.zeros(p, bool)
        self._weights = np.zeros(p)
        self._sums = np.zeros(p)
        # Sums are taken about a value of the column, so that a constant is its own mean.
        self._origin = np.zeros(p)

    def add(self, cells: Cells, weight: Array | None) -> None:
        weight = None if weight is None else np.asarray(weight)
        for k, seen in enumerate(self._texts):
            seen.update(cells.texts[k][i] for i in np.flatnonzero(cells.counts(k, weight)))
        if not self._impute:
            return
        weight = np.ones(cells.n_rows) if weight is None else weight
        for j, column in enumerate(cells.numbers()):
            self._missing[j] |= weight[np.isnan(column)].any()
            if (counted := np.isfinite(column) & (weight > 0)).any():
                values = column[counted].astype(float)
                s = weight[counted]
                self._origin[j] = self._origin[j] if self._weights[j] else values[0]
                self._sums[j] += s @ (values - self._origin[j])
                self._weights[j] += s.sum()

    def encoding(self) -> Encoding:
        """A column of nothing but missing values is filled with 0."""
        means = self._origin + self._sums / np.where(self._weights > 0, self._weights, 1)
        return Encoding(
            self._columns,
            self._coded,
            tuple(self._levels(seen) for seen in self._texts),
            means=tuple(means.tolist()) if self._impute else None,
            marked=tuple(np.flatnonzero(self._missing).tolist()),
        )

    def _levels(self, seen: set[str]) -> tuple[str, ...]:
        """In the order of their texts, each under its first spelling, and a missing one last."""
        spelled = {meaning(text): text for text in sorted(seen - {GAP}, reverse=True)}
        levels = tuple(sorted(spelled.values()))
        return (*levels, GAP) if self._impute and GAP in seen else levels
