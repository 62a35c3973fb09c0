"""The Hessian of J in the optimizer's variables. Learning rates and the stop rest on it."""

from dataclasses import dataclass, field

import jax
import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from jaxridge.numerics.arrays import (
    STATIC,
    Array,
    Scalar,
    constant,
    epsilon,
    namespace,
    nonzero,
    norms,
)
from jaxridge.problem import rank
from jaxridge.problem.factors.reduced import standard_form
from jaxridge.problem.model.penalty import Diagonal
from jaxridge.problem.population.quadratic import GaussianDesign
from jaxridge.problem.quadratic import Problem
from jaxridge.support.display import Brief

MAX_DENSE = 500  # unknowns of a wide problem; beyond it, bounds cost far less than eigenvalues
ROUGHLY = 1e-4  # an error in M that costs no step


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Hessian(Brief):
    """Its extreme eigenvalues, or where those cost too much, `bounds` on them."""

    smallest: Scalar  # m; 0 if rounding hides it
    largest: Scalar  # M
    inverse_norm: Scalar  # ‖w − w*‖ ≤ inverse_norm·‖∇J‖
    least: Scalar  # that is not 0, or 0 if it is not known. No gradient points along the others
    bounds: bool = field(default=False, metadata=STATIC)  # m may be far larger, and κ far smaller
    _shown = ("smallest", "largest", "condition", "bounds")

    def __str__(self) -> str:
        above, below = "≥≤" if self.bounds else "=="
        m = self.smallest
        M = self.largest
        kappa = self.condition
        return f"m {above} {m:.4g}, M = {M:.4g}, κ {below} {kappa:.4g}"

    @property
    def condition(self) -> Array:
        """κ = M/m."""
        return self._over(self.smallest)

    @property
    def working_condition(self) -> Array:
        """κ among the directions in which a run can move."""
        return self._over(self.least)

    def _over(self, m: Scalar) -> Array:
        return namespace(m).where(m > 0, self.largest / nonzero(m), np.inf)[()]


def matrix(problem: Problem, lam: Array, T: Array) -> Array:
    """TᵀHT."""
    if T.ndim == 1:
        A = problem.A * T[None]
        L = problem.penalty.dense() * T[None]
    else:
        A = problem.A @ T
        L = problem.penalty @ T
    return 2 * (A.T @ A + (lam * L).T @ L)


def measure(problem: Problem, lam: Array, T: Array, lengths: Array) -> Hessian:
    if isinstance(problem.A, GaussianDesign):
        return _of_diagonal(2 * problem.A.curvatures(problem.penalty, lam) * T * T, T)
    large = problem.wide and T.ndim == 1 and len(T) > MAX_DENSE
    if not problem.dense or (large and isinstance(problem.penalty, Diagonal)):
        return _bounds(problem, lam, T)
    xp = namespace(T)
    H = matrix(problem, lam, T)
    # A column of zeros never moves, so it gets a harmless curvature.
    H += xp.diag(xp.where(lengths == 0, nonzero(xp.diag(H).max()), 0))
    values, vectors = xp.linalg.eigh(H)
    M = values[-1]
    values = xp.maximum(values - 2 * epsilon(values) * M, 0)
    inverse = vectors / nonzero(values)[None]
    inverse = (T[:, None] * inverse if T.ndim == 1 else T @ inverse)[: problem.n_features]
    norm = constant(norms(norms(inverse)[:, None])[0])
    return Hessian(values[0], M, xp.where(values[0] > 0, norm, xp.inf), _least(values))


def _of_diagonal(values: Array, T: Array) -> Hessian:
    xp = namespace(values)
    M = nonzero(values.max())
    values = xp.where(values > 0, values, M)  # an unknown with no curvature never moves
    return Hessian(values.min(), M, constant(T / values).max(), values.min())


def _bounds(problem: Problem, lam: Array, T: Array) -> Hessian:
    """With no features × features matrix."""
    xp = namespace(T)
    d = problem.penalty.lengths
    values = _of_rows(problem, T)
    M = 2 * (values.max(initial=0) + lam * xp.max((d * T) ** 2))
    least = lam  # the curvature in Lθ outside the rows' span, where only the penalty acts
    if problem.penalty.free and not problem.dense:
        least = 0 * lam
    elif problem.penalty.free:
        small = standard_form(constant(problem)).small
        inside = xp.linalg.eigvalsh(matrix(small, lam, xp.ones_like(small.penalty.lengths)) / 2)
        least = xp.clip(inside[0] - epsilon(inside) * inside[-1], 0, least)
    stretch, lightest = (xp.where(T > 0, nonzero(d) * v, xp.inf).min() for v in (T, 1))
    stretch = xp.where(stretch < xp.inf, stretch, 1)
    m = 2 * least * stretch**2
    norm = xp.where(m > 0, stretch / lightest / nonzero(m), xp.inf)
    seen = 2 * _least(values) if problem.dense and len(values) else m
    return Hessian(m, nonzero(M), constant(norm), xp.where(lam > 0, m, seen), bounds=True)


def _least(values: Array) -> Array:
    """Of rising eigenvalues, the first that is not the rounding of a 0."""
    rounding = (values[0] <= 2 * epsilon(values) * values[-1]) * rank.tolerance(values[None])
    return namespace(values).where(values > rounding * values[-1], values, values[-1]).min()


def _of_rows(problem: Problem, T: Array) -> Array:
    """The eigenvalues of AT·(AT)ᵀ, or from products alone, a little more than the largest."""
    if problem.dense:
        A = problem.A * T[None]
        return namespace(A).linalg.eigvalsh(A @ A.T)
    trace = ((problem.lengths * T) ** 2).sum()
    if len(T) == 1 or trace == 0:
        return trace[None]
    gram = LinearOperator(
        (len(T), len(T)),
        lambda v: T * (problem.A.T @ (problem.A @ (T * v)[:, None]))[:, 0],
        dtype=float,
    )
    start = np.random.default_rng(0).standard_normal(len(T))
    return eigsh(gram, 1, v0=start, tol=ROUGHLY, return_eigenvectors=False) * (1 + ROUGHLY)
