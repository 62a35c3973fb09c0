"""What the release programs share: a made-up table, and right answers found without jaxridge."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.model_selection import LeaveOneOut

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
TABLE = pd.read_csv(FIXTURES / "released-0.2" / "table.csv")
NAMES = ["a", "b", "c"]
X = TABLE[NAMES].to_numpy()
Y, Z, WEIGHT = TABLE[["y", "z", "w"]].to_numpy().T
N = len(X)
KINDS = pd.get_dummies(TABLE["kind"]).to_numpy(float)
SHOPS = pd.get_dummies(TABLE["shop"]).to_numpy(float)
LEVELS = [f"kind={level}" for level in "pqrs"]
TEST = (X[:10] + 0.5, Y[:10])
LAMS = [0.3, 1e-3, 10.0, 0.03]
LOO = list(LeaveOneOut().split(X))
MATRIX = np.array([[1.0, -1, 0], [0, 1, -1]])
PRIOR = np.array([1.0, -1, 0.5])
START = np.array([1.0, -1, 0])
RATE = 0.05
TEXTBOOK = {"precondition": "none", "steps": 12, "tol": 0}
TEXTBOOK_FLAGS = "--precondition none --steps 12 --tol 0"
FILE = "t.csv --target y --features a,b,c"


# The right answers, by the textbook's formulas. In `theta`, the intercept comes first.


def design(rows):
    return np.c_[np.ones(len(rows)), rows]


def penalty(L):
    return np.pad(L.T @ L, (1, 0))


def solve(rows=X, y=Y, lam=0.1, *, L=None, prior=0.0, weight=None):
    L = np.eye(rows.shape[1]) if L is None else L
    weight = np.ones(len(y)) if weight is None else weight
    weighted = design(rows).T * weight / weight.sum()
    centre = np.r_[0, prior * np.ones(rows.shape[1])]
    pull = weighted @ y + lam * penalty(L) @ centre
    return np.linalg.solve(weighted @ design(rows) + lam * penalty(L), pull)


THETA = solve()
HESSIAN = 2 * (design(X).T @ design(X) / N + 0.1 * penalty(np.eye(3)))


def agree(coef, intercept, theta, tol=1e-9):
    assert_allclose(np.append(intercept, coef), theta, rtol=0, atol=tol * abs(theta).max())


def mse(theta, rows=X, y=Y):
    return np.mean((theta @ design(rows).T - y) ** 2, axis=-1)


def loss_gap(theta):
    return np.sum((theta - THETA) @ HESSIAN * (theta - THETA), axis=-1) / 2


def coef_error(theta):
    return np.linalg.norm((theta - THETA)[..., 1:], axis=-1) / np.linalg.norm(THETA[1:])


def held_out(splits, lam=0.1):
    predictions = np.full(N, np.nan)
    for train, test in splits:
        predictions[test] = design(X[test]) @ solve(X[train], Y[train], lam)
    return predictions


def uncertainty(rows=X, lam=0.1, *, L=None, prior=0.0, weight=None):
    """The degrees of freedom, σ², and the posterior and the sampling covariance."""
    L = np.eye(rows.shape[1]) if L is None else L
    weight = np.ones(N) if weight is None else weight
    gram = design(rows).T * weight @ design(rows)
    inverse = np.linalg.inv(gram + weight.sum() * lam * penalty(L))
    df = np.trace(inverse @ gram) - 1
    residual = Y - design(rows) @ solve(rows, Y, lam, L=L, prior=prior, weight=weight)
    sigma2 = weight @ residual**2 / (N - df - 1)
    return df, sigma2, sigma2 * inverse, sigma2 * inverse @ gram @ inverse


def reml(fixed, blocks, lams):
    """−2 · the restricted log-likelihood of random effects, up to a constant."""
    V = np.eye(N) + sum(block @ block.T / (N * lam) for block, lam in zip(blocks, lams))
    information = fixed.T @ np.linalg.solve(V, fixed)
    residual = Y - fixed @ np.linalg.solve(information, fixed.T @ np.linalg.solve(V, Y))
    spread = (N - fixed.shape[1]) * np.log(residual @ np.linalg.solve(V, residual))
    return spread + np.linalg.slogdet(V)[1] + np.linalg.slogdet(information)[1]


def best_lams(fixed, *blocks):
    found = optimize.minimize(
        lambda logs: reml(fixed, blocks, np.exp(logs)),
        np.full(len(blocks), -3.0),
        method="Nelder-Mead",
        options={"xatol": 1e-6, "fatol": 1e-12},
    )
    return np.exp(found.x)


def descend(start=(0, 0, 0, 0), rate=RATE, momentum=0.0, steps=12):
    """The iterates of gradient descent, from step 0, at one rate or at one for each step."""
    iterates = [np.array(start, float)]
    velocity = 0
    for each in np.broadcast_to(rate, steps):
        velocity = momentum * velocity + HESSIAN @ (iterates[-1] - THETA)
        iterates.append(iterates[-1] - each * velocity)
    return np.array(iterates)


def every_run(steps):
    """The last iterate of SGD for every sequence of batches of one row."""
    A = design(X)
    thetas = np.zeros((1, 4))
    for _ in range(steps):
        gradients = 2 * (thetas @ A.T - Y)[..., None] * A + 0.2 * (thetas * [0, 1, 1, 1])[:, None]
        thetas = (thetas[:, None] - RATE * gradients).reshape(-1, 4)
    return thetas


def is_a_run_of_two_steps(coef, intercept):
    return abs(every_run(2) - np.append(intercept, coef)).max(axis=1).min() < 1e-9


def filled():
    gappy = TABLE["gappy"]
    return np.c_[X[:, 0], gappy.fillna(gappy.mean()), gappy.isna(), KINDS]


# Plots and the commands' output


def draws(plot, *arguments, **options):
    figure = Figure()
    ax = figure.subplots()
    assert plot(*arguments, ax=ax, **options) is figure
    assert ax.has_data()


def named(fit):
    return list(fit["coef"].values()), fit["intercept"]


def wrote(*names, folder="out"):
    for name in names:
        if name.endswith(".png"):
            assert Path(folder, name).read_bytes().startswith(b"\x89PNG")
        else:
            assert len(pd.read_csv(Path(folder, name)))
