import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import table, with_spectrum

from jaxridge import compare, sweep
from jaxridge.descent import driver
from jaxridge.support import progress

LAMS, RATES = [1.0, 0.0, 0.1], [0.01, 0.3, 1e3]


@pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        ("sgd", {}),
        ("adam", {"precondition": "none"}),
        ("momentum", {"precondition": "whiten", "standardize": True}),
        ("sgd", {"batch_size": 7}),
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
    monkeypatch.setattr(driver, "CHUNK_FLOATS", held)
    monkeypatch.setattr(driver, "PAIRED_FLOATS", paired)
    chunked = sweep(*table(), "sgd", lams=LAMS, learning_rates=RATES)
    assert_allclose(chunked.coefs, whole.coefs, rtol=1e-9)
    assert len(whole.to_frame()) == 9 and "diverged" in repr(whole)


def test_an_interrupt_stops_both_chunks(monkeypatch):
    def interrupt(task, *_):
        if task.startswith("Training"):
            raise KeyboardInterrupt

    monkeypatch.setattr(driver, "PAIRED_FLOATS", 0)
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


def test_new_values_compile_nothing(compilations):
    sweep(*table(), "adam", lams=LAMS, learning_rates=RATES)
    compilations.clear()
    sweep(*table(77, seed=1), "adam", lams=[5, 6, 7], learning_rates=[1, 2, 3], steps=99)
    assert not compilations
