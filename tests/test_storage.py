"""Saved models."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import table

from jaxridge import Ridge, RidgeCV, load

VERSION_1 = Path(__file__).parent / "fixtures" / "model-v1.json"


@pytest.mark.parametrize("targets", [None, 1, 3])
@pytest.mark.parametrize(
    "model",
    [
        Ridge(0.1, degree=3, standardize=True),
        Ridge(radius=0.5, penalty_factor=[0, 1, 2]),
        Ridge(0.1, optimizer="sgd", fit_intercept=False),
        RidgeCV(degree=[1, 2], per_target=True),
    ],
    ids=repr,
)
def test_a_loaded_model_predicts_bit_for_bit(model, targets, tmp_path):
    X, y = table(50, 3, targets)
    model.fit(X, y).save(tmp_path / "m.json")
    loaded = load(tmp_path / "m.json")
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert_array_equal(loaded.lam_, model.lam_)
    assert_allclose(loaded.fit(X, y).coef_, model.coef_, rtol=1e-9)


def test_the_extra_digits_of_a_polynomial_in_years_are_saved(tmp_path):
    x = 1990 + np.arange(30.0)[:, None]
    model = Ridge(0, degree=5).fit(x, np.sin(np.arange(30) / 4))
    model.save(tmp_path / "m.json")
    assert_array_equal(load(tmp_path / "m.json").predict(x), model.predict(x))


def test_a_version_1_file_opens_whole(tmp_path):
    """It was fitted to y = 1 + 2x + 3x², plus 4 for the kind "b"."""
    model = load(VERSION_1)
    assert_allclose(model.predict(pd.DataFrame({"kind": ["a", "b"], "x": [10, -1]})), [321, 6])
    model.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(VERSION_1.read_text())


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_earlier_file_whole(failure, tmp_path, monkeypatch):
    def fail(_):
        raise failure

    (file := tmp_path / "m.json").write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(failure):
        Ridge().fit(*table()).save(file)
    assert file.read_text() == "earlier" and list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("key", json.loads(VERSION_1.read_text()))
def test_a_file_without_any_one_key_is_refused(key, tmp_path):
    document = json.loads(VERSION_1.read_text())
    del document[key]
    (tmp_path / "m.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="damaged|not a jaxridge model"):
        load(tmp_path / "m.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "newer"),
        ({"coef": [[1.0]]}, "coef"),
        ({"intercept": [float("nan")]}, "finite"),
        ({"inputs": ["z", "kind=a", "kind=b"]}, "disagree"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(change, message, tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(json.loads(VERSION_1.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "m.json")
