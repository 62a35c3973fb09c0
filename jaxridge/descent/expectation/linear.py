"""An optax transformation as matrices, if it is linear and treats all coordinates alike.

Its parameters and the parts of its state that have their shape are the vectors x₁ … xₖ. An update
of ones in one of them, and zeros in the rest, gives a column of the step's matrix. Random inputs,
from tiny to huge, then show whether that matrix is the whole truth.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.descent import bridge
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.step import step
from jaxridge.numerics.arrays import Array, epsilon
from jaxridge.support import checks

# As powers of the largest float: beyond any threshold for clipping, and with finite squares.
PROBE_SIZES = np.array([0.4, 0.4, 0, 0, -0.4])
PROBE_SIGNS = np.array([1, -1, 1, -1, 1])
ULPS = 256  # by which a linear update may differ from its matrix through rounding


class Recurrence(NamedTuple):
    """x ← steps[t]·(x, g), with the gradient g taken at x₁. The result is answers[t]·x."""

    start: Array  # (k, coordinates, targets)
    steps: Array  # (steps, k, k + 1)
    answers: Array  # (steps + 1, k)
    linear: Array  # whether the matrices are the optimizer

    def averaged(self, first: Array | int) -> Recurrence:
        """With one more vector as the result: the mean of the answers from step `first` on."""
        count = jnp.arange(len(self.answers), dtype=self.steps.dtype) - first + 1
        share = 1 / jnp.maximum(count[1:, None], 1)
        newest = share * jnp.einsum("tk,tkj->tj", self.answers[1:], self.steps)
        k = len(self.start)
        steps = jnp.insert(jnp.concatenate([self.steps, newest[:, None]], axis=1), k, 0, axis=2)
        return self._replace(
            start=jnp.concatenate([self.start, jnp.tensordot(self.answers[:1], self.start, 1)]),
            steps=steps.at[:, k, k].set(1 - share[:, 0]),
            answers=jnp.zeros((len(count), k + 1), count.dtype).at[:, k].set(1),
        )


def recurrence_of(optimizer: Optimizer, u: Array, steps: int) -> Recurrence:
    """`linearize`, or a refusal. If the optimizer is traced, `linear` is left to the caller."""
    recurrence = linearize(optimizer, u, steps)
    if not checks.traced(recurrence.linear) and not recurrence.linear:
        raise ValueError(
            f"There is no forecast for the optimizer {optimizer.family!r}: its update is "
            "not linear in the gradients, or differs between coordinates. Scaling by the "
            "gradients' size as Adam does, clipping, signs, line searches and added noise all "
            "rule one out. sgd, momentum and nesterov have one, with any schedule and averaging."
        )
    return recurrence


@functools.partial(jax.jit, static_argnums=2)
def linearize(optimizer: Optimizer, u: Array, steps: int) -> Recurrence:
    """The matrices of a run from u."""
    leaves, tree = jax.tree.flatten((u, optimizer.init(u)))
    places = [i for i, leaf in enumerate(leaves) if leaf.shape == u.shape and _real(leaf)]
    k = len(places)
    vectors = jnp.stack([leaves[i] for i in places])
    scalars = {i: leaf for i, leaf in enumerate(leaves) if i not in places}  # counts and rates
    inputs = _inputs(k + 1, u)

    def whole(x: Array, scalars: dict[int, Array]) -> tuple[Array, bridge.OptimizerState]:
        known = scalars | dict(zip(places, x))
        return jax.tree.unflatten(tree, [known[i] for i in range(len(leaves))])

    def update(t: Array, scalars: dict[int, Array], xg: Array) -> tuple[Array, dict[int, Array]]:
        known = _curved(xg), xg[k]
        new = jax.tree.leaves(step(_curved, optimizer.at(t), *whole(xg[:k], scalars), known))
        return jnp.stack([new[i] for i in places]), {i: new[i] for i in scalars}

    def answer(scalars: dict[int, Array]) -> Array:
        return jax.vmap(lambda x: bridge.answer(*whole(x, scalars)).ravel()[0])(inputs[:k])

    def matrix(scalars: dict[int, Array], t: jax.Array) -> tuple[dict[int, Array], list[Array]]:
        found, after = jax.vmap(lambda xg: update(t, scalars, xg))(inputs)
        found, given = (a.reshape(*a.shape[:2], -1) for a in (found, inputs))
        M = found[: k + 1, :, 0].T
        # An update may add and subtract its state, but a tiny rate must not hide behind that.
        sizes = (jnp.abs(M) + (np.arange(k + 1) < k)) @ jnp.abs(given)
        linear = jnp.all(jnp.abs(found - M @ given) <= ULPS * epsilon(u) * sizes)
        for each in after.values():  # a scalar that has seen the gradients is no constant
            linear &= jnp.all(each == each[0])
        return {i: each[0] for i, each in after.items()}, [M, answer(scalars), linear]

    last, found = jax.lax.scan(matrix, scalars, jnp.arange(steps, dtype=jnp.int32))
    Ms, answers, linear = found
    answers = jnp.vstack([answers, answer(last)])
    return Recurrence(vectors.reshape(k, len(u), -1), Ms, answers, jnp.all(linear))


def _inputs(count: int, u: Array) -> Array:
    """Values for `count` vectors like u: the unit ones, the probes, and their gradients alone."""
    units = np.multiply.outer(np.eye(count), np.ones(u.shape))
    sizes = PROBE_SIGNS * float(np.finfo(u.dtype).max) ** PROBE_SIZES
    probes = np.multiply.outer(sizes, np.random.default_rng(0).standard_normal(units.shape[1:]))
    return jnp.asarray(np.concatenate([units, probes, probes * units[-1]]), u.dtype)


def _curved(u: Array) -> Array:
    """Stands in for the loss. It is convex but not quadratic, so what reads it is not linear."""
    return jnp.sqrt(1 + u**2).sum()


def _real(leaf: Array) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jnp.floating))
