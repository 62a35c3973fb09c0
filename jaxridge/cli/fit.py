"""jaxridge fit"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxridge
from jaxridge.cli import options, terminal
from jaxridge.cli.groups import given


def fit(
    files: options.Files,
    columns: options.Columns,
    model: options.Model,
    choice: options.Choice,
    training: options.TrainingAtOneRate,
    output: options.Output,
    lam: options.Lam = None,
    radius: options.Radius = None,
    lams: options.Lams = None,
    optimizer: options.Optimizer = None,
    save: Annotated[Path | None, typer.Option(help="Keep the model in this JSON file.")] = None,
) -> None:
    """Fit a model. Without --lam or --radius, cross-validation chooses lam."""
    from jaxridge.cli import fit_report, reading

    options.one_of(lam=lam, radius=radius, lams=lams)
    options.needs_optimizer(optimizer, training)
    several_degrees = isinstance(model.degree, list)
    if radius is not None and several_degrees:
        raise ValueError("--radius takes one degree: cross-validation chooses among lams only.")
    writes = output.tables("coefficients", "path") + ([save] if save else [])
    with reading.loaded(files, columns, model, writes) as (data, plan, settings):
        path = None
        if radius is None and (lam is None or several_degrees):
            grid = lams if lam is None else [lam]
            fitted: Any = jaxridge.RidgeCV(grid, **given(choice), **settings).fit(data, None)
            path, lam, settings["degree"] = fitted.path_, fitted.lam_, fitted.degree_
        if path is None or optimizer is not None:
            how = {"radius": radius, "optimizer": optimizer, **given(training)}
            fitted = jaxridge.Ridge(lam, **how, **settings).fit(data, None)
        if fitted.status_ == "diverged":
            terminal.note("Error: training diverged, so there is no model.")
            raise typer.Exit(1)
        if optimizer is None or fitted.status_ == "converged":
            path = path or _held_out(data, fitted.lam_, given(choice), settings)
        else:
            path = None
            terminal.note("There is no held-out error: it would be that of a converged fit.")
        if save is not None:
            na = tuple(files.na or ())
            read_as = replace(fitted._fitted, categories=plan.levels, na=na, decimal=plan.decimal)
            fitted._adopt(read_as, fitted._settings).save(save)
            terminal.note(f"Saved the model to {save}")
        fit_report.present(fitted, path, data, output)


def _held_out(data: Any, lam: Any, choice: dict[str, Any], settings: dict[str, Any]) -> Any:
    """The path at the fit's own lams. The default scheme must not stop a fit that needs none."""
    import warnings

    try:
        with warnings.catch_warnings(action="ignore", category=jaxridge.GridEdgeWarning):
            return jaxridge.ridge_path(data, None, lam, **choice, **settings)
    except ValueError as error:
        if choice:
            raise
        terminal.note(f"There is no held-out error. {error}")
        return None
