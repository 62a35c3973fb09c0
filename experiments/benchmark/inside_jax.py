"""The pure functions against the few lines that people write by hand, under jit in float32.

Each first call runs in a fresh process, so that it pays for its own tracing and compilation. The
warm calls alternate in one process. We return the status as well, so checking the answer is timed.
The answers must agree, or the benchmark fails.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve

from jaxridge import exact

LAM = 0.1
LAMS = np.geomspace(1e-3, 1e2, 20, dtype=np.float32)
TOLERANCE = 1e-3


def by_hand(X, y):
    x_mean = X.mean(axis=0)
    y_mean = y.mean(axis=0)
    A = X - x_mean
    n, p = A.shape
    if n > p:
        w = cho_solve(cho_factor(A.T @ A + n * LAM * jnp.eye(p)), A.T @ (y - y_mean))
    else:
        w = A.T @ cho_solve(cho_factor(A @ A.T + n * LAM * jnp.eye(n)), y - y_mean)
    return w.T, y_mean - x_mean @ w


def fit(method, X, y):
    if method == "hand":
        return *by_hand(X, y), True
    found = exact.solve(X, y, LAM, method=method)
    return found.coef, found.intercept, found.status == "converged"


def small_fits(method, X, y):
    return jax.vmap(partial(fit, method))(X, y)


def few_shot(method, X, y):
    """The gradient of the queries' error in the features, of which the first 25 rows are fitted."""

    def error(support, query, y):
        coef, intercept, converged = fit(method, support, y[:25])
        return ((query @ coef.T + intercept - y[25:]) ** 2).mean(), converged

    def mean_error(support, query):
        errors, converged = jax.vmap(error)(support, query, y)
        return errors.mean(), converged

    (support, query), converged = jax.grad(mean_error, (0, 1), has_aux=True)(*X)
    return support, query, converged


def streamed(method, X, y):
    _, rows, p = X.shape
    k = y.shape[-1]
    if method != "hand":
        empty = exact.Statistics.empty(p, k, method="qr" if method == "auto" else method)
        statistics, _ = jax.lax.scan(lambda s, batch: (s.update(*batch), None), empty, (X, y))
        found = statistics.solve(LAM)
        return found.coef, found.intercept, found.status == "converged"

    def add(sums, batch):
        X, y = batch
        return jax.tree.map(jnp.add, sums, (X.T @ X, X.T @ y, X.sum(axis=0), y.sum(axis=0))), None

    zeros = jnp.zeros((p, p)), jnp.zeros((p, k)), jnp.zeros(p), jnp.zeros(k)
    G, g, x_mean, y_mean = (s / (len(X) * rows) for s in jax.lax.scan(add, zeros, (X, y))[0])
    H = G - jnp.outer(x_mean, x_mean) + LAM * jnp.eye(p)
    w = cho_solve(cho_factor(H), g - jnp.outer(x_mean, y_mean))
    return w.T, y_mean - x_mean @ w, True


def many_lams(method, X, y):
    if method != "hand":
        found = exact.path(X, y, LAMS, method=method)
        return found.coefs, found.intercepts, found.status == "converged"
    x_mean = X.mean(axis=0)
    A = X - x_mean
    values, V = jnp.linalg.eigh(A.T @ A / len(A))
    coefs = (V.T @ (A.T @ (y - y.mean())) / len(A) / (values + LAMS[:, None])) @ V.T
    return coefs, y.mean() - coefs @ x_mean, True


def activations(shape, targets=()):
    """Rectified Gaussians with a common factor, so with a mean and with correlations."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape, np.float32)
    X = np.maximum(X + 0.3 * rng.standard_normal((*shape[:-1], 1), np.float32), 0)
    y = X @ rng.standard_normal((shape[-1], *targets), np.float32) / np.float32(shape[-1] ** 0.5)
    return X, y + rng.standard_normal(y.shape, np.float32)


def episodes():
    X, y = activations((16, 100, 1600), (5,))
    return (X[:, :25], X[:, 25:]), y


WORKLOADS = {
    "small": ("10,000 fits of 50×8", small_fits, partial(activations, (10_000, 50, 8))),
    "few-shot": ("the gradient through 16 tasks of 25×1,600, 5 targets", few_shot, episodes),
    "probe": ("10,000×768, 100 targets", fit, partial(activations, (10_000, 768), (100,))),
    "streamed": (
        "the same, in batches of 500",
        streamed,
        partial(activations, (20, 500, 768), (100,)),
    ),
    "path": ("20 lams on 5,000×384", many_lams, partial(activations, (5000, 384))),
}
METHODS = ["hand", "gram", "auto"]


def timed(function, data):
    started = time.perf_counter()
    answer = jax.block_until_ready(function(*data))
    return time.perf_counter() - started, answer


def prepared(name, scale):
    _, work, make = WORKLOADS[name]
    data = jax.tree.map(lambda part: part[: max(int(len(part) * scale), 1)], make())
    return work, jax.block_until_ready(jax.device_put(data))


def first_call(name, scale, method):
    work, data = prepared(name, scale)
    return timed(jax.jit(partial(work, method)), data)[0]


def warm_calls(name, scale, methods, patience):
    """Each method's median time, and its answer."""
    work, data = prepared(name, scale)
    functions = [jax.jit(partial(work, method)) for method in methods]
    answers = [jax.device_get(function(*data)) for function in functions]
    rounds = []
    while len(rounds) < 5 or np.sum(rounds) < patience:
        rounds.append([timed(function, data)[0] for function in functions])
    return np.median(rounds, axis=0), answers


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def report(name, scale, methods, patience):
    """Print a workload's rows, and return whether all its answers agree."""
    first = [alone(first_call, name, scale, method) for method in methods]
    warm, answers = alone(warm_calls, name, scale, methods, patience)
    right = answers[0][0]
    print(f"| {WORKLOADS[name][0]} | by hand | {first[0]:.2f} | {1e3 * warm[0]:.1f} | | | |")
    agree = True
    for i in range(1, len(methods)):
        found, _, converged = answers[i]
        apart = np.linalg.norm(found - right) / np.linalg.norm(right)
        sound = bool(apart <= TOLERANCE and np.all(converged))
        agree &= sound
        print(
            f"| | {'the default' if methods[i] == 'auto' else methods[i]} | {first[i]:.2f} "
            f"| {1e3 * warm[i]:.1f} | {first[0] / first[i]:.2f} | {warm[0] / warm[i]:.2f} "
            f"| {apart:.0e}{'' if sound else ' DISAGREES'} |",
            flush=True,
        )
    return agree


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--methods", nargs="+", choices=METHODS[1:], default=METHODS[1:])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the first axis")
    parser.add_argument("--patience", type=float, default=2.0, help="seconds of warm calls")
    options = parser.parse_args()
    print("| work | contender | first, s | warm, ms | speed, first | speed, warm | differs by |")
    print("|---|---|--:|--:|--:|--:|--:|")
    settings = options.scale, ["hand", *options.methods], options.patience
    sys.exit(not all([report(name, *settings) for name in options.only]))  # noqa: C419
