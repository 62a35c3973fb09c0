"""Is the advice true? Plant a cause in each of many runs, read the advice, and follow it.

A remedy works if, with the optimizer and tol unchanged, it cuts the error tenfold or reaches tol.
"""

import argparse
import warnings

import numpy as np
import optax
import pandas as pd
from sklearn.datasets import load_diabetes, load_wine

from jaxridge import compare, make_problem

ADAPTIVE = ["adam", "rmsprop", "adamax", "sign_sgd"]
# Made once, since each new schedule compiles again.
SHORT = [optax.linear_schedule(0.1, 0, 20), optax.cosine_decay_schedule(0.1, 50), "decay:0.1:40"]


def table(rng):
    """Real tables in their raw units, and a synthetic one in awkward units. Each is 150 × 10."""
    kind = rng.integers(3)
    if kind == 0:
        X, y = load_diabetes(return_X_y=True, scaled=False)
    elif kind == 1:
        X, y = np.split(load_wine().data[:, :11], [10], axis=1)
    else:
        problem = make_problem(150, 10, noise=0.5, random_state=int(rng.integers(2**31)))
        X, y = problem.X * 10 ** rng.uniform(-1, 3, 10) + 5, problem.y
    rows = rng.permutation(len(X))[:150]
    return {"X": X[rows], "y": y.ravel()[rows], "lam": 10 ** rng.uniform(-3, -1)}


def fault(cause, rng):
    """The arguments of `compare` for a run with this fault, and no other."""
    call = table(rng) | {"steps": int(rng.choice([1000, 4000]))}

    def pick(*values):
        return values[rng.integers(len(values))]

    def between(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    match cause:
        case "learning rate too high":
            call |= {"optimizers": pick("sgd", "momentum", "nesterov")}
            call |= {"learning_rate": between(4, 100)}
        case "learning rate too low":
            call |= {"optimizers": pick("sgd", "momentum", "adam"), "batch_size": pick(None, 16)}
            call |= {"learning_rate": between(1e-7, 3e-5)}
        case "the learning rate ran out":
            call |= {"optimizers": pick("sgd", "adam"), "learning_rate": pick(*SHORT)}
        case "too few steps":
            call |= {"optimizers": pick("sgd", "momentum", "adam", "lbfgs")}
            call |= {"steps": int(between(2, 8 if call["optimizers"] == "lbfgs" else 40))}
        case "ill conditioning":
            call |= {"optimizers": pick("sgd", "momentum", "adam"), "precondition": "none"}
            call |= {"X": call["X"] * np.geomspace(1, 100, 10), "steps": 1000}
        case "minibatch noise floor":
            call |= {"optimizers": pick("sgd", "adam"), "batch_size": 16, "steps": 4000}
            call |= {"learning_rate": pick("auto", between(0.02, 0.1))}
            call |= {"sampling": pick("shuffle", "iid")}
        case "noise floor of a constant learning rate":
            call |= {"optimizers": pick(*ADAPTIVE), "learning_rate": between(0.02, 0.3)}
            call |= {"steps": 20_000, "tol": 0 if call["optimizers"].startswith("adam") else 1e-6}
        case "decoupled weight decay":
            call |= {"optimizers": f"adamw:weight_decay={between(0.01, 1)}"}
        case "the minimiser is not unique":
            call |= {"optimizers": pick("sgd", "momentum", "adam", "lbfgs"), "lam": 0}
            call |= {"X": np.c_[call["X"][:, :9], call["X"][:, :3].sum(axis=1)], "steps": 4000}
    return call


def run(call):
    (only,) = compare(**call).runs.values()
    return only


def trial(cause, rng):
    """None if the run did not fail after all."""
    missed = run(call := fault(cause, rng))
    if missed.coef_error <= 1e-6:
        return None
    call |= missed.advice.options
    if "weight_decay=0" in missed.advice.remedy:
        call["optimizers"] = "adamw"
    cured = run(call)
    return {
        "planted": cause,
        "optimizer": call["optimizers"],
        "named": missed.advice.cause,
        "right": missed.advice.cause == cause,
        "cured": cured.status == "converged" or cured.coef_error <= missed.coef_error / 10,
        "before": missed.coef_error,
        "after": cured.coef_error,
    }


CAUSES = [
    *("learning rate too high", "learning rate too low", "the learning rate ran out"),
    *("too few steps", "ill conditioning", "minibatch noise floor", "decoupled weight decay"),
    *("noise floor of a constant learning rate", "the minimiser is not unique"),
]
parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--each", type=int, default=15, help="runs for each cause")
parser.add_argument("--seed", type=int, default=0)
given = parser.parse_args()
warnings.simplefilter("ignore")
rng = np.random.default_rng(given.seed)
trials = pd.DataFrame(filter(None, (trial(c, rng) for c in CAUSES for _ in range(given.each))))
print(
    trials.groupby("planted")[["right", "cured"]]
    .agg("sum")
    .assign(of=trials["planted"].value_counts())
)
print(f"Of {len(trials)}, {trials['right'].sum()} were named and {trials['cured'].sum()} cured.")
if len(rest := trials[~(trials["right"] & trials["cured"])]):
    print("The rest:", rest.to_string(float_format="{:.2g}".format), sep="\n")
