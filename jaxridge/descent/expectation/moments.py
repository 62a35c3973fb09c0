"""The exact mean and covariance of a linear optimizer's state, under iid batches of a table.

The state x is a few vectors: the parameters, a momentum, an average. A step is x ← Mₜ·(x, g), where
the batch's gradient g is the full one, which is affine in x, plus noise of mean 0 whose covariance
is quadratic in x. So the first two moments close on themselves. With the covariance C of the answer
and the Hessian H,

    E[J(w)] − J*  =  J(E[w]) − J*  +  tr(H·C)/2
       loss_gap   =      bias      +  variance

The test error is a quadratic too, and follows from the same two moments.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxridge.descent.expectation.linear import Propagator, StateMoments
from jaxridge.descent.expectation.noise import GradientNoise
from jaxridge.descent.precondition import Task
from jaxridge.numerics.arrays import Array, Scalar, constant, namespace
from jaxridge.problem.factors.qr import QR
from jaxridge.problem.factors.reduced import full_rank_form
from jaxridge.problem.quadratic import Problem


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
        best = QR.of(full_rank_form(constant(problem)), constant(task.lam)).minimiser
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

    def start(self, v: Array) -> StateMoments:
        k, p, _ = v.shape
        cov = None if self.rows is None else jnp.zeros((k, k, p, p), v.dtype)
        return StateMoments(jnp.matmul(self.axes.T, v), cov)

    def unknowns(self, mean: Array) -> Array:
        return self.axes @ mean

    def propagator(self, batch_size: int | None, steps: int) -> Propagator:
        noise = None if self.rows is None else GradientNoise.of(self.rows, steps)
        given = jax.device_put((self._replace(rows=None), noise, batch_size or 1))
        return functools.partial(_propagate, *given)


@jax.jit
def _propagate(
    quadratic: NoisyQuadratic,
    noise: GradientNoise | None,
    batch_size: Scalar,
    moments: StateMoments,
    matrices: Array,
    answers: Array,
) -> tuple[StateMoments, Array]:
    root, goal, _ = quadratic.gap
    p, targets = quadratic.centre.shape
    measures = [each for each in (quadratic.gap, quadratic.test) if each is not None]
    hessians = [2 * each.root.T @ each.root for each in measures]
    H = hessians[0]

    def parts(squares: Squares, H: Array, moments: StateMoments, answer: Array) -> Array:
        mean, cov = moments
        bias = ((squares.root @ jnp.tensordot(answer, mean, 1) - squares.goal) ** 2).sum()
        variance = 0 if cov is None else abs(answer @ (cov * H).sum(axis=(2, 3)) @ answer) / 2
        return jnp.array([bias + squares.least, variance])

    def joint(v: Array, cov: Array, noise: GradientNoise) -> Array:
        """The covariance of (x, g), summed over the targets."""
        e = jnp.vstack([v - quadratic.centre, jnp.eye(targets, dtype=v.dtype)])
        S = e @ e.T + jnp.pad(cov[0, 0], (0, targets))
        xg = cov[:, 0] @ H
        gg = H @ xg[0] + noise(S, p) / batch_size
        gx = jnp.concatenate([xg.swapaxes(1, 2), gg[None]])
        return jnp.concatenate([jnp.concatenate([cov, xg[:, None]], axis=1), gx[None]])

    def step(moments: StateMoments, maps: tuple[Array, Array]) -> tuple[StateMoments, Array]:
        mean, cov = moments
        M, answer = maps
        if noise is not None and cov is not None:
            cov = jnp.einsum("ai,bj,ijpq->abpq", M, M, joint(mean[0], cov, noise))
            cov = (cov + cov.transpose(1, 0, 3, 2)) / 2  # nothing damps a lopsided rounding error
        gradient = 2 * root.T @ (root @ mean[0] - goal)
        moments = StateMoments(jnp.tensordot(M, jnp.concatenate([mean, gradient[None]]), 1), cov)
        gap, *test = (parts(*each, moments, answer) for each in zip(measures, hessians))
        return moments, jnp.hstack([gap, *map(jnp.sum, test)])

    return jax.lax.scan(jax.checkpoint(step), moments, (matrices, answers))
