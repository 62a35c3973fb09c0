"""One table from any number of files, and its columns by name."""

import contextlib
import difflib
import fnmatch
import glob
import re
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from jaxridge.files import formats
from jaxridge.files.source import Chunk, Format, InputFile
from jaxridge.support.words import listing

INDEX_NAME = r"Unnamed: \d+|__index_level_\d+__"  # how pandas writes an index that has no name


class FileTable:
    """The columns go in the first file's order. One with no name goes by its number, from 1."""

    def __init__(self, sources: list[InputFile], form: Format, scratch: Path) -> None:
        self.sources = sources
        self.form = form
        self.scratch = scratch
        self.label = sources[0].label if len(sources) == 1 else f"{len(sources)} files"
        self.names = [name or str(i + 1) for i, name in enumerate(sources[0].names)]
        self.is_sparse = any(source.sparse is not None for source in sources)
        self._orders = [_order(source, sources[0]) for source in sources]

    def read(self, wanted: list[int], texts: list[int]) -> Iterator[tuple[InputFile, int, Chunk]]:
        """A pass over these columns. With each chunk come its file and the rows before it there."""
        for source, order in zip(self.sources, self._orders):
            before = 0
            for chunk in source.read([order[i] for i in wanted], [order[i] for i in texts]):
                yield source, before, chunk
                before += len(chunk.empty)

    def unnamed(self, column: int) -> bool:
        name = self.sources[0].names[column]
        return self.sources[0].has_header and (
            not name or re.fullmatch(INDEX_NAME, name) is not None
        )

    def matching(self, name: str) -> list[int]:
        """The columns with this name, or else with it in another letter case or spacing."""
        similar = self._positions.get(_normalised(name), [])
        return [i for i in similar if self.names[i] == name] or similar

    def find(self, name: str, role: str) -> list[int]:
        if found := self.matching(name):
            return found
        hint = f"The columns are: {listing(self.names)}. If those are a title, pass --skip."
        near = [other for other in self._positions if _normalised(name) in other][:3]
        if near := near or difflib.get_close_matches(
            _normalised(name), self._positions, cutoff=0.5
        ):
            nearest = (repr(self.names[self._positions[other][0]]) for other in near)
            hint = f"Did you mean {' or '.join(nearest)}?"
        if not self.sources[0].has_header:
            hint = (
                f"It has no header, so its columns go by number, from 1 to {len(self.names)}. "
                "If its first row does hold names, pass --header."
            )
        lines = [f"{self.label} has no column {name!r} ({role}). {hint}"]
        raise ValueError("\n".join([*lines, *self.sources[0].notes.values()]))

    def column(self, name: str, role: str) -> int:
        first, *others = self.find(name, role)
        if others:
            raise ValueError(
                f"Columns {first + 1} and {others[0] + 1} are both called {name!r}. Rename one."
            )
        return first

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for i, name in enumerate(map(_normalised, self.names)):
            positions.setdefault(name, []).append(i)
        return positions


@contextlib.contextmanager
def open_table(names: Sequence[str], form: Format) -> Iterator[FileTable]:
    if form.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , and not {form.decimal!r}.")
    with tempfile.TemporaryDirectory(prefix="jaxridge-") as folder:
        sources = [formats.open_source(n, form, Path(folder, str(i))) for i, n in enumerate(names)]
        yield FileTable(sources, form, Path(folder))


def expand(patterns: Sequence[str]) -> list[str]:
    """Each pattern is a file's name, a glob, a folder of Parquet, or "-" for standard input."""
    names = [name for pattern in patterns for name in _expand(pattern)]
    if len(names) > 1 or names != list(patterns):
        parents = {
            folder
            for name in names
            if _is_parquet(name)
            for folder in Path(name).absolute().parents
        }
        for folder in parents:
            if (folder / "_delta_log").is_dir():
                raise ValueError(
                    f"{folder} is a Delta table: it has a _delta_log, and its Parquet files may "
                    "hold rows that were deleted or replaced. Export it as plain Parquet."
                )
    return names


def _expand(pattern: str) -> list[str]:
    if Path(pattern).is_dir():
        if found := [name for name in _glob(f"{glob.escape(pattern)}/**/*") if _is_parquet(name)]:
            return found
        raise ValueError(f"{pattern} is a folder. Name its files: '{Path(pattern, '*.csv')}'.")
    if found := [pattern] if pattern == "-" or Path(pattern).exists() else _glob(pattern):
        return found
    raise FileNotFoundError(f"There is no file {pattern}.")


def _glob(pattern: str) -> list[str]:
    """As in Spark, a wildcard passes over Parquet whose name or folder starts with _ or a dot."""
    named = [part for part in Path(pattern).parts if part.startswith("_")]

    def is_hidden(part: str) -> bool:  # _year=2024 is a partition
        return (
            part[0] == "_" and "=" not in part and not any(fnmatch.fnmatch(part, n) for n in named)
        )

    files = (name for name in glob.glob(pattern, recursive=True) if Path(name).is_file())
    return sorted(n for n in files if not (_is_parquet(n) and any(map(is_hidden, Path(n).parts))))


def _is_parquet(name: str) -> bool:
    return name.lower().removesuffix(".gz").removesuffix(".gzip").endswith(formats.PARQUET)


def _normalised(name: str) -> str:
    """Without letter case, extra spaces, or the # that NumPy puts before the first name."""
    return " ".join(unicodedata.normalize("NFC", name).split()).removeprefix("# ").casefold()


def _order(source: InputFile, first: InputFile) -> Sequence[int]:
    """Where a file has the first file's columns."""
    if source.names == first.names:
        return range(len(first.names))
    positions = {name: i for i, name in enumerate(source.names)}
    if sorted(source.names) != sorted(first.names) or len(positions) < len(first.names):
        differ = listing(sorted(set(source.names) ^ set(first.names)) or ["their number"])
        raise ValueError(f"The columns of {source.label} and {first.label} differ in {differ}.")
    return [positions[name] for name in first.names]
