"""What `jaxridge fit` prints and draws."""

from typing import Any

import numpy as np

from jaxridge.cli import results, terminal
from jaxridge.cli.options import Output
from jaxridge.data.rows import Data, Rows
from jaxridge.numerics.arrays import Array
from jaxridge.study.report import frame, lam_text

DRAWN = 5_000  # points in a figure


def present(model: Any, path: Any, data: Data, output: Output) -> None:
    layout, fitted = data.layout, model._fitted
    values = np.vstack([fitted.solution.intercept, fitted.solution.coef.T])
    table = frame(dict(enumerate([["intercept", *model.features_], *values.T])))
    table.columns = ["feature", *(["coef"] if layout.flat else layout.targets)]
    error = None if path is None else _at_own_lams(path, model.lam_)
    if output.json:
        terminal.print_json(
            results.named(layout, model.features_, model.coef_, model.intercept_)
            | {"lam": model.lam_, "n_rows": data.n_rows, "degree": fitted.model.degree}
            | {"cv": path and path.cv, "cv_error": None if error is None else error.mean()}
            | {"status": model.status_, "method": model.method_, "digits": model.digits_}
        )
    else:
        terminal.table(table, digits=8)
        terminal.say()
        _describe(model, path, error, data)
    if output.out is not None:
        results.write(output.out, "coefficients", table)
        for i, figure in enumerate(_figures(fitted, data)):
            results.write(output.out, "fit" if layout.flat else f"fit-{i + 1}", None, figure)
        if path is not None and len(path.lams) > len(layout.targets):
            results.write(output.out, "path", path.to_frame(), path.plot())


def _at_own_lams(path: Any, lam: Array) -> Array:
    """The held-out error of each target."""
    errors = path.cv_error_per_target
    places = [np.argmax(path.lams == each) for each in np.broadcast_to(lam, errors.shape[1])]
    return errors[places, np.arange(len(places))]


def _describe(model: Any, path: Any, error: Array, data: Data) -> None:
    chosen = path is not None and len(path.lams) > np.size(model.lam_)
    terminal.say(
        f"lam {lam_text(model.lam_)}{', chosen by cross-validation' * chosen}; degree "
        f"{model._fitted.model.degree}; {data.n_rows:,} rows."
    )
    terminal.say(
        f"Status {model.status_}; method {model.method_}; about {model.digits_:.0f} correct digits."
    )
    for target, mse in zip(data.layout.targets, [] if path is None else error):
        terminal.say(f"Held-out error of {target} ({path.cv}): MSE {mse:.6g}, RMSE {mse**0.5:.6g}.")


def _figures(fitted: Any, data: Data) -> Any:
    from jaxridge.plots import fit

    stride = slice(None, None, -(-data.n_rows // DRAWN))
    # Copied, or each sample would keep its whole block in memory.
    X, Y, _ = Rows.join([Rows.join([block.take(stride)]) for block in data.blocks(100_000)])
    predicted, grid = fitted.predict(X), np.linspace(X[:, 0].min(), X[:, 0].max(), 400)
    curves = fitted.predict(grid[:, None]) if X.shape[1] == 1 else None
    for i, target in enumerate(data.layout.targets):
        curve = None if curves is None else (data.layout.inputs[0], X[:, 0], grid, curves[:, i])
        yield fit.draw(target, Y[:, i], predicted[:, i], curve)
