"""Data frames with categories and gaps, against the same columns encoded by hand."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import held_out, refit
from samples import by_hand, houses
from sklearn.model_selection import KFold, LeaveOneOut
from threadpoolctl import threadpool_limits

from jaxridge import DataWarning, Frames, Ridge, RidgeCV, compare, load, ridge_path, sweep
from jaxridge.inputs import data as inputs

pytestmark = pytest.mark.filterwarnings("error::jaxridge.DataWarning")


X, Y = houses()
GAPPY, _ = houses(gaps=0.15)


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([0, 0.2]), st.integers(1, 2), st.booleans())
def test_a_frame_gives_the_fit_of_its_columns_encoded_by_hand(seed, gaps, degree, weighted):
    X, y = houses(30, seed, gaps)
    weight = np.random.default_rng(seed).integers(0, 4, 30).astype(float) if weighted else None
    model = Ridge(0.3, degree=degree, missing="impute").fit(X, y, weight)
    F, counted = by_hand(X, weight, degree), slice(None) if weight is None else weight > 0
    coef, intercept = refit(F.to_numpy(), y.to_numpy(), 0.3, weight)
    assert model.features_ == list(F)
    assert_allclose(model.coef_, coef[:, 0], rtol=1e-6, atol=1e-7)
    assert_allclose(model.predict(X[counted]), (F @ coef + intercept)[0][counted], rtol=1e-8)


def polars(frame):
    return pytest.importorskip("polars").from_pandas(frame)


def arrow(frame):
    return pytest.importorskip("pyarrow").Table.from_pandas(frame)


CATEGORIES = {"zone": pd.CategoricalDtype(["south", "unused", "north", "east"])}
FORMS = {
    "objects": lambda X: X.astype(object),
    "nullable": lambda X: X.convert_dtypes(),
    "pandas categories": lambda X: X.astype(CATEGORIES),
    "padded": lambda X: X.assign(zone=X["zone"].fillna("") + " "),
    "polars": polars,
    "polars categories": lambda X: polars(X.astype(CATEGORIES)),
    "pyarrow": arrow,
    "pyarrow batch": lambda X: arrow(X.astype(CATEGORIES)).to_batches()[0],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_frame_gives_the_same_model(form):
    right, other = Ridge(missing="impute").fit(GAPPY, Y), FORMS[form](GAPPY)
    model = Ridge(missing="impute").fit(other, Y)
    assert model.features_ == right.features_ and list(model.feature_names_in_) == list(X)
    assert_allclose(model.predict(GAPPY), right.predict(other), rtol=1e-12)


def test_a_wide_frame_keeps_each_columns_type():
    genes = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 700))).add_prefix("gene ")
    wide = pd.concat([X.astype(CATEGORIES), genes], axis=1).assign(smoker=X["area"] > 50)
    model = Ridge(0.1).fit(wide, Y)
    F = pd.get_dummies(wide, prefix_sep="=")[model.features_].to_numpy(float)
    assert len(model.features_) == 708
    assert_allclose(model.coef_, refit(F, Y.to_numpy(), 0.1)[0][:, 0], rtol=1e-6, atol=1e-9)


def test_a_pyarrow_table_of_numbers_keeps_its_names():
    model = Ridge().fit(arrow(X[["area", "built"]]), arrow(Y.to_frame()))
    assert model.features_ == list(model.feature_names_in_) == ["area", "built"]


@pytest.mark.parametrize(("cv", "splitter"), [("loo", LeaveOneOut()), (4, KFold(4))])
def test_held_out_errors_keep_the_levels_and_the_means_fixed(cv, splitter):
    lams, weight = [1e-3, 0.1, 10], np.random.default_rng(1).uniform(0.5, 2, len(X))
    table = GAPPY.assign(roof=["thatch", *X["roof"][1:]])  # a level that one row has
    path = ridge_path(table, Y, [0, *lams, 1e9], cv=cv, missing="impute", sample_weight=weight)
    F = by_hand(table, weight).to_numpy()
    right = held_out(F, Y.to_numpy(), lams, splitter.split(F), weight)
    assert_allclose(path.cv_error[1:-1], right, rtol=1e-8)


def test_training_reaches_the_fit_of_a_frame():
    right = refit(by_hand(GAPPY).to_numpy(), Y.to_numpy(), 0.1)[0][:, 0]
    run = compare(GAPPY, Y, 0.1, optimizers="momentum", missing="impute").runs["momentum"]
    assert np.linalg.norm(run.coef - right) < 2e-6 * np.linalg.norm(right)


@pytest.mark.slow
def test_minibatches_of_a_frame_are_those_of_its_columns():
    how = {"lams": 0.1, "learning_rates": 0.05, "steps": 50, "batch_size": 8}
    found = sweep(GAPPY, Y, "sgd", missing="impute", **how).coefs
    assert_allclose(found, sweep(by_hand(GAPPY), Y, "sgd", **how).coefs, rtol=1e-8)


@pytest.mark.parametrize("held", [inputs.HELD_CELLS, 10])
def test_frames_in_pieces_give_the_fit_of_the_whole(held, monkeypatch):
    monkeypatch.setattr(inputs, "HELD_CELLS", held)
    table = GAPPY.assign(price=Y, s=np.arange(60) % 3).sort_values("roof")
    pieces = Frames(lambda: (table[i : i + 25] for i in (0, 25, 50, 75)), "price", "s")
    model = RidgeCV(missing="impute", degree=2).fit(pieces)
    right = RidgeCV(missing="impute", degree=2).fit(table[list(X)], table["price"], table["s"])
    assert model.features_ == right.features_ and model.lam_ == pytest.approx(right.lam_)
    assert_allclose(model.predict(X), right.predict(X), rtol=1e-8)


def test_a_tall_frame_is_neither_copied_nor_expanded():
    rng, n = np.random.default_rng(0), 400_000
    tall = pd.DataFrame({f"x{j}": rng.normal(size=n) for j in range(12)})
    tall["street"], y = pd.Categorical(rng.integers(0, 100, n)), rng.normal(size=n)
    tracemalloc.start()
    with threadpool_limits(1):
        Ridge(categorical=["street"]).fit(tall, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tall.memory_usage().sum() / 2


def test_frames_that_cannot_be_read_again_are_refused(monkeypatch):
    monkeypatch.setattr(inputs, "HELD_CELLS", 10)
    once = iter([X.assign(price=Y)])
    with pytest.raises(ValueError, match="must start afresh"):
        Ridge().fit(Frames(lambda: once, "price"))
    with pytest.raises(TypeError, match="must give data frames"):
        Ridge().fit(Frames(lambda: X.assign(price=Y), "price"))


def test_partial_fit_adds_rows_of_known_levels_only():
    model = Ridge(0.1, unseen="ignore").partial_fit(X[:30], Y[:30]).partial_fit(X[30:], Y[30:])
    assert_allclose(model.coef_, refit(by_hand(X).to_numpy(), Y.to_numpy(), 0.1)[0][:, 0])
    with pytest.raises(ValueError, match="'west' in 'zone'.*every level"):
        model.partial_fit(X.assign(zone="west"), Y)


def test_partial_fit_learns_means_for_later_gaps_but_fills_none_itself():
    model = Ridge(missing="impute", degree=2, passthrough=1)
    model.partial_fit(X[:30], Y[:30]).partial_fit(X[30:], Y[30:])
    filled = X.assign(area=X["area"].mean(), built=X["built"].mean())
    assert_allclose(model.predict(X.assign(area=np.nan, built=None)), model.predict(filled))
    for other in (model, Ridge(missing="impute")):
        with pytest.raises(ValueError, match="cannot impute"):
            other.partial_fit(X.assign(area=GAPPY["area"]), Y)


def test_a_new_level_is_an_error_or_has_no_effect():
    new = X[:3].assign(zone=["west", None, "west"], area=[np.nan, 50, 60])
    model = Ridge(missing="impute").fit(X, Y)
    with pytest.raises(ValueError, match="'west' in 'zone'.*unseen=.ignore"):
        model.predict(new)
    with pytest.warns(DataWarning, match="3 cell") as caught:
        found = model.set_params(unseen="ignore").predict(new)
    F = by_hand(X)[:3].assign(area=[X["area"].mean(), 50, 60])
    F[["zone=east", "zone=north", "zone=south"]] = 0
    assert_allclose(found, F @ model.coef_ + model.intercept_)
    assert caught[0].filename == __file__


def test_numbers_that_are_named_as_categories_are_levels():
    wards = X[["area"]].assign(ward=np.arange(60) % 3)
    right = Ridge().fit(wards.astype({"ward": str}), Y).predict(wards.astype({"ward": float}))
    assert_allclose(Ridge(categorical="ward").fit(wards, Y).predict(wards), right)
    assert_allclose(Ridge(categorical=[1]).fit(wards.values, Y).predict(wards.values), right)


def test_a_name_in_penalty_factor_stands_for_its_features():
    how = {"degree": 2, "missing": "impute", "standardize": True}
    named = Ridge(penalty_factor={"zone": 5, "zone=east": 0, "roof": 2}, **how).fit(GAPPY, Y)
    factor = [1] * 6 + [0, 5, 5, 5, 2, 2]
    assert_allclose(named.coef_, Ridge(penalty_factor=factor, **how).fit(GAPPY, Y).coef_)
    with pytest.raises(ValueError, match="'area built' two values"):
        Ridge(penalty_factor={"area": 2, "built": 3}, **how).fit(GAPPY, Y)


def test_all_faulty_columns_are_named_at_once():
    faulty = X.assign(sold=pd.Timestamp("2020"), rooms=[3, "two"] * 30, tags=[["a"]] * 60)
    with pytest.raises(ValueError, match="'sold'.*'two' at row 1, column 'rooms'.*'tags'"):
        Ridge().fit(faulty, Y)
    with pytest.raises(ValueError, match=r"\d in 'area', \d+ in 'zone'.*missing=.impute"):
        Ridge().fit(GAPPY, Y)
    with pytest.raises(ValueError, match="needs the column 'zone', 'built'"):
        Ridge().fit(X, Y).predict(X[["area", "roof"]])


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (np.arange(60) + 1, "row number"),
        ([f"house {i}" for i in range(60)], "identifier"),
        (["Flat", "flat", "villa"] * 20, "letter case.*'Flat' and 'flat'"),
    ],
)
def test_a_doubtful_column_is_used_with_a_warning(column, message):
    with pytest.warns(DataWarning, match=f"'extra'.*{message}"):
        assert Ridge().fit(X.assign(extra=column), Y).n_features_in_ == 5


def test_only_a_polynomial_far_outside_its_range_warns():
    x = np.linspace(0, 10, 60)[:, None]
    Ridge().fit(x, Y).predict([[1e6]])
    cubic = Ridge(degree=3).fit(x, Y)
    cubic.predict([[-2.0], [13.0]])
    with pytest.warns(DataWarning, match="1 row.* fitted from 0 to 10"):
        cubic.predict([[5.0], [30.0]])


def test_partial_fit_skips_a_new_level_in_a_row_of_weight_zero():
    X = pd.DataFrame({"x": [0.5, 1.5, 4.0, 2.5, 7.0], "kind": ["a", "b", "a", "c", "b"]})
    y, weight = np.array([1.0, 3.0, 2.0, 9.0, 5.0]), np.array([1, 2, 1, 0, 3])
    model = Ridge().partial_fit(X[:2], y[:2], weight[:2]).partial_fit(X[2:], y[2:], weight[2:])
    dropped = Ridge().fit(X[weight > 0], y[weight > 0], weight[weight > 0])
    np.testing.assert_allclose(model.coef_, dropped.coef_, rtol=1e-12)
    with pytest.raises(ValueError, match="1 cell.*'c' in 'kind'"):
        model.partial_fit(X, y, weight + 1)


@pytest.mark.parametrize("solver", ["direct", "krylov"])
def test_standardize_numeric_scales_only_the_numbers(solver, tmp_path):
    F = by_hand(GAPPY, degree=2)
    scale = F.std(ddof=0).where([not ("=" in name or "missing" in name) for name in F], 1)
    coef, _ = refit((F / scale).to_numpy(), Y.to_numpy(), 0.3, None)
    right = coef[:, 0] / scale
    options = {"degree": 2, "missing": "impute", "standardize": "numeric", "solver": solver}
    model = Ridge(0.3, **options).fit(GAPPY, Y)
    assert_allclose(model.coef_, right, rtol=1e-7)
    assert_allclose(ridge_path(GAPPY, Y, [0.3], cv=3, **options).coefs[0], right, rtol=1e-7)
    model.save(tmp_path / "m.json")
    assert_allclose(load(tmp_path / "m.json").fit(GAPPY, Y).coef_, right, rtol=1e-7)
