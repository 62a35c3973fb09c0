"""Users' arrays and data frames become checked `Data`. Nothing is copied that need not be."""

from typing import Any, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxridge.data import reduce
from jaxridge.data.rows import Data, Layout, Rows
from jaxridge.data.summary import Summary
from jaxridge.model.options import Model
from jaxridge.numerics.arrays import Array, on_host
from jaxridge.support import checks


Table: TypeAlias = ArrayLike  # what a user may give as X or y


def as_data(
    X: Table,
    y: Table,
    sample_weight: ArrayLike | None = None,
    model: Model | None = None,
    *,
    like: Layout | None = None,
    allow_zero: bool = False,
) -> Data:
    """Rows to fit, or with `like`, further rows that have the columns of some that were fitted.

    NaN and infinity are found later, by the pass that reads the rows anyway.
    """
    if isinstance(X, Data):
        return X
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    names, targets = column_names(X), column_names(y)
    name = getattr(y, "name", None)
    X, Y = matrix(X) if like is None else as_inputs(X, like), numeric("y", y)
    if Y.ndim not in (1, 2) or 0 in Y.shape[1:]:
        raise ValueError(f"y must be (rows,) or (rows, targets), but its shape is {Y.shape}.")
    if len(Y) != len(X):
        raise ValueError(f"X has {len(X)} rows but y has {len(Y)}: the lengths must match.")
    flat = Y.ndim == 1
    with jax.enable_x64(True):
        weight, count = _weights(sample_weight, len(X), allow_zero)
        Y = Y[:, None] if flat else Y
    default = [name if isinstance(name, str) and name else "y"]
    targets = targets or tuple(default if flat else (f"y{i}" for i in range(Y.shape[1])))
    inputs = names or tuple(f"x{i}" for i in range(X.shape[1]))
    if like is not None and len(targets) != len(like.targets):
        raise ValueError(f"y must have {len(like.targets)} target(s), as before.")
    single = tuple(range(X.shape[1])) if X.dtype == np.float32 else ()
    layout = like or Layout(inputs, targets, names is not None, flat, single=single)
    data = Data(Rows(X, Y, weight), count, layout)
    if on_host(X):
        data = Data(next(data.chunks()).fetch(), count, data.layout)
    if count < len(X) and on_host(X):  # the pass would skip these rows
        reduce.check_values(next(data.chunks()), data.layout, Model())
    return data


def as_inputs(X: Table, layout: Layout) -> Array:
    """X in the columns of `layout`."""
    names, array = column_names(X), matrix(X)
    if layout.named and names not in (None, layout.inputs):
        raise ValueError(f"X has the columns {names}, but those fitted were {layout.inputs}.")
    if array.shape[1] != len(layout.inputs):
        raise ValueError(f"X has {array.shape[1]} columns, but {len(layout.inputs)} were fitted.")
    return array


def matrix(X: Any) -> Array:
    X = numeric("X", X)
    if X.ndim != 2:
        raise ValueError(
            f"X must be 2-D, (rows, inputs), but its shape is {X.shape}. Reshape your data with "
            "X.reshape(-1, 1) if it has a single input."
        )
    for size, what in zip(X.shape, ["sample(s)", "feature(s)"]):
        if size == 0:
            raise ValueError(
                f"X is empty: it has 0 {what} (shape={X.shape}) while a minimum of 1 is required."
            )
    return X


def numeric(name: str, value: Any) -> Array:
    """An array of real numbers. JAX arrays on accelerators, or sharded, stay where they are."""
    if hasattr(value, "tocsr") or hasattr(value, "todense"):
        raise TypeError(f"{name} is sparse, and sparse input is not supported. Use .toarray().")
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values. Drop those rows or fill them.")
    array = value if _placed(value) else np.asarray(value)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, and {name} is complex.")
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations. Convert them to numbers first.")
    if array.dtype.kind in "OUST":
        return _from_objects(name, array, column_names(value))
    # polars casts dates silently. The type is asked, since a pandas column is an attribute too.
    if (frame := column_names(value)) and hasattr(type(value), "collect_schema"):
        for column in (c for c in frame if value.schema[c].is_temporal()):
            raise ValueError(f"Column {column!r} holds dates or durations. Convert it to numbers.")
    return array


def column_names(frame: Any) -> tuple[str, ...] | None:
    columns = tuple(getattr(frame, "columns", ()))
    return columns if columns and all(isinstance(c, str) for c in columns) else None


def per_target(name: str, value: Any, data: Data | Summary, *, positive: bool = False) -> Array:
    """One number, or one for each target."""
    assert data.layout is not None
    array, count = checks.numbers(name, value, positive=positive), len(data.layout.targets)
    if array.ndim and len(array) != count:
        raise ValueError(f"{name} must be one number, or one for each of the {count} target(s).")
    return float(array.item()) if array.size == 1 else array


def _placed(value: Any) -> bool:
    devices: set[Any] = value.sharding.device_set if isinstance(value, jax.Array) else set()
    return len(devices) > 1 or any(device.platform != "cpu" for device in devices)


def _from_objects(name: str, array: Array, columns: tuple[str, ...] | None) -> Array:
    text = np.frompyfunc(lambda v: isinstance(v, str | bytes) or hasattr(v, "isoformat"), 1, 1)
    for place in np.argwhere(np.atleast_1d(text(array)))[:1]:
        column = place[-1] if array.ndim == 2 else None
        where = (
            "" if column is None else f", column {columns[column] if columns else int(column)!r}"
        )
        value = np.atleast_1d(array)[tuple(place)]
        raise ValueError(
            f"{name} must be numeric, but has the text or date '{value}' "
            f"at row {place[0]}{where}. Encode categories as numbers first."
        )
    missing = np.frompyfunc(lambda v: type(v).__name__ == "NAType", 1, 1)  # pandas's own NaN
    return np.where(np.asarray(missing(array), bool), np.nan, array).astype(float)


def _weights(sample_weight: Any, n: int, allow_zero: bool) -> tuple[Array | None, int]:
    if sample_weight is None:
        return None, n
    weight = numeric("sample_weight", sample_weight).astype(float)
    weight = np.full(n, weight) if weight.ndim == 0 else weight
    if weight.shape != (n,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but X has {n} rows.")
    if not bool(weight.sum() < np.inf):
        raise ValueError("sample_weight contains NaN or infinity.")
    if bool((weight < 0).any()):
        raise ValueError(f"sample_weight must not be negative, but has {float(weight.min()):g}.")
    count = int((weight > 0).sum())
    if count == 0 and not allow_zero:
        raise ValueError("Every sample_weight is zero. At least one weight must be above zero.")
    return weight, count


def summarize(
    X: Any, y: Any, sample_weight: Any = None, *, degree: int = 1, passthrough: int = 0
) -> Summary:
    """Reduce rows to a small summary that merges with others and fits with `Ridge.fit_summary`.

    >>> halves = [summarize([[0.0], [1.0]], [1.0, 3.0]), summarize([[2.0]], [5.0])]
    >>> int(halves[0].merge(halves[1]).count)
    3
    """
    model = Model.of(degree=degree, passthrough=passthrough)
    return reduce.summarize(as_data(X, y, sample_weight), model)
