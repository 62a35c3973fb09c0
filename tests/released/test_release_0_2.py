"""A program written against jaxridge 0.2.0, commit c9319d5.

It uses what that release documents beyond 0.1.0, and leaves room for more keys, columns and
options. It changes only by the steps in docs/upgrading.md.
"""

import bz2
import json
import lzma
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from textbook import (
    FILE,
    FIXTURES,
    HESSIAN,
    KINDS,
    LAMS,
    LEVELS,
    LOO,
    MATRIX,
    NAMES,
    PRIOR,
    RATE,
    SHOPS,
    START,
    TABLE,
    TEST,
    TEXTBOOK,
    TEXTBOOK_FLAGS,
    THETA,
    WEIGHT,
    N,
    X,
    Y,
    Z,
    agree,
    best_lams,
    coef_error,
    descend,
    design,
    draws,
    every_run,
    filled,
    held_out,
    is_a_run_of_two_steps,
    loss_gap,
    mse,
    named,
    penalty,
    solve,
    uncertainty,
    wrote,
)

import jaxridge
from jaxridge import (
    ConvergenceWarning,
    DataWarning,
    Frames,
    GridEdgeWarning,
    Params,
    Ridge,
    RidgeCV,
    compare,
    descent,
    exact,
    forecast,
    make_problem,
    ridge_path,
    sweep,
)

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxridge.GridEdgeWarning", "ignore::jaxridge.ConvergenceWarning"
)

RELEASED = FIXTURES / "released-0.2"


# Model options and tables


def test_the_new_defaults():
    model = dict.fromkeys(["penalty_matrix", "prior", "categorical"])
    model |= {"missing": "error", "unseen": "error", "solver": "auto"}
    training = {"sampling": "shuffle", "average": False, "coef_init": None}
    assert Ridge().get_params().items() >= (model | training).items()
    assert RidgeCV().get_params().items() >= (model | {"penalty_groups": None}).items()
    assert RidgeCV().cv == "auto"


@pytest.mark.parametrize(
    ("options", "right"),
    [
        ({"penalty_matrix": MATRIX, "prior": PRIOR}, solve(L=MATRIX, prior=PRIOR)),
        ({"prior": 2.0}, solve(prior=2.0)),
        ({"penalty_factor": {"a": 0, "c": 4}}, solve(L=np.diag([0, 1, 2]))),
        ({"solver": "direct"}, THETA),
        ({"solver": "krylov", "prior": PRIOR}, solve(prior=PRIOR)),
    ],
)
def test_each_new_model_option(options, right):
    for model in [Ridge(0.1, **options), RidgeCV([0.1], **options)]:
        model.fit(TABLE[NAMES], Y)
        agree(model.coef_, model.intercept_, right, 1e-7)
    path = ridge_path(TABLE[NAMES], Y, [0.1], **options)
    agree(path.coefs[0], path.intercepts[0], right, 1e-7)


def test_a_radius_bounds_the_penalty():
    radius = np.linalg.norm(MATRIX @ (solve(L=MATRIX, prior=PRIOR)[1:] - PRIOR))
    model = Ridge(radius=radius, penalty_matrix=MATRIX, prior=PRIOR).fit(X, Y)
    assert model.lam_ == pytest.approx(0.1)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_with_text(kind):
    table = kind(TABLE[["kind", *NAMES]].to_dict("list"))
    model = Ridge(0.1, penalty_factor={"kind": 4}).fit(table, Y)
    right = solve(np.c_[X, KINDS], L=np.diag([1, 1, 1, 2, 2, 2, 2]))
    assert list(model.features_) == NAMES + LEVELS
    agree(model.coef_, model.intercept_, right)
    by_name = kind(TABLE[["z", "c", "b", "a", "kind"]].to_dict("list"))
    assert_allclose(model.predict(by_name), design(np.c_[X, KINDS]) @ right)


def test_categorical_by_name_or_place():
    codes = KINDS.argmax(axis=1)
    right = solve(np.c_[X, KINDS])
    model = Ridge(0.1, categorical=["code"]).fit(TABLE[NAMES].assign(code=codes), Y)
    assert list(model.features_) == NAMES + [f"code={code}" for code in range(4)]
    agree(model.coef_, model.intercept_, right)
    model = Ridge(0.1, categorical=[0]).fit(np.c_[codes, X], Y)
    agree(model.coef_, model.intercept_, right)


def test_missing_values_and_unseen_levels():
    table = TABLE[["a", "kind", "gappy"]]
    model = Ridge(0.1, missing="impute").fit(table, Y)
    right = solve(filled())
    assert list(model.features_) == ["a", "gappy", "gappy is missing", *LEVELS]
    agree(model.coef_, model.intercept_, right)
    with pytest.warns(DataWarning):
        predictions = model.set_params(unseen="ignore").predict(table.assign(kind="unheard"))
    assert_allclose(predictions, design(filled()[:, :3]) @ right[:4])


def test_a_table_in_pieces():
    def read():
        return pd.read_csv(RELEASED / "table.csv", usecols=[*NAMES, "kind", "w", "y"], chunksize=20)

    right = solve(np.c_[X, KINDS], weight=WEIGHT)
    model = Ridge(0.1).fit(Frames(read=read, target="y", weights="w"))
    agree(model.coef_, model.intercept_, right)
    path = ridge_path(Frames(read, "y", "w"), None, [0.1])
    agree(path.coefs[0], path.intercepts[0], right)


def test_sparse_rows():
    for solver in ["auto", "direct", "krylov"]:
        model = Ridge(0.1, solver=solver).fit(sparse.csr_array(X), Y, WEIGHT)
        agree(model.coef_, model.intercept_, solve(weight=WEIGHT), 1e-7)
        assert model.status_ == "converged"
        assert_allclose(model.predict(sparse.coo_matrix(X)), model.predict(X))
    assert model.method_ == "krylov"
    path = ridge_path(sparse.csc_array(X), Y, [0.1], cv=4, solver="krylov")
    assert_allclose(path.held_out(0.1), held_out(KFold(4).split(X)), atol=1e-6)
    assert abs(path.df[0] - uncertainty()[0]) <= 5 * path.df_se[0] + 1e-6


# Intervals, REML and groups


def test_covariances_and_intervals():
    model = Ridge(0.1).fit(TABLE[NAMES], Y, WEIGHT)
    df, sigma2, posterior, sampling = uncertainty(weight=WEIGHT)
    assert [model.df_, model.sigma2_] == pytest.approx([df, sigma2])
    assert_allclose(model.covariance(), posterior)
    assert_allclose(model.covariance(kind="posterior"), posterior)
    assert_allclose(model.covariance(kind="sampling"), sampling)

    centre = design(X) @ solve(weight=WEIGHT)
    of_mean = np.sum(design(X) @ posterior * design(X), axis=1)
    for options, level, variance in [
        ({"sample_weight": np.ones(N)}, 0.95, of_mean + sigma2),
        ({"level": 0.8, "noise": False}, 0.8, of_mean),
        ({"sample_weight": WEIGHT}, 0.95, of_mean + sigma2 / WEIGHT),
    ]:
        right = stats.t.interval(level, N - df - 1, centre, np.sqrt(variance))
        assert_allclose(model.predict_interval(X=TABLE[NAMES], kind="posterior", **options), right)
    assert_allclose(Ridge(0.1).fit(X, np.c_[Z, Y], WEIGHT).covariance()[1], posterior)


def test_the_table_of_coefficients():
    model = RidgeCV([0.1]).fit(TABLE[NAMES], Y)
    assert model.group_lams_ is None and model.search_ is None
    df, _, posterior, _ = uncertainty()
    errors = np.sqrt(np.diag(posterior))
    for options, level in [({}, 0.95), ({"level": 0.8}, 0.8)]:
        table = model.coef_table(kind="posterior", **options)
        frame = table.to_frame()
        assert list(frame.index) == ["intercept", *NAMES]
        right = [THETA, errors, *stats.t.interval(level, N - df - 1, THETA, errors)]
        assert_allclose(frame[["coef", "std_error", "lower", "upper"]].T, right)
    assert_allclose(frame["standardised"].iloc[1:], THETA[1:] * X.std(axis=0) / Y.std())
    assert table.r2 == pytest.approx(1 - mse(THETA) / Y.var())
    assert table.cv_error == pytest.approx(np.mean((held_out(LOO) - Y) ** 2))
    assert len(str(table).splitlines()) > 4
    assert isinstance(table.plot(), Figure)


def test_reml():
    (lam,) = best_lams(design(X), KINDS)
    unpenalised = dict.fromkeys(NAMES, 0)
    model = RidgeCV(cv="reml", penalty_factor=unpenalised).fit(TABLE[[*NAMES, "kind"]], Y)
    assert model.lam_ == pytest.approx(lam, rel=1e-3)
    right = solve(np.c_[X, KINDS], Y, model.lam_, L=np.diag([0, 0, 0, 1, 1, 1, 1]))
    agree(model.coef_, model.intercept_, right)
    (lam,) = best_lams(np.ones((N, 1)), X)
    assert ridge_path(X, Y, cv="reml").best_lam == pytest.approx(lam, rel=1e-3)


@slow
def test_a_lam_for_each_group():
    table = TABLE[[*NAMES, "kind", "shop"]]
    groups = {"kinds": ["kind"], "shops": [4]}
    model = RidgeCV(cv="reml", penalty_factor=dict.fromkeys(NAMES, 0), penalty_groups=groups)
    model.fit(table, Y)
    lams = [model.group_lams_[name] for name in groups]
    assert lams == pytest.approx(best_lams(design(X), KINDS, SHOPS), rel=1e-2)
    assert model.search_.converged and model.search_.steps > 0
    L = np.diag(np.sqrt(np.repeat([0, *lams], [3, 4, 6])))
    right = solve(np.c_[X, KINDS, SHOPS], Y, 1.0, L=L)
    agree(model.coef_, model.intercept_, right, 1e-7)
    agree(model.path_.coefs[0], model.path_.intercepts[0], right, 1e-7)
    again = Ridge(model.lam_, penalty_factor=model.search_.penalty_factor).fit(table, Y)
    agree(again.coef_, again.intercept_, right, 1e-7)


@slow
def test_groups_by_leave_one_out():
    model = RidgeCV(penalty_groups={"last": ["c"]}).fit(TABLE[NAMES], Y)

    def error(rest, last):
        L = np.diag(np.sqrt([rest, rest, last]))
        fits = [solve(X[train], Y[train], 1.0, L=L) for train, _ in LOO]
        return np.mean((np.sum(design(X) * fits, axis=1) - Y) ** 2)

    found = error(model.group_lams_["rest"], min(model.group_lams_["last"], 1e12))
    grid = np.geomspace(1e-3, 10, 7)
    assert found <= 1.00001 * min(error(rest, last) for rest in grid for last in grid)


# Paths, plots and made-up problems


def test_the_new_members_of_a_path():
    path = ridge_path(X, Y, LAMS, cv="auto")
    assert path.df_se is None
    assert np.shape(path.digits) == np.shape(path.cv_digits) == (4,)
    assert min(*path.digits, *path.cv_digits) >= 6
    assert_allclose(path.predict(X), design(X) @ solve(lam=path.best_lam))
    assert_allclose(path.predict(X=X, lam=0.1), design(X) @ THETA)
    assert_allclose(path.held_out(), held_out(LOO, path.best_lam))
    path = ridge_path(X, Y, LAMS, cv=TimeSeriesSplit(3))
    assert_allclose(path.held_out(lam=0.3), held_out(TimeSeriesSplit(3).split(X), 0.3))
    path = ridge_path(X, np.c_[Y, Z], LAMS)
    assert_allclose(path.predict(X, [0.1, 2]), design(X) @ np.c_[THETA, solve(X, Z, 2)])


def test_plots_on_axes_of_your_own():
    model = RidgeCV(LAMS).fit(TABLE[NAMES], TABLE[["y", "z"]])
    draws(model.plot, X=TABLE[NAMES], y=TABLE[["y", "z"]], target="z")
    draws(model.path_.plot)
    assert isinstance(Ridge(degree=2).fit(X[:, :1], Y).plot(X[:, :1], Y), Figure)
    axes = Figure().subplots(2)
    model.path_.plot(1, ax=list(axes))
    assert all(ax.has_data() for ax in axes)


def test_make_problem():
    problem = make_problem(n=20_000, p=3, decay=2.0, noise=0.5, random_state=0)
    covariance, coef = problem.covariance, problem.coef
    assert_allclose(problem.eigenvalues, [1, 1 / 4, 1 / 9])
    assert_allclose(np.linalg.eigvalsh(covariance), [1 / 9, 1 / 4, 1])
    assert coef @ covariance @ coef == pytest.approx(1)
    assert_allclose(np.cov(problem.X.T), covariance, atol=0.05)
    assert np.std(problem.y - problem.X @ coef) == pytest.approx(0.5, rel=0.05)
    assert problem.risk(coef=coef, intercept=2) == pytest.approx(4.25)
    assert_allclose(problem.risk([coef, 0 * coef]), [0.25, 1.25])
    plain = make_problem(5, 2, random_state=1)
    assert_allclose([*plain.eigenvalues, plain.risk(plain.coef)], [1, 0.5, 0.01])
    assert_array_equal(plain.X, make_problem(5, 2, random_state=1).X)


# Training


def sgd(**options):
    return compare(TABLE[NAMES], Y, 0.1, optimizers="sgd", **TEXTBOOK | options)


def test_the_new_members_of_a_run():
    result = sgd(learning_rate=RATE, test=TEST)
    run, iterates = result.runs["sgd"], descend()
    eigenvalues = np.linalg.eigvalsh(HESSIAN)
    for hessian in [result.hessian, run.hessian]:
        assert [hessian.smallest, hessian.largest] == pytest.approx(eigenvalues[[0, -1]])
        assert hessian.condition == pytest.approx(eigenvalues[-1] / eigenvalues[0])
        assert not hessian.bounds
    assert_allclose(result.exact.predict(TABLE[NAMES]), design(X) @ THETA)
    assert_allclose(run.predict(TABLE[NAMES]), design(X) @ iterates[-1])
    assert run.test_error == pytest.approx(mse(iterates[-1], *TEST))
    assert run.learning_rate == RATE and not run.momentum and run.schedule in [None, "constant"]
    assert run.tuning_time >= 0 and len(run.replicas) == 1
    assert run.steps_to(1.0001 * coef_error(iterates[3])) == 3 and run.steps_to(1e-9) is None
    assert isinstance(run.advice.options, dict)
    recorded = iterates[run.history.step]
    for history in [run.history, run.history.to_frame()]:
        assert_allclose(history.loss_gap, loss_gap(recorded))
        assert_allclose(history.test_error, mse(recorded, *TEST))
    again = compare(X, Y, 0.1, optimizers=run.optimizer, **run.options).runs["sgd"]
    agree(again.coef, again.intercept, iterates[-1])
    assert again.test_error is None
    assert {"learning_rate", "momentum", "schedule", "tuning_steps"} <= set(result.to_frame())

    weighted = sgd(learning_rate=RATE, test=(*TEST, WEIGHT[:10])).runs["sgd"]
    errors = (design(TEST[0]) @ iterates[-1] - TEST[1]) ** 2
    assert weighted.test_error == pytest.approx(np.average(errors, weights=WEIGHT[:10]))


def test_early_stopping_along_the_path():
    along = sgd(learning_rate=RATE).runs["sgd"].along_path()
    coef = descend()[along.step[-1], 1:]

    def distance(lam):
        return np.linalg.norm(solve(lam=lam)[1:] - coef) / np.linalg.norm(coef)

    assert along.distance[-1] == pytest.approx(distance(along.lam[-1]))
    assert along.distance[-1] <= min(map(distance, np.geomspace(1e-4, 1e3, 200))) + 1e-9
    assert_array_equal(along.to_frame()["lam"], along.lam)
    assert isinstance(along.plot(), Figure)


def test_the_new_plots_of_a_comparison():
    result = sgd(learning_rate=RATE, test=TEST)
    for show in ["coef_error", "loss_gap", "test_error"]:
        draws(result.plot, show=show)
    draws(result.plot_contours, x="c", y="intercept", target=0)
    assert isinstance(result.plot_contours(), Figure)


def test_a_start():
    for start, theta in [(START, np.r_[0, START]), (Params(START, 2.0), np.r_[2, START])]:
        model = Ridge(0.1, optimizer="sgd", learning_rate=RATE, coef_init=start, **TEXTBOOK)
        model.fit(X, Y)
        agree(model.coef_, model.intercept_, descend(theta)[-1])


@slow
def test_an_average_and_a_decaying_rate():
    for average, first in [(True, 1), (5, 5)]:
        run = sgd(learning_rate=RATE, average=average).runs["sgd"]
        agree(run.coef, run.intercept, descend()[first:].mean(axis=0))
    run = sgd(learning_rate=f"decay:{RATE}:40", steps=40).runs["sgd"]
    iterates = np.c_[run.history.intercept, run.history.coef]
    assert_array_equal(run.history.step, np.arange(41))
    gradients = (iterates[:-1] - THETA) @ HESSIAN
    rates = np.linalg.norm(np.diff(iterates, axis=0), axis=1) / np.linalg.norm(gradients, axis=1)
    assert_allclose(rates[:10], RATE)  # flat for a quarter, and then falling
    assert (np.diff(rates[10:]) < 0).all() and rates[-1] < RATE / 100


@slow
def test_the_new_optimizers_and_advice():
    result = compare(X, Y, 0.1, optimizers=["cg", "chebyshev"])
    assert {"cg", "chebyshev"} <= set(descent.OPTIMIZERS)
    for run in result.runs.values():
        assert run.status == "converged"
        agree(run.coef, run.intercept, THETA, 1e-5)
    advice = sgd(learning_rate=5.0).runs["sgd"].advice
    assert advice.cause == "learning rate too high"
    run = sgd(**{"learning_rate": 5.0} | advice.options).runs["sgd"]
    assert run.loss_gap < loss_gap(np.zeros(4))


@slow
def test_seeds_and_their_forecast():
    result = sgd(learning_rate=RATE, steps=2, batch_size=1, sampling="iid", seeds=range(3))
    run = result.runs["sgd"]
    assert len({tuple(replica.coef) for replica in run.replicas}) == 3
    assert all(is_a_run_of_two_steps(each.coef, each.intercept) for each in run.replicas)
    assert_array_equal(run.coef, run.replicas[0].coef)
    last = run.replicas[-1]
    again = Ridge(0.1, optimizer=last.optimizer, **last.options).fit(X, Y)
    assert_allclose(again.coef_, last.coef)
    assert result.forecast("sgd").loss_gap[-1] == pytest.approx(loss_gap(every_run(2)).mean())
    draws(result.plot, forecast=True)
    draws(result.plot, forecast=["sgd"])


@slow
def test_a_forecast():
    options = {"steps": 2, "batch_size": 1, "precondition": "none"}
    result = forecast(TABLE[NAMES], Y, lam=0.1, optimizer="sgd", learning_rate=RATE, **options)
    gaps = [loss_gap(every_run(steps)).mean() for steps in range(3)]
    assert list(result.step) == [0, 1, 2] and list(result.features) == NAMES
    assert_allclose(result.loss_gap, gaps)
    assert_allclose(result.bias, loss_gap(descend(steps=2)))
    assert_allclose(result.variance, gaps - result.bias, atol=1e-12)
    agree(result.coef, result.intercept, descend(steps=2)[-1])
    assert result.hessian.largest == pytest.approx(np.linalg.eigvalsh(HESSIAN)[-1])
    run = compare(X, Y, 0.1, optimizers=result.optimizer, **result.options).runs["sgd"]
    assert is_a_run_of_two_steps(run.coef, run.intercept)
    assert_allclose(result.to_frame()["loss_gap"], gaps)
    assert len(str(result).splitlines()) > 1
    draws(result.plot)

    # At the limit, the map on the error's second moments has a spectral radius of 1.
    hessians = [2 * np.outer(row, row) + 0.2 * penalty(np.eye(3)) for row in design(X)]
    steps = np.eye(4) - result.stability_limit * np.array(hessians)
    moments = np.mean([np.kron(step, step) for step in steps], axis=0)
    assert abs(np.linalg.eigvals(moments)).max() == pytest.approx(1, abs=1e-4)
    assert result.stable
    with pytest.warns(ConvergenceWarning):
        assert not forecast(X, Y, 0.1, learning_rate=2 * result.stability_limit, **options).stable


@slow
def test_a_sweep_over_a_hyperparameter():
    rates, momenta = [0.001, 0.003, 0.01], [0.0, 0.5]
    options = {"lams": [0.1], "learning_rates": rates, "over": {"momentum": momenta}, "test": TEST}
    with pytest.warns(GridEdgeWarning):
        result = sweep(X, Y, "sgd", **options, **TEXTBOOK)
    iterates = np.array([[[descend(rate=r, momentum=m) for m in momenta] for r in rates]])
    assert list(result.over["momentum"]) == momenta
    assert_allclose(result.coefs, iterates[..., -1, 1:])
    assert_allclose(result.test_error, mse(iterates[..., -1, :], *TEST))
    assert result.best.items() >= {"lam": 0.1, "learning_rate": 0.01, "momentum": 0.5}.items()
    limits = 2 * (1 + np.array(momenta)) / np.linalg.eigvalsh(HESSIAN)[-1]
    assert_allclose(result.stability_limit, [limits], rtol=1e-3)
    history = result.history
    recorded = iterates[..., history.step, :]
    assert_allclose(history.loss, mse(recorded) + 0.1 * np.sum(recorded[..., 1:] ** 2, axis=-1))
    assert_allclose(history.coef_error, coef_error(recorded))
    assert_allclose(history.test_error, mse(recorded, *TEST))
    assert len(history.to_frame()) == history.loss.size
    draws(result.plot, x="learning_rate", y="momentum")


# Pure functions


@slow
def test_a_penalty_matrix_and_a_prior_inside_jax():
    options = {"penalty_matrix": MATRIX, "prior": PRIOR}
    right = solve(L=MATRIX, prior=PRIOR)
    with jax.enable_x64(True):
        solution = jax.jit(lambda lam: exact.solve(X, Y, lam, solver="direct", **options))(0.1)
        agree(solution.coef, solution.intercept, right)
        value = jax.jit(lambda fit: jaxridge.loss(fit, X, Y, 0.1, **options))((right[1:], right[0]))
        assert value == pytest.approx(
            mse(right) + 0.1 * np.sum((MATRIX @ (right[1:] - PRIOR)) ** 2)
        )


@slow
def test_a_start_and_an_average_inside_jax():
    options = {"learning_rate": RATE, "coef_init": START, "average": 5, **TEXTBOOK}
    with jax.enable_x64(True):
        trained = jax.jit(lambda lam: descent.train(X, Y, lam, "sgd", **options))(0.1)
        agree(trained.coef, trained.intercept, descend(np.r_[0, START])[5:].mean(axis=0))


@slow
def test_a_forecast_inside_jax():
    def last_gap(rate):
        options = {"steps": 2, "batch_size": 1, "precondition": "none"}
        expected = descent.forecast(
            X, Y, 0.1, learning_rate=optax.constant_schedule(rate), **options
        )
        return expected.bias[-1], expected

    with jax.enable_x64(True):
        slope, expected = jax.device_get(jax.jit(jax.grad(last_gap, has_aux=True))(RATE))
    assert_allclose(expected.loss_gap, [loss_gap(every_run(steps)).mean() for steps in range(3)])
    assert_allclose(expected.bias, loss_gap(descend(steps=2)))
    assert_allclose(expected.bias + expected.variance, expected.loss_gap)
    agree(expected.coef, expected.intercept, descend(steps=2)[-1])
    low, high = (loss_gap(descend(rate=RATE + h, steps=2)[-1]) for h in [-1e-6, 1e-6])
    assert slope == pytest.approx((high - low) / 2e-6)


# Saved models


@pytest.mark.parametrize(
    ("name", "rows", "options"),
    [
        ("weights", X, {"weight": WEIGHT}),
        ("levels", np.c_[X, KINDS], {}),
        ("matrix", X, {"L": MATRIX, "prior": PRIOR}),
        ("gaps", filled(), {"L": np.diag(filled().std(axis=0))}),
    ],
)
def test_a_saved_model_has_the_right_covariance(name, rows, options):
    model = jaxridge.load(RELEASED / f"{name}.json")
    _, _, posterior, sampling = uncertainty(rows, **options)
    agree(model.coef_, model.intercept_, solve(rows, **options))
    assert_allclose(model.covariance(), posterior, atol=1e-10)
    assert_allclose(model.covariance("sampling"), sampling, atol=1e-10)


def test_a_saved_model_keeps_its_warnings():
    with pytest.warns(DataWarning):  # far outside the fitted range
        jaxridge.load(RELEASED / "targets.json").predict(TABLE[NAMES] + 100)
    with pytest.warns(DataWarning):
        jaxridge.load(RELEASED / "gaps.json").predict(TABLE.assign(kind="unheard"))


# Commands


@pytest.mark.parametrize(
    ("flags", "right"),
    [
        ("--penalty-matrix 1,-1,0;0,1,-1 --prior 1,-1,0.5", solve(L=MATRIX, prior=PRIOR)),
        ("--penalty-factor a=0,c=4 --solver direct", solve(L=np.diag([0, 1, 2]))),
        ("--prior 2 --solver krylov", solve(prior=2.0)),
    ],
)
def test_the_new_model_flags(shell, flags, right):
    agree(*named(shell(f"fit {FILE} --lam 0.1 {flags}")), right, 1e-7)
    found = shell(f"path {FILE} --lams 0.1 --cv auto {flags}")
    agree(found["coefs"][0], found["intercepts"][0], right, 1e-7)
    assert "df_se" in found


def test_gaps_and_unseen_levels_in_files(shell):
    fit = "fit t.csv --target y --features a,kind,gappy --lam 0.1 --missing impute"
    right = solve(filled())
    agree(*named(shell(fit, "--save", "strict.json")), right)
    shell(fit, "--unseen", "ignore", "--save", "lenient.json")
    TABLE.assign(kind="unheard").to_csv("new.csv", index=False)
    for model in ["lenient.json new.csv", "strict.json new.csv --unseen ignore"]:
        found = shell(f"predict {model}")
        assert_allclose(found["predictions"], design(filled()[:, :3]) @ right[:4])
        assert shell(f"score {model}")["mse"] == pytest.approx(mse(right[:4], filled()[:, :3]))


def test_a_model_from_python_reads_files_as_it_was_told(shell):
    Ridge(0.1).fit(TABLE[NAMES], Y).save("model.json", na=["-200"], decimal=",")
    assert json.loads(Path("model.json").read_bytes())["decimal"] == ","
    Path("new.csv").write_text("a;b;c\n1,5;-200;0\n1,5;2;0\n")
    found = shell("predict model.json new.csv --drop-missing")
    assert found["predictions"] == pytest.approx([None, THETA @ [1, 1.5, 2, 0]])
    found = shell("predict", RELEASED / "frame.json", "t.csv", "--keep", "shop")
    assert found["kept"]["shop"] == list(TABLE["shop"])


def test_score(shell):
    assert shell(f"fit {FILE} --lam 0.1 --save model.json")["rank"] == 3
    found = shell("score model.json t.csv")
    right = {"mse": mse(THETA), "rmse": mse(THETA) ** 0.5, "r2": 1 - mse(THETA) / Y.var()}
    assert found["n_rows"] == N
    for scores in [found, found["targets"]["y"]]:
        assert {key: scores[key] for key in right} == pytest.approx(right)
    found = shell("score model.json t.csv --target z --weights w")
    assert found["mse"] == pytest.approx(np.average((design(X) @ THETA - Z) ** 2, weights=WEIGHT))


def test_intervals_from_the_shell(shell):
    found = shell(f"fit {FILE} --lam 0.1 --intervals --kind posterior --save model.json --out out")
    df, sigma2, posterior, _ = uncertainty()
    right = [df, sigma2, 1 - mse(THETA) / Y.var()]
    assert [found["df"], found["sigma2"], found["r2"]] == pytest.approx(right)
    for table in [pd.DataFrame(found["intervals"]), pd.read_csv("out/intervals.csv")]:
        assert list(table["feature"]) == ["intercept", *NAMES]
        assert_allclose(table["std_error"], np.sqrt(np.diag(posterior)))
    wrote("intervals.png", "held-out.csv")

    shell("predict model.json t.csv --interval 0.8 --kind posterior --keep shop,kind --out out")
    written = pd.read_csv("out/predictions.csv")
    errors = np.sqrt(sigma2 + np.sum(design(X) @ posterior * design(X), axis=1))
    right = stats.t.interval(0.8, N - df - 1, design(X) @ THETA, errors)
    assert_allclose(written[["y (lower)", "y (upper)"]].T, right)
    assert_array_equal(written[["shop", "kind"]], TABLE[["shop", "kind"]])


@slow
def test_reml_and_groups_from_the_shell(shell):
    found = shell(f"fit {FILE} --cv reml")
    assert [found["lam"]] == pytest.approx(best_lams(np.ones((N, 1)), X), rel=1e-3)
    assert found["cv_error"] == pytest.approx(np.mean((held_out(LOO, found["lam"]) - Y) ** 2))
    flags = "--penalty-factor a=0,b=0,c=0 --penalty-groups kinds=kind --penalty-groups shop"
    found = shell(f"fit {FILE},kind,shop --cv reml {flags}")
    lams = [found["group_lams"]["kinds"], found["group_lams"]["shop"]]
    assert lams == pytest.approx(best_lams(design(X), KINDS, SHOPS), rel=1e-2)
    assert found["search_converged"]


@pytest.mark.parametrize(
    ("flags", "splits"),
    [
        ("--shuffle --random-state 3", list(KFold(5, shuffle=True, random_state=3).split(X))),
        ("--groups kind", list(GroupKFold(4).split(X, Y, TABLE["kind"]))),
        ("--groups shop --cv loo", list(GroupKFold(6).split(X, Y, TABLE["shop"]))),
        ("--cv time:3", list(TimeSeriesSplit(3).split(X))),
    ],
)
def test_the_new_folds(shell, flags, splits):
    right = np.nanmean((held_out(splits) - Y) ** 2)
    assert shell(f"fit {FILE} --lam 0.1 {flags}")["cv_error"] == pytest.approx(right)
    assert shell(f"path {FILE} --lams 0.1 {flags}")["cv_error"] == pytest.approx([right])


def test_held_out_predictions_are_written(shell):
    lam = shell(f"path {FILE} --lams 0.1,1 --cv time:3 --out out")["best_lam"]
    right = np.c_[1 + np.arange(N), Y, held_out(TimeSeriesSplit(3).split(X), lam)]
    assert_allclose(pd.read_csv("out/held-out.csv")[["row", "y", "y (held out)"]], right)


def test_the_new_kinds_of_file(shell):
    table = TABLE[[*NAMES, "y"]]
    text = table.to_csv(index=False)
    Path("f.csv.bz2").write_bytes(bz2.compress(text.encode()))
    Path("f.csv.xz").write_bytes(lzma.compress(text.encode()))
    header, body = text.split("\n", 1)
    Path("notes.csv").write_text(f"# Made up\n{header}\nm,kg,s,EUR\n{body}\nSource: none\n")
    for file in ["f.csv.bz2", "f.csv.xz", "notes.csv"]:
        agree(*named(shell(f"fit {file} --target y --lam 0.1")), THETA)

    for kind, rows in table.groupby(TABLE["kind"]):
        Path(f"parts/kind={kind}").mkdir(parents=True)
        pl.DataFrame(rows.to_dict("list")).write_parquet(f"parts/kind={kind}/rows.parquet")
    agree(*named(shell("fit parts --target y --lam 0.1")), solve(np.c_[X, KINDS]))

    dump_svmlight_file(X, Y, "f.svm", zero_based=False)
    agree(*named(shell("fit f.svm --lam 0.1 --save model.json")), THETA, 1e-7)
    assert shell("score model.json f.svm")["mse"] == pytest.approx(mse(THETA))


@slow
def test_the_new_training_flags(shell):
    def each(flags, rate=RATE):
        flags = f"{FILE} {TEXTBOOK_FLAGS} {flags}"
        one = f"--optimizer sgd --learning-rate {rate}"
        yield named(shell(f"fit {flags} --lam 0.1 {one}"))
        yield named(
            shell(f"compare {flags} --optimizers sgd --learning-rate {rate}")["runs"]["sgd"]
        )
        found = shell(f"path {flags} --lams 0.1 {one}")
        yield found["coefs"][0], found["intercepts"][0]

    for fit in each("--coef-init 1,-1,0 --average 5"):
        agree(*fit, descend(np.r_[0, START])[5:].mean(axis=0))
    for fit in each("", rate=f"decay:{RATE}:100"):
        agree(*fit, descend()[-1])


@slow
def test_the_new_flags_of_compare(shell):
    pd.DataFrame(np.c_[TEST], columns=[*NAMES, "y"]).to_csv("test.csv", index=False)
    flags = f"--optimizers sgd --precondition none --learning-rate {RATE} --steps 2 --tol 0"
    flags += " --batch-size 1 --sampling iid --seeds 0-2 --test test.csv --forecast --out out"
    run = shell(f"compare {FILE} {flags}")["runs"]["sgd"]
    assert run.keys() >= {"schedule", "momentum", "optimizer", "options", "tuning_time"}
    assert run["hessian"]["largest"] == pytest.approx(np.linalg.eigvalsh(HESSIAN)[-1])
    assert len(run["replicas"]) == 3
    for replica in run["replicas"]:
        coef, intercept = named(replica)
        assert is_a_run_of_two_steps(coef, intercept)
        assert replica["test_error"] == pytest.approx(mse(np.r_[intercept, coef], *TEST))
    wrote("compare.csv", "compare.png", "test-error.png")
    shell("compare t.csv --target y --features a,b --optimizers sgd --out out")
    wrote("contours.png")


@slow
def test_the_new_flags_of_sweep(shell):
    flags = f"--lams 0.1 --learning-rates 0.001,0.003,0.01 {TEXTBOOK_FLAGS} --coef-init 1,-1,0"
    found = shell(f"sweep {FILE} {flags} --over momentum=0,0.5 --test t.csv")
    last = np.array([descend(np.r_[0, START], 0.01, momentum)[-1] for momentum in [0, 0.5]])
    assert found["over"] == {"momentum": [0, 0.5]}
    assert_allclose(found["coefs"][0][2], last[:, 1:])
    assert_allclose(found["test_error"][0][2], mse(last))
    assert found["best"].items() >= {"learning_rate": 0.01, "momentum": 0.5}.items()
    flags = f"--lams 0.1 --learning-rates {RATE} --precondition none --steps 2 --tol 0"
    found = shell(f"sweep {FILE} {flags} --sampling iid --over batch_size=1,None")
    single, full = zip(found["coefs"][0][0], found["intercepts"][0][0])
    assert is_a_run_of_two_steps(*single)
    agree(*full, descend(steps=2)[-1])


@slow
def test_the_forecast_command(shell):
    flags = f"--optimizer sgd --precondition none --learning-rate {RATE} --steps 2 --batch-size 1"
    found = shell(f"forecast {FILE} --lam 0.1 {flags} --out out")
    gaps = [loss_gap(every_run(steps)).mean() for steps in range(3)]
    assert_allclose(found["loss_gap"], gaps)
    assert_allclose(found["bias"], loss_gap(descend(steps=2)))
    assert_allclose(np.add(found["bias"], found["variance"]), gaps)
    agree(*named(found), descend(steps=2)[-1])
    assert found["stable"] and found["stability_limit"] > RATE
    assert found.keys() >= {"hessian", "optimizer", "options"}
    assert_allclose(pd.read_csv("out/forecast.csv")["loss_gap"], gaps)
    wrote("forecast.png")
