"""A population's samples, risks and projections, against simulation and plain linear algebra."""

import pickle

import jax
import numpy as np
import pytest

from jaxridge import Population, Ridge, TooLargeError, make_problem, ridge_path


def test_the_risk_is_the_mean_squared_error_on_a_large_sample():
    population = Population([2, 0, 0.5], [1, 7, -2], noise=0.5)
    X, y = population.sample(200_000, random_state=0)
    stack = np.array([[[0, 0, 0], [1, 0, -2]], [[1, 1, 1], [3, 0, 0]]])
    assert population.risk(stack) == pytest.approx(((stack @ X.T - y) ** 2).mean(-1), rel=0.01)
    assert population.risk([1, 0, -2]) == 0.25
    assert np.array_equal(population.sample(10, random_state=0)[0], X[:10])
    assert pickle.loads(pickle.dumps(population)).risk([0, 0, 0]) == 4.25


def test_a_power_law():
    population = Population.power_law(3, decay=2, coef_decay=-1)
    assert population.eigenvalues == pytest.approx([1, 1 / 4, 1 / 9])
    assert population.coef == pytest.approx([1, 2, 3]) and population.noise == 0.1


def test_a_made_problem_has_its_population_in_the_eigenvectors():
    problem = make_problem(10, 6, decay=1.5, noise=0.3, random_state=0)
    values, vectors = np.linalg.eigh(problem.covariance)
    population = problem.population
    assert population.eigenvalues == pytest.approx(values[::-1]) and population.noise == 0.3
    assert abs(population.coef) == pytest.approx(abs(problem.coef @ vectors)[::-1])


@pytest.mark.parametrize("d", [1, 5, 11, 30])
def test_random_features_are_the_regression_on_the_projections(d):
    h = np.r_[np.arange(1.0, 12) ** -1.5, 0]
    population = Population(h, np.cos(np.arange(12)), noise=0.2)
    W = np.random.default_rng(3).standard_normal((12, d)) / d**0.5
    K = W.T @ (h[:, None] * W)
    seen = population.random_features(d, random_state=3)
    assert seen.eigenvalues == pytest.approx(np.linalg.eigvalsh(K)[::-1], abs=1e-12)
    for lam in (1e-7, 0.1, 1e9):
        fitted = np.linalg.solve(K + lam * np.eye(d), W.T @ (h * population.coef))
        shrunk = seen.coef * seen.eigenvalues / (seen.eigenvalues + lam)
        assert seen.risk(shrunk) == pytest.approx(population.risk(W @ fitted), rel=1e-7)


def test_random_features_keep_the_tail_of_a_steep_spectrum():
    population = Population.power_law(60, decay=12, noise=0)
    W = np.random.default_rng(0).standard_normal((60, 40)) / 40**0.5
    seen = population.random_features(40, random_state=0)
    R = np.linalg.qr(population.eigenvalues[:, None] ** 0.5 * np.c_[W, population.coef], "r")
    assert np.log(seen.eigenvalues).sum() == pytest.approx(np.log(R.diagonal()[:-1] ** 2).sum())
    assert seen.noise == pytest.approx(abs(R[-1, -1]), rel=1e-4, abs=0)


@pytest.mark.slow
@pytest.mark.parametrize("n", [100, 300, 560, 1200])
def test_ridge_risk_is_near_the_mean_of_real_fits(n):
    """Given X, a fit is linear in y, so the mean over the noise is exact."""
    population = Population.power_law(400, decay=1.0, coef_decay=0.25, noise=0.5)
    lams = np.array([0, 1e-4, 1e-2, 1])
    found = []
    for seed in range(12):
        X, _ = population.sample(n, random_state=seed)
        U, sigma, V = np.linalg.svd(X, full_matrices=False)
        gain = sigma / (sigma**2 + n * lams[:, None])
        bias = population.risk(gain * (X @ population.coef @ U) @ V) - 0.25
        found.append([bias, 0.25 * gain**2 @ (V**2 @ population.eigenvalues)])
    bias, variance = np.mean(found, axis=0)
    theory = population.ridge_risk(n, lams)
    assert theory.risk == pytest.approx(bias + variance + 0.25, rel=0.05)
    assert theory.variance == pytest.approx(variance, rel=0.05)
    assert theory.best_lam == lams[np.argmin(bias + variance)]


def test_ridge_risk_has_the_known_values_for_equal_eigenvalues():
    population = Population(np.r_[np.ones(100), 0, 0], np.r_[np.full(100, 0.2), 5, 5], noise=0.5)
    wide, square, tall = (population.ridge_risk(n, [0, 1e-300, 1e300]) for n in (40, 100, 150))
    assert wide.bias == pytest.approx([4 * 0.6, 4 * 0.6, 4])
    assert wide.variance == pytest.approx([0.25 * 40 / 60, 0.25 * 40 / 60, 0])
    assert tall.risk == pytest.approx([0.75, 0.75, 4.25])
    assert square.risk[0] == np.inf and square.variance[1] == pytest.approx(0.25 / 2 * 1e150)
    lams = 0.25 * 100 / (4 * 150) * np.array([0.99, 1, 1.01])  # about noise²·p / (‖coef‖²·n)
    assert population.ridge_risk(150, lams).best_lam == lams[1]
    assert "approximation" in repr(tall)
    assert Population([1, 2], [1, 1]).ridge_risk(2, 0).risk == 0
    assert Population([0], [1], noise=2).ridge_risk(1, [0, 1]).risk.tolist() == [4, 4]


def test_the_risk_has_derivatives(x64):
    population = Population([2.0, 0.0], [1.0, 3.0], noise=0.5)
    slopes = jax.grad(lambda each: each.risk(np.zeros(2)))(population)
    assert slopes.eigenvalues.tolist() == [1, 9] and slopes.coef.tolist() == [4, 0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: Population([1, -0.5], [1, 1]), ValueError, "negative, as -0.5 is"),
        (lambda _: Population([1, 2], [1, 1, 1]), ValueError, "2 eigenvalues, but coef has 3"),
        (lambda _: Population([1, np.nan], [1, 1]), ValueError, "eigenvalues contains NaN"),
        (lambda _: Population([], []), ValueError, "non-empty"),
        (lambda _: Population(np.eye(2), [1, 1]), ValueError, r"shape \(2, 2\)"),
        (lambda _: Population([1], [1], noise=-1), ValueError, "noise must be"),
        (lambda _: Population.power_law(3, coef_decay="a"), ValueError, "coef_decay must be"),
        (lambda _: Population.power_law(10**13), TooLargeError, "of memory"),
        (lambda given: given.random_features(10**12), TooLargeError, "Projecting"),
        (lambda given: given.sample(10**12), TooLargeError, "A sample"),
        (lambda given: given.risk([1, 2]), ValueError, "3 columns"),
        (lambda given: given.ridge_risk(0, [1]), ValueError, "n must be"),
        (lambda given: given.ridge_risk(5, [-1]), ValueError, "lams must be"),
        (lambda given: Ridge().fit(given, None), TypeError, r"population.sample\(n\)"),
        (lambda given: ridge_path(given, None), TypeError, r"population.sample\(n\)"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(Population.power_law(3))
