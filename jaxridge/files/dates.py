"""Whether a table's rows are in order of time, going by its columns of dates."""

import re
import warnings
from collections.abc import Iterable
from itertools import islice

import numpy as np
import pandas as pd

from jaxridge.files.cells import DATE
from jaxridge.files.source import DATES
from jaxridge.files.table import FileTable

SAMPLE = 100  # the first cells of a column, which show whether it holds dates
TIME_OF_DAY = r"\d\d?:\d\d.*"  # it starts again each day, so it says nothing of the order


def unordered(table: FileTable, columns: Iterable[int]) -> list[str]:
    """The names of the dates among these columns, unless one of them is in rising order."""
    columns = list(columns)
    _, _, first = next(table.read([], columns))
    dated = [i for i, cells in zip(columns, first.columns) if _holds_dates(table, i, cells)]
    chunks = [
        [pd.Series(c, dtype=object) for c in chunk.columns] for *_, chunk in table.read([], dated)
    ]
    if any(_is_rising(pd.concat(parts).str.strip()) for parts in zip(*chunks)):
        return []
    return [table.names[i] for i in dated]


def _holds_dates(table: FileTable, column: int, cells: Iterable[str]) -> bool:
    filled = [cell for cell in map(str.strip, islice(cells, SAMPLE)) if cell]
    dates = [cell for cell in filled if re.fullmatch(DATE, cell)]
    if any(re.fullmatch(TIME_OF_DAY, cell) for cell in dates):
        return False
    typed = table.sources[0].unusable.get(table.names[column]) == DATES
    return typed or 2 * len(dates) > len(filled)


def _is_rising(cells: pd.Series) -> bool:
    """01/02/2024 can be read two ways. Of the readings that fit the most cells, one is enough."""
    if cells.str.fullmatch(r"-?\d*").all():  # Parquet's periods
        return bool((np.diff(pd.to_numeric(cells).dropna()) >= 0).all())
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on the format that it infers
        readings = [
            pd.to_datetime(cells, errors="coerce", dayfirst=dayfirst, utc=True).dropna()
            for dayfirst in (False, True)
        ]
    most = max(map(len, readings))
    return any(dates.is_monotonic_increasing for dates in readings if len(dates) == most)
