"""jaxridge fit"""

import contextlib
import itertools
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import jaxridge
from jaxridge.cli import options, terminal, values
from jaxridge.cli.groups import given

if TYPE_CHECKING:
    from jaxridge.numerics.arrays import Scalar
    from jaxridge.selection.path import Path as RidgePath

FILES = ("coefficients.csv", "held-out.csv", "path.csv", "path.png", "fit.png")  # for --out
WITH_INTERVALS = ("intervals.csv", "intervals.png")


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
    kind: options.Kind = None,
    save: Annotated[Path | None, typer.Option(help="Keep the model in this JSON file.")] = None,
) -> None:
    """Fit a model. Without --lam or --radius, cross-validation chooses lam."""
    from jaxridge.cli import fit_report, folder, folds, reading
    from jaxridge.estimators.storage import check_replaceable
    from jaxridge.files.table import expand

    options.one_of(lam=lam, radius=radius, lams=lams, penalty_groups=penalty_groups)
    options.needs_optimizer(optimizer, training, choice)
    kind = options.kind_of_intervals(kind, "--intervals", intervals)
    baselines = values.baselines(baseline or [])
    if baselines and not intervals:
        raise ValueError("--baseline changes the table of --intervals, so give that too.")
    if intervals and given(model).get("solver") == "krylov":
        raise ValueError("--intervals needs the direct solver. Leave out --solver krylov.")
    several_degrees = isinstance(given(model).get("degree"), list)
    if radius is not None and several_degrees:
        raise ValueError("--radius takes one degree: cross-validation chooses among lams only.")
    writes = output.files(*FILES, *WITH_INTERVALS * intervals) + _numbered_figures(output)
    if save is not None:
        _refuse_model_among_outputs(save, output)
        reading.refuse_overwriting(expand(files.files), [save])
        check_replaceable(save)
    # Without --intervals, a table that is called intervals.csv may be the input.
    earlier = writes + [
        file
        for file in output.files(*WITH_INTERVALS)
        if not reading.is_among(file, expand(files.files))
    ]
    with reading.loaded(files, columns, model, writes, choice.groups) as (data, plan, settings):
        scheme = folds.arguments(choice, data, given(training).get("random_state"))
        path = search = variances = None
        fitted: jaxridge.Ridge | jaxridge.RidgeCV
        if radius is None and (lam is None or several_degrees):
            how = {name: value for name, value in scheme.items() if name != "groups"}
            how["penalty_groups"] = penalty_groups and values.groups(penalty_groups)
            fitted = jaxridge.RidgeCV(lams if lam is None else [lam], **how, **settings)
            fitted.fit(data, groups=scheme.get("groups"))
            path = fitted.path_
            variances = _variances(fitted) if path.cv == "REML" else None
            settings["degree"] = fitted.degree_
            if search := fitted.search_:
                settings["penalty_factor"] = search.penalty_factor
        if path is None or optimizer is not None or (intervals and fitted.method_ == "krylov"):
            how = {"radius": radius, "optimizer": optimizer, **given(training), **settings}
            if intervals:
                how["solver"] = "direct"
            chosen = lam if path is None else path.best_lam
            fitted = jaxridge.Ridge(chosen, **how).fit(data)
            if search is not None:  # its own lam only scales their factors
                fitted._fitted = replace(fitted._fitted, group_lams=search.lams)
        if fitted.status_ == "diverged":
            terminal.note("Error: training diverged, so there is no model.")
            raise typer.Exit(1)
        if optimizer is not None and fitted.status_ != "converged":
            path = held_out = None
            terminal.note("There is no held-out error: it would be that of a converged fit.")
        elif search is not None:
            held_out = None
            terminal.note("There is no held-out error: the groups' lams were tuned on every row.")
        elif choice.cv == "reml":  # a likelihood holds nothing out
            held_out = _held_out(data, fitted.lam_, {}, settings)
        else:
            held_out = path or _held_out(data, fitted.lam_, scheme, settings)
        table = fitted.coef_table(baseline=baselines, kind=kind) if intervals else None
        result = fit_report.FitResult(fitted, path, held_out, search, table, variances)
        with contextlib.ExitStack() as stack:
            if output.out is not None:
                out = stack.enter_context(folder.writing(output.out, earlier))
                fit_report.write(out, result, data)
            if save is not None:  # while the others are drafts, so that a failure changes no file
                fitted.save(save, na=files.na or (), decimal=plan.decimal, intervals=intervals)
        if save is not None:
            terminal.note(f"Saved the model to {save}")
        fit_report.present(result, data, output)


def _numbered_figures(output: options.OutputFlags) -> list[Path]:
    """Those of an earlier fit to several targets. They count from 1, so fit-2024.png is none."""
    if output.out is None:
        return []
    numbered = (output.out / f"fit-{i}.png" for i in itertools.count(1))
    return list(itertools.takewhile(Path.exists, numbered))


def _refuse_model_among_outputs(save: Path, output: options.OutputFlags) -> None:
    if (out := output.out) is None:
        return
    file = save.resolve()
    numbered = file.parent == out.resolve() and re.fullmatch(r"fit-\d+\.png", file.name)
    named = file in map(Path.resolve, output.files(*FILES, *WITH_INTERVALS))
    if numbered or named or out.resolve().is_relative_to(file):
        raise ValueError(f"--out {out} would overwrite the model at {save}. Save it elsewhere.")


def _variances(fitted: "jaxridge.RidgeCV") -> dict | None:
    try:
        return fitted.variances_
    except AttributeError as error:
        terminal.note(f"There are no variances. {terminal.in_flags(error)}")
        return None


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
