"""Standard form: a problem with a penalty matrix, as one with the identity after some free columns.

With L·T = [0 Q] for an orthonormal Q, the unknowns v of θ = T·v have ‖Lθ‖ = ‖v[n_free:]‖. T comes
from a pivoted QR of L, in units where A's columns have equal lengths (Drmač, 1998). So A·T adds
only short columns to long ones, and a column 1e15 times the others does not swamp them.
"""

from dataclasses import replace

import numpy as np

from jaxridge.numerics.arrays import Array, hosted, nonzero, norms, pivoted_qr, solve_upper
from jaxridge.problem.factors.reduced import Linear, Reduced, full_rank_form
from jaxridge.problem.model.penalty import Diagonal, Matrix
from jaxridge.problem.quadratic import Problem


def standard_form(problem: Problem) -> Reduced:
    """A form of full rank whose penalty is diagonal."""
    problem, small, basis = reduced = full_rank_form(problem)
    if not isinstance(small.penalty, Matrix):
        return reduced
    T, penalised = _transformation(small.penalty, hosted(small.lengths))
    small = replace(small, A=small.A @ T, penalty=Diagonal.of(1.0 * penalised))
    return Reduced(problem, small, basis.then(Linear(T)))


def _transformation(penalty: Matrix, lengths: np.ndarray) -> tuple[Array, Array]:
    """T, and which of its columns are penalised."""
    qr = penalty.revealed()
    keep = qr.independent
    identity = np.eye(len(keep))
    L = np.where(keep[:, None], qr.R, 0)[:, np.argsort(qr.order)] * qr.noise
    scale = nonzero(lengths)
    _, R, order = pivoted_qr(L / scale)
    # With R = [R₁ R₂; 0 0], the inverse of [R₁ R₂; 0 I] is [R₁⁻¹ | null vectors].
    inverse = solve_upper(np.where(keep[:, None], R, identity), identity)
    T = inverse[np.argsort(order)] / scale[:, None]
    T = T / np.where(keep, 1, norms(T))
    return T[:, ::-1], keep[::-1]
