"""Changes of unknowns that leave a problem no direction that its rows do not see.

At the minimum lam·LᵀLθ = Aᵀ(z − Aθ). So at every lam, and in the limit of 0, LᵀLθ lies in the span
of A's rows. Among those θ the problem has full rank, and no more unknowns than rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from jaxridge.numerics.arrays import Array, namespace, on_host
from jaxridge.numerics.control import unless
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
            moved = own if moved is None else own + abs(step.lift(moved))
        return 0 * v if moved is None else moved


class Reduced(NamedTuple):
    problem: Problem
    small: Problem  # the same, in the new unknowns
    basis: Basis

    @staticmethod
    def unchanged(problem: Problem) -> Reduced:
        return Reduced(problem, problem, Basis(certain=not problem.null or problem.null.certain))


def reduced_form(problem: Problem) -> Reduced:
    """Without the null vectors that are known, or if none are, in the span of wide rows."""
    return (
        Reduced(problem, *_reduced(problem))
        if _is_reducible(problem)
        else Reduced.unchanged(problem)
    )


def _is_reducible(problem: Problem) -> bool:
    if problem.null is not None:
        return len(problem.null.dependent) > 0
    listed = not on_host(problem.A) and len(problem.d) <= FEW_COLUMNS
    return problem.wide and isinstance(problem.penalty, Diagonal) and not listed


@cached_per_problem
def _reduced(problem: Problem) -> tuple[Problem, Basis]:
    if problem.null is None:
        small, row_space = dual_form(problem)
        return small, Basis((row_space,))
    small, deflation = deflate(problem)
    return small, Basis((deflation,), problem.null.certain)


def full_rank_form(problem: Problem, evidence: rank.Evidence = rank.NO_EVIDENCE) -> Reduced:
    """`reduced_form`, and then the rule for rank, if that has yet to be applied."""
    reduced = reduced_form(problem)
    _, small, basis = reduced
    if problem.null is not None or (basis.dual and not problem.free):
        return reduced

    def decided() -> tuple[Array, Array, Array, Deflation]:
        null, noise, _ = rank.dependencies(small.A, small.z, small.c, small.noise, evidence)
        found, deflation = deflate(replace(small, null=null))
        return found.A, found.penalty.values, noise, deflation

    if on_host(small.A):
        null, noise, _ = rank.dependencies(small.A, small.z, small.c, small.noise, evidence)
        inner = reduced_form(replace(small, null=null, noise=noise))
        steps = (*basis.steps, *inner.basis.steps)
        return Reduced(problem if basis.dual else inner.problem, inner.small, Basis(steps))
    if len(small.d) > FEW_COLUMNS and not small.wide and isinstance(small.penalty, Diagonal):
        A, L, noise, deflation = unless(*_undeflated(small, evidence), decided)
    else:
        A, L, noise, deflation = decided()
    penalty = Matrix(L) if L.ndim == 2 else Diagonal(L)
    problem = problem if basis.dual else replace(problem, noise=noise)
    return Reduced(problem, replace(small, A=A, penalty=penalty), basis.then(deflation))


def _undeflated(
    problem: Problem, evidence: rank.Evidence
) -> tuple[Array, tuple[Array, Array, Array, Deflation]]:
    """Whether the columns are plainly independent, and what `deflate` would then stand for."""
    xp = namespace(problem.A)
    plain = rank.is_plainly_full(problem.A, problem.noise, evidence)
    noise = xp.asarray(evidence.summed * problem.lengths)
    return plain, (problem.A, problem.d, noise, Deflation.identity(problem))
