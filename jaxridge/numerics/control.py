"""Branches and loops that run on values and under a trace, and the marks that derivatives need."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from jaxridge.numerics.arrays import Array, T, namespace, on_host

Result = TypeVar("Result")
KEEP_SAVED = jax.checkpoint_policies.save_only_these_names("saved")


def unless(good: Array, first: T, second: Callable[[], T]) -> T:
    """`first` where it is good, and otherwise `second()`, which runs only if it is needed.

    Under vmap a plain `cond` runs both branches. This one asks whether any member needs the second.
    In reverse mode a `cond` fills with zeros all that its other branch would have kept, so this one
    keeps only what `second` marks as `saved`, and computes the rest again.
    """
    if not isinstance(good, jax.core.Tracer):
        return first if good else second()

    @partial(jax.checkpoint, prevent_cse=False, policy=KEEP_SAVED)
    def mend() -> T:
        return jax.tree.map(lambda a, b: jnp.where(good, a, b), first, second())

    good, first = varying_alike((good, first))
    return jax.lax.cond(all_members(good), lambda: first, mend)


def repeat_while(
    going: Callable[[T], Array], body: Callable[[T], T], state: T, most: int | None = None
) -> T:
    """`lax.while_loop`, or on NumPy a plain loop.

    Given the `most` turns that it takes, it can be differentiated in reverse.
    """
    if all(map(on_host, jax.tree.leaves(state))):
        while going(state):
            state = body(state)
        return state
    if most is None:
        return jax.lax.while_loop(going, body, varying_alike(state))

    def turn(_: int, state: T) -> T:
        return jax.lax.cond(going(state), body, lambda same: same, state)

    return jax.lax.fori_loop(0, most, turn, varying_alike(state))


def varying_alike(tree: T) -> T:
    """The same values. Under `shard_map`, each is typed as varying between devices if any does.

    The branches of a `cond`, and the two sides of a linear solve, must agree in that.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree
    flags = [jnp.full_like(leaf, True, bool, shape=()) for leaf in jax.tree.leaves(tree)]
    always = jnp.stack(flags).all()
    return jax.tree.map(lambda leaf: jnp.where(always, leaf, leaf), tree)


def saved(tree: T) -> T:
    """Marks the results of a factorisation, which the backward pass is not to repeat."""
    return jax.tree.map(lambda array: checkpoint_name(array, "saved"), tree)


@jax.custom_batching.custom_vmap
def all_members(flag: Array) -> Array:
    """The flag. Under vmap it is whether all have it, which is not batched."""
    return flag


@all_members.def_vmap
def _over_the_batch(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return all_members(flags.all()), False


def batched_leaves(function: Callable[[T], Result], argument: T, batched: T) -> Result:
    """For each leaf of the result, whether vmap batches it if these leaves of the argument are."""
    found = []
    spy = jax.custom_batching.custom_vmap(lambda tree: tree)

    @spy.def_vmap
    def note(size: int, flags: list[tuple], both: tuple) -> tuple[tuple, tuple]:
        found.append(flags[0][1])
        return both, flags[0]

    def watched(mark: Array) -> None:
        def marked(leaf: Array, wanted: bool) -> Array:
            return jnp.where(mark, leaf, leaf) if wanted else leaf

        spy((mark, function(jax.tree.map(marked, argument, batched))))

    jax.eval_shape(jax.vmap(watched), jnp.ones(2, bool))
    return found[-1]


@jax.custom_jvp
def with_value(value: Array, carrier: Array) -> Array:
    """`value`, with the derivatives of `carrier`. If none is taken, jit drops the carrier."""
    return value


@with_value.defjvp
def _carried(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return with_value(*primals), tangents[1]


def nan_unless(valid: Array, value: Array) -> Array:
    """Its derivative is NaN too, where `jnp.where` would give a 0 that looks like an optimum."""
    return value * namespace(valid).where(valid, 1, np.nan).astype(value.dtype)
