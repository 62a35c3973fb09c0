"""One lam for each of three groups of features, against himalaya's banded ridge.

himalaya tries 100 random weightings of the groups, each with 5 folds and 15 alphas: by features on
tall data, and by kernels on wide data. Each contender runs in a fresh process, so that its first
call pays for its own compilation. The error is on 10,000 rows that no contender has seen.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from peers import timed

SHAPES = {"tall": (2000, 150), "wide": (600, 1000)}  # rows, and features in each group
SIGNAL = (1.0, 0.2, 0.0)  # the variance of y that each group explains; the noise's is 1
HELD_OUT, FACTORS = 10_000, 10


def make_data(rows, size, seed):
    """Each group has a decaying spectrum and its own unit, and all share a few factors."""
    rng, n = np.random.default_rng(seed), rows + HELD_OUT
    shared, groups, y = rng.normal(size=(n, FACTORS)), [], rng.normal(size=n)
    for signal, unit in zip(SIGNAL, (1, 3, 0.5)):
        X = rng.normal(size=(n, size)) + shared @ rng.normal(size=(FACTORS, size)) / FACTORS**0.5
        X *= unit / np.arange(1, size + 1) ** 0.3
        part = X @ rng.normal(size=size)
        y += signal**0.5 * part / part.std()
        groups.append(X)
    return np.hstack(groups), y


def ours(cv):
    def prepare(rows, size):
        from jaxridge import RidgeCV

        groups = {f"group {k}": range(k * size, (k + 1) * size) for k in range(len(SIGNAL))}
        return RidgeCV(cv=cv, penalty_groups=groups)

    return prepare


def himalaya(rows, size):
    from himalaya.kernel_ridge import ColumnKernelizer, Kernelizer, MultipleKernelRidgeCV
    from himalaya.ridge import GroupRidgeCV
    from sklearn.pipeline import make_pipeline

    search = {"alphas": np.geomspace(1e-2, 1e5, 15), "n_iter": 100, "progress_bar": False}
    options = {"solver_params": search, "fit_intercept": True, "random_state": 0}
    if rows > len(SIGNAL) * size:
        return GroupRidgeCV(np.repeat(range(len(SIGNAL)), size), **options)
    parts = [(str(k), Kernelizer(), slice(k * size, (k + 1) * size)) for k in range(len(SIGNAL))]
    return make_pipeline(ColumnKernelizer(parts), MultipleKernelRidgeCV("precomputed", **options))


def one_lam(rows, size):
    from jaxridge import RidgeCV

    return RidgeCV()


PEER = "himalaya"
CONTENDERS = {
    PEER: himalaya,
    "jaxridge, leave-one-out": ours("loo"),
    "jaxridge, REML": ours("reml"),
    "jaxridge, one lam": one_lam,
}


def measure(name, rows, size, seeds):
    """For each seed, the time and the held-out error."""
    model, found = CONTENDERS[name](rows, size), []
    for seed in range(seeds):
        X, y = make_data(rows, size, seed)
        seconds, _ = timed(lambda: model.fit(X[:rows], y[:rows]))  # noqa: B023
        found.append((seconds, np.mean((np.ravel(model.predict(X[rows:])) - y[rows:]) ** 2)))
    return np.transpose(found)


def alone(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument(
        "--seeds", type=int, default=2, help="data sets; all but the first are warm"
    )
    options = parser.parse_args()
    print("| data | contender | first, s | warm, s | × himalaya, first | warm | held-out MSE |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for rows, size in map(SHAPES.get, options.shapes):
        label = f"{rows:,}×{len(SIGNAL) * size:,}"
        for name in CONTENDERS:
            seconds, errors = alone(name, rows, size, max(options.seeds, 2))
            times = np.array([seconds[0], np.median(seconds[1:])])
            if name == PEER:
                theirs = times
            cells = [f"{t:.2f}" for t in times] + [f"{r:.1f}" for r in theirs / times]
            print(f"| {label} | {name} | {' | '.join(cells)} | {errors.mean():.4f} |", flush=True)
            label = ""
