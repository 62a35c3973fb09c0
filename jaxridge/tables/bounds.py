"""Where a table starts and ends among the lines of a file. Every line is accounted for.

One rule finds both ends: a row has the table's width, and numbers where the table has numbers.
The header is the line of names nearest above the first row. What stands above that is a title, and
what follows the last row is a note.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, pairwise, takewhile

from jaxridge.support.words import listing
from jaxridge.tables.cells import gaps, is_number
from jaxridge.tables.source import Format

Cells = list[str]
Line = tuple[int, Cells]  # with its number in the file, from 1

HEAD = 1000  # lines that show the table's shape
FEWEST_ROWS = 3  # fewer lines of numbers than this, apart from the table, are no table themselves
FEWEST_STEPS = 8  # so many numbers are in order by chance once in 20,000 times
YEAR = r"(18|19|20|21)\d\d"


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
        counts = ((sum(map(is_number, c)), sum(map(self.is_word, c))) for c in zip(*rows))
        self.numeric = [i for i, (numbers, words) in enumerate(counts) if numbers >= max(words, 1)]

    def is_word(self, cell: str) -> bool:
        return not (is_number(cell) or cell.strip().lower() in self._gaps)

    def numbers(self, cells: Cells) -> bool:
        """Whether the line has a number in some column of numbers."""
        return any(is_number(cells[i]) for i in self.numeric if i < len(cells))

    def words(self, cells: Cells) -> bool:
        """Whether the line has a word in some column of numbers."""
        return any(self.is_word(cells[i]) for i in self.numeric if i < len(cells))

    def fits(self, cells: Cells) -> bool:
        """Empty cells at the end of a line do not count."""
        return len(cells) >= self.reach and _reach(cells) <= self.width

    def spans(self, cells: Cells) -> bool:
        """A spreadsheet pads a title to the table's width, but fills few of its cells."""
        return 2 * _filled(cells) > self.fullest or _filled(cells[1:]) == self.width - 1 > 0

    def is_row(self, cells: Cells) -> bool:
        return self.fits(cells) and not self.words(cells) and not _is_comment(cells)

    def is_named(self, lines: list[Cells]) -> bool:
        return any(self.spans(c) and self.fits(c) and self.words(c) for c in lines)

    def omits_row_names(self, header: Cells) -> bool:
        """As R's write.table does: the first column has distinct labels, and no name."""
        labels = {row[0] for row in self.rows if row[0].isdecimal() or not is_number(row[0])}
        return 1 < len(header) == self.reach - 1 and len(labels) == len(self.rows) >= FEWEST_ROWS

    def has_labels(self, cells: Cells) -> bool:
        """Whether its numbers could be names: years, wavelengths, or pandas's 0, 1, 2."""
        texts = [cells[i].strip() for i in self.numeric if i < len(cells) and is_number(cells[i])]
        values = [float(t.replace(",", ".")) for t in texts if re.fullmatch(r"-?\d+[.,]?\d*", t)]
        ordered = {(a < b) - (a > b) for a, b in pairwise(values)} in ({1}, {-1})
        counted = len(texts) > 2 and texts == [str(i) for i in range(len(texts))]
        years = bool(texts) and all(re.fullmatch(YEAR, text) for text in texts)
        return years or counted or (ordered and len(values) == len(texts) >= FEWEST_STEPS)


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
        if _holds_rows(head[:top]):
            raise self._second_table(head[top][0])
        if form.skip:
            self.notes["skip"] = f"Left out the first {form.skip} line(s), by --skip."
        self._leave_out("above the table", head[:top])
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
            elif self._may_be_note(cells, after_gap=bool(held)):
                held.append(line)
            else:
                if names := [n for n, each in held if _filled(each) > 1 and shape.words(each)]:
                    raise self._second_table(names[-1])
                for number, each in [*held, line]:
                    if len(each) > 1 or _filled(each) or width == 1:
                        yield number, self._whole(each, number, count := count + 1)
                held = []
        padding = takewhile(lambda line: not _filled(line[1]), held)
        yield from ((number, []) for number, cells in padding if len(cells) > 1)
        if _holds_rows(held):
            raise self._second_table(next(number for number, cells in held if _filled(cells)))
        self._leave_out("as comments", comments)
        self._leave_out("below the table", held)

    def _may_be_note(self, cells: Cells, after_gap: bool) -> bool:
        """With no blank line before it, only a lone remark may be: all else is a faulty row."""
        shape, filled = self.shape, _filled(cells)
        alone = filled == 1 < shape.width and shape.is_word(cells[0])
        if shape.numbers(cells) and (shape.fits(cells) or not shape.words(cells)):
            return False
        if after_gap or not filled:
            return not filled or alone or shape.words(cells) or not shape.fits(cells)
        return alone and (shape.words(cells) or (" " in cells[0] and not shape.fits(cells)))

    def _whole(self, cells: Cells, number: int, row: int) -> Cells:
        width = len(self.names)
        if _filled(cells) and (len(cells) < self._needed or _reach(cells) > width):
            raise ValueError(
                f"Data row {row} of {self.label} (line {number}) has {len(cells)} field(s), but "
                f"the table has {width} columns: {_shown(cells)}. Mend or remove it, or check "
                "--sep and --skip."
            )
        return (cells + [""] * width)[:width] if _filled(cells) else []

    def _leave_out(self, where: str, lines: list[Line]) -> None:
        if lines := [line for line in lines if _filled(line[1])]:
            runs = groupby(enumerate(lines), lambda pair: pair[1][0] - pair[0])
            numbers = ([number for _, (number, _) in run] for _, run in runs)
            spans = listing([f"{run[0]}" + f"-{run[-1]}" * (len(run) > 1) for run in numbers])
            which = f"line{'s' * (len(lines) > 1)} {spans} of {self.label}"
            self.notes[where] = f"Left out {which}, {where}: {_shown(lines[0][1])}"

    def _second_table(self, number: int) -> ValueError:
        return ValueError(
            f"A second table starts at line {number} of {self.label}. Keep one table in a file, "
            f"or pass --skip {number - 1} to read from there."
        )


def _start(lines: list[Cells], shape: Shape, form: Format) -> tuple[int, int]:
    """The places of the header and of the table's body. With no header they are the same."""
    filled = [i for i, cells in enumerate(lines) if _filled(cells)]
    full = [i for i in filled if shape.spans(lines[i])]
    rows = [i for i in full if shape.is_row(lines[i])]
    first = next((i for i in rows if shape.numbers(lines[i])), (rows or filled)[0])
    above = [i for i in full if i < first and shape.words(lines[i])]
    if form.skip is not None:
        first, above = filled[0], [i for i in above if i == filled[0]]
    if form.header is not False:
        others = (lines[i] for i in rows if i > first)
        if above and (found := _header(lines, above, first, shape)):
            return found
        labels = shape.has_labels(lines[first]) and not any(map(shape.has_labels, others))
        if form.header or labels or shape.words(lines[first]) or not shape.numeric:
            return first, first + 1
    while first and shape.numbers(lines[first - 1]) and not _is_comment(lines[first - 1]):
        first -= 1  # a row with gaps or a typo
    return first, first


def _header(
    lines: list[Cells], above: list[int], first: int, shape: Shape
) -> tuple[int, int] | None:
    def merit(i: int) -> tuple[bool, bool, bool]:
        fits = shape.fits(lines[i]) or shape.omits_row_names(lines[i])
        return fits, not _is_comment(lines[i]), not shape.numbers(lines[i])

    last = max(reversed(above), key=merit)
    if not merit(last)[0]:  # then the rows are ragged, or these are titles and there is no header
        return (last, first) if last == first - 1 and merit(last)[1] else None
    if not all(merit(last)) or len(shape.numeric) < 2 or shape.width < 3:
        return last, last + 1
    # Names may have their units below them. In two columns, such lines are more often settings.
    block = takewhile(lambda i: i in above and all(merit(i)), range(last, -1, -1))
    return max(block, key=lambda i: (len({*lines[i]} - {""}), -i)), last + 1


def _is_comment(cells: Cells) -> bool:
    """Or a ruled line. A label such as #12 or #N/A, with numbers after it, is a row's."""
    marked = bool(cells) and re.match(r"\s*(#|[-=+|: ]*(---|===)[-=+|: ]*$)", cells[0]) is not None
    return marked and not (cells[0][1:2].strip() and any(map(is_number, cells)))


def _holds_rows(lines: Iterable[Line]) -> bool:
    """Such lines are never passed over as a title or as notes."""
    rows = (c for _, c in lines if 2 * sum(map(is_number, c)) > _filled(c) and not _is_comment(c))
    return max(Counter(map(len, rows)).values(), default=0) >= FEWEST_ROWS


def _votes(rows: list[Cells]) -> int:
    """Numbers count most, so that a long preamble does not outvote a short table."""
    return sum(1 + 4 * sum(map(is_number, row)) for row in rows)


def _filled(cells: Cells) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _reach(cells: Cells) -> int:
    """The width, less the empty cells at the end."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 0)


def _shown(cells: Cells) -> str:
    return listing([repr(cell.strip()[:60]) for cell in cells[: _reach(cells)]], 6)
