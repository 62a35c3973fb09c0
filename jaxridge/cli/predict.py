"""jaxridge predict"""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from jaxridge.cli import options, terminal


def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file from `fit --save`.")],
    files: options.Files,
    output: options.Output,
) -> None:
    """Write one prediction for each row, in order, as CSV. Columns are matched by name."""
    from jaxridge.cli import reading
    from jaxridge.estimators import storage
    from jaxridge.tables.write import write_csv

    fitted, _ = storage.read(model)
    with reading.opened(files, output.tables("predictions"), fitted.na) as table:
        predictions = _predictions(fitted, table, files.drop_missing)
        if output.json:
            predictions = iter(kept := list(predictions))
        # Held back until every row has been read, so that an error leaves no partial result.
        with (draft := table.engine.scratch()).open("w", encoding="utf-8", newline="") as stream:
            write_csv(stream, [fitted.layout.targets])
            write_csv(stream, predictions)
        if output.out is not None:
            output.out.mkdir(parents=True, exist_ok=True)
            terminal.note(f"Wrote {shutil.copyfile(draft, output.out / 'predictions.csv')}")
        if output.json:
            values = [row[0] for row in kept] if fitted.layout.flat else kept
            terminal.print_json({"targets": fitted.layout.targets, "predictions": values})
        elif output.out is None:
            with draft.open(encoding="utf-8") as stream:
                shutil.copyfileobj(stream, sys.stdout)


def _predictions(fitted: Any, table: Any, drop_missing: bool) -> Iterator[list[float]]:
    """An incomplete or empty row keeps its place, with NaN. Trailing empty rows are padding."""
    import numpy as np

    from jaxridge.cli import reading
    from jaxridge.tables import plan, stream

    columns = plan.for_predicting(table, fitted.numeric, fitted.categories, fitted.decimal)
    tally, gap = stream.Tally(), []
    reading.describe(table, columns)
    for rows, complete, empty in stream.chunks(table, columns, tally):
        values = np.full((len(complete), len(fitted.layout.targets)), np.nan)
        if complete.any():
            values[complete] = fitted.predict(rows.X)
        for row, blank in zip(values.tolist(), empty & (table.sources[0].sep is not None)):
            gap.append(row)
            if not blank:
                yield from gap
                gap.clear()
    if not drop_missing:
        tally.refuse_missing("Fill them, or pass --drop-missing to leave their predictions empty.")
    reading.describe_rows(tally)
