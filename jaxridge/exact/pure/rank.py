"""The rank of traced rows, by the one rule. Finding it may cost more than the solution does."""

import jax.numpy as jnp

from jaxridge.exact.pure.objective import Objective
from jaxridge.numerics.arrays import Array, epsilon, nonzero
from jaxridge.numerics.control import unless
from jaxridge.numerics.gram import exceeds, weighted_product
from jaxridge.problem import rank


def rank_of(J: Objective, *, by_products: bool) -> Array:
    """With `by_products`, tall rows are only multiplied, so sharded ones stay where they are."""
    if J.wide:
        return _by_qr(J)
    G = J.normal_equations()[0]
    lengths = jnp.sqrt(jnp.diag(G))
    noise = J.uncertainty() * jnp.hypot(lengths, J.mean)

    def revealed() -> Array:
        if not by_products:
            return _by_qr(J)
        # Where no rows are left to measure short directions, the products' rounding hides them.
        floor = 0.0 if J.products is None else jnp.sqrt(J.precision + rank.tolerance(G))
        return _revealed(_factor(J, G), jnp.maximum(noise, floor * lengths))

    # If G outweighs all that rounding could have put there, only the columns of zeros are null.
    rounding = jnp.sqrt((epsilon(G) ** 0.5 + J.precision) * lengths**2 + len(G) * noise**2)
    is_zero = lengths == 0
    is_plain = exceeds(G + jnp.diag(is_zero), jnp.where(is_zero, 0, rounding))
    full: Array = jnp.sum(~is_zero, dtype=jnp.int32)
    return unless(is_plain, full, revealed)


def _by_qr(J: Objective) -> Array:
    problem = J.compressed()
    assert problem.noise is not None
    return _revealed(problem.A, jnp.maximum(problem.noise, J.precision * problem.lengths))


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
