"""Correct digits on NIST's certified linear regressions, beside scikit-learn and NumPy."""

import argparse
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from output import save
from sklearn import linear_model
from sklearn.preprocessing import PolynomialFeatures

from jaxridge import Ridge


def digits(file):
    """−log10 of the worst coefficient's relative error, from 0 to 15."""
    data = np.loadtxt(file, skiprows=60, ndmin=2)
    X, y = data[:, 1:], data[:, 0]
    certified = dict(re.findall(r"(?m)^ +(B\d+) +(\S+)", file.read_text()))
    intercept, right = "B0" in certified, np.array(list(certified.values()), float)
    degree = (len(right) - intercept) // X.shape[1]
    F = PolynomialFeatures(degree, include_bias=intercept).fit_transform(X)
    ours = Ridge(0, degree=degree, fit_intercept=intercept).fit(X, y)
    with warnings.catch_warnings(action="ignore"):
        theirs = linear_model.Ridge(0, fit_intercept=intercept).fit(F[:, int(intercept) :], y)
    found = {
        "jaxridge": np.r_[ours.intercept_, ours.coef_],
        "scikit-learn Ridge": np.r_[theirs.intercept_, theirs.coef_],
        "NumPy lstsq": np.linalg.lstsq(F, y)[0],
    }
    errors = {name: np.max(abs(w[-len(right) :] / right - 1)) for name, w in found.items()}
    return abs(np.log10(pd.Series(errors).clip(1e-15, 1)))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds the .dat files, such as Filip.dat")
files = sorted(parser.parse_args().folder.glob("*.dat"))
if not files:
    parser.error("that folder has no .dat files")
table = pd.DataFrame({file.stem: digits(file) for file in files}).T
print(table.to_string(float_format="{:.1f}".format))
ax = table.plot.bar(figsize=(11, 4.2), rot=0, ylabel="correct digits", ylim=(0, 17))
ax.legend(loc="upper center", ncols=3)
ax.figure.set_layout_engine("constrained")
save(ax.figure, "nist")
