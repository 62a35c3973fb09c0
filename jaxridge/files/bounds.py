"""Where a table starts and ends among the lines of a file. Every line is accounted for.

One rule finds both ends: a row has the table's width, and numbers where the table has numbers.
The header is the line of names nearest above the first row. What stands above that is a title, and
what follows the last row is a note.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from jaxridge.files.cells import gaps, is_number
from jaxridge.files.source import Format
from jaxridge.support.words import listing

Cells = list[str]
Line = tuple[int, Cells]  # with its number in the file, from 1

FEWEST_ROWS = 3  # fewer lines of numbers than this, apart from the table, are no table themselves
FEWEST_STEPS = 8  # so many numbers are in order by chance once in 20,000 times
COMMENT = re.compile(r"\s*(#|```|\x1a$|[-=+|: ]*(---|===)[-=+|: ]*$)")  # or a fence, Ctrl-Z, a rule


class Merit(NamedTuple):
    """What speaks for a line as the header, the weightiest first."""

    fits: bool
    live: bool  # it is no comment
    no_numbers: bool
    letters: bool


class Shape:
    """What the rows among some lines have in common."""

    def __init__(self, lines: list[Cells], na: tuple[str, ...]) -> None:
        by_width, self._gaps = defaultdict[int, list[Cells]](list), gaps(na)
        for cells in lines:
            if _filled(cells) and not _is_comment(cells):
                by_width[len(cells)].append(cells)
        self.rows = rows = max(by_width.values(), default=[[""]], key=_votes)
        self.width, self.fullest = len(rows[0]), max(map(_filled, rows))
        self.reach = max(map(_reach, rows))
        filled = ([cell for cell in column if self._says(cell)] for column in zip(*rows))
        self.numeric = [i for i, c in enumerate(filled) if 0 < len(c) <= 2 * sum(map(is_number, c))]

    def numbers(self, cells: Cells) -> Cells:
        """The line's numbers in the columns of numbers."""
        return [cells[i].strip() for i in self.numeric if i < len(cells) and is_number(cells[i])]

    def words(self, cells: Cells) -> set[str]:
        """The line's words in the columns of numbers."""
        found = (cells[i].strip() for i in self.numeric if i < len(cells))
        return {cell for cell in found if not is_number(cell) and self._says(cell)}

    def letters(self, cells: Cells) -> bool:
        """Whether some such word starts with a letter, as placeholders and typos seldom do."""
        return any(word[0].isalpha() for word in self.words(cells))

    def fits(self, cells: Cells) -> bool:
        """Empty cells at the end of a line do not count."""
        return len(cells) >= self.reach and _reach(cells) <= self.width

    def spans(self, cells: Cells) -> bool:
        """A spreadsheet pads a title to the table's width, but fills few of its cells."""
        return 2 * _filled(cells) > self.fullest or _filled(cells[1:]) == self.width - 1 > 0

    def may_be_note(self, cells: Cells, after_gap: bool) -> bool:
        """With no blank line before it, only a lone remark may be: all else is a faulty row."""
        words, numbers, fits = len(self.words(cells)), len(self.numbers(cells)), self.fits(cells)
        if numbers and (not words or (fits and numbers >= words)):
            return False
        if after_gap:
            return words > 0 or not fits or (_reach(cells) == 1 < self.width and bool(self.numeric))
        return _reach(cells) == 1 < self.width and (words > 0 or (" " in cells[0] and not fits))

    def may_be_units(self, cells: Cells) -> bool:
        """Or a rule under the names. Units differ among themselves, as placeholders do not."""
        words = self.words(cells)
        return not self.numbers(cells) and (len(words) > 1 or any("---" in w for w in words))

    def omits_row_names(self, header: Cells) -> bool:
        """As R's write.table does: the first column has distinct labels, and no name."""
        labels = {row[0] for row in self.rows if row[0].isdecimal() or not is_number(row[0])}
        return 1 < len(header) == self.reach - 1 and len(labels) == len(self.rows) >= FEWEST_ROWS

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
        return years or counted or (ordered and len(values) == len(texts) >= FEWEST_STEPS)

    def _says(self, cell: str) -> bool:
        return cell.strip().lower() not in self._gaps


class Bounds:
    """The table's names and rows. Each other line that is not blank is named in `notes`."""

    def __init__(self, head: list[Line], label: str, form: Format) -> None:
        lines, self.label, self.notes = [cells for _, cells in head], label, dict[str, str]()
        self.shape = shape = Shape(lines, form.na)
        top, self._body = _start(lines, shape, form)
        self.header = lines[top] if top < self._body else None
        self.names = [cell.strip() for cell in self.header or [""] * shape.width]
        if self.header and shape.omits_row_names(self.header):
            self.names.insert(0, "")
            self.notes["short"] = "The header is one name short, so column 1 names the rows."
        self._needed = _reach(self.names) or len(self.names)
        if form.skip:
            self.notes["skip"] = f"Left out the first {form.skip} line(s), by --skip."
        self._leave_out("above the table", head[:top], second=head[top][0])
        self._leave_out("under the header", head[top + 1 : self._body])

    def rows(self, lines: Iterable[Line]) -> Iterator[Line]:
        """Each has a cell for every name, unless it is empty: then it has none."""
        shape, width, last, count = self.shape, len(self.names), self._needed - 1, 0
        held, comments = list[Line](), list[Line]()  # held: blank lines, and what may be the notes
        for line in islice(lines, self._body, None):
            cells = line[1]
            if cells == self.header and width > 1:
                raise self._second_table(line[0])
            if not held and len(cells) == width and cells[last].strip() and "#" not in cells[0]:
                count += 1  # nearly every line ends here
                yield line
            elif _is_comment(cells) and (shape.words(cells) or not shape.fits(cells)):
                comments.append(line)
            elif not _filled(cells) or shape.may_be_note(cells, after_gap=bool(held)):
                held.append(line)
            else:
                if names := [n for n, each in held if len(shape.words(each)) > 1]:
                    raise self._second_table(names[-1])
                for number, each in [*held, line]:
                    if len(each) > 1 or _filled(each) or width == 1:
                        yield number, self._whole(each, number, count := count + 1)
                held = []
        padding = takewhile(lambda line: not _filled(line[1]), held)
        yield from ((number, []) for number, cells in padding if len(cells) > 1)
        self._leave_out("as comments", comments)
        self._leave_out("below the table", held)

    def _whole(self, cells: Cells, number: int, row: int) -> Cells:
        width, reach = len(self.names), _reach(cells)
        if reach and (len(cells) < self._needed or reach > width):
            raise ValueError(
                f"Data row {row} of {self.label} (line {number}) has {len(cells)} field(s), but "
                f"the table has {width} columns: {_shown(cells)}. Mend or remove it, or check "
                "--sep and --skip."
            )
        return (cells + [""] * width)[:width] if reach else []

    def _leave_out(self, where: str, lines: list[Line], second: int = 0) -> None:
        """Rows of numbers are never passed over: they are a table, and `second` is the next one."""
        if not (text := {number: cells for number, cells in lines if _filled(cells)}):
            return
        rows = (c for c in text.values() if 2 * sum(map(is_number, c)) > _filled(c))
        widths = Counter(len(cells) for cells in rows if not _is_comment(cells))
        if max(widths.values(), default=0) >= FEWEST_ROWS:
            raise self._second_table(second or min(text))
        runs = zip((n for n in text if n - 1 not in text), (n for n in text if n + 1 not in text))
        which = listing([f"{a}" + f"-{b}" * (b > a) for a, b in runs])
        self.notes[where] = (
            f"Left out line{'s' * (len(text) > 1)} {which} of {self.label}, {where}: "
            f"{_shown(text[min(text)])}"
        )

    def _second_table(self, number: int) -> ValueError:
        return ValueError(
            f"A second table starts at line {number} of {self.label}. Keep one table in a file, "
            f"or pass --skip {number - 1} to read from there."
        )


def _start(lines: list[Cells], shape: Shape, form: Format) -> tuple[int, int]:
    """The places of the header and of the table's body. With no header they are the same."""
    filled = [i for i, cells in enumerate(lines) if _filled(cells)]
    rows = [
        i for i in filled if shape.spans(c := lines[i]) and shape.fits(c) and not _is_comment(c)
    ]
    clean = (i for i in rows if shape.numbers(lines[i]) and not shape.words(lines[i]))
    first = next(clean, (rows or filled)[0])
    top = _header(lines[: first + 1], shape) if form.skip is None else filled[0]
    later = (shape.may_be_labels(lines[i]) for i in rows if i > top)
    labels = shape.may_be_labels(lines[top]) and not any(later)
    named = labels or shape.may_be_header(lines[top]) or not shape.numeric
    if named if form.header is None else form.header:
        return top, top + 1 + len([*takewhile(shape.may_be_units, lines[top + 1 : first])])
    first = first if form.skip is None else top
    while first and shape.numbers(lines[first - 1]) and not _is_comment(lines[first - 1]):
        first -= 1  # a row with gaps or a typo
    return first, first


def _header(lines: list[Cells], shape: Shape) -> int:
    """The place of the line most like a header, or else of the last one, the table's first row."""
    first, merits = len(lines) - 1, dict[int, Merit]()
    for i, cells in reversed(list(enumerate(lines))):
        if shape.spans(cells) and shape.may_be_header(cells):
            fits = shape.fits(cells) or shape.omits_row_names(cells)
            live, numbers = not _is_comment(cells), shape.numbers(cells)
            merits[i] = Merit(fits, live, not numbers, shape.letters(cells))
            if live and numbers and not fits:
                break  # figures at another width: what is above them is a report of its own
    if not merits:
        return first
    top = max(merits, key=merits.__getitem__)
    if not merits[top].fits:  # a title, unless the rows directly under it are ragged
        return top if top == first - 1 and merits[top].live else first
    # Of adjacent lines, such as groups, names and units, the names are the most varied. In two
    # columns, though, the upper lines are mostly settings.
    block = takewhile(lambda i: merits.get(i) == merits[top], range(top, -1, -1))
    return max(block, key=lambda i: (len({*lines[i]} - {""}), -i)) if shape.width > 2 else top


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
