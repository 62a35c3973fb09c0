"""The test error along the path, against the errors of its own predictions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import table
from samples import houses, words

from jaxridge import ridge_path

LAMS = [1.0, 1e-3, 30.0]


@pytest.mark.parametrize(
    "options",
    [{}, {"degree": [1, 2], "standardize": True}, {"prior": 0.5, "penalize_intercept": True}],
)
@pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")
def test_on_a_table_with_categories_gaps_weights_and_two_targets(options):
    X, y = houses(90, gaps=0.1)
    Y = np.c_[y, np.log(y)]
    weight = np.arange(30) % 3
    test = X[60:], Y[60:], weight
    path = ridge_path(X[:60], Y[:60], LAMS, test=test, missing="impute", **options)
    squares = np.array([(path.predict(X[60:], lam) - Y[60:]) ** 2 for lam in LAMS])
    assert_allclose(path.test_error, squares.mean(axis=2) @ weight / weight.sum(), rtol=1e-10)
    assert_allclose(path.to_frame()["test_error"], path.test_error)


def test_with_the_krylov_solver():
    X, y = words(120, 40)
    path = ridge_path(X[:90], y[:90], LAMS, cv=None, solver="krylov", test=(X[90:], y[90:]))
    residuals = X[90:] @ path.coefs.T + path.intercepts - y[90:, None]
    assert_allclose(path.test_error, (residuals**2).mean(axis=0), rtol=1e-10)


def test_in_the_shell(cli):
    X, y = houses(90)
    X.join(y)[:60].to_csv("train.csv", index=False)
    X.join(y)[60:].to_csv("test.csv", index=False)
    found = cli("path", "train.csv", "--target", "price", "--test", "test.csv", "--json").json
    right = ridge_path(X[:60], y[:60], found["lams"], cv=None, test=(X[60:], y[60:]))
    assert_allclose(found["test_error"], right.test_error, rtol=1e-9)


@pytest.mark.filterwarnings(
    "ignore::jaxridge.ConvergenceWarning", "ignore::jaxridge.GridEdgeWarning"
)
@pytest.mark.parametrize("precondition", ["auto", "none"])
def test_a_trained_path_predicts_and_is_scored_from_its_own_coefficients(precondition):
    (X, y), (X_test, y_test) = table(), table(seed=1)
    options = {"optimizer": "sgd", "learning_rate": 0.01, "steps": 5, "precondition": precondition}
    path = ridge_path(X, y, [0.01, 0.1], test=(X_test, y_test), **options)
    for rows, targets, error in [(X, y, path.train_error), (X_test, y_test, path.test_error)]:
        own = path.coefs @ rows.T + path.intercepts[:, None]
        assert_allclose(path.predict(rows, 0.1), own[1])
        assert_allclose(error, ((own - targets) ** 2).mean(axis=1))
    assert_allclose(path.radius, np.linalg.norm(path.coefs, axis=1))
    assert "cv_error (exact)" in repr(path)
    with pytest.raises(ValueError, match="only at its own lams"):
        path.predict(X, 0.05)
