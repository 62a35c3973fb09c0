"""The exact moments of a linear optimizer on a population, in O(p) operations a step.

Each input is a mode, with the eigenvalue hᵢ and the error eᵢ from its true coefficient. By the
fourth moments of a Gaussian, a batch of B fresh rows adds to its gradient a noise of variance

    (4/B)·hᵢ·(hᵢ·E[eᵢ²] + R),  where R = Σ hⱼ·E[eⱼ²] + noise² is the risk.

So the modes meet only in the number R, and the covariances between them are never needed. Without
the noise, a step takes a mode's state x to F·x plus a constant. With it, the covariance C of x goes
to F·C·Fᵀ + gain·gainᵀ·variance, where `gain` is the column of the step's matrix for the gradient.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxridge.descent.expectation.linear import Propagator, StateMoments
from jaxridge.descent.precondition import Task
from jaxridge.numerics.arrays import Array, Scalar, nonzero
from jaxridge.problem.population.quadratic import GaussianDesign

Triangle: TypeAlias = list[list[Array]]  # the lower one of a symmetric matrix
Carry: TypeAlias = tuple[list[Array], Triangle, Array]  # the state's mean and covariance, and R


class Modes(NamedTuple):
    """The problem in v = u·scale. The first four have a value for each mode."""

    curvatures: Array  # the Hessian's diagonal
    centre: Array  # the minimiser
    eigenvalues: Array
    truth: Array
    noise: Array  # its variance

    @staticmethod
    def of(task: Task) -> Modes:
        design = task.A
        assert isinstance(design, GaussianDesign)
        origin = task.origin[:, 0] * task.scale
        T = task.T
        return Modes(
            curvatures=2 * design.curvatures(task.penalty, task.lam) * T**2,
            centre=(design.minimiser(task.penalty, task.lam) - origin) / nonzero(T),
            eigenvalues=design.eigenvalues * T**2,
            truth=(design.truth - origin) / nonzero(T),
            noise=design.noise**2,
        )

    def start(self, v: Array) -> StateMoments:
        return StateMoments(v, jnp.zeros((len(v), *v.shape[:2]), v.dtype))

    def unknowns(self, mean: Array) -> Array:
        return mean

    def propagator(self, batch_size: int | None, steps: int) -> Propagator:
        return functools.partial(_propagate, jax.device_put(self), 4 / (batch_size or jnp.inf))


@jax.jit
def _propagate(
    modes: Modes, share: Scalar, moments: StateMoments, matrices: Array, answers: Array
) -> tuple[StateMoments, Array]:
    """`share` is 4/B. The small products are written out, so that XLA fuses them over the modes."""
    curvatures, centre, h, truth, noise = modes
    k = len(moments.mean)
    vectors = range(k)

    def error(mean: Array, variance: Array) -> Array:
        """hᵢ·E[eᵢ²]."""
        return h * ((mean - truth) ** 2 + variance)

    def sandwich(F: list[list[Array]], cov: Triangle) -> Triangle:
        """F·C·Fᵀ."""
        FC = [[_dot(row, _column(cov, j)) for j in vectors] for row in F]
        return [[_dot(row, F[j]) for j in range(i + 1)] for i, row in enumerate(FC)]

    def step(carry: Carry, maps: tuple[Array, Array]) -> tuple[Carry, Array]:
        mean, cov, risk = carry
        M, weights = maps
        gain = M[:, k]
        F = [[M[i, 0] + gain[i] * curvatures, *M[i, 1:k]] for i in vectors]
        added = share * h * (error(mean[0], cov[0][0]) + risk)
        cov = [
            [each + gain[i] * gain[j] * added for j, each in enumerate(row)]
            for i, row in enumerate(sandwich(F, cov))
        ]
        mean = [_dot(M[i], [*mean, curvatures * (mean[0] - centre)]) for i in vectors]

        answer = _dot(weights, mean) if k > 1 else mean[0]
        spread = sandwich([list(weights)], cov)[0][0] if k > 1 else cov[0][0]
        terms = [curvatures * (answer - centre) ** 2, curvatures * spread, error(answer, spread)]
        if k > 1:
            terms.append(error(mean[0], cov[0][0]))
        bias, variance, *risks = _sums(terms)
        found = jnp.array([bias / 2, jnp.abs(variance) / 2, risks[0] + noise])
        return (mean, cov, risks[-1] + noise), found

    assert moments.cov is not None
    mean = list(moments.mean[..., 0])
    cov = [list(moments.cov[i, : i + 1]) for i in vectors]
    first = mean, cov, error(mean[0], cov[0][0]).sum() + noise
    (mean, cov, _), found = jax.lax.scan(step, first, (matrices, answers))
    whole = jnp.array([_column(cov, j) for j in vectors])
    return StateMoments(jnp.array(mean)[..., None], whole), found


def _column(cov: Triangle, j: int) -> list[Array]:
    return [cov[max(i, j)][min(i, j)] for i in range(len(cov))]


def _dot(left: Iterable[Array], right: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, map(operator.mul, left, right))


@jax.custom_jvp
def _sums(terms: list[Array]) -> list[Array]:
    """In one pass over the modes, which is quicker than a pass for each."""
    zeros = [jnp.zeros((), each.dtype) for each in terms]
    return jax.lax.reduce(terms, zeros, lambda a, b: list(map(operator.add, a, b)), [0])


_sums.defjvp(lambda terms, moves: (_sums(*terms), [each.sum() for each in moves[0]]))
