"""A program written against jaxridge 0.1.0, commit 1254814.

It uses only what that release documents, and leaves room for more keys, columns and options.
It changes only by the steps in docs/upgrading.md.
"""

import gzip
import json
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from oracles import exact, held_out, refit, relative
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut
from sklearn.preprocessing import PolynomialFeatures
from textbook import FIXTURES, named, wrote

import jaxridge
from jaxridge import (
    AccuracyWarning,
    ConvergenceWarning,
    GridEdgeWarning,
    Params,
    Ridge,
    RidgeCV,
    TooLargeError,
    compare,
    convert_lam,
    descent,
    ridge_path,
    summarize,
    sweep,
)

slow = pytest.mark.slow
may_miss = pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")

RELEASED = FIXTURES / "released-0.1"


def read_csv(file):
    return pl.read_csv(file).to_pandas()  # polars reads every digit


def recorded(name):
    return json.loads((RELEASED / f"{name}.json").read_text(encoding="utf-8"))


TABLE = read_csv(RELEASED / "table.csv")
NAMES = ["a", "b", "c"]
X, Y = TABLE[NAMES].to_numpy(), TABLE["y"].to_numpy()
N = len(X)
YY = np.c_[Y, np.cos(np.arange(N)) + 0.1 * X[:, 0]]
WEIGHT = np.linspace(0.5, 2, N)
GROUPS = np.arange(N) % 3
LAMS = [0.3, 1e-3, 10.0, 0.03]  # unsorted, since results keep the order given
COEF, INTERCEPT = exact(X, Y, 0.1)
RADIUS = float(np.linalg.norm(COEF))  # so its multiplier is 0.1
SPECTRUM = np.linalg.eigvalsh(np.cov(X.T, bias=True))
LOO = list(LeaveOneOut().split(X))
LOO_NAME = "leave-one-out"
METHODS = {"gram", "qr", "refined"}
FILE = ["t.csv", "--target", "y"]
MODEL_OPTIONS = {
    "degree": 2,
    "standardize": True,
    "fit_intercept": False,
    "penalize_intercept": True,
    "penalty_factor": [0, 1, 2.5],
}
TOGETHER = {"standardize": True, "penalize_intercept": True, "penalty_factor": [0.5, 1, 2]}
DEFAULTS = {"degree": 1, "fit_intercept": True, "passthrough": 0}
TRAINING = {"precondition": "whiten", "steps": 500, "tol": 1e-8}
TRAINING_FLAGS = ["--precondition", "whiten", "--steps", 500, "--tol", 1e-8]
TOGETHER_FLAGS = ["--standardize", "--penalize-intercept", "--penalty-factor", "0.5,1,2"]


def agree(coef, intercept, right, tol=1e-9):
    assert np.shape(coef) == np.shape(right[0])
    assert relative(np.append(coef, intercept), np.append(*right)) <= tol


def objective(coef, intercept, lam=0.1, weight=None):
    return np.average((X @ coef + intercept - Y) ** 2, weights=weight) + lam * coef @ coef


def squares(rows):
    return PolynomialFeatures(2, include_bias=False).fit_transform(rows)


def hessian(lam):
    """Of J in the coefficients and the intercept, as precondition="none" sees it."""
    A = np.c_[X, np.ones(N)]
    return 2 * (A.T @ A / N + lam * np.diag([1, 1, 1, 0]))


def descend(lam, rate, steps):
    """Textbook gradient descent from zero."""
    w, pull = np.zeros(4), 2 * np.c_[X, np.ones(N)].T @ Y / N
    for _ in range(steps):
        w = w - rate * (hessian(lam) @ w - pull)
    return w[:3], w[3]


def shows(result, *plot_arguments, **plot_options):
    assert len(str(result).splitlines()) > 1
    assert isinstance(result.to_frame(), pd.DataFrame) and len(result.to_frame())
    assert isinstance(result.plot(*plot_arguments, **plot_options), Figure)


# Estimators


def test_the_members_of_a_fit():
    model = Ridge(0.1)
    assert model.fit(X=TABLE[NAMES], y=TABLE["y"], sample_weight=None) is model
    agree(model.coef_, model.intercept_, (COEF, INTERCEPT))
    assert type(model.coef_) is type(model.predict(TABLE[NAMES])) is np.ndarray
    assert_allclose(model.predict(X=TABLE[NAMES]), X @ COEF + INTERCEPT)
    assert model.score(X=TABLE[NAMES], y=Y) == pytest.approx(r2_score(Y, X @ COEF + INTERCEPT))
    assert list(model.features_) == list(model.feature_names_in_) == NAMES
    assert (model.lam_, model.status_, model.rank_) == (0.1, "converged", 3)
    assert model.n_features_in_ == 3 and model.run_ is None and model.method_ in METHODS
    assert 1 <= model.condition_ < 1e3 and model.digits_ > 10


def test_the_defaults():
    model = DEFAULTS | {"standardize": False, "penalize_intercept": False, "penalty_factor": None}
    training = {"learning_rate": "auto", "steps": None, "tol": 1e-6}
    training |= {"batch_size": None, "random_state": None}
    own = {"radius": None, "optimizer": None}
    assert Ridge().get_params().items() >= (model | training | own).items()
    own = {"lams": None, "rule": "min", "per_target": False}
    assert RidgeCV().get_params().items() >= (model | own).items()


@pytest.mark.parametrize("option", MODEL_OPTIONS)
def test_each_model_option(option):
    options = {option: MODEL_OPTIONS[option]}
    right = exact(X, Y, 0.1, WEIGHT, **options)
    for model in [Ridge(lam=0.1, **options), RidgeCV(lams=[0.1], **options)]:
        model.fit(X, Y, sample_weight=WEIGHT)
        agree(model.coef_, model.intercept_, right)
    path = ridge_path(X, Y, [0.1], sample_weight=WEIGHT, **options)
    agree(path.coefs[0], path.intercepts[0], right)


def test_polynomial_names_and_passthrough():
    names = PolynomialFeatures(3, include_bias=False).fit(TABLE[NAMES]).get_feature_names_out()
    assert list(Ridge(degree=3).fit(TABLE[NAMES], Y).features_) == list(names)
    model = Ridge(0.1, degree=2, passthrough=1).fit(TABLE[NAMES], Y)
    assert list(model.features_) == ["a", "b", "a^2", "a b", "b^2", "c"]
    agree(model.coef_, model.intercept_, exact(np.c_[squares(X[:, :2]), X[:, 2]], Y, 0.1))


def test_polars_frames_float32_and_a_weight_of_zero():
    model = Ridge(0.1).fit(pl.DataFrame(dict(zip(NAMES, X.T))), Y, np.arange(N) >= 5)
    assert list(model.features_) == NAMES
    agree(model.coef_, model.intercept_, exact(X[5:], Y[5:], 0.1))
    single = X.astype(np.float32)
    model = Ridge(0.1).fit(single, Y)
    agree(model.coef_, model.intercept_, exact(single, Y, 0.1))


def test_a_lam_or_a_radius_for_each_target():
    right = [exact(X, y, lam) for y, lam in zip(YY.T, [0.1, 2.0])]
    coefs, intercepts = map(np.array, zip(*right))
    for model in [Ridge([0.1, 2.0]), Ridge(radius=np.linalg.norm(coefs, axis=1))]:
        model.fit(X, YY)
        agree(model.coef_, model.intercept_, (coefs, intercepts), 1e-7)
        assert_allclose(model.lam_, [0.1, 2.0], rtol=1e-6)
        assert_allclose(model.predict(X), X @ coefs.T + intercepts, atol=1e-6)
    assert Ridge(radius=RADIUS).fit(X, Y).lam_ == pytest.approx(0.1)
    assert Ridge(radius=100 * RADIUS).fit(X, Y).lam_ == 0


def test_fitting_in_pieces():
    pieces = np.array_split(np.arange(N), 3)
    right = exact(np.c_[squares(X[:, :2]), X[:, 2]], Y, 0.1, WEIGHT)
    options = {"degree": 2, "passthrough": 1}
    model = Ridge(0.1, **options)
    for rows in pieces:
        assert model.partial_fit(X[rows], Y[rows], sample_weight=WEIGHT[rows]) is model
    agree(model.coef_, model.intercept_, right)
    first, *rest = (summarize(X[i], Y[i], sample_weight=WEIGHT[i], **options) for i in pieces)
    model = Ridge(0.1, **options).fit_summary(pickle.loads(pickle.dumps(first)).merge(*rest))
    agree(model.coef_, model.intercept_, right)
    assert Ridge(radius=RADIUS).fit_summary(summarize(X, Y)).lam_ == pytest.approx(0.1)


def test_ridge_cv(tmp_path):
    errors = held_out(X, Y, LAMS, LOO)
    model = RidgeCV(LAMS).fit(X, Y)
    assert (model.lam_, model.degree_, model.path_.cv) == (LAMS[errors.argmin()], 1, LOO_NAME)
    assert_allclose(model.path_.cv_error, errors)
    agree(model.coef_, model.intercept_, exact(X, Y, model.lam_))
    assert (model.status_, model.rank_, model.n_features_in_) == ("converged", 3, 3)
    assert model.score(X, Y) == pytest.approx(r2_score(Y, model.predict(X)))
    model.save(tmp_path / "model.json")
    loaded = jaxridge.load(tmp_path / "model.json")
    assert isinstance(loaded, Ridge)
    assert_array_equal(loaded.predict(X), model.predict(X))

    model = RidgeCV(LAMS, cv=GroupKFold(3), rule="1se").fit(X, Y, WEIGHT, groups=GROUPS)
    splits = GroupKFold(3).split(X, Y, GROUPS)
    assert_allclose(model.path_.cv_error, held_out(X, Y, LAMS, splits, WEIGHT))
    assert model.lam_ == model.path_.lam_1se
    each = [LAMS[held_out(X, y, LAMS, LOO).argmin()] for y in YY.T]
    assert list(RidgeCV(LAMS, cv="loo", per_target=True).fit(X, YY).lam_) == each
    assert RidgeCV(LAMS, degree=[1, 2]).fit(X, Y + 5 * X[:, 0] * X[:, 1]).degree_ == 2


def test_convert_lam():
    assert convert_lam(2.0, "sklearn", Y) == pytest.approx(2 / N)
    assert convert_lam(value=2.0, source="mass", y=Y) == pytest.approx(2 / N)
    assert convert_lam(2.0, "sklearn", Y, sample_weight=WEIGHT) == pytest.approx(2 / WEIGHT.sum())
    for source in ["glmnet", "spark"]:
        assert convert_lam(2.0, source, Y) == pytest.approx(2 / Y.std())


def test_warnings_and_errors():
    with pytest.warns(GridEdgeWarning):
        RidgeCV([1e3, 1e4, 1e5]).fit(X, Y)
    with pytest.warns(AccuracyWarning):  # float64 cannot hold this answer
        model = Ridge(0, degree=12).fit(1e9 + np.arange(30.0)[:, None], np.sin(np.arange(30)))
    assert model.status_ == "inaccurate" and model.digits_ < 6
    assert issubclass(TooLargeError, MemoryError) and issubclass(TooLargeError, ValueError)
    with pytest.raises(TooLargeError):
        Ridge(degree=12).fit(np.tile(X, 40), Y)
    with pytest.raises(ValueError):
        Ridge(-1).fit(X, Y)
    with pytest.raises(ValueError):
        Ridge().fit(np.where(X == X[0, 0], np.nan, X), Y)


# Paths


def test_the_fields_of_a_path():
    path = ridge_path(TABLE[NAMES], Y, lams=LAMS)
    coefs, intercepts = map(np.array, zip(*(exact(X, Y, lam) for lam in LAMS)))
    agree(path.coefs, path.intercepts, (coefs, intercepts))
    assert (list(path.lams), list(path.features), path.degree) == (LAMS, NAMES, 1)
    assert path.cv == LOO_NAME
    assert_allclose(path.df, [np.sum(SPECTRUM / (SPECTRUM + lam)) for lam in LAMS])
    assert_allclose(path.radius, np.linalg.norm(coefs, axis=1))
    assert_allclose(path.train_error, [objective(*fit, 0) for fit in zip(coefs, intercepts)])
    each_row = np.array([held_out(X, Y, LAMS, [split]) for split in LOO])
    error, se = each_row.mean(axis=0), each_row.std(axis=0, ddof=1) / np.sqrt(N)
    assert_allclose(path.cv_error, error)
    assert_allclose(path.cv_se, se)
    assert path.best_lam == path.lam_min == LAMS[error.argmin()]
    assert path.lam_1se == np.array(LAMS)[error <= (error + se)[error.argmin()]].max()
    assert ridge_path(X, Y, LAMS, rule="1se").best_lam == path.lam_1se


def test_the_grids_of_a_path():
    lams = ridge_path(X, Y).lams
    assert len(lams) == 100
    assert_allclose([min(lams), max(lams)], [SPECTRUM[0] / 1000, SPECTRUM[-1] * 1000])
    fraction = RADIUS / np.linalg.norm(exact(X, Y, 0)[0])
    df = np.sum(SPECTRUM / (SPECTRUM + 0.1))
    for grid in [{"df": [df]}, {"radius": [RADIUS]}, {"fraction": [fraction]}]:
        assert_allclose(ridge_path(X, Y, **grid).lams, [0.1], rtol=1e-6)


def test_the_schemes_of_a_path():
    folds = list(KFold(5).split(X))
    for cv in [5, KFold(5), folds]:
        assert_allclose(ridge_path(X, Y, LAMS, cv=cv).cv_error, held_out(X, Y, LAMS, folds))
    path = ridge_path(X, Y, LAMS, cv=GroupKFold(3), groups=GROUPS)
    assert_allclose(path.cv_error, held_out(X, Y, LAMS, GroupKFold(3).split(X, Y, GROUPS)))
    path = ridge_path(X, Y, LAMS, cv="gcv")
    assert path.cv == "GCV"
    assert_allclose(path.cv_error, path.train_error / (1 - path.df / N) ** 2)
    assert ridge_path(X, Y, LAMS, cv=None).cv_error is None
    path = ridge_path(X, Y, LAMS, degree=[1, 2])
    assert_allclose(path.by_degree[1].cv_error, held_out(X, Y, LAMS, LOO))
    assert_allclose(path.by_degree[2].cv_error, held_out(squares(X), Y, LAMS, LOO))


@slow
def test_a_path_with_several_targets():
    path = ridge_path(X, pd.DataFrame(YY, columns=["u", "v"]), LAMS, per_target=True)
    errors = np.column_stack([held_out(X, y, LAMS, LOO) for y in YY.T])
    assert path.coefs.shape == (4, 2, 3) and path.intercepts.shape == (4, 2)
    assert_allclose(path.cv_error_per_target, errors)
    assert_array_equal(path.best_lam, np.array(LAMS)[errors.argmin(axis=0)])
    shows(path, 1)
    shows(path, target="v")


# Training


@slow
@pytest.mark.parametrize("precondition", ["none", "diagonal", "whiten"])
def test_a_trained_estimator(precondition):
    model = Ridge(0.1, optimizer="sgd", precondition=precondition, tol=1e-8).fit(X, Y)
    assert model.status_ == model.run_.status == "converged"
    assert model.run_.precondition == precondition and relative(model.coef_, COEF) <= 1e-8


@slow
def test_a_schedule_and_a_miss():
    model = Ridge(
        0.1, optimizer="sgd", learning_rate=optax.constant_schedule(0.002), steps=14, tol=0
    )
    with pytest.warns(ConvergenceWarning):
        model.set_params(precondition="none").fit(X, Y)
    assert (model.status_, model.run_.steps) == ("max_steps", 14)
    agree(model.coef_, model.intercept_, descend(0.1, 0.002, 14))


@slow
def test_the_fields_of_a_comparison():
    result = compare(TABLE[NAMES], Y, 0.1)
    assert list(result.runs) == ["sgd", "momentum", "adam", "lbfgs"]
    assert list(result.features) == NAMES
    solution = result.exact
    agree(solution.coef, solution.intercept, (COEF, INTERCEPT))
    assert (solution.lam, solution.status, solution.rank) == (0.1, "converged", 3)
    assert solution.method in METHODS and solution.condition >= 1 and solution.digits > 10
    for run in result.runs.values():
        assert (run.status, run.lam, run.precondition) == ("converged", 0.1, "diagonal")
        assert relative(run.coef, COEF) <= 1e-6 and run.advice is None
        assert run.intercept == pytest.approx(INTERCEPT, rel=1e-4)
        assert run.coef_error == pytest.approx(relative(run.coef, COEF), abs=1e-12)
        assert abs(run.loss_gap) < 1e-9 and run.evaluations >= run.steps > 0
        assert min(run.tuning_steps, run.time, run.compile_time) >= 0
    assert result.runs["adam"].tuning_steps > 0 and result.runs["sgd"].learning_rate > 0
    assert 0 < result.runs["momentum"].predicted_rate < result.runs["sgd"].predicted_rate < 1
    shows(result, directions="momentum")


@slow
def test_a_history_and_advice():
    options = {"precondition": "none", "learning_rate": 0.002, "steps": 14, "tol": 0}
    run = compare(X, Y, lam=0.1, optimizers="sgd", **options).runs["sgd"]
    agree(run.coef, run.intercept, descend(0.1, 0.002, 14))
    assert (run.status, run.steps, run.learning_rate) == ("max_steps", 14, 0.002)
    gap = objective(run.coef, run.intercept) - objective(COEF, INTERCEPT)
    assert run.loss_gap == pytest.approx(gap)
    history = run.history
    assert history.step[-1] == 14 and history.lam[-1] == 0.1
    for i, step in enumerate(history.step):
        coef, intercept = descend(0.1, 0.002, step)
        gradient = hessian(0.1) @ np.append(coef - COEF, intercept - INTERCEPT)
        assert_allclose(np.append(history.coef[i], history.intercept[i]), [*coef, intercept])
        assert history.loss[i] == pytest.approx(objective(coef, intercept))
        assert history.grad_norm[i] == pytest.approx(np.linalg.norm(gradient))
        assert history.coef_error[i] == pytest.approx(relative(coef, COEF))

    with pytest.warns(ConvergenceWarning):
        run = compare(X, Y, 0.1, optimizers="sgd", learning_rate=30).runs["sgd"]
    assert run.status == "diverged" and run.advice.cause == "learning rate too high"
    assert isinstance(run.advice, str) and run.advice.evidence and run.advice.remedy


@slow
def test_ones_own_optimizers_and_the_options_of_a_comparison():
    mine = {"function": lambda rate: optax.sgd(rate), "finished": optax.sgd(0.3)}
    result = compare(X, Y, 0.1, optimizers=mine, sample_weight=WEIGHT, **TOGETHER, **TRAINING)
    assert list(result.runs) == list(mine)
    for run in result.runs.values():
        agree(run.coef, run.intercept, exact(X, Y, 0.1, WEIGHT, **TOGETHER), 1e-6)
    run = compare(X, Y, 0.1, radius=RADIUS / 2, optimizers=["sgd"]).runs["sgd"]
    assert np.linalg.norm(run.coef) == pytest.approx(RADIUS / 2, rel=1e-5)
    agree(run.coef, run.intercept, exact(X, Y, float(run.lam)), 1e-4)


def test_the_names_of_optimizers():
    names = """acprop adabelief adadelta adafactor adagrad adam adamax adamaxw adamw adan ademamix
        adopt amsgrad cocob dadapt_adamw dog dowg fromage lamb lars lbfgs lion lookahead madgrad
        mechanize momentum momo momo_adam nadam nadamw nesterov noisy_sgd novograd
        optimistic_adam_v2 optimistic_gradient_descent polyak_sgd prodigy radam rmsprop rprop sam
        schedule_free_adamw schedule_free_sgd sgd sign_sgd signum
        simplified_ademamix sm3 sophia yogi"""
    assert set(names.split()) <= set(descent.OPTIMIZERS)
    assert descent.REFUSED["dpsgd"] and "dpsgd" not in descent.OPTIMIZERS
    for name in ["dpsgd", "muon", "galore"]:  # the last two need several targets
        with pytest.raises(ValueError):
            compare(X, Y, 0.1, optimizers=name)


@slow
def test_a_trained_path():
    path = ridge_path(X, Y, LAMS, optimizer="sgd", **TRAINING)
    coefs = np.array([exact(X, Y, lam)[0] for lam in LAMS])
    assert list(path.status) == ["converged"] * 4 and path.coef_error.max() <= 1e-8
    assert_allclose(path.exact_coefs, coefs)
    assert_allclose(path.coef_error, list(map(relative, path.coefs, coefs)), atol=1e-11)


@slow
def test_a_sweep():
    lams, rates = [0.1, 1.0], [0.001, 0.002, 300.0]
    options = {"precondition": "none", "steps": 14, "tol": 0}
    grid = sweep(X, Y, optimizer="sgd", lams=lams, learning_rates=rates, **options)
    assert (list(grid.lams), list(grid.learning_rates), grid.seeds) == (lams, rates, None)
    assert (grid.optimizer, grid.precondition) == ("sgd", "none")
    assert grid.status.tolist() == [["max_steps", "max_steps", "diverged"]] * 2
    for i, j in np.ndindex(2, 2):
        right = descend(lams[i], rates[j], 14)
        agree(grid.coefs[i, j], grid.intercepts[i, j], right)
        assert grid.coef_error[i, j] == pytest.approx(relative(right[0], exact(X, Y, lams[i])[0]))
        assert grid.steps[i, j] == 14
    limits = [2 / np.linalg.eigvalsh(hessian(lam))[-1] for lam in lams]
    assert_allclose(grid.stability_limit, limits, rtol=1e-6)
    shows(grid)


def minibatch_fit(seed, weight=None, batch_size=8, precondition="diagonal", rate=0.05):
    options = {"batch_size": batch_size, "precondition": precondition, "steps": 14, "tol": 0}
    model = Ridge(0.1, optimizer="sgd", learning_rate=rate, random_state=seed, **options)
    model.fit(X, Y, weight)
    return model.coef_, model.intercept_


@slow
@may_miss
@pytest.mark.parametrize(
    "options", [{"precondition": "none", "rate": 0.002}, {}, {"weight": WEIGHT}]
)
def test_the_seed_decides_the_minibatches(options):
    agree(*minibatch_fit(None, **options), minibatch_fit(0, **options))
    agree(*minibatch_fit(7, **options), minibatch_fit(7, **options))
    assert relative(minibatch_fit(7, **options)[0], minibatch_fit(0, **options)[0]) > 1e-4


@slow
@may_miss
def test_a_minibatch_of_all_the_rows_is_gradient_descent():
    fit = minibatch_fit(7, batch_size=N, precondition="none", rate=0.002)
    agree(*fit, descend(0.1, 0.002, 14))


@slow
@may_miss
def test_each_seed_of_a_sweep_is_the_run_made_alone():
    options = {"seeds": [0, 7], "batch_size": 8, "steps": 14, "tol": 0, "sample_weight": WEIGHT}
    grid = sweep(X, Y, "sgd", lams=[0.1], learning_rates=[0.05], **options)
    assert list(grid.seeds) == [0, 7]
    assert grid.status.shape == grid.steps.shape == grid.coef_error.shape == (1, 1, 2)
    for i, seed in enumerate(grid.seeds):
        agree(grid.coefs[0, 0, i], grid.intercepts[0, 0, i], minibatch_fit(seed, WEIGHT))


# Pure functions


@slow
def test_the_loss(x64):
    params = Params(coef=COEF, intercept=INTERCEPT)
    for given in [
        params,
        (params.coef, params.intercept),
        compare(X, Y, 0.1, optimizers="sgd").exact,
    ]:
        assert jaxridge.loss(given, X, Y, 0.1) == pytest.approx(objective(COEF, INTERCEPT))
    found = jaxridge.loss(params=params, X=X, y=Y, lam=2.0, sample_weight=WEIGHT, standardize=False)
    assert found == pytest.approx(objective(COEF, INTERCEPT, 2.0, WEIGHT))
    slope = jax.jit(jax.grad(lambda params: jaxridge.loss(params, X, Y, 0.1)))(params)
    assert np.abs(np.append(slope.coef, slope.intercept)).max() < 1e-10
    twice = jaxridge.loss(Params(np.array([COEF] * 2), np.full(2, INTERCEPT)), X, np.c_[Y, Y], 0.1)
    assert twice == pytest.approx(2 * objective(COEF, INTERCEPT))


@slow
def test_solve(x64):
    solve = jaxridge.exact.solve
    fit = jax.jit(lambda X, y: solve(X, y, 0.1, sample_weight=WEIGHT, **TOGETHER, **DEFAULTS))(X, Y)
    agree(fit.coef, fit.intercept, exact(X, Y, 0.1, WEIGHT, **TOGETHER))
    assert fit.status == "converged" and fit.method in METHODS
    assert fit.lam == 0.1 and fit.rank == 4 and fit.condition >= 1 and fit.digits > 10
    assert jax.jit(lambda r: solve(X, Y, radius=r).lam)(RADIUS) == pytest.approx(0.1)
    coefs = jax.jit(jax.vmap(lambda lam: solve(X, Y, lam=lam).coef))(np.array(LAMS))
    assert_allclose(coefs, [exact(X, Y, lam)[0] for lam in LAMS])
    slope = jax.jit(jax.grad(lambda lam: solve(X, Y, lam).coef.sum()))(0.1)
    penalised = np.cov(X.T, bias=True) + 0.1 * np.eye(3)
    assert slope == pytest.approx(-np.linalg.solve(penalised, COEF).sum())


@slow
def test_solve_keeps_the_dtype_and_marks_a_bad_traced_value(x64):
    rows = X.astype(np.float32), Y.astype(np.float32)
    solve = jax.jit(lambda lam: jaxridge.exact.solve(*rows, lam))
    good, bad = solve(0.1), solve(-1.0)
    assert good.coef.dtype == np.float32 and relative(good.coef, COEF) < 1e-4
    assert bad.status == "invalid_input" and np.isnan(bad.coef).all()


@slow
def test_cv_error(x64):
    cv_error = jaxridge.exact.cv_error
    error, slope = jax.jit(jax.value_and_grad(lambda lam: cv_error(X, Y, lam)))(0.1)
    below, at, above = held_out(X, Y, [0.1 - 1e-5, 0.1, 0.1 + 1e-5], LOO)
    assert error == pytest.approx(at) and slope == pytest.approx((above - below) / 2e-5, rel=1e-5)
    error = jax.jit(lambda lam: cv_error(X, Y, lam, cv=3, sample_weight=WEIGHT, **DEFAULTS))(0.1)
    assert error == pytest.approx(held_out(X, Y, [0.1], KFold(3).split(X), WEIGHT)[0])


@slow
def test_train(x64):
    fit = descent.train(X, Y, lam=0.1, optimizer="sgd", sample_weight=WEIGHT, tol=1e-8, **DEFAULTS)
    right = exact(X, Y, 0.1, WEIGHT)
    agree(fit.coef, fit.intercept, right, 1e-6)
    assert fit.status == "converged" and fit.advice is None
    assert fit.steps > 0 and fit.learning_rate > 0
    assert fit.loss == pytest.approx(objective(*right, weight=WEIGHT))
    assert fit.history.loss[0] > fit.loss

    def trained(rate):
        options = {"precondition": "none", "steps": 14, "tol": 0}
        return descent.train(X, Y, 0.1, "sgd", learning_rate=rate, **options).coef.sum()

    below, at, above = (descend(0.1, 0.002 + h, 14)[0].sum() for h in [-1e-7, 0, 1e-7])
    value, slope = jax.jit(jax.value_and_grad(trained))(0.002)
    assert value == pytest.approx(at) and slope == pytest.approx((above - below) / 2e-7, rel=1e-5)


@slow
def test_stepping_by_hand(x64):
    training = descent.init(X, Y, 0.1, "sgd", precondition="none", learning_rate=0.002)
    for _ in range(3):
        training = descent.step(training)
    assert training.status == "running" and training.steps == 3
    agree(training.coef, training.intercept, descend(0.1, 0.002, 3))
    assert training.loss == pytest.approx(objective(*descend(0.1, 0.002, 3)))
    training = descent.init(X, Y, 0.1, "sgd", steps=2000)
    while training.status == "running":
        training = descent.step(training)
    assert training.status == "converged" and relative(training.coef, COEF) <= 1e-6


# Saved models

NEW = read_csv(RELEASED / "new.csv")


def text_frame(saved):
    return NEW[[name for name in saved["inputs"] if "=" not in name] + list(saved["categories"])]


def test_a_released_model_remembers_how_its_file_was_written(cli):
    model, right = RELEASED / "commas.json", recorded("predictions")["commas"]
    gap = NEW.assign(age=NEW["age"].mask(NEW.index == 1, -200))
    gap.to_csv("new.csv", index=False, sep=";", decimal=",")
    cli("predict", model, "new.csv", code=2)
    found = cli("predict", model, "new.csv", "--drop-missing", "--json").json["predictions"]
    assert found.pop(1) is None and found == pytest.approx([right[0], *right[2:]], rel=1e-12)
    Path("doubt.csv").write_text("size;age;region\n1.200;3;north\n2.500;4;south\n")
    assert "--decimal" in cli("predict", model, "doubt.csv", code=2).err


@pytest.mark.parametrize("name", ["categories", "targets", "radius"])
def test_the_same_command_fits_the_same_model(cli, name):
    flags = {
        "categories": "price --features size,age,region,grade --categorical grade --lam 0.05",
        "targets": "price,rent --features size,age,region --degree 2 --standardize --per-target",
        "radius": "price --features size,age --radius 2",
    }
    cli("fit", RELEASED / "train.csv", "--target", *flags[name].split(), "--save", "model.json")
    model, saved = jaxridge.load("model.json"), recorded(name)
    assert list(model.features_) == saved["features"]
    assert_allclose(model.predict(text_frame(saved)), recorded("predictions")[name], rtol=1e-7)


# Commands


@pytest.fixture
def shell(cli):
    TABLE.to_csv("t.csv", index=False)
    return cli


def fits(shell, *arguments, right=(COEF, INTERCEPT), target="y"):
    found = shell("fit", *arguments, "--target", target, "--lam", 0.1, "--json").json
    agree(*named(found), right)
    return found


def test_fit(shell):
    found = fits(shell, "t.csv")
    assert list(found["coef"]) == NAMES and found["method"] in METHODS and found["digits"] > 10
    expected = {"lam": 0.1, "n_rows": N, "degree": 1, "cv": LOO_NAME, "status": "converged"}
    assert {key: found[key] for key in expected} == expected
    assert found["cv_error"] == pytest.approx(held_out(X, Y, [0.1], LOO)[0])
    assert shell("fit", *FILE, "--radius", RADIUS, "--json").json["lam"] == pytest.approx(0.1)
    fits(shell, "t.csv", *TOGETHER_FLAGS, right=exact(X, Y, 0.1, **TOGETHER))
    right = exact(X, Y, 0.1, degree=2, fit_intercept=False)
    fits(shell, "t.csv", "--degree", 2, "--no-fit-intercept", right=right)


def test_fit_chooses(shell):
    lams = np.geomspace(1e-3, 10, 9)
    errors = held_out(X, Y, lams, KFold(5).split(X))
    found = shell("fit", *FILE, "--lams", "1e-3:10:9", "--cv", 5, "--json").json
    assert [found["lam"], found["cv_error"]] == pytest.approx([lams[errors.argmin()], errors.min()])
    found = shell("fit", *FILE, "--rule", "1se", "--cv", "loo", "--json").json
    assert found["lam"] == pytest.approx(ridge_path(X, Y).lam_1se)
    TABLE.assign(y=Y + 5 * X[:, 0] * X[:, 1]).to_csv("t.csv", index=False)
    for degrees in ["1,2", "1-2"]:
        assert shell("fit", *FILE, "--degree", degrees, "--json").json["degree"] == 2


@slow
def test_fit_and_path_write_their_files(shell):
    TABLE.rename(columns={"b": "=b"}).to_csv("t.csv", index=False)
    assert "=b" in shell("fit", *FILE, "--out", "fit").out
    wrote("coefficients.csv", "fit.png", "path.csv", "path.png", folder="fit")
    assert "'=b" in Path("fit/coefficients.csv").read_text()
    assert shell("path", *FILE, "--out", "path").out
    wrote("path.csv", "path.png", folder="path")


def test_predict(shell):
    shell("fit", *FILE, "--lam", 0.1, "--save", "model.json")
    right = X @ COEF + INTERCEPT
    TABLE.iloc[::-1, 2::-1].to_csv("new.csv", index=False)
    assert not shell("predict", "model.json", "new.csv", "--out", "out").out
    assert_allclose(read_csv("out/predictions.csv")["y"], right[::-1])
    lines = Path("t.csv").read_text().splitlines()
    Path("new.csv").write_text("\n".join([*lines[:2], ",,,", lines[2], "", *lines[3:], ""]))
    found = shell("predict", "model.json", "new.csv", "--json").json["predictions"]
    assert found == pytest.approx([right[0], None, *right[1:]])


def test_the_path_command(shell):
    found = shell("path", *FILE, "--lams", ",".join(map(str, LAMS)), "--json").json
    path = ridge_path(X, Y, LAMS)
    assert (found["features"], found["degree"], found["cv"]) == (NAMES, 1, LOO_NAME)
    for field in ["lams", "coefs", "intercepts", "df", "radius", "train_error", "cv_error"]:
        assert_allclose(found[field], getattr(path, field))
    for field in ["cv_se", "lam_min", "lam_1se", "best_lam"]:
        assert_allclose(found[field], getattr(path, field))
    for grid, values in [("df", [1, 2]), ("radius", [0.1, 0.2]), ("fraction", [0.2, 0.5])]:
        found = shell("path", *FILE, f"--{grid}", ",".join(map(str, values)), "--json").json
        assert_allclose(found["lams"], ridge_path(X, Y, **{grid: values}).lams)
    flags = ["--cv", "gcv", "--rule", "1se", "--degree", "1-2", "--no-fit-intercept", "--json"]
    found = shell("path", *FILE, *flags).json
    path = ridge_path(X, Y, cv="gcv", rule="1se", degree=[1, 2], fit_intercept=False)
    assert [found["best_lam"], found["degree"]] == pytest.approx([path.best_lam, path.degree])
    TABLE.assign(z=YY[:, 1]).to_csv("t.csv", index=False)
    found = shell("path", "t.csv", "--target", "y,z", "--per-target", "--json").json
    assert_allclose(found["best_lam"], ridge_path(X, YY, per_target=True).best_lam)


@slow
def test_the_compare_command(shell):
    flags = ["--optimizers", "sgd,adam:b1=0.8", "--json", "--out", "out"]
    found = shell("compare", *FILE, *flags).json
    agree(*named(found["exact"]), (COEF, INTERCEPT))
    assert list(found["runs"]) == ["sgd", "adam:b1=0.8"]
    for run in found["runs"].values():
        agree(*named(run), (COEF, INTERCEPT), 1e-5)
        assert (run["status"], run["lam"], run["advice"]) == ("converged", 0.1, None)
        assert run["coef_error"] <= 1e-6 and run["precondition"] == "diagonal"
        assert run.keys() >= {"loss_gap", "steps", "evaluations", "tuning_steps", "learning_rate"}
        assert run.keys() >= {"predicted_rate", "time", "compile_time"}
    wrote("compare.csv", "compare.png")
    found = shell("compare", *FILE, "--optimizers", "sgd", "--radius", RADIUS, "--json").json
    assert found["runs"]["sgd"]["lam"] == pytest.approx(0.1, rel=1e-4)


@slow
@may_miss
def test_every_command_takes_the_model_and_training_flags(shell):
    def each(*flags, rate):
        flags, one = [*FILE, *flags, "--json"], ["--optimizer", "sgd", "--learning-rate", rate]
        yield named(shell("fit", *flags, "--lam", 0.1, *one).json)
        found = shell("compare", *flags, "--lam", 0.1, "--optimizers", *one[1:]).json
        yield named(found["runs"]["sgd"])
        found = shell("path", *flags, "--lams", 0.1, *one).json
        assert len(found["status"]) == len(found["coef_error"]) == 1
        yield found["coefs"][0], found["intercepts"][0]
        found = shell("sweep", *flags, "--lams", 0.1, *one[:2], "--learning-rates", rate).json
        yield found["coefs"][0][0], found["intercepts"][0][0]

    for fit in each(*TOGETHER_FLAGS, *TRAINING_FLAGS, rate=0.5):
        agree(*fit, exact(X, Y, 0.1, **TOGETHER), 1e-6)
    flags = ["--drop", "b,c", "--degree", 3, "--no-fit-intercept", *TRAINING_FLAGS]
    for fit in each(*flags, rate=0.5):
        agree(*fit, exact(X[:, :1], Y, 0.1, degree=3, fit_intercept=False), 1e-6)
    coef, intercept = minibatch_fit(7)
    for fit in each("--batch-size", 8, "--random-state", 7, "--steps", 14, "--tol", 0, rate=0.05):
        agree(*fit, (coef, intercept))


@slow
@may_miss
def test_the_sweep_command(shell):
    flags = ["--optimizer", "sgd", "--lams", 0.1, "--learning-rates", 0.05, "--seeds", "6-7"]
    flags += ["--batch-size", 8, "--steps", 14, "--tol", 0, "--json", "--out", "out"]
    flags += ["--precondition", "diagonal"]
    found = shell("sweep", *FILE, *flags).json
    request = {"lams": [0.1], "learning_rates": [0.05], "seeds": [6, 7], "optimizer": "sgd"}
    assert found.items() >= (request | {"precondition": "diagonal"}).items()
    assert found["steps"] == [[[14, 14]]] and found["status"] == [[["max_steps"] * 2]]
    coef, intercept = minibatch_fit(7)
    agree(found["coefs"][0][0][1], found["intercepts"][0][0][1], (coef, intercept))
    assert found["coef_error"][0][0][1] == pytest.approx(relative(coef, COEF))
    assert "stability_limit" in found
    wrote("sweep.csv", "sweep.png")


@slow
def test_the_demo(cli):
    found = cli("demo", "--json").json["compare"]["exact"]
    right = refit(*load_diabetes(return_X_y=True, scaled=False), 0.1)
    agree(*named(found), (right[0][:, 0], right[1]))
    wrote("compare.csv", "compare.png", "path.csv", "path.png", folder="jaxridge-demo")


@slow
@may_miss
def test_a_fit_that_diverges_exits_with_one(shell):
    shell("fit", *FILE, "--lam", 0.1, "--optimizer", "sgd", "--learning-rate", 30, code=1)


def test_bad_input_exits_with_two(shell):
    text = Path("t.csv").read_text()
    shell("fit", "absent.csv", "--target", "y", code=2)
    shell("fit", *FILE, "--lam", -1, code=2)
    shell("fit", *FILE, "--save", "t.csv", code=2)
    assert Path("t.csv").read_text() == text
    lines = text.splitlines()
    for row, cause in [("1,2,3", ""), ("1,2,3,4,5", ""), ("1,2.5kg,3,4", "2.5kg"), ("1,,3,4", "")]:
        Path("t.csv").write_text("\n".join([*lines[:15], row, *lines[15:], ""]))
        assert cause in shell("fit", *FILE, code=2).err


# Files and columns


def test_kinds_of_file(shell):
    text = Path("t.csv").read_text()
    Path("t.tsv.gz").write_bytes(gzip.compress(text.replace(",", "\t").encode()))
    Path("aligned.txt").write_text(TABLE.to_string(index=False, float_format="{:.17g}".format))
    pl.DataFrame(TABLE.to_dict("list")).write_parquet("t.parquet")
    TABLE[:10].to_csv("part1.csv", index=False)
    TABLE[10:].to_csv("part2.csv", index=False)
    for files in ["t.tsv.gz", "aligned.txt", "t.parquet", "part1.csv part2.csv", "part*.csv"]:
        fits(shell, *files.split())
    with pd.ExcelWriter("t.xlsx") as book:
        TABLE[:10].to_excel(book, sheet_name="few", index=False)
        TABLE.to_excel(book, sheet_name="all", index=False)
    for sheet in ["all", 2]:
        fits(shell, "t.xlsx", "--sheet", sheet)


@slow
def test_standard_input(shell):
    command = [sys.executable, "-m", "jaxridge", "fit", "-", "--target", "y", "--lam", "0.1"]
    out = subprocess.check_output([*command, "--json"], input=Path("t.csv").read_bytes())
    agree(*named(json.loads(out)), (COEF, INTERCEPT))


def test_the_flags_of_a_file(shell):
    text = Path("t.csv").read_text()
    for flag, sep in [("|", "|"), ("tab", "\t"), ("space", " ")]:
        Path("f.txt").write_text(text.replace(",", sep))
        fits(shell, "f.txt", "--sep", flag, "--decimal", ".")
    TABLE.to_csv("f.csv", index=False, sep=";", decimal=",")
    fits(shell, "f.csv")
    fits(shell, "f.csv", "--decimal", ",")
    for encoding in ["cp1252", "utf-16"]:
        TABLE.rename(columns={"a": "é"}).to_csv("f.csv", index=False, encoding=encoding)
        assert "é" in fits(shell, "f.csv", "--encoding", encoding)["coef"]
    Path("f.csv").write_text("A title\nand a second line\n" + text)
    fits(shell, "f.csv")
    fits(shell, "f.csv", "--skip", 2, "--header")
    TABLE.to_csv("f.csv", index=False, header=False)
    fits(shell, "f.csv", "--no-header", target=4)

    thousands = 1001 + 37 * np.arange(N)
    TABLE.assign(a=[f"{value:,}" for value in thousands]).round(2).to_csv("f.csv", index=False)
    assert "--decimal" in shell("fit", "f.csv", "--target", "y", code=2).err
    right = exact(np.c_[thousands, X[:, 1:].round(2)], Y.round(2), 0.1)
    fits(shell, "f.csv", "--decimal", ".", right=right)


def test_missing_values(shell):
    marks = ["", "?", "NA", "n/a", "#N/A", "NaN", "<NA>", "NULL", "-200", "lost"]
    with Path("t.csv").open("a") as file:
        file.writelines([*(f"1,{mark},3,4\n" for mark in marks), "1,2,3,4\n"])
    flags = ["--na", -200, "--na", "lost"]
    shell("fit", *FILE, *flags, code=2)
    right = exact(np.r_[X, [[1, 2, 3]]], np.r_[Y, 4], 0.1)
    assert fits(shell, "t.csv", *flags, "--drop-missing", right=right)["n_rows"] == N + 1


def test_choosing_columns(shell):
    TABLE.assign(w=WEIGHT, z=YY[:, 1]).to_csv("f.csv", index=False)
    fits(shell, "f.csv", "--features", "A, b,c", target=" Y")
    fits(shell, "f.csv", "--drop", "z", "--weights", "w", right=exact(X, Y, 0.1, WEIGHT))
    found = shell("fit", "f.csv", "--target", "y,z", "--drop", "w", "--lam", 0.1, "--json").json
    for target, y in zip("yz", YY.T):
        agree(list(found["coef"][target].values()), found["intercept"][target], exact(X, y, 0.1))

    dates = pd.date_range("2020-01-01", periods=N)
    TABLE.assign(day=dates, key=[f"id-{i}" for i in range(N)], empty="").to_csv("f.csv")
    assert list(fits(shell, "f.csv")["coef"]) == NAMES
    TABLE.to_csv("f.csv", index_label=False)
    assert list(fits(shell, "f.csv")["coef"]) == NAMES


def test_categories(shell):
    TABLE.assign(kind=np.array(["p", "q", "r"])[GROUPS]).to_csv("f.csv", index=False)
    right = exact(np.c_[squares(X), np.eye(3)[GROUPS]], Y, 0.1)
    found = fits(shell, "f.csv", "--degree", 2, "--save", "model.json", right=right)
    assert list(found["coef"])[-3:] == ["kind=p", "kind=q", "kind=r"]
    TABLE.assign(kind="unheard").to_csv("new.csv", index=False)
    assert "unheard" in shell("predict", "model.json", "new.csv", code=2).err
    TABLE.assign(kind=np.array(["1", "2", "NA"])[GROUPS]).to_csv("f.csv", index=False)
    right = exact(np.c_[X, np.eye(3)[GROUPS]], Y, 0.1)
    assert "kind=NA" in fits(shell, "f.csv", "--categorical", "kind", right=right)["coef"]
