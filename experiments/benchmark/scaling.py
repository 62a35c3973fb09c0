"""How time grows with the rows, the memory of a streamed path, and the cost of starting."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from workloads import make_data

JAXRIDGE = Path(sys.executable).with_name("jaxridge")


def growth(rows):
    from jaxridge import Ridge, RidgeCV

    models = {
        "one fit": Ridge(),
        "Adam": Ridge(optimizer="adam"),
        "leave-one-out": RidgeCV(),
        "5-fold": RidgeCV(cv=5),
    }
    sets = [make_data(n, 50, 1) for n in (rows, 10 * rows)]
    for name, model in models.items():
        small, large = (
            np.median(timeit.repeat(lambda m=model, d=data: m.fit(*d), number=1, repeat=8)[1:])
            for data in sets
        )
        print(f"{name}: {small:.3f} s, then {large:.3f} s: {large / small:.1f} times as long")


def compilations():
    import jax

    from jaxridge import Ridge, RidgeCV

    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    for name, model, rows in [
        ("the closed form and its path", RidgeCV(), 400),
        ("Adam", Ridge(0.1, optimizer="adam"), 400),
        ("Adam with other rows and lam", Ridge(0.2, optimizer="adam"), 500),
    ]:
        events.clear()
        seconds = timeit.timeit(lambda m=model, n=rows: m.fit(*make_data(n, 10, 1)), number=1)
        count = sum(event.endswith("backend_compile_duration") for event in events)
        print(f"{name}, {rows}×10: {count} compilations, {seconds:.3f} s")


def command(folder, *arguments):
    """Seconds and peak resident GB of one run of the program, with a cache of its own."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
    started = time.perf_counter()
    process = subprocess.Popen(
        [JAXRIDGE, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"jaxridge {arguments[0]} failed.")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9  # Linux counts in KiB


def streamed(folder, rows):
    # A child inherits its parent's peak, so this process must stay small.
    rng, names = np.random.default_rng(0), [*(f"x{i}" for i in range(50)), "y"]
    schema = pa.schema(dict.fromkeys(names, pa.float64()))
    with pq.ParquetWriter(folder / "rows.parquet", schema) as writer:
        for start in range(0, rows, 100_000):
            X = rng.random((50, min(100_000, rows - start))) + np.arange(50)[:, None]
            writer.write_table(pa.table([*X, X[0] - 2 * X[1] + rng.random(len(X[0]))], names))
    for cv in ("loo", "5"):
        seconds, peak = command(folder, "path", "rows.parquet", "--target", "y", "--cv", cv)
        print(f"path --cv {cv} on {rows:,}×50: {seconds:.0f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    scale = parser.parse_args().scale
    with tempfile.TemporaryDirectory() as name:
        first, *later = (command(Path(name), "demo")[0] for _ in range(4))
        print(f"demo: {first:.1f} s at first, then {np.median(later):.1f} s")
        streamed(Path(name), int(10_000_000 * scale))
    compilations()
    growth(int(200_000 * scale))
