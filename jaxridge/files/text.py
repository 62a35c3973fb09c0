"""Delimited text and spreadsheets: numbered lines of cells, among which bounds.py finds the table.

The table is split once, into a scratch file of columns. pandas's compiled reader takes each chunk
of text that holds nothing but rows. Any other chunk, as with a comment, a note or an error in it,
goes line by line through the csv module and the rules of bounds.py.
"""

import functools
import io
import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, tee
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxridge.files import source
from jaxridge.files.bounds import COMMENT, Line, RowPattern, TableBounds
from jaxridge.files.cells import MISSING, is_number
from jaxridge.files.lines import LineSplitter, find_separator, with_delimiter
from jaxridge.files.source import Chunk, Column, Format, InputFile, ParsedColumn
from jaxridge.numerics.parallel import in_pairs

SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}
PLAIN_NUMBER = re.compile(r" *[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)? *")
MISSING_SPELLINGS = {"", "NaN", *MISSING, *map(str.upper, MISSING)}  # for the compiled reader
HEAD = 1000  # lines that show the table's shape
HEAD_SIZE = 2**18  # characters, past which MORE_LINES are enough for that
MORE_LINES = 4
MIN_COMPILED_ROWS = 200  # in a chunk, for pandas to make up for its own cost for each column
MIN_HALVED = 2**20  # characters in a chunk, for a second call of pandas to pay
# Before 3.1, pandas rounds correctly only on request. Since then it warns of that request.
EXACT = (
    {}
    if tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
    else {"float_precision": "round_trip"}
)


class SavedChunk(NamedTuple):
    """A chunk in the scratch file."""

    columns: list[str | np.ndarray]  # the cells joined by NULs, or plain numbers
    empty: np.ndarray
    lines: Sequence[int]
    split_again: Callable[[], list[np.ndarray]] | None = None  # gives those numbers' text

    def load(self, wanted: list[int], texts: list[int]) -> Iterator[Column]:
        @functools.cache
        def cells() -> list[np.ndarray]:
            assert self.split_again is not None
            return self.split_again()

        def text(i: int) -> list[str]:
            column = self.columns[i]
            return column.split("\0") if isinstance(column, str) else cells()[i].tolist()

        for i in wanted:
            column = self.columns[i]
            yield (
                text(i)
                if isinstance(column, str)
                else ParsedColumn(column, functools.partial(text, i))
            )
        yield from map(text, texts)


def read_delimited(texts: Iterator[str], label: str, form: Format, scratch: Path) -> InputFile:
    texts = islice(texts, form.skip, None)
    top = _first_lines(texts)
    sep = SPELLED.get(form.sep or "", form.sep) or find_separator(top, form.na)
    delimiter, separated = with_delimiter(chain(top, texts), sep)
    texts, ahead = tee(separated)
    split = LineSplitter(delimiter, label, form.skip or 0)
    bounds = _bounds(list(islice(replace(split)(ahead), len(top))), label, form)
    del ahead  # or it would keep every line
    list(islice(split(texts), bounds.body))
    missing = MISSING_SPELLINGS | {word for word in form.na if not is_number(word)}
    # Beside semicolons, the spelling of the numbers has to show which decimal mark is meant.
    plain = [] if sep == ";" or form.decimal == "," else _plain_columns(bounds.pattern, missing)

    def chunks() -> Iterator[SavedChunk]:
        while lines := list(islice(texts, _chunk_rows(bounds))):
            if chunk := _split_at_once(lines, split, bounds, dict.fromkeys(plain, missing)):
                yield chunk
            else:  # a quoted cell may run on past these lines
                yield _transpose(
                    bounds.rows(islice(split(chain(lines, texts)), len(lines))), bounds
                )

    return _save(chunks(), bounds, sep, scratch)


def read_cells(lines: Iterator[Line], label: str, form: Format, scratch: Path) -> InputFile:
    """The table among lines that are already split, as those of a spreadsheet are."""
    head = list(islice(lines, HEAD))
    bounds = _bounds(head, label, form)
    rows = bounds.rows(chain(head[bounds.body :], lines))
    batches = iter(lambda: list(islice(rows, _chunk_rows(bounds))), [])
    return _save((_transpose(batch, bounds) for batch in batches), bounds, "", scratch)


def _first_lines(texts: Iterator[str]) -> list[str]:
    top: list[str] = []
    size = 0
    while len(top) < HEAD and size < HEAD_SIZE and (text := next(texts, "")):
        top.append(text)
        size += len(text)
    return [*top, *islice(texts, MORE_LINES)]


def _bounds(head: list[Line], label: str, form: Format) -> TableBounds:
    if not any(cell.strip() for _, cells in head for cell in cells):
        where = " below the lines to --skip" if form.skip else ""
        raise ValueError(f"{label} is empty{where}.")
    return TableBounds(head, label, form)


def _chunk_rows(bounds: TableBounds) -> int:
    return source.CHUNK_CELLS // len(bounds.names) + source.MIN_ROWS


def _plain_columns(pattern: RowPattern, missing: set[str]) -> list[int]:
    """Those that hold only plain numbers in the first lines, apart from any header among them."""

    def is_plain(cell: str) -> bool:
        return cell in missing or PLAIN_NUMBER.fullmatch(cell) is not None

    later = pattern.rows[len(pattern.rows) // 2 :]
    return [i for i in pattern.numeric if all(is_plain(row[i]) for row in later)]


def _split_at_once(
    lines: list[str], split: LineSplitter, bounds: TableBounds, plain: dict[int, set[str]]
) -> SavedChunk | None:
    """The lines by one call of pandas, unless `bounds.rows` might take one of them for no row."""
    width = len(bounds.names)
    if bounds.pending or len(lines) < MIN_COMPILED_ROWS:
        return None
    text = "".join(lines)
    middle = text.find("\n", len(text) // 2) + 1 if len(text) > MIN_HALVED else 0
    read = functools.partial(_read_csv, delimiter=split.delimiter, width=width, plain=plain)
    try:  # pandas lets go of the interpreter as it reads, so two halves take two cores
        halves = in_pairs(read, filter(None, [text[:middle], text[middle:]]))
    except ValueError:  # a row is too long, a quote is open, or a number is not plain
        return None
    columns = list(map(np.concatenate, zip(*halves)))
    if len(columns[0]) != len(lines) or any(np.isinf(columns[i]).any() for i in plain if i < width):
        return None
    saved = [column if i in plain else "\0".join(column) for i, column in enumerate(columns)]
    last = bounds.n_named - 1
    if not (_filled(saved[last]).all() and (last or width == 1)):
        # pandas pads a short row, and a line with only its first cell filled may be a note.
        countable = '"' not in text and split.delimiter != " "
        whole = countable and text.count(split.delimiter) == len(lines) * (width - 1)
        if not (whole and np.any([*map(_filled, saved[1:])], axis=0).all()):
            return None
    if 0 not in plain and any(map(COMMENT.match, set(columns[0]))):
        return None
    if bounds.header and all(map(_may_hold, columns, bounds.header)):
        return None
    numbers = range(split.count + 1, split.count + len(lines) + 1)
    split.count = numbers[-1]
    split.width = width
    bounds.n_rows += len(lines)
    again = functools.partial(_read_csv, text, split.delimiter, width, {}) if plain else None
    return SavedChunk(saved, np.zeros(len(lines), bool), numbers, again)


def _read_csv(
    text: str, delimiter: str, width: int, plain: dict[int, set[str]]
) -> list[np.ndarray]:
    """Strings, but floats in the `plain` columns, which map to their words for missing."""
    first = delimiter.join("0" * width) + "\n"  # it sets the width, and keeps True from being 1
    frame = pd.read_csv(
        io.BytesIO((first + text).encode()),
        sep=delimiter,
        engine="c",
        header=None,
        dtype={i: float if i in plain else object for i in range(width)},
        na_values=plain,
        keep_default_na=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
        **EXACT,
    )
    return [column.to_numpy()[1:] for _, column in frame.items()]


def _may_hold(column: np.ndarray, name: str) -> bool:
    if column.dtype == object:
        return name in column
    return name in MISSING_SPELLINGS or (
        bool(PLAIN_NUMBER.fullmatch(name)) and float(name) in column
    )


def _save(chunks: Iterable[SavedChunk], bounds: TableBounds, sep: str, scratch: Path) -> InputFile:
    unnamed_data = False
    with scratch.open("wb") as file:
        for chunk in chunks:
            unnamed = chunk.columns[bounds.n_named :]
            if sep == "," and any(map(_holds_a_number, unnamed)):
                raise ValueError(_about_unnamed_columns(bounds, sep))
            unnamed_data |= any(_filled(each).any() for each in unnamed)
            pickle.dump(chunk, file)
        pickle.dump(_transpose(bounds.finish(), bounds), file)

    def read(wanted: list[int], texts: list[int]) -> Iterator[Chunk]:
        with scratch.open("rb") as file:
            while file.peek(1):
                chunk = pickle.load(file)
                if chunk.lines:
                    yield Chunk(chunk.load(wanted, texts), chunk.empty, chunk.lines)

    warning = _about_unnamed_columns(bounds, sep) if unnamed_data else None
    has_header = bounds.header is not None
    return InputFile(bounds.label, bounds.names, read, has_header, sep, bounds.notes, warning)


def _holds_a_number(column: str | np.ndarray) -> bool:
    if isinstance(column, str):
        return any(map(is_number, column.split("\0")))
    return bool(_filled(column).any())


def _about_unnamed_columns(bounds: TableBounds, sep: str) -> str:
    cause = "decimal commas, or commas in unquoted text," if sep == "," else "stray separators"
    return (
        f"The last columns of {bounds.label}, after {bounds.names[bounds.n_named - 1]!r}, hold "
        f"data but have no name. If {cause} have split some cells in two, the values are under "
        "the wrong names. Otherwise, name those columns or remove them."
    )


def _transpose(rows: Iterable[Line], bounds: TableBounds) -> SavedChunk:
    rows = list(rows)
    width = len(bounds.names)
    flat = list(chain.from_iterable(cells or [""] * width for _, cells in rows))
    # With one column, an empty row is a missing value.
    empty = np.array([not cells and width > 1 for _, cells in rows], bool)
    return SavedChunk(
        ["\0".join(flat[i::width]) for i in range(width)], empty, [n for n, _ in rows]
    )


def _filled(column: str | np.ndarray) -> np.ndarray:
    if isinstance(column, str):
        return np.array([bool(cell.strip()) for cell in column.split("\0")])
    return ~np.isnan(column)
