"""--cv, --shuffle and --groups, as the `cv` and `groups` that Python takes; and held-out.csv."""

import re

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxridge.cli import terminal
from jaxridge.cli.folder import Folder
from jaxridge.cli.groups import given
from jaxridge.cli.options import SelectionFlags
from jaxridge.cli.reading import FileFrames
from jaxridge.files import dates
from jaxridge.selection.path import Path
from jaxridge.support.words import listing

FOLDS = 5  # with --shuffle or --groups, and no --cv


def arguments(choice: SelectionFlags, data: FileFrames, seed: int | None) -> dict:
    """Those of `ridge_path` that choose lam."""
    chosen = given(choice)
    cv = chosen.pop("cv", None)
    cv = None if cv == "auto" else cv
    shuffle = chosen.pop("shuffle", None)
    column = chosen.pop("groups", None)
    forward = isinstance(cv, str) and cv.startswith("time")
    if not (shuffle or forward or column):
        return chosen if cv is None else chosen | {"cv": cv}
    from sklearn import model_selection  # slow to import

    if forward:
        if shuffle or column:
            raise ValueError("--cv time keeps the rows in order: give no --shuffle or --groups.")
        if not (found := re.fullmatch(r"time(?::([2-9]|[1-9]\d+))?", str(cv))):
            raise ValueError(f"--cv {cv} is not like time:5, with 2 or more splits.")
        if (splits := int(found[1] or FOLDS)) >= data.n_rows:
            raise ValueError(f"--cv {cv} needs over {splits} rows, and there are {data.n_rows}.")
        _check_time_order(data)
        return chosen | {"cv": model_selection.TimeSeriesSplit(splits)}
    if column:
        chosen["groups"] = _groups(data)
        if cv == "loo" and not shuffle:
            return chosen | {"cv": model_selection.LeaveOneGroupOut()}
        count = int(chosen["groups"].max()) + 1
        cv = min(FOLDS, count) if cv is None else cv
        if isinstance(cv, int) and cv > count:
            raise ValueError(f"--cv {cv} needs {cv} groups, and --groups {column} has {count}.")
    if isinstance(cv, str):
        flag = "--shuffle" if shuffle else "--groups"
        raise ValueError(f"{flag} needs a number of folds, such as --cv 5, and not --cv {cv}.")
    splitter = model_selection.GroupKFold if column else model_selection.KFold
    order = {"shuffle": True, "random_state": seed or 0} if shuffle else {}
    return chosen | {"cv": splitter(FOLDS if cv is None else cv, **order)}


def write_held_out(
    folder: Folder, path: Path, lam: ArrayLike | None, data: FileFrames
) -> np.ndarray | None:
    """Writes each row's number, group, y and prediction, and returns the predictions."""
    try:
        predicted = path.held_out(lam)
    except ValueError as error:  # as from a scheme that holds no row out
        terminal.note(f"There are no held-out predictions. {error}")
        return None
    rows = data.labels()
    names = [f"{target} (held out)" for target in data.layout.targets]
    beside = pd.DataFrame(predicted.reshape(len(rows), -1), rows.index, names)
    frame = pd.concat([(rows.index.to_series() + 1).rename("row"), rows, beside], axis=1)
    folder.table("held-out", frame)
    return beside.to_numpy()


def _check_time_order(data: FileFrames) -> None:
    if names := dates.unordered(data.table, [*data.plan.left_out, *data.plan.categories]):
        raise ValueError(
            f"The dates in {listing([repr(name) for name in names])} are not in rising order. "
            "--cv time takes the rows in the file's order, so it would train on the future and "
            "test on the past. Sort the rows, oldest first. If those dates are not the rows' own "
            "times, remove them from the file."
        )


def _groups(data: FileFrames) -> np.ndarray:
    labels = data.labels().iloc[:, 0]
    if empty := (labels == "").sum():
        raise ValueError(f"--groups {labels.name} is empty in {empty:,} row(s). Fill those.")
    groups, names = labels.factorize(sort=True)
    if len(names) < 2:
        raise ValueError(f"--groups {labels.name} has one value, so no group can be held out.")
    return groups
