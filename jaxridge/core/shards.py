"""Arrays sharded by rows: each shard is reduced on its own device, and only summaries travel."""

import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxridge.core.arrays import Array, on_host
from jaxridge.core.data import Rows
from jaxridge.core.summary import Summary


def reduce(rows: Rows, reduce_shard: Callable[[Rows], Summary | None]) -> Summary:
    if rows.X.sharding.shard_shape(rows.X.shape)[1] != rows.X.shape[1]:
        raise ValueError("X must be sharded by rows only, but its columns are split.")
    shards = [shard for shard in rows.X.addressable_shards if shard.replica_id == 0]
    with jax.enable_x64(True):
        local = [Rows(s.data, _beside(rows.Y, s), _beside(rows.weight, s)) for s in shards]
    failure, summaries = None, []
    try:
        with ThreadPoolExecutor() as pool:
            summaries = list(filter(None, pool.map(reduce_shard, local)))
    except ValueError as error:  # held back, or the other processes would wait for this one
        failure = f"In one shard: {error}"
    results = [(failure, summaries and [summaries[0].merge(*summaries[1:])])]
    if not rows.X.is_fully_addressable:
        results = _all_gather(results[0])
    for failure, _ in results:
        if failure:
            raise ValueError(failure)
    first, *rest = (summary for _, part in results for summary in part)
    return first.merge(*rest)


def _beside(array: Array | None, shard: Any) -> Array | None:
    """The rows of `array` that go with a shard of X, on that shard's device."""
    if array is None:
        return None
    wanted = shard.index[0].indices(len(array))
    for other in [] if on_host(array) else array.addressable_shards:
        whole = other.data.shape[1:] == array.shape[1:]
        if whole and other.device == shard.device and other.index[0].indices(len(array)) == wanted:
            return other.data
    if not (on_host(array) or array.is_fully_addressable or array.is_fully_replicated):
        raise ValueError("y and sample_weight must be sharded by rows as X is, or not at all.")
    return jax.device_put(np.asarray(array)[shard.index[0]], shard.device)


def _all_gather(value: Any) -> list[Any]:
    """Every process's value. They are pickled because their shapes differ."""
    payload = np.frombuffer(pickle.dumps(value), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(payload)))
    gathered = multihost_utils.process_allgather(np.pad(payload, (0, sizes.max() - len(payload))))
    return [pickle.loads(row[:size].tobytes()) for row, size in zip(gathered, sizes)]
