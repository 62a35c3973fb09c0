"""make_problem's spectrum and risk, against large samples."""

import numpy as np
import pytest

from jaxridge import TooLargeError, make_problem


def test_the_rows_have_the_stated_spectrum_and_scaling_does_not_undo_it():
    problem = make_problem(200_000, 6, decay=1.5, random_state=0)
    sample = np.cov(problem.X.T)
    assert np.linalg.eigvalsh(sample)[::-1] == pytest.approx(np.arange(1, 7) ** -1.5, rel=0.02)
    assert sample == pytest.approx(problem.covariance, abs=5e-3)
    assert np.linalg.cond(np.corrcoef(problem.X.T)) > 10


def test_risk_is_the_error_on_new_rows():
    problem = make_problem(200_000, 5, noise=0.7, random_state=1)
    coefs, intercepts = np.array([problem.coef, np.zeros(5), np.arange(5)]), np.array([0, 0, 2])
    errors = np.mean((problem.X @ coefs.T + intercepts - problem.y[:, None]) ** 2, axis=0)
    assert problem.risk(coefs, intercepts) == pytest.approx(errors, rel=0.01)
    assert problem.risk(problem.coef) == pytest.approx(0.49)


def test_a_seed_fixes_the_truth_and_more_rows_only_add():
    few, many, other = (make_problem(n, 3, random_state=s) for n, s in [(5, 2), (9, 2), (5, 3)])
    assert many.y[:5] == pytest.approx(few.y) and np.array_equal(few.coef, many.coef)
    assert not np.allclose(few.y, other.y)


@pytest.mark.parametrize(
    "bad", [{"n": 0}, {"p": 2.5}, {"decay": -1}, {"noise": np.nan}, {"random_state": "a"}]
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} must"):
        make_problem(**{"n": 5, "p": 2, **bad})


def test_refusals():
    with pytest.raises(TooLargeError):
        make_problem(10**9, 10**5)
    with pytest.raises(ValueError, match="2 columns"):
        make_problem(5, 2).risk([1.0])
