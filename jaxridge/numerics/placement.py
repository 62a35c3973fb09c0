"""Where float64 work runs. `device_for` alone decides, for the closed form and for training."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax

from jaxridge.numerics.arrays import P, T, on_host
from jaxridge.numerics.compiled import compiled

# Rough rates, which only have to tell small work from large.
HOST_FLOPS = 1e11  # a second
COPY_BYTES = 5e9  # a second
LAUNCH = 3e-5  # seconds that a step of a loop takes on an accelerator, however small it is
COMPILE = 5.0  # seconds more than the host would take to start
WITH_FLOAT64 = ("cpu", "gpu")


class Work(NamedTuple):
    flops: float
    copied: float  # bytes, if the data have to move
    held: float  # bytes that must be on the device at once
    steps: int = 0  # that cannot overlap


def host() -> jax.Device:
    return jax.local_devices(backend="cpu")[0]


def accelerator() -> jax.Device:
    """JAX's own default, which is the host if there is nothing else."""
    return jax.local_devices()[0]


def device_for(data: object, work: Work) -> jax.Device:
    """`jax.default_device` if that is set, or where the data lie, or else where it is quickest."""
    device = jax.default_device.value
    if isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    if device is None and isinstance(data, jax.Array):
        device = next(iter(data.devices()))
    if device is None:
        overhead = COMPILE + work.copied / COPY_BYTES + work.steps * LAUNCH
        repays = work.flops / HOST_FLOPS > overhead and work.held < memory(accelerator())
        device = accelerator() if repays else host()
    return device if device.platform in WITH_FLOAT64 else host()


def memory(device: jax.Device) -> float:
    """The bytes that it has free, or infinity if it does not say."""
    found = device.memory_stats() or {}
    return found.get("bytes_limit", float("inf")) - found.get("bytes_in_use", 0)


def kernel(function: Callable[P, T]) -> Callable[P, T]:
    """Code over the array namespace: it runs as it is on NumPy, and compiled on a device.

    Arguments that are given by keyword are static.
    """

    @functools.wraps(function)
    def call(*args: P.args, **static: P.kwargs) -> T:
        if all(map(on_host, jax.tree.leaves(args))):
            return function(*args, **static)
        return compiled(function)(*args, **static)

    return call
