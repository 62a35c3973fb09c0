"""The pure functions under jit, vmap and grad."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import exact as right
from oracles import held_out, refit, relative, table, with_spectrum
from samples import case
from sklearn.model_selection import KFold, LeaveOneOut

from jaxridge import descent, exact, loss

DATA = {
    "tall": table(12, 3),
    "wide": table(5, 8),
    "repeated singular values": (with_spectrum([2, 2, 2], 12)[0], table(12)[1]),
}


def check_gradient(function, oracle, *arguments):
    """Autodiff of ours, against central differences of an independent function."""
    value, gradients = jax.jit(jax.value_and_grad(function, range(len(arguments))))(*arguments)
    assert value == pytest.approx(oracle(*arguments), rel=1e-9)
    for i, gradient in enumerate(gradients):
        way = np.random.default_rng(i).normal(size=np.shape(gradient))
        up, down = (
            oracle(*arguments[:i], arguments[i] + h * way, *arguments[i + 1 :])
            for h in (1e-6, -1e-6)
        )
        assert np.sum(gradient * way) == pytest.approx((up - down) / 2e-6, rel=1e-5)


@pytest.mark.parametrize("name", DATA)
def test_the_gradient_of_solve(name, x64):
    def ours(X, y, lam):
        fit = exact.solve(X, y, lam)
        return jnp.sin(fit.coef).sum() + fit.intercept

    def oracle(X, y, lam):
        coef, intercept = refit(X, y, lam)
        return np.sin(coef).sum() + intercept[0]

    check_gradient(ours, oracle, *DATA[name], 0.3)


@pytest.mark.parametrize(("cv", "splitter"), [("loo", LeaveOneOut()), (3, KFold(3))])
@pytest.mark.parametrize("name", DATA)
@pytest.mark.slow
def test_the_gradient_of_the_cross_validation_error(name, cv, splitter, x64):
    check_gradient(
        lambda X, y, lam: exact.cv_error(X, y, lam, cv=cv),
        lambda X, y, lam: held_out(X, y, [lam], splitter.split(X))[0],
        *DATA[name],
        0.3,
    )


@pytest.mark.slow
def test_the_gradient_of_the_multiplier(x64):
    X, y = table()

    def radius(lam):
        return np.linalg.norm(refit(X, y, lam)[0])

    lam, slope = jax.value_and_grad(lambda r: exact.solve(X, y, radius=r).lam)(radius(0.5))
    assert lam == pytest.approx(0.5, rel=1e-10)
    assert slope == pytest.approx(2e-6 / (radius(0.5 + 1e-6) - radius(0.5 - 1e-6)), rel=1e-6)


@pytest.mark.parametrize("name", ["sgd", "adam"])
@pytest.mark.slow
def test_the_gradient_of_training_in_its_learning_rate(name, x64):
    def final(rate):
        return descent.train(*table(), 0.1, name, steps=25, learning_rate=rate).loss

    difference = (final(0.05 + 1e-7) - final(0.05 - 1e-7)) / 2e-7
    assert jax.grad(final)(0.05) == pytest.approx(float(difference), rel=1e-5)


@pytest.mark.parametrize("name", ["sgd", "adam", "lbfgs"])
@pytest.mark.slow
def test_training_under_jit_and_vmap(name, x64):
    (X, y), lams = table(), np.array([0.01, 1.0])
    runs = jax.jit(jax.vmap(lambda lam: descent.train(X, y, lam, name, steps=2000)))(lams)
    assert (runs.status == "converged").all()
    for coef, lam in zip(runs.coef, lams):
        assert relative(coef, right(X, y, lam)[0]) < 1e-6


def test_init_and_step_are_the_loop(x64):
    options = {"learning_rate": 0.1, "steps": 12}
    training = descent.init(*table(), 0.1, "adam", **options)
    while training.status == "running":
        training = descent.step(training)
    assert training.steps == 12
    assert_allclose(training.coef, descent.train(*table(), 0.1, "adam", **options).coef, rtol=1e-12)


@pytest.mark.parametrize("shape", [(30, 4), (4, 9)])
@pytest.mark.slow
def test_singular_problems_get_the_least_norm(shape, x64):
    X, y = table(*shape)
    X = np.c_[X, 4 * X[:, 0]]
    assert relative(exact.solve(X, y, 0.0).coef, right(X, y, 0)[0]) < 1e-11


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_dtype_is_the_inputs_under_strict_promotion(dtype, x64):
    X, y = (jnp.asarray(a, dtype) for a in table())
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        fit, trained = exact.solve(X, y, 0.1), descent.train(X, y, 0.1, "sgd", steps=500)
        values = [fit.coef, trained.coef, loss(fit, X, y, 0.1), exact.cv_error(X, y, 0.1)]
    assert {value.dtype for value in values} == {np.dtype(dtype)}
    assert relative(trained.coef, fit.coef) < 1e-4


@pytest.mark.parametrize("solver", [exact.solve, lambda *a: descent.train(*a, "sgd", steps=5)])
def test_bad_values_under_jit_give_nan_and_a_status(solver):
    X, y = table()
    for fit in [jax.jit(solver)(X, y, -1.0), jax.jit(solver)(X, np.r_[y[1:], np.nan], 1.0)]:
        assert fit.status == "invalid_input" and np.isnan(fit.coef).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        lambda *a: exact.solve(*a, method="gram").coef,
        lambda *a: exact.solve(*a).coef,
        lambda X, y, lam: exact.path(X, y, lam[None], method="gram").coefs,
        exact.cv_error,
        lambda *a: descent.train(*a, "sgd", steps=5, tol=0).coef,
    ],
    ids=["gram", "auto", "path", "cv_error", "train"],
)
def test_bad_values_under_jit_give_derivatives_of_nan_and_not_of_zero(function):
    X, y = table()
    slopes = jax.jit(jax.grad(lambda *a: function(*a).sum(), argnums=(0, 2)))
    for given in [(X, y, -1e-3), (X, y, -1e3), (np.r_[X[1:], X[:1] * np.nan], y, 1.0)]:
        assert all(np.isnan(slope).any() for slope in slopes(*given))
    assert all(np.isfinite(slope).all() for slope in slopes(X, y, 1.0))


@pytest.mark.parametrize(
    "function",
    [
        lambda X, y: exact.solve(X, y, 0.1).coef,
        lambda X, y: exact.cv_error(X, y, 0.1),
        lambda X, y: descent.train(X, y, 0.1, "lbfgs", steps=5).coef,
        jax.grad(lambda X, y: loss((X[0], 0.0), X, y, 0.1)),
    ],
)
def test_every_product_asks_for_full_precision(function):
    program = str(jax.make_jaxpr(function)(*table()))
    assert program.count("precision=(Precision.HIGHEST") == program.count("dot_general[") > 0


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("sgd", (30, 1), {}),  # converges in one step
        ("sgd", (30, 3), {"precondition": "whiten"}),
        ("momentum", (30, 3), {}),
        ("sgd", (4, 9), {}),
        ("adam", (30, 3), {"learning_rate": 0.1, "precondition": "whiten"}),
    ],
)
@pytest.mark.slow
def test_the_gradient_of_training_follows_the_preconditioner(name, shape, options, x64):
    (X, y), tilt = table(*shape), np.random.default_rng(1).normal(size=shape)

    def final(t):
        return descent.train(X + t * tilt, y + t * y**2, 0.1 + t, name, steps=4, **options).coef[0]

    difference = (final(1e-7) - final(-1e-7)) / 2e-7
    assert jax.grad(final)(0.0) == pytest.approx(float(difference), rel=1e-5)


@pytest.mark.slow
def test_rounding_does_not_choose_the_whitened_coordinates(x64):
    X, y = table(30, 3)
    options = {"steps": 4, "learning_rate": 0.1, "precondition": "whiten"}
    runs = [descent.train(X, y, 0.1 + k * 1e-12, "adam", **options).coef for k in range(30)]
    assert np.ptp(np.array(runs), axis=0).max() < 1e-8


@pytest.mark.slow
def test_one_degree_in_both_precisions():
    single = exact.solve(*table(30, 2), 0.1, degree=2).coef
    with jax.enable_x64(True):
        assert relative(single, np.asarray(exact.solve(*table(30, 2), 0.1, degree=2).coef)) < 1e-3


def normal_equations(X, y, lam, weight, factor, prior=0.0, L=None, standardize=False):
    """Coefficients and intercept, smooth through weights and factors of 0, and below."""
    q = weight / weight.sum()
    centred = X - q @ X
    G = np.diag(factor * (q @ centred**2 if standardize else 1)) if L is None else L.T @ L
    H = centred.T @ (q[:, None] * centred) + lam * G
    coef = np.linalg.solve(H, centred.T @ (q * y) + lam * G @ (prior + 0 * factor))
    return coef, q @ y - q @ X @ coef


def with_a_zero(size):
    return np.where(np.arange(size) == 1, 0, 1 + np.arange(size) / 4)


@pytest.mark.parametrize("name", ["tall", pytest.param("wide", marks=pytest.mark.slow)])
def test_the_gradient_of_solve_at_a_factor_and_a_weight_of_zero(name, x64):
    X, y = DATA[name]

    def ours(s, f, w0):
        fit = exact.solve(X, y, 0.3, sample_weight=s, penalty_factor=f, prior=w0, standardize=True)
        return jnp.sin(fit.coef).sum() + fit.intercept

    def oracle(s, f, w0):
        coef, intercept = normal_equations(X, y, 0.3, s, f, w0, standardize=True)
        return np.sin(coef).sum() + intercept

    check_gradient(ours, oracle, with_a_zero(len(X)), with_a_zero(X.shape[1]), X[0])


@pytest.mark.parametrize(
    ("name", "cv"),
    [("tall", "loo"), ("wide", 3)],
)
@pytest.mark.slow
def test_the_gradient_of_the_cross_validation_error_in_weights_and_factors(name, cv, x64):
    X, y = DATA[name]

    def oracle(s, f):
        total = 0.0
        for _, test in (LeaveOneOut() if cv == "loo" else KFold(cv)).split(X):
            coef, intercept = normal_equations(X, y, 0.3, s * ~np.isin(range(len(X)), test), f)
            total += s[test] @ (X[test] @ coef + intercept - y[test]) ** 2
        return total / s.sum()

    def ours(s, f):
        return exact.cv_error(X, y, 0.3, cv=cv, sample_weight=s, penalty_factor=f)

    check_gradient(ours, oracle, np.ones(len(X)), with_a_zero(X.shape[1]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tall", "wide"])
def test_the_gradient_in_a_penalty_matrix(name, x64):
    X, y = DATA[name]
    n, p = X.shape
    check_gradient(
        lambda L, X: jnp.sin(exact.solve(X, y, 0.3, penalty_matrix=L, prior=1.0).coef).sum(),
        lambda L, X: np.sin(normal_equations(X, y, 0.3, np.ones(n), np.ones(p), 1.0, L)[0]).sum(),
        np.diff(np.eye(p), axis=0),
        X,
    )


def test_the_loss_and_its_gradient_with_every_option(x64):
    X, y = DATA["tall"]
    w, L = X[1], np.diff(np.eye(3), axis=0)

    def oracle(s, f):
        variance = np.average((X - np.average(X, 0, s)) ** 2, 0, s)
        return np.average((X @ w + 2 - y) ** 2, 0, s) + 0.3 * (f * variance) @ (w - X[0]) ** 2

    def ours(s, f):
        options = {"penalty_factor": f, "prior": X[0], "standardize": True}
        return loss((w, 2.0), X, y, 0.3, sample_weight=s, **options)

    check_gradient(ours, oracle, with_a_zero(12), with_a_zero(3))
    by_hand = np.mean((X @ w + 2 - y) ** 2) + 0.3 * np.sum((L @ (w - 1)) ** 2)
    assert loss((w, 2.0), X, y, 0.3, penalty_matrix=L, prior=1) == pytest.approx(by_hand)


@pytest.mark.slow
def test_wide_data_with_a_free_column(x64):
    (X, y), factor = DATA["wide"], with_a_zero(8)
    found = exact.solve(X, y, 0.3, penalty_factor=factor).coef
    assert relative(found, right(X, y, 0.3, penalty_factor=factor)[0]) < 1e-12
    fits = [right(X[i], y[i], 0.3, penalty_factor=factor) for i, _ in LeaveOneOut().split(X)]
    error = np.mean([(x @ coef + b - target) ** 2 for x, target, (coef, b) in zip(X, y, fits)])
    assert exact.cv_error(X, y, 0.3, penalty_factor=factor) == pytest.approx(error, rel=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["dependent rows", "units", "wide", "splines", "penalised intercept"]
)
def test_a_general_penalty_agrees_with_exact_arithmetic(name, x64):
    X, y, options = case(name)
    for lam in [0.0, 0.1]:
        fit, (coef, intercept) = exact.solve(X, y, lam, **options), right(X, y, lam, **options)
        assert relative(np.r_[fit.coef, fit.intercept], np.r_[coef, intercept]) < 1e-11


@pytest.mark.slow
def test_the_multiplier_of_a_general_penalty_for_each_target(x64):
    X, y, options = case("differences")
    L, Y, priors, lams = options["penalty_matrix"], np.c_[y, y**2], X[:2], [0.1, 2.0]
    coefs = [right(X, t, lam, prior=w0, **options)[0] for t, lam, w0 in zip(Y.T, lams, priors)]
    radii = np.linalg.norm((coefs - priors) @ L.T, axis=1)
    fit = exact.solve(X, Y, radius=radii, prior=priors, **options)
    assert_allclose(fit.lam, lams, rtol=1e-9)
    assert_allclose(fit.coef, coefs, rtol=1e-9)


ON_A_MESH = """
import jax
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_enable_x64", True)
from oracles import relative, table
from jaxridge import exact, loss

mesh = jax.make_mesh((4,), ("rows",))
whole = table(12, 2)
sharded = jax.device_put(whole, jax.NamedSharding(mesh, jax.P("rows")))
def solve(X, y): return exact.solve(X, y, 0.1, degree=2).coef
def error(X, y): return exact.cv_error(X, y, 0.1, cv=3)
def value(X, y): return loss((whole[0][0], 0.0), X, y, 0.1, standardize=True)
for function in [solve, error, jax.jit(solve), jax.jit(jax.grad(error)), jax.jit(value)]:
    right = function(*whole)
    assert relative(function(*sharded), right) < 1e-12
    with jax.set_mesh(mesh):
        assert relative(function(*sharded), right) < 1e-12
"""


@pytest.mark.slow
def test_rows_sharded_over_a_mesh_with_explicit_axes():
    done = subprocess.run(
        [sys.executable, "-c", ON_A_MESH], cwd=Path(__file__).parents[1], check=False
    )
    assert done.returncode == 0
