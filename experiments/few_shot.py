"""Features and lam for a few-shot head, meta-trained by the gradient through `exact.solve`.

Each task is a sine of unknown amplitude and phase, seen at five noisy points. Ridge fits the head
on those, and the error at other points trains the network below it.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from output import save

from jaxridge import exact

SHOTS = 5
WIDTH = 32
NOISE = 0.1
GRID = np.linspace(-5, 5, 50, dtype=np.float32)


def task(key):
    """The points that are seen, their values, and the true curve on the grid."""
    keys = jax.random.split(key, 3)
    a, b = jax.random.normal(keys[0], (2,))
    x = jax.random.uniform(keys[1], (SHOTS,), minval=-5, maxval=5)
    y = a * jnp.sin(x) + b * jnp.cos(x) + NOISE * jax.random.normal(keys[2], (SHOTS,))
    return x, y, a * np.sin(GRID) + b * np.cos(GRID)


def features(params, x):
    return jnp.tanh(x[:, None] * params["slope"] + params["offset"]) @ params["mix"]


def adapted(params, x, y):
    head = exact.solve(features(params, x), y, jnp.exp(params["log_lam"]), method="gram")
    return head.predict(features(params, GRID))


def error(params, key):
    x, y, truth = jax.vmap(task)(jax.random.split(key, 32))
    return ((jax.vmap(adapted, (None, 0, 0))(params, x, y) - truth) ** 2).mean()


def step(carry, key):
    params, state = carry
    value, gradient = jax.value_and_grad(error)(params, key)
    updates, state = adam.update(gradient, state)
    return (optax.apply_updates(params, updates), state), value


rng = np.random.default_rng(0)
first = {
    "slope": jnp.asarray(rng.normal(size=WIDTH)),
    "offset": jnp.asarray(rng.normal(0, 3, WIDTH)),
    "mix": jnp.asarray(rng.normal(size=(WIDTH, WIDTH)) / WIDTH),
    "log_lam": jnp.log(0.01),
}
adam = optax.adam(optax.linear_schedule(0.01, 0, 1000))
keys = jax.random.split(jax.random.key(0), 1000)
(learned, _), errors = jax.lax.scan(step, (first, adam.init(first)), keys)
print(f"Error on new tasks: {errors[0]:.3f} at first, and {errors[-100:].mean():.3f} at last")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
left.semilogy(errors)
left.set(xlabel="meta-training step", ylabel="squared error on 32 new tasks")
x, y, truth = task(jax.random.key(1))
right.plot(GRID, truth, "k:", label="a new task")
right.plot(GRID, adapted(first, x, y), label="on random features")
right.plot(GRID, adapted(learned, x, y), label="on learned features")
right.plot(x, y, "ko")
right.set(xlabel="x", ylabel="y")
right.legend()
save(figure, "few_shot")
