"""The flags that several commands share. None leaves an option at the library's default."""

import functools
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar, cast

from typer import Argument, Option

from jaxridge.cli import values
from jaxridge.support.options import MODEL, OPTIONS, TRAINING

if TYPE_CHECKING:
    from jaxridge.estimators import intervals

T = TypeVar("T")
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


def _by_label(parse: Callable[[str], object], metavar: str) -> dict:
    more = f"compare also takes a list of LABEL={metavar}."
    return {"parser": values.by_label(parse), "metavar": metavar, "help": more}


# How the options with a structure are typed. Each help goes on from the option's own.
SYNTAX: dict[str, dict] = {
    "degree": {"parser": values.degrees, "metavar": "N", "help": "fit and path also take 1-5."},
    "standardize": {"type": bool, "help": "With categories, write --standardize numeric."},
    "penalty_factor": {
        "parser": values.factors,
        "metavar": "LIST",
        "help": "Such as age=0,region=2.",
    },
    "penalty_matrix": {
        "parser": values.matrix,
        "metavar": "ROWS",
        "help": "Such as 1,-1,0;0,1,-1.",
    },
    "prior": {"parser": values.prior, "metavar": "LIST"},
    "learning_rate": _by_label(values.rate, "RATE"),
    "schedule": _by_label(str, "SHAPE"),
    "average": _by_label(int, "STEP"),
    "random_state": {"type": int},
    "coef_init": {**NUMBERS, "help": "Such as 0.5,-1."},
}


def _flag(name: str) -> object:
    """The annotation that makes an option a flag."""
    default, allowed, text = OPTIONS[name]
    syntax = dict(SYNTAX.get(name, {}))
    sentences = [text, syntax.pop("help", "")]
    kind = syntax.pop("type", int if isinstance(allowed, range) else allowed)
    if isinstance(allowed, tuple):
        sentences.append(f"One of {', '.join(allowed)}.")
        kind = str
    if default:
        sentences.append(f"Default: {default}.")
    kind = Parsed if "parser" in syntax else kind | None
    word = name.replace("_", "-")
    spelling = f"--{word}/--no-{word}" if default is True else f"--{word}"
    panel = _model if name in MODEL else _training
    return Annotated[kind, panel(spelling, help=" ".join(filter(None, sentences)), **syntax)]


def _flags(names: Iterable[str], but: Container[str] = ()) -> Callable[[type[T]], type[T]]:
    """Makes a dataclass, with a flag for each of these options."""

    def made(group: type[T]) -> type[T]:
        for name in names:
            if name not in but:
                group.__annotations__[name] = _flag(name)
                setattr(group, name, None)
        return dataclass(frozen=True)(group)

    return made


Lam = Annotated[float | None, _model(help="The penalty, in MSE + lam·‖w‖².")]
Radius = Annotated[float | None, _model(help="In place of lam: minimise MSE with ‖w‖ ≤ radius.")]
Lams = Annotated[Parsed, _choice(help="Such as 0.1,1,10, or 1e-3:10:9 on a log scale.", **NUMBERS)]
Weights = Annotated[str | None, _columns(help="The column of sample weights.")]
Unseen = Annotated[str | None, _model(help="error or ignore, in place of the model's own choice.")]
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


@_flags(MODEL, but=["categorical", "passthrough"])  # the columns set those
class ModelFlags:
    standardize_numeric: Annotated[bool | None, _model(NUMERIC, hidden=True)] = None


@_flags(TRAINING, but=["learning_rate"])  # a sweep has several
class TrainingFlags:
    pass


@_flags(["learning_rate"])
class OneRateFlags(TrainingFlags):
    pass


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
