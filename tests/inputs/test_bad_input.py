"""Bad input gets an error that names the cause."""

import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from oracles import table

import jaxridge
from jaxridge import Ridge, RidgeCV, TooLargeError, compare, ridge_path, sweep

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
        ({"optimizer": "sgd", "precondition": "jacobi"}, "Unknown preconditioner"),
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
