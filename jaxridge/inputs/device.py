"""The work that a fit of some rows takes, and so the device that they go to."""

from dataclasses import replace

from jaxridge.numerics import placement
from jaxridge.numerics.arrays import Array, on_host
from jaxridge.problem.data.rows import Data, Rows
from jaxridge.problem.model.options import Model
from jaxridge.support import checks

FACTORISING = 10  # products of a summary's size, in a path's decomposition
DEVICE_COPIES = 12  # of a summary, in a cross-validation


def with_device(data: Data, model: Model) -> Data:
    """Only an array of numbers is summarised on a device. Shards stay on their own."""
    rows = data.source
    if not isinstance(rows, Rows) or not isinstance(rows.X, Array) or data.sharded:
        return data
    n, t = rows.Y.shape
    p = data.layout.features(model).count(rows.X.shape[1])
    k = min(n, p)
    work = placement.Work(
        flops=(n + FACTORISING * k) * k * (p + t),
        copied=rows.X.nbytes + rows.Y.nbytes,
        held=8 * DEVICE_COPIES * k * (p + t),
    )
    device = placement.device_for(rows.X, work)
    if device == placement.host():
        return data if on_host(rows.X) else replace(data, source=rows.fetch())
    if work.held > (free := placement.memory(device)):
        raise checks.TooLargeError(
            f"Fitting {p:,} features and {t:,} target(s) needs about {work.held / 1e9:,.1f} GB on "
            f"{device}, which has {free / 1e9:,.1f} GB free. Fit fewer targets at a time, or pass "
            "NumPy arrays."
        )
    return replace(data, device=device)
