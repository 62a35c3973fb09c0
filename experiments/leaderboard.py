"""Performance profiles of the optimizers, on all the rows and with minibatches.

On all the rows, a run's cost is the gradients that it needs to come within 1e-6 of the answer, over
those that conjugate gradients need. With minibatches, it is its mean last loss gap over some seeds,
over the best optimizer's. A profile is the share of the problems that are solved within each cost.

Nothing is preconditioned. Every optimizer with a learning rate gets the same search for it, which
is not counted, and keeps its other defaults. "chebyshev" is told the Hessian's extreme eigenvalues.
"""

import argparse
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from output import save
from sklearn import datasets

from jaxridge import ConvergenceWarning, compare, make_problem
from jaxridge.descent import OPTIMIZERS

COLUMNS, STEPS = 10, 32_000  # one width, so that each optimizer compiles once
PLAIN = {"precondition": "none", "fit_intercept": False}
MINIBATCHES = {"batch_size": 8, "steps": 1000, "sampling": "iid", "seeds": range(5)}
NEED_ALL_THE_ROWS = {"cg", "chebyshev", "lbfgs"}
ALWAYS = ["sgd", "momentum", "adam"]  # these profiles are named,
BEST = 7  # and so many of the best
# A hyperparameter, even at its default, takes these two from theory's rate to the search.
SEARCHED = {"sgd": "sgd:momentum=None", "momentum": "momentum:momentum=0.9"}


def suite():
    for decay in (1, 2, 3, 4):
        problem = make_problem(200, COLUMNS, decay=decay, random_state=decay)
        yield f"κ = 1e{decay}", problem.X, problem.y, 1e-7
    for name in ("diabetes", "wine", "breast_cancer"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        X = X[:, :COLUMNS] - X[:, :COLUMNS].mean(axis=0)
        for lam in (1e-1, 1e-4):
            yield f"{name}, {lam:g}", X / X.std(axis=0), (y - y.mean()) / y.std(), lam


def gradients(run):
    """Up to the first record that is within 1e-6: proving it takes the run a little longer."""
    close = run.status == "converged"
    return run.steps_to(1e-6) * run.evaluations / run.steps if close else np.inf


def on_all_the_rows(names):
    entrants = {name: SEARCHED.get(name, name) for name in ["cg", *names]}
    counts = {}
    for title, *problem in suite():
        runs = compare(*problem, optimizers=entrants, steps=STEPS, **PLAIN).runs
        counts[title] = pd.Series({name: gradients(run) for name, run in runs.items()})
    return pd.DataFrame({title: each / each["cg"] for title, each in counts.items()})


def with_minibatches(names):
    entrants = [name for name in names if name not in NEED_ALL_THE_ROWS] or ["sgd"]
    gaps = {
        title: compare(*problem, optimizers=entrants, **MINIBATCHES, **PLAIN).ranking()["mean"]
        for title, *problem in suite()
    }
    return pd.DataFrame({title: each / each.min() for title, each in gaps.items()})


def show(costs, label, most, ax):
    """Print the table and draw the profiles. A cost beyond `most` counts as not solved."""
    summary = {"solved": (costs <= most).sum(axis=1), "median": costs.median(axis=1)}
    board = pd.DataFrame(summary).assign(worst=costs.max(axis=1))
    board = board.sort_values(["solved", "median"], ascending=[False, True])
    print(f"On {costs.shape[1]} problems, {label}:")
    print(board.to_string(float_format="{:,.2f}".format))
    within = np.geomspace(0.9, most, 400)
    for place, name in enumerate(board.index):
        named = place < BEST or name in ALWAYS
        style = {"label": name} if named else {"color": "0.85", "linewidth": 0.7, "zorder": 1}
        ax.plot(within, (costs.loc[name].to_numpy()[:, None] <= within).mean(axis=0), **style)
    ax.set(xscale="log", xlabel=label, ylabel="share of the problems")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), title="grey: the others", frameon=False)
    return board


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("optimizers", nargs="*", default=OPTIMIZERS)
names = parser.parse_args().optimizers
warnings.simplefilter("ignore", ConvergenceWarning)
figure, (upper, lower) = plt.subplots(2, figsize=(9, 9), layout="constrained")
costs = on_all_the_rows(names)
board = show(costs, "gradients to reach 1e-6, over cg's", STEPS, upper)
gaps = with_minibatches(names)
show(gaps, "loss gap after 1,000 batches of 8, over the best", 10, lower)
save(figure, "leaderboard")
