"""jaxridge sweep"""

from typing import Annotated

from typer import Option

import jaxridge
from jaxridge.cli import options, values
from jaxridge.cli.groups import given
from jaxridge.cli.options import NUMBERS, Parsed


def sweep(
    files: options.Files,
    columns: options.Columns,
    model: options.Model,
    training: options.Training,
    output: options.Output,
    optimizer: Annotated[str, Option(help="Such as adam:b1=0.8.")] = "sgd",
    lams: Annotated[Parsed, Option(help="As 0.1,1 or LOW:HIGH:COUNT.", **NUMBERS)] = "1e-3:10:5",
    learning_rates: Annotated[Parsed, Option(help="Written as lams are.", **NUMBERS)] = "1e-3:10:9",
    seeds: Annotated[
        Parsed, Option(parser=values.integers, metavar="LIST", help="For minibatches: 0,1 or 0-4.")
    ] = None,
) -> None:
    """Train one optimizer at every lam and learning rate, and map the error."""
    from jaxridge.cli import reading, results

    with reading.loaded(files, columns, model, output.tables("sweep")) as (data, _, settings):
        settings |= {"lams": lams, "learning_rates": learning_rates, "seeds": seeds}
        result = jaxridge.sweep(data, None, optimizer, **settings, **given(training))
    results.present("sweep", result, lambda: {"n_rows": data.n_rows, **vars(result)}, output)
