"""What the released manuals say of plots and made-up problems."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import TimeSeriesSplit
from textbook import (
    LAMS,
    LOO,
    NAMES,
    TABLE,
    THETA,
    X,
    Y,
    Z,
    design,
    draws,
    held_out,
    solve,
)

from jaxridge import (
    Ridge,
    RidgeCV,
    make_problem,
    ridge_path,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxridge.GridEdgeWarning", "ignore::jaxridge.ConvergenceWarning"
)


def test_a_path_predicts_and_has_held_out_predictions():
    path = ridge_path(X, Y, LAMS, cv="auto")
    assert path.df_se is None
    assert np.shape(path.digits) == np.shape(path.cv_digits) == (4,)
    assert min(*path.digits, *path.cv_digits) >= 6
    assert_allclose(path.predict(X), design(X) @ solve(lam=path.best_lam))
    assert_allclose(path.predict(X=X, lam=0.1), design(X) @ THETA)
    assert_allclose(path.held_out(), held_out(LOO, path.best_lam))
    path = ridge_path(X, Y, LAMS, cv=TimeSeriesSplit(3))
    assert_allclose(path.held_out(lam=0.3), held_out(TimeSeriesSplit(3).split(X), 0.3))
    path = ridge_path(X, np.c_[Y, Z], LAMS)
    assert_allclose(path.predict(X, [0.1, 2]), design(X) @ np.c_[THETA, solve(X, Z, 2)])


def test_plots_draw_on_given_axes():
    model = RidgeCV(LAMS).fit(TABLE[NAMES], TABLE[["y", "z"]])
    draws(model.plot, X=TABLE[NAMES], y=TABLE[["y", "z"]], target="z")
    draws(model.path_.plot)
    assert isinstance(Ridge(degree=2).fit(X[:, :1], Y).plot(X[:, :1], Y), Figure)
    axes = Figure().subplots(2)
    model.path_.plot(1, ax=list(axes))
    assert all(ax.has_data() for ax in axes)


def test_make_problem_has_the_spectrum_asked_for():
    problem = make_problem(n=20_000, p=3, decay=2.0, noise=0.5, random_state=0)
    covariance, coef = problem.covariance, problem.coef
    assert_allclose(problem.eigenvalues, [1, 1 / 4, 1 / 9])
    assert_allclose(np.linalg.eigvalsh(covariance), [1 / 9, 1 / 4, 1])
    assert coef @ covariance @ coef == pytest.approx(1)
    assert_allclose(np.cov(problem.X.T), covariance, atol=0.05)
    assert np.std(problem.y - problem.X @ coef) == pytest.approx(0.5, rel=0.05)
    assert problem.risk(coef=coef, intercept=2) == pytest.approx(4.25)
    assert_allclose(problem.risk([coef, 0 * coef]), [0.25, 1.25])
    plain = make_problem(5, 2, random_state=1)
    assert_allclose([*plain.eigenvalues, plain.risk(plain.coef)], [1, 0.5, 0.01])
    assert_array_equal(plain.X, make_problem(5, 2, random_state=1).X)
