"""A prior far from the data: every answer is right, or says that it is not."""

import numpy as np
import pytest
from oracles import relative
from scipy import sparse

from jaxridge import AccuracyWarning, DataWarning, Ridge, RidgeCV, ridge_path

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.DataWarning")


def line(n, unit):
    rng = np.random.default_rng(0)
    u = rng.uniform(size=(n, 2))
    return unit * u, 3 + u @ [10, -4] + rng.normal(size=n)


def in_parts(model, X, y):
    return model.partial_fit(X[:50], y[:50]).partial_fit(X[50:], y[50:])


@pytest.mark.filterwarnings("ignore::jaxridge.AccuracyWarning")
@pytest.mark.parametrize("n", [200, 40_000])
@pytest.mark.parametrize("unit", [1e2, 1e6, 1e10, 1e14])
def test_the_digits_are_those_of_the_coefficients_not_of_their_distance_from_it(n, unit):
    X, y = line(n, unit)
    right = np.linalg.lstsq(np.c_[X / unit, np.ones(n)], y)[0][:2] / unit
    lam = 1e-15 / unit * unit**2  # so small that the prior's pull is below rounding
    fit = Ridge(lam, prior=1).fit(X, y)
    assert relative(fit.coef_, right) < 1e-9
    others = [in_parts(Ridge(lam, prior=1), X, y)]
    others += [Ridge(lam, prior=1, solver="krylov").fit(sparse.csr_array(X), y)]
    others += [in_parts(Ridge(lam, prior=1, penalty_matrix=np.eye(2)), X, y)]
    path = ridge_path(X, y, [lam], prior=1)
    for coef, digits in [(path.coefs[0], path.digits[0])] + [(m.coef_, m.digits_) for m in others]:
        assert digits == 0 or relative(coef, right) < max(10 ** (1 - digits), 1e-13)
    plain = ridge_path(X, y, [lam]).cv_error[0]
    assert abs(path.cv_error[0] / plain - 1) < max(10 ** (1 - path.cv_digits[0]), 1e-12)


def test_a_prior_in_the_wrong_units_is_named():
    with pytest.warns(DataWarning, match="prior's own"), pytest.warns(AccuracyWarning):
        ridge_path(*line(200, 1e4), [1e-3], degree=4, prior=1)


def test_the_default_grid_lets_go_of_a_bad_prior():
    X, y = line(200, 1e4)
    assert RidgeCV(prior=1).fit(X, y).score(X, y) > Ridge(0).fit(X, y).score(X, y) - 1e-3


def test_a_huge_sparse_penalty_matrix_is_refused_before_it_is_filled():
    with pytest.raises(ValueError, match="A dense penalty_matrix would need"):
        Ridge(penalty_matrix=sparse.eye_array(10**6)).fit(sparse.eye_array(10, 10**6), range(10))
