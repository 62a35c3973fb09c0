"""QR factorisations, and substitution in their triangular factors, on NumPy or on JAX."""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dtrtrs

from jaxridge.numerics.arrays import (
    Array,
    Either,
    constant,
    full_precision,
    namespace,
    nonzero,
    on_host,
)

QR_BLOCK = 256  # rows. In a longer sum, the rounding errors of repeated values add up


def triangle(A: Array, z: Array) -> tuple[Array, Array, Array]:
    """R, Qᵀz and c, with ‖Aw − z‖² = ‖Rw − Qᵀz‖² + c. A is not wide.

    Many rows go through a tree of blocks (Demmel, Grigori, Hoemmen and Langou, 2012).
    """
    stacked = _stacked_triangle if namespace(A, z) is np else _traced_triangle
    size = max(QR_BLOCK, 8 * A.shape[1])
    if len(A) <= 2 * size:
        return stacked(A, z)
    padding = [(0, -len(A) % size), (0, 0)]
    blocks = (namespace(A).pad(M, padding).reshape(-1, size, M.shape[1]) for M in (A, z))
    R, z, c = stacked(*blocks)
    R, z, rest = triangle(R.reshape(-1, R.shape[2]), z.reshape(-1, z.shape[2]))
    return R, z, rest + c.sum(axis=0)


def _stacked_triangle(A: Array, z: Array) -> tuple[Array, Array, Array]:
    xp = namespace(A, z)
    p = A.shape[-1]
    if z.shape[-1] <= p:
        T = xp.linalg.qr(xp.concatenate([A, z], axis=-1), mode="r")
        return T[..., :p, :p], T[..., :p, p:], (T[..., p:, p:] ** 2).sum(axis=-2)
    Q, R = xp.linalg.qr(A)  # which avoids a targets × targets matrix
    rotated = Q.swapaxes(-1, -2) @ z
    return R, rotated, ((z - Q @ rotated) ** 2).sum(axis=-2)


# The derivative of `qr` has products of its own, which grad(jit(f)) traces after f has returned.
_traced_triangle = jax.custom_jvp(_stacked_triangle)
_traced_triangle.defjvp(full_precision(lambda *both: jax.jvp(_stacked_triangle, *both)))


def solve_upper(R: Either, b: Either, *, transpose: bool = False) -> Either:
    """Solve R x = b, or Rᵀx = b, by substitution."""
    if namespace(R, b) is not np:
        return cast(Either, jax.scipy.linalg.solve_triangular(R, b, trans=int(transpose)))
    if b.size == 0:
        return np.zeros(b.shape)
    if b.size <= max(R.size, 2**16):  # LAPACK's own wrapper: SciPy's checks outlast a small solve
        lower = not np.asarray(R).flags.f_contiguous
        x, zero = dtrtrs(R.T if lower else R, b, lower=lower, trans=transpose != lower)
        if zero:
            raise np.linalg.LinAlgError("Singular matrix")
        return x
    # SciPy's BLAS has its own threads, which would go on spinning against NumPy's. An upper
    # triangle is its own LU factor, so NumPy's general solver does the same substitution.
    if transpose:
        return np.linalg.solve(R.T[::-1, ::-1], b[::-1])[::-1].copy()
    return np.linalg.solve(R, b)


def pivoted_qr(matrix: Either) -> tuple[Either, Either, Either]:
    """Q, R, order with matrix[:, order] = QR, accurate row by row whatever the rows' sizes."""
    xp = namespace(matrix)
    rows = xp.argsort(-xp.max(abs(matrix), axis=1, initial=0))
    if xp is np:
        Q, R, order = scipy.linalg.qr(
            matrix[rows], mode="economic", pivoting=True, check_finite=False
        )
    else:
        order = _pivot_order(constant(matrix))
        Q, R = jnp.linalg.qr(matrix[rows][:, order])
    return Q[xp.argsort(rows)], R, order


def _pivot_order(matrix: Array) -> jax.Array:
    """By Gram-Schmidt, longest remainder first. LAPACK's pivoting runs on no accelerator."""
    p = matrix.shape[1]

    def eliminate(
        step: jax.Array, state: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        rest, turn = state
        squares = jnp.where(turn == p, (rest * rest).sum(axis=0), -1)
        j = jnp.argmax(squares)
        rest -= jnp.outer(rest[:, j] / nonzero(squares[j]), rest[:, j] @ rest)
        return rest, turn.at[j].set(step)

    scaled = jnp.asarray(matrix / nonzero(jnp.max(jnp.abs(matrix), initial=0)))
    turn = jnp.full_like(scaled, p, int, shape=p)  # under shard_map it varies as the matrix does
    return jnp.argsort(jax.lax.fori_loop(0, min(matrix.shape), eliminate, (scaled, turn))[1])


def smallest_singular_value(R: Array) -> float:
    """Of an invertible triangular matrix. Large ones get an estimate by inverse iteration."""
    if len(R) <= 64:
        return np.linalg.svd(R, compute_uv=False)[-1]
    R = np.asfortranarray(R) if on_host(R) else R
    v: Array = np.random.default_rng(0).standard_normal(len(R))
    for _ in range(8):
        v = solve_upper(R, solve_upper(R, v / np.linalg.norm(v), transpose=True))
    return np.linalg.norm(v) ** -0.5
