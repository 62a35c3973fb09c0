"""jaxridge beside hand-written JAX and himalaya, on whatever device is there.

Each row makes its data, calls both contenders once to compile, and then times the best of a few
turns. The answers must agree. The sizes are those for a GPU, and on a CPU they are cut down.
"""

import argparse
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.linalg import cho_factor, cho_solve
from sklearn.datasets import load_diabetes

from jaxridge import Ridge, RidgeCV, compare, exact, sweep

LAM = 0.1
DEVICE = jax.devices()[0]
LARGE = DEVICE.platform != "cpu"


def activations(rows, columns, targets):
    """Like a network's: rectified, and with one direction that stands out."""
    if not LARGE:
        rows, columns, targets = rows // 10, columns // 8, -(-targets // 10)
    keys = jax.random.split(jax.random.key(0), 4)
    shapes = [(rows, columns), (rows, 1), (columns, targets), (rows, targets)]
    own, shared, w, noise = (jax.random.normal(*pair, jnp.float32) for pair in zip(keys, shapes))
    X = jnp.maximum(own + 0.3 * shared, 0)
    return X, X @ w / columns**0.5 + noise


def centred(*arrays):
    return [each.astype(float) - each.astype(float).mean(axis=0) for each in arrays]


@jax.jit
def by_hand(X, Y):
    """(targets, features), in the widest dtype that JAX has enabled."""
    with jax.default_matmul_precision("highest"):
        A, z = centred(X, Y)
        H = A.T @ A / len(A) + LAM * jnp.eye(A.shape[1])
        return cho_solve(cho_factor(H), A.T @ z / len(A)).T


def in_float64(function, *arguments):
    with jax.enable_x64(True):
        return np.asarray(function(*arguments))


def ridge(numpy=False):
    X, Y = activations(200_000, 2048, 100)
    X, Y = jax.device_get((X, Y)) if numpy else (X, Y)
    return lambda: in_float64(by_hand, X, Y), lambda: Ridge(LAM).fit(X, Y).coef_, 1e-9


def leave_one_out():
    X, Y = activations(200_000, 2048, 100)
    lams = np.geomspace(1e-3, 1e3, 100)

    @jax.jit
    def errors(X, Y):
        A, z = centred(X, Y)
        values, V = jnp.linalg.eigh(A.T @ A)
        U = A @ V
        gains = 1 / (values + (len(A) - 1) * lams[:, None])
        slack = 1 - 1 / len(A) - gains @ (U * U).T
        along = U.T @ z

        def error(at):
            gain, slack = at
            return jnp.mean(((z - U @ (gain[:, None] * along)) / slack[:, None]) ** 2)

        return jax.lax.map(error, (gains, slack))

    return lambda: in_float64(errors, X, Y), lambda: RidgeCV(lams).fit(X, Y).path_.cv_error, 1e-9


def folds():
    from himalaya import backend, ridge

    backend.set_backend("torch_cuda" if LARGE else "numpy")
    X, Y = jax.device_get(activations(4000 if LARGE else 20_000, 3000, 30_000))
    lams = np.geomspace(1e-3, 1e3, 20)
    # Its alpha is lam times the rows of a fold's training set. Both give each target's choice.
    theirs = ridge.RidgeCV(0.8 * len(X) * lams, fit_intercept=True, cv=5, force_cpu=not LARGE)

    fetch = backend.get_backend().to_numpy

    def peer():
        fetch(theirs.fit(X, Y).coef_)
        return np.searchsorted(lams, 0.99 * fetch(theirs.best_alphas_) / (0.8 * len(X)))

    def ours():
        return np.searchsorted(lams, RidgeCV(lams, cv=5, per_target=True).fit(X, Y).lam_)

    return peer, ours, 0.01


def solve(method):
    X, Y = activations(500_000, 2048, 100)
    right = in_float64(by_hand, X, Y)
    fit = jax.jit(lambda X, Y: exact.solve(X, Y, LAM, method=method).coef)
    return lambda: by_hand(X, Y), lambda: fit(X, Y), 1e-4, right


def statistics(method):
    rows = activations(101 * 4096 * (1 if LARGE else 10), 1024, 10)
    X, Y = (each.reshape(101, 4096, -1) for each in rows)
    p, k = X.shape[2], Y.shape[2]
    right = in_float64(by_hand, X.reshape(-1, p), Y.reshape(-1, k))

    @jax.jit
    def plain_sums(X, Y):
        def add(sums, batch):
            M = jnp.hstack([jnp.ones((len(batch[0]), 1)), *batch])
            return sums + jnp.matmul(M[:, : 1 + p].T, M, precision="highest"), None

        S = jax.lax.scan(add, jnp.zeros((1 + p, 1 + p + k)), (X, Y))[0]
        S = S[1:, 1:] / S[0, 0] - jnp.outer(S[1:, 0], S[0, 1:]) / S[0, 0] ** 2
        return cho_solve(cho_factor(S[:, :p] + LAM * jnp.eye(p)), S[:, p:]).T

    @jax.jit
    def streamed(X, Y):
        empty = exact.Statistics.empty(p, k, method=method)
        return (
            jax.lax.scan(lambda s, batch: (s.update(*batch), None), empty, (X, Y))[0]
            .solve(LAM)
            .coef
        )

    return lambda: plain_sums(X, Y), lambda: streamed(X, Y), 1e-4, right


def adam_sweep():
    X, Y = activations(200_000, 1024, 1)
    rates, seeds, steps, size = np.geomspace(1e-5, 1e-2, 65), 4, 2000, 256
    with jax.enable_x64(True):
        X, y = X.astype(float), Y[:, 0].astype(float)

    def run(X, y, rate, seed):
        def step(carry, rows):
            w, state = carry
            gradient = jax.grad(lambda w: jnp.mean((X[rows] @ w - y[rows]) ** 2) + LAM * w @ w)(w)
            updates, state = optax.adam(rate).update(gradient, state)
            return (w + updates, state), None

        start = jnp.zeros(X.shape[1])
        batches = jax.random.randint(jax.random.key(seed), (steps, size), 0, len(X))
        return jax.lax.scan(step, (start, optax.adam(rate).init(start)), batches)[0][0]

    nested = jax.jit(jax.vmap(jax.vmap(run, (None, None, 0, None)), (None, None, None, 0)))
    options = {"batch_size": size, "sampling": "iid", "steps": steps, "seeds": range(seeds)}
    options |= {"tol": 0, "precondition": "none", "fit_intercept": False}

    def ours():
        coefs = sweep(X, y, "adam", lams=[LAM], learning_rates=rates, **options).coefs
        return coefs.mean(axis=(0, 1, 2))

    # The two draw other rows, so only their means agree.
    return lambda: in_float64(nested, X, y, rates, np.arange(seeds)).mean(axis=(0, 1)), ours, 0.1


def small_comparison():
    X, y = load_diabetes(return_X_y=True, scaled=False)

    def run(device):
        with jax.default_device(device):
            return compare(X, y, LAM).runs["adam"].coef

    return lambda: run(jax.devices("cpu")[0]), lambda: run(None), 1e-5


ROWS = {
    "ridge": ("Ridge from JAX arrays", "by hand, float64", ridge),
    "ridge-numpy": ("Ridge from NumPy", "by hand, with the copy", lambda: ridge(numpy=True)),
    "loo": ("leave-one-out, 100 lams", "by hand, float64", leave_one_out),
    "folds": ("5 folds, a lam for each target", "himalaya", folds),
    "gram": ('exact.solve, "gram"', "by hand, float32", lambda: solve("gram")),
    "auto": ("exact.solve", "by hand, float32", lambda: solve("auto")),
    "sums": ('Statistics, "gram"', "plain sums", lambda: statistics("gram")),
    "factor": ("Statistics", "plain sums", lambda: statistics("qr")),
    "sweep": ("a sweep of Adam", "nested vmaps, float64", adam_sweep),
    "small": ("compare on 442×10", "the same on the CPU", small_comparison),
}


def timed(call):
    started = time.perf_counter()
    answer = jax.block_until_ready(call())
    return time.perf_counter() - started, np.asarray(answer, float)


def measure(make, turns):
    """Our first time, both warm times, and both errors."""
    peer, ours, tolerance, *right = make()
    (_, theirs), (first, own) = timed(peer), timed(ours)
    warm = np.min([[timed(call)[0] for call in (peer, ours)] for _ in range(turns)], axis=0)
    (right,) = right or [theirs]
    errors = [np.linalg.norm(each - right) / np.linalg.norm(right) for each in (theirs, own)]
    assert errors[1] < tolerance, f"the answer is off by {errors[1]:.0e}"
    return first, *warm, *errors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--turns", type=int, default=3)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{DEVICE.device_kind}, JAX {jax.__version__}")
    print("| work | peer | peer, s | jaxridge, s | ratio | first call, s | errors |")
    print("|---|---|--:|--:|--:|--:|---|")
    for key in given.rows:
        work, peer, make = ROWS[key]
        first, theirs, own, *errors = measure(make, given.turns)
        times = f"{theirs:.3g} | {own:.3g} | {theirs / own:.2f} | {first:.2g}"
        print(f"| {work} | {peer} | {times} | {errors[0]:.0e}, {errors[1]:.0e} |", flush=True)
