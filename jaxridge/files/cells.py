"""What a cell of text means: a missing value, a number, a date or a word."""

import contextlib
import functools
import re

import numpy as np
import pandas as pd

from jaxridge.files.source import Column, ParsedColumn

MISSING = ("?", "na", "n/a", "#n/a", "nan", "<na>", "null")
GROUPING = " \t\u00a0\u202f\u3000'’"  # between thousands, beside the point or the comma

NUMBER = rf"[-+−]?([.,]*\d[\d.,]*|\d{{1,3}}([{GROUPING}]\d{{3}})+([.,]\d+)?)([eE][-+]?\d+)?"
WITH_UNIT = rf"([-(]?[A-Z]{{0,2}}[$¢-¥฿₠-⃀￥]|[(<>≤≥]) ?{NUMBER}\)?|{NUMBER} ?\D{{1,12}}"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    r"((?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(\d{{4}}年\d\d?月(\d\d?日)?|\d{{4}}[- ]?Q[1-4]|Q[1-4][- ]\d{{4}}|\d\d?-{_MONTH}"
    r"|\d{1,4}[-/.]\d{1,2}[-/.](\d\d|\d{4})|\d{1,4}[-/]\d{1,2}[-/]\d|\d{4}-\d\d|\d{1,2}:\d\d"
    rf"|\d{{1,2}}[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH}[ -](\d{{1,2}},? )?\d{{2,4}})([ T:,].*)?"
)
_NUMBER = re.compile(rf"\s*({NUMBER})(?<!,)\s*")


@functools.lru_cache(maxsize=2**17)  # a file's first lines are judged several times
def is_number(cell: str) -> bool:
    """Whether it is one with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


@functools.cache
def missing_markers(na: tuple[str, ...], usual: tuple[str, ...] = MISSING) -> frozenset[str]:
    """The cells that mean a missing value, stripped and in lower case."""
    return frozenset(["", *usual, *(word.strip().lower() for word in na)])


def categories(column: Column, known: list[str], na: tuple[str, ...]) -> pd.Categorical:
    """A word such as NA is a missing value, unless it is a known level."""
    codes, distinct = pd.factorize(np.array(column, object))
    missing = missing_markers(na)
    texts = map(str.strip, distinct)
    levels = [None if t.lower() in missing and not (t and t in known) else t for t in texts]
    return pd.Categorical(np.array(levels, object))[codes]


class NumberParser:
    """Reads cells with one decimal mark. A missing value becomes NaN, and a bad cell infinity."""

    def __init__(self, decimal: str, na: tuple[str, ...], *, grouped: bool, booleans: bool) -> None:
        other = "," if decimal == "." else "."
        self._decimal = decimal
        # Python alone would read 1_5 as 15.
        self._plain = str.maketrans(
            {decimal: ".", other: "?", "_": "?", "−": "-", "－": "-", "．": "."}
        )
        self._marks = re.compile(f"[{other}{GROUPING}]")
        # 1,234.5 and 1'234 read one way. 1,234 does so only if the user has named the decimal mark,
        # and likewise with a plain space or a tab, which may part two numbers.
        group = rf"({self._marks.pattern}\d{{3}})"
        unambiguous = "" if grouped else rf"(?=.*[{decimal}]|[^{other} \t]*$)"
        self._groups = re.compile(rf"{unambiguous}[-+−]?[1-9]\d?\d?{group}+([{decimal}]\d*)?")
        self._words = {"false": 0.0, "true": 1.0} if booleans else {}
        self._words |= dict.fromkeys(missing_markers(na), np.nan)
        self._codes = [_float(word.replace(",", "."), np.nan) for word in na]  # such as -200

    def __call__(self, column: Column) -> np.ndarray:
        if isinstance(column, ParsedColumn):
            column = column.values if self._decimal == "." else column.text()
        if isinstance(column, list) and self._decimal == "." and "_" not in "".join(column):
            with contextlib.suppress(ValueError):  # most columns are plain numbers throughout
                column = np.fromiter(map(float, column), float, len(column))
        if isinstance(column, list):
            values = {cell: self._parse(cell.strip()) for cell in set(column)}
            return np.fromiter(map(values.__getitem__, column), float, len(column))
        if not self._codes:
            return column
        with np.errstate(over="ignore"):  # a float32 column holds its codes rounded
            return np.where(np.isin(column, np.array(self._codes, column.dtype)), np.nan, column)

    def _parse(self, cell: str) -> float:
        if cell.lower() in self._words:
            return self._words[cell.lower()]
        if self._groups.fullmatch(cell):
            cell = self._marks.sub("", cell)
        value = _float(cell.translate(self._plain), np.inf)
        return np.nan if value in self._codes and np.isfinite(value) else value


def _float(text: str, otherwise: float) -> float:
    try:
        return float(text)
    except ValueError:
        return otherwise
