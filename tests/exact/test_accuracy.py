"""The closed form against exact arithmetic and NIST's certified values."""

import warnings
from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import exact, exact_rank, monomials, quintic, rational, refit, relative, table
from samples import NIST, nist
from sklearn.preprocessing import PolynomialFeatures
from threadpoolctl import threadpool_info, threadpool_limits

import jaxridge
from jaxridge import AccuracyWarning, Ridge, RidgeCV


@pytest.mark.parametrize("name", NIST)
def test_thirteen_digits_on_every_nist_set(shared, name):
    X, y, certified = nist(shared, name)
    fit = Ridge(0, degree=NIST[name], fit_intercept="NoInt" not in name).fit(X, y)
    assert_allclose(np.r_[fit.intercept_, fit.coef_][-len(certified) :], certified, rtol=1e-13)
    assert fit.digits_ >= 13 and fit.rank_ == len(fit.coef_)


def test_longleys_lesser_coefficients_have_every_digit_that_its_inputs_hold(shared):
    X, y, certified = nist(shared, "Longley")
    assert_allclose(Ridge(0).fit(X, y).coef_, certified[1:], rtol=10**-14.5)


def test_compare_and_ridge_cv_are_as_exact(shared):
    X, y, certified = nist(shared, "Filip")
    reference = jaxridge.compare(X, y, 0, degree=10, optimizers="sgd", steps=1).exact
    assert_allclose(reference.coef, certified[1:], rtol=1e-13)
    assert_allclose(RidgeCV([0.0], degree=10).fit(X, y).coef_, certified[1:], rtol=1e-13)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("penalize_intercept", [True, False])
def test_quintic_examples_from_any_seed(seed, penalize_intercept):
    for degree in (2, 5, 8, 10):
        for lam in (0.01, 0.1, 1.0):
            model = {"degree": degree, "penalize_intercept": penalize_intercept}
            fit, right = (
                Ridge(lam, **model).fit(*quintic(seed)),
                exact(*quintic(seed), lam, **model),
            )
            assert_allclose(np.r_[fit.coef_, fit.intercept_], np.r_[right], rtol=1e-13)


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n, p = draw(st.integers(1, 14)), draw(st.integers(1, 7))
    U, _, Vt = np.linalg.svd(rng.normal(size=(n, p)), full_matrices=False)
    X = U * np.logspace(0, -draw(st.sampled_from([0, 3, 7, 11, 15])), min(n, p)) @ Vt
    X = X + draw(st.sampled_from([0, 1, 1e4, 1e8])) * rng.normal(size=p)
    X = X * 10 ** (draw(st.sampled_from([0, 2, 8])) * rng.uniform(-1, 1, p))
    if draw(st.booleans()) and p > 2:
        X[:, -1] = X[:, 0] * draw(st.sampled_from([0, 1, 4]))
    weight = draw(st.sampled_from([None, 10 ** rng.uniform(-4, 4, n), np.arange(n) % 3 != 1]))
    model = draw(
        st.sampled_from(
            [{}, {"fit_intercept": False}, {"penalize_intercept": True}, {"standardize": True}]
        )
    )
    lam = draw(st.sampled_from([0, 1e-14, 1e-6, 0.1, 1e6]))
    return X, rng.normal(size=n) + 5, lam, weight if weight is None else weight * 1.0, model


def dependent_only_up_to_rounding(X, weight, model, rank):
    """Whether `rank` is below the exact one, and all that it leaves out is within a few ulps."""
    s = np.ones(len(X)) if weight is None else weight
    X, s = X[s > 0], s[s > 0] / s.sum()
    rows = np.array([[Fraction(v) for v in row] for row in X.tolist()])
    centred = rows - rows[s.argmax()]
    free = model.get("fit_intercept", True) and "penalize_intercept" not in model
    rank -= "penalize_intercept" in model
    if rank >= exact_rank(centred if model.get("fit_intercept", True) else rows):
        return False
    scaled = centred.astype(float) / np.maximum(np.sqrt(s @ X**2), 1e-300)
    values = np.linalg.svd(np.sqrt(s)[:, None] * (scaled - s @ scaled), compute_uv=False)
    assert values[rank:].max(initial=0) < 1e-14 or not free
    return values[rank:].max(initial=0) < 1e-14


@settings(max_examples=400)
@given(problems())
def test_the_estimate_of_digits_never_overstates_by_more_than_one(problem):
    X, y, lam, weight, model = problem
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fits = [Ridge(lam, **model).fit(X, y, weight)]
        # A summary cannot be refined, and cannot tell an exact dependence from a near one.
        if X.shape[1] == fits[0].rank_ - ("penalize_intercept" in model):
            fits.append(Ridge(lam, **model).partial_fit(X, y, weight))
    right = exact(X, y, lam, weight, **model)[0]
    for fit in fits:
        if dependent_only_up_to_rounding(X, weight, model, fit.rank_):
            continue  # the values as given are not the values meant: see test_rank.py
        assert (
            np.linalg.norm(fit.coef_ - right) <= 10 ** (1 - fit.digits_) * np.linalg.norm(right)
            or fit.digits_ < 1
        )
    assert len(caught) == sum(fit.digits_ < 6 for fit in fits)


@given(st.integers(0, 10**6), st.integers(2, 30), st.integers(1, 8), st.sampled_from([0, 1e-3, 9]))
def test_ordinary_problems_are_right_to_the_last_digits(seed, n, p, lam):
    X, y = table(n, p, seed=seed)
    factor = np.random.default_rng(seed).uniform(0.1, 3, p)
    fit = Ridge(lam, penalty_factor=factor).fit(X, y)
    assert (
        relative(np.r_[fit.coef_, fit.intercept_], np.r_[exact(X, y, lam, penalty_factor=factor)])
        < 1e-13
    )


def test_the_method_follows_the_conditioning():
    X, y = table(20_000, 30)
    easy = Ridge(0.1).fit(X, y)
    assert easy.method_ == "gram" and relative(easy.coef_, refit(X, y, 0.1)[0][:, 0]) < 1e-11
    X[:, 1] = X[:, 0] * (1 + 1e-9 * X[:, 1])
    hard = Ridge(0).fit(X, y)
    assert (hard.method_, hard.rank_) == ("refined", 30) and hard.condition_ > 1e7


def test_few_digits_bring_a_warning_that_says_what_helps():
    x = 1e9 + np.arange(30.0)[:, None]
    with pytest.warns(AccuracyWarning, match="centre and scale"):
        fit = Ridge(0, degree=6).fit(x, np.sin(np.arange(30)))
    assert fit.status_ == "inaccurate"


@pytest.mark.parametrize("n", [12, 30_000])
@pytest.mark.parametrize("units", [1.0, 2.0**40])
def test_rank_depends_on_neither_units_nor_rows(n, units):
    X, y = table(n, 4)
    X = np.c_[X, 2 * X[:, 0], X[:, 1] + 1e-10 * np.cos(np.arange(n))]
    assert Ridge(0).fit(X * units ** np.array([1, -1, 0, 1, -1, 0]), y).rank_ == 5


@pytest.mark.parametrize(("start", "step", "degree"), [(1990, 1, 5), (1.7e9, 86400, 3)])
def test_predictions_far_from_zero(start, step, degree):
    x, y = start + step * np.arange(30.0)[:, None], np.sin(np.arange(30) / 4)
    *coef, intercept = rational(x, y, 0, degree=degree)
    new = x + step / 3
    right = [float(np.dot(monomials(row, degree), coef) + intercept) for row in new.tolist()]
    assert_allclose(Ridge(0, degree=degree).fit(x, y).predict(new), right, atol=1e-9)


def test_polynomial_features_are_scikit_learns():
    X, y = table(60, 3)
    peer = PolynomialFeatures(3, include_bias=False).fit(X)
    fit = Ridge(0.1, degree=3).fit(X, y)
    assert fit.features_ == peer.get_feature_names_out().tolist()
    assert relative(fit.coef_, refit(peer.transform(X), y, 0.1)[0][:, 0]) < 1e-10


def test_corner_cases_have_the_right_answer():
    X, y = table(10, 3)
    one_row, constant = Ridge(0).fit(X[:1], y[:1]), Ridge(0.1).fit(X, np.full(10, 7.3))
    assert not one_row.coef_.any() and one_row.intercept_ == y[0]
    assert not constant.coef_.any() and constant.intercept_ == 7.3
    right = exact(X, y, 0)[0]
    assert_allclose(Ridge(0).fit(np.c_[X, X], y).coef_, np.r_[right, right] / 2, rtol=1e-13)
    column = Ridge(0).fit(X, y[:, None])
    assert_allclose(column.coef_, right[None], rtol=1e-13)
    assert column.predict(X).shape == (10, 1)


def test_weights_are_repeats_and_targets_are_separate():
    X, Y = table(12, 4, targets=3)
    counts = np.arange(12) % 4
    fit = Ridge([0.1, 0.0, 5.0], standardize=True).fit(X, Y, counts)
    for coef, y, lam in zip(fit.coef_, Y.T, [0.1, 0.0, 5.0]):
        right = exact(X.repeat(counts, axis=0), y.repeat(counts), lam, standardize=True)[0]
        assert_allclose(coef, right, rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint8, bool])
def test_narrow_types_are_computed_in_float64_and_nothing_is_changed(dtype):
    X, y = (abs(10 * a).astype(int).astype(dtype) for a in table(30, 2))
    X.flags.writeable = y.flags.writeable = False
    before = dict(jax.config.values)
    fit = Ridge(0.1, degree=3).fit(X, y)
    trained = Ridge(0.1, optimizer="sgd").fit(X, y)
    assert_allclose(fit.coef_, exact(X, y, 0.1, degree=3)[0], rtol=1e-13, atol=1e-300)
    assert fit.predict(X).dtype == trained.coef_.dtype == np.float64
    assert dict(jax.config.values) == before


def test_blas_gets_its_threads_back():
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        for rows in (30, 100_000):
            Ridge(0.1, optimizer="sgd").fit(*table(rows, 20))
        after = threadpool_info()
    assert [library for library in before if library not in after] == []


@pytest.mark.parametrize("n", [16_385, 32_769, 100_003])
@pytest.mark.parametrize("p", [3, 50])
@pytest.mark.slow
def test_results_under_jit_equal_numpys(n, p, x64):
    """Some releases of JAX gave wrong sums at these sizes."""
    (X, y), lams = table(n, p), np.array([0.1, 2.0])

    @jax.jit
    def both(X, y):
        fits = jax.vmap(lambda lam: jaxridge.exact.solve(X, y, lam))(lams)
        return fits.coef, jax.vmap(lambda fit, lam: jaxridge.loss(fit, X, y, lam))(fits, lams)

    for coef, loss, lam in zip(*both(X, y), lams):
        w, b = refit(X, y, lam)
        assert relative(coef, w[:, 0]) < 1e-11
        assert loss == pytest.approx(
            np.mean((X @ w[:, 0] + b - y) ** 2) + lam * (w**2).sum(), rel=1e-12
        )


YEARS = np.arange(1995.0, 2021)[:, None]
WAVE = np.sin((YEARS[:, 0] - 2007.5) / 2.5) + 0.05 * np.random.default_rng(0).normal(size=26)


@pytest.mark.parametrize(("degree", "lam"), [(9, 1e-3), (10, 0.1)])
def test_a_polynomial_of_years_is_exact_up_to_degree_ten(degree, lam):
    right = exact(YEARS, WAVE, lam, degree=degree)[0]
    assert relative(Ridge(lam, degree=degree).fit(YEARS, WAVE).coef_, right) < 1e-13


@pytest.mark.parametrize(("degree", "lam"), [(11, 1e-3), (12, 0.0), (15, 1.0)])
def test_a_hopeless_problem_warns_and_still_fits_its_rows(degree, lam):
    with pytest.warns(AccuracyWarning):
        assert Ridge(lam, degree=degree).fit(YEARS, WAVE).score(YEARS, WAVE) > 0.9


def test_the_path_of_a_hopeless_problem_warns():
    with pytest.warns(AccuracyWarning, match="path"):
        jaxridge.ridge_path(YEARS, WAVE, degree=10)


@pytest.mark.parametrize(("degree", "lam"), [(6, 0.0), (10, 0.1)])
def test_the_path_of_a_polynomial_of_years_is_exact(degree, lam):
    path = jaxridge.ridge_path(YEARS, WAVE, [lam], degree=degree, cv=None)
    assert relative(path.coefs[0], exact(YEARS, WAVE, lam, degree=degree)[0]) < 1e-13


def test_the_error_of_a_nearly_perfect_fit_on_many_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 30))
    y = X @ rng.normal(size=30) + 1e-8 * rng.normal(size=len(X))
    path = jaxridge.ridge_path(X, y, [0], cv="gcv")
    right = np.mean((X @ path.coefs[0] + path.intercepts[0] - y) ** 2)
    assert_allclose(path.train_error, right, rtol=1e-5)
