"""What each column holds, judged on all of its rows."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import compress

import numpy as np
import pandas as pd

from jaxridge.files import cells
from jaxridge.files.source import Column, ParsedColumn
from jaxridge.files.table import FileTable

MAX_COUNTED = 2**16  # of a column's different values; beyond that, a sample of them is counted
AMBIGUOUS = r"[-+]?[1-9]\d?\d?[.,]\d{3}"  # as in 1,234: the mark may set off decimals or thousands
TRAITS = {
    "numbers": re.compile(cells.NUMBER),
    "with units": re.compile(cells.WITH_UNIT),
    "dates": re.compile(cells.DATE),
    "totals": re.compile(r"(?i:(grand |sub)?totals?|sum|average|mean|合计|总计):?"),
    "commas": re.compile(rf"(?={cells.NUMBER}$)(?!{AMBIGUOUS}$)[^,]*,[^,.]*"),  # decimal ones
    "points": re.compile(r"[-+−]?(\d+\.\d*|\.\d+)([eE][-+]?\d+)?"),
    "ambiguous points": re.compile(rf"(?=.*\.){AMBIGUOUS}"),
}
_ONES = bytes.maketrans(b"23456789", b"11111111")


class ColumnProfile:
    """How many of a column's cells have each trait, and each of its levels."""

    def __init__(self, na: tuple[str, ...], *, forced: bool, worded: bool) -> None:
        """`forced`: the user calls it categorical, so NA may be a level. `worded`: it is text."""
        self.counts = Counter[str]()
        self._values = Counter[str]()
        self._stride = 1  # one value in so many is counted
        self._na = set(na)
        self._missing = cells.missing_markers(na, () if forced else cells.MISSING)
        self._forced = forced
        self._worded = worded or forced
        self.skipped_text = False  # of some plain numbers, whose spelling seldom matters
        self.skipped_values = False  # of the chunks that came before its first word

    def add(self, column: Column) -> None:
        if isinstance(column, ParsedColumn):
            self.skipped_text = self.skipped_values = True
            column = column.values
        if isinstance(column, np.ndarray):
            self.counts.update(dict.fromkeys(["filled", "numbers"], int(np.sum(column == column))))
            return
        texts = [text for text in column if text not in self._na] if self._na else column
        # With its digits turned to 1, but for leading zeros, a long column has few distinct cells.
        shapes = "\0".join(texts).encode().translate(_ONES).replace(b"10", b"11").split(b"\0")
        found = defaultdict[tuple[str, ...], int](int)
        for shape, count in Counter(shapes).items():
            found[_traits(shape, self._missing)] += count
        for traits, count in found.items():
            self.counts.update(dict.fromkeys(traits, count))
        if self._worded or self.has_words:
            self._count(texts)
        else:
            self.skipped_values = True

    def _count(self, texts: list[str]) -> None:
        """A value's hash decides whether it is sampled, so all of its rows count, or none."""
        self._values.update(self._sampled(Counter(map(str.strip, texts))))
        while len(self._values) > MAX_COUNTED and not self._forced:
            self._stride *= 2
            self._values = self._sampled(self._values)

    def _sampled(self, values: Counter[str]) -> Counter[str]:
        hashes = pd.util.hash_array(np.array(list(values), object), categorize=False)
        return Counter(dict(compress(values.items(), hashes % self._stride == 0)))

    @functools.cached_property
    def levels(self) -> list[str]:
        return sorted(text for text in self._values if text.lower() not in self._missing)

    @property
    def has_words(self) -> bool:
        return self.counts["numbers"] < self.counts["filled"]

    @property
    def is_identifier(self) -> bool:
        """Whether most of its filled rows have a value of their own."""
        alone = self._stride * sum(self._values[level] == 1 for level in self.levels)
        return 2 * alone > self.counts["filled"]

    def mostly(self, trait: str) -> bool:
        return 2 * self.counts[trait] > self.counts["filled"]


@functools.lru_cache(maxsize=2**12)
def _traits(shape: bytes, missing: frozenset[str]) -> tuple[str, ...]:
    if (text := shape.decode().strip()).lower() in missing:
        return ()
    return ("filled", *(trait for trait, pattern in TRAITS.items() if pattern.fullmatch(text)))


def profile_columns(
    table: FileTable, columns: list[int], forced: Collection[int] = (), decimal: str = "."
) -> dict[int, ColumnProfile]:
    """`forced` are the columns that the user calls categorical, and `decimal` the mark expected."""
    wanted = [i for i in columns if i not in forced]
    texts = [i for i in columns if i in forced]

    def one_pass(verbatim: bool, worded: list[int]) -> dict[int, ColumnProfile]:
        found = {
            i: ColumnProfile(table.form.na, forced=i in forced, worded=i in worded)
            for i in wanted + texts
        }
        for *_, chunk in table.read(wanted, texts):
            for profile, column in zip(found.values(), chunk.columns):
                profile.add(
                    column.text() if verbatim and isinstance(column, ParsedColumn) else column
                )
        return found

    # The spelling of plain numbers matters only beside decimal commas, or in a column with words.
    typed = [i for i in wanted if table.names[i] in table.sources[0].typed_text]
    found = one_pass(verbatim=decimal == ",", worded=typed)
    commas = any(profile.counts["commas"] for profile in found.values())
    late = [i for i, profile in found.items() if profile.skipped_values and profile.has_words]
    if late or (commas and any(profile.skipped_text for profile in found.values())):
        return one_pass(verbatim=True, worded=typed + late)
    return found


def decimal_mark(table: FileTable, found: Iterable[ColumnProfile], expected: str = ".") -> str:
    """A comma only on clear evidence. A cell that does not fit the mark is an error when read."""
    counts = sum((profile.counts for profile in found), Counter[str]())
    if table.form.decimal or counts["commas"] > counts["points"]:
        return table.form.decimal or ","
    undecided = not counts["commas"] and counts["points"] == counts["ambiguous points"] > 0
    if undecided and (table.sources[0].sep == ";" or expected == ","):
        raise ValueError(
            f"Decimal commas are likely in {table.label}, so a number like 1.234 is ambiguous: the "
            "point may set off decimals or thousands. Pass --decimal . or --decimal , to say which."
        )
    return "."
