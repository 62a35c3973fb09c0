"""The dual form, for more features than rows.

At the minimum lam·d²∘θ = Aᵀ(z − Aθ), so d∘θ lies in the span of the rows of A/d. In an orthonormal
basis of that span the problem is square, and no features × features matrix is ever formed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jaxridge.numerics import gram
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
from jaxridge.problem.deflation import Deflation, deflate
from jaxridge.problem.model.penalty import Diagonal, Matrix
from jaxridge.problem.quadratic import Problem, cached_per_problem
from jaxridge.problem.standard_form import null_projector, standard


@dataclass(frozen=True)
class Basis:
    """Maps the reduced problem's unknowns to θ. Free columns come first and map to themselves."""

    Q: Array | None = None  # None is the identity
    R: Array | None = None  # if given, the orthonormal basis is Q·R⁻¹, which is never formed
    inverse: Array | None = None  # 1/d, and 0 for a free column
    free: tuple[int, ...] = ()
    deflation: Deflation | None = None  # applied next: to the unknowns with their null directions
    T: Array | None = None  # applied last: from a penalty matrix's standard form to θ
    projector: np.ndarray | None = None  # with T and a deflation, the `null_projector`
    sizes: Array | None = None  # what the reduced columns' errors go with, if not their own lengths
    certain: bool = True  # False if the rank could not be decided

    @property
    def identity(self) -> bool:
        return self.Q is None and self.deflation is None and self.T is None

    def lift(self, v: Array) -> Array:
        v = self._widen(v)
        v = v if self.deflation is None else self.deflation.lift(np.asarray(v))
        return v if self.T is None else self.T @ v

    def lower(self, g: Array) -> Array:
        """The transpose of `lift`, which takes a gradient in θ to the reduced problem."""
        g = g if self.T is None else self.T.T @ g
        g = g if self.deflation is None else self.deflation.lower(np.asarray(g))
        if self.Q is None:
            return g
        assert self.inverse is not None
        rest = self.Q.T @ (self.inverse[:, None] * g)
        rest = rest if self.R is None else solve_upper(self.R, rest, transpose=True)
        return namespace(g).vstack([g[np.array(self.free, int)], rest])

    def drift(self, v: Array) -> Array:
        """A bound on how far the errors of the deflated null vectors move each entry of θ."""
        if self.deflation is None:
            return 0 * self.lift(v)
        moved = self.deflation.drift(self.deflation.lift(np.asarray(v)))
        if self.T is None:
            return moved
        return np.abs(self.T) @ moved + np.abs(hosted(self.projector) @ self.lift(v))

    def drift_off_span(self, errors: Array) -> Array:
        """How far each entry of θ moves outside the rows' span, given these errors in LᵀLθ."""
        assert self.Q is not None and self.inverse is not None
        xp = namespace(errors)
        errors = errors if self.T is None else errors @ xp.abs(self.T)
        share = 1 if self.R is not None else xp.sqrt(abs(1 - (self.Q**2).sum(axis=1)))
        moved = self.inverse * norms((errors * self.inverse * share)[:, None]) / len(errors) ** 0.5
        return moved if self.T is None else abs(self.T) @ moved

    def _widen(self, v: Array) -> Array:
        if self.Q is None:
            return v
        assert self.inverse is not None
        n_free = len(self.free)
        rest = v[n_free:] if self.R is None else solve_upper(self.R, v[n_free:])
        theta = self.inverse[:, None] * (self.Q @ rest)
        if isinstance(theta, np.ndarray):
            theta[list(self.free)] = v[:n_free]
            return theta
        return theta.at[np.array(self.free, int)].set(v[:n_free])


def reduced_form(problem: Problem) -> tuple[Problem, Basis]:
    """An equivalent problem with a diagonal penalty, that is not wide and has no known null vector.

    Under JAX a penalty matrix's problem stays as wide as it is: its free directions have no shape.
    """
    if isinstance(problem.penalty, Matrix):
        diagonal, T = standard(problem)
        small, basis = reduced_form(diagonal) if on_host(problem.A) else (diagonal, Basis())
        projector = None if basis.deflation is None else null_projector(problem)
        return small, replace(basis, T=T, projector=projector)
    null = problem.null if on_host(problem.A) else None
    if null and 0 < len(null.dependent) < len(problem.d):
        deflated, deflation = deflate(problem)
        return deflated, Basis(deflation=deflation, certain=null.certain)
    if problem.wide and not null:
        return _dual_form(problem)
    return problem, Basis(certain=not null or null.certain)


@cached_per_problem
def _dual_form(problem: Problem) -> tuple[Problem, Basis]:
    A = problem.A
    d = problem.d
    xp = namespace(problem.A)
    k = len(A)
    free = np.array(problem.free, int)
    penalised = xp.asarray(~np.isin(np.arange(len(d)), free))
    inverse = xp.where(penalised, 1 / xp.where(penalised, d, 1), 0)
    B = A if on_host(A) and (d == 1).all() else A * inverse[None]
    R = gram.cholesky(hosted(B @ B.T)) if on_host(A) and gram.worthwhile(len(d), k) else None
    squared = R is not None and bool(np.diag(R).all())
    square: Array
    if R is not None and squared:
        basis = Basis(B.T, R, inverse, problem.free)
        square = R.T
    else:
        basis, square = _by_qr(B, inverse, problem.free)
        basis = replace(basis, sizes=xp.concatenate([norms(A[:, free]), basis.sizes]))
    return replace(
        problem,
        A=xp.hstack([A[:, free], square]) if len(free) else square,
        penalty=Diagonal.standard(len(free), square.shape[1], d),
        squared=problem.squared or squared,
        null=None,
    ), basis


def _by_qr(B: Array, inverse: Array, free: tuple[int, ...]) -> tuple[Basis, Array]:
    xp = namespace(B)
    k = len(B)
    if k == 0:  # one row, centred
        B = xp.zeros((1, B.shape[1]), B.dtype)
    Q, R, order = pivoted_qr(B.T)
    # Step j leaves rounding errors in proportion to the columns that are still to be eliminated.
    sizes = xp.sort(norms(B))
    top = nonzero(sizes[-1])
    remaining = top * xp.sqrt(xp.cumsum((sizes / top) ** 2))[::-1][: len(R)]
    keep = (abs(xp.diag(R)) > rank.tolerance(R) * remaining).astype(R.dtype)
    square = (R * keep[:, None]).T[xp.argsort(order)]
    return Basis(Q * keep[None], None, inverse, free, sizes=remaining), square[:k]
