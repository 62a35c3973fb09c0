"""Column labels and column types that NumPy does not have."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import houses

from jaxridge import Ridge, load

pa = pytest.importorskip("pyarrow")
pl = pytest.importorskip("polars")

TEXT = ["a", "b", "a", "b"]
Y = np.array([1.0, 2, 3, 5])


def in_arrow(column):
    return pa.table({"c": column})


def in_pandas(column):
    return pd.DataFrame({"c": pd.arrays.ArrowExtensionArray(column)})


@pytest.mark.parametrize("labels", [["g", 2010, "h", 2011], [3, 2, 1, 0], [0, 1, 2, 3]], ids=str)
def test_a_model_with_categories_finds_columns_by_any_label(labels, tmp_path):
    X, y = houses()
    right = Ridge().fit(X, y).predict(X)
    X = X.set_axis(labels, axis=1)
    Ridge().fit(X, y).save(tmp_path / "m.json")
    assert_allclose(load(tmp_path / "m.json").predict(X.iloc[:, [0, 3, 2, 1]]), right)
    assert_allclose(Ridge().fit(X, y).predict(X.iloc[:, ::-1]), right)


@pytest.mark.parametrize("table", [in_arrow, in_pandas])
@pytest.mark.parametrize(
    "column",
    [
        pa.array(TEXT, pa.string_view()),
        pa.array(TEXT).dictionary_encode(),
        pa.DictionaryArray.from_arrays([0, 1, 0, 1], pa.array(["a", "b"], pa.string_view())),
    ],
    ids=lambda column: str(column.type),
)
def test_arrow_text_is_a_category(table, column):
    model = Ridge(0).fit(table(column), Y)
    assert model.features_ == ["c=a", "c=b"]
    assert_allclose(model.predict(table(column)), [2, 3.5, 2, 3.5])


def test_a_null_in_a_dictionary_is_a_missing_value():
    column = pa.array([1, 2, None, 4]).dictionary_encode()
    model = Ridge(0).fit(pd.DataFrame({"c": Y}), Y)
    for table in (in_arrow, in_pandas):
        with pytest.raises(ValueError, match="X contains NaN"):
            model.predict(table(column))
    for y in (column, pa.chunked_array([column]), in_arrow(column)):
        with pytest.raises(ValueError, match="y contains NaN at row 2"):
            Ridge().fit(Y[:, None], y)


def test_integers_of_128_bits_are_numbers():
    column = pl.Series([1, 2, 3, 5], dtype=pl.Int128)
    assert_allclose(Ridge(0).fit(pl.DataFrame({"c": column}), column).coef_, [1])


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"c": pd.period_range("2020", periods=4)}),
        pa.table(pd.DataFrame({"c": pd.period_range("2020", periods=4)})),
        pd.DataFrame({"c": pd.interval_range(0, 4)}),
        pl.DataFrame({"c": pl.Series([object()] * 4)}),
    ],
    ids=["period", "period in Arrow", "interval", "object"],
)
def test_any_other_type_is_refused_by_the_columns_name(X):
    with pytest.raises(ValueError, match="must be numeric.*column 'c'"):
        Ridge().fit(X, Y)


def test_lists_are_no_levels():
    with pytest.raises(ValueError, match="column 'c' cannot be the levels"):
        Ridge(categorical=["c"]).fit(in_arrow(pa.array([[1]] * 4)), Y)
