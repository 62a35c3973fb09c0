"""What each column holds, judged on all of its rows."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice

import numpy as np

from jaxridge.files import cells
from jaxridge.files.source import Column
from jaxridge.files.table import Table

MAX_LEVELS = 100  # text with more values than this is taken for an identifier
SAMPLED = 12  # values kept of a column of numbers, in case words follow and outnumber them
TWO_WAYS = r"[-+]?[1-9]\d?\d?[.,]\d{3}"  # as in 1,234: the mark may set off decimals or thousands
TRAITS = {
    "numbers": re.compile(cells.NUMBER),
    "with units": re.compile(cells.WITH_UNIT),
    "dates": re.compile(cells.DATE),
    "totals": re.compile(r"(?i:(grand |sub)?totals?|sum|average|mean|合计|总计):?"),
    "commas": re.compile(rf"(?={cells.NUMBER}$)(?!{TWO_WAYS}$)[^,]*,[^,.]*"),  # decimal ones
    "points": re.compile(r"[-+−]?(\d+\.\d*|\.\d+)([eE][-+]?\d+)?"),
    "unsure points": re.compile(rf"(?=.*\.){TWO_WAYS}"),
}
_ONES = bytes.maketrans(b"23456789", b"11111111")


class Profile:
    """How many of a column's cells have each trait, and its levels, as far as they matter."""

    def __init__(self, na: tuple[str, ...], forced: bool) -> None:
        """A column that the user calls categorical has any number of levels, and NA may be one."""
        self.counts, self._seen = Counter[str](), set[str]()
        self._na, self._gaps = set(na), cells.gaps(na, () if forced else cells.MISSING)
        self._forced = forced

    def add(self, column: Column) -> None:
        if isinstance(column, np.ndarray):
            self.counts.update(dict.fromkeys(["filled", "numbers"], int(np.sum(column == column))))
            return
        texts = [text for text in column if text not in self._na] if self._na else column
        # With its digits turned to 1, but for leading zeros, a long column has few distinct cells.
        shapes = "\0".join(texts).encode().translate(_ONES).replace(b"10", b"11").split(b"\0")
        found = dict[tuple[str, ...], int]()
        for shape, count in Counter(shapes).items():
            traits = _traits(shape, self._gaps)
            found[traits] = found.get(traits, 0) + count
        for traits, count in found.items():
            self.counts.update(dict.fromkeys(traits, count))
        # The values of plain numbers do not matter, and those of an identifier only so far.
        most = 2 * MAX_LEVELS if self.counts["numbers"] < self.counts["filled"] else SAMPLED
        if self._forced or len(self._seen) < most:
            distinct = islice(dict.fromkeys(texts), None if self._forced else most)
            self._seen.update(map(str.strip, distinct))

    @functools.cached_property
    def levels(self) -> list[str]:
        return sorted(text for text in self._seen if text.lower() not in self._gaps)

    def mostly(self, *traits: str) -> bool:
        return 2 * sum(self.counts[trait] for trait in traits) > self.counts["filled"]


@functools.lru_cache(maxsize=2**12)
def _traits(shape: bytes, gaps: frozenset[str]) -> tuple[str, ...]:
    if (text := shape.decode().strip()).lower() in gaps:
        return ()
    return ("filled", *(trait for trait, pattern in TRAITS.items() if pattern.fullmatch(text)))


def profiles(table: Table, columns: list[int], forced: Collection[int] = ()) -> dict[int, Profile]:
    wanted, texts = [i for i in columns if i not in forced], [i for i in columns if i in forced]
    found = {i: Profile(table.form.na, i in forced) for i in wanted + texts}
    for *_, piece in table.read(wanted, texts):
        for profile, column in zip(found.values(), piece.columns):
            profile.add(column)
    return found


def decimal_mark(table: Table, found: Iterable[Profile], expected: str = ".") -> str:
    """A comma only on clear evidence. A cell that does not fit the mark is an error when read."""
    counts = sum((profile.counts for profile in found), Counter[str]())
    commas, points, unsure = counts["commas"], counts["points"], counts["unsure points"]
    if table.form.decimal or commas > points:
        return table.form.decimal or ","
    if (table.sources[0].sep == ";" or expected == ",") and points == unsure > 0 == commas:
        raise ValueError(
            f"Decimal commas are likely in {table.label}, so a number like 1.234 is ambiguous: the "
            "point may set off decimals or thousands. Pass --decimal . or --decimal , to say which."
        )
    return "."
