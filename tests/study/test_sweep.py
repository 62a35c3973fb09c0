import itertools
import threading
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from oracles import table, with_spectrum

from jaxridge import GridEdgeWarning, compare, sweep
from jaxridge.descent import lockstep
from jaxridge.support import progress

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")

slow = pytest.mark.slow
LAMS, RATES = [1.0, 0.0, 0.1], [0.01, 0.3, 1e3]


@pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        ("sgd", {}),
        pytest.param("adam", {"precondition": "none"}, marks=slow),
        pytest.param("momentum", {"precondition": "whiten", "standardize": True}, marks=slow),
        pytest.param("sgd", {"batch_size": 7}, marks=slow),
    ],
)
def test_a_cell_equals_the_same_run_made_alone(optimizer, options):
    X, y = table()
    options = options | {"steps": 150}
    grid = sweep(X, y, optimizer, lams=LAMS, learning_rates=RATES, seeds=[3, 4], **options)
    for i, j, k in np.ndindex(3, 3, 2):
        cell = {"learning_rate": RATES[j], "random_state": 3 + k, **options}
        alone = compare(X, y, LAMS[i], optimizers=optimizer, **cell).runs[optimizer]
        assert (grid.status[i, j, k], grid.steps[i, j, k]) == (alone.status, alone.steps)
        assert_allclose(grid.coefs[i, j, k], alone.coef, rtol=1e-7)
        assert grid.coef_error[i, j, k] == pytest.approx(alone.coef_error, rel=1e-5)
    assert optimizer == "adam" or (grid.status[:, -1] == "diverged").all()


@pytest.mark.parametrize(("held", "paired"), [(500, 2**18), (1000, 0), (2**23, 0)])
def test_chunks_change_nothing(monkeypatch, held, paired):
    whole = sweep(*table(), "sgd", lams=LAMS, learning_rates=RATES)
    monkeypatch.setattr(lockstep, "BLOCK_FLOATS", held)
    monkeypatch.setattr(lockstep, "PAIRED_FLOATS", paired)
    chunked = sweep(*table(), "sgd", lams=LAMS, learning_rates=RATES)
    assert_allclose(chunked.coefs, whole.coefs, rtol=1e-9)
    assert len(whole.to_frame()) == 9 and "diverged" in repr(whole)


def test_an_interrupt_stops_both_chunks(monkeypatch):
    def interrupt(task, *_):
        if task.startswith("Training"):
            raise KeyboardInterrupt

    monkeypatch.setattr(lockstep, "PAIRED_FLOATS", 0)
    threads, token = threading.active_count(), progress.listener.set(interrupt)
    with pytest.raises(KeyboardInterrupt):
        sweep(*table(), "sgd", lams=LAMS, learning_rates=[0.01], steps=2 * 10**9, tol=0)
    progress.listener.reset(token)
    assert threading.active_count() <= threads


def test_the_stability_limit_parts_the_cells_that_diverge_from_the_rest():
    X, y = with_spectrum([1, 4, 10])
    lams, rates = np.array([0.0, 2.0, 20.0]), np.geomspace(0.011, 0.5, 12)
    options = {"precondition": "none", "fit_intercept": False}
    grid = sweep(X, y, "sgd", lams=lams, learning_rates=rates, **options)
    assert_allclose(grid.stability_limit, 2 / (10 + 2 * lams))
    assert ((grid.status == "diverged") == (rates > grid.stability_limit[:, None])).all()


@slow
def test_new_values_compile_nothing(compilations):
    sweep(*table(), "adam", lams=LAMS, learning_rates=RATES)
    compilations.clear()
    sweep(*table(77, seed=1), "adam", lams=[5, 6, 7], learning_rates=[1, 2, 3], steps=99)
    assert not compilations


@slow
def test_each_cell_over_b1_and_the_batch_size_equals_its_lone_run(compilations):
    (X, y), test = table(), table(25, seed=3)
    over, options = {"b1": [0.5, 0.9], "batch_size": [7, 40, None]}, {"steps": 90, "test": test}
    request = {"lams": [0.1, 1], "learning_rates": [0.01, 0.1], "seeds": [3, 4]} | options
    grid = sweep(X, y, "adam", over=over, **request)
    assert grid.coefs.shape == (2, 2, 2, 3, 2, 5)
    for at in np.ndindex(grid.status.shape):
        lam, rate, b1, size, seed = (axis[i] for axis, i in zip(grid.history._axes.values(), at))
        cell = {"learning_rate": rate, "batch_size": size, "random_state": seed, **options}
        (alone,) = compare(X, y, lam, optimizers=f"adam:b1={b1}", **cell).runs.values()
        assert_allclose(grid.coefs[at], alone.coef, rtol=1e-10)
        curve = np.interp(grid.history.step, alone.history.step, alone.history.test_error)
        assert_allclose(grid.history.test_error[at], curve, rtol=1e-10)
    compilations.clear()
    sweep(X, y, "adam", over=over | {"b1": [0.6, 0.7]}, **request)
    compare(X, y, 0.1, optimizers="adam:b1=0.123", **cell)
    assert not compilations


@slow
def test_an_argument_that_sets_a_branch_can_be_swept():
    def warmed(rate, warmup=1):
        return optax.sgd(optax.linear_schedule(0.0, rate, warmup))

    grid = sweep(
        *table(), warmed, lams=[1], learning_rates=[0.1], over={"warmup": [2, 9]}, steps=12
    )
    for coef, warmup in zip(grid.coefs[0, 0], [2, 9]):
        (alone,) = compare(*table(), 1, optimizers=warmed(0.1, warmup), steps=12).runs.values()
        assert_allclose(coef, alone.coef, rtol=1e-6)


@slow
@pytest.mark.parametrize(("name", "limit"), [("momentum", 3.8 / 10), ("nesterov", 3.8 / 28)])
def test_the_stability_limit_with_momentum(name, limit):
    options = {"precondition": "none", "fit_intercept": False, "lams": [0]}
    rates = [0.98 * limit, 1.02 * limit]
    grid = sweep(*with_spectrum([1, 4, 10]), name, learning_rates=rates, **options)
    assert_allclose(grid.stability_limit, limit)
    assert (grid.status == "diverged").tolist() == [[False, True]]


@pytest.mark.parametrize("width", [3, 4.5, 9])
def test_tick_labels_do_not_collide_in_a_narrow_panel(width):
    rates = np.geomspace(1.234e-4, 0.3, 9)
    grid = sweep(*table(), "sgd", lams=[1], learning_rates=rates)
    figure, ax = plt.subplots(figsize=(width, 4), layout="constrained")
    grid.plot(ax=ax)
    figure.draw_without_rendering()
    labels = ax.get_xticklabels()
    boxes = [label.get_window_extent() for label in labels]
    assert len(boxes) > 1 and all(a.x1 < b.x0 for a, b in itertools.pairwise(boxes))
    assert [label.get_text() for label in labels] == [f"{rates[i]:.4g}" for i in ax.get_xticks()]


def test_one_unlucky_seed_does_not_decide_the_best_cell():
    grid = sweep(*table(), "sgd", lams=[1], learning_rates=[0.1, 0.2, 0.3], seeds=range(3), steps=9)
    errors = np.array([[[0.3, 0.3, 0.3], [0.1, 0.2, 9.0], [0.01, 0.4, 0.4]]])
    assert replace(grid, coef_error=errors).best["learning_rate"] == 0.2


def test_the_best_cell_and_the_edge_of_the_grid():
    (X, y), test = table(), table(25, seed=3)
    with pytest.warns(GridEdgeWarning, match="learning_rate=0.03"):
        sweep(X, y, "sgd", lams=LAMS, learning_rates=[0.01, 0.02, 0.03], steps=50)
    grid = sweep(X, y, "sgd", lams=LAMS, learning_rates=[0.1, 0.3, 1e3], test=test)
    predictions = grid.coefs[:, :2] @ test[0].T + grid.intercepts[:, :2, None]
    errors = ((predictions - test[1]) ** 2).mean(axis=-1)
    assert_allclose(grid.test_error[:, :2], errors, rtol=1e-10)
    assert grid.best["lam"] == LAMS[errors.min(axis=1).argmin()]
    converged = sweep(X, y, "sgd", lams=[1.0], learning_rates=[0.1, 0.3, 0.2] * 3)
    assert (converged.status == "converged").all() and converged.best["learning_rate"] == 0.3
    assert grid.plot("lam", "learning_rate").axes[0].get_xlabel() == "lam"


@slow
def test_over_in_the_shell(cli):
    np.savetxt("t.csv", np.column_stack(table()), delimiter=",", header="a,b,c,d,e,y", comments="")
    flags = ["t.csv", "--target", "y", "--lams", 1, "--learning-rates", 0.1, "--steps", 9]
    found = cli("sweep", *flags, "--over", "momentum=0,0.5", "--json", "--out", "out").json
    request = {"lams": [1], "learning_rates": [0.1], "over": {"momentum": [0, 0.5]}, "steps": 9}
    assert_allclose(found["coefs"], sweep(*table(), "sgd", **request).coefs)
    assert found["best"] == {"lam": 1, "learning_rate": 0.1, "momentum": 0.5}
    assert "b1=0.8,0.9" in cli("sweep", *flags, "--over", "b1", code=2).err
    assert "momentum" in cli("sweep", *flags, "--over", "momentun=0.5", code=2).err
