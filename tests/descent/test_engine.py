"""The open loop, runs in lockstep, and what a call reports of itself."""

import inspect
import io
import pickle
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import batches, table

from jaxridge import Ridge, compare, descent, exact, forecast, sweep
from jaxridge.descent.catalogue import PRESETS
from jaxridge.support import progress

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")
slow = pytest.mark.slow
X, Y = table()
A = np.c_[X, np.ones(len(X))]
LAM = 0.1
TEXTBOOK = {"precondition": "none", "tol": 0}


def objective(params, rows=slice(None), weight=None):
    squares = (A[rows] @ params - Y[rows]) ** 2
    return jnp.average(squares, weights=weight) + LAM * params[:-1] @ params[:-1]


def one(optimizer, **options):
    return compare(X, Y, LAM, optimizers={"a": optimizer}, **options).runs["a"]


@pytest.mark.parametrize("batch_size", [None, pytest.param(7, marks=slow)])
def test_sixty_steps_and_forty_after_a_pickle_equal_a_hundred(batch_size, x64):
    start = descent.init(X, Y, LAM, "adam", learning_rate=0.05, batch_size=batch_size, steps=80)
    whole = descent.run(start, 100)
    resumed = descent.run(pickle.loads(pickle.dumps(descent.run(start, 60))), 40)
    single = start
    for _ in range(100):
        single = descent.step(single)
    assert_array_equal(resumed.coef, whole.coef)
    assert_allclose(single.coef, whole.coef, rtol=1e-10)
    assert int(whole.steps) == int(optax.tree.get(resumed.opt_state, "count")) == 100


def test_the_callers_batches_give_a_plain_loops_iterates_and_state(x64):
    adam = optax.adam(0.05)
    training = descent.init(X, Y, LAM, optax.adam, learning_rate=0.05, **TEXTBOOK)
    params = jnp.zeros(6)
    state = adam.init(params)
    for rows in np.arange(40).reshape(8, 5):
        weight = 1.0 + rows
        training = descent.step(training, batch=(X[rows], Y[rows], weight))
        updates, state = adam.update(jax.grad(objective)(params, rows, weight), state)
        params += updates
    assert_allclose(np.r_[training.coef, training.intercept], params, rtol=1e-10)
    assert_allclose(training.opt_state[0].nu, state[0].nu, rtol=1e-10)
    assert float(training.loss) == pytest.approx(float(objective(params)))
    with pytest.raises(ValueError, match="The batch has 4 features"):
        descent.step(training, batch=(X[:, :4], Y))
    with pytest.raises(ValueError, match=r"batch must be \(X, y\)"):
        descent.step(training, batch=X)


@slow
@pytest.mark.parametrize("batch_size", [None, 8])
def test_run_has_the_derivative_of_central_differences(batch_size, x64):
    def loss(rate):
        start = descent.init(X, Y, LAM, "adam", learning_rate=rate, batch_size=batch_size)
        return descent.run(start, 12).loss

    right = float(loss(0.05 + 1e-6) - loss(0.05 - 1e-6)) / 2e-6
    assert float(jax.grad(loss)(0.05)) == pytest.approx(right, rel=1e-6)


@slow
@pytest.mark.parametrize("name", ["radam", "schedule_free_adamw", "madgrad", "prodigy"])
def test_the_slope_in_the_rate_beside_a_constant_column(name, x64):
    flat = np.where(np.arange(5) == 2, 1.0, X)

    def loss(rate):
        return descent.train(flat, Y, LAM, name, learning_rate=rate, steps=15, tol=0).loss

    right = float(loss(0.05 + 1e-6) - loss(0.05 - 1e-6)) / 2e-6
    assert float(jax.grad(loss)(0.05)) == pytest.approx(right, rel=1e-5)


@slow
@pytest.mark.parametrize("precondition", ["none", "diagonal"])
def test_a_start_outside_jit_is_the_start_inside_it(precondition, x64):
    copied = np.c_[X, 3.3 * X[:, 0]].astype("f4")
    options = {"precondition": precondition, "standardize": True, "learning_rate": 1e-3}

    def start(X):
        return descent.init(X, np.float32(Y), LAM, "sgd", sample_weight=1 + Y**2, **options)

    outside, inside = start(copied), jax.jit(start)(copied)
    assert jax.tree.map(jax.typeof, outside._plan) == jax.tree.map(jax.typeof, inside._plan)
    assert_allclose(descent.run(outside, 20).coef, descent.run(inside, 20).coef, rtol=1e-4)


def test_a_recorded_function_becomes_a_column():
    record = {"size": lambda params, _: params @ params, "t": lambda _, state: state[0].count}
    options = {"learning_rate": 0.01, "steps": 20, **TEXTBOOK}
    runs = compare(X, Y, LAM, optimizers=["adam", "sgd"], record={"adam": record}, **options).runs
    past = runs["adam"].history
    assert_allclose(past.size, (past.coef**2).sum(axis=1) + past.intercept**2)
    assert_array_equal(past.to_frame()["t"], past.step)
    assert "size" not in runs["sgd"].history.to_frame()


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"loss": lambda *_: 0}, "has 'loss' already"),
        ({"w": lambda params, _: params}, "must give one number"),
        ({"count": lambda *_: 0}, "has 'count' already"),
        ({"w": 3}, "record maps a name to a function"),
        ({"b": {"w": jnp.vdot}}, "run in record"),
    ],
)
def test_a_bad_record_is_refused(record, message):
    with pytest.raises(ValueError, match=message):
        one("sgd", record=record)


@pytest.mark.parametrize(
    "request_at",
    [
        lambda rate: {"optimizer": optax.sgd(rate)},
        lambda rate: {"optimizer": "sgd", "learning_rate": lambda t: rate},
    ],
    ids=["optimizer", "schedule"],
)
@jax.enable_x64(True)
def test_a_run_has_a_derivative_in_a_value_that_a_closure_holds(request_at):
    def loss(rate):
        return descent.run(descent.init(X, Y, LAM, **request_at(rate)), 5).loss

    assert_allclose(jax.grad(loss)(0.1), (loss(0.1 + 1e-6) - loss(0.1 - 1e-6)) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_a_new_training_can_be_donated(name):
    kept, given = (descent.init(X, Y, LAM, name, learning_rate=0.1) for _ in range(2))
    stepped = jax.jit(descent.step, donate_argnums=0)(given)
    assert_allclose(stepped.coef, descent.step(kept).coef, rtol=1e-6)


@pytest.mark.parametrize(
    ("factor", "weight", "status"),
    [(np.nan, 1, "invalid_input"), (1, -1, "invalid_input"), (1, 0, "running")],
)
def test_a_bad_batch_ends_the_run_for_good_and_padding_does_not(factor, weight, status):
    training = descent.init(X, Y, LAM, "sgd", learning_rate=0.1)
    training = descent.step(training, batch=(factor * X[:8], Y[:8], np.full(8, weight)))
    for each in (training, descent.step(training)):
        assert each.status == status
        assert np.isnan(each.coef).all() == (status == "invalid_input")


@pytest.mark.parametrize("batch_size", [None, 8])
def test_the_times_of_replicas_add_up_to_no_more_than_the_call(batch_size):
    started = time.perf_counter()
    result = compare(X, Y, LAM, optimizers="adam", batch_size=batch_size, steps=200, seeds=range(8))
    elapsed = time.perf_counter() - started
    replicas = result.runs["adam"].replicas
    assert 0 < sum(run.time + run.compile_time for run in replicas) <= elapsed
    assert all(0 < run.tuning_time <= run.time for run in replicas)


def test_an_update_gets_its_rows_and_the_full_loss():
    def watcher(rate):
        def update(gradient, state, params, *, rows, full_value_fn, **_):
            return -rate * gradient, (rows[0] * 1.0, full_value_fn(params))

        return optax.GradientTransformationExtraArgs(lambda _: (0.0, 0.0), update)

    record = {"row": lambda _, state: state[0], "full": lambda _, state: state[1]}
    options = {"learning_rate": 0.01, "steps": 20, "batch_size": 3, "random_state": 4}
    past = one(watcher, record=record, **options, **TEXTBOOK).history
    assert_array_equal(past.row[1:], batches(4, 40, 3, "shuffle", 20)[:, 0])
    assert_allclose(past.full[1:], past.loss[:-1])


@pytest.mark.parametrize("batch_size", [8, pytest.param(None, marks=slow)])
def test_a_rare_branch_stays_rare_in_a_sweep_in_which_some_runs_end(batch_size):
    calls = []

    def periodic(rate, period):
        def update(gradient, t, params=None):
            count = jax.tree_util.Partial(jax.debug.callback, lambda: calls.append(1))
            jax.lax.cond(t % period == 0, count, lambda: None)
            return -rate * gradient, t + 1

        return optax.GradientTransformation(lambda _: jnp.zeros((), int), update)

    options = {"steps": 200, "batch_size": batch_size, "seeds": range(3), "tol": 0}
    rates = [0.01, 0.05, 100.0]
    grid = sweep(X, Y, periodic, lams=[LAM], learning_rates=rates, over={"period": [50]}, **options)
    jax.effects_barrier()
    assert len(calls) == 4 and (grid.status[0, -1] == "diverged").all()


@pytest.mark.parametrize(
    ("name", "rates", "more"),
    [
        ("adam", [0.01, 0.1], {}),
        pytest.param("adam", [0.1, 0.1], {}, marks=slow),
        pytest.param("sgd", [0.5], {"seeds": [0, 1]}, marks=slow),
        pytest.param("lbfgs", [0.5, 1.0], {"seeds": [0, 1]}, marks=slow),
    ],
)
def test_cells_that_share_a_lam_or_everything_are_their_lone_runs(name, rates, more):
    grid = sweep(X, Y, name, lams=[LAM], learning_rates=rates, steps=30, **more)
    alone = one(name, learning_rate=rates[-1], steps=30)
    assert_allclose(grid.coefs.reshape(-1, 5)[-1], alone.coef, rtol=1e-9)
    assert grid.steps.ravel()[-1] == alone.steps


@slow
@pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
@pytest.mark.parametrize("name", sorted(name for name in PRESETS if not PRESETS[name].matrix))
def test_a_named_optimizer_gives_a_plain_optax_loops_iterates(name, x64):
    preset = PRESETS[name]
    rate = 1.0 if preset.tuning == "line_search" else 0.01
    found = one(name, learning_rate=rate, steps=8, **TEXTBOOK)
    given = {"condition": found.hessian.condition} if name == "chebyshev" else preset.defaults
    plain = (optax.radam if name == "radam" else inspect.unwrap(preset.build))(rate, **given)
    extra = {"value_fn": objective} if preset.tuning == "line_search" else {"obj_fn": objective}

    @jax.jit
    def step(params, state):
        value, gradient = jax.value_and_grad(objective)(getattr(params, "fast", params))
        named = {"value": value, "grad": gradient, **extra}
        if name == "sam":
            named = {"grad_fn": lambda params, _: jax.grad(objective)(params)}
        update = optax.with_extra_args_support(plain).update
        updates, state = update(gradient, state, params, **named)
        return optax.apply_updates(params, updates), state

    params = jnp.zeros(6)
    params = optax.LookaheadParams.init_synced(params) if name == "lookahead" else params
    state = plain.init(params)
    for _ in range(found.steps):
        params, state = step(params, state)
    if name.startswith("schedule_free"):
        params = optax.contrib.schedule_free_eval_params(state, params)
    right = getattr(params, "slow", params)
    assert_allclose(np.r_[found.coef, found.intercept], right, rtol=1e-5, atol=1e-12)


@slow
def test_rprop_in_a_chain_has_its_rate_applied_once():
    def rprop(rate):
        return optax.chain(optax.scale_by_rprop(1.0), optax.scale_by_learning_rate(rate))

    rate = optax.linear_schedule(0.1, 0.05, 10)
    found = one(rprop, learning_rate=rate, steps=8, **TEXTBOOK)
    assert_allclose(found.coef, one(rprop(rate), steps=8, **TEXTBOOK).coef, rtol=1e-6)


@slow
@pytest.mark.parametrize(
    "make",
    [
        lambda X, y: descent.init(X, y, 0.1, "adam", learning_rate=0.1),
        lambda X, y: descent.train(X, y, 0.1, "sgd", steps=3),
        lambda X, y: descent.forecast(X, y, 0.1, steps=3),
        lambda X, y: exact.solve(X, y, 0.1, method="gram"),
        lambda X, y: exact.path(X, y, [0.1], method="gram"),
        lambda X, y: exact.Statistics.empty(X.shape[1], dtype=float, method="gram").update(X, y),
    ],
)
def test_a_pickle_keeps_float64_where_that_is_not_enabled(make, diabetes):
    with jax.enable_x64(True):
        saved = make(*diabetes)
    loaded = pickle.loads(pickle.dumps(saved))
    for before, after in zip(jax.tree.leaves(saved), jax.tree.leaves(loaded), strict=True):
        assert_array_equal(np.asarray(after), np.asarray(before), strict=True)


def test_a_model_pickles_with_an_optimizer_that_has_no_name():
    model = Ridge(0.1, optimizer=lambda rate: optax.sgd(rate), learning_rate=0.5).fit(X, Y)
    again = pickle.loads(pickle.dumps(model))
    assert_array_equal(again.fit(X, Y).coef_, model.coef_)


def test_every_result_pickles_whatever_its_optimizer():
    result = compare(X, Y, LAM, optimizers=optax.adam(0.01), steps=10)
    (run,) = pickle.loads(pickle.dumps(result)).runs.values()
    assert_array_equal(one(run.optimizer, steps=10).coef, run.coef)
    options = {"learning_rate": lambda t: 0.1, "steps": 5}
    expected = forecast(X, Y, LAM, lambda rate: optax.sgd(rate), **options)
    assert_array_equal(pickle.loads(pickle.dumps(expected)).loss_gap, expected.loss_gap)
    grid = sweep(X, Y, "sgd", lams=[LAM], learning_rates=[0.1], schedule=lambda done: 1 - done)
    assert_array_equal(pickle.loads(pickle.dumps(grid)).stability_limit, grid.stability_limit)


@slow
@pytest.mark.parametrize("function", [descent.forecast, descent.train])
def test_strict_promotion_changes_nothing(function):
    def coef():
        return function(np.float32(X), np.float32(Y), LAM, "sgd", batch_size=8, steps=50).coef

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        strict = coef()
    assert_array_equal(strict, coef())


def test_the_times_add_up_to_less_than_the_call_and_leave_out_compilation():
    options = {"learning_rate": 0.01, "steps": 100, "batch_size": 9, "seeds": range(2)}
    started = time.perf_counter()
    runs = compare(X, Y, LAM, optimizers=["adamax", "adamax"], **options).runs.values()
    elapsed = time.perf_counter() - started
    first, second = runs
    assert sum(run.time + run.compile_time for run in runs) <= elapsed
    assert first.compile_time > 0 == second.compile_time


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
@pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
def test_a_long_call_shows_its_progress_on_a_terminal_alone(stream, monkeypatch):
    monkeypatch.setattr("sys.stderr", written := stream())
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "PATIENCE", 0.0)
    monkeypatch.setattr(progress, "REFRESH", 0.01)
    # A new function is compiled anew, which takes many refreshes.
    Ridge(LAM, optimizer=lambda rate: optax.sgd(rate), learning_rate=0.1, steps=5).fit(X, Y)
    assert ("\rTraining custom" in written.getvalue()) == (stream is Terminal)
    assert written.getvalue().endswith(" \r") == (stream is Terminal)
