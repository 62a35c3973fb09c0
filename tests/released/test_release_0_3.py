"""A program written against jaxridge 0.3.0, commit e387e88.

It uses what that release documents beyond 0.2.0, and leaves room for more keys, columns and
options. It changes only by the steps in docs/upgrading.md.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.model_selection import GridSearchCV, GroupKFold
from textbook import (
    FILE,
    KINDS,
    LAMS,
    LEVELS,
    LOO,
    MATRIX,
    NAMES,
    PRIOR,
    RATE,
    SHOPS,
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
    descend,
    design,
    draws,
    every_run,
    filled,
    held_out,
    loss_gap,
    mse,
    named,
    solve,
    uncertainty,
)

import jaxridge
from jaxridge import (
    DataWarning,
    Params,
    Population,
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

WITH_KIND = TABLE[[*NAMES, "kind"]]
SLOPES_FREE = dict.fromkeys(NAMES, 0)
NUMERIC = solve(np.c_[X, KINDS], L=np.diag([*X.std(axis=0), 1, 1, 1, 1]))
PROGRESS = np.arange(TEXTBOOK["steps"]) / TEXTBOOK["steps"]
SHAPES = {
    "constant": np.ones_like(PROGRESS),
    "linear": 1 - PROGRESS,
    "cosine": (1 + np.cos(np.pi * PROGRESS)) / 2,
    "wsd": np.minimum(1, 5 * (1 - PROGRESS)),
}
TWO_STEPS = {"steps": 2, "batch_size": 1, "precondition": "none", "learning_rate": RATE}
EIGENVALUES = np.array([1.0, 0.5, 0.1])
TRUTH = np.array([1.0, -2.0, 0.5])
NOISE = 0.3


def population():
    return Population(eigenvalues=EIGENVALUES, coef=TRUTH, noise=NOISE)


def risk(coef):
    return (coef - TRUTH) ** 2 @ EIGENVALUES + NOISE**2


def risks_of_sgd(steps, batch_size, rate=RATE):
    """The expected risk at each step, by the fourth moments of Gaussian rows."""
    squares = TRUTH**2  # of the error along each axis
    risks = []
    for _ in range(steps + 1):
        risks.append(squares @ EIGENVALUES + NOISE**2)
        scatter = 4 * rate**2 * EIGENVALUES * (EIGENVALUES * squares + risks[-1]) / batch_size
        squares = (1 - 2 * rate * EIGENVALUES) ** 2 * squares + scatter
    return np.array(risks)


def one_pass_without_noise(steps, rate=RATE):
    return TRUTH * (1 - (1 - 2 * rate * EIGENVALUES) ** steps)


def against_the_first_kind():
    """Least squares with a dropped level: the estimates, their errors and the residual df."""
    rows = np.c_[X, KINDS[:, 1:]]
    df, _, covariance, _ = uncertainty(rows, 0.0)
    return solve(rows, Y, 0.0)[1:], np.sqrt(np.diag(covariance))[1:], N - df - 1


def variances(*blocks):
    """REML's variance of each block of levels beside fixed slopes, and then the residual's."""
    lams = best_lams(design(X), *blocks)
    V = np.eye(N) + sum(block @ block.T / (N * lam) for block, lam in zip(blocks, lams))
    weighted = np.linalg.solve(V, design(X)).T
    residual = Y - design(X) @ np.linalg.solve(weighted @ design(X), weighted @ Y)
    sigma2 = residual @ np.linalg.solve(V, residual) / (N - 4)
    return [*(sigma2 / (N * lams)), sigma2]


# Model options and tables


def test_numeric_scaling_leaves_levels_and_markers_unscaled():
    for model in [Ridge(0.1, standardize="numeric"), RidgeCV([0.1], standardize="numeric")]:
        model.fit(WITH_KIND, Y)
        agree(model.coef_, model.intercept_, NUMERIC)
    path = ridge_path(WITH_KIND, Y, [0.1], standardize="numeric")
    agree(path.coefs[0], path.intercepts[0], NUMERIC)
    model = Ridge(0.1, standardize="numeric", missing="impute")
    model.fit(TABLE[["a", "kind", "gappy"]], Y)
    L = np.diag([*filled()[:, :2].std(axis=0), 1, 1, 1, 1, 1])
    agree(model.coef_, model.intercept_, solve(filled(), L=L))


def test_the_direct_solver_takes_dense_and_sparse_rows():
    for rows in [X, sparse.csr_array(X)]:
        model = Ridge(0.1, solver="direct").fit(rows, Y)
        agree(model.coef_, model.intercept_, THETA)
        assert model.method_ in ["gram", "qr", "refined"]
        assert model.df_ == pytest.approx(uncertainty()[0])


def test_a_model_with_categories_matches_numbered_columns_by_label():
    table = WITH_KIND.set_axis([3, 2, 1, 0], axis=1)
    model = Ridge(0.1).fit(table, Y)
    right = design(np.c_[X, KINDS]) @ solve(np.c_[X, KINDS])
    assert_allclose(model.predict(table[[0, 1, 2, 3]]), right)


def test_ambiguous_names_are_errors():
    with pytest.raises(ValueError):
        Ridge(0.1).fit(WITH_KIND.set_axis(["a", "a", "c", "kind"], axis=1), Y)
    with pytest.raises(ValueError):
        Ridge(0.1).fit(X, TABLE[["y", "z"]]).score(X, TABLE[["z", "y"]])
    with pytest.raises(ValueError):
        RidgeCV(penalty_groups={"rest": "a"}).fit(TABLE[NAMES], Y)


def test_routed_groups_reach_the_splitter():
    groups = KINDS.argmax(axis=1)
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(RidgeCV([0.1], cv=GroupKFold(2)), {"degree": [1]}, cv=GroupKFold(4))
        path = search.fit(X, Y, groups=groups).best_estimator_.path_
    assert_allclose(path.held_out(), held_out(GroupKFold(2).split(X, Y, groups)))


def test_a_path_has_the_test_error_of_each_lam():
    thetas = np.array([solve(lam=lam) for lam in LAMS])
    assert_allclose(ridge_path(X, Y, LAMS, test=TEST).test_error, mse(thetas, *TEST))
    errors = (thetas @ design(TEST[0]).T - TEST[1]) ** 2
    path = ridge_path(X, Y, LAMS, test=(*TEST, WEIGHT[:10]))
    assert_allclose(path.test_error, np.average(errors, axis=1, weights=WEIGHT[:10]))


# Fixed and random effects


def test_a_baseline_gives_the_table_of_least_squares_with_a_dropped_level():
    model = Ridge(0).fit(WITH_KIND, Y)
    coef, errors, df = against_the_first_kind()
    table = model.coef_table(0.8, baseline={"kind": "p"}).to_frame()
    right = [coef, errors, *stats.t.interval(0.8, df, coef, errors)]
    assert_allclose(table.loc[NAMES + LEVELS[1:], ["coef", "std_error", "lower", "upper"]].T, right)
    assert_allclose(table.loc["kind=p", ["coef", "std_error"]], 0, atol=1e-12)
    assert table.loc["intercept", "coef"] == pytest.approx(model.intercept_)
    assert_allclose(model.coef_table(baseline=None).to_frame()["coef"].iloc[1:], model.coef_)


def test_an_unpenalised_category_is_a_fixed_effect():
    model = Ridge(0.1, penalty_factor={"kind": 0}).fit(WITH_KIND, Y)
    right = solve(np.c_[X, KINDS[:, 1:]], L=np.diag([1, 1, 1, 0, 0, 0]))
    table = model.coef_table(baseline={"kind": "p"}).to_frame()
    assert_allclose(table.loc[NAMES + LEVELS[1:], "coef"], right[1:])
    model.set_params(unseen="ignore")
    with pytest.warns(DataWarning):
        lower, upper = model.predict_interval(WITH_KIND.assign(kind="unheard"))
    assert np.isneginf(lower).all() and np.isposinf(upper).all()


def test_a_column_that_is_constant_within_each_fixed_effect_has_no_interval():
    table = WITH_KIND.assign(size=KINDS @ [1.5, 2, 4, 8])
    model = Ridge(0).fit(table, Y)
    with pytest.raises(ValueError, match="size"):
        model.coef_table()
    assert np.isfinite(model.predict_interval(table)).all()


def test_reml_reports_the_variances():
    model = RidgeCV(cv="reml", penalty_factor=SLOPES_FREE).fit(WITH_KIND, Y)
    right = dict(zip(["rest", "residual"], variances(KINDS)))
    assert model.variances_ == pytest.approx(right, rel=1e-3)


@slow
def test_reml_reports_the_variance_of_each_group():
    groups = {"kinds": "kind", "shops": "shop"}
    model = RidgeCV(cv="reml", penalty_factor=SLOPES_FREE, penalty_groups=groups)
    model.fit(TABLE[[*NAMES, "kind", "shop"]], Y)
    right = dict(zip([*groups, "residual"], variances(KINDS, SHOPS)))
    assert model.variances_ == pytest.approx(right, rel=1e-2)


@slow
def test_a_large_category_has_reml_and_intervals():
    levels, each = 6000, 3
    rng = np.random.default_rng(0)
    y = 2 * rng.normal(size=(levels, 1)) + rng.normal(size=(levels, each))
    table = pd.DataFrame({"shop": np.repeat(np.arange(levels), each)})
    model = RidgeCV(cv="reml", categorical=["shop"]).fit(table, y.ravel())
    # In a balanced design, REML is the analysis of variance.
    within = y.var(axis=1, ddof=1).mean()
    between = y.mean(axis=1).var(ddof=1) - within / each
    assert model.variances_ == pytest.approx({"rest": between, "residual": within}, rel=1e-3)
    error = model.coef_table().to_frame().loc["intercept", "std_error"]
    assert error == pytest.approx(stats.sem(y.mean(axis=1)), rel=1e-3)


# Training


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


# Populations


def test_a_population_has_samples_and_a_risk():
    rows, y = population().sample(n=20_000, random_state=0)
    assert_allclose(np.cov(rows.T), np.diag(EIGENVALUES), atol=0.05)
    assert np.std(y - rows @ TRUTH) == pytest.approx(NOISE, rel=0.05)
    assert_array_equal(population().sample(20_000, 0)[1], y)
    assert population().risk(coef=PRIOR) == pytest.approx(risk(PRIOR))
    assert_allclose(population().risk([TRUTH, PRIOR]), [NOISE**2, risk(PRIOR)])
    assert Population(EIGENVALUES, TRUTH).risk(TRUTH) == 0


def test_a_power_law_and_the_population_of_a_made_up_problem():
    i = np.arange(1.0, 5)
    law = Population.power_law(p=4, decay=1.5, coef_decay=0.5, noise=0.2)
    assert_allclose([law.eigenvalues, law.coef], [i**-1.5, i**-0.5])
    assert law.risk(law.coef) == pytest.approx(0.04)
    plain = Population.power_law(4)
    assert_allclose([plain.eigenvalues, plain.coef], [1 / i, np.ones(4)])
    assert plain.risk(plain.coef) == pytest.approx(0.01)
    problem = make_problem(5, 4, decay=2.0, noise=0.5, random_state=0)
    assert_allclose(problem.population.eigenvalues, problem.eigenvalues)
    assert problem.population.risk(np.zeros(4)) == pytest.approx(problem.risk(np.zeros(4)))


def test_what_random_features_cannot_express_becomes_noise():
    law = Population.power_law(200, noise=NOISE)
    seen = law.random_features(d=50, random_state=0)
    assert isinstance(seen, Population) and len(seen.eigenvalues) == 50
    assert seen.risk(np.zeros(50)) == pytest.approx(law.risk(np.zeros(200)))
    assert NOISE**2 < seen.risk(seen.coef) < seen.risk(np.zeros(50))
    assert seen.eigenvalues.sum() == pytest.approx(law.eigenvalues.sum(), rel=0.25)
    assert_array_equal(law.random_features(50, 0).eigenvalues, seen.eigenvalues)


def test_the_risk_of_ridge_is_near_that_of_real_fits():
    law = Population.power_law(30, noise=0.5)
    lams = [1e-3, 0.03, 1.0]
    theory = law.ridge_risk(n=100, lams=lams)
    risks = []
    for seed in range(200):
        rows, y = law.sample(100, seed)
        fits = [np.linalg.solve(rows.T @ rows + 100 * lam * np.eye(30), rows.T @ y) for lam in lams]
        risks.append(law.risk(fits))
    assert_allclose(theory.risk, np.mean(risks, axis=0), rtol=0.05)
    assert_allclose(theory.bias + theory.variance + 0.25, theory.risk)
    assert theory.best_lam == lams[np.mean(risks, axis=0).argmin()]


@slow
def test_the_forecast_of_a_population_is_its_exact_risk():
    curve = forecast(population(), optimizer="sgd", steps=12, batch_size=4, learning_rate=RATE)
    assert_allclose(curve.test_error, risks_of_sgd(12, 4))
    assert_allclose(curve.loss_gap, risks_of_sgd(12, 4) - NOISE**2)
    assert_allclose(curve.coef, one_pass_without_noise(12))
    draws(curve.plot)
    whole = forecast(population(), steps=12, batch_size=None, learning_rate=RATE)
    assert_allclose(whole.test_error, risks_of_sgd(12, np.inf))
    tuned = forecast(population(), steps=12, batch_size=4)
    assert tuned.test_error[-1] < curve.test_error[-1]


@slow
def test_a_population_takes_a_penalty_and_refuses_options_that_need_rows():
    factors = np.array([0, 1, 2.0])
    for options, scales in [({}, 1), ({"standardize": True}, EIGENVALUES)]:
        options |= {"penalty_factor": factors, "prior": PRIOR}
        curve = forecast(population(), lam=0.1, steps=400, learning_rate=0.4, **options)
        pull = 0.1 * factors * scales
        assert_allclose(curve.coef, (EIGENVALUES * TRUTH + pull * PRIOR) / (EIGENVALUES + pull))
    for options in [{"degree": 2}, {"test": TEST}]:
        with pytest.raises(ValueError):
            forecast(population(), steps=2, learning_rate=RATE, **options)


@slow
def test_compare_and_sweep_train_on_fresh_rows():
    options = {"steps": 12, "batch_size": 4, "seeds": range(40)}
    result = compare(population(), optimizers="sgd", learning_rate=RATE, **options)
    run = result.runs["sgd"]
    assert (run.lam, run.precondition) == (0, "none")
    assert run.test_error == pytest.approx(risk(run.coef))
    mean, se = result.ranking("test_error").loc["sgd", ["mean", "se"]]
    assert abs(mean - risks_of_sgd(12, 4)[-1]) < 4 * se
    grid = sweep(population(), optimizer="sgd", lams=[0], learning_rates=[RATE], **options)
    assert_allclose(grid.test_error[0, 0], [each.test_error for each in run.replicas])


# Pure functions


@slow
def test_a_plain_optax_loop_on_the_loss_is_gradient_descent(x64):
    optimizer = optax.sgd(RATE, momentum=0.5)

    @jax.jit
    def step(params, state):
        updates, state = optimizer.update(jax.grad(jaxridge.loss)(params, X, Y, 0.1), state)
        return optax.apply_updates(params, updates), state

    params = Params(np.zeros(3), 0.0)
    state = optimizer.init(params)
    for _ in range(12):
        params, state = step(params, state)
    agree(params.coef, params.intercept, descend(momentum=0.5)[-1])


@slow
@pytest.mark.parametrize("method", ["auto", "gram", "qr"])
def test_each_method_solves_and_predicts(x64, method):
    @jax.jit
    def fit(lam):
        found = exact.solve(X, Y, lam, method=method, solver="direct")
        return found, found.predict(TEST[0]), found.status == "converged"

    found, predictions, converged = fit(0.1)
    agree(found.coef, found.intercept, THETA)
    assert_allclose(predictions, design(TEST[0]) @ THETA)
    assert converged and found.digits > 10
    assert found.method == ("gram" if method == "auto" else method)


@slow
def test_a_singular_problem_is_solved_by_qr_and_flagged_by_gram(x64):
    copied = np.c_[X, X[:, 0]]
    right = np.r_[solve(lam=0.0), solve(lam=0.0)[1]] / [1, 2, 1, 1, 2]
    found = jax.jit(lambda X: exact.solve(X, Y, 0.0, method="qr"))(copied)
    agree(found.coef, found.intercept, right)
    assert jax.jit(lambda X: exact.solve(X, Y, 0.0, method="gram").status)(copied) == "inaccurate"


@slow
def test_narrow_rows_are_solved_in_float32():
    rows = jnp.asarray(X, jnp.bfloat16)
    found = jax.jit(lambda X: exact.solve(X, Y.astype(np.float32), 0.1, method="gram"))(rows)
    assert found.coef.dtype == np.float32
    agree(found.coef, found.intercept, solve(np.asarray(rows, float)), 1e-4)


@slow
def test_a_fit_has_a_derivative_in_its_rows(x64):
    def error(rows):
        return jnp.mean((exact.solve(rows, Y, 0.1, method="gram").predict(TEST[0]) - TEST[1]) ** 2)

    direction = np.cos(X)
    low, high = (mse(solve(X + h * direction), *TEST) for h in [-1e-6, 1e-6])
    slope = np.sum(jax.jit(jax.grad(error))(X) * direction)
    assert slope == pytest.approx((high - low) / 2e-6, rel=1e-6)


@slow
@pytest.mark.parametrize("options", [{}, {"method": "gram"}, {"method": "qr"}])
def test_a_pure_path_has_every_fit_and_its_leave_one_out_error(x64, options):
    path = jax.jit(lambda lams: exact.path(X, Y, lams=lams, **options))(np.array(LAMS))
    thetas = np.array([solve(lam=lam) for lam in LAMS])
    assert_allclose(path.lams, LAMS)
    assert_allclose(np.c_[path.intercepts, path.coefs], thetas)
    assert_allclose(path.predict(X), thetas @ design(X).T)
    assert_allclose(path.df, [uncertainty(lam=lam)[0] for lam in LAMS])
    assert_allclose(path.cv_error, [np.mean((held_out(LOO, lam) - Y) ** 2) for lam in LAMS])
    assert np.all(path.status == "converged") and np.min(path.digits) > 10
    assert np.all(path.method == options.get("method", "gram"))


@slow
@pytest.mark.parametrize("method", ["qr", "gram"])
def test_statistics_stream_and_merge(x64, method):
    empty = exact.Statistics.empty(n_inputs=3, dtype=jnp.float64, method=method)

    def add(statistics, batch):
        return statistics.update(*batch), None

    @jax.jit
    def fit(weight):
        batches = X[:40].reshape(4, 10, 3), Y[:40].reshape(4, 10), weight[:40].reshape(4, 10)
        first, _ = jax.lax.scan(add, empty, batches)
        whole = first.merge(other=empty.update(X=X[40:], y=Y[40:], sample_weight=weight[40:]))
        return whole.solve(lam=0.1, penalty_matrix=MATRIX, prior=PRIOR)

    padded = WEIGHT * (np.arange(N) < N - 3)
    found = fit(padded)
    agree(found.coef, found.intercept, solve(L=MATRIX, prior=PRIOR, weight=padded))
    assert found.status == "converged"


@slow
def test_statistics_of_several_targets_have_a_path_with_gcv():
    @jax.jit
    def fit(X, y):
        statistics = exact.Statistics.empty(3, n_targets=2).update(X, y)
        return statistics.path(lams=jnp.array(LAMS), standardize=True)

    path = fit(X, np.c_[Y, Z])
    assert path.coefs.dtype == np.float32
    L = np.diag(X.std(axis=0))
    for i, lam in enumerate(LAMS):
        thetas = [solve(X, y, lam, L=L) for y in [Y, Z]]
        assert_allclose(np.c_[path.intercepts[i], path.coefs[i]], thetas, atol=1e-4)
        error = (mse(thetas[0]) + mse(thetas[1], X, Z)) / 2
        df = uncertainty(lam=lam, L=L)[0]
        assert path.cv_error[i] == pytest.approx(error / (1 - df / N) ** 2, rel=1e-4)


@slow
def test_a_trained_fit_takes_a_schedule_and_predicts(x64):
    options = {"learning_rate": RATE, "schedule": "cosine", **TEXTBOOK}
    predict = jax.jit(lambda lam: descent.train(X, Y, lam, "sgd", **options).predict(TEST[0]))
    assert_allclose(predict(0.1), design(TEST[0]) @ descend(rate=RATE * SHAPES["cosine"])[-1])
    training = descent.step(descent.init(X, Y, 0.1, "sgd", **options))
    assert_allclose(training.predict(TEST[0]), design(TEST[0]) @ descend()[1])


@slow
def test_a_pure_forecast_has_a_derivative_in_the_population(x64):
    def last_risk(noise):
        fresh = Population(EIGENVALUES, TRUTH, noise)
        return descent.forecast(fresh, steps=12, batch_size=4, learning_rate=RATE).test_error[-1]

    both = jax.jit(jax.value_and_grad(last_risk))
    value, slope = both(NOISE)
    assert value == pytest.approx(risks_of_sgd(12, 4)[-1])
    # The risk is linear in the noise's variance.
    assert slope == pytest.approx(2 * (value - both(0.0)[0]) / NOISE)


# Commands


def test_numeric_scaling_and_the_direct_solver_in_the_shell(shell):
    flags = f"{FILE},kind --standardize numeric --solver direct"
    agree(*named(shell(f"fit {flags} --lam 0.1")), NUMERIC)
    found = shell(f"path {flags} --lams 0.1")
    agree(found["coefs"][0], found["intercepts"][0], NUMERIC)


def test_baselines_in_the_shell(shell):
    found = shell(f"fit {FILE},kind,shop --lam 0 --intervals --baseline kind=p --baseline shop=t")
    table = pd.DataFrame(found["intervals"]).set_index("feature").drop("intercept")
    assert_allclose(table.loc[["kind=p", "shop=t"], ["coef", "std_error"]], 0, atol=1e-12)
    rows = np.c_[X, KINDS[:, 1:], SHOPS[:, 1:]]
    right = np.c_[solve(rows, Y, 0.0), np.sqrt(np.diag(uncertainty(rows, 0.0)[2]))]
    assert_allclose(table.drop(["kind=p", "shop=t"])[["coef", "std_error"]], right[1:])


def test_variances_in_the_shell(shell):
    found = shell(f"fit {FILE},kind --cv reml --penalty-factor a=0,b=0,c=0")
    right = dict(zip(["rest", "residual"], variances(KINDS)))
    assert found["variances"] == pytest.approx(right, rel=1e-3)


def test_the_path_command_has_a_test_error(shell):
    pd.DataFrame(np.c_[TEST], columns=[*NAMES, "y"]).to_csv("test.csv", index=False)
    found = shell(f"path {FILE} --lams 0.1 --test test.csv")
    assert found["test_error"] == pytest.approx([mse(THETA, *TEST)])


def test_hidden_parquet_files_and_durations_are_left_out_and_delta_tables_refused(cli):
    table = TABLE[[*NAMES, "y"]].assign(wait=pd.to_timedelta(np.arange(N), "s"))
    Path("parts").mkdir()
    table.to_parquet("parts/rows.parquet")
    for name in ["_draft", ".copy"]:
        table[:5].to_parquet(f"parts/{name}.parquet")
    fit = ["fit", "parts", "--target", "y", "--lam", 0.1]
    agree(*named(cli(*fit, "--json").json), THETA)
    Path("parts/_delta_log").mkdir()
    Path("parts/_delta_log/00000000000000000000.json").write_text("{}")
    cli(*fit, code=2)


@pytest.mark.parametrize("command", ["compare", "path", "sweep", "forecast", "fit"])
def test_a_command_lists_its_flags(cli, command):
    assert "schedule" in cli(command, "--help").out


@slow
def test_every_command_takes_a_schedule(shell):
    right = descend(rate=RATE * SHAPES["linear"])[-1]
    flags = f"{FILE} {TEXTBOOK_FLAGS} --schedule linear"
    one = f"--optimizer sgd --learning-rate {RATE}"
    agree(*named(shell(f"fit {flags} --lam 0.1 {one}")), right)
    agree(*named(shell(f"forecast {flags} {one}")), right)
    run = shell(f"compare {flags} --optimizers sgd --learning-rate {RATE}")["runs"]["sgd"]
    agree(*named(run), right)
    found = shell(f"path {flags} --lams 0.1 {one}")
    agree(found["coefs"][0], found["intercepts"][0], right)
    found = shell(f"sweep {flags} --lams 0.1 --learning-rates {RATE}")
    agree(found["coefs"][0][0], found["intercepts"][0][0], right)


@slow
def test_tuning_in_the_shell(shell):
    flags = f"{FILE} {TEXTBOOK_FLAGS} --learning-rate 0.01 --optimizers sgd,momentum"
    tune = "--tune sgd:momentum=0,0.2,0.4 --tune momentum:momentum=0,0.8,1.3"
    runs = shell(f"compare {flags} {tune}")["runs"]
    agree(*named(runs["sgd"]), descend(rate=0.01, momentum=0.4)[-1])
    agree(*named(runs["momentum"]), descend(rate=0.01, momentum=0.8)[-1])
    assert [run["tuning_edges"] for run in runs.values()] == [["momentum"], []]


@slow
def test_the_forecast_command_has_a_test_error(shell):
    flags = f"--precondition none --learning-rate {RATE} --steps 2 --batch-size 1"
    found = shell(f"forecast {FILE} {flags} --test t.csv")
    assert_allclose(found["test_error"], [mse(every_run(steps)).mean() for steps in range(3)])
