"""One table from any number of files: CSV, TSV, aligned text, Parquet and spreadsheets."""

import difflib
import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from jaxridge.tables import cells, plain, text
from jaxridge.tables.source import Engine, Format, Source, file_literal, reading

SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq", ".parq")
IN_PLACE = 2**28  # bytes; a text file above this size is not copied to mend its line ends
NUMERIC_TYPE = r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)"
INDEX_NAME = r"Unnamed: \d+|__index_level_\d+__"  # how pandas writes an index that has no name


@dataclass(frozen=True)
class Table:
    engine: Engine
    form: Format
    sources: list[Source]  # each with the same columns in the same order

    @property
    def label(self) -> str:
        return self.sources[0].label if len(self.sources) == 1 else f"{len(self.sources)} files"

    @cached_property
    def names(self) -> list[str]:
        """A column with no name goes by its number, from 1."""
        return [name or str(i + 1) for i, name in enumerate(self.sources[0].names)]

    @cached_property
    def typed(self) -> frozenset[int]:
        return frozenset.intersection(*(source.typed for source in self.sources))

    def unnamed(self, column: int) -> bool:
        name = self.sources[0].names[column]
        return self.sources[0].headed and (not name or re.fullmatch(INDEX_NAME, name) is not None)

    def text(self, columns: Sequence[int]) -> str:
        """A query for every cell of these columns: i, its column, and v, its trimmed text.

        In one long column, a query about the cells is as short for 4,000 columns as for 4.
        """
        listed = f"unnest('{list(columns)}'::INTEGER[]) AS i, unnest({cells.listed(columns)}) AS v"
        long = " UNION ALL ".join(f"SELECT {listed} FROM ({s.query})" for s in self.sources)
        return f"SELECT i, {cells.trimmed('v')} AS v FROM ({long})"

    def matching(self, name: str) -> list[int]:
        """The columns with this name, or else with it in another letter case or spacing."""
        similar = self._places.get(_loose(name), [])
        return [i for i in similar if self.names[i] == name] or similar

    def find(self, name: str, role: str) -> list[int]:
        if found := self.matching(name):
            return found
        hint = f"The columns are: {listing(self.names)}. If those are a title, pass --skip."
        near = [other for other in self._loose if _loose(name) in other][:3]
        if near := near or difflib.get_close_matches(_loose(name), self._loose, cutoff=0.5):
            nearest = (repr(self.names[self._loose.index(other)]) for other in near)
            hint = f"Did you mean {' or '.join(nearest)}?"
        if not self.sources[0].headed:
            hint = (
                f"It has no header, so its columns go by number, from 1 to {len(self.names)}. "
                "If its first row does hold names, pass --header."
            )
        raise ValueError(f"{self.label} has no column {name!r} ({role}). {hint}")

    def column(self, name: str, role: str) -> int:
        first, *others = self.find(name, role)
        if others:
            raise ValueError(
                f"Columns {first + 1} and {others[0] + 1} are both called {name!r}. Rename one."
            )
        return first

    @cached_property
    def _loose(self) -> list[str]:
        return [_loose(name) for name in self.names]

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for i, name in enumerate(self._loose):
            places.setdefault(name, []).append(i)
        return places


def open_table(engine: Engine, names: Sequence[str], form: Format) -> Table:
    if form.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , and not {form.decimal!r}.")
    first, *rest = (_open(engine, name, form) for name in names)
    engine.limit_memory(len(first.names))
    return Table(engine, form, [first, *(_in_order(source, first) for source in rest)])


def expand(patterns: Sequence[str]) -> list[str]:
    """Each pattern is a file's name, a glob, or "-" for standard input."""
    return [name for pattern in patterns for name in _expand(pattern)]


def listing(items: Sequence[str], most: int = 20) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)


def _loose(name: str) -> str:
    return " ".join(name.split()).casefold()


def _expand(pattern: str) -> list[str]:
    if Path(pattern).is_dir():
        raise ValueError(
            f"{pattern} is a folder. Name its files, as in '{Path(pattern, '*.csv')}'."
        )
    if pattern == "-" or Path(pattern).exists():
        return [pattern]
    if found := sorted(f for f in glob.glob(pattern, recursive=True) if Path(f).is_file()):
        return found
    raise FileNotFoundError(f"There is no file {pattern}.")


def _open(engine: Engine, name: str, form: Format) -> Source:
    file, label = Path(name), "Standard input" if name == "-" else name
    with reading(label):
        if file.suffix.lower() in SHEETS:
            notes = plain.from_sheet(file, form, copy := engine.scratch())
            source = text.delimited(engine, copy, label, replace(form, sep=","))
            return replace(source, notes=notes + source.notes)
        if form.sheet is not None:
            raise ValueError(f"--sheet is for spreadsheets, and {label} is not one.")
        if file.suffix.lower() in PARQUET:
            return _parquet(engine, file)
        if (
            name == "-"
            or form.encoding
            or form.sep in ("space", " ")
            or file.stat().st_size < IN_PLACE
        ):
            file = plain.from_text(None if name == "-" else file, form.encoding, engine.scratch())
        return text.delimited(engine, file, label, form)


def _parquet(engine: Engine, file: Path) -> Source:
    scan = f"read_parquet({file_literal(file)}, hive_partitioning=false)"
    names, types = zip(*(row[:2] for row in engine.rows(f"DESCRIBE FROM {scan}")))
    aliases = ", ".join(f"c{i}" for i in range(len(names)))
    query = f"SELECT *, false AS ragged FROM {scan} AS file({aliases})"
    typed = frozenset(i for i, kind in enumerate(types) if re.fullmatch(NUMERIC_TYPE, kind))
    return Source(str(file), query, [name.strip() for name in names], True, typed)


def _in_order(source: Source, first: Source) -> Source:
    if source.names == first.names:
        return source
    if sorted(source.names) != sorted(first.names) or len(set(first.names)) < len(first.names):
        differ = sorted(set(source.names) ^ set(first.names)) or ["their number"]
        raise ValueError(
            f"{source.label} and {first.label} must have the same columns, but differ in "
            f"{listing(differ)}."
        )
    places = [source.names.index(name) for name in first.names]
    moved = ", ".join(f"c{old} AS c{new}" for new, old in enumerate(places))
    typed = frozenset(new for new, old in enumerate(places) if old in source.typed)
    query = f"SELECT {moved}, ragged FROM ({source.query})"
    return replace(source, query=query, names=first.names, typed=typed)
