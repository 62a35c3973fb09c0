"""One blocked pass from rows to their summary: by a Gram product if that is enough, else by QR."""

from collections.abc import Iterable
from dataclasses import replace

import jax
import numpy as np

from jaxridge.data import shards
from jaxridge.data.rows import Data, Layout, Rows, block_rows
from jaxridge.data.summary import Summary, centre, project
from jaxridge.model.features import Features
from jaxridge.model.options import Model
from jaxridge.model.penalty import penalty_of
from jaxridge.numerics import gram
from jaxridge.numerics.arrays import Array, namespace, on_host
from jaxridge.support import checks

LARGEST = 1e150  # beyond it, a square overflows
DEVICE_CELLS = 2**26  # a device wants few, large blocks


def summarize(data: Data, model: Model, lam: float = 0.0, *, scored: bool = False) -> Summary:
    """The summary of the data, accurate enough for any penalty from `lam` up.

    If it is to be `scored`, its error must be accurate as well as its minimiser.
    """
    check_size(data, model)
    parts = shards.each(data, lambda rows, _: reduce(rows, data.layout, model, lam, scored=scored))
    return merge_all(parts)


def check_size(data: Data, model: Model) -> None:
    n_inputs, t = len(data.layout.inputs), len(data.layout.targets)
    p = data.layout.features(model).count(n_inputs)
    checks.fits_in_memory(
        4 * min(data.n_rows + 4, 3 * p) * (p + t),
        f"Degree {model.degree} in {n_inputs:,} inputs gives {p:,} features. Fitting them",
        "Lower the degree or use fewer inputs.",
    )


def merge_all(summaries: Iterable[Summary | None]) -> Summary:
    """Merge as they come, several at a time, so that memory stays bounded and QR is seldom run."""
    held: list[Summary] = []
    for summary in filter(None, summaries):
        held.append(summary)
        if sum(len(part.R) + 1 for part in held) > 4 * summary.R.shape[1]:
            held = [held[0].merge(*held[1:])]
    if not held:
        raise ValueError("There are no rows with a weight above zero.")
    return held[0].merge(*held[1:]) if len(held) > 1 else held[0]


def reduce(
    rows: Rows, layout: Layout, model: Model, lam: float = 0.0, *, scored: bool = False
) -> Summary | None:
    """The summary of one chunk, computed where the chunk lies. None if no row of it counts."""
    features = layout.features(model)
    p = features.count(len(layout.inputs))
    with jax.enable_x64(True), np.errstate(over="ignore", invalid="ignore"):
        if (count := rows.n_counted) == 0:
            return None
        summary = None
        if count > p and gram.worthwhile(count, p):
            summary = _by_gram(rows, features, model, p, lam, count)
        # A Gram product finds the residual by subtraction, which a nearly perfect fit cancels.
        if summary is None or (scored and (summary.c < 1e-7 * (summary.z**2).sum(axis=0)).any()):
            size = rows.n_rows if count <= p else 2 * _block_size(rows, p)
            blocks = (block.counted() for block in rows.blocks(size))
            summary = merge_all(uncompressed(b, features).compress() for b in blocks if len(b.X))
            summary = jax.device_get(summary)
        parts = (summary.origin, summary.shift, summary.R, summary.z, np.sqrt(summary.c))
        if not all(a.min(initial=0) > -LARGEST and a.max(initial=0) < LARGEST for a in parts):
            check_values(rows, layout, model)
            raise ValueError("The data overflow float64. Rescale them, or the weights.")
    return replace(summary, layout=layout, expansion=(model.degree, model.passthrough))


def uncompressed(rows: Rows, features: Features) -> Summary:
    if features.degree == 1 or not on_host(rows.X):
        summary = centre(features.expand(rows.X), rows.Y, rows.weight)
        return summary if on_host(rows.X) else jax.device_get(summary.compress())
    F = features.expand_exactly(rows.X)
    return centre(F.high, rows.Y, rows.weight, F.low)


def _block_size(rows: Rows, p: int) -> int:
    return block_rows(p) if on_host(rows.X) else block_rows(p, DEVICE_CELLS)


def _by_gram(
    rows: Rows, features: Features, model: Model, p: int, lam: float, count: int
) -> Summary | None:
    xp = namespace(rows.X)
    # Products are taken about a guess at the mean, or an offset would cancel their digits.
    sample = rows.take(slice(None, None, max(rows.n_rows // 256, 1))).floats().fetch().counted()
    if len(sample.X) == 0:
        return None
    guess = centre(features.expand(sample.X), sample.Y, sample.weight)
    origin = guess.origin + guess.shift
    near_zero = bool((abs(origin[:p]) <= guess.deviation).all()) and rows.weight is None
    if near_zero:  # then X is used as it lies, with no copy
        origin[:p] = 0

    def moments(block: Rows) -> list[Array]:
        F = features.expand(block.X)
        F = F if near_zero else F - origin[None, :p]
        Y = xp.hstack([block.Y - origin[None, p:], xp.ones((len(F), 1))])
        if block.weight is not None:
            root = xp.sqrt(block.weight)[:, None]
            F *= root
            Y *= root
        return [F.T @ F, F.T @ Y, Y[:, -1] @ Y, xp.einsum("ij,ij->j", Y, Y)]

    sums = shards.total(moments, rows, _block_size(rows, p))
    weight = float(sums[2][-1])
    xx, xy, y_mean, yy = (np.asarray(total) / weight for total in sums)
    x_mean, xy, y_mean, yy = xy[:, -1], xy[:, :-1], y_mean[:-1], yy[:-1]
    covariance, spread = xx - np.outer(x_mean, x_mean), yy - y_mean**2
    variance = np.diag(covariance)
    bad_guess = (np.diag(xx) > 16 * variance).any() or (yy > 16 * spread).any()
    underflow = ((variance < 1e-280) & (guess.deviation > 0)).any()
    if bad_guess or underflow or not np.isfinite(xy).all():
        return None
    R = gram.cholesky(covariance, lam * penalty_of(model, np.sqrt(variance)).lengths ** 2)
    if R is None:
        return None
    z, c = project(R, xy - np.outer(x_mean, y_mean), spread)
    return Summary(weight, count, origin, np.concatenate([x_mean, y_mean]), R, z, c, squared=True)


def check_values(rows: Rows, layout: Layout, model: Model) -> None:
    """Name the first value that is not finite, or is too large to square, if there is one."""
    numbers = layout.inputs[: len(layout.inputs) - len(layout.levels)]
    features = replace(layout.features(model), levels=())
    names = features.names(numbers)
    size = block_rows(len(names) + len(layout.levels))
    for index, block in enumerate(rows.fetch().blocks(size)):
        with np.errstate(over="ignore", invalid="ignore"):
            F = features.expand(block.X[:, : len(numbers)])
        for kind, labels, values in [
            ("X", layout.inputs, block.X),
            ("y", layout.targets, block.Y),
            ("monomial", names, F),
        ]:
            for i, j in np.argwhere(~(abs(values) < LARGEST / 4))[:1]:
                where = f"row {index * size + i}"
                if kind == "monomial":
                    raise ValueError(
                        f"The monomial {labels[j]} overflows at {where}: its square must fit in "
                        "float64. Rescale the inputs or lower the degree."
                    )
                value = values[i, j]
                what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else None
                what = what or f"{value:g}, whose square overflows float64,"
                hint = ' To fill gaps, fit with missing="impute".' * ((kind, what) == ("X", "NaN"))
                raise ValueError(f"{kind} contains {what} at {where}, column {labels[j]!r}.{hint}")
