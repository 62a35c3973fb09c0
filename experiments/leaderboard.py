"""Every optimizer, by the gradient evaluations that it needs to come within 1e-6 of the answer.

Nothing is preconditioned. The search for a learning rate is not counted.
"""

import argparse
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from output import save

from jaxridge import ConvergenceWarning, compare
from jaxridge.descent import OPTIMIZERS

ROWS, COLUMNS, LAM = 200, 20, 1e-7


def problem(condition):
    """Centred columns whose Hessian has eigenvalues from 2/condition to 2."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(ROWS, COLUMNS))
    U, _, Vt = np.linalg.svd(noise - noise.mean(axis=0), full_matrices=False)
    X = U * np.sqrt(ROWS * (np.geomspace(1, 1 / condition, COLUMNS) - LAM)) @ Vt
    return X, X @ rng.normal(size=COLUMNS)


def evaluations(run):
    """Up to the first record that is within 1e-6: proving it takes the run a little longer."""
    close = run.history.step[run.history.coef_error <= 1e-6]
    return close[0] * run.evaluations / run.steps if run.status == "converged" else np.nan


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("optimizers", nargs="*", default=OPTIMIZERS)
names = parser.parse_args().optimizers
warnings.simplefilter("ignore", ConvergenceWarning)
options = {"optimizers": names, "precondition": "none", "fit_intercept": False, "steps": 100_000}
board = pd.DataFrame(index=names)
for power in (1, 3, 6):
    runs = compare(*problem(10**power), LAM, **options).runs
    board[f"κ = 1e{power}"] = [evaluations(run) for run in runs.values()]
board = board.sort_values(list(board)[::-1])
print(board.to_string(float_format="{:,.0f}".format, na_rep="missed"))

figure, ax = plt.subplots(figsize=(8, 1.5 + 0.2 * len(board)), layout="constrained")
for (label, counts), marker in zip(board.items(), "os^"):
    ax.plot(counts, board.index, marker, label=label)
ax.set(xscale="log", ylim=(len(board), -1))
ax.set_xlabel("gradient evaluations to reach 1e-6 (no mark: not within 100,000 steps)")
ax.grid(alpha=0.25)
figure.legend(loc="outside upper center", ncols=3)
save(figure, "leaderboard")
