"""jaxridge predict"""

import shutil
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxridge.cli import options, terminal

if TYPE_CHECKING:
    from jaxridge.estimators.fitted import Fitted
    from jaxridge.files.plan import ColumnPlan
    from jaxridge.files.table import FileTable


def predict(
    model: options.ModelFile,
    files: options.FileFlags,
    output: options.OutputFlags,
    keep: Annotated[options.Names, Option(help="Copy these columns beside it: A,B.")] = None,
    unseen: options.Unseen = None,
    interval: Annotated[
        float | None, Option(metavar="LEVEL", help="Add the ends of an interval, such as 0.95.")
    ] = None,
    kind: options.Kind = None,
) -> None:
    """Write one prediction for each row, in order, as CSV. Columns are matched by name."""
    from jaxridge.cli import folder, reading
    from jaxridge.estimators import storage
    from jaxridge.files.plan import Roles
    from jaxridge.files.write import write_csv

    kind = options.kind_of_intervals(kind, "--interval", interval is not None)
    fitted = storage.read(model)
    writes = output.files("predictions.csv")
    reading.refuse_overwriting([model], writes)
    with reading.opened(files, writes, fitted.na) as table:
        plan = reading.planned(table, fitted, Roles(keep=keep or ()))
        kept = list(plan.kept.values())
        targets = fitted.layout.targets
        ends = [] if interval is None else ["lower", "upper"]
        names = [f"{t} (predicted)" if t in kept else t for t in targets]
        names += [f"{target} ({end})" for end in ends for target in targets]
        rows: Iterable[list] = _rows(
            fitted, table, plan, unseen, interval, kind, files.drop_missing
        )
        if output.json:
            rows = list(rows)
        # Held back until every row has been read, so that an error leaves no partial result.
        draft = table.scratch / "predictions.csv"
        write_csv(draft, chain([[*kept, *names]], rows))
        if output.out is not None:
            with folder.writing(output.out) as out, out.file(draft.name) as copy:
                shutil.copyfile(draft, copy)
        if output.json:
            terminal.print_json(_document(fitted, list(rows), kept, ends))
        elif not writes:
            with draft.open(encoding="utf-8") as stream:
                shutil.copyfileobj(stream, sys.stdout)


def _document(fitted: "Fitted", rows: list[list], kept: list[str], ends: list[str]) -> dict:
    import numpy as np

    layout = fitted.layout
    numbers = np.reshape(
        [row[len(kept) :] for row in rows], (-1, 1 + len(ends), len(layout.targets))
    )
    values = dict(zip(["predictions", *ends], layout.shape(numbers.swapaxes(0, 1))))
    texts = {name: [row[i] for row in rows] for i, name in enumerate(kept)}
    return {"targets": layout.targets} | values | ({"kept": texts} if kept else {})


def _rows(
    fitted: "Fitted",
    table: "FileTable",
    plan: "ColumnPlan",
    unseen: str | None,
    level: float | None,
    kind: str,
    drop_missing: bool,
) -> Iterator[list]:
    """An incomplete or empty row keeps its position, with NaN. Trailing empty rows are padding."""
    import numpy as np

    from jaxridge.cli import reading
    from jaxridge.files import stream

    def predicted(X: reading.Inputs) -> np.ndarray:
        if level is None:
            return np.column_stack([fitted.predict(X, unseen)])
        return np.column_stack(
            fitted.interval(X, unseen, level, noise=True, weight=None, kind=kind)
        )

    counts = stream.RowCounts()
    inputs = reading.inputs(table, fitted.layout.encoding.columns, unseen)
    width = len(fitted.layout.targets) * (1 if level is None else 3)
    pending = []
    for frame, kept, complete, empty in stream.parse(table, plan, counts):
        values = np.full((len(frame), width), np.nan)
        if complete.any():
            values[complete] = predicted(inputs(frame[complete]))
        padding = empty & (table.sources[0].sep is not None)
        for texts, numbers, blank in zip(kept.to_numpy().tolist(), values.tolist(), padding):
            pending.append(texts + numbers)
            if not blank:
                yield from pending
                pending.clear()
    if not drop_missing:
        counts.refuse_missing(
            "Fill them, fit with --missing impute, or pass --drop-missing to leave their "
            "predictions empty."
        )
    reading.describe_rows(counts)
