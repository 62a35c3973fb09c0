"""Standard errors and intervals, against mgcv, statsmodels, NIST and the formulas themselves."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import table
from samples import NIST, nist, towns
from scipy import stats

from jaxridge import AccuracyWarning, Ridge, RidgeCV, load


@pytest.fixture(scope="module")
def figures(shared):
    return json.loads((shared / "published/figures.json").read_text())


def errors(covariance):
    return np.sqrt(np.diag(covariance))


def by_the_book(X, y, lam, s, L, prior=0.0, intercept="free"):
    """df, σ², the degrees of freedom left, and the posterior and the sampling covariance."""
    A, P = X, L.T @ L
    if intercept is not None:
        A, P = np.c_[np.ones(len(X)), X], np.pad(P, (1, 0))
        P[0, 0] = intercept == "penalised"
    G, y = A.T @ (s[:, None] * A), y - X @ (prior + np.zeros(X.shape[1]))
    inverse = np.linalg.inv(G + s.sum() * lam * P)
    df = np.trace(inverse @ G)
    left = (s > 0).sum() - df
    sigma2 = s @ (y - A @ inverse @ A.T @ (s * y)) ** 2 / left
    return (
        df - (intercept == "free"),
        sigma2,
        left,
        sigma2 * inverse,
        sigma2 * inverse @ G @ inverse,
    )


def test_hald_as_mgcv_has_it(shared, figures):
    data, right = pd.read_csv(shared / "published/cement.csv"), figures["hald_mgcv"]
    X = data[right["terms"][1:]]
    model = Ridge(right["lam"]).fit(X, data["y"])
    found = model.coef_table(kind="posterior").to_frame()
    assert list(found.index) == ["intercept", *X]
    assert_allclose(found["coef"], right["coef"], rtol=1e-8)
    assert_allclose(found["std_error"], right["posterior_se"], rtol=1e-8)
    assert_allclose(errors(model.covariance()), right["posterior_se"], rtol=1e-8)
    assert_allclose(errors(model.covariance("sampling")), right["sampling_se"], rtol=1e-8)
    assert_allclose(
        [model.sigma2_, model.df_ + 1], [right["sigma2"], right["df_with_intercept"]], 1e-8
    )
    lower, upper = model.predict_interval(X[:3], noise=False, kind="posterior")
    t = stats.t.ppf(0.975, len(X) - model.df_ - 1)
    assert_allclose((upper - lower) / (2 * t), right["se_of_mean_first_3_rows"], rtol=1e-8)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_at_lam_zero_it_is_least_squares(diabetes, weighted, intercept):
    X, y = diabetes
    s = 1 + weighted * (np.arange(len(y)) % 5) / 2
    A = sm.add_constant(X) if intercept else X
    right, model = sm.WLS(y, A, s).fit(), Ridge(0, fit_intercept=intercept).fit(X, y, s)
    found = model.coef_table(0.9)
    assert_allclose(found.to_frame()["std_error"], right.bse, rtol=1e-9)
    assert_allclose(found.to_frame()[["lower", "upper"]], right.conf_int(0.1), rtol=1e-8)
    assert model.sigma2_ == pytest.approx(right.scale, rel=1e-10) and model.df_ == 10
    assert found.r2 == pytest.approx(model.score(X, y, s), rel=1e-10)
    new = right.get_prediction(A[:7], weights=s[:7])
    for noise in [True, False]:
        ends = model.predict_interval(X[:7], 0.9, noise, s[:7])
        assert_allclose(np.transpose(ends), new.conf_int(obs=noise, alpha=0.1), rtol=1e-9)


@pytest.mark.filterwarnings("ignore:Only . degrees")
@pytest.mark.parametrize("name", [name for name in NIST if name not in ("Wampler1", "Wampler2")])
def test_nists_certified_standard_deviations(shared, name):
    X, y, _ = nist(shared, name)
    text = (shared / f"nist/{name}.dat").read_text()
    certified = np.array(re.findall(r"(?m)^ +B\d+ +\S+ +(\S+)", text), float)
    model = Ridge(0, degree=NIST[name], fit_intercept="NoInt" not in name).fit(X, y)
    assert_allclose(model.coef_table().to_frame()["std_error"], certified, rtol=1e-7)


def test_intervals_cover_when_the_coefficients_come_from_the_prior():
    rng, (n, p, lam, draws) = np.random.default_rng(0), (200, 10, 0.2, 2000)
    X = table(n + 10, p)[0]
    truth = rng.normal(size=(p, draws)) / np.sqrt(n * lam)
    Y = 3 + X @ truth + rng.normal(size=(n + 10, draws))
    model = Ridge(lam).fit(X[:n], Y[:n])  # each target is a simulation of its own
    found = model.coef_table(kind="posterior").to_frame().drop("intercept", level="feature")
    assert 0.94 < ((found.lower < truth.T.ravel()) & (truth.T.ravel() < found.upper)).mean() < 0.96
    lower, upper = model.predict_interval(X[n:], kind="posterior")
    assert 0.94 < ((lower < Y[n:]) & (Y[n:] < upper)).mean() < 0.96


@pytest.mark.filterwarnings("ignore:Only .* degrees")
@settings(max_examples=30)
@given(
    st.sampled_from([(30, 6), (12, 11), (12, 20), (20, 60)]),
    st.sampled_from(["plain", "standardize", "factor", "matrix"]),
    st.sampled_from(["free", "penalised", None]),
    st.booleans(),
    st.integers(0, 99),
)
def test_every_option_gives_what_the_formulas_do(shape, penalty, intercept, awkward, seed):
    (X, Y), (n, p), rng = table(*shape, targets=2, seed=seed), shape, np.random.default_rng(seed)
    s, lams, prior = rng.integers(1, 4, n) * (np.arange(n) != 2), [0.05, 2.0], rng.normal(size=p)
    if awkward:  # one-hot columns, a constant and a repeated row
        X[:, 1:4], X[:, 4] = np.eye(3)[np.arange(n) % 3], 2.0
        X[-1] = X[0]
    deviation = np.sqrt(np.diag(np.cov(X.T, aweights=s, ddof=0))).round(14)
    options, L = {
        "plain": ({}, np.eye(p)),
        "standardize": ({"standardize": True}, np.diag(deviation + (deviation == 0))),
        "factor": ({"penalty_factor": np.arange(p)}, np.diag(np.arange(p) ** 0.5)),
        "matrix": ({"penalty_matrix": np.diff(np.eye(p)).T}, np.diff(np.eye(p)).T),
    }[penalty]
    options |= {"fit_intercept": bool(intercept), "penalize_intercept": intercept == "penalised"}
    model, new = Ridge(lams, prior=prior, **options).fit(X, Y, s), X[:3] + rng.normal(size=(3, p))
    A = np.c_[np.ones((3, int(bool(intercept)))), new]
    for i, lam in enumerate(lams):
        df, sigma2, left, *covariances = by_the_book(X, Y[:, i], lam, s, L, prior, intercept)
        assert_allclose([model.df_[i], model.sigma2_[i]], [df, sigma2], rtol=1e-7)
        for kind, right in zip(["posterior", "sampling"], covariances):
            assert_allclose(model.covariance(kind)[i], right, atol=1e-7 * right.max())
        found = model.coef_table(kind="posterior").to_frame().loc[f"y{i}", "std_error"]
        assert_allclose(found, errors(covariances[0]), rtol=1e-7)
        margin = stats.t.ppf(0.975, left) * np.sqrt(np.diag(A @ covariances[0] @ A.T) + sigma2)
        upper = model.predict_interval(new, sample_weight=1, kind="posterior")[1]
        assert_allclose((upper - model.predict(new))[:, i], margin, 1e-6)
    assert np.isfinite(model.predict_interval(new)).all()


def test_a_huge_column_of_wide_data_has_the_error_of_a_free_one():
    X, y = table(30, 50)
    units = np.r_[1e9, np.ones(49)]
    huge, free = Ridge(3.0).fit(X * units, y), Ridge(3.0, penalty_factor=1.0 * (units == 1))
    found, right = (
        m.coef_table(kind="posterior").to_frame()["std_error"] for m in (huge, free.fit(X, y))
    )
    assert_allclose(found[1:] * units, right[1:], rtol=1e-7)


def test_an_offset_costs_a_polynomials_intervals_nothing():
    x, y = np.arange(40.0)[:, None], np.sin(np.arange(40) / 6)
    near, far = (Ridge(0, degree=3).fit(x + offset, y) for offset in (0, 1e5))
    assert_allclose(far.predict_interval(x + 1e5), near.predict_interval(x), atol=1e-6)


@pytest.mark.filterwarnings("ignore::jaxridge.DataWarning")
def test_an_unseen_level_adds_the_variance_between_levels():
    X, y = towns()
    model = Ridge(0.05, unseen="ignore").fit(X, y)
    with_room = Ridge(0.05).fit(np.c_[X["x"], pd.get_dummies(X["town"]), np.zeros(60)], y)
    new = pd.DataFrame({"x": [0.5, 0.5], "town": ["b", "z"]})
    right = with_room.predict_interval(
        [[0.5, 0, 1, 0, 0, 0], [0.5, 0, 0, 0, 0, 1]], kind="posterior"
    )
    assert_allclose(model.predict_interval(new, kind="posterior"), right, rtol=1e-10)


def test_a_fit_through_every_row_has_no_intervals():
    with pytest.raises(ValueError, match="passes through every row"):
        Ridge(0).fit(*table(4, 3)).coef_table()


def test_few_degrees_of_freedom_and_bad_arguments_are_named():
    with pytest.warns(AccuracyWarning, match="Only 2 degrees of freedom"):
        Ridge(0).fit(*table(6, 3)).coef_table()
    model = Ridge().fit(*table())
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.coef_table(95)
    with pytest.raises(ValueError, match="sampling"):
        model.covariance("sample")
    with pytest.raises(ValueError, match="sample_weight has shape"):
        model.predict_interval(table()[0], sample_weight=[1, 2])
    assert not hasattr(Ridge(), "df_") and "df_" in dir(model)


def test_the_table_has_the_held_out_error_and_standardised_effects(diabetes):
    X, y = diabetes
    model = RidgeCV().fit(X, y)
    found = model.coef_table()
    assert found.cv_error == model.path_.cv_error.min() and "leave-one-out MSE" in repr(found)
    assert_allclose(found.to_frame()["standardised"][1:], model.coef_ * X.std(axis=0) / y.std())
    assert len(found.plot().axes[0].get_yticklabels()) == 10


def test_partial_fit_gives_the_intervals_of_all_its_rows():
    X, y = table()
    parts = Ridge().partial_fit(X[:15], y[:15])
    before = parts.sigma2_
    parts.partial_fit(X[15:], y[15:])
    assert parts.sigma2_ != before
    assert_allclose(parts.covariance(), Ridge().fit(X, y).covariance(), rtol=1e-10)


@pytest.mark.parametrize("data", [towns(), table(20, 30, targets=2)], ids=["categories", "wide"])
def test_intervals_are_saved_only_on_request(data, tmp_path):
    (X, y), file = data, tmp_path / "model.json"
    model = RidgeCV([5.0]).fit(X, y)
    model.save(file)
    assert "intervals" not in json.loads(file.read_text())
    with pytest.raises(ValueError, match="intervals=True"):
        load(file).predict_interval(X)
    model.save(file, intervals=True)
    for copy in [load(file), pickle.loads(pickle.dumps(model))]:
        assert_allclose(copy.predict_interval(X), model.predict_interval(X), rtol=1e-11)
        assert_allclose(copy.covariance("sampling"), model.covariance("sampling"), atol=1e-12)
        assert repr(copy.coef_table()) == repr(model.coef_table())
    document = json.loads(file.read_text())
    document["intervals"]["z"].pop()
    file.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="damaged"):
        load(file)


def test_the_plot_of_one_input_has_its_band():
    x, y = table(30, 1)
    model = Ridge(degree=2).fit(x, y)
    edge = model.plot(x, y).axes[0].collections[-1].get_paths()[0].vertices
    ends = np.ravel(model.predict_interval([[x.min()]], noise=False))
    assert_allclose(np.unique(edge[edge[:, 0] == x.min(), 1]), ends)
