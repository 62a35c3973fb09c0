"""Intervals, REML and structured penalties from the shell give what Python does."""

import io
import string

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import towns

from jaxridge import Ridge, RidgeCV
from jaxridge.exact import solvers

FIT = ("fit", "towns.csv", "--target", "y")


@pytest.fixture
def data(cli):
    X, y = towns()
    X.assign(y=y, z=y**2).to_csv("both.csv", index=False)
    X.assign(y=y).to_csv("towns.csv", index=False)
    return X, y


def test_fit_prints_writes_and_saves_intervals(cli, data):
    right = Ridge(0.1).fit(*data)
    out = cli(*FIT, "--lam", 0.1, "--intervals", "--out", "out", "--save", "model.json").out
    assert "std_error" in out and "R²" in out and "Held-out error" in out
    written = pd.read_csv("out/intervals.csv", index_col="feature")
    pd.testing.assert_frame_equal(written, right.coef_table().to_frame())
    found = pd.read_csv(
        io.StringIO(cli("predict", "model.json", "towns.csv", "--interval", 0.9).out)
    )
    assert list(found) == ["y", "y (lower)", "y (upper)"]
    assert_allclose(found.T, [right.predict(data[0]), *right.predict_interval(data[0], 0.9)])


def test_several_targets_as_json(cli, data):
    X, y = data
    right = Ridge(0.1).fit(X, np.c_[y, y**2])
    flags = ("--target", "y,z", "--lam", 0.1, "--intervals", "--json", "--save", "model.json")
    found = cli("fit", "both.csv", *flags).json
    assert_allclose(found["sigma2"], right.sigma2_)
    assert_allclose(
        [row["upper"] for row in found["intervals"]], right.coef_table().to_frame().upper
    )
    found = cli("predict", "model.json", "both.csv", "--interval", 0.95, "--json").json
    assert_allclose([found["lower"], found["upper"]], right.predict_interval(X))


def test_what_has_no_intervals_says_why(cli, data):
    cli(*FIT, "--save", "model.json")
    assert "--intervals" in cli("predict", "model.json", "towns.csv", "--interval", 0.9, code=2).err
    pd.read_csv("towns.csv").eval("twice = 2 * x").to_csv("towns.csv", index=False)
    assert "linearly dependent" in cli(*FIT, "--lam", 0, "--intervals", code=2).err


def test_reml_and_groups(cli, data):
    assert "chosen by REML" in cli(*FIT, "--cv", "reml").out
    right = RidgeCV(cv="reml", penalty_groups={"place": "town"}).fit(*data)
    found = cli(*FIT, "--cv", "reml", "--penalty-groups", "place=town", "--json").json
    assert found["group_lams"] == pytest.approx(right.group_lams_) and found["search_converged"]
    assert_allclose(list(found["coef"].values()), right.coef_)
    held_out = RidgeCV([1.0], penalty_factor=right.search_.penalty_factor).fit(*data)
    assert found["cv_error"] == pytest.approx(held_out.path_.cv_error[0])


def test_a_penalty_matrix_and_a_prior(cli, data):
    right = Ridge(2.0, penalty_matrix=[[1, 0, 0, 0, 0], [0, 1, -1, 0, 0]], prior=0.5).fit(*data)
    flags = ("--penalty-matrix", "1,0,0,0,0;0,1,-1,0,0", "--prior", 0.5, "--json")
    assert_allclose(list(cli(*FIT, "--lam", 2, *flags).json["coef"].values()), right.coef_)


def test_intervals_take_the_direct_solver_or_are_refused_before_the_fit(cli, monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.choice(list(string.ascii_lowercase), 200) for name in "ab"})
    X.assign(y=(y := rng.normal(size=200))).to_csv("towns.csv", index=False)
    monkeypatch.setattr(solvers, "SMALL_FACTOR", 0)
    monkeypatch.setattr(solvers, "KRYLOV_WORK", 0)
    assert cli(*FIT, "--lam", 0.1, "--json").json["method"] == "krylov"
    found = cli(*FIT, "--lam", 0.1, "--intervals", "--json").json
    assert_allclose(found["sigma2"], Ridge(0.1, solver="direct").fit(X, y).sigma2_)
    monkeypatch.setattr(solvers, "MAX_CELLS", 0)
    monkeypatch.delattr(Ridge, "fit")
    error = cli(*FIT, "--lam", 0.1, "--intervals", code=2).err
    assert "Leave out --intervals, or insist with --solver direct" in error
