"""Which rows each minibatch step reads: a function of the seed and the step, with no state.

An epoch's order is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012). It gives the row at
any one place without sorting the others, so a step costs the same however many rows there are.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.numerics.arrays import Array
from jaxridge.problem.population.quadratic import ENDLESS

ROUNDS = 16  # of the shuffle. Each halves the chance that two rows are still as far apart as before
SPREAD = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, whose multiples keep far apart


@jax.tree_util.register_static
@dataclass(frozen=True)
class Sampler:
    n_rows: int
    size: int
    iid: bool

    @staticmethod
    def of(n_rows: int, size: int, sampling: str) -> Sampler:
        iid = sampling == "iid"
        return Sampler(n_rows, size if iid else min(size, n_rows), iid)

    @jax.jit
    def rows(self, seed: Array, t: Array) -> Array:
        """The batch of step t. An epoch's last one is short, and is filled up with `n_rows`."""
        places = jnp.arange(self.size, dtype=jnp.uint32)
        t = jnp.asarray(t, jnp.uint32)
        if self.n_rows == ENDLESS:  # each seed has a stretch of row numbers, read once in order
            start = seed.astype(jnp.uint64) * SPREAD + t.astype(jnp.uint64) * self.size
            return start + places.astype(jnp.uint64)
        n = np.uint32(self.n_rows)
        if self.iid:
            # One remainder of 32 bits would favour the first rows a little, and a sum does not.
            first = _hash(_hash(seed, t), places)
            second = _hash(first, places)
            return ((first % n + second % n) % n).astype(jnp.int32)
        if self.size == self.n_rows:  # the order within a batch changes nothing
            return places.astype(jnp.int32)
        epoch, batch = jnp.divmod(t, math.ceil(self.n_rows / self.size))
        places += batch * self.size
        return jnp.where(places < n, _shuffled(places, n, _hash(seed, epoch)), n).astype(jnp.int32)


def _shuffled(places: Array, n: np.uint32, key: Array) -> Array:
    """Each round pairs x with pivot − x modulo n, and a coin says whether the two change places."""

    def round_(x: Array, drawn: tuple[Array, Array]) -> tuple[Array, None]:
        key, pivot = drawn
        partner = jnp.where(x > pivot, pivot + n, pivot) - x
        heads = _mix(key ^ jnp.maximum(x, partner)) >> 31 == 1
        return jnp.where(heads, partner, x), None

    keys = _hash(key, jnp.arange(ROUNDS, dtype=jnp.uint32))
    return jax.lax.scan(round_, places, (keys, keys % n), unroll=4)[0]


def _hash(key: Array, counter: Array) -> Array:
    """Random bits. On a CPU, `jax.random` takes longer over a small batch than its step does."""
    return _mix(_mix(_mix(~key) + counter) ^ key)


def _mix(x: Array) -> Array:
    """A bijection in which each bit changes half of the others, with Wellons's constants."""
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)
