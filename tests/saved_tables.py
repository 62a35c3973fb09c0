"""Small tables for the tests to save as files, and the check that a file was fitted right."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import refit, table

A = np.arange(30) * 1.5
FRAME = pd.DataFrame({"a": A, "b": A % 7, "y": 2 * A + 1})
FIT = ("--target", "y", "--lam", 0)


def plain_table():
    X, y = table(30, 3)
    return pd.DataFrame(np.c_[X, y].round(4), columns=["a", "b c", "année", "y"])


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


def assert_fits(found, frame, target, weight=None):
    X = frame.drop(columns=target)
    coef, intercept = refit(X.to_numpy(float), frame[target].to_numpy(float), 0.1, weight)
    assert found["n_rows"] == len(frame) and sorted(found["coef"]) == sorted(X.columns)
    assert_allclose([found["coef"][name] for name in X], coef[:, 0], rtol=1e-8, atol=1e-11)
    assert found["intercept"] == pytest.approx(intercept[0], rel=1e-8)
