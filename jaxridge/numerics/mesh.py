"""Arrays that are sharded over a mesh with explicit axes, as `jax.make_mesh` gives."""

from collections.abc import Callable
from typing import cast

import jax

from jaxridge.numerics.arrays import T
from jaxridge.numerics.control import varying_alike
from jaxridge.support import checks


def gathered(tree: T) -> T:
    """Each array whole on every device. A QR or a batch of any rows will not gather them itself."""
    return jax.tree.map(lambda a: jax.sharding.reshard(a, to) if (to := _whole(a)) else a, tree)


def partitioned(function: Callable[..., T], *arguments: object) -> T:
    """The call, with its result on every device, and all else sharded as the compiler sees fit.

    On a mesh with explicit axes, a sum over sharded rows would have to be told where to go. The
    compiler sums on each device and adds up, and gathers the rows only for a QR.
    """
    whole = next(filter(None, map(_whole, jax.tree.leaves(arguments))), None)
    if whole is not None:
        return jax.sharding.auto_axes(function, out_sharding=whole)(*arguments)
    return function(*varying_alike(arguments))


def _whole(array: object) -> jax.NamedSharding | None:
    """The sharding that puts all of it on each of its devices, or None if it is not sharded."""
    if not isinstance(array, jax.Array) or not any(jax.typeof(array).sharding.spec):
        return None
    # Only the array itself knows its devices.
    sharding = jax.typeof(array).sharding if checks.traced(array) else array.sharding
    return jax.NamedSharding(cast(jax.NamedSharding, sharding).mesh, jax.P())
