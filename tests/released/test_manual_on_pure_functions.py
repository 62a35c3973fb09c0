"""What the released manuals say of the pure functions."""

import jax
import numpy as np
import pytest
from first_table import (
    COEF,
    DEFAULTS,
    INTERCEPT,
    LAMS,
    LOO,
    METHODS,
    RADIUS,
    TOGETHER,
    WEIGHT,
    X,
    Y,
    agree,
    descend,
    objective,
)
from numpy.testing import assert_allclose
from oracles import exact, held_out, relative
from sklearn.model_selection import KFold

import jaxridge
from jaxridge import (
    Params,
    compare,
    descent,
)

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")


@slow
def test_the_loss_is_the_objective_and_is_flat_at_the_optimum(x64):
    params = Params(coef=COEF, intercept=INTERCEPT)
    for given in [
        params,
        (params.coef, params.intercept),
        compare(X, Y, 0.1, optimizers="sgd").exact,
    ]:
        assert jaxridge.loss(given, X, Y, 0.1) == pytest.approx(objective(COEF, INTERCEPT))
    found = jaxridge.loss(params=params, X=X, y=Y, lam=2.0, sample_weight=WEIGHT, standardize=False)
    assert found == pytest.approx(objective(COEF, INTERCEPT, 2.0, WEIGHT))
    slope = jax.jit(jax.grad(lambda params: jaxridge.loss(params, X, Y, 0.1)))(params)
    assert np.abs(np.append(slope.coef, slope.intercept)).max() < 1e-10
    twice = jaxridge.loss(Params(np.array([COEF] * 2), np.full(2, INTERCEPT)), X, np.c_[Y, Y], 0.1)
    assert twice == pytest.approx(2 * objective(COEF, INTERCEPT))


@slow
def test_solve_is_exact_under_jit_vmap_and_grad(x64):
    solve = jaxridge.exact.solve
    fit = jax.jit(lambda X, y: solve(X, y, 0.1, sample_weight=WEIGHT, **TOGETHER, **DEFAULTS))(X, Y)
    agree(fit.coef, fit.intercept, exact(X, Y, 0.1, WEIGHT, **TOGETHER))
    assert fit.status == "converged" and fit.method in METHODS
    assert fit.lam == 0.1 and fit.rank == 4 and fit.condition >= 1 and fit.digits > 10
    assert jax.jit(lambda r: solve(X, Y, radius=r).lam)(RADIUS) == pytest.approx(0.1)
    coefs = jax.jit(jax.vmap(lambda lam: solve(X, Y, lam=lam).coef))(np.array(LAMS))
    assert_allclose(coefs, [exact(X, Y, lam)[0] for lam in LAMS])
    slope = jax.jit(jax.grad(lambda lam: solve(X, Y, lam).coef.sum()))(0.1)
    penalised = np.cov(X.T, bias=True) + 0.1 * np.eye(3)
    assert slope == pytest.approx(-np.linalg.solve(penalised, COEF).sum())


@slow
def test_solve_keeps_the_dtype_and_marks_a_bad_traced_value(x64):
    rows = X.astype(np.float32), Y.astype(np.float32)
    solve = jax.jit(lambda lam: jaxridge.exact.solve(*rows, lam))
    good, bad = solve(0.1), solve(-1.0)
    assert good.coef.dtype == np.float32 and relative(good.coef, COEF) < 1e-4
    assert bad.status == "invalid_input" and np.isnan(bad.coef).all()


@slow
def test_cv_error_and_its_slope_are_those_of_refits(x64):
    cv_error = jaxridge.exact.cv_error
    error, slope = jax.jit(jax.value_and_grad(lambda lam: cv_error(X, Y, lam)))(0.1)
    below, at, above = held_out(X, Y, [0.1 - 1e-5, 0.1, 0.1 + 1e-5], LOO)
    assert error == pytest.approx(at) and slope == pytest.approx((above - below) / 2e-5, rel=1e-5)
    error = jax.jit(lambda lam: cv_error(X, Y, lam, cv=3, sample_weight=WEIGHT, **DEFAULTS))(0.1)
    assert error == pytest.approx(held_out(X, Y, [0.1], KFold(3).split(X), WEIGHT)[0])


@slow
def test_train_reaches_the_closed_form_and_has_a_derivative(x64):
    fit = descent.train(X, Y, lam=0.1, optimizer="sgd", sample_weight=WEIGHT, tol=1e-8, **DEFAULTS)
    right = exact(X, Y, 0.1, WEIGHT)
    agree(fit.coef, fit.intercept, right, 1e-6)
    assert fit.status == "converged" and fit.advice is None
    assert fit.steps > 0 and fit.learning_rate > 0
    assert fit.loss == pytest.approx(objective(*right, weight=WEIGHT))
    assert fit.history.loss[0] > fit.loss

    def trained(rate):
        options = {"precondition": "none", "steps": 14, "tol": 0}
        return descent.train(X, Y, 0.1, "sgd", learning_rate=rate, **options).coef.sum()

    below, at, above = (descend(0.1, 0.002 + h, 14)[0].sum() for h in [-1e-7, 0, 1e-7])
    value, slope = jax.jit(jax.value_and_grad(trained))(0.002)
    assert value == pytest.approx(at) and slope == pytest.approx((above - below) / 2e-7, rel=1e-5)


@slow
def test_steps_by_hand_are_gradient_descent(x64):
    training = descent.init(X, Y, 0.1, "sgd", precondition="none", learning_rate=0.002)
    for _ in range(3):
        training = descent.step(training)
    assert training.status == "running" and training.steps == 3
    agree(training.coef, training.intercept, descend(0.1, 0.002, 3))
    assert training.loss == pytest.approx(objective(*descend(0.1, 0.002, 3)))
    training = descent.init(X, Y, 0.1, "sgd", steps=2000)
    while training.status == "running":
        training = descent.step(training)
    assert training.status == "converged" and relative(training.coef, COEF) <= 1e-6
