"""What the released manuals say of the pure functions' options, paths and streams."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from textbook import (
    LAMS,
    LOO,
    MATRIX,
    PRIOR,
    RATE,
    START,
    TEST,
    TEXTBOOK,
    THETA,
    WEIGHT,
    N,
    X,
    Y,
    Z,
    agree,
    descend,
    design,
    every_run,
    held_out,
    loss_gap,
    mse,
    solve,
    uncertainty,
)

import jaxridge
from jaxridge import (
    Params,
    Population,
    descent,
    exact,
)

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxridge.GridEdgeWarning", "ignore::jaxridge.ConvergenceWarning"
)
PROGRESS = np.arange(TEXTBOOK["steps"]) / TEXTBOOK["steps"]
SHAPES = {
    "constant": np.ones_like(PROGRESS),
    "linear": 1 - PROGRESS,
    "cosine": (1 + np.cos(np.pi * PROGRESS)) / 2,
    "wsd": np.minimum(1, 5 * (1 - PROGRESS)),
}
EIGENVALUES = np.array([1.0, 0.5, 0.1])
TRUTH = np.array([1.0, -2.0, 0.5])
NOISE = 0.3


def risk(coef):
    return (coef - TRUTH) ** 2 @ EIGENVALUES + NOISE**2


def risks_of_sgd(steps, batch_size, rate=RATE):
    """The expected risk at each step, by the fourth moments of Gaussian rows."""
    squares = TRUTH**2  # of the error along each axis
    risks = []
    for _ in range(steps + 1):
        risks.append(squares @ EIGENVALUES + NOISE**2)
        scatter = 4 * rate**2 * EIGENVALUES * (EIGENVALUES * squares + risks[-1]) / batch_size
        squares = (1 - 2 * rate * EIGENVALUES) ** 2 * squares + scatter
    return np.array(risks)


@slow
def test_solve_takes_a_penalty_matrix_and_a_prior():
    options = {"penalty_matrix": MATRIX, "prior": PRIOR}
    right = solve(L=MATRIX, prior=PRIOR)
    with jax.enable_x64(True):
        solution = jax.jit(lambda lam: exact.solve(X, Y, lam, solver="direct", **options))(0.1)
        agree(solution.coef, solution.intercept, right)
        value = jax.jit(lambda fit: jaxridge.loss(fit, X, Y, 0.1, **options))((right[1:], right[0]))
        assert value == pytest.approx(
            mse(right) + 0.1 * np.sum((MATRIX @ (right[1:] - PRIOR)) ** 2)
        )


@slow
def test_train_takes_a_start_and_an_average():
    options = {"learning_rate": RATE, "coef_init": START, "average": 5, **TEXTBOOK}
    with jax.enable_x64(True):
        trained = jax.jit(lambda lam: descent.train(X, Y, lam, "sgd", **options))(0.1)
        agree(trained.coef, trained.intercept, descend(np.r_[0, START])[5:].mean(axis=0))


@slow
def test_a_pure_forecast_is_the_mean_over_every_run():
    def last_gap(rate):
        options = {"steps": 2, "batch_size": 1, "precondition": "none"}
        expected = descent.forecast(
            X, Y, 0.1, learning_rate=optax.constant_schedule(rate), **options
        )
        return expected.bias[-1], expected

    with jax.enable_x64(True):
        slope, expected = jax.device_get(jax.jit(jax.grad(last_gap, has_aux=True))(RATE))
    assert_allclose(expected.loss_gap, [loss_gap(every_run(steps)).mean() for steps in range(3)])
    assert_allclose(expected.bias, loss_gap(descend(steps=2)))
    assert_allclose(expected.bias + expected.variance, expected.loss_gap)
    agree(expected.coef, expected.intercept, descend(steps=2)[-1])
    low, high = (loss_gap(descend(rate=RATE + h, steps=2)[-1]) for h in [-1e-6, 1e-6])
    assert slope == pytest.approx((high - low) / 2e-6)


@slow
def test_a_plain_optax_loop_on_the_loss_is_gradient_descent(x64):
    optimizer = optax.sgd(RATE, momentum=0.5)

    @jax.jit
    def step(params, state):
        updates, state = optimizer.update(jax.grad(jaxridge.loss)(params, X, Y, 0.1), state)
        return optax.apply_updates(params, updates), state

    params = Params(np.zeros(3), 0.0)
    state = optimizer.init(params)
    for _ in range(12):
        params, state = step(params, state)
    agree(params.coef, params.intercept, descend(momentum=0.5)[-1])


@slow
@pytest.mark.parametrize("method", ["auto", "gram", "qr"])
def test_each_method_solves_and_predicts(x64, method):
    @jax.jit
    def fit(lam):
        found = exact.solve(X, Y, lam, method=method, solver="direct")
        return found, found.predict(TEST[0]), found.status == "converged"

    found, predictions, converged = fit(0.1)
    agree(found.coef, found.intercept, THETA)
    assert_allclose(predictions, design(TEST[0]) @ THETA)
    assert converged and found.digits > 10
    assert found.method == ("gram" if method == "auto" else method)


@slow
def test_a_singular_problem_is_solved_by_qr_and_flagged_by_gram(x64):
    copied = np.c_[X, X[:, 0]]
    right = np.r_[solve(lam=0.0), solve(lam=0.0)[1]] / [1, 2, 1, 1, 2]
    found = jax.jit(lambda X: exact.solve(X, Y, 0.0, method="qr"))(copied)
    agree(found.coef, found.intercept, right)
    assert jax.jit(lambda X: exact.solve(X, Y, 0.0, method="gram").status)(copied) == "inaccurate"


@slow
def test_narrow_rows_are_solved_in_float32():
    rows = jnp.asarray(X, jnp.bfloat16)
    found = jax.jit(lambda X: exact.solve(X, Y.astype(np.float32), 0.1, method="gram"))(rows)
    assert found.coef.dtype == np.float32
    agree(found.coef, found.intercept, solve(np.asarray(rows, float)), 1e-4)


@slow
def test_a_fit_has_a_derivative_in_its_rows(x64):
    def error(rows):
        return jnp.mean((exact.solve(rows, Y, 0.1, method="gram").predict(TEST[0]) - TEST[1]) ** 2)

    direction = np.cos(X)
    low, high = (mse(solve(X + h * direction), *TEST) for h in [-1e-6, 1e-6])
    slope = np.sum(jax.jit(jax.grad(error))(X) * direction)
    assert slope == pytest.approx((high - low) / 2e-6, rel=1e-6)


@slow
@pytest.mark.parametrize("options", [{}, {"method": "gram"}, {"method": "qr"}])
def test_a_pure_path_has_every_fit_and_its_leave_one_out_error(x64, options):
    path = jax.jit(lambda lams: exact.path(X, Y, lams=lams, **options))(np.array(LAMS))
    thetas = np.array([solve(lam=lam) for lam in LAMS])
    assert_allclose(path.lams, LAMS)
    assert_allclose(np.c_[path.intercepts, path.coefs], thetas)
    assert_allclose(path.predict(X), thetas @ design(X).T)
    assert_allclose(path.df, [uncertainty(lam=lam)[0] for lam in LAMS])
    assert_allclose(path.cv_error, [np.mean((held_out(LOO, lam) - Y) ** 2) for lam in LAMS])
    assert np.all(path.status == "converged") and np.min(path.digits) > 10
    assert np.all(path.method == options.get("method", "gram"))


@slow
@pytest.mark.parametrize("method", ["qr", "gram"])
def test_statistics_stream_and_merge(x64, method):
    empty = exact.Statistics.empty(n_inputs=3, dtype=jnp.float64, method=method)

    def add(statistics, batch):
        return statistics.update(*batch), None

    @jax.jit
    def fit(weight):
        batches = X[:40].reshape(4, 10, 3), Y[:40].reshape(4, 10), weight[:40].reshape(4, 10)
        first, _ = jax.lax.scan(add, empty, batches)
        whole = first.merge(other=empty.update(X=X[40:], y=Y[40:], sample_weight=weight[40:]))
        return whole.solve(lam=0.1, penalty_matrix=MATRIX, prior=PRIOR)

    padded = WEIGHT * (np.arange(N) < N - 3)
    found = fit(padded)
    agree(found.coef, found.intercept, solve(L=MATRIX, prior=PRIOR, weight=padded))
    assert found.status == "converged"


@slow
def test_statistics_of_several_targets_have_a_path_with_gcv():
    @jax.jit
    def fit(X, y):
        statistics = exact.Statistics.empty(3, n_targets=2).update(X, y)
        return statistics.path(lams=jnp.array(LAMS), standardize=True)

    path = fit(X, np.c_[Y, Z])
    assert path.coefs.dtype == np.float32
    L = np.diag(X.std(axis=0))
    for i, lam in enumerate(LAMS):
        thetas = [solve(X, y, lam, L=L) for y in [Y, Z]]
        assert_allclose(np.c_[path.intercepts[i], path.coefs[i]], thetas, atol=1e-4)
        error = (mse(thetas[0]) + mse(thetas[1], X, Z)) / 2
        df = uncertainty(lam=lam, L=L)[0]
        assert path.cv_error[i] == pytest.approx(error / (1 - df / N) ** 2, rel=1e-4)


@slow
def test_a_trained_fit_takes_a_schedule_and_predicts(x64):
    options = {"learning_rate": RATE, "schedule": "cosine", **TEXTBOOK}
    predict = jax.jit(lambda lam: descent.train(X, Y, lam, "sgd", **options).predict(TEST[0]))
    assert_allclose(predict(0.1), design(TEST[0]) @ descend(rate=RATE * SHAPES["cosine"])[-1])
    training = descent.step(descent.init(X, Y, 0.1, "sgd", **options))
    assert_allclose(training.predict(TEST[0]), design(TEST[0]) @ descend()[1])


@slow
def test_a_pure_forecast_has_a_derivative_in_the_population(x64):
    def last_risk(noise):
        fresh = Population(EIGENVALUES, TRUTH, noise)
        return descent.forecast(fresh, steps=12, batch_size=4, learning_rate=RATE).test_error[-1]

    both = jax.jit(jax.value_and_grad(last_risk))
    value, slope = both(NOISE)
    assert value == pytest.approx(risks_of_sgd(12, 4)[-1])
    # The risk is linear in the noise's variance.
    assert slope == pytest.approx(2 * (value - both(0.0)[0]) / NOISE)
