"""What `jaxridge fit` prints first, and which residuals it draws."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import refit, table
from sklearn.metrics import r2_score

from jaxridge.plots import canvas

FIT = ("fit", "t.csv", "--target", "y", "--lam", 0.1)


@pytest.mark.parametrize("flags", [[], ["--intervals"], ["--solver", "krylov"]])
def test_a_long_table_follows_the_summary_and_is_ranked_whatever_the_units(cli, flags):
    X, y = table(80, 45)
    X *= 10.0 ** (np.arange(45) % 4)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv("t.csv", index=False)
    effects = refit(X / X.std(axis=0), y, 0.1)[0][:, 0] / y.std()
    largest = np.argsort(-abs(effects))[:20]
    out = cli(*FIT, "--standardize", *flags).out
    assert out.startswith("lam 0.1; degree 1; 80 rows.") and "20 largest of 45" in out
    rows = [line.split() for line in out.splitlines() if line.startswith("x")]
    assert [row[0] for row in rows] == [f"x{j}" for j in largest]
    assert_allclose([float(row[-1]) for row in rows], effects[largest], rtol=1e-3)


def test_the_residuals_are_the_held_out_ones_of_the_rows_that_count(cli, monkeypatch):
    def save(figure, file):
        figures.append(figure)
        file.touch()

    figures = []
    monkeypatch.setattr(canvas, "save", save)
    X, y = table(12, 2)
    rows = pd.DataFrame(X).add_prefix("x").assign(y=y, w=np.arange(12) > 0).astype(float)
    rows.to_csv("t.csv", index=False)
    cli(*FIT, "--weights", "w", "--out", "out")
    axis = figures[0].axes[1]
    right = []
    for i in range(1, 12):
        coef, intercept = refit(np.delete(X, [0, i], 0), np.delete(y, [0, i]), 0.1)
        right.append(y[i] - (X[i] @ coef + intercept)[0])
    assert axis.get_title() == "Held-out residuals"
    assert_allclose(axis.collections[0].get_offsets()[:, 1], right, rtol=1e-9)


@pytest.mark.parametrize("flags", [[], ["--no-fit-intercept"], ["--solver", "krylov"]])
def test_r2_is_scikit_learns_on_the_held_out_and_on_the_fitted_rows(cli, flags):
    X, y = table(40, 3)
    weight = np.arange(40) % 4
    pd.DataFrame(X).add_prefix("x").assign(y=y + 3, w=weight).to_csv("t.csv", index=False)
    command = (*FIT, *flags, "--weights", "w")
    found = cli(*command, "--json", "--out", "out").json
    rows = pd.read_csv("out/held-out.csv").dropna()
    right = r2_score(rows["y"], rows["y (held out)"], sample_weight=weight[rows["row"] - 1])
    assert found["cv_r2"] == pytest.approx(right) and f"R² {right:.4g}." in cli(*command).out
    fitted = X @ list(found["coef"].values()) + found["intercept"]
    assert found["r2"] == pytest.approx(r2_score(y + 3, fitted, sample_weight=weight))


@pytest.mark.parametrize("flags", [[], ["--cv", "reml"], ["--optimizer", "lbfgs"]])
def test_groups_show_their_lams_and_no_error_that_they_were_tuned_on(cli, flags):
    X, y = table(40, 3)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv("t.csv", index=False)
    command = ("fit", "t.csv", "--target", "y", "--penalty-groups", "g=x0", "--intervals", *flags)
    found = cli(*command, "--json").json
    assert found["lam"] == found["group_lams"] and list(found["lam"]) == ["g", "rest"]
    assert found["cv"] is found["cv_error"] is found["cv_r2"] is None
    out = cli(*command, "--out", "out").out
    assert out.count(" for g, ") == 2 and "MSE" not in out
    assert f"R² of y on the fitted rows: {found['r2']:.4g}." in out
    assert not Path("out/held-out.csv").exists() and not Path("out/path.csv").exists()
