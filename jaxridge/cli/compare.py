"""jaxridge compare"""

import re
from typing import TYPE_CHECKING, Annotated

from typer import Option

import jaxridge
from jaxridge.cli import options, values
from jaxridge.cli.groups import given

if TYPE_CHECKING:
    from jaxridge.inputs.frames import Frames
    from jaxridge.study.comparison import Comparison
    from jaxridge.study.runs import Run

UNSHOWN = ("history", "low", "predict")


def compare(
    files: options.FileFlags,
    columns: options.ColumnFlags,
    model: options.ModelFlags,
    training: options.OneRateFlags,
    output: options.OutputFlags,
    lam: options.Lam = None,
    radius: options.Radius = None,
    optimizers: Annotated[
        list[str] | None,
        Option("--optimizers", "--optimizer", help="Such as sgd,adam:b1=0.8, or all."),
    ] = None,
    seeds: options.Seeds = None,
    test: options.Test = None,
    tune: Annotated[
        list[str] | None,
        Option(help="Values to search along with the rate, as adam:b1=0.8,0.9. Repeatable."),
    ] = None,
    forecast: Annotated[
        bool, Option("--forecast", help="In the figure, lay the expected loss gap over the runs'.")
    ] = False,
) -> None:
    """Measure optimizers against the closed form, at lam 0.1 unless told otherwise."""
    from jaxridge.cli import folder, reading, results

    options.one_of(lam=lam, radius=radius)
    if forecast and output.out is None:
        raise ValueError("--forecast adds to the figure, so it needs --out.")
    chosen: dict = {"seeds": seeds, "tune": _grids(tune or [])}
    if optimizers:
        chosen["optimizers"] = "all" if optimizers == ["all"] else ",".join(optimizers).split(",")
    writes = output.files("compare.csv", "compare.png", "test-error.png", "contours.png")
    with (
        reading.loaded(files, columns, model, writes) as train,
        reading.test_set(test, files, train, writes) as held_out,
    ):
        data = train.data
        lam = 0.1 if lam is None else lam
        chosen |= {"radius": radius, "test": held_out, **train.model}
        result = jaxridge.compare(data, None, lam, **chosen, **given(training))
    results.present(result, lambda: document(result, data), output)
    if output.out is None:
        return
    with folder.writing(output.out, writes) as out:
        out.table("compare", result.to_frame())
        out.figure("compare", result.plot(forecast=forecast))
        if test is not None:
            out.figure("test-error", result.plot(forecast=forecast, show="test_error"))
        if len(result.features) == 2:
            out.figure("contours", result.plot_contours())


def _grids(flags: list[str]) -> dict[str, dict[str, list]]:
    grids: dict[str, dict[str, list]] = {}
    for flag in flags:
        if not (parts := re.fullmatch(r"(.+):([\w-]+=.*)", flag)):
            raise ValueError(
                f"--tune takes LABEL:NAME=VALUES, as in adam:b1=0.8,0.9, not {flag!r}."
            )
        label = parts[1]
        name, listed = values.axis(parts[2])
        if name in grids.setdefault(label, {}):
            raise ValueError(f"--tune names {label}'s {name} twice. List all its values at once.")
        grids[label][name] = listed
    return grids


def document(result: "Comparison", data: "Frames") -> dict[str, object]:
    from jaxridge.cli.results import named

    def fields(fit: object) -> dict[str, object]:
        shown = {k: v for k, v in vars(fit).items() if k not in UNSHOWN and k[0] != "_"}
        if hessian := shown.get("hessian"):
            shown["hessian"] = {key: getattr(hessian, key) for key in hessian._shown}
        return shown | named(data.layout, result.features, shown["coef"], shown["intercept"])

    def of_run(run: "Run") -> dict[str, object]:
        return fields(run) | {"advice": run.advice}

    runs = {name: of_run(run) for name, run in result.runs.items()}
    for name, run in result.runs.items():
        if len(run.replicas) > 1:
            runs[name]["replicas"] = list(map(of_run, run.replicas))
    exact = fields(result.exact)
    return {"n_rows": data.n_rows, "lam": result.exact.lam, "exact": exact, "runs": runs}
