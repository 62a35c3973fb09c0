"""The safe method: QR of the rows stacked on √lam·L, after the rule for rank.

At the minimum lam·LᵀLθ = Aᵀ(z − Aθ), so LᵀLθ lies in the span of A's rows at every lam, and in the
limit of 0. Within the span of those θ the problem has full rank and is not wide, so a plain QR
solves it. This is the complete orthogonal decomposition, with elimination for its second step
(Peters and Wilkinson, 1970), which keeps the zeros that separate columns of unlike units.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxridge.exact.pure.implicit import Inverse
from jaxridge.exact.pure.objective import Fit, Objective
from jaxridge.exact.pure.transforms import saved, unless
from jaxridge.numerics.arrays import Array, constant, epsilon, nonzero, norms, solve_upper
from jaxridge.problem import accuracy, rank, traced
from jaxridge.problem.model.penalty import Diagonal
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.standard_form import projector_onto, standard

FEW_COLUMNS = 32  # up to which pivoting costs less than asking whether it is needed


def spare_digits(array: Array) -> float:
    """With this many, a cheap solution is not replaced by a safer one."""
    return 10.5 if array.dtype.itemsize == 8 else 3.5


class Span(NamedTuple):
    """The θ among which the minimiser lies at every lam."""

    basis: Array  # (unknowns, m). The columns beyond the rank are 0
    root: Array  # as `Inverse` takes it
    changes: Array  # the length by which the rule for rank changed each column of A
    lost: Array  # the part of that which may have been a real direction
    basic: Array  # the independent columns
    perturbation: Array  # (m, unknowns): the error in each column's coefficients on those
    projector: Array | None = None  # with a penalty matrix: onto what its standard form has missed


@dataclass(frozen=True)
class Reduced:
    objective: Objective
    problem: Problem  # compressed
    span: Span

    @staticmethod
    def of(J: Objective, least: Array) -> Reduced:
        """For any lam from `least` up."""
        problem = _with_a_row(J.compressed())
        least = constant(least)
        squares = problem.lengths**2 + J.mean**2
        noise = J.noise() * J.effective_roundoff(least, squares) / J.roundoff
        k, p = problem.A.shape
        if k < p or not isinstance(problem.penalty, Diagonal):
            return Reduced(J, problem, _span(J, problem, noise))

        def decided() -> Span:
            return _widened(_span(J, problem, noise), problem, least)

        if p <= FEW_COLUMNS:
            return Reduced(J, problem, decided())
        return Reduced(J, problem, unless(*_whole_space(J, problem, noise, least), decided))

    def factor(self, lam: Array, z: Array) -> tuple[Array, Callable[[Array], Array]]:
        """Qᵀz for the stack's Q, and the product with W, where WWᵀ = H⁻¹ on the span.

        That is a substitution. A product with W itself would lose the digits of the predictions.
        """
        S = self.span.basis
        m = S.shape[1]
        unused = jnp.diag(~S.any(axis=0)).astype(S.dtype)
        stack = jnp.vstack([unused, self.problem.A @ S, jnp.sqrt(lam) * (self.problem.penalty @ S)])
        z = jnp.pad(z, [(m, len(stack) - m - len(z)), (0, 0)])
        T = jnp.linalg.qr(jnp.hstack([stack, z]), mode="r")[:m]
        return T[:, m:], lambda M: S @ solve_upper(T[:, :m], M)

    def digits(self, inverse: Inverse, theta: Array, correction: Array | None = None) -> Array:
        problem = self.problem
        span = self.span
        lam = constant(inverse.lam)
        # A dropped direction of length σ would have added up to σ/(σ² + lam)·‖y‖ to Lθ.
        d = nonzero(problem.d)
        sigma = span.lost / d
        missed = sigma / nonzero(sigma**2 + jnp.where(problem.penalty.floor > 0, lam, 0)) / d
        # LᵀLθ is held in the span of the rows, so it moves when that span does.
        size = nonzero(jnp.abs(theta).max(axis=0))
        pull = jnp.abs(problem.penalty.adjoint(problem.penalty @ theta) / size[None]).max(axis=1)
        moved = (pull[span.basic] @ span.perturbation)[:, None] * accuracy.probes(
            len(d), d.dtype, seed=0
        )
        small = replace(self.objective, problem=problem, share=jnp.ones_like(lam), products=None)
        in_span = jnp.abs(replace(inverse, objective=small).on_null_space(moved)).max(axis=1)
        drift = missed[:, None] * problem.y_norm[None] + in_span[:, None] * size[None]
        if span.projector is not None:
            drift += jnp.abs(span.projector @ theta)
        found = accuracy.digits(
            problem,
            lam,
            theta,
            inverse.within,
            noise=span.changes + accuracy.SAFETY * self.objective.precision * problem.lengths,
            correction=correction,
            drift=drift,
        )
        if self.objective.monomials:
            hidden = traced.missed(problem, lam, self.objective.cancellation * problem.lengths)
            found = jnp.minimum(found, accuracy.as_digits(hidden))
        return jnp.where(jnp.isfinite(problem.lengths.sum() + problem.y_norm.sum()), found, jnp.nan)


def fit(reduced: Reduced, lam: Array) -> Fit:
    return fit_and_inverse(reduced, lam)[0]


def fit_and_inverse(reduced: Reduced, lam: Array) -> tuple[Fit, Inverse]:
    fixed = constant(lam)
    problem = reduced.problem
    z, times_W = reduced.factor(fixed, problem.z)
    both = times_W(jnp.hstack([jnp.eye(len(z), dtype=z.dtype), z]))
    W, theta = saved(jnp.split(both, [len(z)], axis=1))
    shrinkage = saved(fixed * ((problem.penalty @ W) ** 2).sum())
    root = saved(reduced.span.root)
    inverse = Inverse(reduced.objective, lam, lambda g: W @ (W.T @ g), root, shrinkage)
    digits = reduced.digits(inverse, theta)
    return Fit(inverse.minimiser(theta), digits, _condition(problem, fixed, W)), inverse


def _condition(problem: Problem, lam: Array, W: Array) -> Array:
    """The largest singular value of W for unit columns, from below, by the power method."""
    scaled = jnp.hypot(problem.lengths, jnp.sqrt(lam) * problem.d)[:, None] * W
    top = nonzero(abs(scaled).max())
    v = (scaled / top) @ accuracy.probes(W.shape[1], W.dtype, seed=0)
    return jnp.maximum(
        top * jnp.sqrt((((scaled / top).T @ v) ** 2).sum() / nonzero((v**2).sum())), 1
    )


def _with_a_row(problem: Problem) -> Problem:
    """Centring leaves nothing of a single row."""
    if len(problem.A):
        return problem
    A, z = (jnp.pad(part, [(0, 1), (0, 0)]) for part in (problem.A, problem.z))
    return replace(problem, A=A, z=z)


def _whole_space(J: Objective, problem: Problem, noise: Array, least: Array) -> tuple[Array, Span]:
    """Whether the rank can go undecided, and the span if so.

    It can if the columns that are not 0 are plainly independent, or if the penalty is so large that
    a direction made of rounding errors would change the answer little.
    """
    lengths = problem.lengths
    p = len(lengths)
    noise = jnp.maximum(noise, jnp.maximum(J.precision, epsilon(noise)) * lengths)
    held = (least * problem.d**2 > 10 ** spare_digits(noise) * noise * lengths).all()
    used = held | (lengths > 0)
    unit = nonzero(jnp.maximum(noise, rank.tolerance(problem.A) * lengths))
    R = jnp.linalg.qr(problem.A, mode="r") if len(problem.A) > p else problem.A
    R = R / unit[None] + jnp.diag(jnp.where(lengths > 0, 0, 1 / epsilon(R)))
    independent = (solve_upper(R, jnp.eye(p, dtype=R.dtype)) ** 2).sum() < 1
    zeros = jnp.zeros_like(lengths)
    root = jnp.where(used, 0, _reciprocal(problem.d))
    basis = jnp.diag(used).astype(R.dtype)
    basic = jnp.arange(p, dtype=jnp.int32)
    return held | independent, Span(basis, root, zeros, zeros, basic, jnp.zeros_like(basis))


def _widened(span: Span, problem: Problem, least: Array) -> Span:
    """The whole space, if the span lacks a direction that may be real and that would count.

    The coefficients are then inaccurate either way, but the whole space predicts better, as long as
    the penalty keeps the stack from being singular.
    """
    lengths = problem.lengths
    pull = least * problem.d**2
    whole = (span.lost * lengths > pull).any() & (pull > (epsilon(pull) * lengths) ** 2).all()
    basis = jnp.where(whole, jnp.eye(len(pull), dtype=pull.dtype), span.basis)
    return span._replace(basis=basis, root=jnp.where(whole, 0, span.root))


def _span(J: Objective, problem: Problem, noise: Array) -> Span:
    # The rounding of streamed sums can hide a real direction, where that of the inputs cannot.
    found = traced.Dependencies.of(problem, jnp.maximum(noise, J.precision * problem.lengths))
    lost = found._replace(noise=noise).lost(monomials=J.monomials)
    qr = found.qr
    k, p = qr.R.shape
    C = qr.coefficients()
    dependent = ~jnp.pad(qr.independent, (0, p - k))
    projector = None
    if isinstance(problem.penalty, Diagonal):
        basis = _basis(qr, problem)
        root = _reciprocal(problem.d)
    else:
        diagonal, T = standard(found.rotated(problem))
        basis = T @ _basis(rank.reveal(diagonal.A), diagonal)
        root = T * diagonal.d[None]
        null = jnp.eye(p, dtype=C.dtype) - jnp.pad(C, [(0, p - k), (0, 0)])
        null = jnp.where(dependent[None], null, 0)[jnp.argsort(qr.order)] / qr.noise[:, None]
        projector = projector_onto(null, problem.penalty.dense())
    sizes = norms(qr.R)
    errors = epsilon(C) * (sizes + sizes[:k] @ jnp.abs(C)) + norms(found.misfit)
    sensitivity = norms(solve_upper(qr.triangle, jnp.eye(k, dtype=C.dtype)).T)
    perturbation = jnp.where((C != 0) & dependent[None], jnp.outer(sensitivity, errors), 0)
    basic = qr.order[:k].astype(jnp.int32)
    perturbation = (
        perturbation[:, jnp.argsort(qr.order)] * qr.noise[None] / qr.noise[basic][:, None]
    )
    root = jnp.where(dependent.any(), root, 0)
    return Span(basis, root, found.changes, lost, basic, perturbation, projector)


def _basis(qr: rank.RankRevealingQR, problem: Problem) -> Array:
    """Of the θ with d²∘θ in the span of the rows, well conditioned in the norm ‖d∘θ‖."""
    d = problem.d
    lengths = problem.lengths
    # Among minimisers, a free column's coefficient counts for nothing beside a penalised one's.
    shortest = jnp.min(jnp.where((d == 0) & (lengths > 0), lengths, nonzero(lengths.max())))
    slightest = jnp.min(jnp.where((d > 0) & (lengths > 0), d / nonzero(lengths), jnp.inf))
    tie = jnp.where(jnp.isfinite(slightest), epsilon(d) ** 0.5 * shortest * slightest, 1)
    weights = jnp.where(d > 0, d, tie)[qr.order]
    rows = qr.coefficients() * (qr.noise[qr.order] / weights)[None]
    LU, _, pivots = jax.lax.linalg.lu(rows.T)
    L = jnp.where(
        qr.independent[None], jnp.tril(LU, -1) + jnp.eye(len(LU), LU.shape[1], dtype=d.dtype), 0
    )
    weights = weights[pivots]
    scaled = L * weights[None, : L.shape[1]] / weights[:, None]
    return scaled[jnp.argsort(qr.order[pivots])]


def _reciprocal(d: Array) -> Array:
    return jnp.where(d > 0, 1 / nonzero(d), 0)
