"""Which rows each minibatch step reads."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.numerics.arrays import STATIC, Array

WINDOW = 2**18  # row numbers drawn ahead for a run: 1 MB, so they stay in cache


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sampler:
    """Batches come in cycles: an epoch if shuffled, and one step if drawn with replacement."""

    seed: Array
    n_rows: int = field(metadata=STATIC)
    size: int = field(metadata=STATIC)
    iid: bool = field(metadata=STATIC)

    @property
    def cycle(self) -> int:
        return 1 if self.iid else -(-self.n_rows // self.size)

    @property
    def ragged(self) -> bool:
        """An epoch's last batch is short, and is filled up with −1."""
        return not self.iid and self.n_rows % self.size > 0

    def draw(self, k: Array | int) -> Array:
        """The batches of cycle k, as (steps, size)."""
        key = jax.random.fold_in(jax.random.key(self.seed), k)
        if self.iid:
            return jax.random.randint(key, (1, self.size), 0, self.n_rows, jnp.int32)
        order = jax.random.permutation(key, self.n_rows).astype(jnp.int32)
        filler = jnp.full(self.cycle * self.size - self.n_rows, -1, jnp.int32)
        return jnp.concatenate([order, filler]).reshape(self.cycle, self.size)

    @property
    def window_steps(self) -> int:
        return self.cycle * max(WINDOW // (self.cycle * self.size), 1)

    def window(self, first: int, last: int) -> np.ndarray:
        """The batches of `window_steps` steps from `first`. Those from `last` on are not drawn."""
        window = np.zeros((self.window_steps, self.size), np.int32)
        for start in range(0, min(last - first, len(window)), self.cycle * 8):
            part = window[start : start + self.cycle * 8]
            part[:] = _cycles(self, (first + start) // self.cycle, 8)[: len(part)]
        return window


@functools.partial(jax.jit, static_argnums=2)
def _cycles(sampler: Sampler, first: int, count: int) -> Array:
    return jax.vmap(sampler.draw)(first + jnp.arange(count)).reshape(-1, sampler.size)
