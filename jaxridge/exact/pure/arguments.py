"""What the pure closed forms share in taking their arguments: checks, dtypes and devices."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, cast

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from jaxridge.exact.method import Method, Result, quickest
from jaxridge.exact.pure.objective import Objective
from jaxridge.numerics.arrays import STATIC, Array, unshared
from jaxridge.numerics.mesh import partitioned
from jaxridge.problem import traced
from jaxridge.problem.data.names import resolve_for_array
from jaxridge.problem.data.rows import Rows, traceable
from jaxridge.problem.model.options import Model
from jaxridge.support import checks


class Observations(Protocol):
    """A pytree that the closed form is made from: rows with a model, or their `Statistics`."""

    @property
    def model(self) -> Model: ...

    @property
    def flat(self) -> bool:
        """Whether y is 1-D."""

    def objective(self, *, residuals: bool = False) -> Objective: ...

    def unweighted(self) -> "Observations":
        """Weights do not change the rank, but could hide it in light rows."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Arguments:
    """The `Observations` of rows."""

    rows: Rows
    model: Model
    roundoff: float = field(metadata=STATIC)  # of X. A float64 y does not add to its digits
    flat: bool = field(metadata=STATIC)

    @staticmethod
    def of(
        X: ArrayLike, y: ArrayLike, weight: ArrayLike | None, options: Mapping[str, object]
    ) -> "Arguments":
        rows, flat = traceable(X, y, weight)
        model = resolve_for_array(Model.of(**options), rows.X.shape[1], rows.Y.shape[1])
        return Arguments(rows, model, traced.input_roundoff(X, rows), flat)

    def objective(self, *, residuals: bool = False) -> Objective:
        return Objective.of(self.rows, self.model, self.roundoff, residuals=residuals)

    def weighted(self, weight: Array) -> "Arguments":
        return replace(self, rows=self.rows._replace(weight=weight))

    def unweighted(self) -> "Arguments":
        return self if self.rows.weight is None else self.weighted(jnp.sign(self.rows.weight))


def checked_method(method: object) -> Method:
    return cast(Method, checks.choice("method", method, ["auto", "gram", "qr"]))


def checked_numbers(
    name: str, value: ArrayLike, dtype: DTypeLike, *, positive: bool = False
) -> Array:
    """A traced value is checked later, and gives "invalid_input"."""
    if not checks.traced(value):
        checks.numbers(name, value, positive=positive)
    return jnp.asarray(unshared(value), dtype)


def by_method(function: Callable[..., Result], method: Method, *arguments: object) -> Result:
    """Outside a trace, the slower method is compiled only once some input needs it."""

    def by(method: Method) -> Result:
        return partitioned(partial(function, method=method), *arguments)

    if method != "auto" or checks.traced(arguments):
        return by(method)
    return quickest(method, lambda: by("gram"), lambda: by("qr"))
