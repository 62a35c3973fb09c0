"""Any split of the rows, over calls, chunks, devices or processes, gives the in-memory fit."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path

import duckdb
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import exact, relative, table

from jaxridge import AccuracyWarning, Ridge, RidgeCV, summarize
from jaxridge.files import source
from jaxridge.inputs import data as inputs

# A background job inherits an ignored SIGINT.
INTERRUPTIBLE = """
import runpy, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
runpy.run_module("jaxridge", run_name="__main__")
"""
SHARDED = [sys.executable, str(Path(__file__).parents[1] / "sharded.py")]


@given(st.sets(st.integers(1, 24)), st.sampled_from([2, 6]), st.sampled_from([0, 1e6]))
@pytest.mark.slow
def test_partial_fit_on_any_split(cuts, p, offset):
    (X, y), weight = table(25, p), np.arange(25) % 4 * 1.5
    X, model = X + offset, Ridge(0.1, standardize=True)
    for rows in np.split(np.arange(25), sorted(cuts)):
        with warnings.catch_warnings():
            if len(rows) and np.count_nonzero(weight[: rows[-1] + 1]) <= p:
                warnings.simplefilter("ignore", AccuracyWarning)  # few rows far from 0 prove little
            model.partial_fit(X[rows], y[rows], weight[rows])
    right = exact(X, y, 0.1, weight, standardize=True)
    assert_allclose(np.r_[model.coef_, model.intercept_], np.r_[right], rtol=1e-10)


@pytest.mark.parametrize("shape", [(9000, 8), (12, 9)])
def test_summaries_pickle_and_merge(shape):
    X, Y = table(*shape, targets=2)
    first, *rest = (pickle.dumps(summarize(X[i::3], Y[i::3], degree=2)) for i in range(3))
    merged = pickle.loads(first).merge(*map(pickle.loads, rest))
    whole = Ridge(0.1, degree=2).fit(X, Y)
    assert relative(Ridge(0.1, degree=2).fit_summary(merged).coef_, whole.coef_) < 1e-10
    with pytest.raises(ValueError, match="degree"):
        merged.merge(summarize(X, Y))


def test_polynomial_columns_are_expanded_block_by_block():
    X, y = np.random.default_rng(0).normal(size=(200_000, 8)), np.arange(200_000.0)
    tracemalloc.start()
    model = Ridge(0.1, degree=3).fit(X, y)
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * model.coef_.nbytes


@pytest.fixture
def parts(cli, monkeypatch):
    """Three files, each read in several chunks, at every pass."""
    X, y = table(15_000, 4)
    frame = pd.DataFrame(np.c_[X, y], columns=list("abcdy"))
    for i in range(3):
        part = frame[5000 * i : 5000 * (i + 1)].iloc[:, :: (-1) ** i]
        part.to_csv(f"{i}.csv", index=False)
        duckdb.from_df(part.copy()).to_parquet(f"{i}.parquet")
    monkeypatch.setattr(source, "CHUNK_CELLS", 5000)
    monkeypatch.setattr(inputs, "HELD_CELLS", 1)
    return X, y


@pytest.mark.parametrize(("glob", "cv"), [("*.csv", "loo"), ("*.parquet", 4)])
def test_streamed_files(cli, parts, glob, cv):
    found = cli("fit", glob, "--target", "y", "--degree", 2, "--cv", cv, "--json").json
    whole = RidgeCV(degree=2, cv=cv).fit(*parts)
    assert found["n_rows"] == 15_000
    assert found["cv_error"] == pytest.approx(whole.path_.cv_error.min(), rel=1e-10)
    assert relative(list(found["coef"].values()), whole.coef_) < 1e-10


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_stops_cleanly(parts, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    endless = "compare 0.csv --target y --optimizer sgd --tol 0 --steps 2000000000".split()  # noqa: SIM905
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTIBLE, *endless],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(scratch)},
    ) as process:
        next(line for line in process.stderr if line.startswith("Rows"))
        process.send_signal(signal.SIGINT)
        rest = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "Traceback" not in rest and not any(scratch.iterdir())


@pytest.mark.parametrize("n", [50, 30_000])
@pytest.mark.slow
def test_arrays_on_an_accelerator_are_reduced_there(n):
    """Where there is none, a second CPU device stands in."""
    (X, y), weight, model = table(n, 4), np.arange(n) % 3 * 1.0, RidgeCV(degree=2, cv=3)
    right = model.fit(X, y, weight).coef_
    with jax.enable_x64(True):
        placed = jax.device_put((X, y, weight), jax.devices()[-1])
    assert relative(model.fit(*placed).coef_, right) < 1e-10


@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.slow
def test_rows_sharded_over_four_devices(processes):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    workers = [
        subprocess.Popen([*SHARDED, *map(str, (i, processes, port))], stdout=subprocess.PIPE)
        for i in range(processes)
    ]
    try:
        for worker in workers:
            errors = worker.communicate(timeout=200)[0].splitlines()[-1].split()
            assert worker.returncode == 0 and max(map(float, errors)) < 1e-10
    finally:
        for worker in workers:
            worker.kill()
