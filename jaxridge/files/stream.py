"""The planned columns as data frames, a block at a time. A cell is read right or is an error."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxridge.files import cells
from jaxridge.files.plan import Plan
from jaxridge.files.table import Table
from jaxridge.support import progress
from jaxridge.support.words import listing

MOST_FAULTS = 20  # columns that one error describes


class Block(NamedTuple):
    """Consecutive rows, whole or not. The index counts the table's data rows from 0."""

    frame: pd.DataFrame  # inputs, targets and weights under the plan's names; a gap is NaN
    kept: pd.DataFrame  # the text of the plan's `kept` columns
    complete: np.ndarray  # for each row: it is not empty, and has no gap that stays unfilled
    empty: np.ndarray


@dataclass
class Tally:
    """What a pass over the table met."""

    read: int = 0
    empty: int = 0
    incomplete: int = 0
    counted: int = 0  # complete, with a weight above 0
    missing: Counter[str] = field(default_factory=Counter)

    def refuse_missing(self, remedy: str) -> None:
        if self.incomplete:
            counts = listing([f"{count:,} in {name!r}" for name, count in self.missing.items()])
            raise ValueError(f"{self.incomplete:,} row(s) have missing values ({counts}). {remedy}")


class Passes:
    """Each call is a pass over the complete rows. The first ends by checking the whole table."""

    def __init__(
        self, table: Table, plan: Plan, drop_missing: bool, checked: Callable[[Tally], None]
    ) -> None:
        self._table, self._plan, self._drop_missing = table, plan, drop_missing
        self._checked, self._total = checked, 0

    def __call__(self) -> Iterator[Block]:
        table, plan, tally = self._table, self._plan, Tally()
        numbers = [*plan.numeric.values(), *plan.targets.values()]
        sums, last = np.zeros(len(numbers)), np.zeros((0, len(numbers)))
        for block in blocks(table, plan, tally, self._total):
            if not block.complete.all():
                block = Block(*(part[block.complete] for part in block))
            if not self._total:
                values = np.nan_to_num(block.frame[numbers].to_numpy())
                sums, last = sums + values.sum(axis=0), np.vstack([last[-1:], values[-2:]])
            if len(block.frame):
                yield block
        if self._total:
            return
        if not self._drop_missing:
            impute = "" if plan.impute else ", --missing impute"
            tally.refuse_missing(f"Fill them, --drop those columns{impute} or --drop-missing.")
        if tally.counted == 0:
            raise ValueError(f"No complete row with a weight above 0 is left in {table.label}.")
        if tally.counted > 4 and _is_total(sums, *last[-2:]):
            raise ValueError(
                f"The last row of {table.label} is the total of the others. Remove it."
            )
        self._total = tally.read
        self._checked(tally)


def _is_total(sums: np.ndarray, before: np.ndarray, last: np.ndarray) -> bool:
    """In a series that doubles, every row is about the total of those above it."""
    doubles = np.allclose(last, 2 * before, rtol=1e-2, atol=0)
    return bool(last.any()) and np.allclose(sums - last, last, rtol=1e-3, atol=0) and not doubles


def blocks(table: Table, plan: Plan, tally: Tally, total: int = 0) -> Iterator[Block]:
    """Every row, in order. After a faulty cell it reads on, to name each faulty column at once."""
    weights = {} if plan.weights is None else {plan.weights: table.names[plan.weights]}
    numbers, faults, na = plan.numeric | plan.targets | weights, dict[int, str](), table.form.na
    parse = cells.Numbers(plan.decimal, na, grouped=bool(table.form.decimal), truths=plan.truths)
    needed = [*(plan.targets | weights).values()] if plan.impute else slice(None)
    for source, before, piece in table.read(list(numbers), [*plan.categories, *plan.kept]):
        columns, found, empty = iter(piece.columns), dict[str, object](), piece.empty
        for (i, name), column in zip(numbers.items(), columns):
            values = parse(column)  # inputs stay float32, so that rank is judged as in Python
            found[name] = values if i in plan.numeric else values.astype(float)
            wrong = np.isinf(values) | ((values < 0) & (i in weights))
            if i not in faults and wrong.any():
                row, value = wrong.argmax(), str(column[wrong.argmax()]).strip()
                line = f" (line {piece.lines[row]})" if piece.lines else ""
                faults[i] = (
                    f"The column {table.names[i]!r} has {value!r} in data row {before + row + 1} "
                    f"of {source.label}{line}, {_cause(table, plan, i, value)}"
                )
        for (name, known), column in zip(plan.categories.values(), columns):
            found[name] = cells.categories(column, known, na)
        texts = {name: list(map(str.strip, c)) for name, c in zip(plan.kept.values(), columns)}
        index = pd.RangeIndex(tally.read, tally.read + len(empty))
        frame, kept = pd.DataFrame(found, index), pd.DataFrame(texts, index)
        absent = frame.isna().loc[:, needed] & ~empty[:, None]
        incomplete = absent.to_numpy().any(axis=1)
        complete = ~(empty | incomplete)
        tally.missing += Counter(absent.sum().to_dict() if incomplete.any() else {})
        tally.read, tally.empty = tally.read + len(empty), tally.empty + int(empty.sum())
        tally.incomplete += int(incomplete.sum())
        tally.counted += int(np.sum(complete & (values > 0) if weights else complete))
        progress.report("Reading rows", tally.read, total)
        if not (faults or plan.faults):
            yield Block(frame, kept, complete, empty)
    progress.report("Reading rows", tally.read, tally.read)
    if faults or plan.faults:
        more = [f"So it is in {len(faults) - MOST_FAULTS:,} more."] * (len(faults) > MOST_FAULTS)
        raise ValueError("\n".join([*faults.values()][:MOST_FAULTS] + more + [*plan.faults]))


def _cause(table: Table, plan: Plan, column: int, value: str) -> str:
    if column == plan.weights and re.fullmatch("-" + cells.NUMBER, value):
        return "and a weight must not be negative."
    if cells.is_number(value) and not re.fullmatch(rf"[^.,]*[{plan.decimal}]?\d*[eE].*", value):
        if table.form.decimal:
            return f"which is not a number with --decimal {plan.decimal}"
        return (
            "which is ambiguous: a mark in it may set off decimals or thousands. Correct it, or "
            "say which is the decimal mark with --decimal . or --decimal ,"
        )
    other = ", or name the column in --categorical" * (column in plan.numeric and not plan.truths)
    return (
        "which is not a finite number. Correct it, or pass it to --na if it stands for a missing "
        f"value{other}."
    )
