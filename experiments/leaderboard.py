"""Performance profiles of the optimizers, with conjugate gradients as the yardstick.

A run's cost is the gradients that it needs to come within 1e-6 of the answer, over those that "cg"
needs. A profile is the share of the problems that an optimizer solves within each cost. Nothing is
preconditioned. Every optimizer with a learning rate gets the same search for it, which is not
counted, and keeps its other defaults. "chebyshev" is told the Hessian's extreme eigenvalues.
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
ALWAYS, BEST = ["sgd", "momentum", "adam"], 7  # which profiles are named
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


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("optimizers", nargs="*", default=OPTIMIZERS)
entrants = {name: SEARCHED.get(name, name) for name in ["cg", *parser.parse_args().optimizers]}
warnings.simplefilter("ignore", ConvergenceWarning)
options = {"optimizers": entrants, "precondition": "none", "fit_intercept": False, "steps": STEPS}
counts = pd.DataFrame(
    {
        title: {name: gradients(run) for name, run in compare(*problem, **options).runs.items()}
        for title, *problem in suite()
    }
)
costs = counts / counts.loc["cg"]
board = pd.DataFrame(
    {
        "solved": (costs < np.inf).sum(axis=1),
        "median": costs.median(axis=1),
        "worst": costs.max(axis=1),
    }
).sort_values(["solved", "median"], ascending=[False, True])
print(f"Gradients over cg's, on {costs.shape[1]} problems:")
print(board.to_string(float_format="{:,.1f}".format))

figure, ax = plt.subplots(figsize=(9, 5), layout="constrained")
within = np.geomspace(0.9, STEPS / COLUMNS, 400)
for place, name in enumerate(board.index):
    named = place < BEST or name in ALWAYS
    style = {"label": name} if named else {"color": "0.85", "linewidth": 0.7, "zorder": 1}
    ax.plot(within, (costs.loc[name].to_numpy()[:, None] <= within).mean(axis=0), **style)
ax.set(xscale="log", xlabel="gradients to reach 1e-6, over cg's", ylabel="share of the problems")
figure.legend(loc="outside right upper", title="grey: the others", frameon=False)
save(figure, "leaderboard")
