"""The pure path against refits."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import held_out, refit, table, with_spectrum
from sklearn.model_selection import LeaveOneOut

from jaxridge import exact

pytestmark = pytest.mark.usefixtures("x64")
LAMS = np.array([3.0, 1e-3, 0.1])


def degrees_of_freedom(X, lams, weight):
    share = weight / weight.sum()
    values = np.linalg.svd(np.sqrt(share)[:, None] * (X - share @ X), compute_uv=False) ** 2
    return (values / (values + lams[:, None])).sum(axis=1)


@pytest.mark.parametrize(
    ("shape", "method", "weighted"),
    [
        ((14, 4), "gram", False),
        ((6, 11), "gram", True),
        pytest.param((14, 4), "qr", True, marks=pytest.mark.slow),
    ],
)
def test_every_field_is_that_of_refitting(shape, method, weighted):
    X, Y = table(*shape, targets=2)
    weight = np.arange(len(X)) % 4.0 if weighted else np.ones(len(X))
    found = exact.path(X, Y, LAMS, sample_weight=weight if weighted else None, method=method)
    assert found.method == method
    assert (found.status == "converged").all()
    for lam, coefs, predictions in zip(LAMS, found.coefs, found.predict(X)):
        coef, intercept = refit(X, Y, lam, weight)
        assert_allclose(coefs, coef.T, rtol=1e-8)
        assert_allclose(predictions, X @ coef + intercept, rtol=1e-8)
    assert_allclose(found.df, degrees_of_freedom(X, LAMS, weight), rtol=1e-9)
    assert_allclose(found.cv_error, held_out(X, Y, LAMS, LeaveOneOut().split(X), weight), rtol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("X", [with_spectrum([2, 2, 2], 12)[0], table(5, 8)[0]])
def test_the_gradient_of_every_field(X):
    y = table(len(X))[1]

    def ours(X, y, lams):
        found = exact.path(X, y, lams, method="gram")
        return found.coefs.sum() + found.df.sum() + found.cv_error.sum()

    def oracle(X, y, lams):
        coefs = sum(refit(X, y, lam)[0].sum() for lam in lams)
        df = degrees_of_freedom(X, lams, np.ones(len(X)))
        return coefs + df.sum() + held_out(X, y, lams, LeaveOneOut().split(X)).sum()

    arguments = [X, y, LAMS]
    for i, gradient in enumerate(jax.jit(jax.grad(ours, (0, 1, 2)))(*arguments)):
        way = np.random.default_rng(i).normal(size=gradient.shape)
        up, down = (
            oracle(*arguments[:i], arguments[i] + h * way, *arguments[i + 1 :])
            for h in (1e-7, -1e-7)
        )
        assert np.sum(gradient * way) == pytest.approx((up - down) / 2e-7, rel=1e-5)


def test_eigenvectors_do_not_pass_off_a_short_column_as_zero():
    X, y = table(20, 3)
    found = exact.path(X * [1, 1e-14, 1], y, [0.0, 0.1], method="gram")
    assert list(found.status == "converged") == [False, True]


def test_a_bad_traced_lam_spoils_only_its_own_results():
    X, y = table()
    found = jax.jit(lambda lams: exact.path(X, y, lams, method="gram"))(np.array([-1.0, 0.1]))
    assert list(found.status == "invalid_input") == [True, False]
    assert np.isnan([found.coefs[0, 0], found.df[0], found.cv_error[0]]).all()
    assert_allclose(found.coefs[1], refit(X, y, 0.1)[0][:, 0], rtol=1e-9)


@pytest.mark.parametrize("lams", [0.1, [], [[0.1]], [-1.0]])
def test_bad_lams_are_refused(lams):
    with pytest.raises(ValueError, match="lams must"):
        exact.path(*table(), lams)
