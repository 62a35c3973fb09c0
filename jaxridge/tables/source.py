"""What every kind of file becomes: a DuckDB query over columns c0, c1, …"""

import contextlib
import glob
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb

MEMORY = 512  # MB: DuckDB's share; it spills the rest to the scratch folder
MEMORY_PER_COLUMN = 0.5  # it cannot spill its buffers, and each column has several


@dataclass(frozen=True)
class Format:
    """What the user says of a file. Anything left as None is found from the file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip: int | None = None
    header: bool | None = None
    na: tuple[str, ...] = ()


@dataclass(frozen=True)
class Source:
    label: str  # for messages
    query: str  # gives the cells c0, c1, …, and `ragged`: the row has too many or too few
    names: list[str]  # "" where the header has none
    headed: bool
    typed: frozenset[int] = frozenset()  # columns stored as numbers, not as text
    sep: str | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Engine:
    connection: duckdb.DuckDBPyConnection
    folder: Path

    def rows(self, query: str) -> list[tuple]:
        return self.connection.execute(query).fetchall()

    def limit_memory(self, columns: int) -> None:
        self.rows(f"SET memory_limit = '{MEMORY + MEMORY_PER_COLUMN * columns}MB'")

    def scratch(self) -> Path:
        return self.folder / f"{uuid.uuid4().hex}.csv"


@contextlib.contextmanager
def engine() -> Iterator[Engine]:
    with tempfile.TemporaryDirectory(prefix="jaxridge-") as folder:
        config: dict = {"temp_directory": folder}
        config |= {"autoinstall_known_extensions": False, "enable_external_file_cache": False}
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield Engine(connection, Path(folder))


@contextlib.contextmanager
def reading(label: str) -> Iterator[None]:
    """DuckDB's errors, without the advice that is meant for people who write SQL."""
    try:
        yield
    except (duckdb.Error, RuntimeError, UnicodeError) as error:
        text = str(error)
        if isinstance(error, duckdb.InterruptException) or "Query interrupted" in text:
            raise KeyboardInterrupt from None
        if isinstance(error, UnicodeError) or "Invalid unicode" in text:
            raise ValueError(
                f"{label} is not text in the expected encoding, which is UTF-8 by default. Name "
                "its own with --encoding, such as cp1252 or utf-16. If it is compressed, unpack it."
            ) from None
        if "when sniffing" in text:
            text = "Its quotes or separators are not consistent. Try --sep or --skip."
        lines = text.partition("Possible ")[0].partition("\nLINE ")[0].splitlines()
        cause = " ".join(line[:200] for line in lines[:2] + lines[2:][-3:] if line.strip())
        raise ValueError(f"Cannot read {label}: {cause}") from None


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    """DuckDB would take brackets and stars in a name for a pattern."""
    return literal(glob.escape(str(path.absolute())))
