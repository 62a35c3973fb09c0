"""Minibatch SGD against a plain `lax.scan` over rows that NumPy has shuffled or drawn.

Both go from NumPy arrays to coefficients, warm, and take turns. One seed is fitted by `Ridge`, and
several by `compare`. jaxridge also solves the closed form, and judges and records each run about
340 times. The two use different batches, so their errors are alike but not equal.
"""

import argparse
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxridge import ConvergenceWarning, Ridge, compare

ROWS, COLUMNS = 30_000, 40
BATCH = 24
LAM = 0.1
RATE = 0.01
SGD = optax.sgd(RATE)


def scan(X, y, batches):
    def loss(params, index):
        w, b = params
        return jnp.mean((X[index] @ w + b - y[index]) ** 2) + LAM * w @ w

    def step(carry, index):
        params, state = carry
        updates, state = SGD.update(jax.grad(loss)(params, index), state)
        return (optax.apply_updates(params, updates), state), None

    start = (jnp.zeros(COLUMNS), jnp.zeros(()))
    return jax.lax.scan(step, (start, SGD.init(start)), batches)[0][0][0]


ONE, MANY = jax.jit(scan), jax.jit(jax.vmap(scan, (None, None, 0)))


def batches(seed, steps, sampling):
    rng = np.random.default_rng(seed)
    if sampling == "iid":
        return rng.integers(ROWS, size=(steps, BATCH), dtype=np.int32)
    epochs = [rng.permutation(ROWS).astype(np.int32) for _ in range(-(-steps * BATCH // ROWS))]
    return np.concatenate(epochs)[: steps * BATCH].reshape(steps, BATCH)


def plain(X, y, seeds, steps, sampling):
    drawn = [batches(seed, steps, sampling) for seed in range(seeds)]
    with jax.enable_x64(True):
        return np.asarray(MANY(X, y, np.stack(drawn)) if seeds > 1 else ONE(X, y, drawn[0]))


def ours(X, y, seeds, steps, sampling):
    """Preconditioning halves the Hessian of these columns, so twice the rate takes like steps."""
    options = {"learning_rate": 2 * RATE, "batch_size": BATCH, "tol": 0}
    options |= {"steps": steps, "sampling": sampling}
    if seeds == 1:
        return Ridge(LAM, optimizer="sgd", **options).fit(X, y).coef_
    run = compare(X, y, LAM, optimizers="sgd", seeds=range(seeds), **options).runs["sgd"]
    return np.array([each.coef for each in run.replicas])


def report(X, y, seeds, steps, sampling, turns):
    right = np.linalg.solve(
        np.cov(X.T, bias=True) + LAM * np.eye(COLUMNS), (y - y.mean()) @ X / ROWS
    )
    times, errors = {plain: [], ours: []}, {}
    for _ in range(turns + 1):  # the first turn compiles
        for contender, taken in times.items():
            started = time.perf_counter()
            coef = contender(X, y, seeds, steps, sampling)
            taken.append(time.perf_counter() - started)
            errors[contender] = np.linalg.norm(coef - right, axis=-1).mean() / np.linalg.norm(right)
    theirs, own = (np.median(taken[1:]) for taken in times.values())
    assert 0.5 < errors[ours] / errors[plain] < 2, "the two must do the same work"
    print(f"| {sampling} | {seeds} | {theirs:.3f} | {own:.3f} | {theirs / own:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 256])
    parser.add_argument("--steps", type=int, default=25_000)
    parser.add_argument("--sampling", nargs="+", default=["shuffle", "iid"])
    given = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, COLUMNS))
    y = X @ rng.normal(size=COLUMNS) + rng.normal(size=ROWS)
    print("| sampling | seeds | plain scan, s | jaxridge, s | scan ÷ ours |\n|---|--:|--:|--:|--:|")
    for seeds in given.seeds:
        for sampling in given.sampling:
            report(X, y, seeds, given.steps, sampling, turns=15 if seeds == 1 else 1)
