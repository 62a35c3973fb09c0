"""Delimited text and sheets: numbered lines of cells, among which bounds.py finds the table.

Splitting lines is the slow part of reading, so it is done once, into a scratch file of columns.
"""

import csv
import pickle
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from jaxridge.files import source
from jaxridge.files.bounds import Bounds, Line, Shape
from jaxridge.files.cells import is_number
from jaxridge.files.source import Format, Piece, Source

SEPARATORS = ",;\t| "  # those that are found without --sep
ONE_NUMBER = r"[^,]*|[^,.]*,[^,.]*"  # 1,5 may be one; 1,5,2 and 1.5,2 are rows
SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}
HEAD = 1000  # lines that show the table's shape
HEAD_SIZE, MORE_LINES = 2**18, 4  # past so many characters, a few more lines are enough for that
FEWEST_ROWS = 100  # in a piece, since each of its columns has a fixed cost
LONGEST = 30_000_000  # characters in a cell


def delimited(texts: Iterator[str], label: str, form: Format, copy: Path) -> Source:
    csv.field_size_limit(LONGEST)
    texts, top, size = islice(texts, form.skip, None), list[str](), 0
    while len(top) < HEAD and size < HEAD_SIZE and (text := next(texts, "")):
        top.append(text)
        size += len(text)
    top += islice(texts, MORE_LINES)
    sep = SPELLED.get(form.sep or "", form.sep) or _separator(top, form)
    lines = _split(chain(top, texts), sep, form.skip or 0, label)
    return replace(among(lines, label, form, copy, len(top)), sep=sep)


def among(lines: Iterator[Line], label: str, form: Format, copy: Path, size: int = HEAD) -> Source:
    """The table among these lines, of which the first `size` show its shape."""
    head = list(islice(lines, size))
    if not any(cell.strip() for _, cells in head for cell in cells):
        raise ValueError(f"{label} is empty" + " below the lines to --skip" * bool(form.skip) + ".")
    bounds = Bounds(head, label, form)
    rows, blank = bounds.rows(chain(head, lines)), [""] * len(bounds.names)
    with copy.open("wb") as file:
        while some := list(islice(rows, source.CHUNK_CELLS // len(blank) + FEWEST_ROWS)):
            cells = list(chain.from_iterable(cells or blank for _, cells in some))
            columns = ["\0".join(cells[i :: len(blank)]) for i in range(len(blank))]
            # With one column, an empty row is a gap in it.
            empty = np.array([not cells for _, cells in some]) & (len(blank) > 1)
            pickle.dump((columns, empty, [number for number, _ in some]), file)

    def read(wanted: list[int], texts: list[int]) -> Iterator[Piece]:
        with copy.open("rb") as file:
            while file.peek(1):
                columns, empty, numbers = pickle.load(file)
                yield Piece((columns[i].split("\0") for i in wanted + texts), empty, numbers)

    return Source(label, bounds.names, read, bounds.header is not None, ",", bounds.notes)


def _split(texts: Iterable[str], sep: str, skipped: int = 0, label: str = "") -> Iterator[Line]:
    """A space stands for any run of spaces and tabs. With no `label`, quotes go unchecked."""
    mark = sep if len(sep) == 1 else "\x1f"
    if sep == " ":
        texts = (text.replace("\t", " ").strip() + "\n" for text in texts)
        texts = ("#\xa0" + t[2:].lstrip() if t[:2] == "# " else t for t in texts)  # NumPy's header
    elif sep != mark:
        texts = (text.replace(sep, mark) for text in texts)
    reader, read, width = csv.reader(texts, delimiter=mark, skipinitialspace=True), 0, 0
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
    lines = [text.split(sep.strip(" ") or None) for text in sep.join(cells).split("\n")]
    with_numbers = [line for line in lines if any(map(is_number, line))]
    if not with_numbers:  # as in a header of wrapped names, or a table of words
        return width > 1 and all(len(line) == width for line in lines)
    return sum(len(line) >= max(width, 2) for line in with_numbers) > 1


def _separator(top: list[str], form: Format) -> str:
    """The one that gives a header, and then that sets the most digits apart as numbers."""
    present = ",;" + "".join(top)  # one column of decimal commas has no separator at all
    splits = {sep: [cells for _, cells in _split(top, sep)] for sep in SEPARATORS if sep in present}
    shapes = {sep: Shape(lines, form.na) for sep, lines in splits.items()}

    def merit(sep: str) -> tuple[bool, int, bool, int]:
        shape = shapes[sep]
        found = (cell for row in shape.rows for cell in shape.numbers(row))
        numbers = [cell for cell in found if shape.width > 1 or re.fullmatch(ONE_NUMBER, cell)]
        if numbers:
            named = any(shape.fits(c) and shape.spans(c) and shape.letters(c) for c in splits[sep])
        else:
            named = shape.width > 1 and not re.search(r"\d", "".join(shape.rows[0]))
        return named, sum(map(str.isdigit, "".join(numbers))), shape.width > 1, len(shape.rows)

    best = max((sep for sep in shapes if sep != " "), key=merit)
    # Spaces are also found in text, so they separate only where numbers need them to.
    words = (cell.split() for cell in shapes[best].rows[-1])
    joined = any(len(each) > 1 and all(map(is_number, each)) for each in words)
    if " " in shapes and shapes[" "].numeric and (joined or not shapes[best].numeric):
        return max(best, " ", key=merit)
    return best
