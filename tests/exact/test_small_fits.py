"""Small fits, refined fits and merged folds are as exact as they claim."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import exact, held_out, relative, table
from sklearn.model_selection import KFold

from jaxridge import Ridge, ridge_path

MODELS = [{}, {"standardize": True}, {"penalize_intercept": True}, {"fit_intercept": False}]


@settings(max_examples=60)
@given(
    st.integers(0, 10**6), st.sampled_from([0, 1e-3, 9]), st.sampled_from([*MODELS, {"prior": 2.0}])
)
def test_a_small_fit_has_the_thirteen_digits_that_it_claims(seed, lam, model):
    X, y = table(30, 4, seed=seed)
    fit = Ridge(lam, **model).fit(X, y)
    assert relative(fit.coef_, exact(X, y, lam, **model)[0]) <= 10 ** (0.5 - fit.digits_)
    assert fit.digits_ >= 13


@pytest.mark.parametrize("model", MODELS[1:])
@pytest.mark.parametrize(("repeats", "digits"), [(200, 12), (3000, 10.5)])
def test_refinement_in_either_precision_gives_the_digits_that_it_claims(model, repeats, digits):
    X = np.random.default_rng(0).uniform(0, 2, (40, 2))
    y = np.sin(2 * X).prod(axis=1)
    fit = Ridge(1e-6, degree=5, **model).fit(np.tile(X, (repeats, 1)), np.tile(y, repeats))
    assert fit.method_ == "refined" and fit.digits_ >= digits
    right = np.r_[exact(X, y, 1e-6, degree=5, **model)]
    assert relative(np.r_[fit.coef_, fit.intercept_], right) < 10**-digits


@pytest.mark.parametrize("k", [6, 23])
def test_many_folds_merged_by_halves_equal_refits(k):
    (X, y), weight = table(70, 4), np.random.default_rng(0).lognormal(size=70)
    found = ridge_path(X, y, [0, 0.3], cv=k, sample_weight=weight).cv_error
    assert_allclose(found, held_out(X, y, [0, 0.3], KFold(k).split(X), weight), rtol=1e-10)
