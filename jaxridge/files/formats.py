"""Which kind of file a name stands for, and how each kind is opened. Others are refused by name."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from jaxridge.files import libsvm, text
from jaxridge.files.source import Format, InputFile
from jaxridge.support import checks
from jaxridge.support.words import listing

SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq", ".parq")
COMPRESSED: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# Each line: what the format is called, its suffixes, and a pattern for how its files start.
REFUSED = r"""
JSON                             json jsonl ndjson  \s*(\[\s*)*(\{\s*"|\[\s*\[)
XML or HTML                      xml html htm       \s*<(\?xml|!(?i:doctype)|html|table)
Weka's ARFF                      arff               (%.*\n|\s)*@(?i:relation)
Matrix Market                    mtx                %%MatrixMarket
Arrow or Feather                 arrow feather ipc  ARROW1
HDF5 or NetCDF                   h5 hdf5 nc         .HDF|CDF[\x01\x02]
NumPy's own format               npy npz            .NUMPY
a Python pickle                  pkl pickle         \x80[\x02-\x05]
R's own format                   rds rda rdata      RDX[23]
MATLAB's own format              mat                MATLAB \d\.\d MAT-file
Stata's own format               dta                <stata_dta>
SPSS's own format                sav zsav           \$FL[23]
SAS's own format                 sas7bdat xpt       HEADER RECORD\*
a database                       sqlite db duckdb   SQLite format 3
Avro or ORC                      avro orc           Obj\x01
a PDF                            pdf                %PDF-
a ZIP or other archive           zip tar 7z zst     PK\x03\x04|7z\xbc\xaf|\(\xb5/\xfd
"""
PARQUET_START = b"PAR1\x15"
BATCH = 2**16  # characters of whole lines that are decoded at a time
PEEK = 4096  # bytes that show a file's format


def open_source(name: str, form: Format, scratch: Path) -> InputFile:
    """A pipe can be read only once, so a format is told by peeking."""
    label = "Standard input" if name == "-" else name
    path = Path(name)
    suffix = path.suffix.lower()
    if suffix in SHEETS:
        return _read_sheet(name, form, scratch)
    if form.sheet is not None:
        raise ValueError(f"--sheet is for spreadsheets, and {label} is not one.")
    with open(os.dup(0) if name == "-" else name, "rb") as stream, _reading_errors(label):
        # A name such as t.parquet.gz mostly means that the pages inside the file are compressed.
        compressed = suffix in COMPRESSED and not stream.peek(PEEK).startswith(PARQUET_START)
        content = COMPRESSED[suffix](stream) if compressed else stream
        start = content.peek(PEEK)[:PEEK]
        if suffix in PARQUET or start.startswith(PARQUET_START):
            from jaxridge.files import parquet  # pyarrow.parquet is slow to import

            if compressed or not path.is_file():  # Parquet is read from its end
                with scratch.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
                return parquet.read(scratch, label, path.parent)
            return parquet.read(path, label, path.parent)
        if suffix in (".svm", ".libsvm") or re.match(libsvm.START, start):
            return libsvm.read(content, label)
        _refuse_other_formats(label, suffix, start)
        lines = chain.from_iterable(_line_batches(content, label, form.encoding))
        return text.read_delimited(lines, label, form, scratch)


@contextlib.contextmanager
def _reading_errors(label: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if getattr(error, "errno", None):  # from the system, such as a full disk
            raise OSError(f"Cannot copy {label} to the temporary folder: {error}.") from None
        raise ValueError(f"{label} is not a whole gzip, bzip2 or xz file: {error}.") from None


def _refuse_other_formats(label: str, suffix: str, start: bytes) -> None:
    for row in REFUSED.strip().splitlines():
        kind, suffixes, pattern = re.split("  +", row)
        if suffix[1:] in suffixes.split() or re.match(pattern.encode(), start):
            raise ValueError(
                f"{label} is {kind}, which jaxridge does not read. Give it CSV or other delimited "
                "text, Parquet, a spreadsheet or LIBSVM, under the usual suffix."
            )


def _line_batches(stream: BinaryIO, label: str, encoding: str | None) -> Iterator[list[str]]:
    """With spaces for NULs. In batches, no Python code runs for a line that has none."""
    try:
        with io.TextIOWrapper(stream, encoding or "utf-8") as lines:
            first = lines.readline().removeprefix("\ufeff")
            if re.search("\0[^\0]\0", first):  # UTF-16 passes for UTF-8, with NULs between letters
                raise UnicodeError
            for batch in chain([[first]], iter(lambda: lines.readlines(BATCH), [])):
                yield [t.replace("\0", " ") for t in batch] if "\0" in "".join(batch) else batch
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known text encoding.") from None
    except UnicodeError:
        raise ValueError(
            f"{label} is not text in the expected encoding, which is UTF-8 by default. Name its "
            "own with --encoding, such as cp1252 or utf-16."
        ) from None


def _read_sheet(label: str, form: Format, scratch: Path) -> InputFile:
    """The sheet with this name or number, or else the first with anything in it."""

    def cell(value: object) -> str:
        if isinstance(value, float):  # written as the text cells beside it will be read
            return repr(value).removesuffix(".0").replace(".", form.decimal or ".")
        return " ".join(str(value).replace("\0", " ").splitlines())

    try:
        with CalamineWorkbook.from_path(label) as book:
            names = book.sheet_names
            wanted = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            if form.sheet is not None:
                by_name = {str(i + 1): name for i, name in enumerate(names)} | {n: n for n in names}
                checks.known("sheet", [] if form.sheet in by_name else [form.sheet], names)
                wanted = [by_name[form.sheet]]
            sheet = next((s for s in map(book.get_sheet_by_name, wanted) if s.start), None)
    except CalamineError as error:
        raise ValueError(f"Cannot read {label} as a spreadsheet: {error}.") from None
    if sheet is None or sheet.start is None:
        raise ValueError(f"{f'The sheet {form.sheet!r}' if form.sheet else label} is empty.")
    # Lines are numbered as the spreadsheet shows them, blank ones included.
    rows = ([*map(cell, row[sheet.start[1] :])] for row in sheet.to_python(skip_empty_area=False))
    source = text.read_cells(islice(enumerate(rows, 1), form.skip, None), label, form, scratch)
    if len(names) > 1:
        source.notes["sheet"] = f"Read the sheet {sheet.name!r}. --sheet takes {listing(names)}."
    return source
