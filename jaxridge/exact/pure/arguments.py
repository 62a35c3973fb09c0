"""What the pure closed forms share in taking their arguments: checks, dtypes and devices."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from jaxridge.exact.method import Method, Result, quickest
from jaxridge.numerics.arrays import Array, T, unshared
from jaxridge.numerics.control import varying_alike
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


def partitioned(function: Callable[..., T], *arguments: object) -> T:
    """The call, with its result on every device, and all else sharded as the compiler sees fit.

    On a mesh with explicit axes, a sum over sharded rows would have to be told where to go. The
    compiler sums on each device and adds up, and gathers the rows only for a QR.
    """
    arrays = [leaf for leaf in jax.tree.leaves(arguments) if isinstance(leaf, jax.Array)]
    for array in arrays:
        sharding = jax.typeof(array).sharding
        if any(sharding.spec):
            if not checks.traced(array):  # only the array itself knows its devices
                sharding = cast(jax.NamedSharding, array.sharding)
            whole = jax.NamedSharding(sharding.mesh, jax.P())
            return jax.sharding.auto_axes(function, out_sharding=whole)(*arguments)
    return function(*varying_alike(arguments))
