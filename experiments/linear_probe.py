"""A linear probe of each layer of a small network, streamed in bfloat16 inside `lax.scan`.

The network learns only whether a digit is odd. The probes ask which digit it is, so they show how
much each layer forgets. No layer's activations are ever held for more than one batch.
"""

import itertools

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from output import save
from sklearn.datasets import load_digits

from jaxridge import exact

WIDTH = 48
DEPTH = 4
LAMS = np.geomspace(1e-3, 10, 13)
pixels, digits = load_digits(return_X_y=True)
images = np.float32(pixels / 8 - 1)
train, test = np.split(np.random.default_rng(0).permutation(len(digits)), [1400])


def activations(weights, x):
    """(layers, rows, WIDTH)."""
    layers = itertools.accumulate(weights, lambda h, W: jnp.tanh(h @ W), initial=x)
    return jnp.stack(list(layers)[1:])


@jax.jit
def trained(weights):
    def loss(weights):
        logits = 4 * activations(weights, images[train])[-1].mean(axis=1)
        return optax.sigmoid_binary_cross_entropy(logits, digits[train] % 2).mean()

    def step(carry, _):
        weights, state = carry
        updates, state = adam.update(jax.grad(loss)(weights), state)
        return (optax.apply_updates(weights, updates), state), None

    adam = optax.adam(0.003)
    return jax.lax.scan(step, (weights, adam.init(weights)), length=300)[0][0]


@jax.jit
def probe(weights, layer):
    """The accuracy on new images, at the lam that GCV chooses, and that fit's correct digits."""

    def add(statistics, batch):
        x, labels = batch
        h = activations(weights, x)[layer].astype(jnp.bfloat16)
        return statistics.update(h, jax.nn.one_hot(labels, 10)), None

    batches = images[train].reshape(14, 100, -1), digits[train].reshape(14, 100)
    statistics, _ = jax.lax.scan(add, exact.Statistics.empty(WIDTH, 10), batches)
    path = statistics.path(LAMS)
    best = path.cv_error.argmin()
    guesses = path.predict(activations(weights, images[test])[layer])[best].argmax(axis=1)
    return (guesses == digits[test]).mean(), path.digits[best]


rng = np.random.default_rng(1)
first = [np.float32(rng.normal(size=(n, WIDTH)) / n**0.5) for n in [64] + [WIDTH] * (DEPTH - 1)]
figure, axis = plt.subplots(figsize=(6, 4), layout="constrained")
accuracy = {}
for name, weights in {"random weights": first, "trained on odd or even": trained(first)}.items():
    accuracy[name], kept = np.transpose([probe(weights, layer) for layer in range(DEPTH)])
    print(f"{name}: accuracy {accuracy[name].round(2)}, with at least {kept.min():.1f} digits")
    axis.plot(np.arange(DEPTH) + 1, accuracy[name], "o-", label=name)
axis.set(xlabel="layer", ylabel="accuracy of a probe for the digit", xticks=np.arange(DEPTH) + 1)
axis.legend()
save(figure, "linear_probe")
