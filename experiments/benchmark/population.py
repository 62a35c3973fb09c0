"""Forecasts and runs on a Population, against the `lax.scan` that a researcher would write.

Times are warm, from NumPy arrays to a NumPy curve. The first measurement is the process's peak
memory, so nothing else has run before it.
"""

import io
import resource
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxridge import Population, compare, forecast

jax.config.update("jax_enable_x64", True)
LAM = 1e-3
RATE = 0.01
BATCH = 16


@jax.jit(static_argnames="steps")
def recursion(h, coef, noise, steps):
    """SGD's risk alone, from the mean m and the mean square s of w − coef."""
    keep = 1 - 2 * RATE * (h + LAM)
    shift = -2 * RATE * LAM * coef

    def step(moments, _):
        m, s = moments
        risk = h @ s + noise**2
        s = keep**2 * s + 2 * keep * shift * m + shift**2 + 4 * RATE**2 / BATCH * h * (h * s + risk)
        return (keep * m + shift, s), risk

    return jax.lax.scan(step, (-coef, coef**2), length=steps + 1)[1]


@jax.jit(static_argnames="steps")
def plain_adam(h, coef, noise, steps):
    """The last risk of one run."""
    adam = optax.adam(RATE)

    def step(carry, key):
        w, state = carry
        draws = jax.random.normal(key, (BATCH, len(h) + 1), jnp.float32)
        X = draws[:, 1:] * h**0.5
        gradient = 2 * (X @ (w - coef) - noise * draws[:, 0]) @ X / BATCH + 2 * LAM * w
        updates, state = adam.update(gradient, state)
        return (w + updates, state), None

    keys = jax.random.split(jax.random.key(0), steps)
    w, _ = jax.lax.scan(step, (0 * h, adam.init(h)), keys)[0]
    return h @ (w - coef) ** 2 + noise**2


def timed(call):
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def race(name, p, steps, by_hand, ours, tolerance):
    population = Population.power_law(p)
    options = {"steps": steps, "batch_size": BATCH, "learning_rate": RATE}
    parts = population.eigenvalues, population.coef, population.noise
    calls = [lambda: np.asarray(by_hand(*parts, steps)), lambda: ours(population, options)]
    turns = [[timed(call) for call in calls] for _ in range(3)]
    plain, own = np.min([[seconds for seconds, _ in turn] for turn in turns[1:]], axis=0)
    (_, theirs), (_, found) = turns[0]
    apart = np.max(abs(found / theirs - 1))
    assert apart < tolerance, "the two must do the same work"
    times = f"{plain:.2f} | {own:.2f} | {plain / own:.2f}"
    print(f"| {name} | {p:,} | {steps:,} | {times} | {apart:.0e} |")


def sgd_forecast(population, options):
    return forecast(population, lam=LAM, **options).test_error


def adam_run(population, options):
    return compare(population, lam=LAM, optimizers="adam", **options).runs["adam"].test_error


options = {"optimizer": "momentum", "steps": 10**6, "batch_size": BATCH, "learning_rate": RATE}
seconds, long = timed(lambda: forecast(Population.power_law(1000), **options))
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
    1 if sys.platform == "darwin" else 1024
)
print(f"A million momentum steps at p = 1,000: {seconds:.1f} s, and {peak / 1e9:.2f} GB in all.")
long.plot()  # imports Matplotlib
print(f"Plotting them: {timed(lambda: long.plot().savefig(io.BytesIO()))[0]:.2f} s.\n")

print("| task | p | steps | plain scan, s | jaxridge, s | scan ÷ ours | apart |")
print("|---|--:|--:|--:|--:|--:|--:|")
race("SGD's forecast", 10_000, 100_000, recursion, sgd_forecast, 1e-10)
race("SGD's forecast", 100, 100_000, recursion, sgd_forecast, 1e-10)
race("a run of Adam", 1000, 5000, plain_adam, adam_run, 0.2)
