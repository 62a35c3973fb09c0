"""The flags that several commands share. None leaves an option at the library's default."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

from jaxridge.cli import values

if TYPE_CHECKING:
    from jaxridge.estimators import intervals

Parsed = object  # the type of a flag that has its own parser
Names = list[str] | None
NUMBERS: dict = {"parser": values.numbers, "metavar": "LIST"}


def _panel(title: str) -> Callable[..., object]:
    return functools.partial(Option, rich_help_panel=title, show_default=False)


_file = _panel("The file")
_columns = _panel("Columns")
_model = _panel("The model")
_training = _panel("Training")
_choice = _panel("Choosing lam")
_output = _panel("Output")


def _by_label(parse: Callable[[str], object], metavar: str, text: str) -> object:
    text += f" compare also takes LABEL={metavar},..."
    return _training(parser=values.by_label(parse), metavar=metavar, help=text)


Lam = Annotated[float | None, _model(help="The penalty, in MSE + lam·‖w‖².")]
Radius = Annotated[float | None, _model(help="In place of lam: minimise MSE with ‖w‖ ≤ radius.")]
Lams = Annotated[Parsed, _choice(help="Such as 0.1,1,10, or 1e-3:10:9 on a log scale.", **NUMBERS)]
Weights = Annotated[str | None, _columns(help="The column of sample weights.")]
Unseen = Annotated[str | None, _model(help="A new category: error (default), or ignore it.")]
Kind = Annotated[str | None, Option(help="Of the intervals: bias-aware (default) or posterior.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file from `fit --save`.")]
Json = Annotated[bool, _output("--json", help="Print one JSON object and nothing else.")]
Seeds = Annotated[
    Parsed, _training(parser=values.integers, metavar="LIST", help="A run for each: 0,1 or 0-4.")
]
Test = Annotated[
    str | None, _training(metavar="FILE", help="Rows on which to record the test error.")
]
Optimizer = Annotated[str | None, _training(help="Train with this one, such as adam:b1=0.8.")]


@dataclass(frozen=True)
class FileFlags:
    files: Annotated[
        list[str],
        Argument(metavar="FILE...", help="CSV, Parquet, Excel or LIBSVM; a glob; - for stdin."),
    ]
    sep: Annotated[str | None, _file(help="The separator: a character, tab or space.")] = None
    decimal: Annotated[str | None, _file(help=". or , and the other may group thousands.")] = None
    encoding: Annotated[str | None, _file(help="Such as cp1252 or utf-16. Default: UTF-8.")] = None
    sheet: Annotated[str | None, _file(help="A spreadsheet's sheet, by name or number.")] = None
    skip: Annotated[int | None, _file(min=0, help="The number of lines above the table.")] = None
    header: Annotated[
        bool | None, _file("--header/--no-header", help="Whether the first row holds names.")
    ] = None
    na: Annotated[Names, _file(help="A value that means missing, such as -200. Repeatable.")] = None
    drop_missing: Annotated[
        bool, _file("--drop-missing", help="Leave out rows with a missing value.")
    ] = False


@dataclass(frozen=True)
class ColumnFlags:
    target: Annotated[Names, _columns(help="The column to predict, or several: A,B.")] = None
    features: Annotated[Names, _columns(help="Use only these columns: A,B.")] = None
    drop: Annotated[Names, _columns(help="Leave out these columns: A,B.")] = None
    categorical: Annotated[Names, _columns(help="One-hot encode these, whatever they hold.")] = None
    weights: Weights = None


NUMERIC = "--standardize-numeric"


def with_numeric_joined(arguments: Sequence[str]) -> list[str]:
    """Typer has no flag whose value is optional, so `--standardize numeric` becomes one word."""
    joined: list[str] = []
    for word in arguments:
        if word == "numeric" and joined[-1:] == ["--standardize"]:
            joined[-1] = NUMERIC
        else:
            joined.append(NUMERIC if word == "--standardize=numeric" else word)
    return joined


@dataclass(frozen=True)
class ModelFlags:
    degree: Annotated[
        Parsed,
        _model(
            parser=values.degrees, metavar="N", help="fit and path can choose from 1,2,3 or 1-5."
        ),
    ] = None
    standardize: Annotated[
        bool | None,
        _model(
            "--standardize",
            help="Penalise as if columns had unit deviation. With categories, write "
            "--standardize numeric, which leaves their levels unscaled.",
        ),
    ] = None
    standardize_numeric: Annotated[bool | None, _model(NUMERIC, hidden=True)] = None
    fit_intercept: Annotated[
        bool | None, _model("--fit-intercept/--no-fit-intercept", help="Default: fit one.")
    ] = None
    penalize_intercept: Annotated[
        bool | None, _model("--penalize-intercept", help="Put the intercept inside the norm.")
    ] = None
    penalty_factor: Annotated[
        Parsed,
        _model(
            parser=values.factors,
            metavar="LIST",
            help="A multiplier of lam for each feature, or by name: age=0,region=2.",
        ),
    ] = None
    penalty_matrix: Annotated[
        Parsed, _model(parser=values.matrix, metavar="ROWS", help="L in ‖Lw‖²: 1,-1,0;0,1,-1.")
    ] = None
    prior: Annotated[
        Parsed,
        _model(parser=values.prior, metavar="LIST", help="Shrink to this, or to these, not to 0."),
    ] = None
    missing: Annotated[
        str | None, _model(help="error (default), or impute: fill in the mean, and mark it.")
    ] = None
    unseen: Unseen = None
    solver: Annotated[
        str | None, _model(help="auto (default), direct, or krylov to solve by products alone.")
    ] = None


@dataclass(frozen=True)
class TrainingFlags:
    precondition: Annotated[
        str | None, _training(help="auto (default), none, diagonal, orthogonal or whiten.")
    ] = None
    steps: Annotated[int | None, _training(help="The most steps to take.")] = None
    tol: Annotated[float | None, _training(help="The relative error to prove. Default: 1e-6.")] = (
        None
    )
    batch_size: Annotated[int | None, _training(help="Rows to a minibatch. Default: all.")] = None
    random_state: Annotated[int | None, _training(help="The seed of the run.")] = None
    sampling: Annotated[
        str | None, _training(help="Batches: shuffle (default), or iid, with replacement.")
    ] = None
    schedule: Annotated[
        Parsed, _by_label(str, "SHAPE", "The rate's shape: constant, linear, cosine or wsd.")
    ] = None
    average: Annotated[
        Parsed, _by_label(int, "STEP", "Report the iterates' mean from this step on.")
    ] = None
    coef_init: Annotated[
        Parsed, _training(help="The first coefficients, such as 0.5,-1. Default: 0.", **NUMBERS)
    ] = None


@dataclass(frozen=True)
class OneRateFlags(TrainingFlags):
    learning_rate: Annotated[
        Parsed, _by_label(values.rate, "RATE", "A number, or auto (default).")
    ] = None


@dataclass(frozen=True)
class SelectionFlags:
    cv: Annotated[
        Parsed,
        _choice(
            "--cv",  # Typer 0.27 would take the metavar for its name
            parser=values.scheme,
            metavar="CV",
            help="auto (default), loo, gcv, reml, a number of folds, or time:5 for forward splits.",
        ),
    ] = None
    shuffle: Annotated[
        bool | None, _choice("--shuffle", help="Deal rows to folds at random, by --random-state.")
    ] = None
    groups: Annotated[
        str | None, _choice(help="Hold out together the rows that agree in this column.")
    ] = None
    rule: Annotated[str | None, _choice(help="min (default) or 1se.")] = None
    per_target: Annotated[bool | None, _choice("--per-target", help="One lam for each target.")] = (
        None
    )


@dataclass(frozen=True)
class OutputFlags:
    out: Annotated[Path | None, _output(metavar="DIR", help="Write figures and tables here.")] = (
        None
    )
    json: Json = False

    def __post_init__(self) -> None:
        if self.out is not None and self.out.exists() and not self.out.is_dir():
            raise ValueError(f"--out needs a folder, and {self.out} is a file.")

    def files(self, *names: str) -> list[Path]:
        return [] if self.out is None else [self.out / name for name in names]


def one_of(**flags: object) -> None:
    names = [f"--{name.replace('_', '-')}" for name, value in flags.items() if value is not None]
    if len(names) > 1:
        raise ValueError(f"Give only one of {' and '.join(names)}.")


def kind_of_intervals(kind: str | None, flag: str, asked: bool) -> "intervals.Kind":
    from jaxridge.estimators.widths import KINDS
    from jaxridge.support import checks

    if kind is not None and not asked:
        raise ValueError(f"--kind is for {flag}, so give that too.")
    return cast("intervals.Kind", checks.choice("--kind", kind or "bias-aware", KINDS))


def needs_optimizer(optimizer: str | None, training: TrainingFlags, choice: SelectionFlags) -> None:
    for name, value in vars(training).items():
        if value is not None and not (optimizer or (choice.shuffle and name == "random_state")):
            raise ValueError(
                f"--{name.replace('_', '-')} is for training, so it needs --optimizer."
            )
