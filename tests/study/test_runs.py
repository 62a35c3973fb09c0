"""What can be asked of a run: each answer against a plain loop, or against linear algebra."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import exact, refit, relative, table, with_spectrum

from jaxridge import Params, Ridge, compare, descent, load, ridge_path
from jaxridge.cli.options import OneRateFlags
from jaxridge.descent.options import TRAINING_OPTIONS, Options, TrainingKeywords

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
slow = pytest.mark.slow

X, Y = table()
TEST = table(25, seed=3)
LAM = 0.1
SCHEDULE = optax.linear_schedule(0.02, 0.001, 20)
TEXTBOOK = {"precondition": "none", "tol": 0}


def run(optimizer, X=X, y=Y, lam=LAM, **options):
    (only,) = compare(X, y, lam, optimizers=[optimizer], **options).runs.values()
    return only


def plain_loop(optimizer, batches, start=(0.0,) * 6, weight=None):
    """Every iterate (w, b), from the rows."""
    weight = np.ones(len(X)) if weight is None else weight / weight.mean()
    # A schedule is in float32, which a GPU rounds otherwise.
    with jax.enable_x64(True), jax.default_device("cpu"):
        iterates = [np.array(start)]
        state, update = optimizer.init(jnp.asarray(start)), jax.jit(optimizer.update)
        for rows in batches:
            A, at = np.c_[X[rows], np.ones(len(rows))], iterates[-1]
            gradient = 2 * (weight[rows] * (A @ at - Y[rows])) @ A / len(rows)
            updates, state = update(gradient + 2 * LAM * np.r_[at[:-1], 0], state, at)
            iterates.append(at + np.asarray(updates))
    return np.array(iterates)


def iterates(found):
    return np.c_[found.history.coef, found.history.intercept]


@pytest.mark.parametrize("sampling", [None, pytest.param("shuffle", marks=slow), "iid"])
def test_a_start_a_schedule_an_average_and_a_test_set_equal_a_plain_loop(sampling):
    start, weight, batches = np.r_[1.0, -2, 0.5, 3, 0, 7], np.linspace(1, 3, 40), [range(40)] * 30
    options = {"coef_init": Params(start[:-1], start[-1]), "average": 10, "sample_weight": weight}
    if sampling:
        options |= {"batch_size": 8, "sampling": sampling, "random_state": 5}
        batches = oracles.batches(5, 40, 8, sampling, 30)
    found = run("adam", learning_rate=SCHEDULE, steps=30, test=TEST, **options, **TEXTBOOK)
    right = plain_loop(optax.adam(SCHEDULE), batches, start, weight)
    right[10:] = right[10:].cumsum(axis=0) / np.arange(1, 22)[:, None]
    assert_allclose(iterates(found), right, rtol=1e-10, atol=1e-12)
    predictions = right @ np.c_[TEST[0], np.ones(25)].T
    assert_allclose(found.history.test_error, ((predictions - TEST[1]) ** 2).mean(1), rtol=1e-10)
    assert_allclose(found.predict(TEST[0]), predictions[-1], rtol=1e-10)


@slow
@pytest.mark.parametrize("sampling", ["shuffle", "iid"])
def test_the_pure_function_reads_the_same_batches_in_a_long_run(sampling, x64):
    options = {"batch_size": 30, "sampling": sampling, "steps": 20_000, "learning_rate": 0.01}
    assert_allclose(descent.train(X, Y, LAM, "sgd", **options).coef, run("sgd", **options).coef)


@pytest.mark.parametrize("precondition", ["diagonal", pytest.param("whiten", marks=slow)])
def test_a_start_is_in_the_users_units(precondition):
    start = np.array([1.0, -2, 0.5, 3, 40])
    found = run("sgd", coef_init=start, precondition=precondition, standardize=True)
    assert_allclose(found.history.coef[0], start)
    assert relative(found.coef, exact(X, Y, LAM, standardize=True)[0]) < 1e-6
    with pytest.raises(ValueError, match="each of the 5 features"):
        run("sgd", coef_init=[1, 2])


@slow
def test_each_seed_is_its_lone_run_and_the_plot_has_their_band():
    options = {"batch_size": 8, "steps": 60, "learning_rate": 0.05, "test": TEST}
    result = compare(X, Y, LAM, optimizers="sgd", seeds=[4, 2, 9], **options)
    first = result.runs["sgd"]
    assert first.replicas[0] is first and list(result.to_frame()["seed"]) == [4, 2, 9]
    for replica, seed in zip(first.replicas, [4, 2, 9], strict=True):
        assert_allclose(replica.coef, run("sgd", random_state=seed, **options).coef, rtol=1e-10)
    for show in ["coef_error", "loss_gap", "test_error"]:
        axis = result.plot(show=show).axes[0]
        curves = [getattr(each.history, show) for each in first.replicas]
        assert_allclose(axis.lines[0].get_ydata(), np.median(curves, axis=0))
        assert len(axis.collections) == 1


@slow
def test_minibatches_of_categories_equal_those_of_their_columns():
    frame = pd.DataFrame({"x": X[:, 0], "town": np.array(["a", "b", "c"])[np.arange(40) % 3]})
    options = {"batch_size": 7, "steps": 40, "learning_rate": 0.05}
    found = run("sgd", frame, test=(frame[:9], Y[:9]), **options)
    assert_allclose(found.coef, run("sgd", pd.get_dummies(frame, dtype=float), **options).coef)
    assert found.test_error == pytest.approx(((found.predict(frame[:9]) - Y[:9]) ** 2).mean())


def test_the_loss_gap_and_the_steps_to_an_error():
    found, (coef, intercept) = run("sgd"), exact(X, Y, LAM)
    least = ((X @ coef + intercept - Y) ** 2).mean() + LAM * coef @ coef
    assert_allclose(found.history.loss_gap, found.history.loss - least, atol=1e-12 * least)
    errors = [relative(each, coef) for each in found.history.coef]
    step = found.steps_to(1e-3)
    assert errors[step] <= 1e-3 < min(errors[:step]) and found.steps_to(0) is None


def test_along_path_finds_the_nearest_exact_solution():
    found = run("sgd", lam=0, steps=40, learning_rate=0.05)
    along, lams = found.along_path(), np.geomspace(1e-4, 1e4, 400)
    path = np.array([refit(X, Y, lam)[0][:, 0] for lam in lams])
    assert along.lam[0] == np.inf and len(along.plot().axes) == 3
    for coef, lam, distance in list(zip(found.history.coef, along.lam, along.distance))[1:]:
        assert distance == pytest.approx(relative(refit(X, Y, lam)[0][:, 0], coef), rel=1e-8)
        assert distance <= min(relative(each, coef) for each in path) + 1e-12


@slow
def test_stopping_early_risks_at_most_1_6862_times_what_ridge_does(diabetes):
    """Ali, Kolter and Tibshirani (2019), for gradient flow and lam = 1/(2ηk)."""
    A = (diabetes[0] - diabetes[0].mean(axis=0)) / diabetes[0].std(axis=0)
    truth = np.random.default_rng(0).normal(size=10) / 2
    # Both are linear in y: the noiseless target gives the bias, and the others the variance.
    targets = np.column_stack([A @ truth, 2 * np.linalg.svd(A, full_matrices=False).U])
    options = {"learning_rate": 0.005, "steps": 200_000, "fit_intercept": False, **TEXTBOOK}
    past = run("sgd", A, targets, 0, **options).history
    ridge = ridge_path(A, targets, 100 / past.step[1:], cv=None, fit_intercept=False).coefs

    def risk(coefs):
        return ((coefs[:, 0] - truth) ** 2).sum(axis=1) + (coefs[:, 1:] ** 2).sum(axis=(1, 2))

    assert 1 < np.max(risk(past.coef[1:]) / risk(ridge)) < 1.6862


def test_cg_has_the_least_loss_in_the_krylov_space_and_chebyshev_its_bound():
    A, y = with_spectrum(np.geomspace(1, 100, 5))
    H, b = 2 * A.T @ A / len(A), 2 * A.T @ y / len(A)
    options = {"fit_intercept": False, "lam": 0, **TEXTBOOK}
    for k, coef in enumerate(run("cg", A, y, steps=4, **options).history.coef[1:], 1):
        Q = np.linalg.qr(np.array([np.linalg.matrix_power(H, i) @ b for i in range(k)]).T).Q
        assert_allclose(coef, Q @ np.linalg.solve(Q.T @ H @ Q, Q.T @ b), rtol=1e-8)
    past, (values, vectors) = run("chebyshev", A, y, steps=40, **options).history, np.linalg.eigh(H)
    errors = (past.coef - np.linalg.solve(H, b)) @ vectors
    for k in past.step:
        T = np.polynomial.Chebyshev.basis(k, domain=[100, 1])
        assert_allclose(errors[k], T(values) / T(0) * errors[0], atol=1e-11)


def test_the_hessian_and_polyaks_values_are_reported_however_few_the_steps():
    A, y = with_spectrum(np.geomspace(1, 400, 5))
    result = compare(A, y, 0, optimizers="momentum", steps=5, fit_intercept=False, **TEXTBOOK)
    hessian, found = result.hessian, result.runs["momentum"]
    assert_allclose([hessian.smallest, hessian.largest, hessian.condition], [1, 400, 400])
    assert_allclose([found.learning_rate, found.momentum], [4 / 21**2, (19 / 21) ** 2])
    assert "κ = 400" in repr(result) and found.history.loss[-1] > found.history.loss[0]
    assert (found.status, found.advice.cause) == ("diverged", "too few steps")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("momentum", {}),
        ("adam", {}),
        pytest.param("chebyshev", {}, marks=slow),
        pytest.param("sgd", {"batch_size": 8, "steps": 300, "average": 50}, marks=slow),
    ],
)
def test_what_a_run_reports_reproduces_it(name, options):
    first = run(name, **options)
    again = run(first.optimizer, **first.options)
    assert again.tuning_steps == 0
    assert_array_equal(again.history.coef, first.history.coef)


@slow
@pytest.mark.parametrize("name", ["rmsprop", "adam"])
def test_the_studies_and_the_pure_function_find_one_rate(name, x64):
    found, pure = run(name, steps=10_000), descent.train(X, Y, LAM, name)
    assert found.learning_rate == pytest.approx(float(pure.learning_rate))
    assert found.steps == pytest.approx(
        int(pure.steps), rel=0.05
    )  # the summaries round differently


def injected(rate):
    return optax.inject_hyperparams(optax.adam)(learning_rate=rate)


def accumulating(rate):
    return optax.MultiSteps(optax.adam(rate), 3)


@slow
@pytest.mark.parametrize(
    ("given", "rate", "plain"),
    [
        (injected, SCHEDULE, optax.adam(SCHEDULE)),
        (injected(SCHEDULE), "auto", optax.adam(SCHEDULE)),
        (optax.rprop, SCHEDULE, optax.chain(optax.rprop(1.0), optax.scale_by_schedule(SCHEDULE))),
        (accumulating, 0.1, accumulating(0.1)),
        (accumulating(0.1), "auto", accumulating(0.1)),
        (accumulating(0.1).gradient_transformation(), "auto", accumulating(0.1)),
    ],
)
def test_wrappers_that_keep_a_state_of_their_own(given, rate, plain):
    found = run(given, learning_rate=rate, steps=15, **TEXTBOOK)
    assert_allclose(iterates(found), plain_loop(plain, [range(40)] * 15), rtol=1e-6)


@slow
def test_the_automatic_decay_reaches_an_injected_rate():
    ours, theirs = (
        run(optax.sign_sgd),
        run(lambda rate: optax.inject_hyperparams(optax.sign_sgd)(rate)),
    )
    assert theirs.status == "converged" and theirs.steps == ours.steps


def test_results_print_briefly_and_histories_are_tables():
    result = compare(X, Y, LAM, optimizers="sgd", test=TEST)
    found = result.runs["sgd"]
    for each in [found, found.history, result.exact, result.hessian]:
        assert len(repr(each)) < 300 and "<table" in each._repr_html_()
    frame = found.history.to_frame()
    assert_array_equal(frame[["step", "coef[4]"]].T, [found.history.step, found.history.coef[:, 4]])
    assert_allclose(result.exact.predict(X), X @ result.exact.coef + result.exact.intercept)


def test_every_training_option_reaches_the_types_the_estimator_and_the_shell():
    defaults = {field.name: field.default for field in dataclasses.fields(Options)}
    assert Ridge().get_params().items() >= defaults.items()
    for names in [TRAINING_OPTIONS, TrainingKeywords.__annotations__, vars(OneRateFlags())]:
        assert set(names) == set(defaults)


@slow
def test_a_saved_model_remembers_the_new_options(tmp_path):
    options = {"coef_init": [1, 2, 3, 4, 5], "average": 3, "sampling": "iid", "batch_size": 8}
    model = Ridge(optimizer="sgd", learning_rate=0.05, steps=20, **options).fit(X, Y)
    model.save(tmp_path / "model.json")
    assert_array_equal(load(tmp_path / "model.json").fit(X, Y).coef_, model.coef_)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"coef_init": [np.nan] * 5}, "finite"),
        ({"coef_init": {"x9": 1}}, "coef_init"),
        ({"sampling": "random"}, "sampling"),
        ({"average": -1}, "average"),
        ({"seeds": []}, "seeds"),
        ({"test": X}, "X_test"),
        ({"test": (X[:, :2], Y)}, "columns|features"),
        ({"learning_rate": "fast"}, "decay:RATE:STEPS"),
    ],
)
def test_bad_options_are_named(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        run("sgd", **options)


@pytest.mark.parametrize("options", [{"batch_size": 8}, {}])
def test_arrays_that_a_users_float32_code_has_closed_over_stay_float64(options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3))
    arrays = {
        "X": X,
        "y": X @ rng.normal(size=(3, 2)),
        "sample_weight": rng.uniform(1, 2, 40),
        "penalty_matrix": rng.normal(size=(3, 3)),
        "prior": rng.normal(size=(2, 3)),
        "coef_init": rng.normal(size=(2, 3)),
    }
    copies = {name: array.copy() for name, array in arrays.items()}
    own = jax.jit(lambda x: [x * array for array in arrays.values()])
    own(1.0)
    options = options | {"lam": 0.1, "optimizers": "sgd", "learning_rate": 0.1, "steps": 20}
    used, fresh = (compare(**each, **options).runs["sgd"].coef for each in (arrays, copies))
    assert np.array_equal(used, fresh)
