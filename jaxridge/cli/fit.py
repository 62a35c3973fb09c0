"""jaxridge fit"""

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import jaxridge
from jaxridge.cli import options, terminal, values
from jaxridge.cli.groups import given

if TYPE_CHECKING:
    from jaxridge.numerics.arrays import Scalar
    from jaxridge.selection.path import Path as RidgePath

FIGURES = r"(fit(-\d+)?|path|intervals)\.png"  # those that --out may get


def fit(
    files: options.FileFlags,
    columns: options.ColumnFlags,
    model: options.ModelFlags,
    choice: options.SelectionFlags,
    training: options.OneRateFlags,
    output: options.OutputFlags,
    lam: options.Lam = None,
    radius: options.Radius = None,
    lams: options.Lams = None,
    optimizer: options.Optimizer = None,
    penalty_groups: Annotated[
        options.Names,
        typer.Option(metavar="NAME=A,B", help="Columns that get a lam of their own. Repeatable."),
    ] = None,
    intervals: Annotated[
        bool, typer.Option("--intervals", help="Show standard errors, and let --save keep them.")
    ] = False,
    baseline: Annotated[
        options.Names,
        typer.Option(metavar="COL=LEVEL", help="Show levels as differences from it. Repeatable."),
    ] = None,
    save: Annotated[Path | None, typer.Option(help="Keep the model in this JSON file.")] = None,
) -> None:
    """Fit a model. Without --lam or --radius, cross-validation chooses lam."""
    from jaxridge.cli import fit_report, folds, reading

    options.one_of(lam=lam, radius=radius, lams=lams, penalty_groups=penalty_groups)
    options.needs_optimizer(optimizer, training, choice)
    baselines = values.baselines(baseline or [])
    if baselines and not intervals:
        raise ValueError("--baseline changes the table of --intervals, so give that too.")
    if intervals and model.solver == "krylov":
        raise ValueError("--intervals needs the direct solver. Leave out --solver krylov.")
    several_degrees = isinstance(model.degree, list)
    if radius is not None and several_degrees:
        raise ValueError("--radius takes one degree: cross-validation chooses among lams only.")
    writes = output.tables("coefficients", "path", "held-out", *["intervals"] * intervals)
    if save is not None:
        _refuse_model_among_outputs(save, output.out, writes)
        writes.append(save)
    with reading.loaded(files, columns, model, writes, choice.groups) as (data, plan, settings):
        scheme = folds.arguments(choice, data, training.random_state)
        path = search = variances = None
        fitted: jaxridge.Ridge | jaxridge.RidgeCV
        if radius is None and (lam is None or several_degrees):
            how = {name: value for name, value in scheme.items() if name != "groups"}
            how["penalty_groups"] = penalty_groups and values.groups(penalty_groups)
            fitted = jaxridge.RidgeCV(lams if lam is None else [lam], **how, **settings)
            fitted.fit(data, groups=scheme.get("groups"))
            path = fitted.path_
            variances = getattr(fitted, "variances_", None)
            settings["degree"] = fitted.degree_
            if search := fitted.search_:
                settings["penalty_factor"] = search.penalty_factor
        if path is None or optimizer is not None or (intervals and fitted.method_ == "krylov"):
            how = {"radius": radius, "optimizer": optimizer, **given(training), **settings}
            if intervals:
                how["solver"] = "direct"
            chosen = lam if path is None else path.best_lam
            fitted = jaxridge.Ridge(chosen, **how).fit(data)
        if fitted.status_ == "diverged":
            terminal.note("Error: training diverged, so there is no model.")
            raise typer.Exit(1)
        if optimizer is not None and fitted.status_ != "converged":
            path = held_out = None
            terminal.note("There is no held-out error: it would be that of a converged fit.")
        elif choice.cv == "reml" or (path and path.cv == "REML"):  # a likelihood holds nothing out
            held_out = _held_out(data, fitted.lam_, {}, settings)
        else:
            held_out = path or _held_out(data, fitted.lam_, scheme, settings)
        table = fitted.coef_table(baseline=baselines) if intervals else None
        if output.out is not None:  # the model may be saved inside it
            output.out.mkdir(parents=True, exist_ok=True)
        if save is not None:
            fitted.save(save, na=files.na or (), decimal=plan.decimal, intervals=intervals)
            terminal.note(f"Saved the model to {save}")
        fit_report.present(
            fit_report.FitResult(fitted, path, held_out, search, table, variances), data, output
        )


def _refuse_model_among_outputs(save: Path, out: Path | None, tables: list[Path]) -> None:
    if out is None:
        return
    file = save.resolve()
    is_figure = file.parent == out.resolve() and re.fullmatch(FIGURES, file.name)
    if is_figure or file in map(Path.resolve, tables) or out.resolve().is_relative_to(file):
        raise ValueError(f"--out {out} would overwrite the model at {save}. Save it elsewhere.")


def _held_out(
    data: "jaxridge.Frames", lam: "Scalar", scheme: dict, settings: dict
) -> "RidgePath | None":
    """The path at the fit's own lams. The default scheme must not stop a fit that needs none."""
    try:
        with warnings.catch_warnings(action="ignore", category=jaxridge.GridEdgeWarning):
            return jaxridge.ridge_path(data, None, lam, **scheme, **settings)
    except ValueError as error:
        if scheme:
            raise
        terminal.note(f"There is no held-out error. {error}")
        return None
