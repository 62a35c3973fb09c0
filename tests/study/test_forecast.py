"""The forecast against every sequence of batches, against real runs, and against theory."""

import itertools
import pickle
import runpy
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxridge import (
    ConvergenceWarning,
    TooLargeError,
    compare,
    descent,
    forecast,
    make_problem,
    sweep,
)
from jaxridge.descent.expectation import course, noise
from jaxridge.support import progress

X = np.array([[1.0, -0.4], [0.3, 1.2], [-0.8, 0.5]])
Y = np.array([0.7, -1.1, 2.0])
LAM, STEPS, BATCH = 0.3, 4, 2
TEXTBOOK = {"precondition": "none", "steps": STEPS, "batch_size": BATCH}
HELD_OUT = np.array([[0.2, 2.0], [-1.5, 0.1], [0.9, 0.7], [3.0, -1.0]])


def held_out(y):
    """Test rows, with as many targets as y, and their weights."""
    return HELD_OUT, np.cos(np.multiply.outer(np.arange(4.0), y[0])), np.array([1, 2, 0.5, 1])


def enumerated(transformation, *, y=Y, weight=None, start=0.0, average=0, L=None, prior=0.0):
    """E[J] − J* at each step, the mean last (w, b), and the mean test error at each step: plain
    optax on all 9⁴ sequences of batches."""
    X_test, y_test, w_test = held_out(y)
    A, y = np.c_[X, np.ones(3)], y.reshape(3, -1)
    s = np.ones((3, 1)) if weight is None else (weight / weight.mean())[:, None]
    L = np.pad(np.eye(2) if L is None else L, [(0, 0), (0, 1)])
    centre = np.zeros((3, y.shape[1])) + np.c_[np.r_[np.zeros(2) + prior, 0]]

    def J(w, rows=slice(None)):
        errors = jnp.asarray(s)[rows] * (jnp.asarray(A)[rows] @ w - jnp.asarray(y)[rows]) ** 2
        return errors.mean(axis=0).sum() + LAM * ((L @ (w - centre)) ** 2).sum()

    def test_error(w):
        residuals = np.c_[X_test, np.ones(4)] @ w - y_test.reshape(4, -1)
        return (w_test @ residuals**2).mean() / w_test.sum()

    def run(batches):
        path = [jnp.zeros_like(centre).at[:2].set(np.reshape(start, (-1, 1)))]
        state = transformation.init(path[0])
        for rows in batches:
            updates, state = transformation.update(jax.grad(J)(path[-1], rows), state, path[-1])
            path.append(path[-1] + updates)
        path = jnp.stack(path)
        means = [path[min(average or t, t) : t + 1].mean(axis=0) for t in range(STEPS + 1)]
        return jax.vmap(J)(jnp.stack(means)), means[-1], jax.vmap(test_error)(jnp.stack(means))

    P = LAM * L.T @ L
    best = np.linalg.solve(A.T @ (s * A) / 3 + P, A.T @ (s * y) / 3 + P @ centre)
    every = np.reshape(list(itertools.product(range(3), repeat=STEPS * BATCH)), (-1, STEPS, BATCH))
    with jax.enable_x64(True):
        losses, last, errors = jax.device_get(jax.jit(jax.vmap(run))(every))
        return losses.mean(axis=0) - float(J(best)), last.mean(axis=0), errors.mean(axis=0)


def falling(t):
    return 0.25 / (1 + jnp.asarray(t, float))


def decayed(rate):
    return optax.chain(optax.add_decayed_weights(0.2), optax.ema(0.5), optax.sgd(rate))


W, L, START = np.array([0.2, 3.0, 1.0]), np.array([[1.0, -2.0]]), np.array([2.0, -1.0])
CASES = {
    "sgd": ("sgd", {}, optax.sgd(0.2), {}),
    "nesterov with a schedule": (
        "nesterov:momentum=0.7",
        {"learning_rate": falling},
        optax.sgd(falling, 0.7, nesterov=True),
        {},
    ),
    "a named schedule": (
        "sgd",
        {"schedule": "linear"},
        optax.sgd(lambda t: 0.2 * (1 - jnp.asarray(t, float) / STEPS)),
        {},
    ),
    "weighted": ("sgd", {"sample_weight": W}, optax.sgd(0.2), {"weight": W}),
    "averaged": ("sgd:momentum=0.5", {"average": 2}, optax.sgd(0.2, 0.5), {"average": 2}),
    "a start, a matrix and a prior": (
        "sgd",
        {"coef_init": START, "penalty_matrix": L, "prior": [0.5, 1]},
        optax.sgd(0.2),
        {"start": START, "L": L, "prior": [0.5, 1]},
    ),
    "a user's own, on two targets": (decayed, {}, decayed(0.2), {"y": np.c_[Y, 5 * Y[::-1]]}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_forecast_equals_the_mean_over_every_sequence_of_batches(case):
    optimizer, options, transformation, oracle = CASES[case]
    options = {"learning_rate": 0.2, **TEXTBOOK, **options}
    y = oracle.get("y", Y)
    found = forecast(X, y, LAM, optimizer, test=held_out(y), **options)
    gap, last, test_error = enumerated(transformation, **oracle)
    assert found.test_error == pytest.approx(test_error, rel=1e-12, abs=0)
    assert found.loss_gap == pytest.approx(gap, rel=1e-12, abs=0)
    assert np.ravel(found.coef) == pytest.approx(last[:2].T.ravel(), rel=1e-12)
    assert np.ravel(found.intercept) == pytest.approx(last[2], rel=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("precondition", ["diagonal", "whiten"])
def test_the_bias_is_the_full_batch_run_and_the_whole_is_the_mean_of_runs(diabetes, precondition):
    X, y = diabetes
    options = {
        "precondition": precondition,
        "learning_rate": 0.01,
        "steps": 60,
        "standardize": True,
        "coef_init": np.linspace(-1, 1, 10),
        "sample_weight": np.arange(len(y)) % 4,
        "tol": 0,
    }
    found = forecast(X, y, 0.1, "momentum", batch_size=4, **options)
    full = compare(X, y, 0.1, optimizers="momentum", **options).runs["momentum"]
    assert found.bias == pytest.approx(full.history.loss_gap, rel=1e-9)
    assert found.coef == pytest.approx(full.coef, rel=1e-9)
    options |= {"batch_size": 4, "sampling": "iid", "seeds": range(200)}
    runs = compare(X, y, 0.1, optimizers="momentum", **options).runs["momentum"]
    assert share_within_three_errors(found, runs) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("precondition", ["diagonal", "whiten"])
def test_without_noise_the_test_error_is_that_of_the_run(diabetes, precondition):
    X, y = diabetes
    options = {"precondition": precondition, "learning_rate": 0.1, "steps": 30, "tol": 0}
    options |= {"test": (X[300:], y[300:]), "schedule": "cosine", "coef_init": np.ones(10)}
    result = compare(X[:300], y[:300], 0.1, optimizers="sgd", prior=0.5, **options)
    found = forecast(X[:300], y[:300], 0.1, prior=0.5, **options)
    assert found.test_error == pytest.approx(result.runs["sgd"].history.test_error, rel=1e-10)
    assert result.forecast().test_error == pytest.approx(found.test_error, rel=1e-12)
    assert "test_error" in found.to_frame() and len(found.plot().axes) == 2
    assert len(result.plot(show="test_error", forecast=True).axes[0].lines) == 2


def test_a_long_forecast_goes_in_slices_that_report_and_can_be_interrupted(monkeypatch):
    def listen(task, done, total):
        heard.append((task, done, total))
        if task == stop_at:
            raise KeyboardInterrupt

    options = TEXTBOOK | {"steps": 40, "learning_rate": 0.1, "average": 7, "test": held_out(Y)}
    whole = forecast(X, Y, LAM, **options)
    monkeypatch.setattr(course, "SLICE", 1.5e7)
    monkeypatch.setattr(noise, "FLOPS_PER_READ", 0)  # so that the fourth moments are tabled
    heard = []
    stop_at = None
    token = progress.listener.set(listen)
    try:
        sliced = forecast(X, Y, LAM, **options)
        assert heard[0] == ("Measuring the gradient noise", 1, 1)
        assert heard[1:4] == [("Forecasting", i, 3) for i in (1, 2, 3)]
        stop_at = "Forecasting"
        with pytest.raises(KeyboardInterrupt):
            forecast(X, Y, LAM, **options)
    finally:
        progress.listener.reset(token)
    assert heard[-1] == ("Forecasting", 1, 3)
    for field in ("loss_gap", "test_error", "coef"):
        assert getattr(sliced, field) == pytest.approx(getattr(whole, field), rel=1e-12)


def share_within_three_errors(found, run):
    gaps = np.array([each.history.loss_gap for each in run.replicas])
    miss = abs(gaps.mean(axis=0) - found.loss_gap[run.history.step])[1:]
    return np.mean(miss <= 3 * gaps.std(axis=0, ddof=1)[1:] / len(gaps) ** 0.5)


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.sampled_from([0.0, 1e-3, 2.0]), st.integers(-6, 6))
@pytest.mark.slow
def test_repeating_the_rows_or_changing_units_changes_nothing(seed, lam, power):
    problem, unit = make_problem(5, 7, random_state=seed), 10.0 ** (power * np.linspace(-1, 1, 7))
    options = {"steps": 20, "batch_size": 2, "learning_rate": 0.05, "standardize": True}
    found = forecast(problem.X, problem.y, lam, **options)
    other = forecast(np.tile(problem.X * unit, (2, 1)), np.tile(1e3 * problem.y, 2), lam, **options)
    assert other.loss_gap == pytest.approx(1e6 * found.loss_gap, rel=1e-8)


@pytest.mark.slow
def test_an_automatic_rate_is_that_of_training_and_the_options_give_the_run_again(diabetes):
    options = {"steps": 50, "batch_size": 8, "sampling": "iid"}
    found = forecast(*diabetes, 0.1, "sgd", **options)
    run = compare(*diabetes, 0.1, optimizers="sgd", **options).runs["sgd"]
    assert found.options == run.options and found.options["schedule"] == "linear"
    again = forecast(*diabetes, 0.1, found.optimizer, **found.options)
    assert again.loss_gap == pytest.approx(found.loss_gap, rel=1e-12)


def growth(A, rate, beta, batch):
    """The spectral radius of the map on the second moment of (w, momentum), built whole."""

    def step(H):
        eye = np.eye(len(H))
        return np.block([[eye - rate * H, -rate * beta * eye], [H, beta * eye]])

    each = [step(2 * np.outer(a, a) + 2 * LAM * np.diag([1, 1, 0])) for a in A]
    mean, square = np.mean(each, axis=0), np.mean([np.kron(B, B) for B in each], axis=0)
    return abs(np.linalg.eigvals(square / batch + (1 - 1 / batch) * np.kron(mean, mean))).max()


@pytest.mark.parametrize(("beta", "batch"), [(0.0, 1), (0.8, 1), (0.8, 5)])
def test_the_stability_limit_is_where_the_second_moment_starts_to_grow(beta, batch):
    options, name = TEXTBOOK | {"batch_size": batch}, f"momentum:momentum={beta}"
    limit = forecast(X, Y, LAM, name, learning_rate=0.01, **options).stability_limit
    assert growth(np.c_[X, np.ones(3)], limit, beta, batch) == pytest.approx(1, abs=1e-6)
    assert forecast(X, Y, LAM, name, learning_rate=0.999 * limit, **options).stable
    with pytest.warns(ConvergenceWarning, match=f"unstable.*below {limit:.4g}"):
        assert not forecast(X, Y, LAM, name, learning_rate=1.001 * limit, **options).stable


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_sparse_rows_give_the_same_forecast():
    options = {"learning_rate": 0.1, "sample_weight": W, **TEXTBOOK}
    dense, sparse = (forecast(rows, Y, LAM, **options) for rows in (X, scipy.sparse.csr_array(X)))
    assert sparse.loss_gap == pytest.approx(dense.loss_gap, rel=1e-12)
    assert sparse.stability_limit == pytest.approx(dense.stability_limit, rel=1e-6)


def test_on_all_the_rows_the_limit_is_the_textbooks_and_there_is_no_noise():
    found = forecast(X, Y, LAM, "momentum", learning_rate=0.1, steps=STEPS)
    assert found.stability_limit == pytest.approx(2 * 1.9 / found.hessian.largest, rel=1e-6)
    assert not found.variance.any() and "is stable" in repr(found)


@pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
def test_a_schedule_is_judged_by_its_end_and_an_overflow_is_infinite():
    options = TEXTBOOK | {"steps": 400}
    wild = forecast(X, Y, LAM, learning_rate=lambda t: 50 + t / 10, **options)
    assert not wild.stable and wild.loss_gap[-1] == np.inf and not np.isnan(wild.loss_gap).any()
    assert wild.plot().axes[0].get_title().endswith("unstable")
    assert forecast(X, Y, LAM, learning_rate=lambda t: 2 / (1 + t), **options).stable


@pytest.mark.parametrize(
    "optimizer",
    [
        "adam",
        optax.sign_sgd(1e-20),
        optax.chain(optax.clip_by_global_norm(1e9), optax.sgd(0.1)),
        optax.chain(optax.clip(1e6), optax.sgd(0.1)),
        optax.chain(optax.sgd(0.1), optax.keep_params_nonnegative()),
        optax.sgd(lambda _: jnp.array([0.1, 0.2, 0.3])),
    ],
)
def test_what_is_not_linear_is_refused(optimizer):
    with pytest.raises(ValueError, match="not linear in the gradients"):
        forecast(X, Y, LAM, optimizer, **TEXTBOOK)


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        *("cg", "noisy_sgd", "polyak_sgd", "sam", "dog"),
        optax.chain(optax.sgd(0.1), optax.scale_by_backtracking_linesearch(5)),
    ],
)
def test_what_reads_the_loss_or_adds_noise_is_refused(optimizer):
    with pytest.raises(ValueError, match="not linear in the gradients"):
        forecast(X, Y, LAM, optimizer, steps=STEPS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        *("schedule_free_sgd", "optimistic_gradient_descent", "chebyshev"),
        lambda rate: optax.lookahead(optax.sgd(rate, 0.5), 3, 0.5),
        lambda rate: optax.MultiSteps(optax.sgd(rate), 3, accumulator_dtype=float),
    ],
)
def test_other_linear_optimizers_follow_their_forecast(optimizer):
    options = {"steps": 10, "learning_rate": 0.1, "tol": 0, "coef_init": START}
    (run,) = compare(X, Y, LAM, optimizers=optimizer, **options).runs.values()
    found = forecast(X, Y, LAM, optimizer, **options)
    assert found.loss_gap == pytest.approx(run.history.loss_gap, rel=1e-10) and found.stable


def test_shuffling_and_large_problems_are_refused():
    with pytest.raises(ValueError, match='needs sampling="iid"'):
        forecast(X, Y, LAM, sampling="shuffle", **TEXTBOOK)
    with pytest.raises(TooLargeError, match="operations"):
        forecast(np.ones((100, 5000)), np.ones(100), LAM, steps=1000, batch_size=8)


@pytest.mark.slow
def test_the_pure_form_has_the_same_values_and_true_derivatives(x64):
    def gaps(rates, lam, X, function=descent.forecast):
        options = {"steps": STEPS, "batch_size": BATCH, "sample_weight": W, "average": 3}
        schedule = {"learning_rate": lambda t: jnp.asarray(rates)[t]}
        return function(X, Y, lam, "nesterov", **schedule, **options).loss_gap

    point, rng = (np.array([0.3, 0.2, 0.1, 0.05]), LAM, X), np.random.default_rng(0)
    total = jax.jit(jax.value_and_grad(lambda *point: gaps(*point).sum(), (0, 1, 2)))
    value, slopes = total(*point)
    assert value == pytest.approx(gaps(*point, forecast).sum(), rel=1e-12)
    for i, slope in enumerate(slopes):
        move = 1e-6 * rng.normal(size=np.shape(slope))
        up, down = (total(*point[:i], point[i] + m, *point[i + 1 :])[0] for m in (move, -move))
        assert float((slope * move).sum()) == pytest.approx(float(up - down) / 2, rel=1e-6, abs=0)


@pytest.mark.slow
def test_the_pure_form_keeps_float32_and_gives_nan_for_what_it_cannot_refuse():
    def gaps(optimizer, lam):
        rows = np.float32(X), np.float32(Y)
        return descent.forecast(*rows, lam, optimizer, learning_rate=0.2, **TEXTBOOK).loss_gap

    jitted = jax.jit(gaps, static_argnums=0)
    found = jitted("sgd", LAM)
    assert found.dtype == np.float32
    assert np.asarray(found) == pytest.approx(enumerated(optax.sgd(0.2))[0], rel=1e-4)
    assert np.isnan(jitted("sgd", -1.0)).all() and np.isnan(jitted("adam", LAM)).all()
    with pytest.raises(ValueError, match="'adam'.*not linear"):
        gaps("adam", LAM)


def test_compare_lays_the_forecast_over_its_seeds():
    options = TEXTBOOK | {"learning_rate": 0.2, "sampling": "iid", "tol": 0}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = compare(X, Y, LAM, optimizers="sgd", seeds=range(3), **options)
    axis = result.plot(forecast=True).axes[0]
    drawn = {line.get_label(): line.get_ydata() for line in axis.lines}
    expected = forecast(X, Y, LAM, "sgd", **options).loss_gap
    assert drawn["sgd: forecast mean"] == pytest.approx(expected) and len(axis.collections) == 1
    with pytest.raises(ValueError, match="Unknown run"):
        result.plot(forecast="adam")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")
@pytest.mark.parametrize("sampling", ["iid", "shuffle"])
def test_a_minibatch_sweep_has_the_limit_in_the_mean_square(sampling):
    grid = {"lams": [0.1, LAM], "learning_rates": [0.01, 0.1, 2], "seeds": [0, 1], "steps": STEPS}
    options = {"over": {"batch_size": [1, 3, None]}, "precondition": "none", "sampling": sampling}
    result = sweep(X, Y, lambda rate: optax.sgd(rate), **grid, **options)
    one, three, full = pickle.loads(pickle.dumps(result)).stability_limit[1]
    assert result.stability_limit.shape == (2, 3)
    # A shuffled batch of all three rows has no noise.
    for limit, batch in [(one, 1), (three, 3 if sampling == "iid" else np.inf), (full, np.inf)]:
        assert growth(np.c_[X, np.ones(3)], limit, 0, batch) == pytest.approx(1, abs=1e-6)
    assert "stability limit" in [line.get_label() for line in result.plot().axes[0].lines]


def test_the_command(cli):
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y}).to_csv("rows.csv", index=False)
    flags = ["--lam", LAM, "--steps", STEPS, "--batch-size", BATCH, "--precondition", "none"]
    command = ["forecast", "rows.csv", "--target", "y", "--learning-rate", 0.02, *flags]
    found = cli(*command, "--json", "--out", "results").json
    expected = forecast(X, Y, LAM, learning_rate=0.02, **TEXTBOOK)
    assert found["loss_gap"] == pytest.approx(expected.loss_gap) and found["stable"] is True
    assert found["coef"] == pytest.approx(dict(zip("ab", expected.coef)))
    assert list(pd.read_csv("results/forecast.csv")["bias"]) == pytest.approx(expected.bias)
    assert Path("results/forecast.png").is_file() and "is stable" in cli(*command).out
    pd.DataFrame({"a": X[:, 1], "b": X[:, 0], "y": Y}).to_csv("test.csv", index=False)
    found = cli(*command, "--test", "test.csv", "--schedule", "wsd", "--json").json
    options = {"test": (X[:, ::-1], Y), "schedule": "wsd", "learning_rate": 0.02, **TEXTBOOK}
    assert found["test_error"] == pytest.approx(forecast(X, Y, LAM, **options).test_error)
    overlay = ["compare", *command[1:], "--optimizers", "sgd", "--sampling", "iid", "--forecast"]
    assert "needs --out" in cli(*overlay, code=2).err
    cli(*overlay, "--steps", 100, "--out", "results")
    assert Path("results/contours.png").is_file()
    assert "not linear" in cli(*command, "--optimizer", "adam", code=2).err


@pytest.mark.slow
def test_a_forecast_lies_within_three_standard_errors_of_200_seeds_over_2000_steps():
    try:
        found = runpy.run_path(f"{Path(__file__).parents[2]}/experiments/benchmark/forecast.py")
    finally:
        jax.config.update("jax_enable_x64", False)
    assert min(found["shares"]) >= 0.98
