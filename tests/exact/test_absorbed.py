"""Fits with the largest category absorbed, against the dense solver and statsmodels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import ratings

from jaxridge import AccuracyWarning, Frames, Ridge, RidgeCV, load
from jaxridge.exact import solvers
from jaxridge.exact.direct.absorbed.summary import LevelSummary

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.DataWarning")

OPTIONS = [
    {},
    {"standardize": True},
    {"standardize": "numeric", "prior": 0.3},
    {"penalty_factor": {"user": 0}},
    {"penalty_factor": {"film": 0, "year": 0}},
    {"penalty_factor": {"user": 0, "film": 0, "genre": 0}, "prior": -1.0},
    {"penalty_factor": {"user=u1": 0, "film": 1e6}, "standardize": "numeric", "degree": 2},
    {"fit_intercept": False},
    {"fit_intercept": False, "penalty_factor": {"user": 0, "genre": 0}},
    {"penalize_intercept": True},
]


def close(ours, right, tolerance=1e-8):
    assert_allclose(ours, right, rtol=100 * tolerance, atol=tolerance * np.nanmax(np.abs(right)))


@pytest.mark.parametrize("nested", [False, True], ids=["crossed", "nested"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_an_absorbed_fit_is_the_dense_fit(absorbing, options, nested):
    X, y = ratings(nested=nested)
    X["year"] -= 1980
    Y = np.c_[y, y**2, -y]
    weight = np.arange(len(y)) % 5 if nested else None
    right = Ridge([0.02, 0, 50], unseen="ignore", **options).fit(X, Y, weight)
    with absorbing():
        ours = Ridge([0.02, 0, 50], unseen="ignore", **options).fit(X, Y, weight)
    assert (ours.method_, ours.rank_) == ("gram", right.rank_)
    for i in range(3):
        error = np.linalg.norm(ours.coef_[i] - right.coef_[i]) / np.linalg.norm(right.coef_[i])
        assert error < 10 ** -min(ours.digits_, right.digits_ - 1)
        for kind in ("posterior", "sampling"):
            close(ours.covariance(kind)[i], right.covariance(kind)[i])
    for name in ("intercept_", "df_", "sigma2_"):
        assert_allclose(getattr(ours, name), getattr(right, name), rtol=1e-9)
    for baseline in (None, {"user": "u2", "film": "f0"}):
        tables = [model.coef_table(baseline=baseline).to_frame() for model in (ours, right)]
        assert_allclose(*tables, rtol=1e-6, atol=1e-9)
    new = X[:9].assign(user=["u0"] * 8 + ["new"], genre="g1")
    assert_allclose(ours.predict_interval(new), right.predict_interval(new), rtol=1e-8)


@pytest.mark.parametrize("lam", [0, 1e-14])
@pytest.mark.parametrize("factors", [["user"], ["user", "film"]], ids=len)
def test_fixed_effects_are_those_of_statsmodels(absorbing, factors, lam):
    X, y = ratings()
    right = smf.ols(f"y ~ {' + '.join(factors)} + year", X.assign(y=y)).fit()
    X = X[[*factors, "year"]]
    with absorbing():
        model = Ridge(lam).fit(X, y)
    table = model.coef_table(baseline={name: min(X[name]) for name in factors}).to_frame()
    names = right.params.index[1:].str.replace("[T.", "=").str.rstrip("]")
    assert_allclose(
        table.loc[names, ["coef", "std_error"]].T, [right.params[1:], right.bse[1:]], 1e-8
    )
    bands = right.get_prediction(X).conf_int()
    assert_allclose(np.transpose(model.predict_interval(X, noise=False)), bands, rtol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_constant_has_the_intervals_of_the_dense_fit(absorbing, intercept):
    X, y = ratings()
    X["constant"] = 2.0
    right = Ridge(0.05, fit_intercept=intercept).fit(X, y).coef_table().to_frame()
    with absorbing():
        ours = Ridge(0.05, fit_intercept=intercept).fit(X, y).coef_table().to_frame()
    close(ours["std_error"], right["std_error"], 1e-6)


def test_one_category_alone_gives_its_means(absorbing):
    X, y = ratings()
    means = pd.Series(y).groupby(X["user"]).transform("mean")
    for intercept in (True, False):
        with absorbing():
            model = Ridge(0, fit_intercept=intercept).fit(X[["user"]], y)
        assert_allclose(model.predict(X[["user"]]), means, rtol=1e-13)
        assert model.sigma2_ == pytest.approx(
            ((y - means) ** 2).sum() / (120 - X["user"].nunique())
        )
        close(
            model.covariance(), Ridge(0, fit_intercept=intercept).fit(X[["user"]], y).covariance()
        )
        assert model.coef_table().to_frame()["std_error"].notna().all()


def test_an_absorbed_fit_is_saved_pickled_streamed_and_added_to(absorbing, tmp_path, monkeypatch):
    X, y = ratings(200)
    X["country"] = "the same"
    options = {"penalty_factor": {"user": 0}, "standardize": True}
    right = Ridge(**options).fit(X, y)
    table = X.assign(y=y)
    monkeypatch.setattr("jaxridge.inputs.data.HELD_CELLS", 0)
    monkeypatch.setattr("jaxridge.exact.direct.absorbed.summary.MIN_FILL", 1)
    with absorbing():
        model = Ridge(**options).fit(Frames(lambda: [table[:70], table[70:]], "y"))
    model.save(tmp_path / "m.json", intervals=True)
    for copy in (model, load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.coef_table().to_frame(), right.coef_table().to_frame(), rtol=1e-8)
    close(model.partial_fit(X[:50], -y[:50]).coef_, right.partial_fit(X[:50], -y[:50]).coef_)


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (lambda X: 3 * X["price"], {"lam": 0}),
        (lambda X: (X["price"] / 0.3048).astype("f4"), {"lam": 0}),
        (lambda X: X["user"].str[1:].astype(int) / 7, {"lam": 0}),
        (lambda X: np.where(X.index % 3, 0.3, 0.1 + 0.2), {"standardize": True}),
        (lambda X: 1e-200 * X["year"] ** 2, {"standardize": True}),
    ],
    ids=["a copy", "a rounded copy", "constant in each level", "constant", "tiny"],
)
def test_hard_numbers_are_left_to_the_dense_solver(column, options, monkeypatch):
    X, y = ratings()
    X["hard"] = column(X)
    right = Ridge(**options).fit(X, y)
    monkeypatch.setattr(solvers, "FEW_LEVELS", 0)
    monkeypatch.setattr(solvers, "FEW_FEATURES", 0)
    ours = Ridge(**options).fit(X, y)
    assert ours.rank_ == right.rank_ and (ours.coef_ == right.coef_).all()


@pytest.mark.parametrize("spread", [1e-9, 1e-8, 1e-7, 1e-3])
def test_partial_fit_is_right_or_warns_of_a_number_nearly_constant_by_level(absorbing, spread):
    X, y = ratings()
    X["size"] = X["user"].str[1:].astype(int) / 7 + spread * y
    with absorbing():
        model = Ridge(1e-4, penalty_factor={"user": 0}).fit(X, y)
    if spread < 1e-6:
        with pytest.warns(AccuracyWarning) as caught:
            model.partial_fit(X[:9], y[:9])
        assert "'size' is constant within each level" in str(caught[0].message)
    else:
        right = Ridge(**model.get_params()).fit(pd.concat([X, X[:9]]), np.r_[y, y[:9]])
        close(model.partial_fit(X[:9], y[:9]).coef_, right.coef_)


@pytest.mark.parametrize("offset", [1e6, 1e12])
def test_an_offset_changes_only_the_intercept(absorbing, offset):
    X, y = ratings()
    far = X.assign(year=X["year"] + offset)
    new = {"user": ["u0"] * 119 + ["new"]}
    right = Ridge(0.01, unseen="ignore").fit(X, y)
    with absorbing():
        ours = Ridge(0.01, unseen="ignore").fit(far, y)
    close(ours.coef_, right.coef_, 1e-12)
    close(ours.predict(far.assign(**new)), right.predict(X.assign(**new)), 1e-13)
    assert ours.sigma2_ == pytest.approx(right.sigma2_, rel=1e-12)
    close(ours.predict_interval(far), right.predict_interval(X), 1e-11)


def test_one_light_row_still_links_two_groups_of_levels(monkeypatch):
    """Workers 0 to 9 are at firm a, and the others at b, but for the last row."""
    worker = np.r_[np.arange(60) % 20, 0]
    X = pd.DataFrame({"worker": worker.astype(str), "firm": np.where(worker < 10, "a", "b")})
    X.loc[60, "firm"] = "b"
    y = np.r_[np.sin(worker[:60]), 5]
    monkeypatch.setattr(solvers, "FEW_LEVELS", 0)
    monkeypatch.setattr(solvers, "FEW_FEATURES", 0)
    for weight in (1, 1e-6, 1e-12):
        model = Ridge(0).fit(X, y, np.r_[np.ones(60), weight])
        assert model.rank_ == 20 and model.coef_[-1] - model.coef_[-2] == pytest.approx(5)


def test_bad_values_are_still_named(monkeypatch):
    monkeypatch.setattr(solvers, "FEW_LEVELS", 0)
    monkeypatch.setattr(solvers, "FEW_FEATURES", 0)
    X, y = ratings()
    with pytest.raises(ValueError, match="y contains NaN at row 7"):
        Ridge().fit(X, np.where(X.index == 7, np.nan, y))
    with pytest.raises(ValueError, match="X contains infinity at row 7, column 'price'"):
        Ridge().fit(X.assign(price=np.where(X.index == 7, np.inf, 1.0)), y)


def test_many_unpenalised_levels_stay_with_the_direct_solver():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=6000), "firm": np.arange(6000) % 1100})
    y = X["x"] + np.sin(X["firm"]) + rng.normal(size=6000)
    options = {"categorical": ["firm"], "penalty_factor": {"firm": 0}}
    model = Ridge(0.5, **options).fit(X, y)
    assert isinstance(model._fitted.summary, LevelSummary) and model.method_ == "gram"
    x = X["x"] - X["x"].groupby(X["firm"]).transform("mean")
    assert model.coef_[0] == pytest.approx(x @ y / (x @ x + 6000 * 0.5), rel=1e-12)


@pytest.mark.slow
def test_a_path_over_many_unpenalised_levels_is_direct_too():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=6000), "firm": np.arange(6000) % 1100})
    model = RidgeCV(categorical=["firm"], penalty_factor={"firm": 0})
    assert model.fit(X, X["x"] + rng.normal(size=6000)).path_.cv == "leave-one-out"
