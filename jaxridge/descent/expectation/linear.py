"""An optax transformation as matrices, if it is linear and treats all coordinates alike.

Its parameters and the parts of its state that have their shape are the vectors x₁ … xₖ. An update
of ones in one of them, and zeros in the rest, gives a column of the step's matrix. Random inputs,
from tiny to huge, then show whether that matrix is the whole truth.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.descent import bridge
from jaxridge.descent.optimizer import Optimizer
from jaxridge.numerics.arrays import Array, epsilon
from jaxridge.support import checks

# As powers of the largest float: beyond any threshold for clipping, and with finite squares.
PROBE_SIZES = np.array([0.4, 0.4, 0, 0, -0.4])
PROBE_SIGNS = np.array([1, -1, 1, -1, 1])
RANDOM = 251  # distinct values in a probe
ULPS = 256  # by which a linear update may differ from its matrix through rounding
PERIOD = 32  # steps in which a wrapper such as lookahead shows that its steps differ
WATCHED = 4  # coordinates on which every step of a large run is probed
PROBED = 2**20  # steps × unknowns, up to which all the coordinates are

Scalars: TypeAlias = dict[int, Array]  # a state's counts and rates, by their place in it


class NotLinearError(ValueError):
    """The optimizer has no forecast."""


class StateMoments(NamedTuple):
    mean: Array  # (k, coordinates, targets)
    cov: Array | None  # (k, k, …), with the coordinates in pairs or alone; None with no noise


# Takes some steps and answers. After each it gives the bias, the variance and any test error.
Propagator: TypeAlias = Callable[[StateMoments, Array, Array], tuple[StateMoments, Array]]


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
    if (recurrence := if_linear(optimizer, u, steps)) is None:
        raise NotLinearError(
            f"There is no forecast for the optimizer {optimizer.family!r}: its update is "
            "not linear in the gradients, or differs between coordinates. Scaling by the "
            "gradients' size as Adam does, clipping, signs, line searches and added noise all "
            "rule one out. sgd, momentum and nesterov have one, with any schedule and averaging."
        )
    return recurrence


def if_linear(optimizer: Optimizer, u: Array, steps: int) -> Recurrence | None:
    """Of a large run, the first steps come first: they rule out most optimizers at once."""
    is_large = steps * u.size > PROBED
    for count in [min(PERIOD, steps), steps] if is_large else [steps]:
        recurrence = linearize(optimizer, u, count)
        if not checks.traced(recurrence.linear) and not recurrence.linear:
            return None
    return recurrence


@functools.partial(jax.jit, static_argnums=2)
def linearize(optimizer: Optimizer, u: Array, steps: int) -> Recurrence:
    """The matrices of a run from u.

    A large run is probed whole for its first steps, and then at a few coordinates. XLA computes
    no others, so a step takes the same time at any size, yet the optimizer sees the true shape.
    """
    leaves, tree = jax.tree.flatten((u, optimizer.init(u)))
    places = [i for i, leaf in enumerate(leaves) if leaf.shape == u.shape and _real(leaf)]
    k = len(places)
    vectors = jnp.stack([leaves[i] for i in places])
    scalars = {i: leaf for i, leaf in enumerate(leaves) if i not in places}
    inputs = _inputs(k + 1, u)

    def whole(x: Array, scalars: Scalars) -> tuple[Array, bridge.OptimizerState]:
        known = scalars | dict(zip(places, x))
        return jax.tree.unflatten(tree, [known[i] for i in range(len(leaves))])

    def update(t: Array, scalars: Scalars, xg: Array) -> tuple[list[Array], Scalars]:
        slope = bridge.Slope.made_up(_curved, _curved(xg), xg[k])
        new = jax.tree.leaves(bridge.update(optimizer.at(t), *whole(xg[:k], scalars), slope))
        return [new[i] for i in places], {i: new[i] for i in scalars}

    def answer(scalars: Scalars) -> Array:
        return jax.vmap(lambda x: bridge.answer(*whole(x, scalars)).ravel()[0])(inputs[:k])

    def matrix(stride: int, scalars: Scalars, t: jax.Array) -> tuple[Scalars, list[Array]]:
        new, after = jax.vmap(lambda xg: update(t, scalars, xg))(inputs)
        found = jnp.stack([x[:, ::stride].reshape(len(x), -1) for x in new], axis=1)
        given = inputs[:, :, ::stride].reshape(len(inputs), k + 1, -1)
        M = found[: k + 1, :, 0].T
        # An update may add and subtract its state, but a tiny rate must not hide behind that.
        sizes = (jnp.abs(M) + (np.arange(k + 1) < k)) @ jnp.abs(given)
        linear = jnp.all(jnp.abs(found - M @ given) <= ULPS * epsilon(u) * sizes)
        for each in after.values():  # a scalar that has seen the gradients is no constant
            linear &= jnp.all(each == each[0])
        return {i: each[0] for i, each in after.items()}, [M, answer(scalars), linear]

    def probe(stride: int, steps: int) -> tuple[Scalars, list[Array]]:
        times = jnp.arange(steps, dtype=jnp.int32)
        return jax.lax.scan(jax.checkpoint(functools.partial(matrix, stride)), scalars, times)

    stride = 1 if steps * u.size <= PROBED else max((len(u) - 1) // (WATCHED - 1), 1)
    last, (Ms, answers, linear) = probe(stride, steps)
    if stride > 1:
        linear &= probe(1, 2)[1][2].all()
    answers = jnp.vstack([answers, answer(last)])
    return Recurrence(vectors.reshape(k, len(u), -1), Ms, answers, jnp.all(linear))


def _inputs(count: int, u: Array) -> Array:
    """Values for `count` vectors like u: the unit ones, the probes, and their gradients alone."""
    shape = (count, *u.shape)
    units = jnp.tensordot(jnp.eye(count, dtype=u.dtype), jnp.ones_like(u), 0)
    sizes = PROBE_SIGNS * float(np.finfo(u.dtype).max) ** PROBE_SIZES
    # A short list, repeated, keeps the compiled code small.
    random = jnp.resize(np.random.default_rng(0).standard_normal(RANDOM).astype(u.dtype), shape)
    probes = jnp.tensordot(sizes.astype(u.dtype), random, 0)
    return jnp.concatenate([units, probes, probes * units[-1]])


def _curved(u: Array) -> Array:
    """Stands in for the loss. It is convex but not quadratic, so what reads it is not linear."""
    return jnp.sqrt(1 + u**2).sum()


def _real(leaf: Array) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jnp.floating))
