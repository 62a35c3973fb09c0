"""Cross-validation errors against brute-force refits, and the choice of lam and degree."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import exact, held_out, refit, table
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

from jaxridge import GridEdgeWarning, Ridge, RidgeCV, ridge_path

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")
LAMS = [1e-14, 1e-10, 1e-6, 1e-3, 1.0, 1e3]
SCHEMES = pytest.mark.parametrize(("cv", "splitter"), [("loo", LeaveOneOut()), (5, KFold(5))])


def agrees(X, y, cv, splitter, weight=None, lams=LAMS):
    found = ridge_path(X, y, lams, cv=cv, sample_weight=weight).cv_error
    assert_allclose(found, held_out(X, y, lams, splitter.split(X), weight), rtol=1e-7)


@SCHEMES
@pytest.mark.parametrize("shape", [(40, 5), (20, 40), (20, 19), (20, 18), (120, 60)])
@pytest.mark.parametrize("targets", [None, 3])
@pytest.mark.parametrize("weighted", [False, True])
def test_errors_equal_refits(cv, splitter, shape, targets, weighted):
    weight = np.random.default_rng(1).lognormal(size=shape[0]) if weighted else None
    agrees(*table(*shape, targets), cv, splitter, weight, LAMS if shape[0] < 99 else LAMS[::4])


@SCHEMES
def test_on_gasoline(gasoline, cv, splitter):
    agrees(*gasoline, cv, splitter)


@SCHEMES
def test_on_noise_with_more_columns_than_rows(cv, splitter):
    rng = np.random.default_rng(0)
    agrees(rng.normal(size=(20, 40)), rng.normal(size=20), cv, splitter)


@SCHEMES
def test_on_integers_and_on_a_column_that_one_row_fills(cv, splitter):
    X, y = table(30, 4)
    agrees(np.c_[(10 * X).astype(int), np.arange(30) == 7], y.astype(int), cv, splitter)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(5, 16), st.integers(1, 20))
def test_on_any_shape(seed, n, p):
    weight = np.random.default_rng(seed).lognormal(0, 2, n)
    agrees(*table(n, p, seed=seed), "loo", LeaveOneOut(), weight)


@pytest.mark.parametrize(
    "model",
    [
        {"fit_intercept": False},
        {"penalize_intercept": True},
        {"degree": 2},
        {"penalty_factor": [0, 1, 5]},
    ],
)
def test_leave_one_out_under_each_model_option(model):
    X, y = table(12, 3)
    squares = [
        (Ridge(0.2, **model).fit(X[train], y[train]).predict(X[test]) - y[test]) ** 2
        for train, test in LeaveOneOut().split(X)
    ]
    path = ridge_path(X, y, [0.2], **model)
    assert path.cv_error == pytest.approx(np.mean(squares), rel=1e-9)
    assert path.cv_se == pytest.approx(np.std(squares, ddof=1) / 12**0.5, rel=1e-9)


@pytest.mark.parametrize("noise", [1.0, 1e-6])
@pytest.mark.parametrize("repeated", [False, True])
def test_k_fold_with_many_targets_whatever_the_spectrum(noise, repeated):
    rng = np.random.default_rng(0)
    X = np.tile(np.vstack([np.eye(6), -np.eye(6)]), (5, 1)) if repeated else table(60, 6)[0]
    agrees(X, X @ rng.normal(size=(6, 30)) + noise * rng.normal(size=(60, 30)), 5, KFold(5))


@pytest.mark.parametrize("shape", [(2500, 70), (90, 400)])
def test_a_thousand_targets(shape):
    X, Y = table(*shape, 1000)
    agrees(X, Y, 3, KFold(3), lams=[1e-3, 1.0])
    coef = refit(X, Y, 0.1)[0].T
    assert_allclose(Ridge(0.1).fit(X, Y).coef_, coef, atol=1e-10 * abs(coef).max())


def test_only_k_fold_standardises_each_training_set_anew():
    X, y = table()
    fixed = held_out(X, y, LAMS, LeaveOneOut().split(X), scale=lambda _: X.std(axis=0))
    anew = held_out(X, y, LAMS, KFold(4).split(X), scale=lambda rows: X[rows].std(axis=0))
    assert_allclose(ridge_path(X, y, LAMS, standardize=True).cv_error, fixed, rtol=1e-9)
    assert_allclose(ridge_path(X, y, LAMS, standardize=True, cv=4).cv_error, anew, rtol=1e-9)


@pytest.mark.parametrize(
    "splitter", [GroupKFold(3), TimeSeriesSplit(4), ShuffleSplit(3, random_state=0)]
)
def test_any_splitter(splitter):
    X, y = table()
    groups = np.arange(40) % 7 if isinstance(splitter, GroupKFold) else None
    right = held_out(X, y, LAMS, splitter.split(X, y, groups))
    assert_allclose(ridge_path(X, y, LAMS, cv=splitter, groups=groups).cv_error, right, rtol=1e-9)


@pytest.mark.parametrize("cv", ["loo", "gcv", 5])
@pytest.mark.parametrize("p", [5, 40])
def test_zero_weights_huge_weights_and_offsets_change_nothing(cv, p):
    (X, y), weight = table(30, p), np.linspace(0.9, 1.1, 30)
    X, kept = (X + 1e7) - 1e7, np.arange(30) % 3 > 0
    right = ridge_path(X[kept], y[kept], LAMS, cv=cv, sample_weight=weight[kept])
    for other in [
        ridge_path(X, y, LAMS, cv=cv, sample_weight=weight * kept),
        ridge_path(X, y, LAMS, cv=cv, sample_weight=weight * kept * 1e9),
        ridge_path(X + 1e7, y, LAMS, cv=cv, sample_weight=weight * kept),
    ]:
        assert_allclose(other.cv_error, right.cv_error, rtol=1e-9)
        assert_allclose(
            other.coefs[3], refit(X[kept], y[kept], LAMS[3], weight[kept])[0][:, 0], rtol=1e-8
        )


@pytest.mark.parametrize("cv", ["loo", "gcv", 5])
def test_zero_in_the_grid_gives_the_limit_not_nan(cv):
    errors = ridge_path(*table(20, 40), [0, 1e-14, 1], cv=cv).cv_error
    assert errors[0] == pytest.approx(errors[1], rel=1e-9)


def test_a_constant_column_with_weights_gets_a_coefficient_of_zero():
    (X, y), weight = table(), np.random.default_rng(0).uniform(size=40)
    fit = RidgeCV(standardize=True).fit(np.c_[X, np.full(40, 0.1)], y, weight)
    assert fit.coef_[-1] == 0 and not fit.path_.coefs[:, -1].any()
    assert_allclose(fit.coef_[:-1], exact(X, y, fit.lam_, weight, standardize=True)[0], rtol=1e-12)


@pytest.mark.parametrize("cv", ["loo", "gcv", 5])
def test_the_chosen_model_is_the_plain_fit(cv):
    X, y = table()
    fit = RidgeCV(cv=cv).fit(X, y)
    assert_allclose(np.r_[fit.coef_, fit.intercept_], np.r_[exact(X, y, fit.lam_)], rtol=1e-13)


def test_the_rules():
    (X, y), lams = table(), np.random.default_rng(0).permutation(np.geomspace(1e-4, 10, 30))
    folds = np.array([held_out(X, y, lams, [split]) for split in KFold(5).split(X)])
    mean, se = folds.mean(axis=0), folds.std(axis=0, ddof=1) / 5**0.5
    assert RidgeCV(lams, cv=5).fit(X, y).lam_ == lams[mean.argmin()]
    within = lams[mean <= mean.min() + se[mean.argmin()]]
    assert RidgeCV(lams, cv=5, rule="1se").fit(X, y).lam_ == within.max() > lams[mean.argmin()]


def test_one_lam_for_each_target():
    (X, Y), lams = table(targets=2), np.geomspace(1e-4, 1e3, 15)
    Y[:, 1] = np.random.default_rng(5).normal(size=40)
    fit = RidgeCV(lams, per_target=True).fit(X, Y)
    right = [lams[held_out(X, y, lams, LeaveOneOut().split(X)).argmin()] for y in Y.T]
    assert fit.lam_.tolist() == right and right[0] != right[1]
    assert_allclose(fit.coef_[1], exact(X, Y[:, 1], right[1])[0], rtol=1e-12)


def test_degree_and_lam_are_chosen_together():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (80, 1))
    fit = RidgeCV(degree=[1, 2, 3, 4, 5], rule="1se").fit(x, x[:, 0] ** 3 + rng.normal(0, 0.3, 80))
    assert fit.degree_ == len(fit.coef_) == 3 and list(fit.path_.by_degree) == [1, 2, 3, 4, 5]


def test_a_best_value_at_the_edge_of_the_grid_brings_a_warning():
    with pytest.warns(GridEdgeWarning, match="smallest"):
        RidgeCV([10, 100]).fit(*table())


@pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cv": "gcv"},
        {"cv": "reml"},
        {"cv": 4, "rule": "1se"},
        {"rule": "1se", "degree": [1, 2]},
        {"solver": "krylov", "lams": np.geomspace(1e-3, 1e3, 13)},
        {"penalty_groups": {"first": [0, 1]}},
    ],
    ids=lambda options: " ".join(options),
)
def test_a_shared_lam_ignores_the_units_of_the_targets_and_constant_ones(options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    Y = np.c_[0 * X[:, 0], X.sum(axis=1) + X[:, 0] ** 2] + rng.normal(size=(200, 2))
    plain = RidgeCV(**options).fit(X, Y)
    scaled = RidgeCV(**options).fit(X, np.c_[Y * [1e4, 1], np.full(200, 0.1)])
    assert_allclose(scaled.coef_[1], plain.coef_[1], rtol=1e-3)
    assert scaled.degree_ == plain.degree_ and scaled.coef_[1, :4].min() > 0.3
    if options.get("cv") != "reml":
        assert_allclose(scaled.path_.cv_error, scaled.path_.cv_error_per_target.mean(axis=1))


def test_a_shared_lam_has_the_least_error_relative_to_the_variances():
    X, Y = table(30, 8, targets=3)
    Y = (Y + np.random.default_rng(1).normal(size=Y.shape) * [9, 1, 1]) * [1e3, 1, 1e-3]
    lams = np.geomspace(1e-3, 1e2, 16)
    right = sum(held_out(X, y, lams, KFold(5).split(X)) / y.var() for y in Y.T)
    assert RidgeCV(lams, cv=5).fit(X, Y).lam_ == lams[np.argmin(right)]
