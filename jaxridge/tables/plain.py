"""Sheets, aligned columns and other encodings, rewritten as CSV so that one reader serves all."""

import csv
import gzip
import shutil
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from jaxridge.support import checks
from jaxridge.tables.source import Format


def from_text(file: Path | None, encoding: str | None, out: Path) -> Path:
    """UTF-8 with one kind of line end. With no file, standard input is read."""
    opener: Any = gzip.open if file and file.suffix.lower() == ".gz" else open
    try:
        with (
            opener(file or sys.stdin.fileno(), "rt", encoding=encoding or "utf-8") as source,
            out.open("w", encoding="utf-8", newline="") as target,
        ):
            shutil.copyfileobj(source, target)
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known text encoding.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{file} is not a whole gzip file: {error}.") from None
    return out


def from_aligned(file: Path, out: Path) -> Path:
    """Any run of spaces and tabs separates, except inside quotes."""
    with file.open(encoding="utf-8-sig") as source:
        lines = (line.replace("\t", " ").strip() for line in source)
        try:
            return _write(csv.reader(lines, delimiter=" ", skipinitialspace=True, strict=True), out)
        except csv.Error as error:
            raise ValueError(
                f"The quotes in the space-separated columns are wrong: {error}."
            ) from None


def from_sheet(file: Path, form: Format, out: Path) -> tuple[str, ...]:
    """The sheet with this name or number, or else the first with anything in it. Returns notes."""
    sheet, decimal = form.sheet, form.decimal or "."
    try:
        with CalamineWorkbook.from_path(file) as book:
            names = book.sheet_names
            wanted = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            if sheet is not None:
                by_name = {str(i + 1): name for i, name in enumerate(names)} | {n: n for n in names}
                checks.known("sheet", [] if sheet in by_name else [sheet], names)
                wanted = [by_name[sheet]]
            for name in wanted:
                # --skip counts rows as the spreadsheet shows them, blank ones included.
                if rows := book.get_sheet_by_name(name).to_python(skip_empty_area=not form.skip):
                    _write(([_cell(value, decimal) for value in row] for row in rows), out)
                    return (f"Read the sheet {name!r}, one of {len(names)}.",) * (len(names) > 1)
    except CalamineError as error:
        raise ValueError(f"Cannot read {file} as a spreadsheet: {error}.") from None
    raise ValueError(f"{file} is empty." if sheet is None else f"The sheet {sheet!r} is empty.")


def _cell(value: Any, decimal: str) -> str:
    if isinstance(value, float):  # written as the text cells beside it will be read
        return repr(value).removesuffix(".0").replace(".", decimal)
    return " ".join(str(value).splitlines())


def _write(rows: Iterable[list[str]], out: Path) -> Path:
    with out.open("w", encoding="utf-8", newline="") as target:
        csv.writer(target, lineterminator="\n").writerows(rows)
    return out
