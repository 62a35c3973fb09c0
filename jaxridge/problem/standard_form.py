"""Standard form: a problem with a penalty matrix, as one with the identity after some free columns.

With L·T = [0 Q] for an orthonormal Q, the unknowns v of θ = T·v have ‖Lθ‖ = ‖v[n_free:]‖. T comes
from a pivoted QR of L, in units where A's columns have equal lengths (Drmač, 1998). So A·T adds
only short columns to long ones, and a column 1e15 times the others does not swamp them.
"""

from dataclasses import replace

import numpy as np

from jaxridge.numerics.arrays import (
    Array,
    hosted,
    namespace,
    nonzero,
    norms,
    on_host,
    pivoted_qr,
    solve_upper,
)
from jaxridge.problem import rank
from jaxridge.problem.data.null import Null
from jaxridge.problem.model.penalty import Diagonal, Matrix
from jaxridge.problem.quadratic import Problem, cached_per_problem


@cached_per_problem
def standard(problem: Problem) -> tuple[Problem, Array]:
    """The problem in v, and T. Only the original problem can turn θ into coefficients."""
    assert isinstance(problem.penalty, Matrix)
    xp = namespace(problem.A)
    T, free, condition = _transformation(problem.penalty, problem.lengths)
    A = problem.A @ T
    # A product that cancels leaves rounding errors, which must not pass for a short column.
    noise = rank.tolerance(A) * norms(problem.lengths[:, None] * T)
    T, redundant = _without_shared_null_space(T, A, free, noise * condition)
    A = xp.where((redundant | (norms(A) <= noise))[None], 0, A)
    listed = tuple(np.flatnonzero(free).tolist()) if on_host(A) else ()
    penalty = Diagonal((~free).astype(A.dtype), listed)
    null = problem.null and _null_space(hosted(A), hosted(noise), problem.null)
    return replace(problem, A=A, penalty=penalty, null=null), T


@cached_per_problem
def null_projector(problem: Problem) -> np.ndarray:
    """P, such that θ − Pθ has the same fit as θ and the least penalty.

    It owes nothing to T, so Pθ measures what a solution in standard form has missed.
    """
    assert problem.null is not None
    # Balanced vectors keep L·N well conditioned, whatever the columns' units.
    N = problem.null.balanced(np.ones(len(problem.d))).vectors
    return hosted(projector_onto(N, problem.penalty.dense()))


def projector_onto(N: Array, L: Array) -> Array:
    """N(LN)⁺L: the part of θ, along N's columns, whose removal lowers ‖Lθ‖ the most."""
    xp = namespace(N, L)
    qr = rank.reveal(L @ N, rank.tolerance(L) * norms(xp.abs(L) @ xp.abs(N)))
    parts = solve_upper(qr.triangle, xp.where(qr.independent[:, None], qr.Q.T @ L, 0))
    return (N / qr.noise[None])[:, qr.order[: len(parts)]] @ parts


def _transformation(penalty: Matrix, lengths: Array) -> tuple[Array, Array, Array]:
    """T, which of its columns are free, and the condition number of L's independent columns."""
    xp = namespace(lengths)
    qr = penalty.revealed()
    keep = qr.independent
    identity = xp.eye(len(keep), dtype=lengths.dtype)
    L = xp.where(keep[:, None], qr.R, 0)[:, xp.argsort(qr.order)] * qr.noise[None]
    shortest = xp.min(xp.where(lengths > 0, lengths, nonzero(lengths.max())))
    scale = xp.where(lengths > 0, lengths, shortest)
    _, R, order = pivoted_qr(L / scale[None])
    # With R = [R₁ R₂; 0 0], the inverse of [R₁ R₂; 0 I] is [R₁⁻¹ | null vectors].
    inverse = solve_upper(xp.where(keep[:, None], R, identity), identity)
    T = inverse[xp.argsort(order)] / scale[:, None]
    T = T / xp.where(keep, 1, norms(T))[None]
    condition = norms(solve_upper(qr.triangle, identity) * keep.astype(T.dtype)[None]).max()
    return T[:, ::-1], ~keep[::-1], xp.maximum(condition / rank.tolerance(T), 1)


def _without_shared_null_space(
    T: Array, A: Array, free: Array, noise: Array
) -> tuple[Array, Array]:
    """T, made orthogonal to the θ that neither the rows nor L see, and its redundant columns.

    There are such θ with B-splines, which sum to a constant that neither centred rows nor
    differences see. Of all the minimisers, this picks the one nearest to the prior.
    """
    xp = namespace(T)
    qr = rank.reveal(_not_wide(xp.where(free[None], A, 0)), noise)
    shared = ~qr.independent & free[qr.order]
    if on_host(T) and not shared.any():
        return T, shared
    unseen = xp.where(shared[None], T @ qr.null_vectors()[0], 0)
    padding = xp.diag((~shared).astype(T.dtype))  # stands in for the columns that are 0
    Q = xp.linalg.qr(xp.vstack([padding, unseen / nonzero(norms(unseen))[None]]))[0][len(T) :]
    redundant = shared[xp.argsort(qr.order)]
    return xp.where(redundant[None], 0, T - Q @ (Q.T @ T)), redundant


def _null_space(A: np.ndarray, noise: np.ndarray, known: Null) -> Null:
    """Of the transformed columns. It must be as large as the `known` one of the original."""
    if len(known.dependent) == 0:
        return known
    qr = rank.reveal(_not_wide(A), noise)
    vectors, error = (part[:, ~qr.independent] for part in qr.null_vectors())
    dependent = qr.order[~qr.independent]
    ratio = qr.noise[dependent]
    certain = known.certain and len(dependent) == len(known.dependent)
    return Null(hosted(vectors * ratio), hosted(dependent), hosted(error * ratio), certain)


def _not_wide(A: Array) -> Array:
    return namespace(A).pad(A, [(0, max(A.shape[1] - len(A), 0)), (0, 0)])
