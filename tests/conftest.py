import contextlib
import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import jax
import matplotlib.pyplot as plt
import pandas as pd
import pytest
from hypothesis import settings
from sklearn.datasets import load_diabetes

from jaxridge.cli.app import run
from jaxridge.exact import solvers

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"

# Workers inherit this. Without it, one worker's idle BLAS threads spin on the other's core.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
jax.config.update("jax_num_cpu_devices", 2)  # the second stands in for an accelerator
plt.switch_backend("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest tests go first, or one worker would wait for them at the end."""
    longest = ("and_so_does", "many_more_designs", "planted_faults")
    items.sort(key=lambda item: not any(name in item.name for name in longest))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data, ../shared/data, are not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def prostate_table(shared):
    return pd.read_csv(shared / "published/prostate.data", sep="\t", index_col=0)


@pytest.fixture(scope="session")
def prostate(prostate_table):
    return prostate_table.iloc[:, :8].to_numpy(float), prostate_table["lpsa"].to_numpy()


@pytest.fixture(scope="session")
def gasoline(shared):
    table = pd.read_csv(shared / "published/gasoline.csv")
    return table.iloc[:, 1:].to_numpy(), table["octane"].to_numpy()


@pytest.fixture(scope="session")
def diabetes():
    return load_diabetes(return_X_y=True, scaled=False)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(autouse=True)
def release_compiled_code():
    """Each XLA kernel maps memory, and a process crashes at Linux's limit of 65,530 maps."""
    started = time.monotonic()
    yield
    maps = Path("/proc/self/maps")
    if time.monotonic() - started > 1 and maps.exists() and maps.read_text().count("\n") > 25_000:
        jax.clear_caches()


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the program in a scratch folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, code=0):
        found = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert found == code, err
        parsed = json.loads(out) if "--json" in arguments and code == 0 else None
        return SimpleNamespace(out=out, err=err, json=parsed)

    return call


@pytest.fixture
def absorbing(monkeypatch):
    """A context in which even a small table has its largest category absorbed, and must."""

    @contextlib.contextmanager
    def context():
        with monkeypatch.context() as patch:
            patch.setattr(solvers, "FEW_LEVELS", 0)
            patch.setattr(solvers, "FEW_FEATURES", 0)
            patch.delattr(solvers, "DirectRegression")
            patch.delattr(solvers, "KrylovRegression")
            yield

    return context
