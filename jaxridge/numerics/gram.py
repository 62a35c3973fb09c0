"""The Gram product MᵀM and its Cholesky factor: quicker than QR, but of squared condition."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotrf, dpotrs, dpstrf

from jaxridge.numerics.arrays import Array, hosted, nonzero, on_host
from jaxridge.numerics.control import unless
from jaxridge.numerics.parallel import blas_threads
from jaxridge.numerics.placement import kernel
from jaxridge.numerics.triangular import smallest_singular_value

MAX_CONDITION = 1e5  # of MᵀM, so that about 11 digits survive
TRUSTED = 3e-3  # of a column's length: a Gram product gives such a pivot 11 digits
FEW_COLUMNS = 64  # up to which a factorisation takes less time than the calls around it
SMALLEST = 1e-140  # below it, a square underflows
TINY = 16  # the order up to which XLA inverts a batch of matrices faster than LAPACK factors it
BLOCK = 8192  # rows to a float32 sum
STABLE = 0.01  # the least eigenvalue, at a unit diagonal, for one step of refinement to do
LARGE = 512  # the order from which a Gram matrix's symmetry is worth using
MIN_WORK = 2e6  # rows × columns², below which QR costs nothing worth saving


def worthwhile(rows: int, columns: int) -> bool:
    return rows * columns**2 >= MIN_WORK


def weighted_product(A: Array, share: Array, B: Array) -> Array:
    """Σ shareᵢ·aᵢbᵢᵀ. One share for all the rows is applied last, which saves a pass over them."""
    return _by_blocks(A, share * B) if share.ndim else share * _by_blocks(A, B)


def in_blocks(A: Array) -> bool:
    """In float32 the error of a product comes from its long sums, so those are cut short."""
    return len(A) >= 2 * BLOCK and A.dtype == np.float32 and jax.typeof(A).sharding.mesh.empty


def _by_blocks(A: Array, B: Array) -> Array:
    """AᵀB."""
    if not in_blocks(A):
        return A.T @ B
    count = len(A) // BLOCK
    end = count * BLOCK
    left, right = (M[:end].reshape(count, BLOCK, -1) for M in (A, B))
    # Without the barrier, XLA would make one long sum of it again.
    blocks = jax.lax.optimization_barrier(jnp.einsum("kip,kiq->kpq", left, right))
    return blocks.sum(axis=0) + A[end:].T @ B[end:]


def symmetric_product(A: Array, share: Array) -> Array:
    """Σ shareᵢ·aᵢaᵢᵀ under JAX, which unlike BLAS does not use the symmetry by itself."""
    if A.shape[1] < LARGE:
        return weighted_product(A, share, A)
    left, right = jnp.split(A, [A.shape[1] // 2], axis=1)
    corner = weighted_product(left, share, right)
    upper = jnp.hstack([weighted_product(left, share, left), corner])
    lower = jnp.hstack([corner.T, weighted_product(right, share, right)])
    return jnp.vstack([upper, lower])


def rough_product(A: Array, share: Array, penalty: Array) -> Array:
    """`symmetric_product` at the device's default precision, for a solve that is then refined.

    A GPU's tensor cores round each input to 10 bits. Where the matrix plus this `penalty` could
    magnify that too far, the product is taken again in full.
    """

    def on_tensor_cores() -> Array:
        with jax.default_matmul_precision("default"):
            G = symmetric_product(A, share)
        H = G + penalty
        is_stable = exceeds(H, jnp.sqrt(STABLE * jnp.diag(H)))
        return unless(is_stable, G, lambda: symmetric_product(A, share))

    return jax.lax.platform_dependent(
        cpu=lambda: symmetric_product(A, share), default=on_tensor_cores
    )


def normal_products(A: Array, share: Array, z: Array) -> tuple[Array, Array]:
    """AᵀA and Aᵀz, with each row's share."""
    p = A.shape[1]
    if p <= TINY and len(A) < BLOCK and not share.ndim:
        # XLA is slow to transpose inside a batch of small products.
        columns = jax.lax.optimization_barrier(A.T)
        return share * (columns @ columns.T), share * (columns @ z)
    return symmetric_product(A, share), by_halves(A, share, z)


def by_halves(A: Array, share: Array, B: Array) -> Array:
    """`weighted_product`, on the halves that `symmetric_product` has copied already."""
    parts = [A] if A.shape[1] < LARGE else jnp.split(A, [A.shape[1] // 2], axis=1)
    return jnp.vstack([weighted_product(part, share, B) for part in parts])


@kernel
def exceeds(gram: Array, least: Array) -> Array:
    """Whether every combination of the columns is longer than the same one of their `least`."""
    shifted = jnp.asarray(gram) - jnp.diag(least**2)
    return jnp.isfinite(jax.lax.linalg.cholesky(shifted, symmetrize_input=False)[-1, -1])


def inverse(H: Array) -> Callable[[Array], Array]:
    """The product with H⁻¹, by a Cholesky factor. It is NaN unless H is positive definite."""
    if not on_host(H):
        return partial(
            cho_solve, (jax.lax.linalg.cholesky(jnp.asarray(H), symmetrize_input=False), True)
        )
    with blas_threads(H):
        R, failed = dpotrf(H.T, overwrite_a=True)
    return lambda g: np.full(g.shape, np.nan) if failed else dpotrs(R, g)[0]


def cholesky(gram: Array) -> Array | None:
    """Upper triangular R with RᵀR = gram, or None if it is ill-conditioned or has a zero column."""
    scale = np.sqrt(abs(hosted(gram.diagonal())))
    if not (np.isfinite(scale).all() and scale.all()):
        return None
    scaled = gram / scale[None]
    scaled /= scale[:, None]
    if on_host(scaled):
        with blas_threads(scaled):
            R, failed = dpotrf(scaled.T, overwrite_a=True)
    else:
        R = jnp.linalg.cholesky(scaled, upper=True)
        failed = np.isnan(R[-1, -1])
    if failed or smallest_singular_value(R) ** 2 * MAX_CONDITION < 1:
        return None
    R *= scale[None]
    return R


def pivoted_cholesky(
    gram: np.ndarray, least: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """R, the columns whose pivots exceed their `least`, and the rest. R[:, those] is triangular."""
    scale = nonzero(least)
    scaled = gram / scale
    scaled /= scale[:, None]
    rank = 0
    order = np.arange(len(gram))
    factor = scaled
    if np.diag(scaled).max(initial=0) > 1:  # LAPACK takes a first pivot of any size
        with blas_threads(gram):
            factor, order, rank, _ = dpstrf(scaled.T, tol=1.0, lower=1, overwrite_a=1)
        order = order - 1
    for i in range(1, rank):  # in place, since this matrix can be the largest that a fit holds
        factor[:i, i] = 0
    R = factor.T[:rank].take(np.argsort(order), axis=1)
    R *= scale
    return R, order[:rank], np.sort(order[rank:])


def is_swept(H: Array) -> bool:
    return not on_host(H) and len(H) <= TINY


def swept_inverse(H: Array) -> Array:
    return -_swept(H)


@jax.custom_batching.custom_vmap
def _swept(M: Array) -> Array:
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


@_swept.def_vmap
def _batch_last(size: int, batched: list[bool], M: Array) -> tuple[Array, bool]:
    return jnp.moveaxis(_swept(jnp.moveaxis(M, 0, -1)), -1, 0), True
