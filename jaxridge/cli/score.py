"""jaxridge score"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxridge.cli import options, terminal

if TYPE_CHECKING:
    from jaxridge.estimators.fitted import Fitted
    from jaxridge.estimators.scoring import Errors
    from jaxridge.files.plan import ColumnPlan
    from jaxridge.files.stream import RowCounts
    from jaxridge.files.table import FileTable


def score(
    model: options.ModelFile,
    files: options.FileFlags,
    target: Annotated[
        options.Names, Option(help="The true values' column, if not named as in the fit.")
    ] = None,
    weights: options.Weights = None,
    unseen: options.Unseen = None,
    json: options.Json = False,
) -> None:
    """Measure a saved model's error on a file that has the true values."""
    import pandas as pd

    from jaxridge.cli import reading
    from jaxridge.estimators import storage
    from jaxridge.estimators.scoring import Errors
    from jaxridge.files.plan import Roles
    from jaxridge.files.stream import RowCounts

    fitted = storage.read(model)
    counts = RowCounts()
    with reading.opened(files, [], fitted.na) as table:
        roles = Roles(target or fitted.layout.targets, weights=weights)
        plan = reading.planned(table, fitted, roles)
        if len(plan.targets) != len(fitted.layout.targets):
            raise ValueError(f"--target must name {len(fitted.layout.targets)} column(s).")
        parts = list(_errors(fitted, table, plan, unseen, counts))
        if not files.drop_missing:
            counts.refuse_missing("Fill them, or pass --drop-missing to score the other rows.")
        if not parts:
            raise ValueError(f"No complete row with a weight above 0 is left in {table.label}.")
        reading.describe_rows(counts)
    errors = Errors.join(parts)
    targets = pd.Index(list(plan.targets.values()), name="target")
    scores = pd.DataFrame({"mse": errors.mse, "rmse": errors.mse**0.5, "r2": errors.r2}, targets)
    if json:
        mse = errors.mse.mean()
        overall = {"mse": mse, "rmse": mse**0.5, "r2": errors.r2.mean(), "n_rows": counts.used}
        terminal.print_json(overall | {"targets": scores.to_dict("index")})
    else:
        terminal.table(scores.assign(rows=counts.used).reset_index(), digits=6)


def _errors(
    fitted: "Fitted",
    table: "FileTable",
    plan: "ColumnPlan",
    unseen: str | None,
    counts: "RowCounts",
) -> Iterator["Errors"]:
    """Of each chunk's rows that count."""
    from jaxridge.cli import reading
    from jaxridge.estimators.scoring import Errors
    from jaxridge.files import stream

    inputs = reading.inputs(table, fitted.layout.encoding.columns, unseen)
    weights = None if plan.weights is None else table.names[plan.weights]
    for frame, _, complete, _ in stream.parse(table, plan, counts):
        rows = frame[complete if weights is None else complete & (frame[weights] > 0)]
        if len(rows):
            yield Errors.of(
                rows[list(plan.targets.values())].to_numpy(),
                fitted.predict(inputs(rows), unseen).reshape(len(rows), -1),
                None if weights is None else rows[weights].to_numpy(),
            )
