"""Tuning once, on seeds of its own; `tune=`; `schedule=`; and the ranking over seeds."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from oracles import table
from sklearn.datasets import load_breast_cancer

from jaxridge import Ridge, compare, descent, load, ridge_path, sweep

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
slow = pytest.mark.slow

X, Y = table()
NOISY = {"batch_size": 8, "steps": 200}
FACTORS = {
    "constant": lambda t: 1.0,
    "linear": lambda t: 1 - t / 20,
    "cosine": lambda t: np.cos(np.pi * t / 40) ** 2,
    "wsd": lambda t: 1 if t < 16 else (20 - t) / 4,
}


def squared(done):
    return (1 - done) ** 2


def run(optimizer="sgd", **options):
    (only,) = compare(X, Y, 0.1, optimizers=optimizer, **options).runs.values()
    return only


def descend(rate, factor):
    """20 steps of gradient descent on (w, b)."""
    A = np.c_[X, np.ones(len(X))]
    at = np.zeros(6)
    for t in range(20):
        at -= rate * factor(t) * 2 * ((A @ at - Y) @ A / len(A) + 0.1 * np.r_[at[:5], 0])
    return at[:5]


@pytest.mark.parametrize(
    "schedule",
    ["linear", *(pytest.param(s, marks=slow) for s in ["constant", "cosine", "wsd", squared])],
)
def test_a_schedule_multiplies_the_rate(schedule):
    factor = FACTORS.get(schedule, lambda t: squared(t / 20))
    options = {"schedule": schedule, "steps": 20, "precondition": "none", "tol": 0}
    found = run(learning_rate=0.01, **options)
    assert_allclose(found.coef, descend(0.01, factor), rtol=1e-11)
    assert (found.schedule, found.learning_rate) == (schedule, 0.01)
    assert_array_equal(run(found.optimizer, **found.options).coef, found.coef)


@slow
def test_a_schedule_means_the_same_wherever_it_is_taken(x64, tmp_path):
    options = {"schedule": "wsd", "steps": 20, "precondition": "none", "tol": 0}
    right = descend(0.01, FACTORS["wsd"])
    grid = sweep(X, Y, "sgd", lams=[0.1], learning_rates=[0.02, 0.01], **options)
    assert "schedule=wsd" in repr(grid)
    options["learning_rate"] = 0.01
    Ridge(0.1, optimizer="sgd", **options).fit(X, Y).save(tmp_path / "model.json")
    for coef in [
        grid.coefs[0, 1],
        load(tmp_path / "model.json").fit(X, Y).coef_,
        descent.train(X, Y, 0.1, "sgd", **options).coef,
        ridge_path(X, Y, [0.1], cv=None, optimizer="sgd", **options).coefs[0],
    ]:
        assert_allclose(coef, right, rtol=1e-10)
    own = Ridge(0.1, optimizer="sgd", **options | {"schedule": squared}).fit(X, Y)
    own.save(tmp_path / "own.json")
    assert_array_equal(load(tmp_path / "own.json").coef_, own.coef_)


@slow
def test_a_searched_rate_keeps_the_schedule_and_the_steps_that_were_named():
    found = run("adam", schedule="cosine", steps=900)
    assert (found.schedule, found.options["steps"], found.status) == ("cosine", 900, "converged")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"schedule": "lineer"}, "Did you mean 'linear'"),
        ({"schedule": 0.5}, "value of schedule"),
        ({"schedule": lambda done: 1 if done < 0.5 else 0}, "jnp.where"),
        ({"schedule": lambda done: jnp.ones(2)}, "one number"),
        ({"schedule": "linear", "learning_rate": "decay:0.1:50"}, "excludes schedule"),
        ({"schedule": "linear", "learning_rate": optax.constant_schedule(1)}, "excludes schedule"),
        ({"schedule": "linear", "optimizer": optax.sgd(0.1)}, "finished transformation"),
        ({"tune": {"adam": {"b1": [0.5]}}}, "Unknown run in tune 'adam'"),
        ({"tune": {"sgd": {"momentun": [0.5]}}}, "Did you mean 'momentum'"),
        ({"tune": {"sgd": {"momentum": []}}}, "finite values"),
        ({"tune": {"sgd": {"momentum": [np.nan]}}}, "finite values"),
        ({"tune": {"momentum": [0.5]}}, "must map"),
        ({"tune": {"custom": {"b1": [0.5]}}, "optimizer": optax.sgd(0.1)}, "nothing to tune"),
        ({"tune": {"sgd": {"momentum": [0.5]}}, "radius": 1.0}, "needs one lam"),
    ],
)
def test_a_bad_schedule_or_grid_is_named(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        run(**options)


@slow
def test_all_seeds_run_one_setting_that_neither_they_nor_the_test_rows_chose():
    names = ["sgd", "adam"]
    result = compare(X, Y, 0.1, optimizers=names, seeds=[3, 4, 5], test=table(seed=1), **NOISY)
    for name, found in result.runs.items():
        alone = run(name, random_state=4, **NOISY)
        assert {each.learning_rate for each in found.replicas} == {alone.learning_rate}
        assert_allclose(found.replicas[1].coef, alone.coef, rtol=1e-10)
        assert (found.schedule, found.tuning_edges) == ("linear", ())
        assert found.tuning_steps == 16 * 100 + 32 * 200
    assert "tuned in 8,000 more steps" in repr(result)


@slow
def test_the_pure_function_finds_the_same_rate_with_minibatches(x64):
    pure = descent.train(X, Y, 0.1, "sgd", **NOISY)
    assert_allclose(pure.coef, run(**NOISY).coef, rtol=1e-8)


@slow
def test_a_rate_that_no_search_reaches_is_said_to_lie_at_the_edge():
    result = compare(X, Y, 0.1, optimizers=lambda rate: optax.sgd(1e-9 * rate), **NOISY)
    assert result.runs["custom"].tuning_edges == ("learning_rate",)
    assert "learning_rate lies at the edge" in repr(result)


@slow
def test_a_rate_that_survives_the_tuners_seeds_by_luck_is_not_chosen():
    X, y = load_breast_cancer(return_X_y=True)
    options = {"optimizers": "momentum", "batch_size": 32, "steps": 2000, "seeds": range(16)}
    found = compare(X[:440, :10], y[:440], 1e-5, **options).ranking()
    assert found["mean"].item() < 1.3 * 2.9e-4  # the best of a grid of rates, on 61 seeds


def heavy_ball(rate, beta=0.0):
    return optax.sgd(rate, beta)


@slow
@pytest.mark.parametrize("rate", ["auto", 0.02])
def test_on_all_the_rows_tune_takes_the_value_that_converges_first(rate, diabetes):
    betas = [0.0, 0.5, 0.75, 0.9, 0.99]
    options = {"learning_rate": rate, "steps": 20_000}
    each = compare(*diabetes, 0.1, optimizers=[f"sgd:momentum={b}" for b in betas], **options)
    best = min(each.runs.values(), key=lambda run: run.steps)
    tune = {"heavy_ball": {"beta": np.array(betas)}}
    tuned = compare(*diabetes, 0.1, optimizers=heavy_ball, tune=tune, **options).runs["heavy_ball"]
    assert tuned.optimizer.keywords == {"beta": best.momentum} and tuned.steps == best.steps
    (again,) = compare(*diabetes, 0.1, optimizers=tuned.optimizer, **tuned.options).runs.values()
    assert again.tuning_steps == 0
    assert_allclose(again.coef, tuned.coef, rtol=1e-12)


@slow
@pytest.mark.parametrize(("rate", "runs"), [("auto", 40), (0.1, 3)])
def test_with_minibatches_tune_searches_each_value_and_reports_an_edge(rate, runs):
    tune = {"adam": {"b1": [0.9999, 0.9, 0.99999]}}
    found = run("adam", tune=tune, seeds=[0, 1], learning_rate=rate, **NOISY)
    assert {each.optimizer for each in found.replicas} == {"adam:b1=0.9"}
    assert found.tuning_edges == ("b1",) and found.tuning_steps == 3 * runs * 200


@slow
def test_tune_in_the_shell(cli):
    np.savetxt("t.csv", np.c_[X, Y], delimiter=",", header="a,b,c,d,e,y", comments="")
    command = ["compare", "t.csv", "--target", "y", "--optimizers", "sgd"]
    found = cli(*command, "--tune", "sgd:momentum=0.3,0.999", "--json").json
    assert found["runs"]["sgd"]["optimizer"] == "sgd:momentum=0.3"
    assert "LABEL:NAME=VALUES" in cli(*command, "--tune", "momentum=0.3", code=2).err
    assert cli(*command).out.startswith("Trained with precondition=diagonal")


@pytest.fixture(scope="module")
def seeded():
    options = {"learning_rate": 0.1, "seeds": range(3), "batch_size": 8, "steps": 60}
    return compare(X, Y, 0.1, optimizers="sgd", **options)


def with_gaps(result, **gaps):
    def replicas(values):
        first, *others = (replace(result.runs["sgd"], loss_gap=v, _others=()) for v in values)
        return replace(first, _others=tuple(others))

    return replace(result, runs={name: replicas(values) for name, values in gaps.items()})


def test_the_ranking_has_means_and_paired_differences(seeded):
    gaps = {"lost": [1.0, np.inf, 2.0], "next": [1.2, 5.1, 9.3], "best": [1.0, 5.0, 9.0]}
    found = with_gaps(seeded, **gaps).ranking()
    assert list(found.index) == ["best", "next", "lost"]
    assert_allclose(found.loc["best"], [5, 4 / 3**0.5, 0, 0])
    assert_allclose(found.loc["next"], [5.2, scipy.stats.sem(gaps["next"]), 0.2, 0.1 / 3**0.5])
    errors = [each.coef_error for each in seeded.runs["sgd"].replicas]
    assert seeded.ranking("coef_error")["mean"].item() == pytest.approx(np.mean(errors))
    assert np.isnan(with_gaps(seeded, one=[1.0]).ranking()["se"]).all()
    with pytest.raises(ValueError, match="no test error"):
        seeded.ranking("test_error")


@pytest.mark.parametrize("second", [[1.2, 5.1, 9.3], [1.2, 5.19, 9.21], [0.9, 6, 12]])
def test_a_lead_is_clear_when_a_paired_t_test_says_so(seeded, second):
    best = [1.0, 5.0, 9.0]
    text = repr(with_gaps(seeded, b=second, a=best))
    clear = scipy.stats.ttest_rel(second, best).pvalue < 0.05
    assert f"a is {'' if clear else 'not '}clearly ahead of b" in text and "behind_se" in text


@pytest.mark.parametrize("metric", ["steps", "evaluations"])
def test_a_run_that_fails_early_does_not_rank_as_the_fastest(metric):
    # The Hessian is 1, so a rate multiplies the error by 1 − rate at each step.
    optimizers = {"diverges": optax.sgd(100.0), "converges": optax.sgd(0.5)}
    result = compare([[-1.0], [1.0]], [0.0, 4.0], 1.0, optimizers=optimizers)
    table = result.ranking(metric)
    assert list(table.index) == ["converges", "diverges"]
    assert table["mean"]["diverges"] < table["mean"]["converges"]


def test_the_verdict_counts_divergences_and_does_not_test_their_losses(seeded):
    def verdict(*diverged):
        result = with_gaps(seeded, a=[1.0, 5.0, 9.0], b=[1e15, 1e16, 1e20])
        for name in diverged:
            first, *others = (replace(r, status="diverged") for r in result.runs[name].replicas)
            result.runs[name] = replace(first, _others=tuple(others))
        return repr(result)

    assert "a is clearly ahead of b, which diverged with 3 of 3 seeds" in verdict("b")
    assert "a is not clearly ahead of b: it diverged" in verdict("a", "b")


def test_the_table_and_the_plots_name_the_preconditioner(seeded):
    assert "precondition=diagonal" in repr(seeded).splitlines()[0]
    assert "precondition=diagonal" in seeded._repr_html_().partition("<table")[0]
    assert "precondition=diagonal" in seeded.plot(show="loss_gap").axes[0].get_title()
