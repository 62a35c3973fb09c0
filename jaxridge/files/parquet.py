"""Parquet, read by DuckDB. Folders such as city=a/ add columns."""

import base64
import contextlib
import functools
import glob
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import duckdb
import numpy as np

from jaxridge.files import source
from jaxridge.files.source import DATES, Chunk, InputFile

NUMERIC = r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)"
NESTED = r".*\]|(STRUCT|MAP|UNION|BLOB).*"
TEMPORAL = r"DATE|TIME.*|INTERVAL"
ARROW_DURATION = 18  # among Arrow's types
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
VECTOR = 2048  # DuckDB hands over rows in multiples of this
SCAN = "read_parquet($file, hive_partitioning=false)"


def read(file: Path, label: str, folder: Path) -> InputFile:
    with _query(f"DESCRIBE FROM {SCAN}", file, label) as result:
        types = [row[1] for row in result.fetchall()]
    names = _names(file, label)
    unusable = {name: DATES for name, kind in zip(names, types) if re.fullmatch(TEMPORAL, kind)}
    unusable |= {name: DATES for name, timed in zip(names, _durations(file, label)) if timed}
    unusable |= {
        name: "lists or records" for name, t in zip(names, types) if re.fullmatch(NESTED, t)
    }
    pairs = (unquote(part).partition("=") for part in folder.parts if "=" in part)
    partitions = {k: v.replace(NULL_PARTITION, "") for k, _, v in pairs if k not in names}

    def cell(i: int, as_text: bool) -> str:
        if i >= len(names):
            return "'" + list(partitions.values())[i - len(names)].replace("'", "''") + "'"
        if as_text or not re.fullmatch(NUMERIC, types[i]):
            return f"coalesce(#{i + 1}::VARCHAR, '')"
        return f"#{i + 1}" if types[i] == "FLOAT" else f"#{i + 1}::DOUBLE"

    def chunks(wanted: list[int], texts: list[int]) -> Iterator[Chunk]:
        # With one column, an empty row is a missing value.
        empty = [str(len(names) > 1), *(f"#{i + 1} IS NULL" for i in range(len(names)))]
        cells = [*(cell(i, False) for i in wanted), *(cell(i, True) for i in texts)]
        vectors = 4 * source.CHUNK_CELLS // VECTOR // (len(cells) + 1) + 1  # numbers take less room
        named = (f"{each} AS v{j}" for j, each in enumerate([" AND ".join(empty), *cells]))
        with _query(f"SELECT {', '.join(named)} FROM {SCAN}", file, label) as result:
            while len(frame := result.fetch_df_chunk(vectors)):
                is_empty, *columns = (np.asarray(column) for _, column in frame.items())
                yield Chunk([c.tolist() if c.dtype == object else c for c in columns], is_empty)

    typed_text = frozenset(name for name, kind in zip(names, types) if kind == "VARCHAR")
    return InputFile(
        label,
        [*names, *partitions],
        chunks,
        unusable=unusable,
        typed_text=typed_text,
        partitions=partitions,
    )


def _names(file: Path, label: str) -> list[str]:
    """DuckDB's own names ignore letter case, and rename Price if there is a price."""
    names = []
    nested = 0  # fields still to come inside the last column
    with _query("SELECT name, num_children FROM parquet_schema($file)", file, label) as result:
        for name, children in result.fetchall()[1:]:
            if not nested:
                names.append(name.strip())
            nested = max(nested - 1, 0) + (children or 0)
    return names


def _durations(file: Path, label: str) -> list[bool]:
    """For each column, whether it holds durations or periods.

    Parquet has no such types. pandas, polars and pyarrow store plain integers, and keep the type in
    an Arrow schema beside them, which DuckDB does not read. That is a FlatBuffer, whose slots are
    numbered in Arrow's Message.fbs and Schema.fbs.
    """
    sql = "SELECT value FROM parquet_kv_metadata($file) WHERE key = 'ARROW:schema'"
    with _query(sql, file, label) as result:
        if (row := result.fetchone()) is None:
            return []
    data = base64.b64decode(row[0]).removeprefix(b"\xff" * 4)[4:]  # after a marker and the length

    def integer(at: int, size: int = 4) -> int:
        return int.from_bytes(data[at : at + size], "little", signed=size == 4)

    def follow(at: int) -> int:
        return at + integer(at)

    def slot(table: int, number: int) -> int:
        """Where a table keeps one of its values, or 0 if it has none."""
        vtable = table - integer(table)
        entry = 4 + 2 * number
        offset = integer(vtable + entry, 2) if entry < integer(vtable, 2) else 0
        return offset and table + offset

    def tables(at: int) -> list[int]:
        count = min(integer(follow(at)), len(data)) if at else 0
        return [follow(follow(at) + 4 + 4 * i) for i in range(count)]

    def is_timed(field: int) -> bool:
        values = (follow(slot(pair, 1)) + 4 for pair in tables(slot(field, 6)))  # custom_metadata
        period = any(data.startswith(b"pandas.period", value) for value in values)
        return period or integer(slot(field, 2), 1) == ARROW_DURATION  # type_type

    schema = follow(slot(follow(0), 2))  # the message's header
    return [is_timed(field) for field in tables(slot(schema, 1))]


@functools.cache
def _engine() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={"autoinstall_known_extensions": False, "enable_external_file_cache": False}
    )


@contextlib.contextmanager
def _query(sql: str, file: Path, label: str) -> Iterator[duckdb.DuckDBPyConnection]:
    try:
        with _engine().cursor() as cursor:
            cursor.execute("SET enable_progress_bar = false")
            # DuckDB would take brackets and stars in a name for a pattern.
            yield cursor.execute(sql, {"file": glob.escape(str(file.absolute()))})
    except (duckdb.Error, RuntimeError) as error:
        if isinstance(error, duckdb.InterruptException) or "Query interrupted" in str(error):
            raise KeyboardInterrupt from None
        raise ValueError(f"Cannot read {label}: {str(error).splitlines()[0][:300]}") from None
