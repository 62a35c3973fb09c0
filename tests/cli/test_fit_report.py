"""What `jaxridge fit` prints first, and which residuals it draws."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import refit, table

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
