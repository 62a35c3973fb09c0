"""The one way in: whatever a user gives as X, y and weights becomes checked, encoded `Data`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from narwhals.typing import IntoDataFrame
from numpy.typing import ArrayLike
from scipy import sparse

from jaxridge.inputs import data_warnings
from jaxridge.inputs.columns import Columns, check_not_numbers
from jaxridge.inputs.containers import check_not_traced, column_names, numeric, positions
from jaxridge.inputs.device import with_device
from jaxridge.inputs.frames import Frames
from jaxridge.numerics.arrays import Array, PerTarget, on_host
from jaxridge.problem.data import reduce
from jaxridge.problem.data.rows import Data, Layout, Rows
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.encoding import Cells, Encoded, Encoding, Survey
from jaxridge.problem.model.options import Model
from jaxridge.problem.population.gaussian import NO_ROWS, Population
from jaxridge.support import checks, labels
from jaxridge.support.words import listing

Table: TypeAlias = ArrayLike | IntoDataFrame | Frames | None  # what a user may give as X or y

HELD_CELLS = 2**25  # `Frames` up to this size are read once and kept; larger ones, at every pass
FEATURE_VECTORS = 10  # the fewest that a fit holds at once


class _Piece(NamedTuple):
    """Rows as the user gave them, with their shapes checked."""

    columns: Columns
    Y: Array
    weight: Array | None
    n_counted: int  # the rows with a weight above 0
    targets: tuple[str, ...]
    flat: bool


def as_data(
    X: Table,
    y: Table,
    sample_weight: ArrayLike | None = None,
    model: Model | None = None,
    *,
    like: Layout | None = None,
    adding: bool = False,
) -> Data:
    """Rows to fit, or with `like`, further rows that have the columns of some that were fitted.

    Rows for `adding` to a summary may all have weight 0, and cannot bring a new level.
    NaN and infinity among plain numbers are found later, by the pass that reads the rows anyway.
    """
    if isinstance(X, Population):
        raise TypeError(NO_ROWS)
    model = model or Model()
    unseen = "refuse" if adding else model.unseen
    read = functools.partial(
        _piece,
        text=bool(like.levels if like else model.categorical),
        impute=like.encoding.means is not None if like else model.missing == "impute",
    )
    if isinstance(X, Frames):
        if y is not None or sample_weight is not None:
            raise ValueError("Frames hold their own target and weights, so give no others.")
        pieces = lambda: itertools.starmap(read, X.pieces())  # noqa: E731
        key = (model.categorical, model.missing)
        data = (
            _further(pieces(), like, unseen)
            if like
            else X.remembered(key, lambda: _streamed(pieces, model))
        )
    elif like is None:
        data = _whole(read(X, y, sample_weight), model)
    else:
        data = _further([read(X, y, sample_weight)], like, unseen)
    if data.n_rows == 0 and not adding:
        raise ValueError("Every sample_weight is zero. At least one weight must be above zero.")
    if not data.layout.features(model).linear:
        _check_feature_count(data.layout, model)
    return with_device(data, model)


def _check_feature_count(layout: Layout, model: Model) -> None:
    """However sparse the rows are, every solver holds some vectors with a value for each."""
    count = layout.features(model).count(len(layout.inputs))
    checks.fits_in_memory(
        FEATURE_VECTORS * count,
        f"Degree {model.degree} in {len(layout.inputs):,} inputs gives {count:,} features, which",
        "Lower the degree, or use fewer inputs.",
    )


def as_inputs(X: Table, layout: Layout, unseen: str = "error") -> Array:
    """X in the columns of `layout`."""
    columns = Columns(X, text=bool(layout.levels), impute=layout.encoding.means is not None)
    inputs = layout.encoding.encode(_cells(columns, layout), unseen)
    return np.asarray(inputs) if isinstance(inputs, Encoded) else inputs


def widest(options: dict) -> Model:
    """The model to read the rows by, where `degree` may be a list: that of the highest."""
    degrees = np.atleast_1d(options.get("degree", 1)).tolist()
    checked = (checks.integer("degree", degree, minimum=1) for degree in degrees)
    return Model.of(**options | {"degree": max(checked, default=1)})


def _whole(piece: _Piece, model: Model) -> Data:
    """A table in memory."""
    columns = piece.columns
    weight = piece.weight
    coded = columns.categories(model.categorical)
    cells = columns.cells(coded)
    encoding = Encoding(columns.names)
    if coded or model.missing == "impute":
        survey = Survey(columns.names, coded, model.missing == "impute")
        survey.add(cells, weight)
        encoding = survey.encoding()
        check_not_numbers(encoding, columns.declared(model.categorical))
    if model.degree > 1:
        encoding = replace(encoding, span=data_warnings.span(cells.slabs, weight))
    if columns.given or coded:
        data_warnings.about_columns(encoding, cells, piece.n_counted, model.categorical)
    layout = _layout(piece, encoding, columns.roundoff(coded))
    # A level that only rows of weight 0 have gets no column.
    return Data(_rows(encoding.encode(cells, "quiet"), piece, layout), piece.n_counted, layout)


def _streamed(pieces: Callable[[], Iterator[_Piece]], model: Model) -> Data:
    """One pass learns the encoding. Unless the rows are few enough to keep, others apply it."""
    held = list[tuple[Cells, _Piece]]()
    count = 0
    size = 0
    span = None
    for piece in pieces():
        if size == 0:
            coded = piece.columns.categories(model.categorical)
            declared = piece.columns.declared(model.categorical)
            survey = Survey(piece.columns.names, coded, model.missing == "impute")
            layout = _layout(piece, Encoding(piece.columns.names, coded), ())
        layout = _with_roundoff(layout, piece.columns)
        cells = _cells(piece.columns, layout)
        if size == 0:
            first = cells
        survey.add(cells, piece.weight)
        span = data_warnings.span(cells.slabs, piece.weight, span)
        count = count + piece.n_counted
        size = size + cells.size + piece.Y.size
        held = [*held, (cells, piece)] if size <= HELD_CELLS else []
    if size == 0:
        raise ValueError("X is empty: its frames have no rows.")
    encoding = replace(survey.encoding(), span=span)
    check_not_numbers(encoding, declared)
    data_warnings.about_columns(encoding, first, count, model.categorical)
    layout = _layout(piece, encoding, layout.roundoff)

    def again() -> Iterator[Rows]:
        seen = 0
        for piece in pieces():
            seen += piece.n_counted
            yield _rows(encoding.encode(_cells(piece.columns, layout), "quiet"), piece, layout)
        if seen != count:
            raise ValueError(
                f"The frames gave {count:,} rows and then {seen:,}. Their function must start "
                "afresh, and give the same rows, each time it is called."
            )

    kept = [_rows(encoding.encode(cells, "quiet"), piece, layout) for cells, piece in held]
    return Data(_joined(kept) if kept else again, count, layout)


def _further(pieces: Iterable[_Piece], layout: Layout, unseen: str) -> Data:
    parts = []
    count = 0
    for piece in pieces:
        if len(piece.targets) != len(layout.targets):
            raise ValueError(f"y must have {len(layout.targets)} target(s), as before.")
        check_target_order(piece.targets, layout)
        layout = _with_roundoff(layout, piece.columns)
        X = layout.encoding.encode(_cells(piece.columns, layout), unseen, piece.weight)
        parts.append(_rows(X, piece, layout))
        count += piece.n_counted
    return Data(_joined(parts), count, layout)


def check_target_order(targets: tuple[str, ...], layout: Layout) -> None:
    """Targets are paired by position, so their names must not say otherwise."""
    if targets != layout.targets and set(targets) & set(layout.targets):
        raise ValueError(f"y must have the targets {layout.targets}, in that order, as before.")


def _joined(parts: list[Rows]) -> Rows:
    if not parts:
        raise ValueError("X is empty: its frames have no rows.")
    return Rows.join(parts) if len(parts) > 1 else parts[0]


def _piece(X: object, y: object, sample_weight: object, *, text: bool, impute: bool) -> _Piece:
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    columns = Columns(X, text=text, impute=impute)
    Y = numeric("y", y)
    n = columns.shape[0]
    flat = Y.ndim == 1
    if Y.ndim not in (1, 2) or 0 in Y.shape[1:]:
        raise ValueError(f"y must be (rows,) or (rows, targets), but its shape is {Y.shape}.")
    if len(Y) != n:
        raise ValueError(f"X has {n} rows but y has {len(Y)}: the lengths must match.")
    labels.check_rows(X=X, y=y, sample_weight=sample_weight)
    name = getattr(y, "name", None)
    default = [name if isinstance(name, str) and name else "y"]
    targets = column_names(y) or tuple(default if flat else (f"y{i}" for i in range(Y.shape[1])))
    with jax.enable_x64(True):
        weight, count = as_weights(sample_weight, n)
        return _Piece(columns, Y[:, None] if flat else Y, weight, count, targets, flat)


def _layout(piece: _Piece, encoding: Encoding, roundoff: tuple[float, ...]) -> Layout:
    named = piece.columns.given is not None
    return Layout.of(encoding, piece.targets, named=named, flat=piece.flat, roundoff=roundoff)


def _with_roundoff(layout: Layout, columns: Columns) -> Layout:
    """A column is as uncertain as the narrowest dtype that any of its rows came in."""
    roundoff = columns.roundoff(layout.encoding.coded, _order(columns, layout))
    pairs = itertools.zip_longest(layout.roundoff, roundoff, fillvalue=0.0)
    return replace(layout, roundoff=tuple(map(max, pairs)))


def _cells(columns: Columns, layout: Layout) -> Cells:
    return columns.cells(layout.encoding.coded, _order(columns, layout))


def _order(columns: Columns, layout: Layout) -> list[int] | None:
    """A table with categories is matched by name. Otherwise, scikit-learn's rule holds."""
    wanted = layout.encoding.columns
    coded = layout.encoding.coded
    if layout.named and columns.given not in (None, wanted):
        present = set(columns.names)
        if absent := [repr(name) for name in wanted if name not in present]:
            raise ValueError(f"The model needs the column {listing(absent)}, and X has none.")
        if not coded:
            raise ValueError(f"X has the columns {columns.given}, but those fitted were {wanted}.")
        columns.check_distinct(wanted)
        return _places(wanted, columns.names)
    if coded and columns.labels is not None:  # pandas's own 0, 1, … may come in another order too
        fitted = wanted if layout.named else positions(len(wanted))
        if sorted(fitted) == sorted(columns.labels):
            return _places(fitted, columns.labels)
    if columns.shape[1] != len(wanted):
        raise ValueError(f"X has {columns.shape[1]} columns, but {len(wanted)} were fitted.")
    return None


def _places(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    places = {name: i for i, name in enumerate(names)}
    return [places[name] for name in wanted]


def _rows(X: Array | Encoded, piece: _Piece, layout: Layout) -> Rows:
    rows = Rows(X, piece.Y, piece.weight)
    if not on_host(X):
        return rows
    rows = rows.fetch()
    if piece.n_counted < len(rows.Y):  # the pass would skip these rows
        skipped = rows._replace(X=np.zeros((rows.n_rows, 0))) if sparse.issparse(X) else rows
        reduce.check_values(skipped, layout, Model())
    return rows


def as_weights(sample_weight: object, n: int) -> tuple[Array | None, int]:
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
    return weight, int((weight > 0).sum())


def per_target(
    name: str, value: ArrayLike, data: Data | Summary, *, positive: bool = False
) -> float | np.ndarray:
    """One number, or one for each target."""
    assert data.layout is not None
    check_not_traced(name, value)
    ordered = labels.by_target(name, value, data.layout.targets)
    array = checks.numbers(name, ordered, positive=positive)
    count = len(data.layout.targets)
    if array.ndim and len(array) != count:
        raise ValueError(f"{name} must be one number, or one for each of the {count} target(s).")
    return float(array.item()) if array.size == 1 else array


def summarize(
    X: Table,
    y: Table = None,
    sample_weight: ArrayLike | None = None,
    *,
    degree: int = 1,
    passthrough: int = 0,
) -> Summary:
    """Reduce rows to a small summary that merges with others and fits with `Ridge.fit_summary`.

    Args:
        X: The inputs, (rows, inputs). Summaries merge only if their categories' levels agree.
        y: The target, (rows,), or several, (rows, targets).
        sample_weight: A weight for each row.
        degree: As in the `Ridge` that will fit the summary.
        passthrough: Likewise.

    >>> halves = [summarize([[0.0], [1.0]], [1.0, 3.0]), summarize([[2.0]], [5.0])]
    >>> int(halves[0].merge(halves[1]).count)
    3
    """
    model = Model.of(degree=degree, passthrough=passthrough)
    return reduce.summarize(as_data(X, y, sample_weight), model)


def lam_or_radius(
    lam: ArrayLike | None, radius: ArrayLike | None, data: Data | Summary
) -> tuple[PerTarget | None, PerTarget | None]:
    """lam and radius, checked. A radius takes the place of lam."""
    if lam is None and radius is None:
        raise ValueError("Give lam, or a radius.")
    lam = None if lam is None else per_target("lam", lam, data)
    if radius is None:
        return lam, None
    unbounded = np.ndim(radius) == 0 and radius == np.inf
    return (0.0, None) if unbounded else (None, per_target("radius", radius, data, positive=True))
