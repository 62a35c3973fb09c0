"""Every command reads its files here, and says what was used and what was left out."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from jaxridge.cli import options, terminal
from jaxridge.cli.groups import given
from jaxridge.estimators.fitted import Fitted
from jaxridge.files import libsvm, source, stream
from jaxridge.files.plan import ColumnPlan, Roles, for_fitting, for_predicting
from jaxridge.files.table import FileTable, expand, open_table
from jaxridge.inputs.data import as_data
from jaxridge.inputs.frames import Frames
from jaxridge.problem.model.encoding import GAP, Encoding
from jaxridge.problem.model.options import Model
from jaxridge.support.status import DataWarning, warn
from jaxridge.support.words import listing

WIDE_SCALES = 100  # the ratio of standard deviations from which --standardize is suggested
SAMPLE = 100_000  # the rows that it is judged on

Inputs: TypeAlias = pd.DataFrame | csr_array


class FileFrames(Frames):
    """The complete rows of a table, which also know their positions in it and their groups."""

    def __init__(self, table: FileTable, plan: ColumnPlan, drop_missing: bool) -> None:
        self.table = table
        self.plan = plan
        self._passes = stream.CompleteRows(table, plan, drop_missing, describe_rows)
        targets = list(plan.targets.values())
        weights = None if plan.weights is None else table.names[plan.weights]
        super().__init__(self.parts, targets if len(targets) > 1 else targets[0], weights)

    def parts(self) -> Iterator[pd.DataFrame]:
        return (block.frame for block in self._passes())

    def pieces(self) -> Iterator[tuple[object, object, object]]:
        if not self.table.is_sparse:
            return super().pieces()
        X = libsvm.inputs(self.table.sources)
        y = pd.concat(self.parts())[self.target]
        rows = X[y.index.to_numpy()]
        rows.columns = X.columns
        return iter([(rows, y, None)])

    def labels(self) -> pd.DataFrame:
        """Any column of groups, then the targets, indexed by each row's position in the table."""
        targets = list(self.layout.targets)
        return pd.concat(
            pd.concat([block.kept, block.frame[targets].copy()], axis=1) for block in self._passes()
        )


class Loaded(NamedTuple):
    data: FileFrames
    plan: ColumnPlan
    model: dict  # the model options, for these columns


@contextlib.contextmanager
def opened(
    files: options.FileFlags, writes: list[Path], na: tuple[str, ...] = ()
) -> Iterator[FileTable]:
    settings: dict = given(files) | {"na": (*(files.na or ()), *na)}
    del settings["files"], settings["drop_missing"]
    names = expand(files.files)
    refuse_overwriting(names, writes)
    with terminal.progress_bar(), open_table(names, source.Format(**settings)) as table:
        yield table


def refuse_overwriting(inputs: Sequence[str | Path], writes: list[Path]) -> None:
    for file in writes:
        if is_among(file, inputs):
            raise ValueError(
                f"The output would overwrite {file}, which is read. Send it elsewhere."
            )


def is_among(file: Path, inputs: Sequence[str | Path]) -> bool:
    """Under any name, or as standard input."""
    found = (os.stat(0 if name == "-" else name) for name in inputs)
    return file.exists() and any(os.path.samestat(file.stat(), each) for each in found)


@contextlib.contextmanager
def loaded(
    files: options.FileFlags,
    columns: options.ColumnFlags,
    model: options.ModelFlags,
    writes: list[Path],
    groups: str | None = None,
) -> Iterator[Loaded]:
    with opened(files, writes) as table:
        plan = for_fitting(table, Roles(**given(columns), groups=groups))
        settings = given(model) | {"categorical": list(plan.levels) or None}
        if settings.pop("standardize_numeric", False):
            settings["standardize"] = "numeric"
        checked = Model.of(**settings | {"degree": 1})
        plan = replace(plan, impute=checked.missing == "impute")
        describe(table, plan)
        frames = FileFrames(table, plan, files.drop_missing)
        data = as_data(frames, None, model=checked)  # the first pass, which the frames remember
        encoding = data.layout.encoding
        imputed = [encoding.numbers[j] for j in encoding.marked]
        imputed += [name for name, levels in encoding.categories.items() if GAP in levels]
        if imputed:
            terminal.note(f"Missing values imputed and marked: {listing(imputed)}")
        if not ("standardize" in settings or table.is_sparse):
            _suggest_standardize(np.asarray(next(data.blocks(SAMPLE)).X), encoding)
        yield Loaded(frames, plan, settings)


@contextlib.contextmanager
def test_set(
    file: str | None, files: options.FileFlags, train: Loaded, writes: list[Path]
) -> Iterator[tuple[Frames, None] | None]:
    """Rows with the same columns as the training rows, read by the same flags."""
    if file is None:
        yield None
        return
    data, plan, _ = train
    encoding = data.layout.encoding
    if data.table.is_sparse:
        raise ValueError("--test takes a table, not LIBSVM. In Python, pass test=(X, y).")
    with opened(replace(files, files=[file]), writes) as table:
        roles = Roles(list(plan.targets.values()), weights=data.weights)
        same = for_predicting(table, encoding.numbers, encoding.categories, plan.decimal, roles)
        yield FileFrames(table, replace(same, impute=plan.impute), files.drop_missing), None


def planned(table: FileTable, fitted: Fitted, roles: Roles) -> ColumnPlan:
    """The columns that a saved model reads."""
    encoding = fitted.layout.encoding
    plan = for_predicting(table, encoding.numbers, encoding.categories, fitted.decimal, roles)
    describe(table, plan)
    return replace(plan, impute=fitted.model.missing == "impute")


def inputs(
    table: FileTable, names: Sequence[str], unseen: str | None = None
) -> Callable[[pd.DataFrame], Inputs]:
    """From some of the table's rows to a model's X. LIBSVM's lies apart from them, sparse."""
    if not table.is_sparse:
        return lambda rows: rows[list(names)]
    X = libsvm.inputs(table.sources, names, unseen)
    return lambda rows: X[rows.index.to_numpy()]


def describe(table: FileTable, plan: ColumnPlan) -> None:
    for note in dict.fromkeys(note for each in table.sources for note in each.notes.values()):
        terminal.note(note)
    if warning := next((each.warning for each in table.sources if each.warning), None):
        warn(warning, DataWarning)
    if not table.sources[0].has_header:
        terminal.note("There is no header, so columns go by number, from 1.")
    if table.is_sparse:
        terminal.note("Read as LIBSVM: the features go by their indices.")
    if plan.decimal == ",":
        terminal.note("Commas are read as decimal marks.")
    reasons: dict[str, list[str]] = {}
    for column, reason in plan.left_out.items():
        name = table.names[column]
        reasons.setdefault(reason, []).append(f"column {name}" if name.isdecimal() else name)
    lines = {
        "Target": list(plan.targets.values()),
        "Weights": [] if plan.weights is None else [table.names[plan.weights]],
        "Features": list(plan.numeric.values()),
        "One-hot encoded": [
            f"{name} ({listing([level for level in levels if level != GAP], 6)})"
            for name, levels in plan.levels.items()
        ],
        **{f"Left out ({reason})": names for reason, names in reasons.items()},
    }
    for title, names in lines.items():
        if names:
            terminal.note(f"{title}: {listing(names)}")


def describe_rows(counts: stream.RowCounts) -> None:
    weightless = counts.read - counts.empty - counts.incomplete - counts.used
    reasons = {
        "empty": counts.empty,
        "with missing values": counts.incomplete,
        "of weight 0": weightless,
    }
    left = ", ".join(f"{count:,} {why}" for why, count in reasons.items() if count)
    used = f"Rows: {counts.used:,} used"
    terminal.note(f"{used}; left out {left}" if left else used)


def _suggest_standardize(X: np.ndarray, encoding: Encoding) -> None:
    numbers = encoding.numbers
    flag = "--standardize numeric" if encoding.coded or encoding.marked else "--standardize"
    with np.errstate(over="ignore", invalid="ignore"):
        deviation = (X - X[0])[:, : len(numbers)].std(axis=0)
    varying = np.where(deviation > 0, deviation, np.inf)
    if numbers and deviation.max() > WIDE_SCALES * varying.min():
        low = numbers[varying.argmin()]
        high = numbers[deviation.argmax()]
        ratio = deviation.max() / varying.min()
        terminal.note(
            f"The columns' scales differ widely: {high!r} varies {ratio:,.0f} times as much as "
            f"{low!r}, so a penalty treats them unequally. Consider {flag}."
        )
