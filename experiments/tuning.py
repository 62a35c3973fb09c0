"""How close does learning_rate="auto" come, with minibatches, to the best rate there is?

For each problem, batch size and optimizer, a sweep tries 25 peaks of a linearly falling rate, from
an eighth of the tuner's choice to 8 times it. Each is judged by its mean last loss gap over seeds
that the tuner has not seen. The ratio is that of the tuner's choice to the best of them.
"""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd
from sklearn import datasets

from jaxridge import compare, make_problem, sweep

ROWS, COLUMNS = 440, 10  # one shape for most of the problems, so that they share compilations
FACTORS = 2 ** (np.arange(-12, 13) / 4)
PLAIN = {"precondition": "none", "fit_intercept": False, "sampling": "iid"}


def table(name, columns=slice(COLUMNS)):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return X[:ROWS, columns], y[:ROWS]


def synthetic(seed, rows=ROWS, columns=COLUMNS, **spectrum):
    problem = make_problem(rows, columns, random_state=seed, **spectrum)
    return problem.X, problem.y


def problems():
    """X, y, lam and the training options."""
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    diabetes = X[:ROWS], y[:ROWS]
    X, y = synthetic(4, noise=0.5)
    stretch = np.random.default_rng(4).standard_t(3, ROWS)
    levels = np.eye(6)[np.random.default_rng(5).geometric(0.6, ROWS).clip(max=6) - 1]
    return {
        "diabetes": (*diabetes, 0.01, {"steps": 1000}),
        "diabetes, raw units": (*diabetes, 0.01, PLAIN | {"steps": 2000}),
        "breast cancer": (*table("breast_cancer"), 1e-5, {"steps": 2000}),
        "breast cancer, raw units": (*table("breast_cancer"), 1e-3, PLAIN | {"steps": 1000}),
        "digits": (*table("digits", slice(20, 30)), 0.01, {"steps": 500}),
        "rare levels": (np.c_[X[:, :4], levels], y + levels @ range(6), 1e-3, {"steps": 1000}),
        "heavy tails": (X * stretch[:, None], y * stretch, 1e-3, PLAIN | {"steps": 1000}),
        "κ = 10, noisy": (*synthetic(1, noise=1.0), 1e-3, PLAIN | {"steps": 3000}),
        "κ = 1,000": (*synthetic(2, decay=3.0, noise=0.01), 1e-6, PLAIN | {"steps": 1000}),
        "4,000×200": (*synthetic(0, 4000, 200, decay=1.5), 1e-6, PLAIN | {"steps": 3000}),
    }


def case(X, y, lam, options, optimizer, seeds):
    (run,) = compare(X, y, lam, optimizers=optimizer, **options).runs.values()
    rates = run.learning_rate * FACTORS
    request = {"lams": [lam], "learning_rates": rates, "schedule": "linear", "seeds": seeds}
    grid = sweep(X, y, optimizer, **request, **options)
    least = run.history.loss[-1] - run.loss_gap
    gaps = np.where(grid.status == "diverged", np.inf, grid.history.loss[..., -1] - least)
    gap = gaps[0].mean(axis=-1)
    return {
        "rate": run.learning_rate,
        "best ÷ rate": FACTORS[gap.argmin()],
        "ratio": gap[len(FACTORS) // 2] / gap.min(),
        "cost in runs": run.tuning_steps / options["steps"],
    }


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--problems", nargs="+", default=list(problems()))
parser.add_argument("--optimizers", nargs="+", default=["sgd", "momentum", "adam"])
parser.add_argument("--batch-sizes", type=int, nargs="+", default=[4, 32])
parser.add_argument("--seeds", type=int, default=16)
given = parser.parse_args()
warnings.simplefilter("ignore")
found = {}
for key in itertools.product(given.problems, given.batch_sizes, given.optimizers):
    name, size, optimizer = key
    *problem, options = problems()[name]
    found[key] = case(*problem, options | {"batch_size": size}, optimizer, range(given.seeds))
cases = pd.DataFrame(found).T.rename_axis(["problem", "batch", "optimizer"])
print(cases.to_string(float_format="{:.3g}".format))
print(
    f"Of {len(cases)} cases, {(cases['ratio'] <= 1.3).sum()} end within 1.3 times the best. "
    f"The median ratio is {cases['ratio'].median():.2f}, and the worst {cases['ratio'].max():.2f}."
)
