"""Models that each release really saved. The README beside them says how they were made."""

import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from textbook import FIXTURES, TABLE

import jaxridge
from jaxridge import Ridge

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

RENAMED = {
    "factor": "direct",
    "optimistic_adam": "optimistic_adam_v2",
    "schedule_free": "schedule_free_adamw",
}


def read_json(file):
    return json.loads(file.read_text(encoding="utf-8"))


def read_csv(file):
    return pl.read_csv(file).to_pandas()  # polars reads every digit


@dataclass
class Saved:
    file: Path
    recorded: dict  # what its own release gave for `rows`
    rows: pd.DataFrame
    fitted_rows: pd.DataFrame | None  # None if no fixture holds them

    @property
    def document(self):
        return read_json(self.file)

    @property
    def takes_one_hot(self):
        return self.document["version"] == 1 and bool(self.document["categories"])

    def inputs(self, rows):
        """The columns that the file names, which in format 1 are one-hot."""
        document = self.document
        if not document["named"]:
            return rows.iloc[:, : len(document["inputs"])].to_numpy()
        if self.takes_one_hot:
            categories = list(document["categories"])
            rows = pd.get_dummies(rows, columns=categories, prefix_sep="=", dtype=float)
        return rows.reindex(columns=document["inputs"], fill_value=0.0)

    def text(self):
        """The rows with each category as one column."""
        if not self.takes_one_hot:
            return self.inputs(self.rows)
        numbers = [name for name in self.document["inputs"] if "=" not in name]
        return self.rows[numbers + list(self.document["categories"])]

    def write_rows(self, file):
        rows = self.rows
        if not self.document["named"]:
            rows = pd.DataFrame(self.inputs(rows), columns=self.document["inputs"])
        rows.to_csv(file, index=False)

    def every_form(self):
        """Each form of the rows that the model took in its own release."""
        text = self.text()
        forms = [text]
        if self.document["named"]:
            forms.append(pl.from_pandas(text))
        if self.document["categories"]:
            forms.append(self.rows.iloc[:, ::-1])
        if self.takes_one_hot:
            one_hot = self.inputs(self.rows)
            forms += [one_hot, one_hot.to_numpy()]
        return forms


def saved_models():
    folder = FIXTURES / "released-0.1"
    new = read_csv(folder / "new.csv")
    train = read_csv(folder / "train.csv")
    for name, predictions in read_json(folder / "predictions.json").items():
        fitted_rows = None if name in ["commas", "arrays"] else train
        yield Saved(folder / f"{name}.json", {"predictions": predictions}, new, fitted_rows)
    for folder in [FIXTURES / "released-0.2", FIXTURES / "released-0.3"]:
        for name, recorded in read_json(folder / "recorded.json").items():
            yield Saved(folder / f"{name}.json", recorded, TABLE[:5], TABLE)


def each_model(condition=lambda saved: True):
    chosen = filter(condition, saved_models())
    return pytest.mark.parametrize(
        "saved", list(chosen), ids=lambda saved: f"{saved.file.parent.name}-{saved.file.stem}"
    )


def has_intervals(saved):
    return "intervals" in saved.document


def is_weighted(saved):
    return any(map(saved.file.match, ["released-0.2/weights.json", "released-0.3/gaps.json"]))


def is_trained(saved):
    return "optimizer" in saved.document["options"]


@pytest.fixture(params=["as-saved", "saved-again"])
def file(request, saved, tmp_path):
    """The released file, and the one that it gives when it is loaded and saved."""
    if request.param == "as-saved":
        return saved.file
    again = tmp_path / "again.json"
    jaxridge.load(saved.file).save(again, intervals=has_intervals(saved))
    return again


def modern(value):
    """A solver or an optimizer under today's name, with any hyperparameters."""
    if not isinstance(value, str):
        return value
    name, colon, hyperparameters = value.partition(":")
    return RENAMED.get(name, name) + colon + hyperparameters


@each_model()
def test_a_model_opens_whole(saved, file):
    document = saved.document
    model = jaxridge.load(str(file))
    assert isinstance(model, Ridge)
    assert list(model.features_) == document["features"]
    assert_array_equal(model.coef_, document["coef"][0] if document["flat"] else document["coef"])
    assert_array_equal(np.ravel(model.intercept_), document["intercept"])
    assert_array_equal(model.lam_, document["lam"])
    assert model.n_features_in_ == len(document["inputs"])
    if document["named"]:
        assert list(model.feature_names_in_) == document["inputs"]
    for key, value in document["report"].items():
        assert modern(getattr(model, f"{key}_")) == modern(value)
    for key, value in document["options"].items():
        np.testing.assert_equal(modern(model.get_params()[key]), modern(value), err_msg=key)


@each_model()
def test_a_model_predicts_what_it_did_from_the_inputs_that_it_took(saved, file):
    model = jaxridge.load(file)
    for rows in saved.every_form():
        assert_allclose(model.predict(rows), saved.recorded["predictions"], rtol=1e-12)


@each_model(lambda saved: saved.takes_one_hot)
def test_a_model_of_one_hot_inputs_refuses_a_new_level(saved, file):
    category = next(iter(saved.document["categories"]))
    with pytest.raises(ValueError, match="west"):
        jaxridge.load(file).predict(saved.text().assign(**{category: "west"}))


@each_model()
def test_a_model_predicts_what_it_did_in_the_shell(cli, saved, file):
    saved.write_rows("new.csv")
    right = saved.recorded["predictions"]
    found = read_csv(io.StringIO(cli("predict", file, "new.csv").out))[saved.document["targets"]]
    assert_allclose(found, np.reshape(right, found.shape), rtol=1e-12)
    found = cli("predict", file, "new.csv", "--json").json
    assert_allclose(found["predictions"], right, rtol=1e-12)


@each_model(lambda saved: saved.document["na"] or saved.document["decimal"] == ",")
def test_a_model_keeps_its_marks_of_missing_values_and_decimals(cli, saved, file):
    document = saved.document
    rows = saved.rows.copy()
    rows.iloc[1, 0] = float(document["na"][0])
    rows.to_csv("new.csv", index=False, sep=";", decimal=document["decimal"])
    found = cli("predict", file, "new.csv", "--drop-missing", "--json").json["predictions"]
    assert found.pop(1) is None
    assert_allclose(found, np.delete(saved.recorded["predictions"], 1), rtol=1e-12)
    assert read_json(file)["decimal"] == document["decimal"]


@each_model(has_intervals)
def test_a_model_keeps_its_covariance_and_its_errors(saved, file):
    model = jaxridge.load(file)
    recorded = saved.recorded
    assert_allclose([model.df_, model.sigma2_], [recorded["df"], recorded["sigma2"]])
    variances = np.diagonal(model.covariance(kind="posterior"), axis1=-2, axis2=-1)
    assert_allclose(np.sqrt(variances).ravel(), recorded["std_error"])
    table = model.coef_table()
    assert table.cv_error == pytest.approx(recorded["cv_error"])
    if "r2" in recorded:
        assert_allclose(table.r2, recorded["r2"])


@each_model(has_intervals)
def test_the_posterior_intervals_of_a_model_are_those_that_it_gave(saved, file):
    model = jaxridge.load(file)
    recorded = saved.recorded
    table = model.coef_table(kind="posterior").to_frame()
    assert_allclose(table["std_error"], recorded["std_error"])
    for rows in saved.every_form():
        ends = model.predict_interval(rows, sample_weight=np.ones(len(rows)), kind="posterior")
        assert_allclose(ends, [recorded["lower"], recorded["upper"]])


@each_model(has_intervals)
def test_a_model_has_the_same_intervals_in_the_shell(cli, saved, file):
    saved.write_rows("new.csv")
    found = cli("predict", file, "new.csv", "--interval", 0.95, "--json").json
    right = jaxridge.load(saved.file).predict_interval(saved.text())
    assert_allclose([found["lower"], found["upper"]], right)


# A new row of a weighted model has the mean weight, and the command takes no other.
@each_model(lambda saved: has_intervals(saved) and not is_weighted(saved))
def test_the_posterior_intervals_in_the_shell_are_those_that_it_gave(cli, saved):
    saved.write_rows("new.csv")
    flags = ["--interval", 0.95, "--kind", "posterior", "--json"]
    found = cli("predict", saved.file, "new.csv", *flags).json
    for end in ["lower", "upper"]:
        assert_allclose(found[end], saved.recorded[end])


def refitted(saved, file):
    """A clone's predictions, once it is fitted on the rows that the model was."""
    document = saved.document
    rows = saved.fitted_rows
    targets = document["targets"]
    y = rows[targets[0] if document["flat"] else targets]
    model = clone(jaxridge.load(file))
    model.fit(saved.inputs(rows), y, rows["w"] if is_weighted(saved) else None)
    assert list(model.features_) == document["features"]
    return model.predict(saved.inputs(saved.rows))


@each_model(lambda saved: saved.fitted_rows is not None and not is_trained(saved))
def test_a_clone_of_a_model_fits_it_again(saved, file):
    assert_allclose(refitted(saved, file), saved.recorded["predictions"], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
@each_model(is_trained)
def test_a_clone_of_a_trained_model_trains_it_again(saved, file):
    # Another release may tune another rate, and draw other rows from the same seed.
    error = 0.1 if saved.document["options"]["batch_size"] else 1e-3
    right = np.array(saved.recorded["predictions"])
    assert_allclose(refitted(saved, file), right, rtol=0, atol=error * abs(right).max())
