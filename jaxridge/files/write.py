"""CSV that a spreadsheet opens as it was meant."""

import csv
import math
from collections.abc import Iterable
from pathlib import Path

from jaxridge.files.cells import is_number


def write_csv(file: Path, rows: Iterable[Iterable[object]]) -> None:
    """Numbers keep every digit, and NaN becomes an empty cell."""
    with file.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str):  # an apostrophe stops a spreadsheet from running it as a formula
        formula = value.startswith(("=", "+", "-", "@", "\t", "\r")) and not is_number(value)
        return f"'{value}" if formula else value
    return "" if isinstance(value, float) and math.isnan(value) else value
