"""Delimited text. DuckDB's sniffer finds its layout, and we check that no data row is lost."""

import contextlib
import re
from pathlib import Path
from typing import Any

import duckdb

from jaxridge.tables import cells, plain
from jaxridge.tables.source import Engine, Format, Source, file_literal, literal

HEAD = 200  # rows that the checks look at
SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
DIALECT = """quote='"', escape='"', comment='', hive_partitioning=false, max_line_size=30000000"""

Row = list[str]


def delimited(engine: Engine, file: Path, label: str, form: Format) -> Source:
    sep = SEPARATORS.get(form.sep or "", form.sep)
    if sep != " ":
        sep, width = _sniff(engine, file, sep, form.skip)
        spaced = form.sep is None and _aligned(_head(engine, _scan(file, sep, width, form.skip)))
    if sep == " " or spaced:
        file = plain.from_aligned(file, engine.scratch())
        sep, width = _sniff(engine, file, ",", form.skip)

    for skip in [form.skip] if form.skip is not None else [_title_lines(engine, file, sep), 0]:
        head = _head(engine, _scan(file, sep, width, skip))
        titles = 0 if form.skip is not None else _padded_titles(head, form)
        if not any(map(any, head)):
            raise ValueError(f"{label} is empty.")
        headed = _is_header(head[titles:], form) if form.header is None else form.header
        if headed:  # otherwise the lines that the sniffer skipped may well be data
            break
    if not headed and any(_is_number(cell) for row in head[:titles] for cell in row):
        titles = 0  # a row of data with gaps
    first, notes = head[titles], tuple[str, ...]()
    if headed and _has_row_names(head[titles:]):
        first, notes = ["", *first], ("The header is one name short, so column 1 names the rows.",)
    count = len(first)
    needed = max(i for i, cell in enumerate(first) if cell or i == 0) if headed else count - 1
    beyond = " OR ".join(
        f"{cells.trimmed(f'c{i}')} <> ''" for i in range(count, max(width, count) + 1)
    )
    query = (
        f"SELECT *, c{needed} IS NULL OR {beyond} AS ragged "
        f"FROM {_scan(file, sep, max(width, count), skip)} OFFSET {titles + headed}"
    )
    if width == 1:  # an empty line is this file's empty cell, and DuckDB keeps it only this way
        query = f"SELECT *, false AS ragged FROM {_scan(file, sep, 0, skip)} OFFSET {int(headed)}"
    notes += (f"Skipped {skip + titles} line(s) above the table.",) * bool(skip + titles)
    return Source(label, query, first if headed else [""] * count, headed, sep=sep, notes=notes)


def _sniff(engine: Engine, file: Path, sep: str | None, skip: int | None) -> tuple[str, int]:
    """The separator and the widest row. Leniently, or one ragged row would hide the separator.

    A title misleads a sniffer that must start at line 1, and decimal commas mislead one that is
    free to skip the header. So it is asked each way, and the answer that makes a table wins.
    """

    def ask(start: int | None) -> tuple[str, int]:
        options = {"null_padding": True, "strict_mode": False, "delim": sep, "skip": start}
        return _sniffed(engine, file, "Delimiter, len(Columns)", options)

    def merit(answer: tuple[str, int]) -> tuple[bool, int]:
        head = [row for row in _head(engine, _scan(file, *answer, skip)) if any(row)]
        titled = any(len(r) == len(head[-1]) > 1 and not all(map(_is_number, r)) for r in head)
        titled = titled or (bool(head) and _has_row_names(head))
        return titled, sum(len(cell) for row in head for cell in row if _is_number(cell))

    starts: list[int | None] = [skip or 0]
    if skip is None:
        starts += [None, max((titles := _title_lines(engine, file, sep)) - 1, 0), titles]
    answers: dict[tuple[str, int], None] = {}
    for start in dict.fromkeys(starts):
        with contextlib.suppress(duckdb.InvalidInputException):
            answers[ask(start)] = None
    first, *others = answers or [ask(starts[0])]
    return max(first, *others, key=merit) if others else first


def _title_lines(engine: Engine, file: Path, sep: str | None) -> int:
    with contextlib.suppress(duckdb.InvalidInputException):  # ragged rows are named when read
        return _sniffed(engine, file, "SkipRows", {"delim": sep})[0]
    return 0


def _sniffed(engine: Engine, file: Path, fields: str, options: dict[str, Any]) -> Any:
    given = "".join(f", {k}={literal(str(v))}" for k, v in options.items() if v is not None)
    return engine.rows(f"SELECT {fields} FROM sniff_csv({file_literal(file)}, {DIALECT}{given})")[0]


def _scan(file: Path, sep: str, width: int, skip: int | None) -> str:
    """Every cell as text, and one more than there should be. Only an absent cell is NULL."""
    columns = ", ".join(f"c{i}: 'VARCHAR'" for i in range(width + 1))
    null = "chr(1)" if width else "''"
    return (
        f"read_csv({file_literal(file)}, {DIALECT}, delim={literal(sep)}, skip={skip or 0}, "
        f"auto_detect=false, header=false, null_padding=true, parallel=false, nullstr={null}, "
        f"columns={{{columns}}})"
    )


def _head(engine: Engine, scan: str) -> list[Row]:
    rows = engine.rows(f"FROM {scan} LIMIT {HEAD}")
    return [[cell.strip() for cell in row if cell is not None] for row in rows]


def _aligned(head: list[Row]) -> bool:
    """Whether the cells still hold several columns each: the sniffer does not try spaces."""

    def spaced(row: Row) -> bool:
        if len(row) == 1:
            return len(words := row[0].split()) > 1 and any(map(_is_number, words))
        return any("  " in cell and all(map(_is_number, cell.split())) for cell in row)

    filled = [row for row in head if any(row)]
    return 2 * sum(map(spaced, filled)) > len(filled) and not all(
        _is_date(r[0]) for r in filled[1:]
    )


def _padded_titles(head: list[Row], form: Format) -> int:
    """Spreadsheets pad a title with empty cells, and the sniffer then takes it for the header."""
    width = max((sum(map(bool, row)) for row in head), default=0)
    for index, row in enumerate(head):
        after_index = len(row) >= width > 1 and not row[0] and all(row[1:])
        words = any(_is_word(cell, form) for cell in row)
        if any(row) and (2 * sum(map(bool, row)) > width or after_index or not words):
            return index
    return 0


def _is_header(head: list[Row], form: Format) -> bool:
    """A header has a word above some column of numbers, unless there is no such column."""
    first, *body = head
    if len(first) > 2 and first == [str(i) for i in range(len(first))]:  # pandas's default names
        return True
    columns = [[row[i] for row in body if len(row) > i and row[i]] for i in range(len(first))]
    above = [
        cell for cell, below in zip(first, columns) if 2 * sum(map(_is_number, below)) > len(below)
    ]
    return any(_is_word(cell, form) for cell in above or first)


def _has_row_names(head: list[Row]) -> bool:
    """As R's write.table leaves them: distinct labels in a first column that the header omits."""
    header, *body = filter(any, head)
    labels = {row[0] for row in body if row[0].isdecimal() or not _is_number(row[0])}
    longer = all(len(row) == len(header) + 1 and row[-1] for row in body)
    return longer and len(header) > 1 and len(labels) == len(body) > 2


def _is_number(cell: str) -> bool:
    return re.fullmatch(cells.NUMBER, cell) is not None


def _is_date(cell: str) -> bool:
    return re.fullmatch(cells.DATE, cell) is not None


def _is_word(cell: str, form: Format) -> bool:
    return not (_is_number(cell) or cell.lower() in ("", *cells.MISSING, *map(str.lower, form.na)))
