"""The exact mean and covariance of a linear optimizer's state, under iid batches.

The state x is a few vectors: the parameters, a momentum, an average. A step is x ← Mₜ·(x, g), where
the batch's gradient g is the full one, which is affine in x, plus noise of mean 0 whose covariance
is quadratic in x. So the first two moments close on themselves.
"""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxridge.descent.expectation.linear import System
from jaxridge.descent.expectation.noise import Landscape, Noise
from jaxridge.numerics.arrays import Array, Scalar

Pair: TypeAlias = tuple[Array, Array | None]  # the state's mean, and its covariance if it has any


class Moments(NamedTuple):
    bias: Array  # at each step, the loss gap of the mean: what a full batch would have left
    variance: Array  # and what the batches' noise adds to it
    mean: Array  # of the last answer, in the optimizer's coordinates


@jax.jit
def propagate(system: System, landscape: Landscape, batch_size: Scalar) -> Moments:
    """The expected loss gap before the first step and after each one."""
    root, goal, axes, centre, rows = landscape
    H, (p, targets) = 2 * root.T @ root, centre.shape
    noise = None if rows is None else Noise.of(rows, len(system.steps))

    def report(mean: Array, cov: Array | None, answer: Array) -> tuple[Array, Array]:
        bias = ((root @ jnp.tensordot(answer, mean, 1) - goal) ** 2).sum()
        if cov is None:
            return bias, jnp.zeros_like(bias)
        return bias, abs(answer @ (cov * H).sum(axis=(2, 3)) @ answer) / 2

    def joint(v: Array, cov: Array, noise: Noise) -> Array:
        """The covariance of (x, g), summed over the targets."""
        e = jnp.vstack([v - centre, jnp.eye(targets, dtype=v.dtype)])
        S = e @ e.T + jnp.pad(cov[0, 0], (0, targets))
        xg = cov[:, 0] @ H
        gg = H @ xg[0] + noise(S, p) / batch_size
        gx = jnp.concatenate([xg.swapaxes(1, 2), gg[None]])
        return jnp.concatenate([jnp.concatenate([cov, xg[:, None]], axis=1), gx[None]])

    def step(moments: Pair, maps: tuple[Array, Array]) -> tuple[Pair, tuple[Array, Array]]:
        (mean, cov), (M, answer) = moments, maps
        if noise is not None and cov is not None:
            cov = jnp.einsum("ai,bj,ijpq->abpq", M, M, joint(mean[0], cov, noise))
            cov = (cov + cov.transpose(1, 0, 3, 2)) / 2  # nothing damps a lopsided rounding error
        gradient = 2 * root.T @ (root @ mean[0] - goal)
        mean = jnp.tensordot(M, jnp.concatenate([mean, gradient[None]]), 1)
        return (mean, cov), report(mean, cov, answer)

    mean, k = axes.T @ system.start, len(system.start)
    first = mean, None if noise is None else jnp.zeros((k, k, p, p), mean.dtype)
    last, later = jax.lax.scan(jax.checkpoint(step), first, (system.steps, system.answers[1:]))
    bias, variance = map(jnp.append, report(*first, system.answers[0]), later)
    return Moments(bias, variance, axes @ jnp.tensordot(system.answers[-1], last[0], 1))
