"""What the user says of a file, and what every kind of file becomes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

CHUNK_CELLS = 2**18  # read at a time; as Python's strings they take about 20 MB

Column = list[str] | np.ndarray  # an array of floats where the file stores numbers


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


class Piece(NamedTuple):
    """Consecutive rows of one file."""

    columns: Iterable[Column]
    empty: np.ndarray  # for each row: none of its cells is filled
    lines: Sequence[int] = ()  # where each row stands, in a file that has lines


@dataclass(frozen=True)
class Source:
    """`read(wanted, texts)` is a pass over those columns. The second lot are always strings."""

    label: str  # for messages
    names: list[str]  # "" where the header has none
    read: Callable[[list[int], list[int]], Iterator[Piece]]
    headed: bool = True
    sep: str | None = None
    notes: dict[str, str] = field(default_factory=dict)  # by subject
    nested: frozenset[str] = frozenset()  # the columns of lists or records
    folders: dict[str, str] = field(default_factory=dict)  # columns from a path, as in city=a/
    sparse: csr_array | None = None  # LIBSVM's inputs, by index; its one column is the target
