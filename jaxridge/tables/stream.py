"""The planned columns as data frames, a block at a time. A cell is read right or is an error."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxridge.support import progress
from jaxridge.tables import cells
from jaxridge.tables.plan import Plan
from jaxridge.tables.source import Source, literal, reading
from jaxridge.tables.table import Table, listing

CHUNK_CELLS = 2**22
VECTOR = 2048  # DuckDB hands over rows in multiples of this


class Block(NamedTuple):
    """Consecutive rows, whole or not. The index counts the table's data rows from 0."""

    frame: pd.DataFrame  # inputs, targets and weights under the plan's names; a gap is NaN
    kept: pd.DataFrame  # the text of the plan's `kept` columns
    complete: np.ndarray  # for each row: it is not empty, and has no gap that stays unfilled
    empty: np.ndarray


@dataclass
class Tally:
    """What a pass over the table met."""

    read: int = 0
    empty: int = 0
    incomplete: int = 0
    counted: int = 0  # complete, with a weight above 0
    missing: dict[str, int] = field(default_factory=dict)

    def refuse_missing(self, remedy: str) -> None:
        if self.incomplete:
            counts = listing([f"{count:,} in {name!r}" for name, count in self.missing.items()])
            raise ValueError(f"{self.incomplete:,} row(s) have missing values ({counts}). {remedy}")


class Passes:
    """Each call is a pass over the complete rows. The first ends by checking the whole table."""

    def __init__(
        self, table: Table, plan: Plan, drop_missing: bool, checked: Callable[[Tally], None]
    ) -> None:
        self._table, self._plan, self._drop_missing = table, plan, drop_missing
        self._checked, self._total = checked, 0

    def __call__(self) -> Iterator[Block]:
        table, plan, tally = self._table, self._plan, Tally()
        numbers = [*plan.numeric.values(), *plan.targets.values()]
        sums, last = np.zeros(len(numbers)), np.zeros((0, len(numbers)))
        for block in blocks(table, plan, tally, self._total):
            if not block.complete.all():
                block = Block(*(part[block.complete] for part in block))
            if not self._total:
                values = np.nan_to_num(block.frame[numbers].to_numpy())
                sums, last = sums + values.sum(axis=0), np.vstack([last[-1:], values[-2:]])
            if len(block.frame):
                yield block
        if self._total:
            return
        if not self._drop_missing:
            impute = "" if plan.impute else ", --missing impute"
            tally.refuse_missing(f"Fill them, --drop those columns{impute} or --drop-missing.")
        if tally.counted == 0:
            raise ValueError(f"No complete row with a weight above 0 is left in {table.label}.")
        if tally.counted > 4 and _is_total(sums, *last[-2:]):
            raise ValueError(
                f"The last row of {table.label} is the total of the others. Remove it."
            )
        self._total = tally.read
        self._checked(tally)


def _is_total(sums: np.ndarray, before: np.ndarray, last: np.ndarray) -> bool:
    """In a series that doubles, every row is about the total of those above it."""
    doubles = np.allclose(last, 2 * before, rtol=1e-2, atol=0)
    return last.any() and np.allclose(sums - last, last, rtol=1e-3, atol=0) and not doubles


def blocks(table: Table, plan: Plan, tally: Tally, total: int = 0) -> Iterator[Block]:
    weights = {} if plan.weights is None else {plan.weights: table.names[plan.weights]}
    numbers = plan.numeric | plan.targets | weights
    columns, p, q = list(numbers), len(plan.numeric), len(numbers)
    # One expression reads all the text cells of a row: a copy for each column costs megabytes.
    texts = {i: k + 1 for k, i in enumerate(i for i in numbers if i not in table.typed)}
    trimmed = f"list_transform({cells.listed(texts)}, lambda v: {cells.trimmed('v')})"
    parsed = f"list_transform({trimmed}, lambda v: {_number(table, plan, 'v')}) AS parsed"
    selected = [_coded(table, f"parsed[{texts[i]}]" if i in texts else f"c{i}") for i in numbers]
    selected = [f"({each})::DOUBLE" for each in selected]
    selected += [_level(table, i, levels) for i, (_, levels) in plan.categories.items()]
    selected += [cells.trimmed(f"c{i}") for i in plan.kept]
    names = [*numbers.values(), *plan.levels]
    needed = list(range(p, q) if plan.impute else range(len(names)))
    vectors = max(CHUNK_CELLS // len(selected) // VECTOR, 1)
    for source in table.sources:
        extended = replace(source, query=f"SELECT *, {parsed} FROM ({source.query})")
        for start, fetched in _fetch(table, extended, selected, vectors):
            values = fetched.iloc[:, :q].to_numpy(float, na_value=np.nan)
            empty, ragged = fetched.iloc[:, -2:].to_numpy(float, na_value=np.nan).T == 1
            for row in np.flatnonzero(ragged & ~empty)[:1]:
                raise ValueError(_ragged(table, source, start + row))
            wrong = np.isinf(values)
            if weights:
                wrong[:, -1] |= values[:, -1] < 0
            for row, j in np.argwhere(wrong)[:1] if wrong.any() else []:
                raise ValueError(_wrong(table, plan, source, start + row, columns[j]))
            fetched.index = index = pd.RangeIndex(tally.read, tally.read + len(values))
            levels = fetched.iloc[:, q : len(names)].astype("category")
            frame = pd.concat([pd.DataFrame(values, index, copy=False), levels], axis=1)
            frame.columns = names
            kept = fetched.iloc[:, len(names) : -2].set_axis(list(plan.kept.values()), axis=1)
            absent = frame.isna().to_numpy()[:, needed] & ~empty[:, None]
            complete = ~(absent.any(axis=1) | empty)
            for j in np.flatnonzero(absent.any(axis=0)):
                name = names[needed[j]]
                tally.missing[name] = tally.missing.get(name, 0) + int(absent[:, j].sum())
            tally.read, tally.empty = tally.read + len(values), tally.empty + int(empty.sum())
            tally.incomplete += int(absent.any(axis=1).sum())
            tally.counted += int((complete & (values[:, -1] > 0) if weights else complete).sum())
            progress.report("Reading rows", tally.read, total)
            yield Block(frame, kept, complete, empty)
    progress.report("Reading rows", tally.read, tally.read)


def _fetch(
    table: Table, source: Source, selected: list[str], vectors: int
) -> Iterator[tuple[int, pd.DataFrame]]:
    """The selected values, whether the row is empty and whether it is ragged, with its place."""
    width = range(len(table.names))
    first = "c0 IS NULL" if 0 in table.typed else f"{cells.trimmed('c0')} = ''"
    joined = f"concat({', '.join(f'c{i}' for i in width)})"
    # The first cell settles it for nearly every row. With one column, an empty row is a gap in it.
    listed = f"if({first}, {cells.trimmed(joined)} = '', false)"
    if len(width) == 1:
        filled = f"SELECT c0, row_number() OVER () AS n FROM ({source.query})"
        listed = f"row_number() OVER () > (SELECT max(n) FROM ({filled}) WHERE NOT {first})"
    outputs = (f"{each} AS v{j}" for j, each in enumerate([*selected, listed, "ragged"]))
    start = 0
    with reading(source.label), table.engine.connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(outputs)} FROM ({source.query})")
        while len(frame := cursor.fetch_df_chunk(vectors)):
            yield start, frame
            start += len(frame)


def _number(table: Table, plan: Plan, text: str) -> str:
    """NULL or NaN where the cell is missing, and infinity where it is no number."""
    value = cells.number(text, plan.decimal, grouped=table.form.decimal is not None)
    return f"if({cells.missing(text, table.form.na)}, NULL, coalesce({value}, 'inf'::DOUBLE))"


def _coded(table: Table, cell: str) -> str:
    """NULL where the number is one that stands for a missing value."""
    na = table.form.na
    codes = [f"try_cast({literal(word.replace(',', '.'))} AS DOUBLE)" for word in na]
    return f"if({cell} IN ({', '.join(codes)}), NULL, {cell})" if codes else cell


def _level(table: Table, column: int, levels: list[str]) -> str:
    """The text, or NULL where the cell is missing. A word such as NA may be a known level."""
    text = cells.trimmed(f"c{column}")
    words = {*cells.MISSING, *(word.strip().lower() for word in table.form.na)}
    known = ", ".join(literal(level) for level in levels if level and level.lower() in words)
    absent = cells.missing(text, table.form.na) + f" AND {text} NOT IN ({known})" * bool(known)
    return f"if({absent}, NULL, {text})"


def _cells(table: Table, source: Source, row: int) -> list:
    query = f"SELECT COLUMNS('c\\d+')::VARCHAR FROM ({source.query}) LIMIT 1 OFFSET {row}"
    return [cell if cell is None else cell.strip() for cell in table.engine.rows(query)[0]]


def _ragged(table: Table, source: Source, row: int) -> str:
    found = [cell for cell in _cells(table, source, row) if cell is not None]
    how = "fewer" if len(found) < len(table.names) else "more"
    return (
        f"Data row {row + 1} of {source.label} has {how} fields than the table's "
        f"{len(table.names)} columns: {listing(list(map(repr, found)), 8)}. "
        "Mend or remove it, or check --sep and --skip."
    )


def _wrong(table: Table, plan: Plan, source: Source, row: int, column: int) -> str:
    value = _cells(table, source, row)[column]
    where = (
        f"The column {table.names[column]!r} has {value!r} in data row {row + 1} of {source.label}"
    )
    if column == plan.weights and re.fullmatch("-" + cells.NUMBER, value):
        return f"{where}, and a weight must not be negative."
    if re.fullmatch(cells.NUMBER, value) and not re.fullmatch(
        rf"[^.,]*[{plan.decimal}]?\d*[eE].*", value
    ):
        if table.form.decimal:
            return f"{where}, which is not a number with --decimal {plan.decimal}"
        if re.search(f"[{cells.SPACE}']", value):
            return f"{where}. To read digits in groups, pass --decimal . or --decimal ,"
        return (
            f"{where}, which is ambiguous: a mark in it may set off decimals or thousands. Correct "
            "it, or say which is the decimal mark with --decimal . or --decimal ,"
        )
    other = ", or name the column in --categorical" * (
        column in plan.numeric and bool(plan.targets)
    )
    return (
        f"{where}, which is not a finite number. Correct it, pass it to --na if it stands for a "
        f"missing value{other}."
    )
