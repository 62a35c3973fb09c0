"""Each step of docs/derivation.md, as a test."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import exact, quintic, relative, table
from scipy.optimize import minimize

import jaxridge
from jaxridge import Params, Ridge, compare

X, Y = table()
LAM = 0.3
COEF, INTERCEPT = exact(X, Y, LAM)
RADIUS = np.linalg.norm(COEF)


@pytest.mark.parametrize("data", ["diabetes", "prostate"])
def test_default_optimizers_reach_the_closed_form_in_raw_units(data, request):
    X, y = request.getfixturevalue(data)
    result, right = compare(X, y, 0.1), exact(X, y, 0.1)[0]
    assert list(result.runs) == ["sgd", "momentum", "adam", "lbfgs"]
    for run in result.runs.values():
        assert run.status == "converged" and run.advice is None
        assert relative(run.coef, right) <= 1e-6
        assert run.coef_error == pytest.approx(relative(run.coef, right), abs=1e-13)


@pytest.mark.parametrize("seed", range(6))
def test_the_derivation_holds_on_other_tables(seed):
    X, y = table(200, 10, seed=seed)
    X, y = X * 10.0 ** np.arange(-4, 6) + 50 * seed, y * 10.0 ** (2 * seed - 4)
    for run in compare(X, y, 0.1).runs.values():
        assert run.status == "converged" and relative(run.coef, exact(X, y, 0.1)[0]) <= 1e-6


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"standardize": True, "degree": 2},
        {"penalize_intercept": True},
        {"fit_intercept": False},
    ],
)
def test_the_gradient_vanishes_at_the_closed_form(model, x64):
    weight = np.linspace(0, 2, len(X))
    fit = Ridge(LAM, **model).fit(X, Y, weight)
    gradient = jax.grad(lambda p: jaxridge.loss(p, X, Y, LAM, sample_weight=weight, **model))
    at_zero, at_fit = (gradient(Params(k * fit.coef_, k * fit.intercept_)) for k in (0.0, 1.0))
    assert np.hypot(np.linalg.norm(at_fit.coef), at_fit.intercept) < 1e-13 * np.linalg.norm(
        at_zero.coef
    )


def test_the_loss_is_mse_plus_the_penalty(x64):
    right = np.mean((X @ COEF + 1 - Y) ** 2) + LAM * COEF @ COEF
    assert jaxridge.loss(Params(COEF, 1.0), X, Y, LAM) == pytest.approx(right, rel=1e-14)


def test_penalty_and_constraint_give_the_same_w(x64):
    fit, pure = Ridge(radius=RADIUS).fit(X, Y), jaxridge.exact.solve(X, Y, radius=RADIUS)
    assert_allclose([fit.coef_, pure.coef], [COEF, COEF], rtol=1e-11)
    assert_allclose([fit.lam_, pure.lam], LAM, rtol=1e-10)
    peer = minimize(
        lambda w: np.var(X @ w - Y),
        np.zeros(5),
        constraints={"type": "ineq", "fun": lambda w: RADIUS**2 - w @ w},
        tol=1e-14,
    )
    assert relative(peer.x, fit.coef_) < 1e-5


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("lam", [1e-3, LAM, 50.0])
def test_the_trained_multiplier_is_lam(optimizer, lam):
    coef = exact(X, Y, lam)[0]
    fit = Ridge(radius=np.linalg.norm(coef), optimizer=optimizer).fit(X, Y)
    assert fit.lam_ == pytest.approx(lam, rel=1e-4)
    assert fit.status_ == "converged" and relative(fit.coef_, coef) <= 1e-6


@pytest.mark.slow
def test_lam_is_the_price_of_the_radius(x64):
    def least_mse(square):
        fit = jaxridge.exact.solve(X, Y, radius=square**0.5)
        return ((X @ fit.coef + fit.intercept - Y) ** 2).mean()

    h = 1e-5 * RADIUS**2
    difference = (least_mse(RADIUS**2 + h) - least_mse(RADIUS**2 - h)) / (2 * h)
    assert -difference == pytest.approx(LAM, rel=1e-7)
    assert -jax.grad(least_mse)(RADIUS**2) == pytest.approx(LAM, rel=1e-9)


@pytest.mark.parametrize("optimizer", [None, "sgd", "adam"])
def test_a_slack_constraint_costs_nothing(optimizer):
    free = exact(X, Y, 0)[0]
    fit = Ridge(radius=2 * np.linalg.norm(free), optimizer=optimizer).fit(X, Y)
    assert fit.lam_ == 0 and relative(fit.coef_, free) <= 1e-6


def test_gradient_descent_follows_its_own_closed_form():
    A = np.c_[X, np.ones(len(X))]
    H = 2 * (A.T @ A / len(A) + LAM * np.diag([1, 1, 1, 1, 1, 0]))
    rate, best = 1 / np.linalg.norm(H, 2), np.r_[COEF, INTERCEPT]
    options = {"learning_rate": rate, "precondition": "none", "steps": 200, "tol": 0}
    past = compare(X, Y, LAM, optimizers="sgd", **options).runs["sgd"].history
    assert past.step.tolist() == list(range(201))
    right = [best - np.linalg.matrix_power(np.eye(6) - rate * H, k) @ best for k in past.step]
    assert_allclose(np.c_[past.coef, past.intercept], right, atol=1e-12)


def test_training_on_the_summary_equals_training_on_the_rows(x64):
    import optax

    weight, adam = np.linspace(0.5, 2, len(X)), optax.adam(0.02)
    params = Params(np.zeros(5), np.zeros(()))
    state = adam.init(params)

    @jax.jit
    def step(params, state):
        def loss(p):
            return (
                weight @ (X @ p.coef + p.intercept - Y) ** 2 / weight.sum() + LAM * p.coef @ p.coef
            )

        updates, state = adam.update(jax.grad(loss)(params), state)
        return optax.apply_updates(params, updates), state

    for _ in range(100):
        params, state = step(params, state)
    options = {"precondition": "none", "steps": 100, "tol": 0, "sample_weight": weight}
    run = compare(X, Y, LAM, optimizers={"adam": adam}, **options).runs["adam"]
    assert_allclose(
        np.r_[run.coef, run.intercept], np.r_[params.coef, params.intercept], rtol=1e-10
    )


def test_dropping_the_factor_n_breaks_the_agreement():
    trained, A = Ridge(LAM, optimizer="sgd").fit(X, Y).coef_, X - X.mean(axis=0)
    with_n, without = (np.linalg.solve(A.T @ A + k * LAM * np.eye(5), A.T @ Y) for k in (len(X), 1))
    assert relative(trained, with_n) < 1e-6 and relative(trained, without) > 0.1


def test_the_quintic_example_has_its_known_values():
    fit = Ridge(1 / 10, degree=5, penalize_intercept=True).fit(*quintic())
    assert fit.intercept_ == pytest.approx(422.879512, abs=5e-7)
    assert fit.coef_[-1] == pytest.approx(0.140159366, abs=5e-10)


def test_degree_ten_passes_through_all_ten_points():
    x, y = quintic()
    assert_allclose(Ridge(0, degree=10).fit(x, y).predict(x), y, rtol=1e-10)


@pytest.mark.parametrize("degree", [5, 10])
@pytest.mark.parametrize("lam", [0.01, 0.1, 1])
@pytest.mark.parametrize("precondition", ["none", "diagonal", "whiten"])
@pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
@pytest.mark.slow
def test_no_run_claims_more_than_it_has_on_ill_conditioned_polynomials(degree, lam, precondition):
    model = {"degree": degree, "penalize_intercept": True}
    steps = None if precondition == "whiten" else 3000
    result = compare(*quintic(), lam, precondition=precondition, steps=steps, **model)
    for run in result.runs.values():
        error = relative(run.coef, exact(*quintic(), lam, **model)[0])
        assert error <= 1e-6 if run.status == "converged" else run.advice
        assert run.status == "converged" or precondition != "whiten"
