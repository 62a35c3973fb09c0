"""jaxridge forecast"""

from typing import TYPE_CHECKING, Annotated

from typer import Option

import jaxridge
from jaxridge.cli import options
from jaxridge.cli.groups import given

if TYPE_CHECKING:
    from jaxridge.inputs.frames import Frames
    from jaxridge.study.forecast import Forecast

SHOWN = ("optimizer", "stable", "stability_limit", "loss_gap", "bias", "variance", "test_error")


def forecast(
    files: options.FileFlags,
    columns: options.ColumnFlags,
    model: options.ModelFlags,
    training: options.OneRateFlags,
    output: options.OutputFlags,
    lam: options.Lam = None,
    optimizer: Annotated[
        str, Option(help="One that is linear in the gradients, such as nesterov:momentum=0.8.")
    ] = "sgd",
    test: options.Test = None,
) -> None:
    """Give the exact expected loss at every step of training on iid batches, at lam 0.1."""
    from jaxridge.cli import folder, reading, results

    lam = 0.1 if lam is None else lam
    writes = output.files("forecast.csv", "forecast.png")
    with (
        reading.loaded(files, columns, model, writes) as train,
        reading.test_set(test, files, train, writes) as held_out,
    ):
        data, _, settings = train
        settings |= given(training)
        result = jaxridge.forecast(data, None, lam, optimizer, test=held_out, **settings)
    results.present(result, lambda: _document(result, lam, data), output)
    if output.out is not None:
        with folder.writing(output.out) as out:
            out.report("forecast", result)


def _document(result: "Forecast", lam: float, data: "Frames") -> dict[str, object]:
    from jaxridge.cli.results import named

    hessian = {key: getattr(result.hessian, key) for key in result.hessian._shown}
    return (
        {"n_rows": data.n_rows, "lam": lam, "options": result.options, "hessian": hessian}
        | {key: getattr(result, key) for key in SHOWN}
        | named(data.layout, result.features, result.coef, result.intercept)
    )
