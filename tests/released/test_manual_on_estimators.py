"""What the released manuals say of estimators."""

import pickle

import numpy as np
import polars as pl
import pytest
from first_table import (
    COEF,
    DEFAULTS,
    GROUPS,
    INTERCEPT,
    LAMS,
    LOO,
    LOO_NAME,
    METHODS,
    MODEL_OPTIONS,
    NAMES,
    RADIUS,
    TABLE,
    WEIGHT,
    YY,
    N,
    X,
    Y,
    agree,
    squares,
)
from numpy.testing import assert_allclose, assert_array_equal
from oracles import exact, held_out
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import PolynomialFeatures

import jaxridge
from jaxridge import (
    AccuracyWarning,
    GridEdgeWarning,
    Ridge,
    RidgeCV,
    TooLargeError,
    convert_lam,
    ridge_path,
    summarize,
)

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")


def test_a_fit_has_its_documented_members():
    model = Ridge(0.1)
    assert model.fit(X=TABLE[NAMES], y=TABLE["y"], sample_weight=None) is model
    agree(model.coef_, model.intercept_, (COEF, INTERCEPT))
    assert type(model.coef_) is type(model.predict(TABLE[NAMES])) is np.ndarray
    assert_allclose(model.predict(X=TABLE[NAMES]), X @ COEF + INTERCEPT)
    assert model.score(X=TABLE[NAMES], y=Y) == pytest.approx(r2_score(Y, X @ COEF + INTERCEPT))
    assert list(model.features_) == list(model.feature_names_in_) == NAMES
    assert (model.lam_, model.status_, model.rank_) == (0.1, "converged", 3)
    assert model.n_features_in_ == 3 and model.run_ is None and model.method_ in METHODS
    assert 1 <= model.condition_ < 1e3 and model.digits_ > 10


def test_the_first_options_keep_their_defaults():
    model = DEFAULTS | {"standardize": False, "penalize_intercept": False, "penalty_factor": None}
    training = {"learning_rate": "auto", "steps": None, "tol": 1e-6}
    training |= {"batch_size": None, "random_state": None}
    own = {"radius": None, "optimizer": None}
    assert Ridge().get_params().items() >= (model | training | own).items()
    own = {"lams": None, "rule": "min", "per_target": False}
    assert RidgeCV().get_params().items() >= (model | own).items()


@pytest.mark.parametrize("option", MODEL_OPTIONS)
def test_each_model_option_gives_the_exact_fit(option):
    options = {option: MODEL_OPTIONS[option]}
    right = exact(X, Y, 0.1, WEIGHT, **options)
    for model in [Ridge(lam=0.1, **options), RidgeCV(lams=[0.1], **options)]:
        model.fit(X, Y, sample_weight=WEIGHT)
        agree(model.coef_, model.intercept_, right)
    path = ridge_path(X, Y, [0.1], sample_weight=WEIGHT, **options)
    agree(path.coefs[0], path.intercepts[0], right)


def test_polynomial_features_are_named_and_passthrough_skips_them():
    names = PolynomialFeatures(3, include_bias=False).fit(TABLE[NAMES]).get_feature_names_out()
    assert list(Ridge(degree=3).fit(TABLE[NAMES], Y).features_) == list(names)
    model = Ridge(0.1, degree=2, passthrough=1).fit(TABLE[NAMES], Y)
    assert list(model.features_) == ["a", "b", "a^2", "a b", "b^2", "c"]
    agree(model.coef_, model.intercept_, exact(np.c_[squares(X[:, :2]), X[:, 2]], Y, 0.1))


def test_polars_frames_float32_and_weights_of_zero_give_the_exact_fit():
    model = Ridge(0.1).fit(pl.DataFrame(dict(zip(NAMES, X.T))), Y, np.arange(N) >= 5)
    assert list(model.features_) == NAMES
    agree(model.coef_, model.intercept_, exact(X[5:], Y[5:], 0.1))
    single = X.astype(np.float32)
    model = Ridge(0.1).fit(single, Y)
    agree(model.coef_, model.intercept_, exact(single, Y, 0.1))


def test_each_target_takes_its_own_lam_or_radius():
    right = [exact(X, y, lam) for y, lam in zip(YY.T, [0.1, 2.0])]
    coefs, intercepts = map(np.array, zip(*right))
    for model in [Ridge([0.1, 2.0]), Ridge(radius=np.linalg.norm(coefs, axis=1))]:
        model.fit(X, YY)
        agree(model.coef_, model.intercept_, (coefs, intercepts), 1e-7)
        assert_allclose(model.lam_, [0.1, 2.0], rtol=1e-6)
        assert_allclose(model.predict(X), X @ coefs.T + intercepts, atol=1e-6)
    assert Ridge(radius=RADIUS).fit(X, Y).lam_ == pytest.approx(0.1)
    assert Ridge(radius=100 * RADIUS).fit(X, Y).lam_ == 0


def test_a_fit_in_pieces_is_the_whole_fit():
    pieces = np.array_split(np.arange(N), 3)
    right = exact(np.c_[squares(X[:, :2]), X[:, 2]], Y, 0.1, WEIGHT)
    options = {"degree": 2, "passthrough": 1}
    model = Ridge(0.1, **options)
    for rows in pieces:
        assert model.partial_fit(X[rows], Y[rows], sample_weight=WEIGHT[rows]) is model
    agree(model.coef_, model.intercept_, right)
    first, *rest = (summarize(X[i], Y[i], sample_weight=WEIGHT[i], **options) for i in pieces)
    model = Ridge(0.1, **options).fit_summary(pickle.loads(pickle.dumps(first)).merge(*rest))
    agree(model.coef_, model.intercept_, right)
    assert Ridge(radius=RADIUS).fit_summary(summarize(X, Y)).lam_ == pytest.approx(0.1)


def test_ridge_cv_chooses_the_lam_that_refits_choose(tmp_path):
    errors = held_out(X, Y, LAMS, LOO)
    model = RidgeCV(LAMS).fit(X, Y)
    assert (model.lam_, model.degree_, model.path_.cv) == (LAMS[errors.argmin()], 1, LOO_NAME)
    assert_allclose(model.path_.cv_error, errors)
    agree(model.coef_, model.intercept_, exact(X, Y, model.lam_))
    assert (model.status_, model.rank_, model.n_features_in_) == ("converged", 3, 3)
    assert model.score(X, Y) == pytest.approx(r2_score(Y, model.predict(X)))
    model.save(tmp_path / "model.json")
    loaded = jaxridge.load(tmp_path / "model.json")
    assert isinstance(loaded, Ridge)
    assert_array_equal(loaded.predict(X), model.predict(X))

    model = RidgeCV(LAMS, cv=GroupKFold(3), rule="1se").fit(X, Y, WEIGHT, groups=GROUPS)
    splits = GroupKFold(3).split(X, Y, GROUPS)
    assert_allclose(model.path_.cv_error, held_out(X, Y, LAMS, splits, WEIGHT))
    assert model.lam_ == model.path_.lam_1se
    each = [LAMS[held_out(X, y, LAMS, LOO).argmin()] for y in YY.T]
    assert list(RidgeCV(LAMS, cv="loo", per_target=True).fit(X, YY).lam_) == each
    assert RidgeCV(LAMS, degree=[1, 2]).fit(X, Y + 5 * X[:, 0] * X[:, 1]).degree_ == 2


def test_convert_lam_gives_other_packages_scales():
    assert convert_lam(2.0, "sklearn", Y) == pytest.approx(2 / N)
    assert convert_lam(value=2.0, source="mass", y=Y) == pytest.approx(2 / N)
    assert convert_lam(2.0, "sklearn", Y, sample_weight=WEIGHT) == pytest.approx(2 / WEIGHT.sum())
    for source in ["glmnet", "spark"]:
        assert convert_lam(2.0, source, Y) == pytest.approx(2 / Y.std())


def test_each_warning_and_error_has_its_class():
    with pytest.warns(GridEdgeWarning):
        RidgeCV([1e3, 1e4, 1e5]).fit(X, Y)
    with pytest.warns(AccuracyWarning):  # float64 cannot hold this answer
        model = Ridge(0, degree=12).fit(1e9 + np.arange(30.0)[:, None], np.sin(np.arange(30)))
    assert model.status_ == "inaccurate" and model.digits_ < 6
    assert issubclass(TooLargeError, MemoryError) and issubclass(TooLargeError, ValueError)
    with pytest.raises(TooLargeError):
        Ridge(degree=12).fit(np.tile(X, 40), Y)
    with pytest.raises(ValueError):
        Ridge(-1).fit(X, Y)
    with pytest.raises(ValueError):
        Ridge().fit(np.where(X == X[0, 0], np.nan, X), Y)
