"""Penalty matrices and priors, against exact arithmetic and refits."""

import numpy as np
import pytest
from oracles import exact, relative
from samples import case
from sklearn.model_selection import KFold, LeaveOneOut

from jaxridge import Ridge, compare, descent, ridge_path

CASES = [
    *("differences", "more rows", "dependent rows", "units", "zeros", "wide", "splines", "levels"),
    *("prior", "no intercept", "penalised intercept"),
]


@pytest.mark.parametrize("name", CASES)
def test_a_path_agrees_with_exact_arithmetic(name):
    X, y, options = case(name)
    path = ridge_path(X, y, [0, 1e-3, 10], cv=None, **options)
    for lam, coef, intercept in zip(path.lams, path.coefs, path.intercepts):
        right = exact(X, y, lam, **options)
        assert relative(coef, right[0]) < 1e-11
        assert intercept == pytest.approx(right[1], rel=1e-10, abs=1e-11)


@pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")
@pytest.mark.parametrize(("cv", "splitter"), [("loo", LeaveOneOut()), (3, KFold(3))])
@pytest.mark.parametrize("name", ["more rows", "wide", "splines", "penalised intercept"])
def test_cross_validation_is_refitting(name, cv, splitter):
    X, y, options = case(name)
    weight, total = 1.0 + np.arange(len(X)) % 3, 0.0
    for train, test in splitter.split(X):
        coef, intercept = exact(X[train], y[train], 0.25, weight[train], **options)
        total += weight[test] @ (X[test] @ coef + intercept - y[test]) ** 2
    path = ridge_path(X, y, [0.25], cv=cv, sample_weight=weight, **options)
    assert path.cv_error[0] == pytest.approx(total / weight.sum(), rel=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_a_fit_and_its_radius_agree_with_exact_arithmetic(name):
    X, y, options = case(name)
    coef, intercept = exact(X, y, 0.25, **options)
    model = Ridge(0.25, **options).fit(X, y)
    assert relative(np.r_[model.coef_, model.intercept_], np.r_[coef, intercept]) < 1e-12
    L = options.get("penalty_matrix", np.diag(X.std(axis=0)))
    inside = np.r_[L @ (coef - options.get("prior", 0)), intercept * model.penalize_intercept]
    if radius := np.linalg.norm(inside):
        assert Ridge(radius=radius, **options).fit(X, y).lam_ == pytest.approx(0.25, rel=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["more rows", "wide", "splines", "penalised intercept"])
def test_training_reaches_exact_arithmetic(name):
    X, y, options = case(name)
    # Neither the rows nor the penalty see a constant here, and only whitening leaves it out.
    kind = "whiten" if name == "splines" else "diagonal"
    model = Ridge(0.25, optimizer="momentum", precondition=kind, **options).fit(X, y)
    assert model.status_ == "converged"
    assert relative(model.coef_, exact(X, y, 0.25, **options)[0]) < 1e-6


@pytest.mark.slow
def test_every_kind_of_training_takes_a_general_penalty(x64):
    X, y, options = case("more rows")
    coef = exact(X, y, 0.25, **options)[0]
    radius = np.linalg.norm(options["penalty_matrix"] @ (coef - options["prior"]))
    bounded = Ridge(radius=radius, optimizer="momentum", **options).fit(X, y)
    assert bounded.lam_ == pytest.approx(0.25, rel=1e-4) and relative(bounded.coef_, coef) < 1e-6
    assert relative(descent.train(X, y, 0.25, "momentum", **options).coef, coef) < 1e-6
    path = ridge_path(X, y, [0.25], cv=None, optimizer="sgd", precondition="whiten", **options)
    assert relative(path.coefs[0], coef) < 1e-6
    batches = compare(X, y, 0.25, optimizers="sgd", batch_size=7, steps=20_000, **options)
    assert relative(batches.runs["sgd"].coef, coef) < 1e-2
