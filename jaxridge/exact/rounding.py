"""The one rule for rank, for rows that are traced and so cannot be looked at again.

Two kinds of rounding can pass for a direction: that of a long QR, which repeated values add up
instead of cancelling, and that of the inputs themselves. A second QR removes the first, and
directions no larger than the second are dropped.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp

from jaxridge.data.dependence import ULPS
from jaxridge.data.summary import Summary, centre
from jaxridge.numerics.arrays import (
    Array,
    constant,
    epsilon,
    nonzero,
    norms,
    pivoted_qr,
    rank_tolerance,
    solve_upper,
)
from jaxridge.problem.quadratic import Problem

NEGLIGIBLE = 1e3  # a term of a dependence that exceeds its noise by more than this is always kept


def uncertainty(F: Array, eps: float) -> Array:
    """How far each value may be from what was meant. Whole numbers that a float holds are exact."""
    F = constant(F)
    whole, ulp = jnp.round(F) == F, jnp.ldexp(jnp.asarray(eps / 2, F.dtype), jnp.frexp(F)[1])
    return jnp.where(whole & (ulp <= 1), 0, ULPS * ulp)


def with_constants(F: Array, share: Array, noise: Array) -> Array:
    """F, with each column that varies by no more than its noise made exactly constant."""
    counted, values = share[:, None] > 0, constant(F)
    gap = jnp.where(counted, values[jnp.argmax(share)][None] - values, 0)
    level = abs(gap).max(axis=0) <= jnp.where(counted, noise, 0).max(axis=0)
    return F + jnp.where(level[None], gap, 0)


def summarize(F: Array, Y: Array, share: Array) -> Summary:
    """The summary, with an error that does not grow with the rows. Only the mean has a slope."""
    rough, (n, p) = centre(F, Y, share), F.shape
    if n <= p + 1:
        return replace(rough, R=constant(rough.R), z=constant(rough.z))
    both, origin = jnp.hstack([F, Y]), constant(rough.origin + rough.shift)
    moved = both - origin[None]
    # The mean is rounded too, so a column of ones goes first and takes what is left of it.
    M = constant(jnp.sqrt(share)[:, None] * jnp.hstack([jnp.ones_like(F[:, :1]), moved]))
    rows = replace(rough, R=M[:, : p + 1], z=M[:, p + 1 :], reflected=False)
    R, z, c = _triangle(constant(rows))
    return replace(rows, origin=origin, shift=share @ moved, R=R[1:, 1:], z=z[1:], c=c)


def _triangle(rows: Summary) -> tuple[Array, Array, Array]:
    """R, z and c by QR, twice if the first leaves a pivot that its own rounding may have made."""
    first = rows.compress()
    lengths = nonzero(norms(first.R))
    _, R, order = pivoted_qr(first.R / lengths[None])
    pivots, eps = abs(jnp.diag(R)), epsilon(R)

    def again() -> tuple[Array, Array, Array]:
        # Row by row, A·P⁻¹ has columns that are either orthonormal or small, and a QR's error is
        # relative to each column.
        P = jnp.where(pivots[:, None] > eps**0.5, R, jnp.eye(len(R), dtype=R.dtype))
        B = solve_upper(P, (rows.R / lengths[None])[:, order].T, transpose=True).T
        second = replace(rows, R=B).compress()
        Q, T = jnp.linalg.qr((second.R @ P)[:, jnp.argsort(order)] * lengths[None])
        return T, Q.T @ second.z, second.c

    clear = pivots.min() > len(rows.R) * eps + eps**0.5
    return jax.lax.cond(clear, lambda: (first.R, first.z, first.c), again)


def without_noise(problem: Problem, share: Array, noise: Array) -> tuple[Problem, Array]:
    """The problem with every dependence that holds to within rounding made exact.

    Also returns whether it took the inputs' noise, beyond that of the arithmetic, to explain one.
    """
    A = problem.A
    if len(A) == 0:
        return problem, jnp.asarray(False)
    reach = share * (1 - share) if problem.centred else share
    given = jnp.pad(norms(jnp.sqrt(reach)[:, None] * noise), (0, int(problem.ones)))
    unit = nonzero(jnp.maximum(given, rank_tolerance(A) * norms(A)))  # so that noise has size 1
    Q, R, order = pivoted_qr(A / unit[None])
    k, sizes = len(R), norms(R)
    keep = abs(jnp.diag(R)) > 1
    identity = jnp.eye(k, dtype=R.dtype)
    basic = jnp.where(keep[:, None] & keep[None], R[:, :k], identity)
    # Each column as a sum of the independent ones. A term that noise can explain is left out, or
    # it would be magnified by the ratio of the columns' units.
    terms = solve_upper(basic, jnp.where(keep[:, None], R, 0))
    doubt = jnp.minimum(norms(solve_upper(basic, identity).T), NEGLIGIBLE / nonzero(sizes[:k]))
    terms = jnp.where(abs(terms) > doubt[:, None], terms, 0)
    independent = jnp.pad(keep, (0, len(sizes) - k), constant_values=keep.all())
    clean = jnp.where(independent[None], R, basic @ terms)[:, jnp.argsort(order)] * unit[None]
    z = jnp.where(keep[:, None], Q.T @ problem.z, 0)
    c = problem.c + ((problem.z - Q @ z) ** 2).sum(axis=0)
    left = norms(jnp.where(keep[:, None], 0, R))
    return replace(problem, A=clean, z=z, c=c), (left > rank_tolerance(A) * sizes).any()
