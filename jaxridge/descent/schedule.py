"""How the learning rate changes along a run: a factor that multiplies its peak."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import jax
import jax.numpy as jnp

from jaxridge.numerics.arrays import STATIC, Array, Scalar, namespace
from jaxridge.support import checks

Shape: TypeAlias = Callable[[Array], Scalar]  # the factor, from the share of the run that is done

FLAT = 0.25  # the share of a "decay:RATE:STEPS" run before its rate starts to fall
FALL = 1e-8  # what that rate has fallen by at the end: enough for Adam's jitter to be below tol
COOLDOWN = 0.2  # the share of a "wsd" run in which the rate falls

SHAPES: dict[str, Shape] = {
    "constant": lambda done: namespace(done).ones_like(done),
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + namespace(done).cos(math.pi * done)) / 2,
    "wsd": lambda done: namespace(done).minimum((1 - done) / COOLDOWN, 1),
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Schedule:
    """With no `shape` the rate is flat, then falls exponentially, and has fallen after `steps`.

    A constant rate is such a fall that never begins, so that the two share a compilation.
    """

    shape: str | Shape | None = field(default=None, metadata=STATIC)  # the option `schedule`
    own: Callable[[Array], Scalar] | None = field(default=None, metadata=STATIC)  # from optax
    steps: Scalar | None = math.inf  # None until the run's length is known

    @property
    def decays(self) -> bool:
        """Whether it is what "decay:RATE:STEPS" stands for."""
        return self.shape is None and self.steps is not None and bool(self.steps < math.inf)

    @property
    def varies(self) -> bool:
        return self.own is not None or self.shape not in (None, "constant") or self.decays

    def over(self, steps: Scalar) -> Schedule:
        """For a run of this length."""
        return replace(self, steps=steps) if self.steps is None else self

    def at(self, t: Array | int) -> Array:
        if self.own is not None:
            return jnp.asarray(self.own(t))  # type: ignore[arg-type]
        xp = namespace(self.steps, t)
        steps = xp.asarray(self.steps)
        done = xp.asarray(t, steps.dtype) / steps
        if self.shape is None:
            return xp.exp(math.log(FALL) / (1 - FLAT) * xp.maximum(done - FLAT, 0))
        shape = SHAPES[self.shape] if isinstance(self.shape, str) else self.shape
        return xp.asarray(shape(xp.minimum(done, 1)))


def checked_shape(name: str, value: object) -> object:
    if not callable(value):
        return None if value is None else checks.choice(name, value, SHAPES)
    try:
        factor = jax.eval_shape(lambda done: jnp.asarray(value(done), float), 0.5)
    except TypeError as error:  # JAX's errors about tracers are among these
        raise ValueError(
            f"{name} is called with t / steps inside compiled code, so it must be written with "
            f"jax.numpy, and with jnp.where in place of `if`: {str(error).splitlines()[0]}"
        ) from None
    if factor.shape:
        raise ValueError(f"{name} must return one number, not an array of shape {factor.shape}.")
    is_of_optax = getattr(value, "__module__", "").startswith("optax.")
    if is_of_optax and any(value(step) != value(1) for step in (2, 2**30)):
        raise ValueError(
            f"{name} is a function of t / steps, from 0 to 1, but this schedule of optax counts "
            "steps. Pass it as learning_rate, with its own peak."
        )
    return value


def read_decay(text: str) -> tuple[float, int]:
    """ "decay:0.3:2000" → (0.3, 2000)."""
    if not (found := re.fullmatch(r"decay:(\d*\.?\d+(?:e[-+]?\d+)?):(\d+)", text)):
        raise ValueError(
            f'learning_rate is a number, a schedule, "auto" or "decay:RATE:STEPS", not {text!r}.'
        )
    return checks.number("learning_rate", float(found[1]), positive=True), max(int(found[2]), 1)
