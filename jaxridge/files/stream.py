"""The planned columns as data frames, a chunk at a time. A cell is read right or is an error."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxridge.files import cells
from jaxridge.files.plan import ColumnPlan
from jaxridge.files.table import FileTable
from jaxridge.support import progress
from jaxridge.support.words import listing

MAX_ERRORS = 20  # columns that one error message describes


class ParsedRows(NamedTuple):
    """Consecutive rows, complete or not. The index counts the table's data rows from 0."""

    frame: pd.DataFrame  # inputs, targets and weights under the plan's names; NaN is missing
    kept: pd.DataFrame  # the text of the plan's `kept` columns
    complete: np.ndarray  # for each row: it is not empty, and all that it lacks will be imputed
    empty: np.ndarray


@dataclass
class RowCounts:
    """What a pass over the table met."""

    read: int = 0
    empty: int = 0
    incomplete: int = 0
    used: int = 0  # complete, with a weight above 0
    missing: Counter[str] = field(default_factory=Counter)

    def refuse_missing(self, remedy: str) -> None:
        if self.incomplete:
            counts = listing([f"{count:,} in {name!r}" for name, count in self.missing.items()])
            raise ValueError(f"{self.incomplete:,} row(s) have missing values ({counts}). {remedy}")


@dataclass
class CompleteRows:
    """Each call is a pass over the complete rows. The first ends by checking the whole table."""

    table: FileTable
    plan: ColumnPlan
    drop_missing: bool
    report: Callable[[RowCounts], None]  # called once that check has passed
    _total: int = 0  # rows in the table, known after the first pass

    def __call__(self) -> Iterator[ParsedRows]:
        counts = RowCounts()
        numbers = [*self.plan.numeric.values(), *self.plan.targets.values()]
        sums = np.zeros(len(numbers))
        last = np.zeros((0, len(numbers)))
        for rows in parse(self.table, self.plan, counts, self._total):
            if not rows.complete.all():
                rows = ParsedRows(*(part[rows.complete] for part in rows))
            if not self._total:
                values = np.nan_to_num(rows.frame[numbers].to_numpy())
                sums += values.sum(axis=0)
                last = np.vstack([last, values[-2:]])[-2:]
            if len(rows.frame):
                yield rows
        if self._total:
            return
        label = self.table.label
        if not self.drop_missing:
            counts.refuse_missing(self._remedy(counts.missing))
        if counts.used == 0:
            raise ValueError(f"No complete row with a weight above 0 is left in {label}.")
        if counts.used > 4 and _is_total(sums, *last):
            raise ValueError(f"The last row of {label} is the total of the others. Remove it.")
        self._total = counts.read
        self.report(counts)

    def _remedy(self, missing: Counter[str]) -> str:
        """A target or a weight can be neither dropped nor imputed."""
        if missing.keys() <= {*self.plan.numeric.values(), *self.plan.levels}:
            return "Fill them, --drop those columns, or pass --missing impute or --drop-missing."
        return "Fill them, or pass --drop-missing to leave those rows out."


def _is_total(sums: np.ndarray, before: np.ndarray, last: np.ndarray) -> bool:
    """In a series that doubles, every row is about the total of those above it."""
    doubles = np.allclose(last, 2 * before, rtol=1e-2, atol=0)
    return bool(last.any()) and np.allclose(sums - last, last, rtol=1e-3, atol=0) and not doubles


def parse(
    table: FileTable, plan: ColumnPlan, counts: RowCounts, total: int = 0
) -> Iterator[ParsedRows]:
    """Every row, in order. After a bad cell it reads on, to name all such columns at once."""
    form = table.form
    weights = {} if plan.weights is None else {plan.weights: table.names[plan.weights]}
    numbers = plan.numeric | plan.targets | weights
    required = [*(plan.targets | weights).values()] if plan.impute else slice(None)
    parser = cells.NumberParser(
        plan.decimal, form.na, grouped=bool(form.decimal), booleans=plan.booleans
    )
    errors: dict[int, str] = {}
    for source, before, chunk in table.read(list(numbers), [*plan.categories, *plan.kept]):
        columns = iter(chunk.columns)
        found: dict[str, object] = {}
        for (i, name), column in zip(numbers.items(), columns):
            values = parser(column)  # inputs stay float32, so that rank is judged as in Python
            found[name] = values if i in plan.numeric else values.astype(float)
            bad = np.isinf(values) | ((values < 0) & (i in weights))
            if i not in errors and bad.any():
                row = bad.argmax()
                value = str(list(column)[row]).strip()
                line = f" (line {chunk.lines[row]})" if chunk.lines else ""
                errors[i] = (
                    f"The column {table.names[i]!r} has {value!r} in data row {before + row + 1} "
                    f"of {source.label}{line}, {_cause(table, plan, i, value)}"
                )
        for (name, levels), column in zip(plan.categories.values(), columns):
            found[name] = cells.categories(column, levels, form.na)
        kept = {name: list(map(str.strip, c)) for name, c in zip(plan.kept.values(), columns)}
        index = pd.RangeIndex(counts.read, counts.read + len(chunk.empty))
        frame = pd.DataFrame(found, index)
        missing = frame.isna().loc[:, required] & ~chunk.empty[:, None]
        incomplete = missing.to_numpy().any(axis=1)
        complete = ~(chunk.empty | incomplete)
        counts.missing += Counter(missing.sum().to_dict() if incomplete.any() else {})
        counts.read += len(index)
        counts.empty += int(chunk.empty.sum())
        counts.incomplete += int(incomplete.sum())
        counts.used += int(np.sum(complete & (values > 0) if weights else complete))
        progress.report("Reading rows", counts.read, total)
        if not (errors or plan.errors):
            yield ParsedRows(frame, pd.DataFrame(kept, index), complete, chunk.empty)
    progress.report("Reading rows", counts.read, counts.read)
    messages = [errors[i] for i in numbers if i in errors]
    if len(errors) > MAX_ERRORS:
        messages[MAX_ERRORS:] = [f"{len(errors) - MAX_ERRORS:,} more columns have such cells."]
    if messages or plan.errors:
        raise ValueError("\n".join([*messages, *plan.errors]))


def _cause(table: FileTable, plan: ColumnPlan, column: int, value: str) -> str:
    if column == plan.weights and re.fullmatch("-" + cells.NUMBER, value):
        return "and a weight must not be negative."
    if cells.is_number(value) and not re.fullmatch(rf"[^.,]*[{plan.decimal}]?\d*[eE].*", value):
        if table.form.decimal:
            return f"which is not a number with --decimal {plan.decimal}"
        return (
            "which is ambiguous: a mark in it may set off decimals or thousands. Correct it, or "
            "say which is the decimal mark with --decimal . or --decimal ,"
        )
    may_be_category = column in plan.numeric and not plan.booleans
    other = ", or name the column in --categorical" if may_be_category else ""
    return (
        "which is not a finite number. Correct it, or pass it to --na if it stands for a missing "
        f"value{other}."
    )
