"""One process of a fit on 4 CPU devices. Prints its distances from the in-memory fits."""

import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from oracles import relative, table

from jaxridge import Ridge, RidgeCV

index, count, port = map(int, sys.argv[1:])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4 // count)
if count > 1:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        count,
        index,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
by_rows = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))

errors = []
for n, model in [
    (40, Ridge(0.1, degree=2)),
    (80_000, Ridge(0.1, standardize=True)),
    (400, Ridge(0.1, optimizer="lbfgs", tol=1e-11)),
    (400, RidgeCV(cv="gcv")),
    (400, RidgeCV()),
    (400, RidgeCV(cv=3)),
]:
    whole = (*table(n, 12), np.arange(n) % 3 * 1.0)
    with jax.enable_x64(True):
        sharded = [jax.make_array_from_callback(a.shape, by_rows, a.__getitem__) for a in whole]
    errors.append(relative(model.fit(*sharded).coef_, model.fit(*whole).coef_))
print(*errors)
