"""The check from outside fails on a wrong answer, which is then solved again or warned of."""

from dataclasses import replace

import numpy as np
import pytest
from oracles import exact, relative, table

from jaxridge import AccuracyWarning, Params, Ridge, ridge_path, summarize
from jaxridge.exact.direct import refine
from jaxridge.exact.direct.spectrum import Spectrum
from jaxridge.problem import accuracy
from jaxridge.problem.factors.deflation import Deflation
from jaxridge.problem.model.options import Model
from jaxridge.problem.quadratic import pose

DIFFERENCES = np.diff(np.eye(5), axis=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": True},
        {"fit_intercept": False},
        {"penalize_intercept": True},
        {"prior": 0.5},
        {"penalty_matrix": DIFFERENCES},
    ],
)
def test_one_wrong_digit_in_any_unknown_fails_the_check(options):
    X, y = table(40, 5)
    summary = summarize(X, y)
    problem = pose(summary, Model.of(**options))
    fit = Ridge(0.1, **options).fit(X, y)
    right = np.append(fit.coef_, fit.intercept_)

    def error(values):
        return accuracy.backward_error(summary, problem, 0.1, Params(values[None, :5], values[5:]))

    assert error(right) < 1e-14
    for wrong in right * (1 + 1e-4 * np.eye(6))[right != 0]:
        assert error(wrong) > accuracy.MAX_BACKWARD_ERROR


def test_a_fit_whose_change_of_unknowns_is_broken_warns(monkeypatch):
    X, y = table(40, 5)
    X[:, 1] = X[:, 0]
    monkeypatch.setattr(Deflation, "lift", lambda self, v: 2 * self.T @ v)
    monkeypatch.setattr(refine, "MAX_STEPS", 1)  # or refinement would mend it first
    with pytest.warns(AccuracyWarning):
        assert Ridge(0.1).fit(X, y).status_ == "inaccurate"


def test_a_path_whose_decomposition_is_broken_is_solved_again_and_warns(monkeypatch):
    X, y = table(40, 5)
    theta = Spectrum.theta
    monkeypatch.setattr(Spectrum, "theta", lambda self, lams: 1.01 * theta(self, lams))
    with pytest.warns(AccuracyWarning):  # its df and its errors still rest on the decomposition
        path = ridge_path(X, y, [0.1, 1.0], cv=None)
    assert relative(path.coefs[1], exact(X, y, 1.0)[0]) < 1e-10


def test_a_wrong_factor_fails_the_check_and_warns():
    X, y = table(40, 5)
    X[:, 1] = X[:, 0]
    summary = summarize(X, y)
    assert Ridge(0.1).fit_summary(summary).status_ == "converged"
    with pytest.warns(AccuracyWarning):
        fit = Ridge(0.1).fit_summary(replace(summary, z=1.01 * summary.z))
    assert fit.status_ == "inaccurate"
    assert fit.digits_ == 0
