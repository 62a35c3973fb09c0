"""What `jaxridge fit` prints and draws."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from jaxridge.cli import folds, results, terminal
from jaxridge.cli.folder import Folder
from jaxridge.cli.options import OutputFlags
from jaxridge.cli.reading import FileFrames, inputs
from jaxridge.estimators.base import Regressor
from jaxridge.estimators.coef_table import CoefTable, HeldOutError
from jaxridge.estimators.fit_plot import MAX_DRAWN
from jaxridge.estimators.scoring import Errors
from jaxridge.plots.report import lam_text
from jaxridge.selection.groups.options import Search
from jaxridge.selection.path import Path

if TYPE_CHECKING:
    from jaxridge.plots.canvas import Figure

MAX_LISTED = 40  # features that are printed in full
LARGEST = 20  # features that are printed of a longer table


class FitResult(NamedTuple):
    model: Regressor
    path: Path | None  # along which lam was chosen
    held_out: Path | None  # with the held-out error at that lam
    search: Search | None
    intervals: CoefTable | None
    variances: dict[str, float | np.ndarray] | None  # after REML

    @property
    def degree(self) -> object:
        return getattr(self.model, "degree_", self.model.degree)

    @property
    def error(self) -> HeldOutError | None:
        if self.held_out is None:
            return None
        return HeldOutError.along(self.held_out, np.asarray(self.model.lam_))

    @property
    def held_out_r2(self) -> np.ndarray | None:
        """For each target, against its variance over all the rows. NaN for a constant one."""
        if self.held_out is None or self.error is None:
            return None
        variance = np.asarray(self.held_out._target_deviation) ** 2
        return 1 - self.error.error / np.where(variance > 0, variance, np.nan)


def present(result: FitResult, data: FileFrames, output: OutputFlags) -> None:
    if output.json:
        return terminal.print_json(_document(result, data))
    terminal.say("\n".join(_summary(result, data)) + "\n")
    if result.intervals is None:
        _show_coefficients(_coefficients(result.model, data), result.held_out or result.path)
    else:
        _show_intervals(result.intervals)


def _coefficients(model: Regressor, data: FileFrames) -> pd.DataFrame:
    table = pd.DataFrame(np.vstack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_).T]))
    table.insert(0, "feature", ["intercept", *model.features_])
    table.columns = ["feature", *(["coef"] if data.layout.flat else data.layout.targets)]
    return table


def _fitted_r2(model: Regressor, data: FileFrames) -> np.ndarray:
    """For each target, on the fitted rows."""
    X = inputs(data.table, data.layout.encoding.columns)
    errors = []
    for part in data.parts():
        rows = part[part[data.weights] > 0] if data.weights else part
        if len(rows):
            Y = rows[list(data.layout.targets)].to_numpy()
            weight = rows[data.weights].to_numpy() if data.weights else None
            errors.append(Errors.of(Y, model._fitted.predict(X(rows)).reshape(Y.shape), weight))
    return Errors.join(errors).r2


def _summary(result: FitResult, data: FileFrames) -> Iterator[str]:
    model, path, _, search, _, variances = result
    lams = lam_text(model.lam_)
    if search is not None:
        lams = ", ".join(f"{lam:.6g} for {name}" for name, lam in search.lams.items())
    if path and (search or path.cv == "REML" or len(path.lams) > np.size(model.lam_)):
        lams += ", chosen by " + ("REML" if path.cv == "REML" else "cross-validation")
    yield f"lam {lams}; degree {result.degree}; {data.n_rows:,} rows."
    if variances is not None:
        listed = (f"{name} {lam_text(variance)}" for name, variance in variances.items())
        yield f"Variances: {'; '.join(listed)}."
    digits = f"about {model.digits_:.0f} correct digits"
    yield f"Status {model.status_}; method {model.method_}; {digits}."
    if (error := result.error) and (shares := result.held_out_r2) is not None:
        for name, mse, r2 in zip(data.layout.targets, error.error, shares):
            figures = f"MSE {mse:.6g}, RMSE {mse**0.5:.6g}, R² {r2:.4g}"
            yield f"Held-out error of {name} ({error.cv}): {figures}."
    else:
        for name, r2 in zip(data.layout.targets, _fitted_r2(model, data)):
            yield f"R² of {name} on the fitted rows: {r2:.4g}."


def _show_coefficients(table: pd.DataFrame, path: Path | None) -> None:
    """The first row is the intercept. Only a path knows the features' standard deviations."""
    count = len(table) - 1
    if count <= MAX_LISTED:
        return terminal.table(table, digits=8)
    effects = table.iloc[1:, 1:] * (1 if path is None else path._to_standardised.T)
    rows = [0, *effects.abs().max(axis=1).nlargest(LARGEST).index]
    if path is not None and effects.shape[1] == 1:
        table = table.assign(standardised=effects.iloc[:, 0].map("{:.4g}".format)).fillna("")
    _say_largest(count, "coefficients" if path is None else "standardised coefficients")
    terminal.table(table.iloc[rows], digits=8)


def _show_intervals(intervals: CoefTable) -> None:
    table = intervals._brief()
    sizes = intervals.to_frame()["standardised"].abs().groupby("feature").max()
    if len(sizes) - 1 > MAX_LISTED:
        _say_largest(len(sizes.drop("intercept", errors="ignore")), "standardised coefficients")
        order = dict(zip(["intercept", *sizes.nlargest(LARGEST).index], range(LARGEST + 1)))
        table = table.loc[table["feature"].map(order).dropna().sort_values(kind="stable").index]
    terminal.table(table)
    terminal.say("\n" + terminal.in_flags("\n".join(intervals._notes())))


def _say_largest(count: int, what: str) -> None:
    terminal.say(f"The {LARGEST} largest of {count:,} {what}. For all, use --out or --json.\n")


def _document(result: FitResult, data: FileFrames) -> dict:
    model = result.model
    error = result.error
    r2 = result.held_out_r2
    document = results.named(data.layout, model.features_, model.coef_, model.intercept_) | {
        "lam": model.lam_,
        "n_rows": data.n_rows,
        "degree": result.degree,
        "cv": error and error.cv,
        "cv_error": error and error.error.mean(),
        "cv_r2": None if r2 is None else r2.mean(),
        "r2": result.intervals.r2
        if result.intervals
        else data.layout.shape(_fitted_r2(model, data)),
        "status": model.status_,
        "method": model.method_,
        "digits": model.digits_,
        "rank": model.rank_,
    }
    if search := result.search:
        document |= {
            "lam": search.lams,
            "group_lams": search.lams,
            "search_converged": search.converged,
        }
    if result.path and result.path.cv == "REML":
        document["variances"] = result.variances
    if table := result.intervals:
        rows = table.to_frame().reset_index().to_dict("records")
        document |= {"df": model.df_, "sigma2": model.sigma2_, "intervals": rows}
    return document


def write(folder: Folder, result: FitResult, data: FileFrames) -> None:
    model, path, held_out, _, intervals, _ = result
    flat = data.layout.flat
    folder.table("coefficients", _coefficients(model, data))
    if intervals is not None:
        folder.table("intervals", intervals.to_frame().reset_index())
    if intervals is not None and flat:
        folder.figure("intervals", intervals.plot())
    if path is not None and len(path.lams) > len(data.layout.targets):
        folder.report("path", path)
    predicted = None
    if held_out is not None:
        predicted = folds.write_held_out(folder, held_out, model.lam_, data)
    for i, figure in enumerate(_figures(model, data, predicted)):
        folder.figure("fit" if flat else f"fit-{i + 1}", figure)


def _figures(model: Regressor, data: FileFrames, held_out: np.ndarray | None) -> Iterator["Figure"]:
    """`held_out` has a prediction for each complete row and each target."""
    from jaxridge.plots.fit import with_held_out

    targets = list(data.layout.targets)
    stride = -(-data.n_rows // MAX_DRAWN)
    samples = []
    observed = []
    for part in data.parts():
        used = part[data.weights] > 0 if data.weights else pd.Series(True, part.index)
        samples.append(part[used].iloc[::stride].copy())  # or it would keep its chunk in memory
        observed.append(part[targets].where(used).to_numpy())
    sample = pd.concat(samples)
    X = inputs(data.table, data.layout.encoding.columns)(sample)
    y = np.concatenate(observed)
    for i, target in enumerate(targets):
        plot = functools.partial(model.plot, X, sample[targets], target)
        yield plot() if held_out is None else with_held_out(plot, y[:, i], held_out[:, i], stride)
