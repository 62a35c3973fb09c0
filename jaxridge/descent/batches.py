"""Which rows each minibatch step reads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.numerics.arrays import STATIC, Array, namespace, on_host
from jaxridge.problem.population.quadratic import ENDLESS

IID_CYCLE = 2**14  # row numbers from one key. Changing it would change every seed's batches
BLOCK = 2**16  # row numbers drawn by one call: enough to hide the call's own cost
WINDOW = 2**18  # drawn ahead for a run: 1 MB, so they stay in cache
SPREAD = 0x9E3779B97F4A7C15  # 2⁶⁴ over the golden ratio, whose multiples keep far apart


class Window(NamedTuple):
    """The batches of some consecutive steps."""

    first: Array | int  # step
    batches: Array  # (steps, size)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sampler:
    """Batches are drawn a cycle at a time: an epoch if shuffled, and otherwise `IID_CYCLE` rows."""

    seed: Array
    n_rows: int = field(metadata=STATIC)
    size: int = field(metadata=STATIC)
    iid: bool = field(metadata=STATIC)

    @staticmethod
    def of(seed: Array, n_rows: int, size: int, sampling: str) -> Sampler:
        iid = sampling == "iid"
        return Sampler(seed, n_rows, size if iid else min(size, n_rows), iid)

    @property
    def cycle(self) -> int:
        return math.ceil((IID_CYCLE if self.iid else self.n_rows) / self.size)

    @property
    def ragged(self) -> bool:
        """An epoch's last batch is short, and is filled up with −1."""
        return not self.iid and self.n_rows % self.size > 0

    @property
    def window_steps(self) -> int:
        block = self.cycle * self._per_block
        return block * max(WINDOW // (block * self.size), 1)

    def window_ends(self, steps: int) -> Iterator[int]:
        """The first window is only one block, since the run has to wait for it."""
        yield from range(self.cycle * self._per_block, steps, self.window_steps)
        yield steps

    def draw(self, k: Array | int) -> Array:
        """The batches of cycle k, as (steps, size)."""
        return self._batches(self._random(k)[None])

    def window(self, first: int, last: int) -> np.ndarray:
        """The batches of `window_steps` steps from `first`. Those from `last` on are not drawn."""
        if self.n_rows == ENDLESS:  # each seed has a stretch of row numbers, read once in order
            start = np.uint64((int(self.seed) * SPREAD + first * self.size) % 2**64)
            numbers = np.arange(self.window_steps * self.size, dtype=np.uint64)
            return (start + numbers).reshape(-1, self.size)
        window = np.zeros((self.window_steps, self.size), np.int32)
        block = self.cycle * self._per_block
        drawn = [_block(self, step // self.cycle) for step in range(first, last, block)]
        for i, random in enumerate(drawn):
            window[i * block : (i + 1) * block] = self._batches(np.asarray(random))
        return window

    @property
    def _per_block(self) -> int:
        return max(BLOCK // (self.cycle * self.size), 1)

    def _random(self, k: Array | int) -> Array:
        key = jax.random.fold_in(jax.random.key(self.seed), k)
        if self.iid:
            return jax.random.randint(key, (self.cycle * self.size,), 0, self.n_rows, jnp.int32)
        # `jax.random.permutation` sorts by random keys, in enough rounds to make a tie unlikely.
        rounds = []
        for _ in range(max(math.ceil(3 * math.log(self.n_rows, 2**32 - 1)), 1)):
            key, subkey = jax.random.split(key)
            rounds.append(jax.random.bits(subkey, (self.n_rows,), jnp.uint32))
        return jnp.stack(rounds)

    def _batches(self, random: Array) -> Array:
        """From `_random` of some cycles."""
        if self.iid:
            return random.reshape(-1, self.size)
        xp = namespace(random)
        order = _argsort(random[:, 0])
        for keys in random.swapaxes(0, 1)[1:]:
            order = xp.take_along_axis(order, _argsort(keys), axis=1)
        filler = [(0, 0), (0, -self.n_rows % self.size)]
        return xp.pad(order, filler, constant_values=-1).reshape(-1, self.size)


@jax.jit
def _block(sampler: Sampler, first: int) -> Array:
    return jax.vmap(sampler._random)(first + jnp.arange(sampler._per_block))


def _argsort(keys: Array) -> Array:
    """Stable. NumPy sorts keys packed with their places 25 times as fast as XLA sorts pairs."""
    if not on_host(keys):
        return jnp.argsort(keys, stable=True).astype(jnp.int32)
    packed = keys.astype(np.uint64) << np.uint64(32)
    packed |= np.arange(keys.shape[-1], dtype=np.uint64)
    packed.sort()
    return packed.astype(np.int32)
