"""`jax.jit`, with a bound on the compiled code that is kept.

Each of XLA's CPU kernels takes a few memory maps, and Linux ends a process that has 65,530. JAX
keeps a function's code for every shape that it has met, for as long as that function lives.
"""

import functools
from collections.abc import Callable, Hashable
from typing import ParamSpec

import jax

from jaxridge.numerics.arrays import T

KEPT = 32  # programs, of up to about 700 maps each

P = ParamSpec("P")


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """Arguments that are given by keyword are static."""

    @functools.wraps(function)
    def call(*args: P.args, **static: P.kwargs) -> T:
        leaves, structure = jax.tree.flatten(args)
        shapes = tuple(getattr(leaf, "shape", None) for leaf in leaves)
        return _program(function, tuple(static.items()), (structure, shapes))(*args)

    return call


@functools.lru_cache(maxsize=KEPT)
def _program(function: Callable[..., T], static: tuple, shapes: Hashable) -> Callable[..., T]:
    """A function of its own for these shapes, whose code goes when it does."""

    def program(*args: object) -> T:
        return function(*args, **dict(static))

    program.__name__ = function.__name__
    return jax.jit(program)
