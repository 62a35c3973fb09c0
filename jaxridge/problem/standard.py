"""A problem with a penalty matrix, as one with the identity after some free columns."""

from dataclasses import replace

from jaxridge.numerics.arrays import Array, namespace, nonzero, norms, pivoted_qr, rank_tolerance
from jaxridge.problem.model.penalty import Matrix, StandardForm
from jaxridge.problem.quadratic import Problem, for_every_lam


@for_every_lam
def standard(problem: Problem) -> tuple[Problem, StandardForm]:
    """The problem in v, where θ = T·v. Only the original can turn θ into coefficients."""
    assert isinstance(problem.penalty, Matrix)
    xp, form = namespace(problem.A), problem.penalty.standard_form()
    A, free = problem.A @ form.T, form.penalty.lengths[None] == 0
    # A product that cancels leaves rounding errors, which must not pass for a small column. That
    # is common: B-splines sum to a constant, which neither centred rows nor differences see.
    terms = nonzero(norms(norms(problem.A)[:, None] * form.T))[None]
    noise = rank_tolerance(A)
    unseen = _without_noise(xp.where(free, A / terms, 0), noise * form.condition) * terms
    A = xp.where(free, unseen, xp.where(norms(A)[None] > noise * terms, A, 0))
    return replace(problem, A=A, penalty=form.penalty, null=None), form


def _without_noise(B: Array, noise: Array) -> Array:
    """B, with every dependence among its columns that holds to within `noise` made exact."""
    if B.size == 0:
        return B
    xp, (Q, R, order) = namespace(B), pivoted_qr(B)
    return (Q @ xp.where(xp.abs(R) > noise, R, 0))[:, xp.argsort(order)]
