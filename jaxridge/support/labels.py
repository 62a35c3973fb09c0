"""The labels of series and frames, which an array of their values would lose.

They are read by duck typing, so that the pure functions need not import pandas.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxridge.support.words import listing


class Columns(NamedTuple):
    """The labels of X's and of y's columns, for those of the two that came as frames."""

    X: tuple[str, ...] = ()
    y: tuple[str, ...] = ()

    @staticmethod
    def of(X: object, y: object = None) -> "Columns":
        return Columns(_column_labels(X), _column_labels(y))

    def check(self, later: "Columns") -> None:
        """Refuse a label that has moved, since the pure functions pair columns by position."""
        for name, first, second in zip(self._fields, self, later):
            known = set(first)
            if any(new != old and new in known for old, new in zip(first, second)):
                raise ValueError(
                    f"The columns of {name} were {listing(list(map(repr, first)))}, and now come "
                    f"in another order. Put them in that one, or pass {name}.to_numpy()."
                )

    def merge(self, later: "Columns") -> "Columns":
        self.check(later)
        return Columns(self.X or later.X, self.y or later.y)


def _column_labels(table: Any) -> tuple[str, ...]:  # noqa: ANN401
    if len(getattr(table, "shape", ())) != 2:
        return ()
    return tuple(map(str, getattr(table, "column_names", getattr(table, "columns", ()))))


def check_rows(**given: object) -> None:
    """Refuse two indexes with the same labels in another order.

    pandas would pair such rows by label and scikit-learn by position, so either may be meant.
    """
    indexes = {name: value.axes[0] for name, value in given.items() if hasattr(value, "axes")}
    for (first, index), (second, other) in itertools.combinations(indexes.items(), 2):
        if _reordered(index, other):
            raise ValueError(
                f"The index of {second} is that of {first} in another order. To pair the rows by "
                f"index, pass {second}.loc[{first}.index], and by position, {second}.to_numpy()."
            )


def _reordered(index: Any, other: Any) -> bool:  # noqa: ANN401
    if index.shape != other.shape or index.equals(other):
        return False
    index = index.to_flat_index()
    other = other.to_flat_index()
    if not index.isin(other).all() or not other.isin(index).all():
        return False
    return not index.astype(object).equals(other.astype(object))  # their dtypes may differ


def as_dict(name: str, value: Any, *, rows: bool = True) -> Any:  # noqa: ANN401
    """A labelled series as a dict by label, and a frame as a dict of its columns.

    Anything else comes back as it is. pandas's own 0, 1, … are no labels, and without `rows`,
    neither is a frame's index.
    """
    if hasattr(value, "axes"):
        axes = value.axes if rows else value.axes[-1:]
        if all(list(axis) == list(range(len(axis))) for axis in axes):
            return value
        labels = list(value.axes[-1])
    elif hasattr(value, "schema") and hasattr(value, "columns"):  # polars or pyarrow
        labels = getattr(value, "column_names", value.columns)
    else:
        return value
    texts = list(map(str, labels))
    if len(set(texts)) < len(texts):
        raise ValueError(f"{name} is matched by label, so its labels must be distinct.")
    if len(value.shape) == 1:
        return dict(zip(texts, value.tolist()))
    columns = {text: value[label] for text, label in zip(texts, labels)}
    return columns if rows else {text: np.asarray(each) for text, each in columns.items()}


def in_order(name: str, values: Mapping, wanted: Sequence[str], default: object = None) -> list:
    """The value for each of the `wanted` labels. Without a default, none may be left out."""
    known = set(wanted)
    unknown = [repr(label) for label in values if label not in known]
    absent = [repr(label) for label in wanted if label not in values and default is None]
    if unknown or absent:
        fault = f"has {listing(unknown)}" if unknown else f"lacks {listing(absent)}"
        raise ValueError(
            f"{name} is matched by label to {listing(list(map(repr, wanted)))}, but it {fault}. "
            "To match it by position, pass an array."
        )
    return [values.get(label, default) for label in wanted]


def by_target(name: str, value: Any, targets: Sequence[str]) -> Any:  # noqa: ANN401
    """Values that are labelled by target, in the targets' order. Others come back as they are."""
    found = as_dict(name, value)
    if not isinstance(found, Mapping):
        return value
    if len(found) == len(targets) == 1:  # there is nothing to mistake it for
        return list(found.values())
    return in_order(name, found, targets)
