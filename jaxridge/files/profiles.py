"""What each column holds, judged on all of its rows."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

import numpy as np

from jaxridge.files import cells
from jaxridge.files.source import Column, ParsedColumn
from jaxridge.files.table import FileTable

MAX_LEVELS = 100  # text with more values than this is taken for an identifier
SAMPLED = 12  # values kept of a column of numbers, in case words follow and outnumber them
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
    """How many of a column's cells have each trait, and its levels, as far as they matter."""

    def __init__(self, na: tuple[str, ...], forced: bool) -> None:
        """A column that the user calls categorical has any number of levels, and NA may be one."""
        self.counts = Counter[str]()
        self._seen = set[str]()
        self._na = set(na)
        self._missing = cells.missing_markers(na, () if forced else cells.MISSING)
        self._forced = forced
        self.skipped_text = False  # of some plain numbers, whose spelling seldom matters

    def add(self, column: Column) -> None:
        if isinstance(column, ParsedColumn):
            self.skipped_text = True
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
        # The values of plain numbers do not matter, and those of an identifier only so far.
        most = 2 * MAX_LEVELS if self.counts["numbers"] < self.counts["filled"] else SAMPLED
        if self._forced or len(self._seen) < most:
            distinct = islice(dict.fromkeys(texts), None if self._forced else most)
            self._seen.update(map(str.strip, distinct))

    @functools.cached_property
    def levels(self) -> list[str]:
        return sorted(text for text in self._seen if text.lower() not in self._missing)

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

    def one_pass(verbatim: bool) -> dict[int, ColumnProfile]:
        found = {i: ColumnProfile(table.form.na, i in forced) for i in wanted + texts}
        for *_, chunk in table.read(wanted, texts):
            for profile, column in zip(found.values(), chunk.columns):
                profile.add(
                    column.text() if verbatim and isinstance(column, ParsedColumn) else column
                )
        return found

    # The spelling of plain numbers matters only beside decimal commas, or in a column with words.
    found = one_pass(verbatim=decimal == ",")
    commas = any(profile.counts["commas"] for profile in found.values())
    skipped = [profile.counts for profile in found.values() if profile.skipped_text]
    if any(commas or counts["numbers"] < counts["filled"] for counts in skipped):
        return one_pass(verbatim=True)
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
