"""Bad input gets an error that names the cause."""

import itertools
import subprocess
import sys

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
import sklearn.exceptions
from oracles import table
from samples import houses

import jaxridge
from jaxridge import Ridge, RidgeCV, TooLargeError, compare, ridge_path, sweep
from jaxridge.support import checks

X, Y = table(12, 3)
ENTRIES = {
    "Ridge": lambda X, y, w: Ridge().fit(X, y, w),
    "partial_fit": lambda X, y, w: Ridge().partial_fit(X, y, w),
    "RidgeCV": lambda X, y, w: RidgeCV(cv=3).fit(X, y, w),
    "compare": lambda X, y, w: compare(X, y, 0.1, sample_weight=w),
    "ridge_path": lambda X, y, w: ridge_path(X, y, sample_weight=w),
    "sweep": lambda X, y, w: sweep(X, y, "sgd", lams=1, learning_rates=1, sample_weight=w),
}


def spoiled(array, value):
    array = array.astype(np.result_type(array, value) if np.isreal(value) else complex)
    array[(4, 1)[: array.ndim]] = value
    return array


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(
    ("X", "y", "weight", "message"),
    [
        (spoiled(X, np.nan), Y, None, "X contains NaN at row 4, column 'x1'"),
        (spoiled(X, np.nan), Y, np.arange(12) != 4, "X contains NaN at row 4"),
        (X, spoiled(Y, np.inf), None, "y contains infinity at row 4"),
        (spoiled(X, 1e200), Y, None, "overflows"),
        (spoiled(X, 1j), Y, None, "Complex"),
        (X, Y[:-1], None, "12 rows but y has 11"),
        (X[:0], Y[:0], None, "empty"),
        (X[:, 0], Y, None, "2-D"),
        (X, Y, -np.ones(12), "negative"),
        (X, Y, np.full(12, np.nan), "NaN"),
        (X, Y, np.ones(3), "sample_weight has shape"),
        (pd.DataFrame({"a": Y, "b": [1, "red"] * 6}), Y, None, "text.*'red'.*column 'b'"),
        (np.array([[1, "red"]] * 12, object), Y, None, "text.*'red'.*column 1.*categorical="),
        (pd.DataFrame({"a": Y, "b": [None, "red"] * 6}), Y, None, "6 in 'b'.*missing=.impute"),
        (pd.DataFrame({"a": Y, "b": pd.date_range("2020", periods=12)}), Y, None, "date"),
        (X, scipy.sparse.csr_array(X), None, "sparse"),
    ],
)
def test_bad_data(entry, X, y, weight, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ENTRIES[entry](X, y, weight)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": -1}, "lam must be finite and non-negative"),
        ({"lam": np.nan}, "lam must be finite"),
        ({"lam": [1, 2]}, "one for each of the 1 target"),
        ({"radius": -1}, "radius must be finite and positive"),
        ({"degree": 0}, "degree must be an integer of at least 1"),
        ({"standardize": "no"}, "True or False"),
        ({"penalty_factor": [1, 1]}, "each of the 3 features"),
        ({"fit_intercept": False, "penalize_intercept": True}, "needs an intercept"),
        ({"optimizer": "adamm"}, "Did you mean 'adam"),
        ({"optimizer": "adam:beta=1"}, "Unknown hyperparameter of adam"),
        ({"optimizer": "adam:b1=fast"}, "Write b1=VALUE"),
        ({"optimizer": "adam:b1='x'"}, "adam"),
        ({"optimizer": "dpsgd"}, "for each example"),
        ({"optimizer": "lbfgs", "batch_size": 4}, "full gradient"),
        ({"optimizer": optax.sgd(0.1), "learning_rate": 0.1}, "its own learning rate"),
        ({"optimizer": "sgd", "precondition": "jacobi"}, "Unknown value of precondition"),
        ({"optimizer": "sgd", "learning_rate": 0}, "positive"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        Ridge(**options).fit(X, Y)


def test_a_misspelt_option_and_zero_weights():
    with pytest.raises(TypeError, match="Did you mean 'standardize'"):
        compare(X, Y, 0.1, standardise=True)
    with pytest.raises(ValueError, match="Every sample_weight is zero"):
        Ridge().fit(X, Y, np.zeros(12))


def test_an_overflowing_monomial_is_named():
    with pytest.raises(ValueError, match=r"monomial x1\^4 overflows at row 4"):
        Ridge(degree=4).fit(spoiled(X, 1e40), Y)
    with pytest.raises(ValueError, match=r"monomial x1\^2 overflows"):
        Ridge(degree=4).fit(X, Y).predict(spoiled(X, 1e100))


def test_what_cannot_fit_in_memory_is_refused_with_its_size():
    wide, many = np.ones((12, 100)), np.ones(10**6)
    for request in [
        lambda: Ridge(degree=12).fit(wide, Y),
        lambda: ridge_path(wide, Y, degree=[1, 12], cv=3),
        lambda: compare(wide, Y, 0.1, degree=12),
        lambda: jaxridge.exact.solve(wide, Y, 0.1, degree=12),
        lambda: jaxridge.descent.train(wide, Y, 0.1, degree=12),
        lambda: sweep(X, Y, "sgd", lams=many, learning_rates=many),
    ]:
        with pytest.raises(TooLargeError, match=r"would need about [\d.]+ [TPE]B"):
            request()


@pytest.mark.parametrize("seeds", [range(10**7), itertools.count()])
def test_too_many_seeds_are_refused(seeds):
    with pytest.raises(TooLargeError, match="at most 100,000 seeds"):
        compare(X, Y, 0.1, seeds=seeds)
    with pytest.raises(TooLargeError, match="at most 100,000 seeds"):
        sweep(X, Y, "sgd", lams=1, learning_rates=1, seeds=seeds)


def test_replicas_whose_histories_cannot_fit_are_refused():
    with pytest.raises(TooLargeError, match="histories of 200,000 runs"):
        compare(*table(12, 2000), 0.1, optimizers=["sgd", "adam"], batch_size=4, seeds=range(10**5))


def test_a_path_of_too_many_rows_and_lams_is_refused():
    with pytest.raises(TooLargeError, match="A path on 1,000,000 rows at 1,000,000 lams"):
        jaxridge.exact.path(*table(10**6, 1), np.ones(10**6))


def test_a_path_too_large_to_leave_rows_out_still_has_its_coefficients(monkeypatch):
    monkeypatch.setattr(checks, "memory_limit", lambda: (10**8, "this machine has"))
    X, y = table(10**4, 1)
    path = jaxridge.exact.path(X, y, np.geomspace(1e-6, 1, 1000), method="gram")
    assert path.coefs[0, 0] == pytest.approx(np.polyfit(X[:, 0], y, 1)[0], rel=1e-3)
    with pytest.raises(TooLargeError, match="Leave-one-out on 10,000 rows at 1,000 lams"):
        _ = path.cv_error


def test_a_risk_at_too_many_lams_is_refused():
    with pytest.raises(TooLargeError, match="at most 9,960 lams"):
        jaxridge.Population.power_law(10**5).ridge_risk(100, np.ones(10**5))


def test_a_filter_for_scikit_learns_convergence_warning_catches_ours():
    with pytest.warns(sklearn.exceptions.ConvergenceWarning, match="diverged"):
        compare(X, Y, 0.1, optimizers="sgd", learning_rate=50)


def test_the_pure_functions_import_neither_scikit_learn_nor_pandas():
    code = "import sys, jaxridge.exact, jaxridge.descent; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "pandas"} & set(loaded)


def test_a_failed_fit_leaves_the_earlier_one():
    model = Ridge().fit(X, Y)
    before = model.predict(X)
    for call in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match="NaN"):
            call(spoiled(X, np.nan), Y)
    assert (model.predict(X) == before).all()


def test_a_diverged_run_is_never_silent():
    with pytest.warns(jaxridge.ConvergenceWarning, match="diverged"):
        fit = Ridge(optimizer="sgd", learning_rate=50).fit(X, Y)
    with pytest.warns(jaxridge.ConvergenceWarning, match="diverged"):
        result = compare(X, Y, 0.1, optimizers="sgd", learning_rate=50)
    assert fit.status_ == result.runs["sgd"].status == "diverged"


@pytest.mark.parametrize(
    "option", [{"categorical": [0]}, {"missing": "impute"}, {"solver": "krylov"}]
)
def test_the_pure_functions_refuse_what_they_would_ignore(option):
    for function in (jaxridge.exact.solve, jaxridge.exact.cv_error, jaxridge.descent.train):
        with pytest.raises(ValueError, match="pure functions"):
            function(
                np.eye(3), np.ones(3), 0.1, *["sgd"] * (function.__name__ == "train"), **option
            )


def test_targets_in_another_order_are_not_scored():
    targets = pd.DataFrame({"a": Y, "b": -3 * Y})
    model = Ridge().fit(X, targets)
    assert model.score(X, targets) == pytest.approx(model.score(X, targets.to_numpy()))
    with pytest.raises(ValueError, match=r"targets \('a', 'b'\), in that order"):
        model.score(X, targets[["b", "a"]])


@pytest.mark.parametrize("entry", ENTRIES)
def test_two_columns_of_one_name_are_refused(entry):
    with pytest.raises(ValueError, match="both called 'a'"):
        ENTRIES[entry](pd.DataFrame(X, columns=list("aba")), Y, None)


def test_a_fitted_column_that_comes_twice_is_refused():
    frame, y = houses()
    with pytest.raises(ValueError, match="both called 'area'"):
        Ridge().fit(frame, y).predict(pd.concat([frame, 2 * frame[["area"]]], axis=1))


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda X: jaxridge.summarize(X, Y), X),
        (lambda y: ridge_path(X, y), Y),
        (lambda lams: ridge_path(X, Y, lams), np.ones(2)),
        (lambda lam: Ridge(lam).fit(X, Y), 1.0),
        (lambda weight: Ridge().fit(X, Y, weight), np.ones(12)),
        (lambda rows: Ridge().fit(X, Y).predict(rows), X),
    ],
)
def test_under_jit_the_error_names_the_pure_functions(function, argument):
    with pytest.raises(TypeError, match="cannot run under jit.*exact.solve"):
        jax.jit(function)(argument)


@pytest.mark.parametrize("options", [{}, {"solver": "krylov"}, {"penalty_factor": {"x0": 0}}])
def test_too_many_monomials_of_sparse_columns_are_refused(options):
    wide = scipy.sparse.eye_array(12, 200_000)
    with pytest.raises(TooLargeError, match="20,000,300,000 features"):
        Ridge(degree=2, **options).fit(wide, Y)


def test_alpha_points_to_lam():
    for call in [
        lambda: Ridge(alpha=1),
        lambda: RidgeCV(alphas=[1]),
        lambda: ridge_path(X, Y, alphas=1),
    ]:
        with pytest.raises(TypeError, match="penalty is 'lams?'.*convert_lam"):
            call()
    with pytest.raises(ValueError, match="convert_lam"):
        Ridge().set_params(alpha=1)


@pytest.mark.slow
def test_the_pure_functions_take_penalty_factors_by_name():
    params = jaxridge.Params(np.ones(3), 0.0)
    functions = [
        lambda factor: jaxridge.loss(params, X, Y, 0.5, penalty_factor=factor),
        lambda factor: jaxridge.exact.solve(X, Y, 0.5, penalty_factor=factor).coef,
        lambda factor: jaxridge.exact.cv_error(X, Y, 0.5, penalty_factor=factor),
        lambda factor: (
            jaxridge.descent.train(
                X, Y, 0.5, "sgd", learning_rate=0.1, steps=3, penalty_factor=factor
            ).coef
        ),
    ]
    for function in functions:
        np.testing.assert_array_equal(function({"x0": 0, "x2": 4}), function([0, 1, 4]))
    assert jax.grad(lambda factor: functions[0]({"x1": factor}))(2.0) == pytest.approx(0.5)
    with pytest.raises(ValueError, match="Unknown name in penalty_factor: 'age'"):
        functions[0]({"age": 0})
