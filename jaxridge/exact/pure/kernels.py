"""Products, sums and small inverses, written so that XLA compiles few kernels and runs them fast.

On a CPU each kernel takes as long to compile as a large product takes to run.
"""

import jax
import jax.numpy as jnp

from jaxridge.numerics.arrays import Array, constant

TINY = 16  # the order up to which a batch of matrices is inverted faster than LAPACK factors it
LARGE = 512  # the order from which a Gram matrix's symmetry is worth using


def weighted_product(A: Array, share: Array, B: Array) -> Array:
    """Σ shareᵢ·aᵢbᵢᵀ. One share for all the rows is applied last, which saves a pass over them."""
    return A.T @ (share * B) if share.ndim else share * (A.T @ B)


def normal_products(A: Array, share: Array, z: Array) -> tuple[Array, Array]:
    """AᵀA and Aᵀz, with each row's share."""
    p = A.shape[1]
    if p <= TINY and not share.ndim:  # XLA is slow to transpose inside a batch of small products
        columns = jax.lax.optimization_barrier(A.T)
        return share * (columns @ columns.T), share * (columns @ z)
    if p < LARGE:
        return weighted_product(A, share, A), weighted_product(A, share, z)
    left, right = jnp.split(A, [p // 2], axis=1)
    corner = weighted_product(left, share, right)
    upper = jnp.hstack([weighted_product(left, share, left), corner])
    lower = jnp.hstack([corner.T, weighted_product(right, share, right)])
    cross = jnp.vstack([weighted_product(half, share, z) for half in (left, right)])
    return jnp.vstack([upper, lower]), cross


def diagonal(M: Array) -> Array:
    """As a slice, which fuses with what reads it."""
    return jax.lax.slice(M.reshape(-1), (0,), (M.size,), (len(M) + 1,))


def sums(*terms: Array, axes: tuple[int, ...] = (0,)) -> tuple[Array, ...]:
    """Several sums of one shape, in one kernel, and with no derivatives."""
    arrays = tuple(jnp.broadcast_arrays(*constant(terms)))
    zeros = tuple(jnp.zeros((), array.dtype) for array in arrays)
    return jax.lax.reduce(arrays, zeros, lambda a, b: tuple(map(jnp.add, a, b)), axes)


@jax.custom_batching.custom_vmap
def swept(M: Array) -> Array:
    """−M⁻¹ by the sweep operator (Goodnight, 1979), or NaN if M is not positive definite.

    Any further axes are a batch. They come last, so that each operation is on long vectors.
    """
    index = jnp.arange(len(M)).reshape(-1, *[1] * (M.ndim - 2))

    def sweep(j: Array, M: Array) -> Array:
        row = jax.lax.dynamic_index_in_dim(M, j, keepdims=False)
        pivot = jax.lax.dynamic_index_in_dim(row, j)
        here = index == j
        row = jnp.where(here, -1, row)
        row, ratio = jax.lax.optimization_barrier((row, jnp.where(pivot > 0, row / pivot, jnp.nan)))
        return jnp.where(here[:, None] | here[None], 0, M) - row[:, None] * ratio[None]

    return jax.lax.fori_loop(0, len(M), sweep, M)


@swept.def_vmap
def _batch_last(size: int, batched: list[bool], M: Array) -> tuple[Array, bool]:
    return jnp.moveaxis(swept(jnp.moveaxis(M, 0, -1)), -1, 0), True
