"""The one rule for rank, for rows that are traced and so cannot be looked at again.

Two kinds of rounding can pass for a direction: that of a long QR, which repeated values add up
instead of cancelling, and that of the inputs themselves. A second QR removes the first, and
directions no larger than the second are dropped.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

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
from jaxridge.problem.data.summary import Summary, centre
from jaxridge.problem.data.ulps import ULPS
from jaxridge.problem.quadratic import Problem

ARITHMETIC = 3  # eps: what the factorisations leave of a column that is exactly dependent
FEW_ROWS = 32  # too few for their rounding to add up
NEGLIGIBLE = 1e3  # a term of a dependence that exceeds its noise by more than this is always kept


def uncertainty(F: Array, eps: float) -> Array:
    """How far each value may be from what was meant. Whole numbers that a float holds are exact."""
    F, bits = constant(F), f"int{8 * F.dtype.itemsize}"
    exponent = np.array(np.inf, F.dtype).view(bits)  # as a mask, it is far quicker than frexp
    ulp = eps * (F.view(bits) & exponent).view(F.dtype)
    return jnp.where((jnp.round(F) == F) & (ulp <= 1), 0, ULPS * ulp)


def with_constants(F: Array, share: Array, noise: Array) -> Array:
    """F, with each column that varies by no more than its noise made exactly constant."""
    values, heaviest = constant(F), jnp.argmax(share)
    gap = jnp.where(share[:, None] > 0, values[heaviest][None] - values, 0)
    beyond = abs(gap) > jnp.maximum(noise, noise[heaviest][None])
    return F + jnp.where(beyond.any(axis=0)[None], 0, gap)


def summarize(F: Array, Y: Array, share: Array) -> Summary:
    """The summary, with an error that does not grow with the rows. Only the mean has a slope."""
    rough, (n, p) = centre(F, Y, share), F.shape
    if n <= max(p + 1, FEW_ROWS):
        return replace(rough, R=constant(rough.R), z=constant(rough.z)).compress()
    origin, root = constant(rough.origin + rough.shift), jnp.sqrt(constant(share))[:, None]
    F, Y = F - origin[None, :p], Y - origin[None, p:]
    # The mean is rounded too, so a column of ones goes first and takes what is left of it.
    rows = replace(rough, R=jnp.hstack([root, root * F]), z=root * Y, reflected=False)
    R, z, c = _triangle(constant(rows))
    shift = jnp.concatenate([share @ F, share @ Y])
    return replace(rows, origin=origin, shift=shift, R=R[1:, 1:], z=z[1:], c=c)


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


def without_noise(
    problem: Problem, share: Array, noise: Array, *, monomials: bool
) -> tuple[Problem, Array]:
    """The problem with every dependence that holds to within rounding made exact.

    Also returns the size of what each column lost, where that may have been a real direction: one
    that the inputs hold, but that this dtype's arithmetic, or its rounded monomials, do not.
    """
    A = problem.A
    if len(A) == 0:
        return problem, 0 * problem.d
    reach = share * (1 - share) if problem.centred else share
    lengths, p = norms(A), problem.n_features
    relative = jnp.where(lengths[None, :p] > 0, noise / lengths[None, :p], 0)
    given = lengths * jnp.pad(jnp.sqrt(reach @ relative**2), (0, int(problem.ones)))
    unit = nonzero(jnp.maximum(given, rank_tolerance(A) * lengths))  # so that noise has size 1
    Q, R, order = pivoted_qr(A / unit[None])
    k, sizes = len(R), norms(R)
    keep = abs(jnp.diag(R)) > 1
    identity = jnp.eye(k, dtype=R.dtype)
    basic = jnp.where(keep[:, None] & keep[None], R[:, :k], identity)
    # Each column as a sum of the independent ones. A term that noise can explain is left out, or
    # it would be magnified by the ratio of the columns' units.
    terms = solve_upper(basic, jnp.where(keep[:, None], R, 0))
    doubt = jnp.minimum(norms(solve_upper(basic, identity).T), NEGLIGIBLE / nonzero(sizes[:k]))
    terms = jnp.where(jnp.abs(terms) > doubt[:, None], terms, 0)
    independent = jnp.pad(keep, (0, len(sizes) - k), constant_values=keep.all())
    clean = jnp.where(independent[None], R, basic @ terms)[:, jnp.argsort(order)] * unit[None]
    z = jnp.where(keep[:, None], Q.T @ problem.z, 0)
    c = problem.c + ((problem.z - Q @ z) ** 2).sum(axis=0)
    left = norms(jnp.where(keep[:, None], 0, R))
    rounded = jnp.maximum((given / unit)[order], ARITHMETIC * epsilon(A) * sizes)
    explained = jnp.hypot(rounded, norms(rounded[:k, None] * terms))
    limit: Array = rank_tolerance(A) * sizes if monomials else explained
    lost = jnp.where(left > limit, left, 0)[jnp.argsort(order)] * unit
    return replace(problem, A=clean, z=z, c=c), lost
