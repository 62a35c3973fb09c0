"""What the user says about a file, and what every kind of file is opened as."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

CHUNK_CELLS = 2**18  # read at a time; as Python's strings they take about 20 MB
MIN_ROWS = 100  # in a chunk, since each of its columns has a fixed cost
DATES = "dates or times"  # the reason given for leaving such a column out


@dataclass(frozen=True)
class ParsedColumn:
    """Cells of text that are all plain numbers, with a decimal point, or missing."""

    values: np.ndarray
    text: Callable[[], list[str]]  # splits the lines again, so it is slow

    def __iter__(self) -> Iterator[str]:
        return iter(self.text())


Column = list[str] | ParsedColumn | np.ndarray  # an array where the file itself stores numbers


@dataclass(frozen=True)
class Format:
    """Anything left as None is found from the file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip: int | None = None
    header: bool | None = None
    na: tuple[str, ...] = ()


class Chunk(NamedTuple):
    """Consecutive rows of one file."""

    columns: Iterable[Column]
    empty: np.ndarray  # for each row: none of its cells is filled
    lines: Sequence[int] = ()  # each row's line number, in a file that has lines


@dataclass(frozen=True)
class InputFile:
    """One file. `read(wanted, texts)` is a pass over those columns, with `texts` as strings."""

    label: str  # for messages
    names: list[str]  # "" where the header has none
    read: Callable[[list[int], list[int]], Iterator[Chunk]]
    has_header: bool = True
    sep: str | None = None
    notes: dict[str, str] = field(default_factory=dict)  # by subject
    warning: str | None = None
    unusable: dict[str, str] = field(default_factory=dict)  # why a column's type is no feature
    typed_text: frozenset[str] = frozenset()  # columns that the file itself stores as text
    partitions: dict[str, str] = field(default_factory=dict)  # columns from a path, as in city=a/
    sparse: csr_array | None = None  # LIBSVM's inputs, by index; its one column is the target
