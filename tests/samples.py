"""Data sets that several test files use."""

import re

import numpy as np
import pandas as pd
from oracles import table
from scipy import sparse
from scipy.interpolate import BSpline
from sklearn.preprocessing import PolynomialFeatures

NIST = {"Norris": 1, "Pontius": 2, "NoInt1": 1, "NoInt2": 1, "Filip": 10, "Longley": 1}
NIST |= {f"Wampler{i}": 5 for i in range(1, 6)}


def nist(shared, name):
    file = shared / f"nist/{name}.dat"
    data = np.loadtxt(file, skiprows=60)
    return (
        data[:, 1:],
        data[:, 0],
        np.array(re.findall(r"(?m)^ +B\d+ +(\S+)", file.read_text()), float),
    )


def towns(n=60):
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"x": rng.normal(size=n), "town": np.array(list("abcd"))[np.arange(n) % 4]})
    return X, X["x"] + np.arange(n) % 4 + rng.normal(size=n)


def scattered(n=40, p=8, seed=0, density=0.3):
    """With an empty row, an empty column, and a column that is twice another."""
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 9, (n, p)) * (rng.random((n, p)) < density) / 4
    X[:, 1], X[:, 2], X[0] = 0, 2 * X[:, 3], 0
    return X, X @ rng.normal(size=p) + rng.normal(size=n) + 3


def words(n, p, per_row=8, seed=0):
    """Columns whose counts follow Zipf's law."""
    rng, odds = np.random.default_rng(seed), 1 / np.arange(1, p + 1)
    places = np.repeat(np.arange(n), per_row), rng.choice(p, n * per_row, p=odds / odds.sum())
    X = sparse.csr_array((np.ones(n * per_row), places), (n, p))
    return X, X @ rng.normal(size=p) + rng.normal(size=n)


def houses(n=60, seed=0, gaps=0.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "zone": rng.choice(["north", "south", "east"], n, p=[0.5, 0.3, 0.2]),
            "area": rng.lognormal(4, 0.4, n),
            "roof": rng.choice(["tile", "slate"], n),
            "built": rng.integers(1900, 2020, n).astype(float),
        }
    )
    y = 3 * X["area"] + 40 * (X["zone"] == "north") + X["built"] / 4 + rng.normal(0, 9, n)
    return X.mask((rng.random(X.shape) < gaps) & [True, True, False, False]), y.rename("price")


def by_hand(X, weight=None, degree=1):
    """Monomials of the filled numbers, then markers, then levels, each under its name."""
    weight = np.ones(len(X)) if weight is None else weight
    numbers = X.select_dtypes("number")
    means = numbers.mul(weight, axis=0).sum() / numbers.notna().mul(weight, axis=0).sum()
    expand = PolynomialFeatures(degree, include_bias=False).set_output(transform="pandas")
    columns = dict(expand.fit_transform(numbers.fillna(means)))
    columns |= {f"{c} is missing": X[c].isna() for c in numbers if X[c][weight > 0].hasnans}
    for c in X.columns.drop(numbers.columns):
        columns |= {f"{c}={v}": X[c] == v for v in sorted(set(X[c][weight > 0].dropna()))}
        columns |= {f"{c} is missing": X[c].isna()} if X[c][weight > 0].hasnans else {}
    return pd.DataFrame(columns).astype(float)


def differences(p, order):
    return np.diff(np.eye(p), order, axis=0)


def case(name):
    """X, y and the options."""
    rng = np.random.default_rng(5)
    (X, y), (wide, few) = table(14, 5), table(5, 8)
    units = 10.0 ** np.array([-8, 0, 7, 3, -2])
    x = np.arange(1, 17) / 4 - 0.125
    splines = BSpline.design_matrix(x, np.arange(-2.0, 7), 2).toarray()  # rows sum to exactly 1
    return {
        "differences": (X, y, {"penalty_matrix": differences(5, 2)}),
        "more rows": (X, y, {"penalty_matrix": rng.normal(size=(8, 5)), "prior": X[0]}),
        "dependent rows": (X, y, {"penalty_matrix": np.r_[differences(5, 1), differences(5, 2)]}),
        "units": (X * units, y, {"penalty_matrix": rng.normal(size=(3, 5)) * units}),
        "zeros": (X, y, {"penalty_matrix": np.zeros((2, 5))}),
        "wide": (wide, few, {"penalty_matrix": differences(8, 1), "prior": wide[0]}),
        "splines": (splines, np.sin(2 * x), {"penalty_matrix": differences(6, 2)}),
        "levels": (np.eye(4)[np.arange(14) % 4], y, {"penalty_matrix": differences(4, 1)}),
        "prior": (X, y, {"prior": 2.0, "standardize": True}),
        "no intercept": (X, y, {"penalty_matrix": X[:2], "prior": X[0], "fit_intercept": False}),
        "penalised intercept": (
            X, y, {"penalty_matrix": X[:2], "prior": X[0], "penalize_intercept": True},
        ),
    }[name]  # fmt: skip


def wages(n=90):
    """Two crossed categories of uneven sizes, and a number."""
    rng = np.random.default_rng(2)
    school = rng.choice(4, n, p=[0.3, 0.4, 0.2, 0.1])
    region = rng.integers(6, size=n)
    age = rng.integers(20, 65, n)
    return pd.DataFrame(
        {
            "age": age,
            "school": np.array(["BA", "HS", "MA", "PhD"])[school],
            "region": np.array(list("uvwxyz"))[region],
            "wage": 20 + age / 3 + 4 * school + 3 * np.sin(region) + rng.normal(0, 3, n),
        }
    )


def ratings(n=120, seed=0, nested=False):
    """A large category, two smaller ones of which one may hold the other, and awkward numbers."""
    rng = np.random.default_rng(seed)
    odds = 1 / np.arange(3, 33)
    user = rng.choice(30, n, p=odds / odds.sum())
    film = rng.integers(9, size=n)
    X = pd.DataFrame(
        {
            "genre": [f"g{i}" for i in (film // 3 if nested else rng.integers(3, size=n))],
            "year": rng.integers(1990, 2020, n),
            "user": [f"u{i}" for i in user],
            "price": 1e-3 * rng.lognormal(size=n),
            "film": [f"f{i}" for i in film],
        }
    )
    y = rng.normal(size=30)[user] + rng.normal(size=9)[film] + X["year"] / 20 + rng.normal(size=n)
    return X, y.to_numpy()
