"""The planned columns as numbers, a chunk at a time. Every cell is read right or is an error."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jaxridge.data.rows import Data, Layout, Rows
from jaxridge.numerics.arrays import Array
from jaxridge.support import progress
from jaxridge.tables import cells
from jaxridge.tables.plan import Plan
from jaxridge.tables.source import Source, literal, reading
from jaxridge.tables.table import Table, listing

CHUNK_CELLS = 2**22
VECTOR = 2048  # DuckDB hands over rows in multiples of this
HELD_CELLS = 2**25  # a table up to this size is read once and kept; a larger one, at every pass


class Chunk(NamedTuple):
    rows: Rows  # the complete ones
    complete: Array  # for each row
    empty: Array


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


def load(table: Table, plan: Plan, drop_missing: bool) -> tuple[Data, Tally]:
    """Check every row once, and return data that can be read in any number of further passes."""
    tally, held = Tally(), list[Rows]()
    sums, last = 0.0, np.zeros((0, len(plan.numeric) + len(plan.targets)))
    width = len(plan.inputs) + len(plan.targets)
    for rows, *_ in chunks(table, plan, tally):
        held = [*held, rows] if tally.read * width <= HELD_CELLS else []
        if len(rows.X):
            parts = (rows.X[:, : len(plan.numeric)], rows.Y)
            sums = sums + np.concatenate([part.sum(axis=0) for part in parts])
            last = np.vstack([last[-1:], np.hstack([part[-2:] for part in parts])])
    if not drop_missing:
        tally.refuse_missing("Fill them, --drop those columns, or pass --drop-missing.")
    if tally.counted == 0:
        raise ValueError(f"No complete row with a weight above 0 is left in {table.label}.")
    if tally.counted > 4 and _is_total(sums, *last[-2:]):
        raise ValueError(f"The last row of {table.label} is the total of the others. Remove it.")

    def again() -> Iterator[Rows]:
        return (rows for rows, *_ in chunks(table, plan, Tally(), tally.read) if len(rows.X))

    targets = tuple(plan.targets.values())
    layout = Layout(plan.inputs, targets, named=True, flat=len(targets) == 1)
    return Data(Rows.join(held) if held else again, tally.counted, layout), tally


def _is_total(sums: Array, before: Array, last: Array) -> bool:
    """In a series that doubles, every row is about the total of those above it."""
    doubles = np.allclose(last, 2 * before, rtol=1e-2, atol=0)
    return last.any() and np.allclose(sums - last, last, rtol=1e-3, atol=0) and not doubles


def chunks(table: Table, plan: Plan, tally: Tally, total: int = 0) -> Iterator[Chunk]:
    numbers = [*plan.numeric, *plan.targets, *([] if plan.weights is None else [plan.weights])]
    columns, p, t = [*numbers, *plan.categories], len(plan.numeric), len(plan.targets)
    # One expression reads all the text cells of a row: a copy for each column costs megabytes.
    texts = {i: k + 1 for k, i in enumerate(i for i in numbers if i not in table.typed)}
    trimmed = f"list_transform({cells.listed(texts)}, lambda v: {cells.trimmed('v')})"
    parsed = f"list_transform({trimmed}, lambda v: {_number(table, plan, 'v')}) AS parsed"
    selected = [_coded(table, f"parsed[{texts[i]}]" if i in texts else f"c{i}") for i in numbers]
    selected += [_level(table, i, levels) for i, (_, levels) in plan.categories.items()]
    vectors = max(CHUNK_CELLS // (len(plan.inputs) + t) // VECTOR, 1)
    for source in table.sources:
        extended = replace(source, query=f"SELECT *, {parsed} FROM ({source.query})")
        for start, fetched in _fetch(table, extended, selected, vectors):
            values, empty, ragged = fetched[:, :-2], fetched[:, -2] == 1, fetched[:, -1] == 1
            for row in np.flatnonzero(ragged & ~empty)[:1]:
                raise ValueError(_ragged(table, source, start + row))
            wrong = np.isinf(values)
            if plan.weights is not None:
                wrong[:, p + t] |= values[:, p + t] < 0
            for row, j in np.argwhere(wrong)[:1] if wrong.any() else []:
                raise ValueError(_wrong(table, plan, source, start + row, columns[j]))
            tally.read, tally.empty = tally.read + len(values), tally.empty + int(empty.sum())
            absent = np.isnan(values)
            absent[empty] = False
            complete = ~(absent.any(axis=1) | empty)
            if not complete.all():
                values = values[complete]
                for j in np.flatnonzero(absent.any(axis=0)):
                    name = table.names[columns[j]]
                    tally.missing[name] = tally.missing.get(name, 0) + int(absent[:, j].sum())
            rows = _rows(values, plan)
            tally.incomplete += len(complete) - len(values) - int(empty.sum())
            tally.counted += rows.n_counted
            progress.report("Reading rows", tally.read, total)
            yield Chunk(rows, complete, empty)
    progress.report("Reading rows", tally.read, tally.read)


def _fetch(
    table: Table, source: Source, selected: list[str], vectors: int
) -> Iterator[tuple[int, Array]]:
    """The selected values, whether the row is empty and whether it is ragged, with its place."""
    width = range(len(table.names))
    first = "c0 IS NULL" if 0 in table.typed else f"{cells.trimmed('c0')} = ''"
    joined = f"concat({', '.join(f'c{i}' for i in width)})"
    # The first cell settles it for nearly every row. With one column, an empty row is a gap in it.
    listed = f"if({first}, {cells.trimmed(joined)} = '', false)"
    if len(width) == 1:
        filled = f"SELECT c0, row_number() OVER () AS n FROM ({source.query})"
        listed = f"row_number() OVER () > (SELECT max(n) FROM ({filled}) WHERE NOT {first})"
    outputs = (f"({each})::DOUBLE AS v{j}" for j, each in enumerate([*selected, listed, "ragged"]))
    start = 0
    with reading(source.label), table.engine.connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(outputs)} FROM ({source.query})")
        while len(frame := cursor.fetch_df_chunk(vectors)):
            yield start, frame.to_numpy(float, na_value=np.nan)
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
    """The level's number from 1. NULL where the cell is missing, and infinity for an unseen one."""
    text = cells.trimmed(f"c{column}")
    place = f"list_position([{', '.join(map(literal, levels))}], {text})::DOUBLE"
    return f"coalesce({place}, if({cells.missing(text, table.form.na)}, NULL, 'inf'::DOUBLE))"


def _rows(values: Array, plan: Plan) -> Rows:
    p, t, first = len(plan.numeric), len(plan.targets), values.shape[1] - len(plan.categories)
    one_hot = [
        values[:, [first + j]] == np.arange(1, len(levels) + 1)
        for j, levels in enumerate(plan.levels.values())
    ]
    X = np.hstack([values[:, :p], *one_hot]) if one_hot else values[:, :p]
    return Rows(X, values[:, p : p + t], None if plan.weights is None else values[:, p + t])


def _cells(table: Table, source: Source, row: int) -> list[Any]:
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
    if column in plan.categories:
        levels = plan.categories[column][1]
        return f"{where}, a category that the model has not seen. It knows: {listing(levels)}."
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
