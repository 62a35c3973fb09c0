"""What `jaxridge fit` prints and draws."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxridge.cli import folds, results, terminal
from jaxridge.cli.options import Output
from jaxridge.cli.reading import FileFrames, inputs
from jaxridge.estimators.base import Regressor
from jaxridge.study.path_result import Path
from jaxridge.study.pictures import DRAWN
from jaxridge.study.report import lam_text

if TYPE_CHECKING:
    from jaxridge.plots.canvas import Figure


def present(model: Regressor, path: Path | None, data: FileFrames, output: Output) -> None:
    layout, degree = data.layout, getattr(model, "degree_", model.degree)
    table = pd.DataFrame(np.vstack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_).T]))
    table.insert(0, "feature", ["intercept", *model.features_])
    table.columns = ["feature", *(["coef"] if layout.flat else layout.targets)]
    error = None if path is None else _at_own_lams(path, model.lam_)
    if output.json:
        terminal.print_json(
            results.named(layout, model.features_, model.coef_, model.intercept_)
            | {"lam": model.lam_, "n_rows": data.n_rows, "degree": degree}
            | {"cv": path and path.cv, "cv_error": None if error is None else error.mean()}
            | {"status": model.status_, "method": model.method_, "digits": model.digits_}
            | {"rank": model.rank_}
        )
    else:
        terminal.table(table, digits=8)
        chosen = path is not None and len(path.lams) > np.size(model.lam_)
        terminal.say(
            f"\nlam {lam_text(model.lam_)}{', chosen by cross-validation' * chosen}; degree "
            f"{degree}; {data.n_rows:,} rows.\nStatus {model.status_}; method {model.method_}; "
            f"about {model.digits_:.0f} correct digits."
        )
        for name, mse in zip(layout.targets, [] if error is None else error):
            scheme = path and path.cv
            terminal.say(
                f"Held-out error of {name} ({scheme}): MSE {mse:.6g}, RMSE {mse**0.5:.6g}."
            )
    if output.out is not None:
        results.write(output.out, "coefficients", table)
        for i, figure in enumerate(_figures(model, data)):
            results.write(output.out, "fit" if layout.flat else f"fit-{i + 1}", None, figure)
        if path is not None and len(path.lams) > len(layout.targets):
            results.write(output.out, "path", path.to_frame(), path.plot())
        if path is not None:
            folds.write_held_out(output.out, path, model.lam_, data)


def _at_own_lams(path: Path, lam: float | np.ndarray) -> np.ndarray:
    """The held-out error of each target."""
    errors = path.cv_error_per_target
    places = [np.argmax(path.lams == each) for each in np.broadcast_to(lam, errors.shape[1])]
    return errors[places, np.arange(len(places))]


def _figures(model: Regressor, data: FileFrames) -> Iterator["Figure"]:
    layout, stride = data.layout, -(-data.n_rows // DRAWN)
    counted = (part[part[data.weights] > 0] if data.weights else part for part in data.read())
    # Copied, or each sample would keep its whole block in memory.
    sample = pd.concat(part.iloc[::stride].copy() for part in counted)
    X = inputs(data.table, layout.encoding.columns)(sample)
    return (model.plot(X, sample[list(layout.targets)], target) for target in layout.targets)
