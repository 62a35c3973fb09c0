"""Forecasts and runs on a population, against a recursion by hand and against plain optax."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxridge import (
    ConvergenceWarning,
    Population,
    TooLargeError,
    compare,
    descent,
    forecast,
    sweep,
)
from jaxridge.plots.forecast import thinned

H = np.array([1.0, 0.4, 0.0, 0.15, 0.02])
COEF = np.array([1.0, -2.0, 3.0, 0.5, 4.0])
START = np.array([0.5, 0.5, -1.0, 2.0, 0.0])
NOISE = 0.5
LAM = 0.05
POPULATION = Population(H, COEF, NOISE)


def by_hand(rates, batch, *, h=H, coef=COEF, start=START, lam=LAM, prior=0, scaling=1):
    """SGD's risk and loss gap at each step, from the mean m and the mean square s of w − coef."""
    m = start - coef
    s = m**2
    pull = coef - prior
    least = (lam * h / (h + lam) * pull**2).sum()
    found = []
    for rate in [*rates, 0]:
        risk = h @ s + NOISE**2
        found.append([risk, h @ s + (lam * (s + 2 * m * pull + pull**2)).sum() - least])
        rate = rate * scaling
        keep = 1 - 2 * rate * (h + lam)
        shift = -2 * rate * lam * pull
        s = keep**2 * s + 2 * keep * shift * m + shift**2 + 4 * rate**2 / batch * h * (h * s + risk)
        m = keep * m + shift
    return np.transpose(found)


@pytest.mark.parametrize("batch", [1, 7, None])
def test_sgd_equals_the_recursion_by_hand(batch):
    options = {"steps": 300, "batch_size": batch, "learning_rate": 0.1, "coef_init": START}
    found = forecast(POPULATION, lam=LAM, schedule="linear", **options)
    risk, gap = by_hand(0.1 * (1 - np.arange(300) / 300), batch or np.inf)
    assert found.test_error == pytest.approx(risk, rel=1e-12, abs=0)
    assert found.loss_gap == pytest.approx(gap, rel=1e-10, abs=0)
    assert found.bias == pytest.approx(by_hand(0.1 * (1 - np.arange(300) / 300), np.inf)[1])
    assert found.intercept == 0 and found.options["precondition"] == "none"


@pytest.mark.parametrize("precondition", ["diagonal", "whiten"])
def test_a_penalty_of_ones_own_and_a_preconditioner(precondition):
    factor = np.array([2, 0, 1, 0.5, 3])
    options = {"steps": 300, "batch_size": 4, "learning_rate": 0.1, "coef_init": START}
    options |= {"penalty_factor": factor, "prior": START[::-1], "precondition": precondition}
    found = forecast(POPULATION, LAM, **options)
    lam = LAM * factor
    risk, gap = by_hand([0.1] * 300, 4, lam=lam, prior=START[::-1], scaling=0.5 / (H + lam))
    assert found.test_error == pytest.approx(risk, rel=1e-12)
    assert found.loss_gap == pytest.approx(gap, rel=1e-10)


def growing_momentum(rate):
    """A momentum of 1 − 3/(t + 4), written as a user would."""

    def update(gradient, state, params=None):
        t, velocity = state
        velocity = (1 - 3 / (t + 4)) * velocity + gradient
        return -rate * velocity, (t + 1, velocity)

    return optax.GradientTransformation(lambda w: (jnp.zeros(()), jnp.zeros_like(w)), update)


def plain_risks(transformation, steps, batch, average=0, runs=2000):
    """Of plain optax on rows that NumPy draws, as (runs, steps)."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((runs, steps, batch, len(H))) * H**0.5
    y = X @ COEF + NOISE * rng.standard_normal(X.shape[:-1])

    def step(carry, rows):
        w, state = carry
        gradient = jax.grad(lambda w: ((rows[0] @ w - rows[1]) ** 2).mean() + LAM * w @ w)(w)
        updates, state = transformation.update(gradient, state, w)
        return (w + updates, state), w + updates

    def run(*rows):
        start = jnp.zeros(len(H))
        return jax.lax.scan(step, (start, transformation.init(start)), rows)[1]

    with jax.enable_x64(True):
        w = np.array(jax.jit(jax.vmap(run))(X, y))
    if average:
        tail = w[:, average - 1 :]
        tail[:] = tail.cumsum(axis=1) / np.arange(1, tail.shape[1] + 1)[:, None]
    return (w - COEF) ** 2 @ H + NOISE**2


def share_within_three_errors(expected, risks):
    errors = risks.std(axis=0, ddof=1) / len(risks) ** 0.5
    return np.mean(abs(risks.mean(axis=0) - expected) <= 3 * errors)


NESTEROV = optax.sgd(optax.cosine_decay_schedule(0.03, 200), 0.8, nesterov=True)
LINEAR = {
    "nesterov with a schedule": ("nesterov:momentum=0.8", 0.03, {"schedule": "cosine"}, NESTEROV),
    "averaged": ("momentum:momentum=0.5", 0.06, {"average": 30}, optax.sgd(0.06, 0.5)),
    "a momentum that depends on t": (growing_momentum, 0.004, {}, growing_momentum(0.004)),
}


@pytest.mark.parametrize("case", LINEAR)
@pytest.mark.slow
def test_a_forecast_is_the_mean_of_2000_plain_runs(case):
    optimizer, rate, options, plain = LINEAR[case]
    found = forecast(
        POPULATION, LAM, optimizer, steps=200, batch_size=4, learning_rate=rate, **options
    )
    risks = plain_risks(plain, 200, 4, options.get("average", 0))
    assert share_within_three_errors(found.test_error[1:], risks) >= 0.98
    assert found.variance[-1] > 6 * risks[:, -1].std() / 2000**0.5  # so the noise is tested too


@pytest.mark.slow
def test_real_runs_follow_the_forecast_and_adam_follows_plain_optax():
    options = {"steps": 60, "batch_size": 4, "learning_rate": 0.05, "seeds": range(300)}
    result = compare(POPULATION, lam=LAM, optimizers=["sgd", "adam"], **options)
    sgd, adam = (
        np.array([each.history.test_error[1:] for each in run.replicas])
        for run in result.runs.values()
    )
    assert share_within_three_errors(result.forecast("sgd").test_error[1:], sgd) >= 0.95
    assert share_within_three_errors(plain_risks(optax.adam(0.05), 60, 4).mean(axis=0), adam) >= 0.9
    past = result.runs["adam"].history
    assert past.test_error == pytest.approx(POPULATION.risk(past.coef), rel=1e-12)
    means = result.ranking("test_error")["mean"].to_dict()
    assert means == pytest.approx({"sgd": sgd[:, -1].mean(), "adam": adam[:, -1].mean()})
    with pytest.raises(ValueError, match="not linear"):
        result.forecast("adam")


def test_the_exact_gradient_leads_to_the_closed_form():
    result = compare(POPULATION, LAM, optimizers="momentum", tol=1e-10)
    best = H * COEF / (H + LAM)
    run = result.runs["momentum"]
    assert result.exact.coef == pytest.approx(best, rel=1e-14) and result.exact.rank == 4
    assert run.status == "converged" and run.test_error == pytest.approx(POPULATION.risk(best))
    assert result.forecast().loss_gap[:20] == pytest.approx(run.history.loss_gap[:20], rel=1e-9)
    unpenalised = compare(POPULATION, optimizers="momentum").runs["momentum"]
    assert unpenalised.status == "converged"
    assert unpenalised.coef == pytest.approx(np.where(H > 0, COEF, 0), rel=1e-5)


@pytest.mark.slow
def test_a_radius():
    result = compare(POPULATION, radius=np.linalg.norm(H * COEF / (H + LAM)), optimizers="sgd")
    assert result.exact.lam == pytest.approx(LAM) and result.runs["sgd"].status == "converged"


def growth(rate, beta, batch):
    """The spectral radius of the map on all the second moments of (w, momentum), built whole."""
    p = len(H)
    eye = np.eye(p)
    hessian = 2 * np.diag(H + LAM)
    F = np.block([[eye - rate * hessian, -rate * beta * eye], [hessian, beta * eye]])
    gain = np.vstack([-rate * eye, eye])
    columns = []
    for S in np.eye(4 * p * p).reshape(-1, 2 * p, 2 * p):
        noise = 4 / batch * (np.outer(H, H) * S[:p, :p] + np.diag(H) * (H @ S.diagonal()[:p]))
        columns.append((F @ S @ F.T + gain @ noise @ gain.T).ravel())
    return abs(np.linalg.eigvals(columns)).max()


@pytest.mark.parametrize(("beta", "batch"), [(0.0, 1), (0.8, 5), (0.8, None)])
def test_the_stability_limit_is_where_the_second_moment_starts_to_grow(beta, batch):
    given = POPULATION, LAM, f"momentum:momentum={beta}"
    options = {"batch_size": batch, "steps": 4}
    limit = forecast(*given, learning_rate=0.01, **options).stability_limit
    assert growth(limit, beta, batch or np.inf) == pytest.approx(1, abs=1e-5)
    assert forecast(*given, learning_rate=0.999 * limit, **options).stable
    with pytest.warns(ConvergenceWarning, match=f"unstable.*below {limit:.4g}") as caught:
        assert not forecast(*given, learning_rate=1.001 * limit, **options).stable
    assert caught[0].filename == __file__


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")
def test_a_sweep_has_the_runs_of_compare_and_the_limit():
    options = {"steps": 50, "schedule": "wsd", "batch_size": 2}
    grid = sweep(POPULATION, "sgd", lams=[LAM], learning_rates=[0.1, 9], seeds=[0, 1], **options)
    alone = compare(POPULATION, LAM, optimizers="sgd", learning_rate=0.1, random_state=1, **options)
    assert grid.test_error[0, 0, 1] == pytest.approx(alone.runs["sgd"].test_error, rel=1e-10)
    assert grid.status[0, 1].tolist() == ["diverged"] * 2 and grid.best["learning_rate"] == 0.1
    limit = pickle.loads(pickle.dumps(grid)).stability_limit[0]
    assert growth(limit, 0, 2) == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("decay", [0.0, 1.2])
def test_a_linear_optimizer_is_tuned_on_its_forecast(decay):
    population = Population.power_law(3000, decay, coef_decay=0.6, noise=NOISE)
    options = {"steps": 400, "batch_size": 1}
    found = forecast(population, **options)
    truth = {"h": population.eigenvalues, "coef": population.coef, "start": 0, "lam": 0}
    shape = 1 - np.arange(400) / 400
    rates = np.geomspace(0.05, 2, 25) / population.eigenvalues.sum()
    best = min(by_hand(rate * shape, 1, **truth)[1][-1] for rate in rates)
    assert found.loss_gap[-1] < 1.02 * best and found.options["schedule"] == "linear"
    run = compare(population, optimizers="sgd", **options).runs["sgd"]
    assert run.options == found.options and not run.tuning_edges


@pytest.mark.slow
def test_a_large_run_sees_the_true_shape_and_every_coordinate():
    population = Population.power_law(3000, coef_decay=0.6, noise=NOISE)
    options = {"steps": 1000, "batch_size": 2}

    def by_size(t, gradient):
        return -gradient * jnp.minimum(0.02, 0.002 * gradient.size / (t + 1))

    def rule(function):
        return optax.GradientTransformation(
            lambda _: jnp.zeros(()), lambda gradient, t, _=None: (function(t, gradient), t + 1)
        )

    found = forecast(population, optimizer=rule(by_size), **options)
    truth = {"h": population.eigenvalues, "coef": population.coef, "start": 0, "lam": 0}
    risk, _ = by_hand(np.minimum(0.02, 6 / np.arange(1, 1001)), 2, **truth)
    assert found.test_error == pytest.approx(risk, rel=1e-10)
    for late in (
        lambda t, g: -0.01 * g.at[1234].set(0),
        lambda t, g: jnp.where(t < 900, -0.01 * g, jnp.sign(g)),
    ):
        with pytest.raises(ValueError, match="not linear"):
            forecast(population, optimizer=rule(late), **options)


@pytest.mark.slow
def test_the_pure_form_has_the_same_values_and_true_derivatives(x64):
    def risks(rate, beta, lam, h, coef, noise, function=descent.forecast):
        options = {"steps": 30, "batch_size": 2, "average": 9, "schedule": "cosine"}
        given = Population(h, coef, noise), lam, lambda rate: optax.sgd(rate, beta)
        found = function(*given, learning_rate=rate, coef_init=START, **options)
        return (found.test_error + found.loss_gap).sum()

    point = [np.array(each) for each in (0.05, 0.6, LAM, H, COEF, NOISE)]
    total = jax.jit(jax.value_and_grad(risks, range(6)))
    value, slopes = total(*point)
    assert value == pytest.approx(risks(*point, forecast), rel=1e-12)
    for i, slope in enumerate(slopes):
        move = 1e-8 * np.random.default_rng(i).uniform(0.5, 1, np.shape(slope))  # h may not fall
        moved = total(*point[:i], point[i] + move, *point[i + 1 :])[0]
        assert float((slope * move).sum()) == pytest.approx(float(moved - value), rel=1e-4, abs=0)
    assert np.isnan(total(*point[:3], -H, *point[4:])[0])


@pytest.mark.slow
def test_the_pure_form_keeps_float32_and_tunes_alike(x64):
    options = {"steps": 100, "batch_size": 2}
    found = descent.forecast(Population(np.float32(H), np.float32(COEF), NOISE), **options)
    assert found.loss_gap.dtype == found.test_error.dtype == found.coef.dtype == np.float32
    assert np.array(found.loss_gap) == pytest.approx(forecast(POPULATION, **options).loss_gap, 1e-4)


def test_a_long_curve_is_drawn_with_few_points_and_keeps_its_extremes():
    values = np.r_[2, np.sin(np.arange(10**6)) + 2]
    values[765_432] = 9
    step, drawn = thinned(values)
    assert len(step) < 4000 and np.array_equal(drawn, values[step]) and drawn.max() == 9
    assert step[:3].tolist() == [0, 1, 2] and step[-1] == 10**6


@pytest.mark.parametrize("study", [forecast, compare, descent.forecast])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [1.0, 2.0]}, "give no y"),
        ({"sample_weight": np.ones(5)}, "no rows to weigh"),
        ({"test": (np.ones((2, 5)), np.ones(2))}, "exact risk"),
        ({"sampling": "shuffle"}, "no rows to shuffle"),
        ({"fit_intercept": True}, "takes no fit_intercept"),
        ({"degree": 2}, "takes no degree"),
        ({"penalty_matrix": np.eye(5)}, "takes no penalty_matrix"),
        ({"lam": -1}, "lam must be"),
    ],
)
def test_what_needs_rows_is_refused(study, options, message):
    with pytest.raises(ValueError, match=message):
        study(POPULATION, **options)


def test_what_is_too_large_is_refused():
    with pytest.raises(TooLargeError, match="1,000,000,000 steps on a population of 5 inputs"):
        forecast(POPULATION, steps=10**9, batch_size=1)
    with pytest.raises(TooLargeError, match="smaller batches"):
        compare(Population.power_law(10**4), optimizers="adam", batch_size=10**9, learning_rate=1)


def test_a_ranking_with_adam_plots_the_forecasts_that_exist_on_log_axes():
    population = Population.power_law(20, noise=0.5)
    options = {"steps": 300, "batch_size": 4, "learning_rate": 0.05, "seeds": range(3)}
    result = compare(population, optimizers=["sgd", "adam"], **options)
    (axis,) = result.plot(show="test_error", forecast=True).axes
    assert [line.get_label() for line in axis.lines] == ["sgd", "sgd: forecast mean", "adam"]
    assert axis.get_xscale() == "symlog"
    assert result.runs["sgd"].advice.cause == "too few steps"
    assert "too few steps" not in str(result)
    with pytest.raises(ValueError, match="no forecast for the optimizer 'adam'"):
        result.plot(forecast="adam")
    with pytest.raises(ValueError, match="no forecast for the optimizer 'adam'"):
        compare(population, optimizers="adam", **options).plot(forecast=True)
    with pytest.raises(ValueError, match="Give 'sgd' by keyword"):
        forecast(population, "sgd")


def test_a_sweep_takes_its_optimizer_after_the_population():
    grid = sweep(Population([1.0], [3.0]), "sgd", learning_rates=[0.1], steps=5)
    assert grid.test_error.item() == pytest.approx(9 * 0.8**10)
