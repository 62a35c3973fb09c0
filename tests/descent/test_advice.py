"""Each diagnosis is provoked, and its remedy works."""

import pickle

import numpy as np
import optax
import pytest
from oracles import exact, quintic, relative, table

from jaxridge import compare, descent

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")

SHORT = optax.linear_schedule(0.1, 0, 50)
POLYNOMIAL = {"data": quintic(), "degree": 6, "precondition": "diagonal"}
CASES = {
    "learning rate too high": [
        ({"optimizers": "sgd", "learning_rate": 5.0}, {"learning_rate": "auto"}),
        ({"optimizers": "momentum", "learning_rate": 50.0}, {"learning_rate": "auto"}),
        ({"optimizers": optax.sgd(5.0)}, {"optimizers": optax.sgd(0.3)}),
        (
            {"optimizers": "sgd", "learning_rate": 0.5, "batch_size": 1, "steps": 4000},
            {"batch_size": None},
        ),
    ],
    "the learning rate ran out": [
        ({"optimizers": optax.sgd(SHORT), "steps": 1000}, {"optimizers": optax.sgd(0.3)}),
    ],
    "learning rate too low": [
        ({"optimizers": optax.adam(1e-6), "steps": 1000}, {"optimizers": "adam"}),
    ],
    "ill conditioning": [
        ({"optimizers": "sgd", "steps": 2000, **POLYNOMIAL}, {"precondition": "whiten"}),
        ({"optimizers": "adam", "steps": 2000, **POLYNOMIAL}, {"precondition": "whiten"}),
    ],
    "too few steps": [
        ({"optimizers": "sgd", "steps": 8}, {"steps": 1000}),
        ({"optimizers": "adam", "steps": 30}, {"steps": 1000}),
        ({"optimizers": "lbfgs", "steps": 2}, {"steps": 1000}),
    ],
    "minibatch noise floor": [
        (
            {"optimizers": "sgd", "batch_size": 4, "learning_rate": 0.05, "steps": 4000},
            {"batch_size": None},
        )
    ],
    "noise floor of a constant learning rate": [
        ({"optimizers": name, "learning_rate": 0.01, "steps": 4000}, {"learning_rate": "auto"})
        for name in ("rmsprop", "sign_sgd")
    ]
    + [({"optimizers": optax.sign_sgd(0.3), "steps": 4000}, {"optimizers": "sign_sgd"})],
    "decoupled weight decay": [
        ({"optimizers": optimizer, "steps": 5000}, {"optimizers": "adamw"})
        for optimizer in (optax.adamw(0.01, weight_decay=0.1), "adamw:weight_decay=0.1")
    ],
    "float64's limit": [({"optimizers": "sgd", "tol": 1e-17}, {"tol": 1e-12})],
    "unknown": [({"optimizers": optax.set_to_zero(), "steps": 100}, {"optimizers": "sgd"})],
}


def right(data=None, degree=1, **_):
    return exact(*(data or table()), 0.1, degree=degree)[0]


def run(data=None, **options):
    (only,) = compare(*(data or table()), 0.1, **options).runs.values()
    return only


@pytest.mark.parametrize(
    ("cause", "fault", "remedy"),
    [
        pytest.param(cause, *case, marks=() if case[0]["optimizers"] == "sgd" else pytest.mark.slow)
        for cause in CASES
        for case in CASES[cause]
    ],
)
def test_the_cause_is_named_and_a_healthy_run_gets_no_advice(cause, fault, remedy):
    missed, healthy = run(**fault), run(**fault | remedy)
    assert missed.status != "converged" and missed.advice.cause == cause
    assert missed.advice.evidence in missed.advice and missed.advice.remedy in missed.advice
    assert healthy.status == "converged" and healthy.advice is None
    assert relative(healthy.coef, right(**fault)) <= 1e-6
    if missed.advice.options and isinstance(fault["optimizers"], str):
        followed = run(**fault | missed.advice.options)
        assert followed.coef_error < max(missed.coef_error / 10, 1e-6)


@pytest.mark.slow
def test_the_limit_of_float32():
    X, y = (a.astype(np.float32) for a in table())
    trained = descent.train(X, y, 0.1, "sgd", tol=1e-9)
    assert trained.status != "converged" and trained.advice.cause == "float32's limit"
    assert descent.train(X, y, 0.1, "sgd", tol=1e-3).advice is None


def test_advice_pickles():
    advice = run(optimizers="sgd", steps=8).advice
    again = pickle.loads(pickle.dumps(advice))
    assert (again, again.cause, again.options) == (advice, advice.cause, advice.options)


def test_a_crawl_is_no_noise_floor():
    advice = run(optimizers="adam", learning_rate=1e-7, steps=2000).advice
    assert advice.cause == "learning rate too low" and "hardly moved" in advice


@pytest.mark.parametrize(
    ("cause", "fault"),
    [
        (
            "noise floor of a constant learning rate",
            {"optimizers": "adam", "learning_rate": 0.3, "steps": 20_000, "tol": 0},
        ),
        ("the learning rate ran out", {"learning_rate": SHORT, "steps": 1000}),
        (
            "learning rate too low",
            {"learning_rate": 1e-6, "batch_size": 64, "precondition": "none", "steps": 10_000},
        ),
        ("the minimiser is not unique", {"X": table(20, 60)[0], "y": table(20)[1], "lam": 0}),
    ],
)
@pytest.mark.slow
def test_a_cause_that_looks_like_another_and_its_remedy(cause, fault, diabetes):
    call = dict(zip("Xy", diabetes)) | {"lam": 0.1, "optimizers": "sgd"} | fault
    (missed,) = compare(**call).runs.values()
    (cured,) = compare(**call | missed.advice.options).runs.values()
    assert missed.advice.cause == cause and cured.coef_error < missed.coef_error / 10


@pytest.mark.slow
def test_the_pure_function_advises_without_a_closed_form(x64):
    causes = {
        "the learning rate ran out": {"learning_rate": "decay:0.01:50"},
        "learning rate too low": {"learning_rate": 1e-6},
        "learning rate too high": {"learning_rate": 5.0},
    }
    for cause, fault in causes.items():
        assert descent.train(*table(), 0.1, "sgd", steps=1000, **fault).advice.cause == cause


def test_coef_error_keeps_its_meaning_at_a_huge_lam():
    result = compare(*table(), 1e20, optimizers="adam", steps=20, learning_rate=0.01)
    run = result.runs["adam"]
    assert run.coef_error == pytest.approx(relative(run.coef, result.exact.coef)) and run.advice


def sgd(X, y, lam=0.1, **options):
    (only,) = compare(X, y, lam, **{"optimizers": "sgd"} | options).runs.values()
    return only


def test_an_underdamped_momentum_is_not_called_a_low_rate(diabetes):
    options = {"learning_rate": 0.1, "steps": 1000}
    for beta in (0.99, 0.999, 1.0, 1.05):
        advice = sgd(*diabetes, optimizers=f"sgd:momentum={beta}", **options).advice
        assert advice.cause == "momentum too high"
    assert sgd(*diabetes, optimizers="sgd:momentum=0.9", **options).status == "converged"
    options["optimizers"] = "sgd:momentum=0.99"
    assert sgd(*diabetes, **options | sgd(*diabetes, **options).advice.options).advice is None


def test_a_rate_above_the_limit_is_named_before_the_run_has_left_a_good_start(diabetes):
    start, limit = exact(*diabetes, 0.1)[0] * 1.01, 2 / sgd(*diabetes).hessian.largest
    missed = sgd(*diabetes, coef_init=start, learning_rate=1.008 * limit, steps=150)
    assert missed.status == "max_steps" and missed.advice.cause == "learning rate too high"


def test_noise_above_a_weak_signal_is_no_divergence():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 10)), rng.normal(size=400)
    run = sgd(X, y, learning_rate=0.1, batch_size=8, sampling="iid", steps=1000)
    assert run.history.loss[-1] > run.history.loss[0]
    assert (run.status, run.advice.cause) == ("max_steps", "minibatch noise floor")


@pytest.mark.slow
def test_at_lam_0_only_a_run_that_strays_is_told_of_other_minimisers():
    X, y = table(20, 60)[0], table(20)[1]
    plain = {"precondition": "none", "fit_intercept": False}
    assert sgd(X, y, 0, **plain).status == "converged"  # from 0, it stays in the rows' span
    for steps in (200, 2000, 5000):
        advice = sgd(X, y, 0, steps=steps, **plain).advice
        assert advice is None or advice.cause in ("too few steps", "ill conditioning")
        assert "singular" not in (advice or "")
    assert sgd(X, y, 0, optimizers="momentum").advice.cause == "the minimiser is not unique"


@pytest.mark.slow
def test_the_rounds_of_a_radius_are_no_schedule_that_ran_out(diabetes):
    for rate in ("auto", "decay:0.1:16"):
        run = sgd(*diabetes, radius=5.0, optimizers="adam", steps=300, learning_rate=rate)
        assert "stood still" not in run.advice


@pytest.mark.slow
def test_bounds_on_the_hessian_are_not_passed_off_as_eigenvalues(diabetes):
    options = {"optimizers": "sgd", "precondition": "none", "steps": 1000}
    true, bounded = (compare(*diabetes, 0.1, solver=s, **options) for s in ("direct", "krylov"))
    assert "κ = " in repr(true) and "κ ≤ " in repr(bounded) and bounded.hessian.bounds
    claimed = bounded.runs["sgd"].advice.evidence.partition("at least ")[2].split()[0]
    assert 1e4 < float(claimed.rstrip(".")) <= 1.05 * true.hessian.condition


def test_with_a_lam_for_each_target_the_settings_go_with_the_steps(diabetes):
    X, y = diabetes
    both, slow = sgd(X, np.c_[y, y], [100, 0.001]), sgd(X, y, 0.001)
    assert (both.steps, both.learning_rate) == (slow.steps, pytest.approx(slow.learning_rate))
