"""What the released manuals say of schedules, seeds, tuning and forecasts."""

import numpy as np
import optax
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from textbook import (
    HESSIAN,
    NAMES,
    RATE,
    START,
    TABLE,
    TEST,
    TEXTBOOK,
    THETA,
    WEIGHT,
    X,
    Y,
    Z,
    agree,
    coef_error,
    descend,
    design,
    draws,
    every_run,
    is_a_run_of_two_steps,
    loss_gap,
    mse,
    penalty,
    solve,
)

from jaxridge import (
    ConvergenceWarning,
    GridEdgeWarning,
    Params,
    Ridge,
    compare,
    descent,
    forecast,
    ridge_path,
    sweep,
)

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxridge.GridEdgeWarning", "ignore::jaxridge.ConvergenceWarning"
)
PROGRESS = np.arange(TEXTBOOK["steps"]) / TEXTBOOK["steps"]
SHAPES = {
    "constant": np.ones_like(PROGRESS),
    "linear": 1 - PROGRESS,
    "cosine": (1 + np.cos(np.pi * PROGRESS)) / 2,
    "wsd": np.minimum(1, 5 * (1 - PROGRESS)),
}
TWO_STEPS = {"steps": 2, "batch_size": 1, "precondition": "none", "learning_rate": RATE}


def sgd(**options):
    return compare(TABLE[NAMES], Y, 0.1, optimizers="sgd", **TEXTBOOK | options)


def test_a_run_has_its_documented_members():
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


def test_early_stopping_is_set_beside_the_path():
    along = sgd(learning_rate=RATE).runs["sgd"].along_path()
    coef = descend()[along.step[-1], 1:]

    def distance(lam):
        return np.linalg.norm(solve(lam=lam)[1:] - coef) / np.linalg.norm(coef)

    assert along.distance[-1] == pytest.approx(distance(along.lam[-1]))
    assert along.distance[-1] <= min(map(distance, np.geomspace(1e-4, 1e3, 200))) + 1e-9
    assert_array_equal(along.to_frame()["lam"], along.lam)
    assert isinstance(along.plot(), Figure)


def test_each_plot_of_a_comparison_draws():
    result = sgd(learning_rate=RATE, test=TEST)
    for show in ["coef_error", "loss_gap", "test_error"]:
        draws(result.plot, show=show)
    draws(result.plot_contours, x="c", y="intercept", target=0)
    assert isinstance(result.plot_contours(), Figure)


def test_training_starts_from_coef_init():
    for start, theta in [(START, np.r_[0, START]), (Params(START, 2.0), np.r_[2, START])]:
        model = Ridge(0.1, optimizer="sgd", learning_rate=RATE, coef_init=start, **TEXTBOOK)
        model.fit(X, Y)
        agree(model.coef_, model.intercept_, descend(theta)[-1])


@slow
def test_an_average_and_a_decaying_rate_are_the_textbooks():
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
def test_the_reference_optimizers_run_and_advice_has_a_cause():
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
def test_seeds_are_runs_whose_mean_is_forecast():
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
def test_a_forecast_is_the_mean_over_every_run():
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
def test_a_sweep_varies_a_hyperparameter():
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


def heavy_ball(rate, beta=0.9):
    return optax.sgd(rate, momentum=beta)


def halved(progress):
    return 1 - progress / 2


@slow
@pytest.mark.parametrize(("schedule", "shape"), [*SHAPES.items(), (halved, halved(PROGRESS))])
def test_a_schedule_multiplies_the_rate(schedule, shape):
    model = Ridge(0.1, optimizer="sgd", learning_rate=RATE, schedule=schedule, **TEXTBOOK)
    model.fit(X, Y)
    agree(model.coef_, model.intercept_, descend(rate=RATE * shape)[-1])
    assert callable(schedule) or model.run_.schedule == schedule


def test_a_rate_that_is_a_schedule_excludes_another():
    assert Ridge().schedule is None
    with pytest.raises(ValueError):
        Ridge(0.1, optimizer="sgd", learning_rate="decay:0.1:40", schedule="linear").fit(X, Y)


@slow
def test_every_study_takes_a_schedule():
    right = descend(rate=RATE * SHAPES["linear"])[-1]
    options = {"schedule": "linear", **TEXTBOOK}
    grid = sweep(X, Y, "sgd", lams=[0.1], learning_rates=[RATE], **options)
    agree(grid.coefs[0, 0], grid.intercepts[0, 0], right)
    options["learning_rate"] = RATE
    path = ridge_path(X, Y, [0.1], optimizer="sgd", **options)
    agree(path.coefs[0], path.intercepts[0], right)
    run = compare(X, Y, 0.1, optimizers="sgd", **options).runs["sgd"]
    agree(run.coef, run.intercept, right)
    expected = forecast(X, Y, 0.1, **options)
    agree(expected.coef, expected.intercept, right)


@slow
def test_tuning_picks_the_best_hyperparameter_and_says_if_it_is_at_an_edge():
    options = {"optimizers": [heavy_ball], "learning_rate": 0.01, **TEXTBOOK}
    for betas in [[0.0, 0.2, 0.4], [0.0, 0.8, 1.3]]:
        ends = np.array([descend(rate=0.01, momentum=beta)[-1] for beta in betas])
        best = loss_gap(ends).argmin()
        result = compare(X, Y, 0.1, tune={"heavy_ball": {"beta": betas}}, **options)
        run = result.runs["heavy_ball"]
        agree(run.coef, run.intercept, ends[best])
        assert tuple(run.tuning_edges) == (("beta",) if best == 2 else ())
        (again,) = compare(X, Y, 0.1, optimizers=run.optimizer, **run.options).runs.values()
        agree(again.coef, again.intercept, ends[best])


@slow
def test_all_seeds_share_the_tuned_settings():
    options = {"steps": 40, "batch_size": 8, "seeds": range(3)}
    result = compare(X, Y, 0.1, optimizers="adam", tune={"adam": {"b1": [0.0, 0.9]}}, **options)
    run = result.runs["adam"]
    assert run.optimizer.startswith("adam:b1=") and run.tuning_steps > 0
    assert run.schedule == "linear"
    assert len({(each.optimizer, each.learning_rate) for each in run.replicas}) == 1
    assert run.loss_gap < loss_gap(np.zeros(4)) / 10


@slow
def test_a_ranking_pairs_the_seeds():
    options = {"learning_rate": 0.01, "batch_size": 8, "test": TEST, **TEXTBOOK}
    result = compare(X, Y, 0.1, optimizers=["sgd", heavy_ball], seeds=range(4), **options)
    pd.testing.assert_frame_equal(result.ranking(), result.ranking(metric="loss_gap"))
    for metric in ["loss_gap", "coef_error", "test_error"]:
        ranking = result.ranking(metric)
        runs = [result.runs[label] for label in ranking.index]
        values = np.array([[getattr(each, metric) for each in run.replicas] for run in runs])
        behind = values - values[0]
        right = [values.mean(1), stats.sem(values, 1), behind.mean(1), stats.sem(behind, 1)]
        assert_allclose(ranking[["mean", "se", "behind", "behind_se"]].T, right)
        assert len(ranking) == 2 and ranking["mean"].is_monotonic_increasing
    (alone,) = compare(X, Y, 0.1, optimizers="sgd", seeds=3, **options).runs["sgd"].replicas
    assert_allclose(alone.coef, result.runs["sgd"].replicas[3].coef)


@slow
def test_a_ranking_by_cost_puts_converged_runs_first_and_diverged_ones_last():
    optimizers = {"wild": optax.sgd(30.0), "slow": optax.sgd(1e-4), "cg": "cg"}
    result = compare(X, Y, 0.1, optimizers=optimizers, steps=100)
    for metric in ["steps", "evaluations"]:
        ranking = result.ranking(metric)
        assert list(ranking.index) == ["cg", "slow", "wild"]
        assert ranking.loc["cg", "mean"] == getattr(result.runs["cg"], metric)


@slow
def test_muon_trains_several_targets():
    model = Ridge(0.1, optimizer="muon").fit(X, np.c_[Y, Z])
    for coef, intercept, y in zip(model.coef_, model.intercept_, [Y, Z]):
        agree(coef, intercept, solve(X, y), 1e-3)


@slow
def test_a_forecast_has_the_expected_test_error():
    right = [mse(every_run(steps), *TEST).mean() for steps in range(3)]
    assert_allclose(forecast(X, Y, 0.1, test=TEST, **TWO_STEPS).test_error, right)
