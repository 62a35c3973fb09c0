"""What the pure closed forms share in taking their arguments: checks, dtypes and devices."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, cast

import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from jaxridge.exact.method import Method, Result, quickest
from jaxridge.numerics.arrays import Array, unshared
from jaxridge.numerics.mesh import partitioned
from jaxridge.problem import traced
from jaxridge.problem.data.names import resolve_for_array
from jaxridge.problem.data.rows import Rows, traceable
from jaxridge.problem.model.options import Model
from jaxridge.support import checks


class Arguments(NamedTuple):
    rows: Rows
    model: Model
    roundoff: float  # of X. A float64 y does not give a float32 X more digits
    flat: bool  # y is 1-D

    @staticmethod
    def of(
        X: ArrayLike, y: ArrayLike, weight: ArrayLike | None, options: Mapping[str, object]
    ) -> "Arguments":
        rows, flat = traceable(X, y, weight)
        model = resolve_for_array(Model.of(**options), rows.X.shape[1], rows.Y.shape[1])
        return Arguments(rows, model, traced.input_roundoff(X, rows), flat)


def checked_method(method: object) -> Method:
    return cast(Method, checks.choice("method", method, ["auto", "gram", "qr"]))


def checked_numbers(
    name: str, value: ArrayLike, dtype: DTypeLike, *, positive: bool = False
) -> Array:
    """A traced value is checked later, and gives "invalid_input"."""
    if not checks.traced(value):
        checks.numbers(name, value, positive=positive)
    return jnp.asarray(unshared(value), dtype)


def by_method(
    function: Callable[..., Result], method: Method, rows: Rows, *others: object
) -> Result:
    """Outside a trace, the slower method is compiled only once some input needs it."""

    def by(method: Method) -> Result:
        return partitioned(partial(function, method=method), rows, *others)

    if method != "auto" or checks.traced((rows, others)):
        return by(method)
    return quickest(method, lambda: by("gram"), lambda: by("qr"))
