"""Paths: their grids, published figures, training along them, and other tools' penalties."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model
from numpy.testing import assert_allclose
from oracles import exact, relative, table

from jaxridge import Ridge, convert_lam, ridge_path

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")
X, Y = table()


def df(X, lam):
    s = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2 / len(X)
    return (s / (s + lam)).sum()


@pytest.fixture(scope="module")
def published(shared):
    folder = shared / "published"
    tables = {
        name: pd.read_csv(folder / f"{name}.csv") for name in ("longley", "cement", "acetylene")
    }
    return json.loads((folder / "figures.json").read_text()) | tables


def test_every_column_of_the_path_in_the_order_given():
    path = ridge_path(X, Y, [1.0, 0.0, 0.01])
    for i, lam in enumerate([1.0, 0.0, 0.01]):
        coef, intercept = exact(X, Y, lam)
        assert_allclose(
            np.r_[path.coefs[i], path.intercepts[i]], np.r_[coef, intercept], rtol=1e-11
        )
        right = [df(X, lam), np.linalg.norm(coef), np.var(X @ coef - Y)]
        assert_allclose([path.df[i], path.radius[i], path.train_error[i]], right, rtol=1e-11)
    assert path.to_frame()["x2"].tolist() == path.coefs[:, 2].tolist()


def test_the_default_grid_runs_from_least_squares_to_zero():
    path, free = ridge_path(X * 1e6, Y), exact(X * 1e6, Y, 0)[0]
    assert relative(path.coefs[0], free) < 2e-3 and path.radius[-1] < 2e-3 * np.linalg.norm(free)


def test_df_radius_and_fraction_are_hit_exactly():
    def norms(path):
        return [np.linalg.norm(exact(X, Y, lam)[0]) for lam in path.lams]

    assert_allclose(
        [df(X, lam) for lam in ridge_path(X, Y, df=[0.1, 2, 5]).lams], [0.1, 2, 5], 1e-12
    )
    assert_allclose(norms(ridge_path(X, Y, radius=[0.01, 0.5])), [0.01, 0.5], rtol=1e-12)
    full = np.linalg.norm(exact(X, Y, 0)[0])
    assert_allclose(norms(ridge_path(X, Y, fraction=[0.3, 1])), [0.3 * full, full], rtol=1e-12)


def test_a_penalty_factor_of_zero_frees_a_feature():
    path = ridge_path(X, Y, [0.5, 1e12], penalty_factor=[0, 1, 2, 3, 4])
    assert_allclose(path.coefs[0], exact(X, Y, 0.5, penalty_factor=[0, 1, 2, 3, 4])[0], rtol=1e-11)
    assert path.coefs[1, 0] == pytest.approx(np.polyfit(X[:, 0], Y, 1)[0])
    assert path.df[1] == pytest.approx(1)


@pytest.mark.parametrize("standardize", [False, True])
def test_the_trained_path_follows_the_exact_one(prostate, standardize):
    path = ridge_path(*prostate, optimizer="adam", standardize=standardize)
    assert (path.status == "converged").all() and path.coef_error.max() <= 1e-6
    for i in (0, 50, 99):
        right = exact(*prostate, path.lams[i], standardize=standardize)[0]
        assert 0 < relative(path.coefs[i], right) <= 1e-6


def test_elements_of_statistical_learning(published, prostate_table):
    figures, inputs = published["prostate_esl_table_3_3"], prostate_table.iloc[:, :8]
    X, y = (inputs - inputs.mean()) / inputs.std(), prostate_table["lpsa"]
    train = prostate_table["train"] == "T"
    path = ridge_path(X[train], y[train], df=[8, 5])
    for i, (column, within) in enumerate([("ls", 5e-4), ("ridge", 3e-3)]):
        assert_allclose(path.coefs[i], figures[column]["coef"][1:], atol=within)
        squares = (X[~train] @ path.coefs[i] + path.intercepts[i] - y[~train]) ** 2
        assert squares.mean() == pytest.approx(figures[column]["test_error"], abs=within)
        assert squares.sem() == pytest.approx(figures[column]["std_error"], abs=within)
    assert path.intercepts[0] == pytest.approx(figures["ls"]["coef"][0], abs=5e-4)

    grid = np.arange(0, 10, 0.01) / 67
    chosen = ridge_path(inputs[train], y[train], grid, cv="gcv", standardize=True).best_lam
    assert 67 * chosen == pytest.approx(published["prostate_train_lm_ridge"]["gcv_lambda"])


def test_longley(published):
    data, mass, friendly = (published[k] for k in ("longley", "longley_mass", "longley_genridge"))
    X, y = data[mass["terms"][1:]], data[mass["response"]]
    path = ridge_path(X, y, np.arange(1001) * 1e-4 / 16, cv="gcv", standardize=True)
    assert_allclose(
        np.r_[path.intercepts[0], path.coefs[0]], mass["coef_lambda_0"], atol=1e-8, rtol=1e-10
    )
    assert 16 * path.best_lam == pytest.approx(mass["gcv_lambda"])
    X, y, figures = data[friendly["terms"]], data[friendly["response"]], friendly["scaled_coef"]
    path = ridge_path(X, y, convert_lam(list(map(float, figures)), "mass", y), standardize=True)
    assert_allclose(path.coefs * X.std(ddof=0).to_numpy(), list(figures.values()), atol=5.1e-7)


def test_hald_cement(published):
    figures, data = published["hald_lmridge"], published["cement"]

    def along(key, factor=1):
        lams = [float(k) * factor for k in figures[key]]
        path = ridge_path(data[figures["terms"][1:]], data["y"], lams, standardize=True)
        return path, list(figures[key].values())

    path, right = along("coef")
    assert_allclose(np.c_[path.intercepts, path.coefs], right, atol=5.1e-6)
    path, right = along("df")
    assert_allclose(path.df, right, atol=1e-4)
    path, right = along("press", 13 / 12)
    assert_allclose(13 * path.cv_error, right, atol=1e-3)


def test_acetylene(published):
    figures, data = published["acetylene_sas"], published["acetylene"]
    X = np.c_[data[["temp", "ratio", "time"]], data.temp * data.ratio, data.temp**2]
    path = ridge_path(X, data["yield"], [0, 0.002], standardize=True)
    for i, k in enumerate(["0", "0.002"]):
        found = map(round, [path.intercepts[i], *path.coefs[i]], [3, 2, 3, 3, 3, 3])  # as printed
        assert list(found) == pytest.approx(figures[k]["coef"])
        assert (16 * path.train_error[i] / 10) ** 0.5 == pytest.approx(figures[k]["rmse"], abs=5e-6)


def test_scikit_learns_alpha():
    weight = np.linspace(1, 3, 40)
    peer = sklearn.linear_model.Ridge(7.0).fit(X, Y, weight)
    fit = Ridge(convert_lam(7.0, "sklearn", Y, weight)).fit(X, Y, weight)
    assert_allclose(fit.coef_, peer.coef_, rtol=1e-10)


def test_glmnets_lambda(tmp_path):
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(glmnet)"]).returncode
    ):
        pytest.skip("R with glmnet is not installed")
    weight = np.linspace(1, 3, 40)
    np.savetxt(tmp_path / "data", np.c_[weight, Y, X])
    script = """d <- as.matrix(read.table("data"))
        fit <- glmnet::glmnet(d[, -(1:2)], d[, 2], weights=d[, 1], alpha=0,
                              lambda=0.7, thresh=1e-20)
        cat(sprintf("%.15g", as.vector(coef(fit))))"""
    printed = subprocess.check_output(["Rscript", "-e", script], cwd=tmp_path, text=True)
    fit = Ridge(convert_lam(0.7, "glmnet", Y, weight), standardize=True).fit(X, Y, weight)
    assert_allclose(np.r_[fit.intercept_, fit.coef_], np.array(printed.split(), float), rtol=1e-7)
