"""What the released manuals say of intervals, REML and random effects."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from textbook import (
    FIXTURES,
    KINDS,
    LEVELS,
    LOO,
    MATRIX,
    NAMES,
    PRIOR,
    SHOPS,
    TABLE,
    THETA,
    WEIGHT,
    N,
    X,
    Y,
    Z,
    agree,
    best_lams,
    design,
    filled,
    held_out,
    mse,
    solve,
    uncertainty,
)

import jaxridge
from jaxridge import (
    DataWarning,
    Ridge,
    RidgeCV,
    ridge_path,
)

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxridge.GridEdgeWarning", "ignore::jaxridge.ConvergenceWarning"
)
RELEASED = FIXTURES / "released-0.2"
WITH_KIND = TABLE[[*NAMES, "kind"]]
SLOPES_FREE = dict.fromkeys(NAMES, 0)


def against_the_first_kind():
    """Least squares with a dropped level: the estimates, their errors and the residual df."""
    rows = np.c_[X, KINDS[:, 1:]]
    df, _, covariance, _ = uncertainty(rows, 0.0)
    return solve(rows, Y, 0.0)[1:], np.sqrt(np.diag(covariance))[1:], N - df - 1


def variances(*blocks):
    """REML's variance of each block of levels beside fixed slopes, and then the residual's."""
    lams = best_lams(design(X), *blocks)
    V = np.eye(N) + sum(block @ block.T / (N * lam) for block, lam in zip(blocks, lams))
    weighted = np.linalg.solve(V, design(X)).T
    residual = Y - design(X) @ np.linalg.solve(weighted @ design(X), weighted @ Y)
    sigma2 = residual @ np.linalg.solve(V, residual) / (N - 4)
    return [*(sigma2 / (N * lams)), sigma2]


def test_covariances_and_intervals_are_the_textbooks():
    model = Ridge(0.1).fit(TABLE[NAMES], Y, WEIGHT)
    df, sigma2, posterior, sampling = uncertainty(weight=WEIGHT)
    assert [model.df_, model.sigma2_] == pytest.approx([df, sigma2])
    assert_allclose(model.covariance(), posterior)
    assert_allclose(model.covariance(kind="posterior"), posterior)
    assert_allclose(model.covariance(kind="sampling"), sampling)

    centre = design(X) @ solve(weight=WEIGHT)
    of_mean = np.sum(design(X) @ posterior * design(X), axis=1)
    for options, level, variance in [
        ({"sample_weight": np.ones(N)}, 0.95, of_mean + sigma2),
        ({"level": 0.8, "noise": False}, 0.8, of_mean),
        ({"sample_weight": WEIGHT}, 0.95, of_mean + sigma2 / WEIGHT),
    ]:
        right = stats.t.interval(level, N - df - 1, centre, np.sqrt(variance))
        assert_allclose(model.predict_interval(X=TABLE[NAMES], kind="posterior", **options), right)
    assert_allclose(Ridge(0.1).fit(X, np.c_[Z, Y], WEIGHT).covariance()[1], posterior)


def test_the_table_of_coefficients_has_their_errors():
    model = RidgeCV([0.1]).fit(TABLE[NAMES], Y)
    assert model.group_lams_ is None and model.search_ is None
    df, _, posterior, _ = uncertainty()
    errors = np.sqrt(np.diag(posterior))
    for options, level in [({}, 0.95), ({"level": 0.8}, 0.8)]:
        table = model.coef_table(kind="posterior", **options)
        frame = table.to_frame()
        assert list(frame.index) == ["intercept", *NAMES]
        right = [THETA, errors, *stats.t.interval(level, N - df - 1, THETA, errors)]
        assert_allclose(frame[["coef", "std_error", "lower", "upper"]].T, right)
    assert_allclose(frame["standardised"].iloc[1:], THETA[1:] * X.std(axis=0) / Y.std())
    assert table.r2 == pytest.approx(1 - mse(THETA) / Y.var())
    assert table.cv_error == pytest.approx(np.mean((held_out(LOO) - Y) ** 2))
    assert len(str(table).splitlines()) > 4
    assert isinstance(table.plot(), Figure)


def test_reml_finds_the_most_likely_lam():
    (lam,) = best_lams(design(X), KINDS)
    unpenalised = dict.fromkeys(NAMES, 0)
    model = RidgeCV(cv="reml", penalty_factor=unpenalised).fit(TABLE[[*NAMES, "kind"]], Y)
    assert model.lam_ == pytest.approx(lam, rel=1e-3)
    right = solve(np.c_[X, KINDS], Y, model.lam_, L=np.diag([0, 0, 0, 1, 1, 1, 1]))
    agree(model.coef_, model.intercept_, right)
    (lam,) = best_lams(np.ones((N, 1)), X)
    assert ridge_path(X, Y, cv="reml").best_lam == pytest.approx(lam, rel=1e-3)


@slow
def test_reml_finds_a_lam_for_each_group():
    table = TABLE[[*NAMES, "kind", "shop"]]
    groups = {"kinds": ["kind"], "shops": [4]}
    model = RidgeCV(cv="reml", penalty_factor=dict.fromkeys(NAMES, 0), penalty_groups=groups)
    model.fit(table, Y)
    lams = [model.group_lams_[name] for name in groups]
    assert lams == pytest.approx(best_lams(design(X), KINDS, SHOPS), rel=1e-2)
    assert model.search_.converged and model.search_.steps > 0
    L = np.diag(np.sqrt(np.repeat([0, *lams], [3, 4, 6])))
    right = solve(np.c_[X, KINDS, SHOPS], Y, 1.0, L=L)
    agree(model.coef_, model.intercept_, right, 1e-7)
    agree(model.path_.coefs[0], model.path_.intercepts[0], right, 1e-7)
    again = Ridge(model.lam_, penalty_factor=model.search_.penalty_factor).fit(table, Y)
    agree(again.coef_, again.intercept_, right, 1e-7)


@slow
def test_leave_one_out_finds_a_lam_for_each_group():
    model = RidgeCV(penalty_groups={"last": ["c"]}).fit(TABLE[NAMES], Y)

    def error(rest, last):
        L = np.diag(np.sqrt([rest, rest, last]))
        fits = [solve(X[train], Y[train], 1.0, L=L) for train, _ in LOO]
        return np.mean((np.sum(design(X) * fits, axis=1) - Y) ** 2)

    found = error(model.group_lams_["rest"], min(model.group_lams_["last"], 1e12))
    grid = np.geomspace(1e-3, 10, 7)
    assert found <= 1.00001 * min(error(rest, last) for rest in grid for last in grid)


def test_a_baseline_gives_the_table_of_least_squares_with_a_dropped_level():
    model = Ridge(0).fit(WITH_KIND, Y)
    coef, errors, df = against_the_first_kind()
    table = model.coef_table(0.8, baseline={"kind": "p"}).to_frame()
    right = [coef, errors, *stats.t.interval(0.8, df, coef, errors)]
    assert_allclose(table.loc[NAMES + LEVELS[1:], ["coef", "std_error", "lower", "upper"]].T, right)
    assert_allclose(table.loc["kind=p", ["coef", "std_error"]], 0, atol=1e-12)
    assert table.loc["intercept", "coef"] == pytest.approx(model.intercept_)
    assert_allclose(model.coef_table(baseline=None).to_frame()["coef"].iloc[1:], model.coef_)


def test_an_unpenalised_category_is_a_fixed_effect():
    model = Ridge(0.1, penalty_factor={"kind": 0}).fit(WITH_KIND, Y)
    right = solve(np.c_[X, KINDS[:, 1:]], L=np.diag([1, 1, 1, 0, 0, 0]))
    table = model.coef_table(baseline={"kind": "p"}).to_frame()
    assert_allclose(table.loc[NAMES + LEVELS[1:], "coef"], right[1:])
    model.set_params(unseen="ignore")
    with pytest.warns(DataWarning):
        lower, upper = model.predict_interval(WITH_KIND.assign(kind="unheard"))
    assert np.isneginf(lower).all() and np.isposinf(upper).all()


def test_a_column_that_is_constant_within_each_fixed_effect_has_no_interval():
    table = WITH_KIND.assign(size=KINDS @ [1.5, 2, 4, 8])
    model = Ridge(0).fit(table, Y)
    with pytest.raises(ValueError, match="size"):
        model.coef_table()
    assert np.isfinite(model.predict_interval(table)).all()


def test_reml_reports_the_variances():
    model = RidgeCV(cv="reml", penalty_factor=SLOPES_FREE).fit(WITH_KIND, Y)
    right = dict(zip(["rest", "residual"], variances(KINDS)))
    assert model.variances_ == pytest.approx(right, rel=1e-3)


@slow
def test_reml_reports_the_variance_of_each_group():
    groups = {"kinds": "kind", "shops": "shop"}
    model = RidgeCV(cv="reml", penalty_factor=SLOPES_FREE, penalty_groups=groups)
    model.fit(TABLE[[*NAMES, "kind", "shop"]], Y)
    right = dict(zip([*groups, "residual"], variances(KINDS, SHOPS)))
    assert model.variances_ == pytest.approx(right, rel=1e-2)


@slow
def test_a_large_category_has_reml_and_intervals():
    levels, each = 6000, 3
    rng = np.random.default_rng(0)
    y = 2 * rng.normal(size=(levels, 1)) + rng.normal(size=(levels, each))
    table = pd.DataFrame({"shop": np.repeat(np.arange(levels), each)})
    model = RidgeCV(cv="reml", categorical=["shop"]).fit(table, y.ravel())
    # In a balanced design, REML is the analysis of variance.
    within = y.var(axis=1, ddof=1).mean()
    between = y.mean(axis=1).var(ddof=1) - within / each
    assert model.variances_ == pytest.approx({"rest": between, "residual": within}, rel=1e-3)
    error = model.coef_table().to_frame().loc["intercept", "std_error"]
    assert error == pytest.approx(stats.sem(y.mean(axis=1)), rel=1e-3)


@pytest.mark.parametrize(
    ("name", "rows", "options"),
    [
        ("weights", X, {"weight": WEIGHT}),
        ("levels", np.c_[X, KINDS], {}),
        ("matrix", X, {"L": MATRIX, "prior": PRIOR}),
        ("gaps", filled(), {"L": np.diag(filled().std(axis=0))}),
    ],
)
def test_a_saved_model_has_the_right_covariance(name, rows, options):
    model = jaxridge.load(RELEASED / f"{name}.json")
    _, _, posterior, sampling = uncertainty(rows, **options)
    agree(model.coef_, model.intercept_, solve(rows, **options))
    assert_allclose(model.covariance(), posterior, atol=1e-10)
    assert_allclose(model.covariance("sampling"), sampling, atol=1e-10)


def test_a_saved_model_keeps_its_warnings():
    with pytest.warns(DataWarning):  # far outside the fitted range
        jaxridge.load(RELEASED / "targets.json").predict(TABLE[NAMES] + 100)
    with pytest.warns(DataWarning):
        jaxridge.load(RELEASED / "gaps.json").predict(TABLE.assign(kind="unheard"))
