"""Each diagnosis is provoked, and its remedy works."""

import pickle

import numpy as np
import optax
import pytest
from oracles import quintic, relative, table

from jaxridge import compare, descent

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")

POLYNOMIAL = {"data": quintic(), "degree": 6}
CASES = {
    "learning rate too high": [
        ({"optimizers": "sgd", "learning_rate": 5.0}, {"learning_rate": "auto"}),
        ({"optimizers": "momentum", "learning_rate": 50.0}, {"learning_rate": "auto"}),
        ({"optimizers": optax.sgd(5.0)}, {"optimizers": optax.sgd(0.3)}),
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
    ],
    "decoupled weight decay": [
        ({"optimizers": optimizer, "steps": 5000}, {"optimizers": "adamw"})
        for optimizer in (optax.adamw(0.01, weight_decay=0.1), "adamw:weight_decay=0.1")
    ],
    "float64's limit": [({"optimizers": "sgd", "tol": 1e-17}, {"tol": 1e-12})],
    "unknown": [({"optimizers": optax.set_to_zero(), "steps": 100}, {"optimizers": "sgd"})],
}


def run(data=None, **options):
    (only,) = compare(*(data or table()), 0.1, **options).runs.values()
    return only


@pytest.mark.parametrize(
    ("cause", "fault", "remedy"), [(cause, *case) for cause in CASES for case in CASES[cause]]
)
def test_the_cause_is_named_and_a_healthy_run_gets_no_advice(cause, fault, remedy):
    missed, healthy = run(**fault), run(**fault | remedy)
    assert missed.status != "converged" and missed.advice.cause == cause
    assert missed.advice.evidence in missed.advice and missed.advice.remedy in missed.advice
    assert healthy.status == "converged" and healthy.advice is None


def test_the_limit_of_float32():
    X, y = (a.astype(np.float32) for a in table())
    trained = descent.train(X, y, 0.1, "sgd", tol=1e-9)
    assert trained.status != "converged" and trained.advice.cause == "float32's limit"
    assert descent.train(X, y, 0.1, "sgd", tol=1e-3).advice is None


def test_advice_pickles():
    advice = run(optimizers="sgd", steps=8).advice
    assert pickle.loads(pickle.dumps(advice)).cause == advice.cause


def test_a_crawl_is_no_noise_floor():
    assert run(optimizers="adam", learning_rate=1e-7, steps=2000).advice.cause == "too few steps"


def test_coef_error_keeps_its_meaning_at_a_huge_lam():
    result = compare(*table(), 1e20, optimizers="adam", steps=20, learning_rate=0.01)
    run = result.runs["adam"]
    assert run.coef_error == pytest.approx(relative(run.coef, result.exact.coef)) and run.advice
