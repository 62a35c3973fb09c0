"""The table that 0.1 saved its models from, and right answers for it."""

import json

import numpy as np
import pandas as pd
import polars as pl
from matplotlib.figure import Figure
from oracles import exact, relative
from sklearn.model_selection import LeaveOneOut
from sklearn.preprocessing import PolynomialFeatures
from textbook import FIXTURES, named

from jaxridge import Ridge

RELEASED = FIXTURES / "released-0.1"


def read_csv(file):
    return pl.read_csv(file).to_pandas()  # polars reads every digit


def recorded(name):
    return json.loads((RELEASED / f"{name}.json").read_text(encoding="utf-8"))


TABLE = read_csv(RELEASED / "table.csv")
NAMES = ["a", "b", "c"]
X, Y = TABLE[NAMES].to_numpy(), TABLE["y"].to_numpy()
N = len(X)
YY = np.c_[Y, np.cos(np.arange(N)) + 0.1 * X[:, 0]]
WEIGHT = np.linspace(0.5, 2, N)
GROUPS = np.arange(N) % 3
LAMS = [0.3, 1e-3, 10.0, 0.03]  # unsorted, since results keep the order given
COEF, INTERCEPT = exact(X, Y, 0.1)
RADIUS = float(np.linalg.norm(COEF))  # so its multiplier is 0.1
SPECTRUM = np.linalg.eigvalsh(np.cov(X.T, bias=True))
LOO = list(LeaveOneOut().split(X))
LOO_NAME = "leave-one-out"
METHODS = {"gram", "qr", "refined"}
FILE = ["t.csv", "--target", "y"]
MODEL_OPTIONS = {
    "degree": 2,
    "standardize": True,
    "fit_intercept": False,
    "penalize_intercept": True,
    "penalty_factor": [0, 1, 2.5],
}
TOGETHER = {"standardize": True, "penalize_intercept": True, "penalty_factor": [0.5, 1, 2]}
DEFAULTS = {"degree": 1, "fit_intercept": True, "passthrough": 0}
TRAINING = {"precondition": "whiten", "steps": 500, "tol": 1e-8}
TRAINING_FLAGS = ["--precondition", "whiten", "--steps", 500, "--tol", 1e-8]
TOGETHER_FLAGS = ["--standardize", "--penalize-intercept", "--penalty-factor", "0.5,1,2"]


def agree(coef, intercept, right, tol=1e-9):
    assert np.shape(coef) == np.shape(right[0])
    assert relative(np.append(coef, intercept), np.append(*right)) <= tol


def objective(coef, intercept, lam=0.1, weight=None):
    return np.average((X @ coef + intercept - Y) ** 2, weights=weight) + lam * coef @ coef


def squares(rows):
    return PolynomialFeatures(2, include_bias=False).fit_transform(rows)


def hessian(lam):
    """Of J in the coefficients and the intercept, as precondition="none" sees it."""
    A = np.c_[X, np.ones(N)]
    return 2 * (A.T @ A / N + lam * np.diag([1, 1, 1, 0]))


def descend(lam, rate, steps):
    """Textbook gradient descent from zero."""
    w, pull = np.zeros(4), 2 * np.c_[X, np.ones(N)].T @ Y / N
    for _ in range(steps):
        w = w - rate * (hessian(lam) @ w - pull)
    return w[:3], w[3]


def shows(result, *plot_arguments, **plot_options):
    assert len(str(result).splitlines()) > 1
    assert isinstance(result.to_frame(), pd.DataFrame) and len(result.to_frame())
    assert isinstance(result.plot(*plot_arguments, **plot_options), Figure)


def minibatch_fit(seed, weight=None, batch_size=8, precondition="diagonal", rate=0.05):
    options = {"batch_size": batch_size, "precondition": precondition, "steps": 14, "tol": 0}
    model = Ridge(0.1, optimizer="sgd", learning_rate=rate, random_state=seed, **options)
    model.fit(X, Y, weight)
    return model.coef_, model.intercept_


def fits(shell, *arguments, right=(COEF, INTERCEPT), target="y"):
    found = shell("fit", *arguments, "--target", target, "--lam", 0.1, "--json").json
    agree(*named(found), right)
    return found
