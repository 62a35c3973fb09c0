"""Changes of unknowns that leave a problem no direction that its rows do not see.

At the minimum lam·LᵀLθ = Aᵀ(z − Aθ). So at every lam, and in the limit of 0, LᵀLθ lies in the span
of A's rows. Among those θ the problem has full rank, and no more unknowns than rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from jaxridge.numerics.arrays import Array, hosted, namespace, nonzero, norms, on_host, rough_norms
from jaxridge.numerics.control import unless
from jaxridge.numerics.triangular import pivoted_qr, solve_upper
from jaxridge.problem import rank
from jaxridge.problem.factors.deflation import Deflation, deflate
from jaxridge.problem.factors.dual import RowSpace, dual_form
from jaxridge.problem.model.penalty import Diagonal, Matrix
from jaxridge.problem.quadratic import Problem, cached_per_problem

FEW_COLUMNS = 64  # up to which the rule for rank costs too little to be worth avoiding


class Step(Protocol):
    def lift(self, v: Array) -> Array:
        """From the new unknowns to the old."""

    def lower(self, g: Array) -> Array:
        """The transpose of `lift`, which takes a gradient the other way."""

    def drift(self, theta: Array, u: Array) -> Array:
        """A bound on how far this step's own errors move each of the old unknowns."""


class Linear(NamedTuple):
    """θ = T·v."""

    T: Array

    def lift(self, v: Array) -> Array:
        return self.T @ v

    def lower(self, g: Array) -> Array:
        return self.T.T @ g

    def drift(self, theta: Array, u: Array) -> Array:
        return 0 * theta


@dataclass(frozen=True)
class Basis:
    """Maps the unknowns of a reduced problem to θ. The last step is nearest to them."""

    steps: tuple[Step, ...] = ()
    certain: bool = True  # False if the rank could not be decided

    @property
    def dual(self) -> RowSpace | None:
        return next((step for step in self.steps if isinstance(step, RowSpace)), None)

    @property
    def deflation(self) -> Deflation | None:
        return next((step for step in self.steps if isinstance(step, Deflation)), None)

    def then(self, step: Step) -> Basis:
        return replace(self, steps=(*self.steps, step))

    def lift(self, v: Array) -> Array:
        for step in reversed(self.steps):
            v = step.lift(v)
        return v

    def lower(self, g: Array) -> Array:
        for step in self.steps:
            g = step.lower(g)
        return g

    def drift(self, v: Array, u: Array) -> Array:
        """How far θ may be from the true span. `u` is ‖u‖ in LᵀLθ = Aᵀu, for each target."""
        moved = None
        for step in reversed(self.steps):
            v = step.lift(v)
            own = step.drift(v, u)
            moved = own if moved is None else own + namespace(v).abs(step.lift(moved))
        return 0 * v if moved is None else moved


class Reduced(NamedTuple):
    problem: Problem
    small: Problem  # the same, in the new unknowns
    basis: Basis

    @staticmethod
    def unchanged(problem: Problem) -> Reduced:
        return Reduced(problem, problem, Basis(certain=not problem.null or problem.null.certain))

    def drift(self, theta: Array, v: Array, solve: Callable[[Array], Array]) -> Array:
        """The error of θ = basis.lift(v) that comes from not knowing the null space exactly."""
        problem, _, basis = self
        L = problem.penalty
        # At the minimum LᵀLθ = Aᵀu, and ‖u‖ says how far errors in A turn the span of its rows.
        u = rough_norms(problem.A @ solve(L.pull(theta))) if basis.dual else 0 * problem.c
        moved = basis.drift(v, u)
        if basis.deflation is not None and (seen := basis.deflation.seen) is not None:
            moved += abs(seen @ ((L @ seen).T @ (L @ theta)))  # the way left to the least penalty
        return moved


def full_rank_form(problem: Problem, evidence: rank.Evidence = rank.NO_EVIDENCE) -> Reduced:
    """Without its null space. If that is not known yet, the rule for rank finds it."""
    if problem.null is not None:
        return (
            Reduced(problem, *_deflated(problem))
            if len(problem.null.dependent)
            else Reduced.unchanged(problem)
        )
    few = not on_host(problem.A) and len(problem.d) <= FEW_COLUMNS
    if few or not (problem.wide and isinstance(problem.penalty, Diagonal)):
        return _by_the_rule(problem, evidence)
    square, row_space = dual_form(problem)
    if not problem.free:
        return Reduced(problem, square, Basis((row_space,)))
    _, small, basis = _by_the_rule(square, evidence)  # the free columns may repeat the others
    return Reduced(problem, small, Basis((row_space, *basis.steps)))


@cached_per_problem
def _deflated(problem: Problem) -> tuple[Problem, Basis]:
    assert problem.null is not None
    small, deflation = deflate(problem)
    # Beside a column far from 0, a dependency's constant term can be lost to rounding.
    N = problem.null.vectors
    hold = (norms(problem.A @ N) <= rank.VISIBLE * (problem.lengths @ abs(N))).all()
    return small, Basis((deflation,), problem.null.certain and bool(hold))


def _by_the_rule(problem: Problem, evidence: rank.Evidence) -> Reduced:
    def decided() -> Problem:
        null, noise, _ = rank.dependencies(problem.A, problem.z, problem.c, problem.noise, evidence)
        return replace(problem, null=null, noise=noise)

    def deflated() -> tuple[Array, Array, Array | None, Deflation]:
        small, deflation = deflate(found := decided())
        return small.A, small.penalty.values, found.noise, deflation

    if on_host(problem.A):
        return full_rank_form(decided())
    if len(problem.d) > FEW_COLUMNS and not problem.wide and isinstance(problem.penalty, Diagonal):
        plain = rank.is_plainly_full(problem.A, problem.noise, evidence)
        same: tuple = (
            problem.A,
            problem.d,
            evidence.summed * problem.lengths,
            Deflation.identity(problem),
        )
        A, L, noise, deflation = unless(plain, same, deflated)
    else:
        A, L, noise, deflation = deflated()
    small = replace(problem, A=A, penalty=Matrix(L) if L.ndim == 2 else Diagonal(L))
    return Reduced(replace(problem, noise=noise), small, Basis((deflation,)))


def standard_form(problem: Problem) -> Reduced:
    """A form of full rank whose penalty is diagonal: the identity, after some free columns."""
    problem, small, basis = reduced = full_rank_form(problem)
    if not isinstance(small.penalty, Matrix):
        return reduced
    T, penalised = _transformation(small.penalty, hosted(small.lengths))
    small = replace(small, A=small.A @ T, penalty=Diagonal.of(1.0 * penalised))
    return Reduced(problem, small, basis.then(Linear(T)))


def _transformation(penalty: Matrix, lengths: np.ndarray) -> tuple[Array, Array]:
    """T, with L·T = [0 Q] for an orthonormal Q, and which of its columns are penalised.

    It comes from a pivoted QR of L, in units where A's columns have equal lengths (Drmač, 1998). So
    A·T adds only short columns to long ones, and none is swamped.
    """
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
