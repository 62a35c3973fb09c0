"""Each diagnosis is provoked, and its remedy works."""

import pickle

import numpy as np
import optax
import pytest
from oracles import exact, quintic, relative, table

from jaxridge import compare, descent

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")

SHORT = optax.linear_schedule(0.1, 0, 50)
POLYNOMIAL = {"data": quintic(), "degree": 6}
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
