"""Parquet, read by pyarrow. Folders such as city=a/ add columns."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from jaxridge.files import source
from jaxridge.files.source import DATES, Chunk, Column, InputFile

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
NUMBERS_PER_CELL = 4  # that take the room of one cell of text
BUFFER = 2**16  # bytes for each column, so that a large row group is not read whole
TEXT = (pa.string(), pa.large_string(), pa.string_view())


def read(file: Path, label: str, folder: Path) -> InputFile:
    with _opened(file, label) as parquet:
        fields = list(parquet.schema_arrow)
        intervals = {each.path for each in parquet.schema if each.converted_type == "INTERVAL"}
    names = [field.name.strip() for field in fields]
    reasons = [DATES if field.name in intervals else _why_unusable(field) for field in fields]
    pairs = (unquote(part).partition("=") for part in folder.parts if "=" in part)
    partitions = {k: v.replace(NULL_PARTITION, "") for k, _, v in pairs if k not in names}

    def column(batch: pa.RecordBatch, i: int, *, as_text: bool) -> Column:
        if i >= len(names):
            return [list(partitions.values())[i - len(names)]] * len(batch)
        values = batch[i].dictionary_decode() if types.is_dictionary(batch[i].type) else batch[i]
        return _numbers(values) if _is_numeric(values.type) and not as_text else _texts(values)

    def chunks(wanted: list[int], texts: list[int]) -> Iterator[Chunk]:
        size = NUMBERS_PER_CELL * source.CHUNK_CELLS // max(len(names), 1) + source.MIN_ROWS
        with _opened(file, label) as parquet:
            for batch in parquet.iter_batches(size):
                columns = [column(batch, i, as_text=False) for i in wanted]
                columns += [column(batch, i, as_text=True) for i in texts]
                yield Chunk(columns, _is_empty(batch))

    return InputFile(
        label,
        [*names, *partitions],
        chunks,
        unusable={name: reason for name, reason in zip(names, reasons) if reason},
        typed_text=frozenset(n for n, field in zip(names, fields) if _plain(field.type) in TEXT),
        partitions=partitions,
    )


@contextlib.contextmanager
def _opened(file: Path, label: str) -> Iterator[pq.ParquetFile]:
    """By a file object, since pyarrow would take some names for addresses."""
    try:
        with file.open("rb") as stream:
            yield pq.ParquetFile(stream, buffer_size=BUFFER, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ValueError(f"Cannot read {label}: {str(error).splitlines()[0][:300]}") from None


def _plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if types.is_dictionary(kind) else kind


def _why_unusable(field: pa.Field) -> str | None:
    kind = _plain(field.type)
    # A period is an integer to Arrow, unless pandas happens to have registered its type.
    if types.is_temporal(kind) or "pandas.period" in f"{kind} {field.metadata}":
        return DATES
    stored = getattr(kind, "storage_type", kind)
    return "lists or records" if types.is_nested(stored) or "binary" in str(kind) else None


def _is_numeric(kind: pa.DataType) -> bool:
    return types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)


def _numbers(values: pa.Array) -> np.ndarray:
    """A narrow float stays one, so that its rank is judged as in Python."""
    if types.is_decimal(values.type):  # only the way through text rounds correctly
        values = values.cast(pa.string()).cast(pa.float64())
    array = values.to_numpy(zero_copy_only=False)
    return array.astype(np.float32 if array.dtype in (np.float16, np.float32) else float)


def _texts(values: pa.Array) -> list[str]:
    if values.type in TEXT or types.is_boolean(values.type) or types.is_integer(values.type):
        return values.cast(pa.large_string()).fill_null("").to_pylist()
    cells = _numbers(values) if types.is_floating(values.type) else values.to_pylist()
    return [str(cell) if valid else "" for cell, valid in zip(cells, values.is_valid().to_pylist())]


def _is_empty(batch: pa.RecordBatch) -> np.ndarray:
    """With one column, an empty row is a missing value."""
    if batch.num_columns == 1 or not all(values.null_count for values in batch.columns):
        return np.zeros(len(batch), bool)
    return functools.reduce(np.logical_and, (np.asarray(each.is_null()) for each in batch.columns))
