"""What the released manuals say of training, comparisons and sweeps."""

import numpy as np
import optax
import pytest
from first_table import (
    COEF,
    INTERCEPT,
    LAMS,
    METHODS,
    NAMES,
    RADIUS,
    TABLE,
    TOGETHER,
    TRAINING,
    WEIGHT,
    N,
    X,
    Y,
    agree,
    descend,
    hessian,
    minibatch_fit,
    objective,
    shows,
)
from numpy.testing import assert_allclose
from oracles import exact, relative

from jaxridge import (
    ConvergenceWarning,
    Ridge,
    compare,
    descent,
    ridge_path,
    sweep,
)

slow = pytest.mark.slow
may_miss = pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")


@slow
@pytest.mark.parametrize("precondition", ["none", "diagonal", "whiten"])
def test_a_trained_estimator_reaches_the_closed_form(precondition):
    model = Ridge(0.1, optimizer="sgd", precondition=precondition, tol=1e-8).fit(X, Y)
    assert model.status_ == model.run_.status == "converged"
    assert model.run_.precondition == precondition and relative(model.coef_, COEF) <= 1e-8


@slow
def test_a_schedule_is_followed_and_a_miss_warns():
    model = Ridge(
        0.1, optimizer="sgd", learning_rate=optax.constant_schedule(0.002), steps=14, tol=0
    )
    with pytest.warns(ConvergenceWarning):
        model.set_params(precondition="none").fit(X, Y)
    assert (model.status_, model.run_.steps) == ("max_steps", 14)
    agree(model.coef_, model.intercept_, descend(0.1, 0.002, 14))


@slow
def test_a_comparison_holds_the_closed_form_and_each_run():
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
def test_a_history_is_that_of_gradient_descent_and_a_miss_has_advice():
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
def test_a_comparison_takes_options_and_ones_own_optimizers():
    mine = {"function": lambda rate: optax.sgd(rate), "finished": optax.sgd(0.3)}
    result = compare(X, Y, 0.1, optimizers=mine, sample_weight=WEIGHT, **TOGETHER, **TRAINING)
    assert list(result.runs) == list(mine)
    for run in result.runs.values():
        agree(run.coef, run.intercept, exact(X, Y, 0.1, WEIGHT, **TOGETHER), 1e-6)
    run = compare(X, Y, 0.1, radius=RADIUS / 2, optimizers=["sgd"]).runs["sgd"]
    assert np.linalg.norm(run.coef) == pytest.approx(RADIUS / 2, rel=1e-5)
    agree(run.coef, run.intercept, exact(X, Y, float(run.lam)), 1e-4)


def test_the_documented_optimizers_keep_their_names():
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
def test_a_trained_path_reaches_the_exact_one():
    path = ridge_path(X, Y, LAMS, optimizer="sgd", **TRAINING)
    coefs = np.array([exact(X, Y, lam)[0] for lam in LAMS])
    assert list(path.status) == ["converged"] * 4 and path.coef_error.max() <= 1e-8
    assert_allclose(path.exact_coefs, coefs)
    assert_allclose(path.coef_error, list(map(relative, path.coefs, coefs)), atol=1e-11)


@slow
def test_each_cell_of_a_sweep_is_gradient_descent():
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
