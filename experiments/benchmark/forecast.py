"""A forecast of 2,000 steps on 2,000×50 against the mean of 200 seeds: agreement and times.

`compare` records only some steps, so a plain scan over the rows gives the seeds at every step.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge import Ridge, compare, forecast, make_problem

jax.config.update("jax_enable_x64", True)
LAM, RATE, BATCH, STEPS, SEEDS = 1e-3, 0.1, 16, 2000, 200
problem = make_problem(2000, 50, random_state=0)
X, y = problem.X, problem.y
model = {"fit_intercept": False}
options = {"learning_rate": RATE, "batch_size": BATCH, "steps": STEPS, "sampling": "iid", "tol": 0}
options |= {"precondition": "none", **model}
best, curvature = Ridge(LAM, **model).fit(X, y).coef_, X.T @ X / len(X) + LAM * np.eye(X.shape[1])


@jax.jit
@jax.vmap
def scan(batches):
    def step(w, rows):
        A, b = jnp.asarray(X)[rows], jnp.asarray(y)[rows]
        w -= RATE * 2 * (A.T @ (A @ w - b) / BATCH + LAM * w)
        return w, (w - best) @ curvature @ (w - best)

    return jax.lax.scan(step, jnp.zeros(X.shape[1]), batches)[1]


def timed(name, call):
    seconds = []
    for _ in range(3):
        started, result = time.perf_counter(), call()
        seconds.append(time.perf_counter() - started)
    print(f"{name}: {min(seconds):.2f} s, and {seconds[0]:.2f} s with compilation")
    return result


def agreement(name, gaps, steps):
    errors = (gaps.mean(axis=0) - expected[steps]) / (gaps.std(axis=0, ddof=1) / SEEDS**0.5)
    share = np.mean(abs(errors) <= 3)
    print(f"{name}: within 3 standard errors at {share:.1%} of {len(steps):,} steps")
    return share


batches = np.random.default_rng(0).integers(len(X), size=(SEEDS, STEPS, BATCH))
expected = timed("forecast", lambda: forecast(X, y, LAM, "sgd", **options).loss_gap)
plain = timed(f"{SEEDS} seeds, plain scan", lambda: np.asarray(scan(batches)))
seeded = {"optimizers": "sgd", "seeds": range(SEEDS), **options}
run = timed(f"{SEEDS} seeds, compare", lambda: compare(X, y, LAM, **seeded).runs["sgd"])
recorded = np.array([each.history.loss_gap[1:] for each in run.replicas])
shares = [
    agreement("plain scan", plain, np.arange(1, STEPS + 1)),
    agreement("compare", recorded, run.history.step[1:]),
]
