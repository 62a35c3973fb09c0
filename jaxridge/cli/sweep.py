"""jaxridge sweep"""

from typing import Annotated

from typer import Option

import jaxridge
from jaxridge.cli import options, values
from jaxridge.cli.groups import given
from jaxridge.cli.options import NUMBERS, Parsed


def sweep(
    files: options.FileFlags,
    columns: options.ColumnFlags,
    model: options.ModelFlags,
    training: options.TrainingFlags,
    output: options.OutputFlags,
    optimizer: Annotated[str, Option(help="Such as adam:b1=0.8.")] = "sgd",
    lams: Annotated[Parsed, Option(help="As 0.1,1 or LOW:HIGH:COUNT.", **NUMBERS)] = "1e-3:10:5",
    learning_rates: Annotated[Parsed, Option(help="Written as lams are.", **NUMBERS)] = "1e-3:10:9",
    over: Annotated[
        list[str] | None, Option(help="One more axis, such as b1=0.8,0.9. Repeatable.")
    ] = None,
    seeds: options.Seeds = None,
    test: options.Test = None,
) -> None:
    """Train one optimizer at every lam and learning rate, and map the error."""
    from jaxridge.cli import folder, reading, results

    axes = dict(map(values.axis, over or ()))
    if len(axes) < len(over or ()):
        raise ValueError("--over names one axis twice. List all its values at once.")
    writes = output.files("sweep.csv", "sweep.png")
    with (
        reading.loaded(files, columns, model, writes) as train,
        reading.test_set(test, files, train, writes) as held_out,
    ):
        data, _, settings = train
        settings |= {"lams": lams, "learning_rates": learning_rates, "seeds": seeds, "over": axes}
        result = jaxridge.sweep(data, None, optimizer, test=held_out, **settings, **given(training))
    shown = {k: v for k, v in vars(result).items() if k != "history" and k[0] != "_"}
    document = {"n_rows": data.n_rows, **shown, "best": result.best}
    results.present(result, lambda: document | {"stability_limit": result.stability_limit}, output)
    if output.out is not None:
        with folder.writing(output.out) as out:
            out.report("sweep", result)
