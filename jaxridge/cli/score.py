"""jaxridge score"""

from typing import Annotated

from typer import Option

from jaxridge.cli import options, terminal


def score(
    model: options.ModelFile,
    files: options.Files,
    target: Annotated[
        options.Names, Option(help="The true values' column, if not named as in the fit.")
    ] = None,
    weights: options.Weights = None,
    unseen: options.Unseen = None,
    json: options.Json = False,
) -> None:
    """Measure a saved model's error on a file that has the true values."""
    import numpy as np
    import pandas as pd

    from jaxridge.cli import reading
    from jaxridge.estimators import storage
    from jaxridge.tables import stream
    from jaxridge.tables.plan import Roles

    fitted = storage.read(model)
    with reading.opened(files, [], fitted.na) as table:
        roles = Roles(target or fitted.layout.targets, weights=weights)
        plan, tally = reading.planned(table, fitted, roles), stream.Tally()
        targets = list(plan.targets.values())
        if len(targets) != len(fitted.layout.targets):
            raise ValueError(f"--target must name {len(fitted.layout.targets)} column(s).")
        X = reading.inputs(table, fitted.layout.encoding.columns)
        parts = []  # each block's weight, and its targets' mean, variance and MSE
        for frame, _, complete, _ in stream.blocks(table, plan, tally):
            frame = frame[complete]
            s = np.ones(len(frame)) if plan.weights is None else frame[table.names[plan.weights]]
            if s.any():
                frame, s = frame[s > 0], np.asarray(s[s > 0])
                Y, predicted = (
                    frame[targets].to_numpy(),
                    reading.predictions(fitted, X(frame), unseen),
                )
                mean = Y[0] + np.average(Y - Y[0], 0, s)
                spreads = (np.average((Y - other) ** 2, 0, s) for other in (mean, predicted))
                parts.append((s.sum(), mean, *spreads))
        if not files.drop_missing:
            tally.refuse_missing("Fill them, or pass --drop-missing to score the other rows.")
        if not parts:
            raise ValueError(f"No complete row with a weight above 0 is left in {table.label}.")
        reading.describe_rows(tally)
    sizes, means, variances, errors = map(np.array, zip(*parts))
    means -= means[0]
    variance = np.average(variances + (means - np.average(means, 0, sizes)) ** 2, 0, sizes)
    mse = np.average(errors, 0, sizes)
    r2 = 1 - mse / np.where(variance > 0, variance, np.nan)
    scores = pd.DataFrame(
        {"mse": mse, "rmse": mse**0.5, "r2": r2}, pd.Index(targets, name="target")
    )
    if json:
        overall = {"mse": mse.mean(), "rmse": mse.mean() ** 0.5, "r2": r2.mean()}
        terminal.print_json(overall | {"n_rows": tally.counted, "targets": scores.to_dict("index")})
    else:
        terminal.table(scores.assign(rows=tally.counted).reset_index(), digits=6)
