"""Where a table starts and ends among the lines of a file. Every line is accounted for.

One rule finds both ends: a row has the table's width, and numbers where the table has numbers.
The header is the line of names nearest above the first row. What stands above that is a title, and
what follows the last row is a note.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise, takewhile
from typing import NamedTuple

from jaxridge.files.cells import is_number, missing_markers
from jaxridge.files.source import Format
from jaxridge.support.words import listing, plural

Cells = list[str]
Line = tuple[int, Cells]  # with its number in the file, from 1

MIN_ROWS = 3  # fewer lines of numbers than this, apart from the table, are no table themselves
MIN_ORDERED = 8  # so many numbers are in order by chance once in 20,000 times
COMMENT = re.compile(r"\s*(#|```|\x1a$|[-=+|: ]*(---|===)[-=+|: ]*$)")  # or a fence, Ctrl-Z, a rule


class HeaderScore(NamedTuple):
    """The evidence that a line is the header, the strongest first."""

    fits: bool
    uncommented: bool
    no_numbers: bool
    letters: bool


class RowPattern:
    """What the rows among some lines have in common."""

    def __init__(self, lines: list[Cells], na: tuple[str, ...]) -> None:
        self._missing = missing_markers(na)
        by_width = defaultdict[int, list[Cells]](list)
        for cells in lines:
            if _filled(cells) and not _is_comment(cells):
                by_width[len(cells)].append(cells)
        self.rows = rows = max(by_width.values(), default=[[""]], key=_votes)
        self.width = len(rows[0])
        self.most_filled = max(map(_filled, rows))
        self.reach = max(map(_reach, rows))
        filled = ([cell for cell in column if self._has_value(cell)] for column in zip(*rows))
        self.numeric = [i for i, c in enumerate(filled) if 0 < len(c) <= 2 * sum(map(is_number, c))]

    def numbers(self, cells: Cells) -> Cells:
        """The line's numbers in the columns of numbers."""
        return [cells[i].strip() for i in self.numeric if i < len(cells) and is_number(cells[i])]

    def words(self, cells: Cells) -> set[str]:
        """The line's words in the columns of numbers."""
        found = (cells[i].strip() for i in self.numeric if i < len(cells))
        return {cell for cell in found if not is_number(cell) and self._has_value(cell)}

    def letters(self, cells: Cells) -> bool:
        """Whether some such word starts with a letter, as placeholders and typos seldom do."""
        return any(word[0].isalpha() for word in self.words(cells))

    def fits(self, cells: Cells) -> bool:
        """Empty cells at the end of a line do not count."""
        return len(cells) >= self.reach and _reach(cells) <= self.width

    def spans(self, cells: Cells) -> bool:
        """A spreadsheet pads a title to the table's width, but fills few of its cells."""
        return 2 * _filled(cells) > self.most_filled or _filled(cells[1:]) == self.width - 1 > 0

    def may_be_row(self, cells: Cells) -> bool:
        return self.spans(cells) and self.fits(cells) and not _is_comment(cells)

    def may_be_note(self, cells: Cells, after_blank: bool) -> bool:
        """With no blank line before it, only a lone remark may be: all else is a bad row."""
        words = len(self.words(cells))
        numbers = len(self.numbers(cells))
        fits = self.fits(cells)
        if numbers and (not words or (fits and numbers >= words)):
            return False
        if after_blank:
            return words > 0 or not fits or (_reach(cells) == 1 < self.width and bool(self.numeric))
        return _reach(cells) == 1 < self.width and (words > 0 or (" " in cells[0] and not fits))

    def may_be_units(self, cells: Cells) -> bool:
        """Or a rule under the names. Units differ among themselves, as placeholders do not."""
        words = self.words(cells)
        return not self.numbers(cells) and (len(words) > 1 or any("---" in w for w in words))

    def omits_row_names(self, header: Cells) -> bool:
        """As R's write.table does: the first column has distinct labels, and no name."""
        labels = {row[0] for row in self.rows if row[0].isdecimal() or not is_number(row[0])}
        return 1 < len(header) == self.reach - 1 and len(labels) == len(self.rows) >= MIN_ROWS

    def may_be_header(self, cells: Cells) -> bool:
        plain = not self.numbers(cells) or self.may_be_labels(cells)
        return self.letters(cells) or (bool(self.words(cells)) and plain)

    def may_be_labels(self, cells: Cells) -> bool:
        """Whether its numbers are names: years, pandas's 0, 1, 2, or wavelengths in order."""
        texts = self.numbers(cells)
        values = [float(t.replace(",", ".")) for t in texts if re.fullmatch(r"-?\d+[.,]?\d*", t)]
        ordered = {(a < b) - (a > b) for a, b in pairwise(values)} in ({1}, {-1})
        counted = len(texts) > 2 and texts == [str(i) for i in range(len(texts))]
        years = bool(texts) and all(re.fullmatch(r"(1[89]|2[01])\d\d", text) for text in texts)
        return years or counted or (ordered and len(values) == len(texts) >= MIN_ORDERED)

    def _has_value(self, cell: str) -> bool:
        return cell.strip().lower() not in self._missing


class TableBounds:
    """The table's names and rows. Each other line that is not blank is named in `notes`."""

    def __init__(self, head: list[Line], label: str, form: Format) -> None:
        self.label = label
        self.notes: dict[str, str] = {}
        self.n_rows = 0  # so far
        self.pending: list[Line] = []  # blank lines, and what may be the notes below the table
        self._comments: list[Line] = []
        lines = [cells for _, cells in head]
        self.pattern = pattern = RowPattern(lines, form.na)
        top, self.body = _start(lines, pattern, form)
        self.header = lines[top] if top < self.body else None
        self.names = [cell.strip() for cell in self.header or [""] * pattern.width]
        if self.header and pattern.omits_row_names(self.header):
            self.names.insert(0, "")
            self.notes["short"] = "The header is one name short, so column 1 names the rows."
        self.n_named = _reach(self.names) or len(self.names)
        if form.skip:
            self.notes["skip"] = f"Left out the first {form.skip} line(s), by --skip."
        self._leave_out("above the table", head[:top], second=head[top][0])
        self._leave_out("under the header", head[top + 1 : self.body])

    def rows(self, lines: Iterable[Line]) -> Iterator[Line]:
        """The rows among the body's next lines. Each has a cell for every name, or is empty."""
        pattern = self.pattern
        width = len(self.names)
        for line in lines:
            number, cells = line
            if cells == self.header and width > 1:
                raise self._second_table(number)
            full = len(cells) == width and cells[self.n_named - 1].strip()
            if full and not self.pending and "#" not in cells[0]:  # as nearly every line is
                self.n_rows += 1
                yield line
            elif _is_comment(cells) and (pattern.words(cells) or not pattern.fits(cells)):
                self._comments.append(line)
            elif not _filled(cells) or pattern.may_be_note(cells, after_blank=bool(self.pending)):
                self.pending.append(line)
            else:
                if headers := [n for n, each in self.pending if len(pattern.words(each)) > 1]:
                    raise self._second_table(headers[-1])
                for number, cells in [*self.pending, line]:
                    if len(cells) > 1 or _filled(cells) or width == 1:
                        self.n_rows += 1
                        yield number, self._padded(cells, number)
                self.pending = []

    def finish(self) -> list[Line]:
        """Notes what was left out, and returns the empty rows with which the table ends."""
        self._leave_out("as comments", self._comments)
        self._leave_out("below the table", self.pending)
        padding = takewhile(lambda line: not _filled(line[1]), self.pending)
        return [(number, []) for number, cells in padding if len(cells) > 1]

    def _padded(self, cells: Cells, number: int) -> Cells:
        width = len(self.names)
        reach = _reach(cells)
        if reach and (len(cells) < self.n_named or reach > width):
            raise ValueError(
                f"Data row {self.n_rows} of {self.label} (line {number}) has {len(cells)} "
                f"field(s), but the table has {width} columns: {_shown(cells)}. Correct or remove "
                "it, or check --sep and --skip."
            )
        return (cells + [""] * width)[:width] if reach else []

    def _leave_out(self, where: str, lines: list[Line], second: int = 0) -> None:
        """Rows of numbers are never passed over: they are a table, and `second` is the next one."""
        if not (text := {number: cells for number, cells in lines if _filled(cells)}):
            return
        rows = (c for c in text.values() if 2 * sum(map(is_number, c)) > _filled(c))
        widths = Counter(len(cells) for cells in rows if not _is_comment(cells))
        if max(widths.values(), default=0) >= MIN_ROWS:
            raise self._second_table(second or min(text))
        runs = zip((n for n in text if n - 1 not in text), (n for n in text if n + 1 not in text))
        which = listing([f"{a}-{b}" if b > a else f"{a}" for a, b in runs])
        self.notes[where] = (
            f"Left out {plural('line', len(text))} {which} of {self.label}, {where}: "
            f"{_shown(text[min(text)])}"
        )

    def _second_table(self, number: int) -> ValueError:
        return ValueError(
            f"A second table starts at line {number} of {self.label}. Keep one table in a file, "
            f"or pass --skip {number - 1} to read from there."
        )


def _start(lines: list[Cells], pattern: RowPattern, form: Format) -> tuple[int, int]:
    """The positions of the header and of the table's body. With no header they are the same."""
    filled = [i for i, cells in enumerate(lines) if _filled(cells)]
    rows = [i for i in filled if pattern.may_be_row(lines[i])]
    clean = (i for i in rows if pattern.numbers(lines[i]) and not pattern.words(lines[i]))
    first = next(clean, (rows or filled)[0])
    top = _header(lines[: first + 1], pattern) if form.skip is None else filled[0]
    later = (pattern.may_be_labels(lines[i]) for i in rows if i > top)
    labels = pattern.may_be_labels(lines[top]) and not any(later)
    named = labels or pattern.may_be_header(lines[top]) or not pattern.numeric
    if named if form.header is None else form.header:
        return top, top + 1 + len([*takewhile(pattern.may_be_units, lines[top + 1 : first])])
    first = first if form.skip is None else top
    while first and pattern.numbers(lines[first - 1]) and not _is_comment(lines[first - 1]):
        first -= 1  # a row with missing values or a typo
    return first, first


def _header(lines: list[Cells], pattern: RowPattern) -> int:
    """The position of the line most like a header, or else of the last, which is a row."""
    first = len(lines) - 1
    scores: dict[int, HeaderScore] = {}
    for i, cells in reversed(list(enumerate(lines))):
        if pattern.spans(cells) and pattern.may_be_header(cells):
            fits = pattern.fits(cells) or pattern.omits_row_names(cells)
            uncommented = not _is_comment(cells)
            numbers = pattern.numbers(cells)
            scores[i] = HeaderScore(fits, uncommented, not numbers, pattern.letters(cells))
            if uncommented and numbers and not fits:
                break  # figures at another width: what is above them is a report of its own
    if not scores:
        return first
    top = max(scores, key=scores.__getitem__)
    if not scores[top].fits:  # a title, unless the rows directly under it are ragged
        return top if top == first - 1 and scores[top].uncommented else first
    # Of adjacent lines, such as groups, names and units, the names are the most varied. In two
    # columns, though, the upper lines are mostly settings.
    block = takewhile(lambda i: scores.get(i) == scores[top], range(top, -1, -1))
    return max(block, key=lambda i: (len({*lines[i]} - {""}), -i)) if pattern.width > 2 else top


def _is_comment(cells: Cells) -> bool:
    """A label such as #12 or #N/A, with numbers after it, is a row's."""
    marked = bool(cells) and COMMENT.match(cells[0]) is not None
    return marked and not (cells[0][1:2].strip() and any(map(is_number, cells)))


def _votes(rows: list[Cells]) -> int:
    """Numbers count most, so that a long preamble does not outvote a short table."""
    return sum(1 + 4 * sum(map(is_number, row)) for row in rows)


def _filled(cells: Cells) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _reach(cells: Cells) -> int:
    """The width, less the empty cells at the end."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 0)


def _shown(cells: Cells) -> str:
    return listing([repr(cell.strip()[:60]) for cell in cells[: _reach(cells)]], 6)
