"""The rank of traced rows, by the one rule. Finding it may cost more than the solution does."""

import jax.numpy as jnp

from jaxridge.exact.pure.kernels import weighted_product
from jaxridge.exact.pure.objective import Objective
from jaxridge.exact.pure.transforms import unless
from jaxridge.numerics.arrays import Array, epsilon, nonzero
from jaxridge.problem import rank


def rank_of(J: Objective, *, by_products: bool) -> Array:
    """With `by_products`, tall rows are only multiplied, so sharded ones stay where they are."""
    if J.wide:
        return _revealed(J.compressed().A, J.noise())
    G = J.normal_equations()[0]
    lengths = jnp.sqrt(jnp.diag(G))
    noise = J.noise()

    def revealed() -> Array:
        floor = J.precision
        if by_products and J.products is not None:  # no rows are left to measure short directions
            floor = jnp.sqrt(J.precision + rank.tolerance(G))
        A = _factor(J, G) if by_products else J.compressed().A
        return _revealed(A, jnp.maximum(noise, floor * lengths))

    # If G stays positive definite without all that rounding could have put there, nothing is null.
    margin = (epsilon(G) ** 0.5 + J.precision) * lengths**2 + len(G) * noise**2
    T = jnp.linalg.cholesky(G - jnp.diag(jnp.where(lengths > 0, margin, -1)))
    full: Array = (lengths > 0).sum(dtype=jnp.int32)
    return unless(jnp.isfinite(T).all(), full, revealed)


def _revealed(A: Array, noise: Array) -> Array:
    if len(A) == 0:  # centring leaves nothing of a single row
        return jnp.zeros((), jnp.int32)
    return jnp.sum(rank.reveal(A, noise).independent, dtype=jnp.int32)


def _factor(J: Objective, G: Array) -> Array:
    """R with RᵀR = AᵀA, from two Gram products (Stathopoulos and Wu, 2002).

    In the eigenvectors of the first, each short direction is a column of its own, and the second
    product is accurate relative to each column.
    """
    if J.products is not None:
        return _square_root(G)
    lengths = nonzero(jnp.sqrt(jnp.diag(G)))
    V = jnp.linalg.eigh(G / lengths[:, None] / lengths[None])[1]
    B = J.problem.A @ (V / lengths[:, None])
    R = _square_root(weighted_product(B, J.share, B)) @ V.T
    return R * jnp.sqrt(jnp.diag(G))[None]


def _square_root(G: Array) -> Array:
    """R with RᵀR = G, also where G is singular."""
    lengths = jnp.sqrt(jnp.diag(G))
    values, V = jnp.linalg.eigh(G / nonzero(lengths)[:, None] / nonzero(lengths)[None])
    return jnp.sqrt(jnp.maximum(values, 0))[:, None] * V.T * lengths[None]
