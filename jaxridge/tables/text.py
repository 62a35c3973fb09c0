"""Delimited text and sheets: numbered lines of cells, among which bounds.py finds the table."""

import csv
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from jaxridge.tables import source
from jaxridge.tables.bounds import HEAD, Bounds, Line, Shape
from jaxridge.tables.cells import is_number
from jaxridge.tables.source import Format, Piece, Source

SEPARATORS = ",;\t|"  # those that are found without --sep, beside runs of spaces
SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}
HEAD_SIZE = 2**18  # characters, past which a few lines are enough to show a wide table's shape
FEWEST_LINES = 64  # read at a time, however wide
LONGEST = 30_000_000  # characters in a cell


def delimited(texts: Callable[[], Iterator[str]], label: str, form: Format) -> Source:
    """`texts` gives the file's lines, afresh at each call."""
    csv.field_size_limit(LONGEST)
    top = list(islice(texts(), form.skip, (form.skip or 0) + HEAD))
    top = top[: np.searchsorted(np.cumsum([len(text) for text in top]), HEAD_SIZE) + 5]
    sep = SPELLED.get(form.sep or "", form.sep) or _separator(top, form)

    def lines() -> Iterator[Line]:
        return _split(islice(texts(), form.skip, None), sep, form.skip or 0, label)

    return replace(among(lines, label, form, len(top)), sep=sep)


def among(
    lines: Callable[[], Iterator[Line]], label: str, form: Format, size: int = HEAD
) -> Source:
    """The table among these lines, of which the first `size` show its shape."""
    head = list(islice(lines(), size))
    if not any(cell.strip() for _, cells in head for cell in cells):
        raise ValueError(f"{label} is empty" + " below the lines to --skip" * bool(form.skip) + ".")
    bounds = Bounds(head, label, form)
    step = max(source.CHUNK_CELLS // len(bounds.names), FEWEST_LINES)

    def read(wanted: list[int], texts: list[int]) -> Iterator[Piece]:
        rows, blank = bounds.rows(lines()), [""] * len(bounds.names)
        while some := list(islice(rows, step)):
            numbers, found = zip(*some)
            columns = np.array([cells or blank for cells in found], object).T
            # With one column, an empty row is a gap in it.
            empty = np.array([not cells for cells in found]) & (len(blank) > 1)
            yield Piece(list(columns[wanted + texts]), empty, numbers)

    return Source(label, bounds.names, read, bounds.header is not None, ",", bounds.notes)


def _split(texts: Iterable[str], sep: str, skipped: int = 0, label: str = "") -> Iterator[Line]:
    """A space stands for any run of spaces and tabs. With no `label`, quotes go unchecked."""
    mark = sep if len(sep) == 1 else "\x1f"
    if sep == " ":  # NumPy puts a # before its header
        texts = (
            t.replace("\t", " ").strip().replace("# ", "#\xa0", t[0] == "#") + "\n" for t in texts
        )
    elif sep != mark:
        texts = (text.replace(sep, mark) for text in texts)
    reader, read, width = csv.reader(texts, delimiter=mark, skipinitialspace=True), 0, 2
    try:
        for cells in reader:
            if reader.line_num > read + 1 and label and _swallows_rows(cells, mark, width):
                raise csv.Error
            yield skipped + read + 1, cells
            read, width = reader.line_num, len(cells)
    except csv.Error:
        raise ValueError(
            f"A quote opens in line {skipped + read + 1} of {label} and runs on to line "
            f"{skipped + reader.line_num}, across what look like rows. Close or remove it. If that "
            "is one cell, take out its line breaks."
        ) from None


def _swallows_rows(cells: list[str], sep: str, width: int) -> bool:
    """A quoted cell may hold line breaks, but not lines that are rows themselves."""
    lines = (text.split(sep.strip(" ") or None) for text in sep.join(cells).split("\n"))
    return sum(len(line) >= max(width, 2) and any(map(is_number, line)) for line in lines) > 1


def _separator(top: list[str], form: Format) -> str:
    """The one that sets the most digits apart as numbers, in rows of one width."""
    heads = {sep: [cells for _, cells in _split(top, sep)] for sep in SEPARATORS + " "}
    shapes = {sep: Shape(head, form.na) for sep, head in heads.items()}

    def merit(sep: str) -> tuple[bool, bool, int, int]:
        shape = shapes[sep]
        digits = sum(len(cell) for row in shape.rows for cell in row if is_number(cell))
        return shape.width > 1, digits > 0 and shape.is_named(heads[sep]), digits, len(shape.rows)

    best = max(SEPARATORS, key=merit)
    shape, named = shapes[best], merit(best)[1]
    # Spaces are also found in text, so they must be needed to tell the numbers apart.
    words = (cell.split() for cell in shape.rows[-1])
    joined = not named and any(len(w) > 1 and all(map(is_number, w)) for w in words)
    if (joined or not shape.numeric) and merit(" ")[0] and merit(" ")[2] > merit(best)[2]:
        return " "
    # One name, above numbers with decimal commas.
    lone = (best, shape.width, named) == (",", 2, False) and len(heads[best][0]) == 1
    return ";" if lone and all(is_number(",".join(row)) for row in shape.rows) else best
