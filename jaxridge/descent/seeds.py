"""How a run's seed reaches the optimizer's own randomness."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxridge.numerics.arrays import Array


class Seed(NamedTuple):
    value: Array | int = 0
    replica: Array | bool = False  # it is one of `seeds`, so it changes even a key that was given

    def key(self, given: Array | int | None) -> Array:
        """For an optimizer's `key` parameter, in the form of any that was given."""
        if given is None:
            return jax.random.key(self.value)
        if jnp.ndim(given) or _is_typed(given):
            return jnp.where(self.replica, jax.random.fold_in(given, self.value), given)
        folded = jax.random.fold_in(jax.random.key(given), self.value)
        return jnp.where(self.replica, jax.random.bits(folded, dtype=jnp.uint32), jnp.uint32(given))

    def folded_into(self, state: optax.OptState) -> optax.OptState:
        """For an optimizer that has made its own keys."""
        return jax.tree.map(lambda leaf: self.key(leaf) if _is_key(leaf) else leaf, state)


def has_keys(state: optax.OptState) -> bool:
    return any(map(_is_key, jax.tree.leaves(state)))


def _is_key(leaf: Array) -> bool:
    """`PRNGKey` gives a key as two plain words."""
    return leaf.shape == () if _is_typed(leaf) else (leaf.dtype, leaf.shape) == (jnp.uint32, (2,))


def _is_typed(key: Array | int) -> bool:
    return hasattr(key, "dtype") and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
