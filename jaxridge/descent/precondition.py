"""The problem as the optimizer sees it, after a change of variables θ = scale·(origin + T·u).

The penalty is carried along, so the minimiser stays the same.

    none        T = I: the textbook problem, with the intercept among the unknowns
    diagonal    the data are centred, and T scales the Hessian's diagonal to 1
    orthogonal  the same, for the coefficients of Chebyshev polynomials on each input's range
    whiten      T inverts the penalised problem's triangular factor, so the Hessian is I
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.descent import curvature
from jaxridge.descent.curvature import Hessian
from jaxridge.descent.options import Options
from jaxridge.numerics.arrays import (
    STATIC,
    Array,
    Scalar,
    constant,
    epsilon,
    namespace,
    nonzero,
    norms,
    on_host,
)
from jaxridge.numerics.parallel import blas_threads
from jaxridge.problem import rank
from jaxridge.problem.factors.qr import QR
from jaxridge.problem.factors.reduced import full_rank_form
from jaxridge.problem.model.penalty import Penalty
from jaxridge.problem.objective import Params, objective
from jaxridge.problem.population.quadratic import GaussianDesign
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.sample import AnySample

UNIT_LENGTH = 0.5**0.5  # a column this long puts a 1 on the Hessian's diagonal


class Batch(NamedTuple):
    """Some rows of a problem. Their residuals are X·θ − Y."""

    X: Array
    Y: Array
    share: Array  # of the loss, for each row
    filled: Scalar = 1.0  # the share of a whole batch that it holds
    rows: Array | None = None  # their numbers, unless they are the caller's own


class Point(NamedTuple):
    """An optimizer's answer, and what all the rows say of it."""

    u: Array  # a vector if there is one target, as optimizers expect
    losses: Array
    gradient: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Task:
    """A problem at one lam, in u. Whatever has the units of y is divided by `scale`."""

    A: Array  # times T already, if T is a matrix: rounding then happens once, not at every step
    z: Array
    c: Array
    penalty: Penalty
    lam: Array
    sample: AnySample | None  # for minibatches
    T: Array  # a vector stands for a diagonal matrix
    origin: Array
    scale: Array  # for each target, so that the first gradient has a length near 1
    first: Point
    # The rest sizes learning rates and bounds the error.
    hessian: Hessian
    lengths: Array  # of the columns, in u
    y_norm: Array
    origin_norm: Array  # of the terms that went into z with the origin
    prior: Array  # the coefficients are θ + prior
    rounding: Array  # the relative error that rounding in T and A may add
    n_features: int = field(metadata=STATIC)

    @property
    def is_population(self) -> bool:
        """The rows are a population's."""
        return isinstance(self.A, GaussianDesign)

    @property
    def start(self) -> Array:
        return self.first.u

    @property
    def first_loss(self) -> Array:
        """Or that of predicting 0, for any target whose start is better."""
        return namespace(self.y_norm).maximum(self.first.losses, self.y_norm**2).sum()

    def move(self, u: Array) -> Array:
        return _times(self.T, u.reshape(len(u), -1))

    def theta(self, u: Array) -> Array:
        return (self.origin + self.move(u)) * self.scale[None]

    def losses(self, u: Array) -> Array:
        """J for each target, on all the rows."""
        move = self.move(u)
        fitted = self.A @ (move if self.T.ndim == 1 else u.reshape(len(u), -1))
        return objective(fitted - self.z, self.penalty, self.origin + move, self.lam) + self.c

    def loss(self, u: Array) -> Array:
        return self.losses(u).sum()

    def batch(self, rows: Array) -> Batch:
        """The sample's rows with these numbers. One past the last stands for no row."""
        assert self.sample is not None
        real = jnp.ones(len(rows), bool) if self.is_population else jnp.less(rows, len(self.sample))
        X, Y, weight = self.sample.batch(jnp.where(real, rows, 0))
        counted = real.astype(Y.dtype)
        share = (counted if weight is None else weight * counted) / len(rows)
        return Batch(X, Y, share, counted.mean(), rows)

    def batch_loss(self, u: Array, batch: Batch) -> Array:
        """An estimate of J."""
        theta = self.origin + self.move(u)
        residuals = batch.share[:, None] ** 0.5 * (batch.X @ theta - batch.Y / self.scale[None])
        return objective(residuals, self.penalty, theta, self.lam * batch.filled).sum()


def task_for(
    problem: Problem,
    sample: AnySample | None,
    options: Options,
    lam: Scalar,
    start: Array | None = None,
) -> Task:
    """The problem at one lam, from θ = `start`, or else from `coef_init` or 0."""
    start = first_theta(problem, options.coef_init) if start is None else start
    with np.errstate(over="ignore"), blas_threads(problem.A):
        return precondition(problem, lam, options.precondition, sample, start)


def precondition(
    problem: Problem,
    lam: Scalar,
    kind: str,
    sample: AnySample | None = None,
    start: Array | None = None,
) -> Task:
    xp = namespace(problem.z)
    fixed = constant(problem)
    L = problem.penalty
    lam = xp.asarray(lam, problem.z.dtype)
    columns = xp.hypot(fixed.lengths, xp.sqrt(constant(lam)) * fixed.penalty.lengths)
    A = problem.A
    T = xp.ones_like(columns)
    lengths = columns
    rounding = xp.zeros_like(lam)
    if kind == "whiten" and isinstance(A, GaussianDesign):
        kind = "diagonal"  # as its Hessian is
    if kind == "orthogonal" and problem.polynomials is None:
        kind = "diagonal"  # as the polynomials of degree 1 are
    if kind == "diagonal":
        T = xp.where(columns > 0, UNIT_LENGTH / nonzero(columns), 0)
        lengths = columns * T
        T = _with_derivative(T, problem, lam)
    elif kind == "whiten":
        if not problem.dense:
            raise ValueError('precondition="whiten" needs a dense factor. Use "diagonal".')
        T, rounding = _whitener(fixed, constant(lam))
        T = _with_derivative(T, problem, lam)
    elif kind == "orthogonal":
        T, rounding = _orthogonal(problem, lam, columns)
    if T.ndim == 2:
        A = A @ T
        lengths = xp.where(norms(T) > 0, UNIT_LENGTH, 0).astype(lam.dtype)

    zero = xp.zeros((len(columns), len(problem.c)), lam.dtype)
    # No step could undo a start in a direction that has no gradient, or that T cannot reach.
    start = zero if start is None else xp.where(columns[:, None] > 0, start, 0)
    if kind == "whiten" and start is not zero:
        reached = T @ whitened(problem, lam, T, start)
        start = xp.where(problem.wide | (lengths == 0).any(), reached, start)
    z = problem.z - problem.A @ start
    fitted = A.T @ z if T.ndim == 2 else T[:, None] * (A.T @ z)
    gradient = 2 * (_times(T.T, lam * L.pull(start)) - fitted)
    residuals = z
    if kind == "none":
        origin = zero
        u = start
        z = problem.z
        scale = xp.ones_like(problem.c)
    else:
        origin = start
        u = xp.zeros_like(gradient)
        scale = xp.maximum(nonzero(norms(gradient)), epsilon(lam) * fixed.y_norm)
    losses = objective(residuals / scale[None], L, start / scale[None], lam) + problem.c / scale**2
    shape = u.shape[:1] if u.shape[1] == 1 else u.shape
    return Task(
        A=A,
        z=z / scale[None],
        c=problem.c / scale**2,
        penalty=L,
        lam=lam,
        sample=sample,
        T=T,
        origin=origin / scale[None],
        scale=scale,
        first=Point(u.reshape(shape), losses, (gradient / scale[None]).reshape(shape)),
        hessian=curvature.measure(problem, lam, T, lengths),
        lengths=lengths,
        y_norm=fixed.y_norm / scale,
        origin_norm=norms(columns[:, None] * origin) / scale,
        prior=problem.params(zero).coef.T / scale[None],
        rounding=rounding,
        n_features=problem.n_features,
    )


def first_theta(problem: Problem, coef_init: Params | None) -> Array | None:
    """The option `coef_init`, as the problem's unknowns."""
    if coef_init is None:
        return None
    xp = namespace(problem.z)
    t = len(problem.c)
    p = problem.n_features
    coef, intercept = (xp.asarray(part, problem.z.dtype) for part in coef_init)
    if coef.shape not in ((p,), (t, p)) or intercept.shape not in ((), (t,)):
        raise ValueError(
            f"coef_init needs a value for each of the {p} features (counted after expansion), "
            f"or a row of them for each of the {t} target(s), but its shape is {coef.shape}."
        )
    return problem.theta(Params(xp.broadcast_to(coef, (t, p)), xp.broadcast_to(intercept, (t,))))


def whitened(problem: Problem, lam: Scalar, T: Array, theta: Array) -> Array:
    """TᵀHθ, which for a whitening T is T⁻¹θ."""
    A = problem.A
    L = problem.penalty
    return 2 * ((A @ T).T @ (A @ theta) + lam * (L @ T).T @ (L @ theta))


def _times(T: Array, v: Array) -> Array:
    return T[:, None] * v if T.ndim == 1 else T @ v


def _with_derivative(T: Array, problem: Problem, lam: Array) -> Array:
    """The same T, moving as it must to keep TᵀHT, or its diagonal, at I.

    That is a Cholesky factor's derivative, and it spares differentiating the factorisation.
    """
    if on_host(T):
        return T
    xp = namespace(T)
    if T.ndim == 1:
        diagonal = 2 * ((problem.lengths * T) ** 2 + lam * (problem.penalty.lengths * T) ** 2)
        return T - T * (diagonal - constant(diagonal)) / 2
    H = curvature.matrix(problem, lam, T)
    change = H - constant(H)
    return T - T @ (xp.triu(change) - xp.diag(xp.diag(change)) / 2)


def _whitener(problem: Problem, lam: Array) -> tuple[Array, Array]:
    """Training in these variables has the rounding errors of a solve by the same factor."""
    factor = QR.of(full_rank_form(problem), lam)
    return factor.root * UNIT_LENGTH, 10 ** -factor.digits()


def _orthogonal(problem: Problem, lam: Array, columns: Array) -> tuple[Array, Array]:
    """T, and the relative error that the cancellation in its columns may cause.

    The penalty is on the monomials. Where it outweighs the rows, they are the better basis.
    """
    assert problem.polynomials is not None
    xp = namespace(columns)
    p = len(columns)

    def scaled(basis: Array) -> tuple[Array, Array, Array]:
        terms = columns @ xp.abs(constant(basis))
        B = basis / nonzero(terms)[None]
        squares = ((problem.A @ B) ** 2).sum(axis=0) + lam * problem.penalty.squared(B)
        is_real = squares > rank.tolerance(B) ** 2
        T = B * xp.where(is_real, UNIT_LENGTH / xp.sqrt(nonzero(squares)), 0)[None]
        kappa = curvature.measure(*constant((problem, lam, T, 1 * (terms > 0)))).condition
        cancelled = xp.where(terms > 0, constant(squares), 1).min()
        return T, kappa, epsilon(B) * xp.sqrt(kappa / nonzero(cancelled))

    T, kappa, rounding = scaled(problem.polynomials[:p, :p])
    plain, plain_kappa, _ = scaled(xp.eye(p, dtype=lam.dtype))
    is_better = kappa <= plain_kappa
    return xp.where(is_better, T, plain), xp.where(is_better, rounding, 0)
