"""What a forecast needs of a problem: the loss gap, and the noise in one row's gradient."""

from __future__ import annotations

from typing import NamedTuple

import jax
import numpy as np

from jaxridge.descent.precondition import Task
from jaxridge.numerics.arrays import Array, Scalar, constant, namespace
from jaxridge.problem.dual import narrow
from jaxridge.problem.factor import factorize
from jaxridge.problem.quadratic import Problem
from jaxridge.support import progress

BLOCK = 2048  # rows whose products are held at once
FLOPS_PER_READ = 8  # about what a matrix product does while memory delivers one number


class Squares(NamedTuple):
    """‖root·v − goal‖² + least, summed over the targets."""

    root: Array
    goal: Array  # a column for each target
    least: Scalar = 0.0


class NoisyQuadratic(NamedTuple):
    """The problem in v = axesᵀ·u·scale, which has the units of y.

    Any axes and any centre give the same forecast, so neither needs a derivative. These keep large
    errors in flat directions from cancelling in a row's squared residual.
    """

    gap: Squares  # J − J*
    test: Squares | None  # the MSE on the test rows
    axes: Array  # the Hessian's eigenvectors
    centre: Array  # a minimiser
    rows: Array | None  # √sᵢ·(xᵢ, its residuals at the centre); None for the full batch

    @staticmethod
    def of(problem: Problem, task: Task, test: Problem | None = None) -> NoisyQuadratic:
        xp = namespace(problem.z)
        L = problem.penalty
        ridge = task.lam**0.5
        small, basis = narrow(constant(problem))
        best = basis.lift(factorize(small, constant(task.lam)).minimiser())
        origin = task.origin * task.scale[None]
        T = xp.diag(task.T) if task.T.ndim == 1 else task.T

        def stacked(theta: Array) -> Array:
            return xp.vstack([problem.A @ theta, ridge * (L @ theta)])

        root = stacked(T)
        axes = xp.linalg.eigh(constant(root.T @ root))[1]
        root = root @ axes
        inverse = xp.linalg.pinv(constant(root))
        # The gradient at `best` is 0. Its derivative says how the minimum moves with the data.
        slope = root.T @ xp.vstack([problem.A @ best - problem.z, ridge * (L @ best)])
        goal = stacked(best - origin) - inverse.T @ (slope - constant(slope))
        centre = inverse @ constant(goal)
        gap = Squares(root, goal)
        error = None
        if test is not None:
            share = len(test.c) ** -0.5  # the MSE is a mean over the targets
            miss = test.z - test.A @ origin
            error = Squares(share * test.A @ (T @ axes), share * miss, test.c.mean())
        if task.sample is None:
            return NoisyQuadratic(gap, error, axes, centre, None)
        X, Y, weight = task.sample.batch(xp.arange(len(task.sample)))
        features = X @ (T @ axes)
        rows = xp.hstack([features, X @ origin + features @ centre - Y])
        rows = rows if weight is None else xp.sqrt(weight)[:, None] * rows
        return NoisyQuadratic(gap, error, axes, centre, rows)


class GradientNoise(NamedTuple):
    """The covariance of one row's gradient, as a linear function of S = E[eeᵀ].

    Here e is v − centre above an identity matrix, so that the residuals of a row r are r·e.
    """

    rows: Array
    gram: Array  # the mean of rrᵀ
    table: Array | None  # the rows' fourth moments, where they are quicker to read than the rows

    @staticmethod
    def of(rows: Array, uses: int) -> GradientNoise:
        n, q = rows.shape
        tabled = work(n, q, uses, tabled=True) < work(n, q, uses, tabled=False)
        return GradientNoise(rows, rows.T @ rows / n, _fourth_moments(rows) if tabled else None)

    def __call__(self, S: Array, p: int) -> Array:
        xp = namespace(S, self.rows)
        n, q = self.rows.shape
        if self.table is None:
            squares = ((self.rows @ S) * self.rows).sum(axis=1)
            second = (self.rows[:, :p].T * squares) @ self.rows[:, :p] / n
        else:
            i, j = np.triu_indices(q)
            place = np.zeros((q, q), np.int32)
            place[i, j] = place[j, i] = np.arange(len(i))
            second = (self.table @ xp.where(i == j, S[i, j], 2 * S[i, j]))[place[:p, :p]]
        return 4 * (second - self.gram[:p] @ S @ self.gram[:, :p])


def work(n: int, q: int, uses: int, *, tabled: bool) -> float:
    """The operations that `GradientNoise` needs for n rows of q numbers."""
    entries = (q * (q + 1) / 2) ** 2
    return entries * (2 * n + FLOPS_PER_READ * uses) if tabled else 4.0 * n * q**2 * uses


def _fourth_moments(rows: Array) -> Array:
    xp = namespace(rows)
    i, j = np.triu_indices(rows.shape[1])

    def gram(block: Array) -> Array:
        products = block[:, i] * block[:, j]
        return products.T @ products / len(rows)

    size = min(BLOCK, len(rows))
    blocks = xp.pad(rows, ((0, -len(rows) % size), (0, 0))).reshape(-1, size, rows.shape[1])
    total = xp.zeros((len(i), len(i)), rows.dtype)
    if xp is not np:
        return jax.lax.scan(lambda total, block: (total + gram(block), None), total, blocks)[0]
    for done, block in enumerate(blocks, 1):
        total += gram(block)
        progress.report("Measuring the gradient noise", done, len(blocks))
    return total
