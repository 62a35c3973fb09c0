"""The catalogue, users' own optimizers, minibatches, and the rates that theory gives."""

import inspect

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import exact, relative, table, with_spectrum

from jaxridge import ConvergenceWarning, Params, Ridge, compare, descent
from jaxridge.descent import OPTIMIZERS, REFUSED
from jaxridge.descent.catalogue import PRESETS

QUICK = ("cg", "chebyshev")


def run(X, y, lam, optimizer, **options):
    (only,) = compare(X, y, lam, optimizers=[optimizer], **options).runs.values()
    return only


def test_every_optimizer_of_optax_is_supported_or_refused():
    functions = vars(optax) | vars(optax.contrib)
    aliases = {
        name
        for name, function in functions.items()
        if inspect.isfunction(function)
        and function.__module__.endswith(("alias", f"contrib._{name}"))
    }
    assert len(aliases) > 35
    # A schedule, a wrapper, a name that optax has deprecated, and two for several targets.
    others = {"reduce_on_plateau", "schedule_free", "optimistic_adam", "muon", "galore"}
    assert aliases - {*OPTIMIZERS, *REFUSED} <= others


def test_no_name_both_runs_and_is_refused():
    assert not PRESETS.keys() & REFUSED.keys()


@pytest.mark.parametrize("name", ["optimistic_adam", "schedule_free"])
def test_the_start_of_a_name_is_refused_with_the_whole_one(name):
    with pytest.raises(ValueError, match=f"Did you mean '{name}_"):
        Ridge(optimizer=name).fit(*table())


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in OPTIMIZERS]
)
def test_defaults_reach_the_closed_form(name, diabetes):
    real = diabetes[0][:, [0, 1, 2, 3, 4, 6, 8, 9]], diabetes[1]
    for X, y in [real, table(150, 8, seed=1)]:
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        found = run(X, y, 0.1, name)
        error = relative(found.coef, exact(X, y, 0.1)[0])
        assert found.coef_error == pytest.approx(error, abs=1e-12)
        assert (found.status == "converged") == (error <= 1e-6) == (found.advice is None)
        assert error <= (1e-3 if name == "mechanize" else 1e-6)


@pytest.mark.parametrize("name", REFUSED)
def test_an_optimizer_that_cannot_apply_is_refused_with_the_reason(name):
    with pytest.raises(ValueError, match=REFUSED[name]):
        Ridge(optimizer=name).fit(*table())


@pytest.mark.parametrize(
    ("given", "rate", "plain"),
    [
        ("adam:b1=0.5:eps=1e-3", 0.05, optax.adam(0.05, b1=0.5, eps=1e-3)),
        (optax.rmsprop, 0.05, optax.rmsprop(0.05)),
        ("noisy_sgd:key=3", 0.01, optax.noisy_sgd(0.01, 0.01, 6.0, key=3)),
        ("sgd", schedule := optax.linear_schedule(0.01, 0, 20), optax.sgd(schedule)),
        (chain := optax.chain(optax.clip(0.5), optax.adam(schedule)), "auto", chain),
    ],
    ids=["hyperparameters", "function", "a seed", "schedule", "chain"],
)
def test_a_users_optimizer_takes_the_steps_of_a_plain_optax_loop(given, rate, plain, x64):
    X, y = table()
    gradient = jax.jit(jax.grad(lambda p: ((X @ p[:-1] + p[-1] - y) ** 2).mean() + p[:-1] @ p[:-1]))
    params = jax.numpy.zeros(6)
    state = plain.init(params)
    for _ in range(15):
        updates, state = plain.update(gradient(params), state, params)
        params = optax.apply_updates(params, updates)
    found = run(X, y, 1.0, given, learning_rate=rate, steps=15, precondition="none")
    assert_allclose(np.r_[found.coef, found.intercept], params, rtol=1e-6)


PARTS = {"fast": optax.sgd(0.1), "slow": optax.sgd(0.01)}


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.multi_transform(PARTS, Params("fast", "slow")),
        lambda rate: optax.multi_transform(PARTS, {"coef": "fast", "intercept": "slow"}),
        optax.masked(optax.sgd(0.1), Params(True, False)),
    ],
)
def test_an_optimizer_that_expects_a_pytree_is_told_what_it_is_given(optimizer):
    with pytest.raises(ValueError, match=r"one array of shape \(6,\), with the intercept last"):
        run(*table(), 0.1, optimizer, precondition="none")
    with pytest.raises(ValueError, match=r"one array of shape \(5,\), and not Params"):
        descent.train(*table(), 0.1, optimizer)


@pytest.mark.parametrize("kappa", [30, 400])
@pytest.mark.parametrize("name", ["sgd", "momentum"])
def test_the_best_rates_are_those_of_theory(name, kappa):
    X, y = with_spectrum(np.geomspace(0.5, 0.5 * kappa, 6))
    root = kappa if name == "sgd" else kappa**0.5
    steps = int(11 * root)
    found = run(X, y, 0, name, precondition="none", fit_intercept=False, steps=steps, tol=0)
    step, error = found.history.step, found.history.coef_error
    late = step >= steps / 2
    # At Polyak's values the extreme directions are critically damped, and go as k·rateᵏ.
    pure = error[late] / (step[late] if name == "momentum" else 1)
    measured = np.exp(np.polyfit(step[late], np.log(pure), 1)[0])
    assert 1 - measured == pytest.approx(2 / (root + 1), rel=0.01)
    assert found.predicted_rate == pytest.approx((root - 1) / (root + 1), rel=1e-6)


def test_gradient_descent_diverges_just_above_two_over_m():
    X, y = with_spectrum([1, 3, 10])
    options = {"precondition": "none", "fit_intercept": False, "steps": 5000}
    assert run(X, y, 0, "sgd", learning_rate=0.99 * 2 / 10, **options).status == "converged"
    with pytest.warns(ConvergenceWarning, match="stability limit 0.2"):
        assert run(X, y, 0, "sgd", learning_rate=1.01 * 2 / 10, **options).status == "diverged"


def test_minibatches_are_seeded():
    first, again, other = (
        run(*table(), 0.1, "adam", batch_size=7, steps=30, learning_rate=0.1, random_state=seed)
        for seed in (1, 1, 2)
    )
    assert_array_equal(first.coef, again.coef)
    assert relative(other.coef, first.coef) > 1e-4


def test_an_epoch_of_weighted_minibatches_adds_up_to_the_full_gradient():
    """23 rows leave a last batch of 3, whose rows must count no more and no less than others."""
    (X, y), weight = table(23), np.random.default_rng(0).uniform(0.1, 3, 23)
    options = {"learning_rate": 1e-10, "precondition": "none", "sample_weight": weight}
    epoch = run(X, y, 0.1, "sgd", batch_size=5, steps=5, **options)
    assert_allclose(epoch.coef, 1e-10 * 23 / 5 * 2 * (weight * y) @ X / weight.sum(), rtol=1e-6)


def test_an_epoch_shares_out_the_penalty_as_it_does_the_rows():
    options = {"learning_rate": 1e-10, "precondition": "none", "coef_init": np.ones(5)}
    epoch = run(*table(23), 50.0, "sgd", batch_size=5, steps=5, **options)
    whole = run(*table(23), 50.0, "sgd", steps=1, **options)
    assert_allclose(epoch.coef - 1, 23 / 5 * (whole.coef - 1), rtol=1e-5)


@pytest.mark.slow
def test_one_batch_of_all_the_rows_is_training_on_the_summary():
    (X, Y), weight = table(targets=2), np.arange(40) % 3
    options = {"learning_rate": 0.05, "steps": 40, "sample_weight": weight, "degree": 2}
    batched = run(X, Y, 0.1, "adam", batch_size=40, **options)
    assert relative(batched.coef, run(X, Y, 0.1, "adam", **options).coef) < 1e-9


@pytest.mark.slow
def test_minibatches_with_defaults_get_close():
    assert run(*table(203), 0.1, "adam", batch_size=32).coef_error < 1e-3


def test_the_history_of_a_long_run_is_bounded():
    past = run(*table(), 0.1, "sgd", steps=200_000, tol=0).history
    assert len(past.step) == len(past.coef) <= 1001 and past.step[[0, -1]].tolist() == [0, 200_000]


@pytest.mark.parametrize("name", ["sgd", "adam", "lbfgs"])
@pytest.mark.slow
def test_new_values_and_a_new_number_of_rows_compile_nothing(name, compilations):
    Ridge(0.1, optimizer=name).fit(*table(40))
    compilations.clear()
    Ridge(0.7, optimizer=name).fit(*table(41, seed=1))
    Ridge(2.0, optimizer=name, learning_rate=0.3, steps=5000, tol=1e-4).fit(*table(900, seed=2))
    assert not compilations
    assert compare(*table(40), 0.1, optimizers=[name], steps=1).runs[name].advice
    compilations.clear()
    assert compare(*table(50), 0.2, optimizers=[name], steps=2).runs[name].advice
    assert not compilations, "nor does the diagnosis of a run that misses"
    descent.train(*table(13, 2), 0.1, name, steps=3)
    assert compilations, "the counter must be able to see a compilation"
