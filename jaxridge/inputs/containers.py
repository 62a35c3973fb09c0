"""Whatever holds a user's values, as a frame of narwhals or as an array of real numbers.

narwhals speaks for pandas, polars and pyarrow.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import jax
import narwhals as nw
import numpy as np
from scipy import sparse

from jaxridge.numerics import placement
from jaxridge.numerics.arrays import Array


def positions(count: int) -> tuple[str, ...]:
    """The labels of a pandas frame that was given none."""
    return tuple(map(str, range(count)))


def labels_of(table: object) -> tuple[str, ...] | None:
    """A pandas frame's labels as text, if they are distinct."""
    if isinstance(table, np.ndarray) or not nw.dependencies.is_pandas_dataframe(table):
        return None
    labels = tuple(map(str, getattr(table, "columns", ())))
    return labels if len(set(labels)) == len(labels) else None


def column_names(table: object) -> tuple[str, ...] | None:
    """The user's own names, if every column has one."""
    if isinstance(table, np.ndarray):
        return None
    arrow = hasattr(type(table), "column_names")  # its `columns` are the data
    columns = getattr(table, "column_names" if arrow else "columns", ())
    columns = tuple(columns.tolist() if hasattr(columns, "tolist") else columns)
    return columns if columns and all(isinstance(c, str) for c in columns) else None


def numeric(name: str, value: object) -> Array:
    """An array of real numbers. JAX arrays on accelerators, or sharded, stay where they are."""
    if type(value) is np.ndarray:
        return real_numbers(name, value)
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(value, arrow.Array):
        value = arrow.chunked_array([value])  # the form that narwhals takes
    check_not_traced(name, value)
    if sparse.issparse(value) or hasattr(type(value), "todense"):
        raise TypeError(f"{name} is sparse, and only X may be, from SciPy. Use .toarray().")
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values. Drop those rows or fill them.")
    if (columns := _unusual_columns(name, value)) is not None:
        array = np.column_stack([values_of(readable(column)) for column in columns])
        flat = as_frame(value) is None
        return real_numbers(name, array[:, 0] if flat else array, column_names(value))
    if isinstance(value, jax.Array) and _placed(value):
        return real_numbers(name, value)
    return real_numbers(name, np.asarray(value), column_names(value))


def _unusual_columns(name: str, value: object) -> list[nw.Series] | None:
    """The columns of a frame or a series, unless NumPy can read it whole."""
    if (frame := as_frame(value)) is None:
        plain = isinstance(getattr(value, "dtype", None), np.dtype)
        if plain or not nw.dependencies.is_into_series(value):
            return None
        frame = nw.from_native(value, series_only=True).alias(name).to_frame()
    kinds = frame.schema.values()
    if any(kind.is_temporal() for kind in kinds):
        raise ValueError(f"{name} holds dates or durations. Convert them to numbers first.")
    return None if all(map(has_numpy_type, kinds)) else list(frame.iter_columns())


def check_not_traced(name: str, value: object) -> None:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} is traced by JAX, and this function cannot run under jit, vmap or grad. Use "
            "the pure functions there: exact.solve to fit and predict, exact.path or "
            "exact.cv_error to choose lam, exact.Statistics for batches, or descent.train."
        )


def as_frame(table: object) -> nw.DataFrame | None:
    """None if the table is no data frame."""
    if isinstance(table, Mapping) or nw.dependencies.is_polars_lazyframe(table):
        remedy = "pandas.DataFrame" if isinstance(table, Mapping) else "collect()"
        raise TypeError(f"A {type(table).__name__} is not yet a data frame. Use {remedy} on it.")
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(table, arrow.RecordBatch):
        table = arrow.table(table)
    if getattr(table, "ndim", None) == 1:  # spares narwhals a slow look at a series
        return None
    if nw.dependencies.is_pandas_dataframe(table):
        names = column_names(table)
        if names is None or not table.columns.is_unique:  # narwhals wants distinct names
            table = table.set_axis(list(labels_of(table) or positions(table.shape[1])), axis=1)
    if not nw.dependencies.is_into_dataframe(table):
        return None
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def arrow_type(column: nw.Series) -> object:
    """None, unless the values lie in an Arrow array."""
    native = column.to_native()
    if column.implementation.is_pyarrow():
        return native.type
    return getattr(native.dtype, "pyarrow_dtype", None)


def readable(column: nw.Series) -> nw.Series:
    """The same values, out of the types of Arrow that its own functions or pandas cannot read."""
    if (kind := arrow_type(column)) is None:
        return column
    pa = nw.dependencies.get_pyarrow()
    dictionary = isinstance(kind, pa.DictionaryType)
    view = str(getattr(kind, "value_type", None) if dictionary else kind) == "string_view"
    if not (view or dictionary):
        return column
    pandas = column.implementation.is_pandas()
    values = pa.chunked_array(pa.array(column.to_native())) if pandas else column.to_native()
    if view:
        text = pa.large_string()
        values = values.cast(pa.dictionary(pa.int64(), text) if dictionary else text)
    return nw.from_native(values.to_pandas() if pandas else values, series_only=True)


def decoded(column: nw.Series) -> nw.Series:
    """The values of a category of polars or pyarrow. Only Arrow's may be other than text."""
    if not column.implementation.is_pyarrow():
        return column.cast(nw.String)
    native = column.to_native()
    return nw.from_native(native.cast(native.type.value_type), series_only=True)


def has_numpy_type(kind: nw.dtypes.DType) -> bool:
    return (kind.is_numeric() or kind.is_boolean()) and kind not in (nw.Int128, nw.UInt128)


def values_of(column: nw.Series) -> np.ndarray:
    """As Python objects, unless NumPy has the type: Arrow would fill a dictionary's nulls."""
    if has_numpy_type(column.dtype):
        return column.to_numpy()
    return np.fromiter(column.to_list(), object, len(column))


def is_text_or_date(value: object) -> bool:
    dated = hasattr(value, "isoformat") or hasattr(value, "to_timestamp")  # the latter, a period
    return dated or isinstance(value, str | bytes)


def is_missing(value: object) -> bool:
    return value is None or type(value).__name__ == "NAType"


def _placed(array: jax.Array) -> bool:
    return array.sharding.device_set != {placement.host()}


def real_numbers(name: str, array: Array, columns: Sequence[str] | None = None) -> Array:
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, and {name} is complex.")
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations. Convert them to numbers first.")
    if array.dtype.kind not in "OUST":
        # JAX remembers by identity the arrays that it has rounded to float32, and reuses those.
        return array.view() if isinstance(array, np.ndarray) else array
    text = np.frompyfunc(is_text_or_date, 1, 1)
    for place in np.argwhere(np.atleast_1d(text(array)))[:1]:
        where = f"row {place[0]}"
        if array.ndim == 2:
            where += f", column {columns[place[1]] if columns else int(place[1])!r}"
        remedy = " If that column is a category, name it in categorical= when fitting."
        raise ValueError(
            f"{name} must be numeric, but has the text or date "
            f"'{np.atleast_1d(array)[tuple(place)]}' at {where}.{remedy if name == 'X' else ''}"
        )
    missing = np.frompyfunc(is_missing, 1, 1)
    return np.where(np.asarray(missing(array), bool), np.nan, array).astype(float)
