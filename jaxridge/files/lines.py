"""Splitting lines of text into cells with the csv module, and finding the separator."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from jaxridge.files.bounds import Line, RowPattern
from jaxridge.files.cells import is_number

SEPARATORS = ",;\t| "  # those that are found without --sep
ONE_NUMBER = r"[^,]*|[^,.]*,[^,.]*"  # 1,5 may be one; 1,5,2 and 1.5,2 are rows
MAX_CELL = 30_000_000  # characters


@dataclass
class LineSplitter:
    """Each call goes on from where the last one stopped. With no `label`, quotes go unchecked."""

    delimiter: str
    label: str = ""
    count: int = 0  # the lines of the file that have been passed
    width: int = 0  # of the last of them

    def __call__(self, texts: Iterable[str]) -> Iterator[Line]:
        csv.field_size_limit(MAX_CELL)
        reader = csv.reader(texts, delimiter=self.delimiter, skipinitialspace=True)
        start = self.count
        try:
            for cells in reader:
                number = self.count + 1
                if start + reader.line_num > number and self.label and self._swallows_rows(cells):
                    raise csv.Error
                self.count = start + reader.line_num
                self.width = len(cells)
                yield number, cells
        except csv.Error:
            raise ValueError(
                f"A quote opens in line {self.count + 1} of {self.label} and runs on to line "
                f"{start + reader.line_num}, across what look like rows. Close or remove it. If "
                "that is one cell, take out its line breaks."
            ) from None

    def _swallows_rows(self, cells: list[str]) -> bool:
        """A quoted cell may hold line breaks, but not lines that are rows themselves."""
        texts = self.delimiter.join(cells).split("\n")
        lines = [text.split(self.delimiter.strip(" ") or None) for text in texts]
        with_numbers = [line for line in lines if any(map(is_number, line))]
        if not with_numbers:  # as in a header of wrapped names, or a table of words
            return self.width > 1 and all(len(line) == self.width for line in lines)
        return sum(len(line) >= max(self.width, 2) for line in with_numbers) > 1


def with_delimiter(texts: Iterable[str], sep: str) -> tuple[str, Iterable[str]]:
    """One character that separates, and lines that use it. A space stands for any run of blanks."""
    if sep == " ":
        texts = (text.replace("\t", " ").strip() + "\n" for text in texts)
        return sep, (
            "#\xa0" + t[2:].lstrip() if t[:2] == "# " else t for t in texts
        )  # NumPy's header
    if len(sep) > 1:
        return "\x1f", (text.replace(sep, "\x1f") for text in texts)
    return sep, texts


def find_separator(top: list[str], na: tuple[str, ...]) -> str:
    """The one that gives a header, and then that sets the most digits apart as numbers."""
    present = ",;" + "".join(top)  # one column of decimal commas has no separator at all
    splits = {}
    for sep in filter(present.__contains__, SEPARATORS):
        splits[sep] = [cells for _, cells in LineSplitter(sep)(with_delimiter(top, sep)[1])]
    patterns = {sep: RowPattern(lines, na) for sep, lines in splits.items()}

    def score(sep: str) -> tuple[bool, int, bool, int]:
        pattern = patterns[sep]
        several = pattern.width > 1
        found = (cell for row in pattern.rows for cell in pattern.numbers(row))
        numbers = [cell for cell in found if several or re.fullmatch(ONE_NUMBER, cell)]
        if numbers:
            named = any(
                pattern.fits(c) and pattern.spans(c) and pattern.letters(c) for c in splits[sep]
            )
        else:
            named = several and not re.search(r"\d", "".join(pattern.rows[0]))
        return named, sum(map(str.isdigit, "".join(numbers))), several, len(pattern.rows)

    best = max((sep for sep in patterns if sep != " "), key=score)
    # Spaces are also found in text, so they separate only where numbers need them to.
    words = (cell.split() for cell in patterns[best].rows[-1])
    joined = any(len(each) > 1 and all(map(is_number, each)) for each in words)
    if " " in patterns and patterns[" "].numeric and (joined or not patterns[best].numeric):
        return max(best, " ", key=score)
    return best
