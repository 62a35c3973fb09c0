"""LIBSVM files, whose features go by their indices."""

import bz2
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import table
from saved_tables import assert_fits
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import jaxridge


@pytest.mark.parametrize(("name", "first"), [("t.svm", 1), ("train", 0)])
def test_libsvm_is_fitted_predicted_and_scored_by_index(cli, fit, name, first):
    X, y = table(30, 4)
    X[np.random.default_rng(0).random(X.shape) < 0.4] = 0
    dump_svmlight_file(X, y, name, zero_based=first == 0, comment="made up")
    frame = pd.DataFrame(X, columns=[str(first + j) for j in range(4)]).assign(y=y)
    found = fit(name, "--save", "m.json", "--out", "out", target=None).json
    assert_fits(found, frame, "y")
    # These rows lack the first and the last index, and have one that the fit never met.
    Path("new.txt").write_text(f"3 {first + 1}:2 9:1\n0\n")
    right = found["intercept"] + np.array([2 * found["coef"][str(first + 1)], 0])
    assert_allclose(cli("predict", "m.json", "new.txt", "--json").json["predictions"], right)
    mse = cli("score", "m.json", "new.txt", "--json").json["mse"]
    assert mse == pytest.approx(np.mean((right - [3, 0]) ** 2))


def test_libsvm_files_of_different_widths_are_one_sparse_table(fit, monkeypatch):
    Path("1.svm").write_text("1 1:2\n4 1:1 2:5\n")
    Path("2.svm.bz2").write_bytes(bz2.compress(b"2 3:1\n7 1:3 3:4\n"))
    given_X, pieces = [], jaxridge.Frames.remembered
    monkeypatch.setattr(
        jaxridge.Frames,
        "remembered",
        lambda self, *how: given_X.append(next(self.pieces())[0]) or pieces(self, *how),
    )
    rows = [[2, 0, 0, 1], [1, 5, 0, 4], [0, 0, 1, 2], [3, 0, 4, 7]]
    assert_fits(fit("*.svm*", target=None).json, pd.DataFrame(rows, columns=list("123y")), "y")
    assert sparse.issparse(given_X[0])


def test_any_other_file_needs_a_target(fit, frame):
    frame.to_csv("t.csv", index=False)
    assert "--target: one of a, b c" in fit("t.csv", target=None, code=2).err


@pytest.mark.parametrize("zero_based", [True, False])
def test_a_file_that_counts_from_another_index_is_refused(cli, fit, zero_based):
    X, y = table(30, 4)
    dump_svmlight_file(X, y, "train.svm", zero_based=not zero_based)
    dump_svmlight_file(X, y, "test.svm", zero_based=zero_based)
    assert "Warning" not in fit("train.svm", "--save", "m.json", target=None).err
    assert "Warning" not in cli("score", "m.json", "train.svm").err
    for command in ("score", "predict"):
        assert "seem to count from" in cli(command, "m.json", "test.svm", code=2).err
        assert "30 of the 120" in cli(command, "m.json", "test.svm", "--unseen", "ignore").err
