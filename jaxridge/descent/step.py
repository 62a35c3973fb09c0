"""The one training step. Stopping, recording and tuning stand around it, in other files."""

from collections.abc import Callable

import jax
import optax

from jaxridge.numerics.arrays import Array


def step(
    loss: Callable[[Array], Array],
    optimizer: optax.GradientTransformationExtraArgs,
    params: Array,
    state: optax.OptState,
    known: tuple[Array, Array] | None = None,
) -> tuple[Array, optax.OptState]:
    """One update. `known` is the loss and its gradient at `params`, if the caller has them."""
    value, gradient = known or jax.value_and_grad(loss)(params)
    updates, state = optimizer.update(gradient, state, params, value=value, loss=loss)
    return optax.apply_updates(params, updates), state
