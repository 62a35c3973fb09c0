"""What `solve` returns: a `Solution` that is a pytree in every field, and that predicts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import Array, T
from jaxridge.problem.accuracy import few_digits
from jaxridge.problem.model.features import Features
from jaxridge.problem.objective import predictions
from jaxridge.support import checks
from jaxridge.support.labels import Columns
from jaxridge.support.pickling import Portable
from jaxridge.support.status import Code, Status


@dataclass(frozen=True, eq=False)
class TracedMethod:
    """Compares with "gram" and "qr" while the method is not yet known, as `Status` does."""

    by_qr: Array

    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        return (self.by_qr & (other == "qr")) | (~self.by_qr & (other == "gram"))

    def __ne__(self, other: object) -> Array:  # type: ignore[override]
        return ~(self == other)


def method_name(by_qr: Array) -> str | np.ndarray | TracedMethod:
    """A string, or after vmap an array of them."""
    if checks.traced(by_qr):
        return TracedMethod(by_qr)
    names = np.where(np.asarray(by_qr), "qr", "gram")
    return names if names.ndim else str(names)


def status_of(digits: Array) -> Status:
    """NaN digits stand for input that is not valid."""
    code = jnp.where(digits < few_digits(digits), Code.inaccurate, Code.converged)
    return Status(jnp.where(jnp.isnan(digits), Code.invalid_input, code))


@dataclass(frozen=True)
class Deferred:
    compute: Callable[[], Array]
    # It may be read after the block that enabled float64 has ended.
    x64: bool = field(default_factory=lambda: jax.enable_x64.value)

    def __call__(self) -> Array:
        with jax.enable_x64(self.x64):
            return self.compute()


def on_demand(*names: str) -> Callable[[type[T]], type[T]]:
    """These fields of a dataclass may be `Deferred`. They are computed when read, or flattened."""

    def lazy(name: str) -> property:
        def read(self: T) -> object:
            value = vars(self)[name]
            if isinstance(value, Deferred):
                value = value()
                if not checks.traced(value):  # a tracer must not outlive the trace that read it
                    vars(self)[name] = value
            return value

        return property(read, lambda self, value: vars(self).update({name: value}))

    def decorate(cls: type[T]) -> type[T]:
        for name in names:
            setattr(cls, name, lazy(name))
        return cls

    return decorate


@on_demand("rank")
@dataclass(frozen=True, kw_only=True)
class PureSolution(Solution, Portable):
    method: str = field(  # type: ignore[assignment]
        init=False, default=property(lambda self: method_name(self._by_qr))
    )
    _by_qr: Array = field(repr=False)
    _features: Features = field(repr=False)
    _flat: bool = field(repr=False)  # y was 1-D
    _columns: Columns = field(repr=False, default=Columns())

    def predict(self, X: ArrayLike) -> jax.Array:
        """One prediction for each row of `X`, which has the inputs that were fitted.

        >>> import jaxridge
        >>> fit = jaxridge.exact.solve([[-1.0], [1.0]], [0.0, 4.0], 1.0)
        >>> round(float(fit.predict([[1.0]])[0]), 4)
        3.0
        """
        return predictions(self, X, self._features, self._columns, flat=self._flat)


jax.tree_util.register_dataclass(
    PureSolution,
    ["coef", "intercept", "lam", "status", "rank", "condition", "digits", "low", "_by_qr"],
    ["_features", "_flat", "_columns"],
)
