"""Parquet, read by DuckDB. Folders such as city=a/ add columns."""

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
from jaxridge.files.source import Piece, Source

NUMERIC = r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)"
NESTED = r".*\]|(STRUCT|MAP|UNION|BLOB).*"
VECTOR = 2048  # DuckDB hands over rows in multiples of this
SCAN = "read_parquet($file, hive_partitioning=false)"


def opened(file: Path, label: str) -> Source:
    with _query(f"DESCRIBE FROM {SCAN}", file, label) as result:
        types = [row[1] for row in result.fetchall()]
    # DuckDB's own names ignore letter case, and rename Price if there is a price.
    with _query("SELECT name, num_children FROM parquet_schema($file)", file, label) as result:
        names, inner = [], 0
        for name, children in result.fetchall()[1:]:
            names += [name.strip()] * (inner == 0)
            inner = max(inner - 1, 0) + (children or 0)
    pairs = (unquote(part).partition("=") for part in file.parent.parts if "=" in part)
    folders = {
        k: v.replace("__HIVE_DEFAULT_PARTITION__", "") for k, _, v in pairs if k not in names
    }

    def cell(i: int, as_text: bool) -> str:
        if i >= len(names):
            return "'" + list(folders.values())[i - len(names)].replace("'", "''") + "'"
        if as_text or not re.fullmatch(NUMERIC, types[i]):
            return f"coalesce(#{i + 1}::VARCHAR, '')"
        return f"#{i + 1}" if types[i] == "FLOAT" else f"#{i + 1}::DOUBLE"

    def read(wanted: list[int], texts: list[int]) -> Iterator[Piece]:
        # With one column, an empty row is a gap in it.
        empty = [str(len(names) > 1), *(f"#{i + 1} IS NULL" for i in range(len(names)))]
        cells = [*(cell(i, False) for i in wanted), *(cell(i, True) for i in texts)]
        vectors = 4 * source.CHUNK_CELLS // VECTOR // (len(cells) + 1) + 1  # numbers take less room
        named = (f"{each} AS v{j}" for j, each in enumerate([" AND ".join(empty), *cells]))
        with _query(f"SELECT {', '.join(named)} FROM {SCAN}", file, label) as result:
            while len(frame := result.fetch_df_chunk(vectors)):
                first, *columns = (np.asarray(column) for _, column in frame.items())
                yield Piece([c.tolist() if c.dtype == object else c for c in columns], first)

    nested = frozenset(name for name, kind in zip(names, types) if re.fullmatch(NESTED, kind))
    return Source(label, [*names, *folders], read, nested=nested, folders=folders)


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
