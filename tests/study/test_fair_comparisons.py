"""Each optimizer gets its own protocol and its own noise, and runs are ranked by what matters."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import exact, table

from jaxridge import Ridge, compare, descent, make_problem, sweep

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
slow = pytest.mark.slow

X, Y = table()
NOISY = {"learning_rate": 0.05, "steps": 100, "batch_size": 16}


def one(optimizer, **options):
    return compare(X, Y, 0.05, optimizers={"a": optimizer}, **options).runs["a"]


@slow
def test_schedule_free_adam_runs_at_a_constant_rate_and_then_beats_adam():
    made = make_problem(2000, 50, decay=1.5, random_state=0)
    options = {"steps": 1000, "batch_size": 8, "precondition": "none", "seeds": range(40)}
    result = compare(made.X, made.y, 1e-4, optimizers=["adam", "schedule_free_adamw"], **options)
    assert [run.schedule for run in result.runs.values()] == ["linear", None]
    table = result.ranking()
    assert table.index[0] == "schedule_free_adamw"
    assert table["mean"].iloc[0] == pytest.approx(1.6e-4, rel=0.2)


@slow
@pytest.mark.parametrize(
    ("optimizer", "searched", "schedule"),
    [
        ("prodigy", False, "linear"),
        ("dog", False, None),
        (optax.contrib.cocob, False, None),
        (lambda rate: optax.contrib.schedule_free_sgd(rate, b1=0.8), True, None),
    ],
)
def test_a_name_or_a_function_gets_its_published_protocol(optimizer, searched, schedule):
    run = one(optimizer, steps=100, batch_size=16)
    assert (run.tuning_steps > 0, run.schedule) == (searched, schedule)
    assert searched or run.learning_rate == 1


def test_the_rate_the_schedule_and_the_average_can_be_set_by_label():
    own = {
        "a": {"learning_rate": 0.1, "schedule": "cosine"},
        "b": {"learning_rate": 0.02, "average": 50},
    }
    by_label = {
        option: {label: each[option] for label, each in own.items() if option in each}
        for option in ("learning_rate", "schedule", "average")
    }
    shared = {"steps": 100, "batch_size": 16}
    result = compare(X, Y, 0.05, optimizers=dict.fromkeys(own, "sgd"), **by_label, **shared)
    for label, options in own.items():
        assert_array_equal(result.runs[label].coef, one("sgd", **options, **shared).coef)
    assert "a: rate 0.1, cosine schedule" in repr(result)
    assert "b: rate 0.02, no schedule, averaged from step 50" in repr(result)
    assert result.to_frame()["average"].tolist()[1] == 50
    with pytest.raises(ValueError, match="run in schedule 'c'"):
        compare(X, Y, 0.05, optimizers="sgd", schedule={"c": "cosine"})


@slow
def test_the_settings_say_where_a_name_departs_from_optax():
    names = ["sam", "adafactor", "lars", "noisy_sgd", "adam"]
    text = repr(compare(X, Y, 0.05, optimizers=names, learning_rate=0.01, steps=2))
    for shown in ["rho=0.01", "multiply_by_parameter_scale=False", "=0.1", "gamma=6.0"]:
        assert shown in text
    assert text.count("Unlike optax's defaults") == 4


def jittering(rate, key):
    """Its key is in no state."""

    def update(gradient, t, params=None):
        noise = jax.random.normal(jax.random.fold_in(key, t), gradient.shape, gradient.dtype)
        return -rate * (gradient + noise), t + 1

    return optax.GradientTransformation(lambda _: jnp.zeros((), int), update)


@pytest.mark.parametrize(
    "optimizer",
    [
        "noisy_sgd:key=3",
        jittering,
        pytest.param(functools.partial(jittering, key=jax.random.key(5)), marks=slow),
        pytest.param(lambda rate: optax.noisy_sgd(rate, key=0), marks=slow),
        pytest.param("sophia", marks=slow),
    ],
)
def test_each_seed_gives_the_optimizer_other_noise_even_on_all_the_rows(optimizer):
    options = {"learning_rate": 0.05, "steps": 30, "tol": 0}
    ends = [run.coef[0] for run in one(optimizer, seeds=[1, 2, 1], **options).replicas]
    assert ends[2] == pytest.approx(ends[0], rel=1e-12) != ends[1]
    grid = sweep(X, Y, optimizer, lams=[0.05], learning_rates=[0.05], seeds=[1, 2], steps=30, tol=0)
    assert_allclose(grid.coefs[0, 0, :, 0], ends[:2], rtol=1e-9)


def test_without_seeds_a_key_is_as_given_or_else_comes_from_random_state():
    def end(optimizer, random_state):
        return one(optimizer, learning_rate=0.05, steps=30, random_state=random_state).coef[0]

    assert end("noisy_sgd:key=3", 1) == end("noisy_sgd:key=3", 2)
    assert end("noisy_sgd", 3) == pytest.approx(end("noisy_sgd:key=3", 1), rel=1e-12)
    assert end("noisy_sgd", 1) != end("noisy_sgd", 2)


@slow
def test_an_optimizer_is_seldom_clearly_ahead_of_an_independent_copy():
    copies = [f"noisy_sgd:gamma=0.55:eta=1.0:key={key}" for key in (0, 1)]
    clear = 0
    for i in range(200):
        made = make_problem(120, 5, decay=i % 4, random_state=i)
        seeds = range(10 * i, 10 * i + 10)
        text = repr(compare(made.X, made.y, 0.05, optimizers=copies, seeds=seeds, **NOISY))
        assert "clearly ahead of" in text
        clear += " is clearly ahead" in text
    assert clear <= 16


def test_runs_that_reach_tol_are_ranked_by_their_gradients(diabetes):
    result = compare(*diabetes, 0.1, optimizers=["sgd", "momentum", "chebyshev"])
    counts = [result.runs[label].evaluations for label in result.ranking().index]
    assert counts == sorted(counts) and counts[0] < counts[-1] / 5
    assert f"fewest gradients, {counts[0]}, with precondition=diagonal" in repr(result)


def test_a_verdict_says_when_its_winner_used_more_gradients():
    def sam(rate, **mode):
        return optax.contrib.sam(optax.sgd(rate), optax.sgd(0.01), sync_period=5, **mode)

    optimizers = {"sam": sam(0.05, opaque_mode=True), "slow": optax.sgd(1e-4)}
    result = compare(X, Y, 0.05, optimizers=optimizers, steps=10, batch_size=16, seeds=range(3))
    text = " ".join(repr(result).split())
    assert "It used more gradients: 50 against 10. That is with precondition=diagonal" in text
    assert "evaluations" in text
    assert one(sam(0.05), steps=10, tol=0).evaluations == 10


@slow
def test_a_product_with_the_hessian_counts_as_a_gradient():
    assert one("cg", steps=3, tol=0).evaluations == 6
    assert one("sophia", learning_rate=0.01, steps=25, tol=0).evaluations == 25 + 3


def test_a_sweep_has_each_cells_loss_gap():
    def objective(coef, intercept):
        return np.mean((X @ coef + intercept - Y) ** 2) + 0.05 * coef @ coef

    grid = sweep(X, Y, "sgd", lams=[0.05], learning_rates=[0.1, 0.3], steps=4)
    ends = [objective(*each) for each in zip(grid.coefs[0], grid.intercepts[0])]
    assert_allclose(grid.loss_gap[0], np.subtract(ends, objective(*exact(X, Y, 0.05))))
    assert_array_equal(grid.to_frame()["loss_gap"], grid.loss_gap[0])


@pytest.mark.parametrize(
    "schedule",
    [optax.cosine_decay_schedule(1.0, 1000), optax.piecewise_constant_schedule(1.0, {50: 0.1})],
)
def test_a_schedule_that_counts_steps_is_sent_to_learning_rate(schedule):
    with pytest.raises(ValueError, match=r"counts steps.*learning_rate"):
        one("sgd", schedule=schedule, **NOISY)


def test_a_schedule_of_optax_that_ends_at_1_is_a_shape():
    own, named = (
        one("sgd", schedule=s, **NOISY) for s in (optax.linear_schedule(1, 0, 1), "linear")
    )
    assert_allclose(own.coef, named.coef)


def test_tuning_through_a_schedule_that_branches_names_it():
    def warm(rate):
        return optax.adam(optax.warmup_cosine_decay_schedule(0, rate, 50, 500))

    with pytest.raises(ValueError, match=r"optax.warmup_cosine_decay_schedule branches"):
        one(warm, steps=500, batch_size=8, schedule="constant")


@slow
@pytest.mark.parametrize("name", ["muon", "galore"])
def test_a_matrix_optimizer_is_the_same_as_a_function_and_by_name(name):
    function = getattr(optax.contrib, name)
    options = {"learning_rate": 0.05, "steps": 12, "precondition": "none"}
    fits = [Ridge(0.1, optimizer=each, **options) for each in (name, function)]
    by_name, as_function = (fit.fit(*table(targets=3)) for fit in fits)
    assert_allclose(as_function.coef_, by_name.coef_, rtol=1e-9)
    assert_allclose(as_function.intercept_, by_name.intercept_, rtol=1e-9)
    for fit in fits:
        with pytest.raises(ValueError, match="several targets"):
            fit.fit(X, Y)
    assert name not in descent.REFUSED


@slow
@pytest.mark.parametrize(
    ("optimizer", "options", "cause"),
    [
        ("noisy_sgd:gamma=0.55:eta=1.0:key=1", NOISY, "minibatch noise floor"),
        (
            "adafactor:decay_offset=3",
            {"steps": 300, "learning_rate": 1e-9},
            "an update that is not finite",
        ),
        (
            optax.chain(optax.sgd(0.2), optax.keep_params_nonnegative()),
            {"steps": 2000},
            "another fixed point",
        ),
    ],
)
def test_noise_nan_and_a_constraint_each_get_their_own_cause(optimizer, options, cause):
    assert exact(X, Y, 0.05)[0].min() < 0
    assert one(optimizer, **options).advice.cause == cause
