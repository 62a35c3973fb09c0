"""jaxridge compare"""

from typing import Annotated, Any

from typer import Option

import jaxridge
from jaxridge.cli import options
from jaxridge.cli.groups import given


def compare(
    files: options.Files,
    columns: options.Columns,
    model: options.Model,
    training: options.TrainingAtOneRate,
    output: options.Output,
    lam: options.Lam = None,
    radius: options.Radius = None,
    optimizers: Annotated[
        list[str] | None,
        Option("--optimizers", "--optimizer", help="Such as sgd,adam:b1=0.8, or all."),
    ] = None,
) -> None:
    """Measure optimizers against the closed form, at lam 0.1 unless told otherwise."""
    from jaxridge.cli import reading, results

    options.one_of(lam=lam, radius=radius)
    chosen: dict[str, Any] = {}
    if optimizers:
        chosen["optimizers"] = "all" if optimizers == ["all"] else ",".join(optimizers).split(",")
    with reading.loaded(files, columns, model, output.tables("compare")) as (data, _, settings):
        lam = 0.1 if lam is None else lam
        result = jaxridge.compare(
            data, None, lam, radius=radius, **chosen, **settings, **given(training)
        )
    results.present("compare", result, lambda: document(result, data), output)


def document(result: Any, data: Any) -> dict[str, Any]:
    from jaxridge.cli.results import named

    def fields(fit: Any) -> dict[str, Any]:
        shown = {k: v for k, v in vars(fit).items() if k not in ("history", "low")}
        return shown | named(data.layout, result.features, fit.coef, fit.intercept)

    runs = {name: fields(run) for name, run in result.runs.items()}
    return {
        "n_rows": data.n_rows,
        "lam": result.exact.lam,
        "exact": fields(result.exact),
        "runs": runs,
    }
