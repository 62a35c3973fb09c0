"""The one rule for rank in the pure closed form, and its agreement with the NumPy one."""

import designs
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import exact as right
from oracles import exact_rank, relative, table
from samples import nist
from verdicts import check_designs

from jaxridge import Ridge, exact, ridge_path

pytestmark = pytest.mark.usefixtures("x64")
FEET = 3.28084


def meant(name, seed=0):
    """24 rows of 6 columns as a computer holds them, the same rows with their dependences exact,
    the factor from the second's columns to the first's, and the centred rank."""
    rng = np.random.default_rng(seed)
    numbers = rng.integers(1, 2**20, (24, 6)) / 2**10
    three, two = np.eye(3)[np.arange(24) % 3], np.eye(2)[np.arange(24) // 12]
    a, b, rest = numbers[:, 0], numbers[:, 1], numbers[:, 2:]
    if name == "one-hot":
        return (X := np.c_[three, two, a]), X, np.ones(6), 4
    if name == "total":
        units = np.array([0.1, 0.1, 0.1, 1, 1e-6, 1e6])
        X = np.c_[0.1 * a, 0.1 * b, 0.1 * a + 0.1 * b, rest[:, :3] * units[3:]]
        return X, np.c_[a, b, a + b, rest[:, :3]], units, 5
    if name == "feet":
        units, length = np.array([1, FEET, 1, 1, 1e-6, 1e6]), 1e6 + a
        return np.c_[length, length, rest] * units, np.c_[length, length, rest], units, 5
    if name == "constant":
        level = np.where(a > 512, 0.3, 0.1 + 0.2)
        return np.c_[level, b, rest], np.c_[0 * a + 0.3, b, rest], np.ones(6), 5
    return (X := np.c_[1e15 + (a > 512), b, rest]), X, np.ones(6), 6


def check(name, repeats, lam, **options):
    X, true, units, rank = meant(name)
    y = table(24)[1]
    factor = None if options.get("standardize") else units**-2
    coef, intercept = right(true, y, lam, penalty_factor=factor, **options)
    fit = exact.solve(np.tile(X, (repeats, 1)), np.tile(y, repeats), lam, **options)
    assert fit.status == "converged"
    # Without centring, a constant that the columns can make counts as one more direction.
    assert fit.rank == (rank if options.get("fit_intercept", True) else exact_rank(true))
    assert_allclose(fit.coef * units, coef, rtol=1e-8, atol=1e-12 * abs(coef).max())
    assert fit.intercept == pytest.approx(intercept, rel=1e-8)


NAMES = ["one-hot", "total", "feet", "constant", "whole numbers"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("repeats", [200, pytest.param(100_000, marks=pytest.mark.slow)])
def test_columns_dependent_up_to_their_rounding_are_dependent(name, repeats):
    check(name, repeats, 0.0)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_a_constant_is_not_standardised_into_a_column(name):
    check(name, 200, 0.01, standardize=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["one-hot", "total", "feet", "constant"])
def test_the_rule_holds_without_an_intercept(name):
    check(name, 200, 0.0, fit_intercept=False)


@pytest.mark.slow
def test_filip_keeps_its_directions_however_often_it_is_repeated(shared):
    X, y, certified = nist(shared, "Filip")
    for repeats in [1, 5000]:
        fit = exact.solve(np.tile(X, (repeats, 1)), np.tile(y, repeats), 0.0, degree=10)
        assert fit.rank == 10
        assert_allclose(fit.coef, certified[1:], rtol=1e-6)


@pytest.mark.slow
def test_float32_inputs_are_uncertain_in_float32():
    metres, y = np.float32(100 + table(24, 1)[0]), table(24)[1]
    X = np.c_[metres, metres * np.float32(FEET)]
    assert exact.solve(X, y, 0.0).rank == exact.solve(X, np.float32(y), 0.0).rank == 1


@pytest.mark.slow
def test_a_direction_too_short_for_float32_is_not_passed_off_as_a_dependence():
    X, y = (np.float32(a) for a in table())
    X[:, 1] = X[:, 0] * (1 + 1e-6 * np.random.default_rng(0).normal(size=40))
    assert exact.solve(X, y, 0.0).status == "inaccurate"
    assert exact.solve(X, y, 0.1).status == "converged"


@pytest.mark.slow
def test_a_direction_lost_in_rounded_monomials_is_not_passed_off_as_a_dependence():
    x, y = table(24, 1)
    assert exact.solve(1e9 + x, y, 0.0, degree=2).status == "inaccurate"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "ways"),
    [
        (608, ["solve by gram", "streamed by gram", "streamed by qr"]),  # a constant column
        (2836, ["solve by gram", "path by gram", "path by auto"]),  # wide, with far weights
        (3169, ["solve by qr", "path by gram"]),  # dependent in bfloat16
        (3263, ["solve by qr"]),  # a penalty matrix across far scales
    ],
)
def test_no_method_calls_a_wrong_answer_converged(seed, ways):
    check_designs([seed], 2000, ways, designs.draw_harder)


@pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((24, 4), {"standardize": True, "prior": 0.5}),
        pytest.param((6, 9), {"penalty_factor": np.arange(9.0)}, marks=pytest.mark.slow),
        pytest.param(
            (24, 2),
            {
                "degree": 2,
                "penalty_matrix": np.diff(np.eye(5)).T,
                "sample_weight": np.arange(24.0) % 4,
            },
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_numpy_and_jax_twins_agree(shape, options):
    lams, model = [1e-4, 0.1, 30.0], {k: v for k, v in options.items() if k != "sample_weight"}
    for seed in range(3):
        X, y = table(*shape, seed=seed)
        path = ridge_path(X, y, lams, cv="loo", **options)
        for lam, radius, error in zip(path.lams, path.radius, path.cv_error):
            assert exact.cv_error(X, y, lam, **options) == pytest.approx(error, rel=1e-9)
            pure = exact.solve(X, y, radius=radius, **options)
            host = Ridge(radius=radius, **model).fit(X, y, options.get("sample_weight"))
            assert_allclose([pure.lam, host.lam_], lam, rtol=1e-7)
            assert relative(pure.coef, host.coef_) < 1e-10
