"""Products of the rows, written so that XLA compiles few kernels and runs them fast.

On a CPU each kernel takes as long to compile as a large product takes to run.
"""

import jax
import jax.numpy as jnp

from jaxridge.numerics.arrays import Array
from jaxridge.numerics.gram import TINY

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
