"""Training against hand-written JAX, in float64: sweeps, and the first calls of a process.

The peer of a sweep is a `scan` under two `vmap`s, over seeds and then over rates, on rows that
NumPy has drawn. Both go from NumPy arrays to coefficients, warm, and take turns. jaxridge also
solves the closed form, and judges and records each run. Each first call has a process of its own.
"""

import argparse
import functools
import subprocess
import sys
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxridge import compare, descent, sweep

LAM = 0.1
PERIOD = 50
# Rows, columns, the batch size, steps, rates and seeds.
SHAPES = {
    "large": (50_000, 256, 128, 2000, 64, 4),
    "narrow": (20_000, 20, 16, 10_000, 32, 8),
    "wide": (20_000, 1024, 64, 500, 16, 2),
    "seeds": (5000, 64, 32, 2000, 4, 64),
}


def rotated(rate):
    """Adam in the eigenbasis of its first 16 coordinates' gradients, as SOAP is."""
    adam = optax.adam(rate)

    def init(u):
        return jnp.zeros((), int), jnp.eye(16), jnp.eye(16), adam.init(u)

    def update(gradient, state, params=None):
        count, moment, Q, inner = state
        moment = 0.95 * moment + 0.05 * jnp.outer(gradient[:16], gradient[:16])
        Q = jax.lax.cond(count % PERIOD == 0, lambda: jnp.linalg.eigh(moment)[1], lambda: Q)
        move, inner = adam.update(gradient.at[:16].set(Q.T @ gradient[:16]), inner)
        return move.at[:16].set(Q @ move[:16]), (count + 1, moment, Q, inner)

    return optax.GradientTransformation(init, update)


OPTIMIZERS = {"adam": optax.adam, "eigh": rotated}


def scan(optimizer, X, y, batches, rate):
    def loss(w, rows):
        return jnp.mean((X[rows] @ w - y[rows]) ** 2) + LAM * w @ w

    def step(carry, rows):
        w, state = carry
        updates, state = optimizer(rate).update(jax.grad(loss)(w, rows), state)
        return (w + updates, state), None

    start = jnp.zeros(X.shape[1])
    return jax.lax.scan(step, (start, optimizer(rate).init(start)), batches)[0][0]


@functools.partial(jax.jit, static_argnums=0)
def nested(optimizer, X, y, batches, rates):
    over_rates = jax.vmap(functools.partial(scan, optimizer, X, y), (None, 0))
    return jax.vmap(over_rates, (0, None))(batches, rates)


def data(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X @ rng.normal(size=columns) / columns**0.5 + rng.normal(size=rows)


def sweeps(shape, name, turns):
    rows, columns, size, steps, count, seeds = SHAPES[shape]
    X, y = data(rows, columns)
    rates = np.geomspace(1e-4, 1e-2, count)
    optimizer = OPTIMIZERS[name]

    def theirs():
        batches = np.random.default_rng(0).integers(rows, size=(seeds, steps, size), dtype=np.int32)
        return np.asarray(nested(optimizer, X, y, batches, rates))

    def ours():
        options = {"batch_size": size, "sampling": "iid", "steps": steps, "seeds": range(seeds)}
        options |= {"tol": 0, "precondition": "none", "fit_intercept": False}
        return sweep(X, y, optimizer, lams=[LAM], learning_rates=rates, **options).coefs

    right = np.linalg.solve(X.T @ X / rows + LAM * np.eye(columns), y @ X / rows)
    times, errors = {theirs: [], ours: []}, {}
    for _ in range(turns + 1):  # the first turn compiles
        for contender, taken in times.items():
            started = time.perf_counter()
            coefs = contender()
            taken.append(time.perf_counter() - started)
            errors[contender] = np.linalg.norm(coefs - right, axis=-1).mean()
    assert 0.8 < errors[ours] / errors[theirs] < 1.25, "the two must do the same work"
    return [np.median(taken[1:]) for taken in times.values()]


def plain_scan(X, y):
    every_row = functools.partial(scan, optax.adam)
    batches = np.random.default_rng(0).integers(len(X), size=(1000, 32))
    return jax.jit(every_row)(X, y, batches, 0.01)


def init_and_step(X, y):
    return descent.step(descent.init(X, y, LAM, "adam", learning_rate=0.01)).coef


def tuned_comparison(X, y):
    return compare(X, y, LAM, optimizers="adam").runs["adam"].coef


FIRST_CALLS = {call.__name__: call for call in (plain_scan, init_and_step, tuned_comparison)}


def first_call(name, turns):
    command = [sys.executable, __file__, "--first", name]
    return np.median([float(subprocess.check_output(command)) for _ in range(turns)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--calls", nargs="*", choices=FIRST_CALLS, default=list(FIRST_CALLS)[1:])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--first", choices=FIRST_CALLS, help=argparse.SUPPRESS)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    if given.first:
        inputs = data(2000, 20)
        started = time.perf_counter()
        jax.block_until_ready(FIRST_CALLS[given.first](*inputs))
        print(time.perf_counter() - started)
        sys.exit()
    print("| work | by hand, s | jaxridge, s | ratio |\n|---|--:|--:|--:|")
    row = "| {} | {:.3f} | {:.3f} | {:.2f} |".format
    for shape in given.shapes:
        for name in OPTIMIZERS:
            peer, own = sweeps(shape, name, given.turns)
            print(row(f"{shape}, {name}", peer, own, peer / own), flush=True)
    for name in given.calls:
        peer, own = (first_call(each, given.turns) for each in ("plain_scan", name))
        print(row(name, peer, own, peer / own), flush=True)
