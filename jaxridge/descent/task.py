"""The problem as the optimizer sees it, after a change of variables θ = start + unit·T·u.

The penalty is carried along, so the minimiser stays the same.

    none      T = I: the textbook problem, with the intercept among the unknowns
    diagonal  the data are centred, and T scales the Hessian's diagonal to 1
    whiten    T inverts the penalised problem's triangular factor, so the Hessian is I
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import jax

from jaxridge.data.rows import Rows
from jaxridge.numerics.arrays import (
    STATIC,
    Array,
    constant,
    epsilon,
    namespace,
    nonzero,
    norms,
    on_host,
)
from jaxridge.problem.dual import narrow
from jaxridge.problem.factor import factorize, rounding_error
from jaxridge.problem.objective import objective
from jaxridge.problem.quadratic import Problem


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Task:
    A: Array  # times T already, if T is a matrix: rounding then happens once, not at every step
    z: Array
    c: Array
    d: Array
    lam: Array
    T: Array  # a vector stands for a diagonal matrix
    start: Array  # in units of `unit`, as are z and c
    unit: Array  # for each target, so that the first gradient has a length near 1
    spread: Array  # of the targets
    lengths: Array  # of the columns, in u
    m: Array  # the Hessian's least eigenvalue, or a lower bound; 0 if rounding hides it
    M: Array  # its greatest, or an upper bound
    gain: Array  # ‖w − w*‖ ≤ gain·‖∇J‖
    blur: Array  # the relative error that rounding in T and A may add
    rows: Rows | None  # for minibatches, in the problem's coordinates, with weights of mean 1
    n_features: int = field(metadata=STATIC)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of u. Optimizers get a vector when there is one target."""
        n, t = len(self.lengths), self.z.shape[1]
        return (n,) if t == 1 else (n, t)

    @property
    def first_gradient(self) -> Array:
        """At u = 0, by hand, to size learning rates before anything is compiled."""
        penalty, data = self.lam * self.d[:, None] ** 2 * self.start, self.A.T @ self.z
        if self.T.ndim == 1:
            return 2 * self.T[:, None] * (penalty - data)
        return 2 * (self.T.T @ penalty - data)

    def move(self, u: Array) -> Array:
        u = u.reshape(len(u), -1)
        return self.T[:, None] * u if self.T.ndim == 1 else self.T @ u

    def theta(self, u: Array) -> Array:
        return (self.start + self.move(u)) * self.unit[None]

    def losses(self, u: Array) -> Array:
        """J for each target, over unit², from the summary."""
        move = self.move(u)
        fitted = self.A @ (move if self.T.ndim == 1 else u.reshape(len(u), -1))
        return objective(fitted - self.z, self.d[:, None] * (self.start + move), self.lam) + self.c

    def batch_loss(self, u: Array, index: Array, real: Array) -> Array:
        """An estimate of J from some rows. Every row counts the same, in a short batch too."""
        assert self.rows is not None
        xp, (A, Y, weight) = namespace(u), self.rows.take(index)
        theta, filled = self.start + self.move(u), real.astype(u.dtype)
        residuals = xp.sqrt(weight * filled / len(index))[:, None] * (
            A @ theta - Y / self.unit[None]
        )
        return objective(residuals, self.d[:, None] * theta, self.lam * filled.mean()).sum()

    def noise(self, u: Array) -> Array:
        """For each target, the length of the rounding errors in the gradient."""
        xp = namespace(u, self.z)
        size = xp.linalg.norm(self.lengths[:, None] * u.reshape(len(u), -1), axis=0)
        return 2 * epsilon(u) * xp.linalg.norm(self.lengths) * (size + self.spread)

    def error_bound(self, u: Array, gradient: Array) -> Array:
        """From strong convexity: the most that w, or the predictions, can be off, relatively."""
        xp = namespace(u, self.z)
        size = xp.linalg.norm((self.start + self.move(u))[: self.n_features], axis=0)
        distance = self.gain * gradient
        in_w = xp.where(size > distance, distance / nonzero(size - distance), xp.inf)
        in_fit = gradient / xp.sqrt(2 * self.m) / nonzero(self.spread)
        return xp.where(gradient == 0, 0, xp.maximum(in_w, in_fit)).max()


def prepare(
    problem: Problem, lam: Array, precondition: str, rows: Rows | None = None, start: Array = None
) -> Task:
    """Change variables."""
    xp, fixed = namespace(problem.A), constant(problem)
    lam = xp.asarray(lam, problem.A.dtype)
    lengths = xp.hypot(norms(fixed.A), xp.sqrt(constant(lam)) * fixed.d)
    A, blur = problem.A, xp.zeros_like(lam)
    if precondition == "whiten":
        T, blur = _whitener(fixed, constant(lam))
        T = _with_derivative(T, problem, lam)
        A = A @ T
        lengths = xp.where(norms(T) > 0, 0.5**0.5, 0).astype(lam.dtype)
    elif precondition == "diagonal":
        T = xp.where(lengths > 0, 0.5**0.5 / nonzero(lengths), 0)
        T, lengths = _with_derivative(T, problem, lam), lengths * T
    else:
        T = xp.ones_like(lengths)

    if start is None:
        start, z = xp.zeros((len(problem.d), problem.z.shape[1]), lam.dtype), problem.z
    else:
        z = problem.z - problem.A @ start
    unit = xp.ones_like(problem.c)
    if precondition != "none":
        slope = problem.A.T @ z - lam * problem.d[:, None] ** 2 * start
        unit = nonzero(2 * norms(T[:, None] * slope if T.ndim == 1 else T.T @ slope))
        unit = xp.maximum(unit, epsilon(unit) * fixed.y_norm)
    task = Task(
        A, z / unit[None], problem.c / unit**2, problem.d, lam, T, start / unit[None], unit,
        fixed.y_norm / unit, lengths, None, None, None, blur, rows, problem.n_features,
    )  # fmt: skip
    bounds = _wide_curvature if problem.wide and T.ndim == 1 else _curvature
    m, M, gain = bounds(task, fixed)
    return replace(task, m=m, M=M, gain=constant(gain))


def batch_rows(problem: Problem, features: Rows) -> Rows:
    """Expanded rows, as minibatches read them."""
    F, Y, weight = features
    weight = namespace(F).ones(len(F), F.dtype) if weight is None else weight
    return Rows(*problem.rows(F, Y), weight / weight.mean())


def hessian(task: Task) -> Array:
    """Of J with respect to u. A column of zeros never moves, so it gets a harmless curvature."""
    xp, d = namespace(task.A), task.d
    if task.T.ndim == 1:
        A = task.A * task.T[None]
        H = 2 * (A.T @ A + xp.diag(task.lam * (d * task.T) ** 2))
    else:
        H = _whitened_hessian(task.A, d[:, None] * task.T, task.lam)
    return H + xp.diag(xp.where(task.lengths == 0, nonzero(xp.diag(H).max()), 0))


def _whitened_hessian(AT: Array, dT: Array, lam: Array) -> Array:
    return 2 * (AT.T @ AT + (lam * dT).T @ dT)


def _with_derivative(T: Array, problem: Problem, lam: Array) -> Array:
    """The same T, moving as it must to keep TᵀHT, or its diagonal, at I.

    That is a Cholesky factor's derivative, and it spares differentiating the factorisation.
    """
    if on_host(T):
        return T
    xp, d = namespace(T), problem.d
    if T.ndim == 1:
        diagonal = 2 * (((problem.A * T[None]) ** 2).sum(axis=0) + lam * (d * T) ** 2)
        return T - T * (diagonal - constant(diagonal)) / 2
    H = _whitened_hessian(problem.A @ T, d[:, None] * T, lam)
    change = H - constant(H)
    return T - T @ (xp.triu(change) - xp.diag(xp.diag(change)) / 2)


def _curvature(task: Task, _: Problem) -> tuple[Array, Array, Array]:
    xp = namespace(task.A)
    values, vectors = xp.linalg.eigh(hessian(task))
    M = values[-1]
    values = xp.maximum(values - 2 * epsilon(values) * M, 0)
    gain = norms(norms(task.move(vectors / nonzero(values)[None])[: task.n_features])[:, None])[0]
    return values[0], M, xp.where(values[0] > 0, gain, xp.inf)


def _wide_curvature(task: Task, problem: Problem) -> tuple[Array, Array, Array]:
    """Bounds that need no features × features matrix."""
    xp, A = namespace(task.A), task.A * task.T[None]
    M = xp.linalg.eigvalsh(A @ A.T).max(initial=0) + task.lam * xp.max((task.d * task.T) ** 2)
    least = task.lam  # the curvature in d∘θ outside the rows' span, where only the penalty acts
    if problem.free:
        small, _ = narrow(problem)
        values = xp.linalg.eigvalsh(small.A.T @ small.A + xp.diag(task.lam * small.d**2))
        least = xp.clip(values[0] - epsilon(values) * values[-1], 0, least)
    stretch = xp.where(task.T > 0, nonzero(task.d) * task.T, xp.inf).min()
    m = 2 * least * xp.where(stretch < xp.inf, stretch, 1) ** 2
    return m, nonzero(2 * M), xp.where(m > 0, task.T.max() / nonzero(m), xp.inf)


def _whitener(problem: Problem, lam: Array) -> tuple[Array, Array]:
    small, basis = narrow(problem)
    factor = factorize(small, lam)
    xp = namespace(factor.R)
    T = basis.lift(factor.shortest(factor.back(xp.eye(len(factor.R), dtype=factor.R.dtype))))
    # Only the error's size relative to θ matters, and any θ of a typical shape shows that.
    typical = factor.back(xp.ones_like(factor.z) * small.y_norm / len(factor.z) ** 0.5)
    error = rounding_error(replace(small, z=small.A @ typical), factor, typical, epsilon(T))
    blur = xp.max(norms(error) / nonzero(norms(typical)))
    return T * 0.5**0.5, blur
