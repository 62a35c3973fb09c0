"""Every command reads its files here, and says what was used and what was left out."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxridge.cli import options, terminal
from jaxridge.cli.groups import given
from jaxridge.data.rows import Data
from jaxridge.model.features import one_hot_names
from jaxridge.tables import source, stream
from jaxridge.tables.plan import Plan, Roles, for_fitting
from jaxridge.tables.table import Table, expand, listing, open_table

WIDE_SCALES = 100  # the ratio of standard deviations from which --standardize is suggested


class Loaded(NamedTuple):
    data: Data
    plan: Plan
    model: dict[str, Any]  # the model options, for these columns


@contextlib.contextmanager
def opened(files: options.Files, writes: list[Path], na: tuple[str, ...] = ()) -> Iterator[Table]:
    settings: dict[str, Any] = given(files) | {"na": (*(files.na or ()), *na)}
    del settings["files"], settings["drop_missing"]
    with source.engine() as engine, terminal.progress_bar():
        inputs = expand(files.files)
        _refuse_overwriting(inputs, writes)
        yield open_table(engine, inputs, source.Format(**settings))


def _refuse_overwriting(inputs: list[str], writes: list[Path]) -> None:
    for file in filter(Path.exists, writes):
        if any(os.path.samestat(file.stat(), os.stat(0 if i == "-" else i)) for i in inputs):
            raise ValueError(f"The output would overwrite the data in {file}. Send it elsewhere.")


@contextlib.contextmanager
def loaded(
    files: options.Files, columns: options.Columns, model: options.Model, writes: list[Path]
) -> Iterator[Loaded]:
    with opened(files, writes) as table:
        plan = for_fitting(table, Roles(**given(columns)))
        describe(table, plan)
        data, tally = stream.load(table, plan, files.drop_missing)
        describe_rows(tally)
        if not model.standardize:
            _suggest_standardize(data, len(plan.numeric))
        yield Loaded(data, plan, given(model) | {"passthrough": len(one_hot_names(plan.levels))})


def describe(table: Table, plan: Plan) -> None:
    for note in dict.fromkeys(note for each in table.sources for note in each.notes):
        terminal.note(note)
    if not table.sources[0].headed:
        terminal.note("There is no header, so columns go by number, from 1.")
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
        "One-hot encoded": [f"{name} ({listing(each, 6)})" for name, each in plan.levels.items()],
        **{f"Left out ({reason})": names for reason, names in reasons.items()},
    }
    for title, names in lines.items():
        if names:
            terminal.note(f"{title}: {listing(names)}")


def describe_rows(tally: stream.Tally) -> None:
    weightless = tally.read - tally.empty - tally.incomplete - tally.counted
    counts = {
        "empty": tally.empty,
        "with missing values": tally.incomplete,
        "of weight 0": weightless,
    }
    left = ", ".join(f"{count:,} {why}" for why, count in counts.items() if count)
    terminal.note(f"Rows: {tally.counted:,} used" + f"; left out {left}" * bool(left))


def _suggest_standardize(data: Data, count: int) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        X = next(data.blocks(100_000)).X[:, :count]
        deviation = (X - X[0]).std(axis=0)
    varying = np.where(deviation > 0, deviation, np.inf)
    if count and deviation.max() > WIDE_SCALES * varying.min():
        low, high = (data.layout.inputs[i] for i in (varying.argmin(), deviation.argmax()))
        ratio = deviation.max() / varying.min()
        terminal.note(
            f"The columns' scales differ widely: {high!r} varies {ratio:,.0f} times as much as "
            f"{low!r}, so the penalty treats them unequally. Consider --standardize."
        )
