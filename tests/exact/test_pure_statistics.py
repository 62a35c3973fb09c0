"""Rows that are taken a batch at a time, against a fit on all of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import exact as right
from oracles import refit, relative, table

from jaxridge.exact import Statistics

METHODS = ["gram", pytest.param("qr", marks=pytest.mark.slow)]


def scanned(empty, *batches):
    return jax.lax.scan(lambda s, batch: (s.update(*batch), None), empty, batches)[0]


@pytest.mark.parametrize("method", METHODS)
def test_merged_batches_give_the_fit_of_all_the_rows(method, x64, prostate):
    X, y = prostate[0][:96], prostate[1][:96]
    weight = np.where(np.arange(96) < 24, 0, np.arange(96) % 3)  # the first batch is all padding
    empty = Statistics.empty(8, dtype=float, method=method)
    a, b, c, d = (empty.update(X[i], y[i], weight[i]) for i in np.arange(96).reshape(4, 24))
    options = {"standardize": True, "prior": 0.1, "penalize_intercept": True}
    fit = a.merge(b).merge(c.merge(d)).merge(empty).solve(0.2, **options)
    coef, intercept = right(X, y, 0.2, weight * 1.0, **options)
    assert (fit.status, fit.method) == ("converged", method)
    assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[coef, intercept], rtol=1e-10)


@pytest.mark.parametrize("method", ["gram", "qr"])
@pytest.mark.slow
def test_a_million_rows_with_a_large_mean_keep_their_digits_in_float32(method):
    X, y = table(1_000_000, 4)
    X = np.float32(X + 10_000)
    y = np.float32(y)
    empty = Statistics.empty(4, method=method)
    fit = scanned(empty, X.reshape(-1, 100, 4), y.reshape(-1, 100)).solve(1e-3)
    error = relative(fit.coef, refit(np.float64(X), np.float64(y), 1e-3)[0][:, 0])
    assert fit.status == "converged"
    assert error < min(2e-5, 10 ** -float(fit.digits))


def test_the_path_of_bfloat16_batches_has_gcv():
    X, Y = table(120, 5, targets=2)
    X = jnp.asarray(X, jnp.bfloat16)
    empty = Statistics.empty(5, 2, method="gram")
    found = scanned(empty, X.reshape(3, 40, 5), Y.reshape(3, 40, 2)).path([0.01, 1.0])
    X = np.asarray(X, float)
    values = np.linalg.eigvalsh(np.cov(X.T, bias=True))
    assert found.coefs.dtype == np.float32
    for lam, coefs, df, gcv in zip([0.01, 1.0], found.coefs, found.df, found.cv_error):
        coef, intercept = refit(X, Y, lam)
        assert relative(coefs, coef.T) < 1e-5
        assert df == pytest.approx((values / (values + lam)).sum(), rel=1e-5)
        mse = np.mean((X @ coef + intercept - Y) ** 2)
        assert gcv == pytest.approx(mse / (1 - float(df) / 120) ** 2, rel=1e-4)


@pytest.mark.parametrize("method", ["gram", "qr"])
@pytest.mark.slow
def test_the_gradient_through_scan(method, x64):
    X, y = table(12, 3)
    weight = 1 + np.arange(12.0) % 3
    ways = [np.random.default_rng(0).normal(size=a.shape) for a in (X, y, weight)]

    def moved(t):
        return [a + t * way for a, way in zip((X, y, weight), ways)]

    def ours(t):
        batches = (a.reshape(6, 2, *a.shape[1:]) for a in moved(t))
        fit = scanned(Statistics.empty(3, dtype=float, method=method), *batches).solve(0.3 + t)
        return fit.coef.sum() + fit.intercept

    def oracle(t):
        X, y, weight = moved(t)
        return sum(part.sum() for part in refit(X, y, 0.3 + t, weight))

    slope = (oracle(1e-6) - oracle(-1e-6)) / 2e-6
    assert jax.jit(jax.grad(ours))(0.0) == pytest.approx(slope, rel=1e-6)


def test_no_rows_and_bad_values_are_invalid_input():
    empty = Statistics.empty(2, method="gram")
    X, y = table(4, 2)
    ones = np.ones(4)
    for bad in [empty, empty.update(X * np.nan, y, ones), empty.update(X, y, ones - [2, 0, 0, 0])]:
        fit = bad.solve(0.1)
        assert fit.status == "invalid_input"
        assert np.isnan(fit.coef).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.update(np.ones((4, 3)), np.ones(4)), r"X must be \(rows, 2\)"),
        (lambda s: s.update(np.ones((4, 2)), np.ones((4, 1))), r"y \(rows,\)"),
        (lambda s: s.merge(Statistics.empty(2, method="gram")), "merged with its like"),
        (lambda s: s.solve(0.1, degree=2), "degree 1"),
        (lambda s: s.empty(2, dtype=jnp.bfloat16), "dtype must be float32"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(Statistics.empty(2))
