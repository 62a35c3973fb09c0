"""Inputs on which one solver once missed what another knew, or was wrong without a warning."""

import jax
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from designs import Design, decimals
from numpy.testing import assert_allclose
from oracles import exact, relative
from scipy import sparse
from sklearn.preprocessing import SplineTransformer

from jaxridge import AccuracyWarning, Frames, Ridge, RidgeCV, descent, ridge_path, summarize

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")


def exactly(X, y, lam, weight=None, **model):
    """The coefficients in 300-digit arithmetic."""
    return Design(X, decimals(X), y, weight, 1, model, lam, []).solve(lam)[0]


def with_near_copy(seed, n, p, offset):
    """Numbers, of which the second copies the first to 7 digits, and a one-hot category."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X[:, 1] = X[:, 0] + 1e-7 * rng.normal(size=n)
    y = X @ np.arange(1, p + 1) + rng.normal(size=n)
    X[:, 0] += offset
    return np.c_[X, np.eye(p)[rng.integers(p, size=n)]], y


def with_rounded_constant(values):
    rng = np.random.default_rng(0)
    x = rng.normal(size=30)
    return np.c_[x, np.where(np.arange(30) % 3, *values)], 2 * x + rng.normal(size=30)


def metres_and_feet(dtype):
    metres = np.random.default_rng(0).uniform(1, 3, 30)
    return np.c_[metres, metres / 0.3048].astype(dtype), 2 * metres


@pytest.mark.parametrize("seed", range(16, 24))
def test_a_near_copy_beside_levels_under_uneven_weights(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(14, 10))
    y = rng.normal(size=14)
    X[:, 1] = X[:, 0] + 1e-7 * rng.normal(size=14)
    X[:, 0] += 1e4
    weight = 10.0 ** rng.integers(-5, 6, 14)
    X[:, 5:] = np.eye(5)[rng.integers(5, size=14)]
    assert relative(Ridge(1e-3).fit(X, y, weight).coef_, exactly(X, y, 1e-3, weight)) < 1e-8


@pytest.mark.parametrize("place", [0, 2])
def test_a_penalty_matrix_beside_timestamps_in_nanoseconds(place):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 4))
    y = X @ [1, 2, 3, 4] + rng.normal(size=50)
    X[:, place] = 1.7e18 + 9e15 * X[:, place]
    L = np.diff(np.eye(4), axis=0)
    right = exactly(X, y, 0.01, penalty_matrix=L)
    assert_allclose(Ridge(0.01, penalty_matrix=L).fit(X, y).coef_, right, rtol=1e-10)
    assert_allclose(ridge_path(X, y, [0.01], penalty_matrix=L).coefs[0], right, rtol=1e-10)


@pytest.mark.filterwarnings("ignore::jaxridge.AccuracyWarning")
def test_a_path_and_a_fit_decide_the_rank_alike():
    X, y = with_near_copy(0, 60, 4, 1e9)
    L = np.diff(np.eye(8), axis=0)
    path = ridge_path(X, y, [5e-10], penalty_matrix=L)
    assert relative(path.coefs[0], Ridge(5e-10, penalty_matrix=L).fit(X, y).coef_) < 1e-6


def test_a_held_out_outlier_along_a_direction_that_the_other_rows_hardly_show():
    X, y = with_near_copy(19, 30, 3, 1e7)
    X[0, :3] *= 1e4
    path = ridge_path(X, y, [1e-10], penalize_intercept=True)
    others = [np.delete(np.arange(len(y)), i) for i in range(len(y))]
    refits = [exact(X[rows], y[rows], 1e-10, penalize_intercept=True) for rows in others]
    right = [row @ coef + intercept for row, (coef, intercept) in zip(X, refits)]
    assert path.cv_error[0] == pytest.approx(np.mean((y - right) ** 2), rel=1e-9)


def test_training_takes_a_rounded_constant_for_a_constant():
    X, y = with_rounded_constant([0.3, 0.1 + 0.2])
    with jax.enable_x64(True):
        run = descent.train(X, y, 0.1, "sgd", standardize=True)
    right = exactly(X[:, :1], y, 0.1, standardize=True)
    assert run.status == "converged"
    assert_allclose(run.coef, [right[0], 0], rtol=1e-5)


def test_the_krylov_solver_knows_the_rounding_of_float32():
    third = np.float32(0.3)
    X, y = with_rounded_constant([third, np.nextafter(third, np.float32(1))])
    options = {"degree": 2, "standardize": True}
    found = Ridge(0.1, solver="krylov", **options).fit(X.astype("f4"), y).coef_
    assert found[1] == 0
    assert relative(found, Ridge(0.1, **options).fit(X.astype("f4"), y).coef_) < 1e-5


@pytest.mark.parametrize("unit", [1.8, 1800.0])
def test_the_krylov_solver_warns_of_a_dependency_that_rounding_hides(unit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 5))
    y = X.sum(axis=1) + rng.normal(size=40)
    X[:, 1] = unit * (X[:, 1] + 1e10)
    apart = Ridge(1e-5, solver="krylov").fit(sparse.csr_array(X), y)
    assert relative(apart.coef_, exactly(X, y, 1e-5)) < 1e-8
    X[:, 1] = unit * (X[:, 0] + 1e10)
    with pytest.warns(AccuracyWarning):
        Ridge(1e-5, solver="krylov").fit(sparse.csr_array(X), y)


@pytest.mark.filterwarnings("ignore::jaxridge.AccuracyWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_each_narrow_dtype_has_its_own_rounding(dtype):
    assert Ridge(0).fit(*metres_and_feet(dtype)).rank_ == 1


@pytest.mark.filterwarnings("ignore::jaxridge.AccuracyWarning")
@pytest.mark.parametrize("dtypes", [("f8", "f4"), ("f4", "f8")])
def test_rows_in_parts_are_as_uncertain_as_their_narrowest_part(dtypes):
    parts = [metres_and_feet(dtype) for dtype in dtypes]
    added = Ridge(0).partial_fit(*parts[0]).partial_fit(*parts[1])
    merged = Ridge(0).fit_summary(summarize(*parts[0]).merge(summarize(*parts[1])))
    frames = [pd.DataFrame(X, columns=["m", "ft"]).assign(y=y) for X, y in parts]
    streamed = Ridge(0).fit(Frames(lambda: iter(frames), "y"))
    right = 2 * np.array([1, 1 / 0.3048]) / (1 + 0.3048**-2)
    for fit in (added, merged, streamed):
        assert fit.rank_ == 1
        assert_allclose(fit.coef_, right, rtol=1e-5)


def test_reml_warns_of_a_root_whose_zeros_are_rounding_errors():
    rng = np.random.default_rng(0)
    x = np.sort(rng.random(150))
    y = np.sin(7 * x) + rng.normal(0, 0.3, 150)
    B = SplineTransformer(n_knots=20).fit_transform(x[:, None])
    D = np.diff(np.eye(22), 2, axis=0)
    _, values, Vt = np.linalg.svd(D.T @ D)
    root = np.sqrt(np.maximum(values, 1e-16))[:, None] * Vt

    def df(L):
        return RidgeCV(cv="reml", penalty_matrix=L, fit_intercept=False).fit(B, y).df_

    with pytest.warns(AccuracyWarning, match="singular values"):
        df(root)
    assert df(root[:-2]) == pytest.approx(df(D), rel=1e-8)


def test_training_finds_a_dependency_that_no_diagonal_entry_shows():
    rng = np.random.default_rng(0)
    a = rng.normal(size=200)
    b = a + 1e-5 * rng.normal(size=200)
    X = np.c_[a, b, b - a]
    y = a + rng.normal(size=200)
    with jax.enable_x64(True):
        run = descent.train(X, y, 0.0, "sgd", precondition="whiten", steps=30)
    assert run.status == "converged"
    assert relative(run.coef, Ridge(0).fit(X, y).coef_) < 1e-5


def test_a_dependency_among_light_rows_beside_a_heavy_row_of_zeros():
    X, y = metres_and_feet(float)
    X[0] = y[0] = 0
    weight = np.r_[1e14, np.ones(29)]
    assert Ridge(0).fit(X, y, weight).rank_ == 1
