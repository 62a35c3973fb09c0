"""Optimizers that couple the targets, against a plain optax loop."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from oracles import table

from jaxridge import Ridge, compare, descent, sweep

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
slow = pytest.mark.slow

X, Y = table(targets=3)
TEXTBOOK = {"precondition": "none", "steps": 12, "tol": 0}


def plain_loop(optimizer, intercept):
    def loss(params):
        residuals = X @ params["w"] + params.get("b", 0) - Y
        return (residuals**2).mean(axis=0).sum() + 0.1 * (params["w"] ** 2).sum()

    def step(_, carry):
        updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    params = {"w": jnp.zeros((5, 3))} | ({"b": jnp.zeros(3)} if intercept else {})
    carry = params, optimizer.init(params)
    once = jax.jit(step)
    for t in range(12):
        carry = once(t, carry)
    return carry[0]


def whitening(rate, floor=1e-3):
    """Steps along the gradient's singular vectors, so it takes only a matrix."""

    def polar(gradient):
        U, s, Vt = jnp.linalg.svd(gradient, full_matrices=False)
        return -rate * (U * (s / (s + floor))) @ Vt

    return optax.stateless_with_tree_map(lambda gradient, _: polar(gradient))


@slow
@pytest.mark.parametrize("intercept", [True, False])
def test_muon_orthogonalises_the_coefficients_and_not_the_intercept(intercept, x64):
    right = plain_loop(optax.contrib.muon(0.05, beta=0.8, ns_steps=4), intercept)
    name = "muon:beta=0.8:ns_steps=4"
    options = {"learning_rate": 0.05, "fit_intercept": intercept, **TEXTBOOK}
    found = compare(X, Y, 0.1, optimizers=name, **options).runs[name]
    for fit in (found, descent.train(X, Y, 0.1, name, **options)):
        assert_allclose(fit.coef.T, right["w"], rtol=1e-6)
        assert_allclose(fit.intercept, right.get("b", 0), rtol=1e-6)


@slow
def test_muon_with_defaults_reaches_the_closed_form():
    model = Ridge(optimizer="muon").fit(X, Y)
    assert model.status_ == "converged"
    assert_allclose(model.coef_, Ridge().fit(X, Y).coef_, atol=1e-5)


@pytest.mark.parametrize("call", [{"y": Y[:, :1]}, {"lam": [0.1, 0.2, 0.3]}, {"radius": 1.0}])
def test_muon_is_refused_where_each_target_is_trained_alone(call):
    with pytest.raises(ValueError, match="several targets at one lam"):
        compare(**{"X": X, "y": Y, "lam": 0.1} | call, optimizers="muon")


@slow
def test_a_users_optimizer_may_need_a_matrix(x64):
    right = plain_loop(whitening(0.05), False)["w"].T
    options = {"fit_intercept": False, **TEXTBOOK}
    found = compare(X, Y, 0.1, optimizers=whitening, learning_rate=0.05, **options)
    assert_allclose(found.runs["whitening"].coef, right, rtol=1e-9)
    grid = sweep(X, Y, whitening, lams=[0.1], learning_rates=[0.05], batch_size=40, **options)
    assert_allclose(grid.coefs[0, 0], right, rtol=1e-9)
    assert grid.stability_limit is None
    with pytest.raises(ValueError, match=r"one array of shape \(5,\)"):
        compare(X, np.ravel(Y[:, 0]), 0.1, optimizers=whitening, **options)
