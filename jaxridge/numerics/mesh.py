"""Arrays that are sharded over a mesh with explicit axes, as `jax.make_mesh` gives."""

from typing import cast

import jax

from jaxridge.numerics.arrays import T
from jaxridge.support import checks


def gathered(tree: T) -> T:
    """Each array whole on every device. A QR or a batch of any rows will not gather them itself."""

    def whole(array: jax.Array) -> jax.Array:
        sharding = jax.typeof(array).sharding
        if not any(sharding.spec):
            return array
        if not checks.traced(array):  # only the array itself knows its devices
            sharding = cast(jax.NamedSharding, array.sharding)
        return jax.sharding.reshard(array, jax.NamedSharding(sharding.mesh, jax.P()))

    return jax.tree.map(whole, tree)
