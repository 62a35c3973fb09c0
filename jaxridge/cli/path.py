"""jaxridge path"""

from typing import TYPE_CHECKING, Annotated

from typer import Option

import jaxridge
from jaxridge.cli import options
from jaxridge.cli.groups import given
from jaxridge.cli.options import NUMBERS, Parsed

if TYPE_CHECKING:
    from jaxridge.selection.path import Path

FIELDS = (
    "lams", "df", "df_se", "radius", "train_error", "cv", "cv_error", "cv_se", "lam_min", "lam_1se",
    "best_lam", "degree", "features", "coefs", "intercepts", "coef_error", "status", "test_error",
)  # fmt: skip


def path(
    files: options.FileFlags,
    columns: options.ColumnFlags,
    model: options.ModelFlags,
    choice: options.SelectionFlags,
    training: options.OneRateFlags,
    output: options.OutputFlags,
    lams: options.Lams = None,
    df: Annotated[Parsed, Option(help="In place of lams: degrees of freedom.", **NUMBERS)] = None,
    radius: Annotated[Parsed, Option(help="In place of lams: values of ‖w‖.", **NUMBERS)] = None,
    fraction: Annotated[
        Parsed, Option(help="In place of lams: fractions of the least-squares norm.", **NUMBERS)
    ] = None,
    optimizer: options.Optimizer = None,
    test: options.Test = None,
) -> None:
    """Compute the fit and its cross-validation error at every lam."""
    from jaxridge.cli import folder, folds, reading, results

    options.needs_optimizer(optimizer, training, choice)
    writes = output.files("path.csv", "path.png", "held-out.csv")
    with (
        reading.loaded(files, columns, model, writes, choice.groups) as train,
        reading.test_set(test, files, train, writes) as held_out,
    ):
        data, _, settings = train
        settings |= {"lams": lams, "df": df, "radius": radius, "fraction": fraction}
        settings |= folds.arguments(choice, data, given(training).get("random_state"))
        if optimizer is not None:
            settings |= {"optimizer": optimizer, **given(training)}
        result = jaxridge.ridge_path(data, None, test=held_out, **settings)
        results.present(result, lambda: document(result, data), output)
        if output.out is not None:
            with folder.writing(output.out, writes) as out:
                out.report("path", result)
                folds.write_held_out(out, result, result.best_lam, data)


def document(result: "Path", data: "jaxridge.Frames") -> dict:
    fields = {name: getattr(result, name) for name in FIELDS}
    return {"n_rows": data.n_rows, "targets": data.layout.targets, **fields}
