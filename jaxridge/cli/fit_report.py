"""What `jaxridge fit` prints and draws."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from jaxridge.cli import folds, results, terminal
from jaxridge.cli.options import OutputFlags
from jaxridge.cli.reading import FileFrames, inputs
from jaxridge.estimators.base import Regressor
from jaxridge.estimators.coef_table import CoefTable, HeldOutError
from jaxridge.estimators.fit_plot import DRAWN
from jaxridge.plots.report import lam_text
from jaxridge.selection.groups.options import Search
from jaxridge.selection.path import Path

if TYPE_CHECKING:
    from jaxridge.plots.canvas import Figure


LISTED, LARGEST = 2000, 20  # of more coefficients than anyone reads, only the largest are printed


class Findings(NamedTuple):
    """What there is to say besides the model."""

    path: Path | None  # along which lam was chosen
    held_out: Path | None  # with the held-out error at that lam
    search: Search | None
    intervals: CoefTable | None


def _show(table: pd.DataFrame) -> None:
    if len(table) <= LISTED:
        return terminal.table(table, digits=8)
    sizes = table.iloc[1:, 1:].abs().max(axis=1)
    terminal.table(table.iloc[[0, *sizes.nlargest(LARGEST).index]], digits=8)
    terminal.say(f"The {LARGEST} largest of {len(sizes):,}. For all, use --out or --json.")


def present(model: Regressor, found: Findings, data: FileFrames, output: OutputFlags) -> None:
    layout, degree = data.layout, getattr(model, "degree_", model.degree)
    table = pd.DataFrame(np.vstack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_).T]))
    table.insert(0, "feature", ["intercept", *model.features_])
    table.columns = ["feature", *(["coef"] if layout.flat else layout.targets)]
    path, held_out, search, intervals = found
    error = None if held_out is None else HeldOutError.along(held_out, np.asarray(model.lam_))
    if output.json:
        terminal.print_json(
            results.named(layout, model.features_, model.coef_, model.intercept_)
            | {"lam": model.lam_, "n_rows": data.n_rows, "degree": degree}
            | {"cv": error and error.cv, "cv_error": error and error.error.mean()}
            | {"status": model.status_, "method": model.method_, "digits": model.digits_}
            | {"rank": model.rank_}
            | ({"group_lams": search.lams, "search_converged": search.converged} if search else {})
            | (_intervals(model, intervals) if intervals else {})
        )
    else:
        if intervals is None:
            _show(table)
        else:
            results.show(intervals)
        terminal.say(
            f"\n{_lams(model, found)}; degree {degree}; {data.n_rows:,} rows.\nStatus "
            f"{model.status_}; method {model.method_}; about {model.digits_:.0f} correct digits."
        )
        if error is not None:
            for name, mse in zip(layout.targets, error.error):
                terminal.say(
                    f"Held-out error of {name} ({error.cv}): MSE {mse:.6g}, RMSE {mse**0.5:.6g}."
                )
    if output.out is not None:
        results.write(output.out, "coefficients", table)
        if intervals is not None:
            frame = intervals.to_frame().reset_index()
            results.write(output.out, "intervals", frame, intervals.plot() if layout.flat else None)
        for i, figure in enumerate(_figures(model, data)):
            results.write(output.out, "fit" if layout.flat else f"fit-{i + 1}", None, figure)
        if path is not None and len(path.lams) > len(layout.targets):
            results.write(output.out, "path", path.to_frame(), path.plot())
        if held_out is not None:
            folds.write_held_out(output.out, held_out, model.lam_, data)


def _lams(model: Regressor, found: Findings) -> str:
    path, search = found.path, found.search
    by = ", chosen by " + ("REML" if path and path.cv == "REML" else "cross-validation")
    if search is not None:
        return "lam " + ", ".join(f"{lam:.6g} for {name}" for name, lam in search.lams.items()) + by
    return f"lam {lam_text(model.lam_)}" + by * bool(path and len(path.lams) > np.size(model.lam_))


def _intervals(model: Regressor, table: CoefTable) -> dict:
    rows = table.to_frame().reset_index().to_dict("records")
    return {"df": model.df_, "sigma2": model.sigma2_, "r2": table.r2, "intervals": rows}


def _figures(model: Regressor, data: FileFrames) -> Iterator["Figure"]:
    layout, stride = data.layout, -(-data.n_rows // DRAWN)
    counted = (part[part[data.weights] > 0] if data.weights else part for part in data.parts())
    # Copied, or each sample would keep its whole block in memory.
    sample = pd.concat(part.iloc[::stride].copy() for part in counted)
    X = inputs(data.table, layout.encoding.columns)(sample)
    return (model.plot(X, sample[list(layout.targets)], target) for target in layout.targets)
