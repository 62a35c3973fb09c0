"""What a cell of text means, as SQL expressions: missing, a number, a date."""

from collections.abc import Iterable

from jaxridge.tables.source import literal

MISSING = ("?", "na", "n/a", "#n/a", "nan", "<na>", "null")
SPACE = " \t\u00a0\u202f\u3000"

NUMBER = rf"[-+−]?([\d.,]*\d[\d.,]*|\d{{1,3}}([{SPACE}']\d{{3}})+([.,]\d+)?)([eE][-+]?\d+)?"
WITH_UNIT = rf"([-(]?[A-Z]{{0,2}}\p{{Sc}}|[(<>≤≥]) ?{NUMBER}\)?|{NUMBER} ?[^\d]{{1,12}}"
SUMMARY = r"(?i:(grand |sub)?totals?|sum|average|mean|合计|总计):?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    r"((?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(\d{{4}}年\d\d?月(\d\d?日)?|\d{{4}}[- ]?Q[1-4]|Q[1-4][- ]\d{{4}}|\d\d?-{_MONTH}"
    r"|\d{1,4}[-/.]\d{1,2}[-/.](\d\d|\d{4})|\d{1,4}[-/]\d{1,2}[-/]\d|\d{4}-\d\d|\d{1,2}:\d\d"
    rf"|\d{{1,2}}[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH}[ -](\d{{1,2}},? )?\d{{2,4}})([ T:,].*)?"
)


def trimmed(cell: str) -> str:
    # A plain trim takes every kind of space but tabs, and is far faster than one with a list.
    return f"coalesce(trim(replace({cell}::VARCHAR, chr(9), ' ')), '')"


def listed(columns: Iterable[int]) -> str:
    return "[" + ", ".join(f"c{i}::VARCHAR" for i in columns) + "]::VARCHAR[]"


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"


def two_ways(mark: str) -> str:
    """The pattern of 1,234: the mark may set off decimals or thousands."""
    return rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"


def missing(text: str, na: tuple[str, ...], usual: tuple[str, ...] = MISSING) -> str:
    words = ("", *usual, *(word.strip().lower() for word in na))
    return f"(lower({text}) IN ({', '.join(map(literal, words))}))"


def number(text: str, decimal: str, *, grouped: bool) -> str:
    """NULL unless the cell is a number in this convention. DuckDB alone would read 1_5 as 15."""
    other = "," if decimal == "." else "."
    plain = f"replace({text}, '−', '-')"
    if grouped:
        marks = f"[{other}{SPACE}']"
        thousands = matches(plain, rf"[-+]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d*)?")
        plain = f"if({thousands}, regexp_replace({plain}, {literal(marks)}, '', 'g'), {plain})"
    pointed = plain if decimal == "." else f"replace(replace({plain}, '.', '?'), ',', '.')"
    return f"if(contains({text}, '_'), NULL, try_cast({pointed} AS DOUBLE))"
