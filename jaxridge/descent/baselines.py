"""Two methods that are optimal on a quadratic, as optax transformations, to measure others by."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxridge.numerics.arrays import Array, Scalar, epsilon, nonzero

MAX_VALUES = 2**22  # of the directions that "cg" keeps: 32 MB


class ConjugateState(NamedTuple):
    steps: Array
    directions: jax.Array  # D, with DᵀHD = I; the first axis is the direction
    products: jax.Array  # HD


def cg(rate: Scalar, memory_size: int = 100) -> optax.GradientTransformationExtraArgs:
    """Conjugate gradients: each step goes to the least loss in the span of the past gradients.

    In exact arithmetic the last direction stands for them all. Rounding undoes that, so each new
    one is made conjugate to the last `memory_size`. It costs one product with the Hessian.
    """

    def init(u: Array) -> ConjugateState:
        size = max(min(memory_size, len(u), MAX_VALUES // u.size), 2)
        blank = jnp.zeros((size, *u.shape), u.dtype)
        return ConjugateState(jnp.zeros((), jnp.int32), blank, blank)

    def update(
        gradient: Array,
        state: ConjugateState,
        u: Array,
        *,
        value_fn: Callable[[Array], Array],
        **_: object,
    ) -> tuple[Array, ConjugateState]:
        slot = state.steps % len(state.directions)
        new = gradient
        D = state.directions.at[slot].set(0)
        HD = state.products.at[slot].set(0)
        for _pass in range(2):  # the second removes what rounding left of the first
            new -= _combine(D, HD, new)
        product = jax.jvp(jax.grad(value_fn), (u,), (new,))[1]
        curvature = (new * product).sum(axis=0, keepdims=True)
        left = (new**2).sum(axis=0, keepdims=True) > epsilon(u) * (gradient**2).sum(
            axis=0, keepdims=True
        )
        inverse = jnp.where(left & (curvature > 0), nonzero(abs(curvature)) ** -0.5, 0)
        D = D.at[slot].set(new * inverse)
        HD = HD.at[slot].set(product * inverse)
        return -rate * _combine(D, D, gradient), ConjugateState(state.steps + 1, D, HD)

    return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]


def _combine(D: Array, E: Array, v: Array) -> Array:
    """D·Eᵀv, for each target."""
    return jnp.einsum("kp...,k...->p...", D, jnp.einsum("kp...,p...->k...", E, v))


class ChebyshevState(NamedTuple):
    weight: Array  # ω, which is 0 before the first step
    last: Array  # the last update


def chebyshev(rate: Scalar, condition: Scalar = 100.0) -> optax.GradientTransformation:
    """Chebyshev's iteration, for rate = 2/(M + m) and condition = M/m.

    No method that knows only m and M has a smaller worst error after any number of steps. Its
    coefficients tend to Polyak's.
    """

    def init(u: Array) -> ChebyshevState:
        return ChebyshevState(jnp.zeros((), u.dtype), jnp.zeros_like(u))

    def update(
        gradient: Array, state: ChebyshevState, _: Array | None = None
    ) -> tuple[Array, ChebyshevState]:
        spread = ((condition - 1) / (condition + 1)) ** 2
        first = state.weight == 0
        weight = jnp.where(first, 1, 1 / (1 - spread * state.weight / 4))
        move = (weight - 1) * state.last - weight * rate * gradient
        return move, ChebyshevState(jnp.where(first, 2, weight), move)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]
