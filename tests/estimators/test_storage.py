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

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "model-v1.json"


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
    again = load(tmp_path / "again.json")
    one_hot = pd.DataFrame({"x": [10, -1], "kind=a": [1, 0], "kind=b": [0, 1]})
    assert_allclose(again.predict(one_hot), [321, 6])
    assert again.get_params() == model.get_params()


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_earlier_file_whole(failure, tmp_path, monkeypatch):
    def fail(_):
        raise failure

    (file := tmp_path / "m.json").write_text(earlier := VERSION_1.read_text())
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(failure):
        Ridge().fit(*table()).save(file)
    assert file.read_text() == earlier and list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("content", [b"a,b\n1,2\n", b'{"a": 1}', b"{\xff", b"[]", b" "])
def test_only_a_model_or_an_empty_file_is_replaced(content, tmp_path):
    model = Ridge().fit(*table())
    (file := tmp_path / "m.json").write_bytes(content)
    with pytest.raises(FileExistsError, match="not a saved model"):
        model.save(file)
    assert file.read_bytes() == content
    file.write_bytes(b"")
    model.save(file)
    Ridge(3.0).fit(*table()).save(file)
    assert load(file).lam_ == 3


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
        ({"version": 4}, "newer"),
        ({"coef": [[1.0]]}, "coef"),
        ({"intercept": [float("nan")]}, "finite"),
        ({"coef": [[float("inf"), 3.0, -2.0, 2.0]]}, "coef must hold finite"),
        ({"targets": ["y", "z"]}, "flat and targets disagree"),
        ({"flat": "no"}, "true or false"),
        ({"inputs": ["z", "kind=a", "kind=b"]}, "disagree"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(change, message, tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(json.loads(VERSION_1.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "m.json")


HOUSES = pd.DataFrame(
    {
        "zone": ["N", "S", None, "S", "N", "E"],
        "age": [3.0, np.nan, 40.0, 12.0, 7.0, 25.0],
        "ward": [1, 2, 2, 1, 3, 3],
        "area": [50.0, 72.0, 61.0, 90.0, 45.0, 120.0],
    }
)
PRICES = np.array([210.0, 280.0, 150.0, 330.0, 205.0, 390.0])


def saved(model, folder):
    model.save(folder / "m.json")
    return json.loads((folder / "m.json").read_text())


@pytest.fixture
def imputing():
    options = {"missing": "impute", "unseen": "ignore", "penalty_factor": {"zone": 3}}
    return Ridge(degree=2, categorical=["ward"], **options).fit(HOUSES, PRICES)


def test_a_file_keeps_the_means_the_levels_and_the_options(imputing, tmp_path):
    document, loaded = saved(imputing, tmp_path), load(tmp_path / "m.json")
    assert document["version"] == 3 and document["means"] == pytest.approx([17.4, 73])
    new = HOUSES.assign(area=[np.nan, 60, 70, 80, 90, 100]).iloc[:, ::-1]
    assert_array_equal(loaded.predict(new), imputing.predict(new), strict=True)
    assert loaded.features_ == imputing.features_ and saved(loaded, tmp_path) == document
    assert_allclose(loaded.fit(HOUSES, PRICES).coef_, imputing.coef_, rtol=1e-9)


@pytest.mark.parametrize(
    "change",
    [
        {"means": [1.0]},
        {"means": None},
        {"means": [1.0, float("inf")]},
        {"marked": [2]},
        {"marked": []},
        {"categories": {"zone": ["E", "N", "S", ""]}},
        {"span": [[0.0, 1.0]]},
    ],
    ids=str,
)
def test_a_damaged_encoding_is_refused(change, imputing, tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(saved(imputing, tmp_path) | change))
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "m.json")


def test_the_order_of_the_keys_does_not_matter(tmp_path):
    X = HOUSES[["zone", "ward", "area"]].fillna("W")
    model = Ridge(categorical=["ward"]).fit(X, PRICES)
    model.save(file := tmp_path / "m.json", intervals=True)
    document = json.loads(file.read_text())
    file.write_text(json.dumps(document, sort_keys=True))
    assert_array_equal(load(file).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        (None, "lam", -1.0),
        ("options", "lam", -1.0),
        ("options", "radius", "wide"),
        ("report", "digits", None),
        ("intervals", "held_out", {}),
        ("intervals", "held_out", {"cv": "GCV", "error": [-1.0]}),
    ],
)
def test_an_impossible_value_is_damage(part, key, value, tmp_path):
    RidgeCV().fit(*table()).save(file := tmp_path / "m.json", intervals=True)
    document = json.loads(file.read_text())
    (document[part] if part else document)[key] = value
    file.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="damaged"):
        load(file)
