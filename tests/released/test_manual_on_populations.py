"""What the released manuals say of populations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from textbook import (
    PRIOR,
    RATE,
    TEST,
    draws,
)

from jaxridge import (
    Population,
    compare,
    forecast,
    make_problem,
    sweep,
)

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxridge.GridEdgeWarning", "ignore::jaxridge.ConvergenceWarning"
)
EIGENVALUES = np.array([1.0, 0.5, 0.1])
TRUTH = np.array([1.0, -2.0, 0.5])
NOISE = 0.3


def population():
    return Population(eigenvalues=EIGENVALUES, coef=TRUTH, noise=NOISE)


def risk(coef):
    return (coef - TRUTH) ** 2 @ EIGENVALUES + NOISE**2


def risks_of_sgd(steps, batch_size, rate=RATE):
    """The expected risk at each step, by the fourth moments of Gaussian rows."""
    squares = TRUTH**2  # of the error along each axis
    risks = []
    for _ in range(steps + 1):
        risks.append(squares @ EIGENVALUES + NOISE**2)
        scatter = 4 * rate**2 * EIGENVALUES * (EIGENVALUES * squares + risks[-1]) / batch_size
        squares = (1 - 2 * rate * EIGENVALUES) ** 2 * squares + scatter
    return np.array(risks)


def one_pass_without_noise(steps, rate=RATE):
    return TRUTH * (1 - (1 - 2 * rate * EIGENVALUES) ** steps)


def test_a_population_has_samples_and_a_risk():
    rows, y = population().sample(n=20_000, random_state=0)
    assert_allclose(np.cov(rows.T), np.diag(EIGENVALUES), atol=0.05)
    assert np.std(y - rows @ TRUTH) == pytest.approx(NOISE, rel=0.05)
    assert_array_equal(population().sample(20_000, 0)[1], y)
    assert population().risk(coef=PRIOR) == pytest.approx(risk(PRIOR))
    assert_allclose(population().risk([TRUTH, PRIOR]), [NOISE**2, risk(PRIOR)])
    assert Population(EIGENVALUES, TRUTH).risk(TRUTH) == 0


def test_a_power_law_and_the_population_of_a_made_up_problem():
    i = np.arange(1.0, 5)
    law = Population.power_law(p=4, decay=1.5, coef_decay=0.5, noise=0.2)
    assert_allclose([law.eigenvalues, law.coef], [i**-1.5, i**-0.5])
    assert law.risk(law.coef) == pytest.approx(0.04)
    plain = Population.power_law(4)
    assert_allclose([plain.eigenvalues, plain.coef], [1 / i, np.ones(4)])
    assert plain.risk(plain.coef) == pytest.approx(0.01)
    problem = make_problem(5, 4, decay=2.0, noise=0.5, random_state=0)
    assert_allclose(problem.population.eigenvalues, problem.eigenvalues)
    assert problem.population.risk(np.zeros(4)) == pytest.approx(problem.risk(np.zeros(4)))


def test_what_random_features_cannot_express_becomes_noise():
    law = Population.power_law(200, noise=NOISE)
    seen = law.random_features(d=50, random_state=0)
    assert isinstance(seen, Population) and len(seen.eigenvalues) == 50
    assert seen.risk(np.zeros(50)) == pytest.approx(law.risk(np.zeros(200)))
    assert NOISE**2 < seen.risk(seen.coef) < seen.risk(np.zeros(50))
    assert seen.eigenvalues.sum() == pytest.approx(law.eigenvalues.sum(), rel=0.25)
    assert_array_equal(law.random_features(50, 0).eigenvalues, seen.eigenvalues)


def test_the_risk_of_ridge_is_near_that_of_real_fits():
    law = Population.power_law(30, noise=0.5)
    lams = [1e-3, 0.03, 1.0]
    theory = law.ridge_risk(n=100, lams=lams)
    risks = []
    for seed in range(200):
        rows, y = law.sample(100, seed)
        fits = [np.linalg.solve(rows.T @ rows + 100 * lam * np.eye(30), rows.T @ y) for lam in lams]
        risks.append(law.risk(fits))
    assert_allclose(theory.risk, np.mean(risks, axis=0), rtol=0.05)
    assert_allclose(theory.bias + theory.variance + 0.25, theory.risk)
    assert theory.best_lam == lams[np.mean(risks, axis=0).argmin()]


@slow
def test_the_forecast_of_a_population_is_its_exact_risk():
    curve = forecast(population(), optimizer="sgd", steps=12, batch_size=4, learning_rate=RATE)
    assert_allclose(curve.test_error, risks_of_sgd(12, 4))
    assert_allclose(curve.loss_gap, risks_of_sgd(12, 4) - NOISE**2)
    assert_allclose(curve.coef, one_pass_without_noise(12))
    draws(curve.plot)
    whole = forecast(population(), steps=12, batch_size=None, learning_rate=RATE)
    assert_allclose(whole.test_error, risks_of_sgd(12, np.inf))
    tuned = forecast(population(), steps=12, batch_size=4)
    assert tuned.test_error[-1] < curve.test_error[-1]


@slow
def test_a_population_takes_a_penalty_and_refuses_options_that_need_rows():
    factors = np.array([0, 1, 2.0])
    for options, scales in [({}, 1), ({"standardize": True}, EIGENVALUES)]:
        options |= {"penalty_factor": factors, "prior": PRIOR}
        curve = forecast(population(), lam=0.1, steps=400, learning_rate=0.4, **options)
        pull = 0.1 * factors * scales
        assert_allclose(curve.coef, (EIGENVALUES * TRUTH + pull * PRIOR) / (EIGENVALUES + pull))
    for options in [{"degree": 2}, {"test": TEST}]:
        with pytest.raises(ValueError):
            forecast(population(), steps=2, learning_rate=RATE, **options)


@slow
def test_compare_and_sweep_train_on_fresh_rows():
    options = {"steps": 12, "batch_size": 4, "seeds": range(40)}
    result = compare(population(), optimizers="sgd", learning_rate=RATE, **options)
    run = result.runs["sgd"]
    assert (run.lam, run.precondition) == (0, "none")
    assert run.test_error == pytest.approx(risk(run.coef))
    mean, se = result.ranking("test_error").loc["sgd", ["mean", "se"]]
    assert abs(mean - risks_of_sgd(12, 4)[-1]) < 4 * se
    grid = sweep(population(), optimizer="sgd", lams=[0], learning_rates=[RATE], **options)
    assert_allclose(grid.test_error[0, 0], [each.test_error for each in run.replicas])
