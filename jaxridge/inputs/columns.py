"""X, read as columns of numbers and of text. Nothing is copied that need not be."""

from __future__ import annotations

import collections
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from numbers import Real

import narwhals as nw
import numpy as np
from jax.typing import DTypeLike
from scipy import sparse

from jaxridge.inputs.containers import (
    arrow_type,
    as_frame,
    column_names,
    decoded,
    has_numpy_type,
    is_missing,
    is_text_or_date,
    labels_of,
    numeric,
    positions,
    readable,
    real_numbers,
    values_of,
)
from jaxridge.numerics.arrays import EPSILON, Array
from jaxridge.problem.model.encoding import GAP, Cells, Encoding
from jaxridge.problem.rank import roundoff
from jaxridge.problem.sparse.features import canonical
from jaxridge.support import checks
from jaxridge.support.words import listing

# A frame's numbers are taken this many at a time. In a tall frame that is one column, which needs
# no copy, and a wide frame is spared a call for each.
SLAB_CELLS = 2**15
FEW_COLUMNS = 32  # whose types are translated faster than they are grouped
NARROW = {"Float32": np.float32, "Float16": np.float16}  # by their names in narwhals
FEW_NUMBERS = 20  # so few distinct numbers in text are more likely grades or codes than amounts
# Such as -1.5e3, 1,234.50, 0,5, $12 and 7%.
NUMBER = re.compile(r"[-+−]?[$€£]?(\d+([,. ]\d{3})*([.,]\d*)?|\.\d+)([eE][-+]?\d+)? ?[%€]?")


class Columns:
    """X as the user gave it."""

    def __init__(self, X: object, *, text: bool = False, impute: bool = False) -> None:
        """With `text`, an array may hold categories too. With `impute`, values may be missing."""
        self._frame = None if isinstance(X, np.ndarray) or sparse.issparse(X) else as_frame(X)
        self.given = column_names(X)
        self.labels = self.given or labels_of(X)  # as text, whatever their type
        if sparse.issparse(X):
            if text or impute:
                raise ValueError("A sparse X can have neither categories nor values to impute.")
            self._array = canonical(X)
        elif self._frame is None and text and not np.ma.is_masked(X):
            import pandas as pd  # slow to import, and arrays of numbers do without

            array = np.asarray(X, None if hasattr(X, "dtype") else object)
            self._frame = as_frame(pd.DataFrame(array.reshape(_shape(array.shape))))
        elif self._frame is None:
            self._array = np.asarray(numeric("X", X)) if impute else numeric("X", X)
        self.shape = _shape((self._array if self._frame is None else self._frame).shape)
        # Labels such as years are names too where there are categories, which go by name.
        own_labels = self.labels != self.given and self.labels != positions(self.shape[1])
        if own_labels and (text or any(map(self._is_text, range(self.shape[1])))):
            self.given = self.labels
        self.names = self.given or _numbered(self.shape[1])

    def categories(self, categorical: Sequence[str | int] | None) -> tuple[int, ...]:
        """The places of the columns of text, and of those that are `declared`."""
        declared = self.declared(categorical)
        if self._frame is None:
            return ()
        self.check_distinct(self.names)
        return tuple(i for i in range(self.shape[1]) if i in declared or self._is_text(i))

    def declared(self, categorical: Sequence[str | int] | None) -> set[int]:
        """The places of the columns that `categorical` names, or whose dtype is categorical."""
        types = [] if self._frame is None else self._types
        typed = {i for i, kind in enumerate(types) if isinstance(kind, nw.Categorical | nw.Enum)}
        return typed | {self._place(column) for column in categorical or ()}

    def roundoff(
        self, coded: Sequence[int], order: Sequence[int] | None = None
    ) -> tuple[float, ...]:
        """Of the dtype of each number in `cells`. It is empty if none is narrower than float64."""
        if self._frame is None:
            return _roundoffs([self._array.dtype]) * self.shape[1]
        skipped = set(coded)
        types = [
            self._types[j] for i, j in enumerate(order or range(self.shape[1])) if i not in skipped
        ]
        return _roundoffs([NARROW.get(type(kind).__name__, np.float64) for kind in types])

    def check_distinct(self, wanted: Sequence[str]) -> None:
        """Refuse a frame in which one of these names stands for two columns."""
        if len(set(self.names)) < len(self.names):
            counts = collections.Counter(self.names)
            for name in wanted:
                if counts[name] > 1:
                    raise ValueError(f"Two columns of X are both called {name!r}. Rename one.")

    def cells(self, coded: Sequence[int], order: Sequence[int] | None = None) -> Cells:
        """The columns in this `order`, of which those at the places `coded` are read as text."""
        if self._frame is None:
            return Cells((self._array,))
        order = order or range(self.shape[1])
        skipped = set(coded)
        numbers = [column for i, column in enumerate(order) if i not in skipped]
        types = self._types
        if faults := [fault for i in numbers for fault in self._faults(i, types[i])]:
            raise ValueError(
                f"X must be numeric, but has {listing(faults, between='; ')}. Convert or drop such "
                "a column, or if it is a category, name it in categorical= when fitting."
            )
        if numbers == list(range(self.shape[1])) and all(kind.is_numeric() for kind in types):
            return Cells(tuple(self._slabs(numbers)))
        step = max(SLAB_CELLS // self.shape[0], 1)
        slabs = (self._slabs(numbers[i : i + step]) for i in range(0, len(numbers), step))
        found = [self._category(order[i]) for i in coded]
        return Cells(tuple(itertools.chain(*slabs)), *map(tuple, zip(*found)))

    @functools.cached_property
    def _types(self) -> list[nw.dtypes.DType]:
        """narwhals translates pandas's types slowly, so a wide frame's are asked for once each."""
        assert self._frame is not None
        if self.shape[1] <= FEW_COLUMNS or not self._frame.implementation.is_pandas():
            return list(self._frame.schema.values())
        native = self._frame.to_native().dtypes.tolist()
        places = {kind: place for place, kind in enumerate(native)}
        found = {kind: self._frame[:, place].dtype for kind, place in places.items()}
        return [found[kind] for kind in native]

    def _column(self, place: int) -> nw.Series:
        assert self._frame is not None
        return readable(self._frame[:, place])

    def _slabs(self, places: list[int]) -> list[Array]:
        """These columns as one array, or if they have no type in common, as one each."""
        assert self._frame is not None
        if all(map(has_numpy_type, {self._types[i] for i in places})):
            part: nw.DataFrame | nw.Series = self._frame
            if places != list(range(self.shape[1])):
                # pandas 2 copies a list of columns, but not a single column.
                part = self._frame[:, places] if len(places) > 1 else self._frame[:, places[0]]
            if (array := np.asarray(part.to_native())).dtype.kind in "biuf":
                return [array.reshape(self.shape[0], len(places))]
        return [real_numbers("X", values_of(self._column(i))[:, None]) for i in places]

    def _category(self, place: int) -> tuple[np.ndarray, list[str]]:
        """The place of each row's text in a list of them, and that list."""
        try:
            places, found = _distinct(self._column(place))
        except (TypeError, NotImplementedError, nw.exceptions.NarwhalsError) as error:
            raise ValueError(
                f"The values of the column {self.names[place]!r} cannot be the levels of a "
                "category. Convert them to text."
            ) from error
        return (places + 1).astype(np.min_scalar_type(len(found))), [GAP, *map(level_text, found)]

    def _faults(self, place: int, kind: nw.dtypes.DType) -> Iterator[str]:
        """What keeps a column from being numbers, if anything does."""
        if kind.is_numeric() or kind.is_boolean():
            return
        name = self.names[place]
        column = self._column(place)
        # Arrow would give a period of pandas as its count since 1970.
        if kind.is_temporal() or "pandas.period" in str(arrow_type(column)):
            yield f"dates or durations in column {name!r}"
            return
        for row, value in enumerate(column.to_list()):
            if is_text_or_date(value):
                yield f"the text or date '{value}' at row {row}, column {name!r}"
                return
            if not (is_missing(value) or isinstance(value, Real | Decimal | np.bool_)):
                yield f"the value '{value}' at row {row}, column {name!r}"
                return

    def _is_text(self, place: int) -> bool:
        """A categorical dtype counts as text, whatever its values are."""
        kind = self._types[place]
        if kind.is_numeric() or kind.is_temporal() or kind.is_boolean():
            return False
        column = self._column(place)
        if column.dtype in (nw.Categorical, nw.Enum):
            return True
        if arrow_type(column) or not column.implementation.is_pandas():
            return column.dtype == nw.String
        from pandas.api.types import infer_dtype

        return infer_dtype(column.to_native()) == "string"

    def _place(self, column: str | int) -> int:
        if isinstance(column, str):
            checks.known("categorical column", [column], self.names)
            return self.names.index(column)
        if column >= self.shape[1]:
            raise ValueError(f"categorical has {column}, but X has {self.shape[1]} columns.")
        return column


def check_not_numbers(encoding: Encoding, declared: set[int]) -> None:
    """Refuse text that is mostly numbers, since only the user knows amounts from postcodes."""
    for place, levels in zip(encoding.coded, encoding.levels):
        numbers = [] if place in declared else list(filter(NUMBER.fullmatch, levels))
        if len(numbers) > max(FEW_NUMBERS, len(levels) / 2):
            raise ValueError(
                f"The column {encoding.columns[place]!r} holds {len(numbers):,} different numbers "
                f"as text, such as {numbers[0]!r}. Convert them to numbers. If they are codes, "
                "name the column in categorical=, or give it a categorical dtype."
            )


@functools.lru_cache(maxsize=1)
def _numbered(count: int) -> tuple[str, ...]:
    """Cached, since on wide sparse data these names take a tenth of a fit's time."""
    return tuple(f"x{i}" for i in range(count))


def _distinct(column: nw.Series) -> tuple[np.ndarray, list | np.ndarray]:
    """The place of each row's value among the distinct ones, or −1 if missing, and those values."""
    if column.implementation.is_pandas():  # ten times as fast as the general way
        native = column.to_native()
        coded = native.dtype == "category" and len(native.cat.categories) <= len(native)
        places, found = (native.array.codes, native.cat.categories) if coded else native.factorize()
        return places, np.asarray(found) if found.dtype.kind == "f" else found.tolist()
    if column.dtype in (nw.Categorical, nw.Enum):
        column = decoded(column)
    found = column.drop_nulls().unique()
    if len(found) == 0:
        return np.full(len(column), -1), []
    new = list(range(len(found)))
    places = column.replace_strict(found.to_list(), new, default=-1, return_dtype=nw.Int64)
    return places.to_numpy(), found.to_numpy() if found.dtype.is_float() else found.to_list()


def level_text(value: object) -> str:
    """A level as it would stand in a file."""
    if isinstance(value, float | np.floating):
        return GAP if np.isnan(value) else str(value + 0).removesuffix(".0")  # −0 + 0 is 0
    return str(value).strip()


def _roundoffs(dtypes: Sequence[DTypeLike]) -> tuple[float, ...]:
    known = {dtype: roundoff(np.dtype(dtype)) for dtype in set(dtypes)}
    return tuple(map(known.__getitem__, dtypes)) if max(known.values(), default=0) > EPSILON else ()


def _shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) != 2:
        raise ValueError(
            f"X must be 2-D, (rows, inputs), but its shape is {shape}. Reshape your data with "
            "X.reshape(-1, 1) if it has a single input."
        )
    if 0 in shape:
        what = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(
            f"X is empty: it has 0 {what} (shape={shape}) while a minimum of 1 is required."
        )
    return shape
