"""What each column holds, judged on all of its rows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxridge.tables import cells
from jaxridge.tables.source import reading
from jaxridge.tables.table import Table

MAX_LEVELS = 100  # text with more values than this is taken for an identifier


class Profile(NamedTuple):
    """Counts of a column's cells."""

    filled: int = 0
    numbers: int = 0  # in any convention
    with_units: int = 0
    dates: int = 0
    commas: int = 0  # numbers whose comma can only be a decimal mark
    points: int = 0  # numbers with a point
    unsure_points: int = 0  # those like 1.234
    summaries: int = 0  # labels such as "Total"
    unsure_example: str | None = None

    @property
    def kind(self) -> str:
        """One typo must not turn a column of numbers into text, so the majority decides."""
        if self.filled == 0:
            return "empty"
        if 2 * self.dates > self.filled:
            return "dates"
        return "numbers" if 2 * self.numbers >= self.filled else "text"


def profiles(table: Table, columns: Sequence[int]) -> dict[int, Profile]:
    found = dict.fromkeys(columns, Profile())
    with reading(table.label):
        if typed := [i for i in columns if i in table.typed]:
            counts = ", ".join(f"count(c{i})" for i in typed)
            parts = [
                table.engine.rows(f"SELECT {counts} FROM ({s.query})")[0] for s in table.sources
            ]
            found |= {i: Profile(n, n) for i, n in zip(typed, map(sum, zip(*parts)))}
        if texts := [i for i in columns if i not in table.typed]:
            rows = table.engine.rows(_counting(table, texts))
            found |= {i: Profile(*counts) for i, *counts in rows}
    return found


def levels(table: Table, column: int, usual: tuple[str, ...], most: int) -> list[str]:
    """A column's values in order, or `most` + 1 of them if there are more."""
    absent = cells.missing("v", table.form.na, usual)
    query = f"SELECT DISTINCT v FROM ({table.text([column])}) WHERE NOT {absent} LIMIT {most + 1}"
    with reading(table.label):
        return sorted(level for (level,) in table.engine.rows(query))


def decimal_mark(table: Table, found: Iterable[Profile], expected: str = ".") -> str:
    """A comma only on clear evidence. A cell that does not fit the mark is an error when read."""
    found = list(found)
    commas, points = sum(p.commas for p in found), sum(p.points for p in found)
    unsure = sum(p.unsure_points for p in found)
    if table.form.decimal or commas > points:
        return table.form.decimal or ","
    if (table.sources[0].sep == ";" or expected == ",") and points == unsure > 0 == commas:
        example = next(p.unsure_example for p in found if p.unsure_example)
        raise ValueError(
            f"Where decimal commas are likely, a number such as {example} is ambiguous: the point "
            "may set off decimals or thousands. Pass --decimal . or --decimal , to say which."
        )
    return "."


def _counting(table: Table, columns: list[int]) -> str:
    plain = "try_cast(v AS DOUBLE) IS NOT NULL"

    def odd(pattern: str) -> str:  # patterns are slow, and most cells are plain numbers
        return f"if({plain}, false, {cells.matches('v', pattern)})"

    number = f"({plain} OR {odd(cells.NUMBER)})"
    unsure = f"if(v LIKE '%.___', {cells.matches('v', cells.two_ways('.'))}, false)"
    tests = [
        "true",
        number,
        odd(cells.WITH_UNIT),
        odd(cells.DATE),
        f"{odd(r'[^,]*,[^,.]*')} AND {number} AND NOT {odd(cells.two_ways(','))}",
        f"{plain} AND contains(v, '.')",
        unsure,
        odd(cells.SUMMARY),
    ]
    counts = ", ".join(f"count_if({test})" for test in tests)
    return (
        f"SELECT i, {counts}, min(if({unsure}, v, NULL)) FROM ({table.text(columns)}) "
        f"WHERE NOT {cells.missing('v', table.form.na)} GROUP BY i"
    )
