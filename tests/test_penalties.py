"""Penalty matrices and priors, against exact arithmetic and refits."""

import numpy as np
import pytest
from oracles import exact, relative, table
from scipy.interpolate import BSpline
from sklearn.model_selection import KFold, LeaveOneOut

from jaxridge import ridge_path


def differences(p, order):
    return np.diff(np.eye(p), order, axis=0)


def case(name):
    """X, y and the options."""
    rng = np.random.default_rng(5)
    (X, y), (wide, few) = table(14, 5), table(5, 8)
    units = 10.0 ** np.array([-8, 0, 7, 3, -2])
    x = np.arange(1, 17) / 4 - 0.125
    splines = BSpline.design_matrix(x, np.arange(-2.0, 7), 2).toarray()  # rows sum to exactly 1
    return {
        "differences": (X, y, {"penalty_matrix": differences(5, 2)}),
        "more rows": (X, y, {"penalty_matrix": rng.normal(size=(8, 5)), "prior": X[0]}),
        "dependent rows": (X, y, {"penalty_matrix": np.r_[differences(5, 1), differences(5, 2)]}),
        "units": (X * units, y, {"penalty_matrix": rng.normal(size=(3, 5)) * units}),
        "zeros": (X, y, {"penalty_matrix": np.zeros((2, 5))}),
        "wide": (wide, few, {"penalty_matrix": differences(8, 1), "prior": wide[0]}),
        "splines": (splines, np.sin(2 * x), {"penalty_matrix": differences(6, 2)}),
        "levels": (np.eye(4)[np.arange(14) % 4], y, {"penalty_matrix": differences(4, 1)}),
        "prior": (X, y, {"prior": 2.0, "standardize": True}),
        "no intercept": (X, y, {"penalty_matrix": X[:2], "prior": X[0], "fit_intercept": False}),
        "penalised intercept": (
            X, y, {"penalty_matrix": X[:2], "prior": X[0], "penalize_intercept": True},
        ),
    }[name]  # fmt: skip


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
