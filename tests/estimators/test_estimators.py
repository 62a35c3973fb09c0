"""The estimators inside scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import exact, held_out, table
from sklearn import config_context, linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxridge import Ridge, RidgeCV, load
from jaxridge.cli import options
from jaxridge.problem.model.options import ALL_OPTIONS, Model, ModelKeywords

X, Y = table()
NAMES = ["age", "体重", "größe", "a b", "$x$"]


@parametrize_with_checks([Ridge(), RidgeCV(), Ridge(solver="krylov")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("weight", [None, np.arange(40) % 4])
def test_the_default_lam_is_scikit_learns(weight, tmp_path):
    right = linear_model.Ridge().fit(X, Y, weight)
    s = np.ones(40) if weight is None else weight
    whole = Ridge().fit(X, Y, weight)
    parts = Ridge().partial_fit(X[:9], Y[:9], s[:9]).partial_fit(X[9:], Y[9:], s[9:])
    for model in (whole, parts):
        assert_allclose(model.coef_, right.coef_, rtol=1e-10)
        assert model.lam is None and model.lam_ == 1 / s.sum()
    whole.save(tmp_path / "m.json")
    assert load(tmp_path / "m.json").lam == whole.lam_


def test_small_weights_do_not_raise_the_default_lam():
    assert Ridge().fit(X, Y, (np.arange(40) < 32) / 32).lam_ == 1 / 32


def test_in_a_pipeline_and_a_grid_search():
    lams = [0.001, 0.1, 10]
    search = GridSearchCV(Ridge(), {"lam": lams}, cv=5, scoring="neg_mean_squared_error").fit(X, Y)
    right = held_out(X, Y, lams, KFold(5).split(X))
    assert_allclose(-search.cv_results_["mean_test_score"], right, rtol=1e-10)
    pipeline = make_pipeline(StandardScaler(), RidgeCV()).fit(X, Y)
    coef, intercept = exact(X, Y, pipeline[-1].lam_, standardize=True)
    assert_allclose(pipeline.predict(X), X @ coef + intercept, rtol=1e-10)


@pytest.mark.parametrize("model", [Ridge(degree=2), Ridge(optimizer="adam"), RidgeCV(cv=4)])
def test_clones_and_pickles_predict_the_same(model):
    fitted = clone(model).fit(X, Y)
    for other in (pickle.loads(pickle.dumps(fitted)), clone(fitted).fit(X, Y)):
        assert (other.predict(X) == fitted.predict(X)).all()


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("kind", [Ridge, RidgeCV])
def test_feature_names_are_kept_and_checked(library, kind):
    frame = pytest.importorskip(library).DataFrame
    data = frame(dict(zip(NAMES, X.T)))
    fit = kind(degree=2).fit(data, Y)
    assert fit.feature_names_in_.tolist() == NAMES and fit.features_[6] == "age 体重"
    assert fit.score(data, Y) == pytest.approx(1 - np.var(fit.predict(data) - Y) / np.var(Y))
    with pytest.raises(ValueError, match="feature names"):
        fit.predict(data[NAMES[::-1]])


def test_a_column_may_share_its_name_with_a_frames_attribute():
    frame = pd.DataFrame(X[:, :2], columns=["schema", "b"])
    assert Ridge().fit(frame, Y).coef_.tolist() == pytest.approx(Ridge().fit(X[:, :2], Y).coef_)


def test_partial_fit_refuses_targets_in_another_order():
    targets = pd.DataFrame({"u": Y, "v": -Y})
    with pytest.raises(ValueError, match="in that order"):
        Ridge().partial_fit(X, targets).partial_fit(X, targets[["v", "u"]])


@pytest.mark.slow
@parametrize_with_checks([Ridge(missing="impute"), RidgeCV(missing="impute", unseen="ignore")])
def test_scikit_learns_checks_with_gaps_allowed(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")
def test_groups_are_routed_to_a_splitter_that_reads_them():
    groups, lams = np.arange(40) % 8, [0.01, 1]
    how = {"cv": GroupKFold(2), "params": {"groups": groups}, "error_score": "raise"}
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(RidgeCV(lams, cv=GroupKFold(3)))
        found = cross_validate(pipeline, X, Y, return_estimator=True, return_indices=True, **how)
        assert len(cross_validate(RidgeCV(lams), X, Y, **how)["test_score"]) == 2
    for fitted, rows in zip(found["estimator"], found["indices"]["train"]):
        right = held_out(X[rows], Y[rows], lams, GroupKFold(3).split(X[rows], groups=groups[rows]))
        assert_allclose(fitted[-1].path_.cv_error, right, rtol=1e-10)


def test_every_list_of_the_model_options_is_the_same():
    flags = {*vars(options.ModelFlags()), "categorical", "passthrough"}  # the columns set those
    flags.remove("standardize_numeric")  # a value of standardize
    assert set(ALL_OPTIONS) == set(ModelKeywords.__annotations__) == flags
    for estimator in (Ridge(), RidgeCV()):
        defaults = {name: estimator.get_params()[name] for name in ALL_OPTIONS}
        assert defaults == {name: getattr(Model, name) for name in ALL_OPTIONS}
