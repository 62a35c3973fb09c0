"""jaxridge predict"""

import shutil
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxridge.cli import options, terminal

if TYPE_CHECKING:
    from jaxridge.estimators.fitted import Fitted
    from jaxridge.files.plan import Plan
    from jaxridge.files.table import Table


def predict(
    model: options.ModelFile,
    files: options.Files,
    output: options.Output,
    keep: Annotated[options.Names, Option(help="Copy these columns beside it: A,B.")] = None,
    unseen: options.Unseen = None,
    interval: Annotated[
        float | None, Option(metavar="LEVEL", help="Add the ends of an interval, such as 0.95.")
    ] = None,
) -> None:
    """Write one prediction for each row, in order, as CSV. Columns are matched by name."""
    import numpy as np

    from jaxridge.cli import reading
    from jaxridge.estimators import storage
    from jaxridge.files.plan import Roles
    from jaxridge.files.write import write_csv

    fitted = storage.read(model)
    with reading.opened(files, output.tables("predictions"), fitted.na) as table:
        plan = reading.planned(table, fitted, Roles((), keep=keep or ()))
        kept, targets = list(plan.kept.values()), fitted.layout.targets
        ends = [] if interval is None else ["lower", "upper"]
        names = [t + " (predicted)" * (t in kept) for t in targets]
        names += [f"{target} ({end})" for end in ends for target in targets]
        rows = _rows(fitted, table, plan, unseen, interval, files.drop_missing)
        if output.json:
            rows = iter(held := list(rows))
        # Held back until every row has been read, so that an error leaves no partial result.
        with (draft := table.scratch / "draft").open("w", encoding="utf-8", newline="") as stream:
            write_csv(stream, [[*kept, *names]])
            write_csv(stream, rows)
        if output.out is not None:
            output.out.mkdir(parents=True, exist_ok=True)
            terminal.note(f"Wrote {shutil.copyfile(draft, output.out / 'predictions.csv')}")
        if output.json:
            numbers = np.reshape(
                [row[len(kept) :] for row in held], (-1, 1 + len(ends), len(targets))
            )
            values = dict(zip(["predictions", *ends], fitted.layout.shape(numbers.swapaxes(0, 1))))
            beside = {"kept": {name: [row[i] for row in held] for i, name in enumerate(kept)}}
            terminal.print_json({"targets": targets} | values | (beside if kept else {}))
        elif output.out is None:
            with draft.open(encoding="utf-8") as stream:
                shutil.copyfileobj(stream, sys.stdout)


def _rows(
    fitted: "Fitted",
    table: "Table",
    plan: "Plan",
    unseen: str | None,
    level: float | None,
    drop_missing: bool,
) -> Iterator[list]:
    """An incomplete or empty row keeps its place, with NaN. Trailing empty rows are padding."""
    import numpy as np

    from jaxridge.cli import reading
    from jaxridge.files import stream

    tally, gap, X = stream.Tally(), [], reading.inputs(table, fitted.layout.encoding.columns)
    width = len(fitted.layout.targets) * (1 if level is None else 3)
    for frame, kept, complete, empty in stream.blocks(table, plan, tally):
        values = np.full((len(frame), width), np.nan)
        if complete.any() and level is None:
            values[complete] = reading.predictions(fitted, X(frame[complete]), unseen)
        elif complete.any() and level is not None:
            found = fitted.interval(X(frame[complete]), unseen, level, noise=True, weight=None)
            values[complete] = np.column_stack(found)
        padding = empty & (table.sources[0].sep is not None)
        for texts, numbers, blank in zip(kept.to_numpy().tolist(), values.tolist(), padding):
            gap.append(texts + numbers)
            if not blank:
                yield from gap
                gap.clear()
    if not drop_missing:
        tally.refuse_missing(
            "Fill them, fit with --missing impute, or pass --drop-missing to leave their "
            "predictions empty."
        )
    reading.describe_rows(tally)
