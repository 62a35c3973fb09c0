"""One blocked pass from rows to their summary: by a Gram product if that is enough, else by QR."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import jax
import numpy as np

from jaxridge.data import dependence, shards
from jaxridge.data.moments import Block, block_size, unpack
from jaxridge.data.rows import Data, Layout, Rows, block_rows
from jaxridge.data.summary import CANCELLED, Summary, centre, stack
from jaxridge.model.features import Features
from jaxridge.model.options import Model
from jaxridge.numerics import gram
from jaxridge.numerics.arrays import Array, namespace, on_host
from jaxridge.numerics.double import Double
from jaxridge.support import checks

LARGEST = 1e150  # beyond it, a square overflows
NEAR = 2  # deviations from 0, up to which an offset cancels less than a digit
SMALLEST = 1e-140  # below it, a square underflows
MAX_OFFSET = 100  # deviations from 0, up to which monomials may be rounded before they are centred


def summarize(data: Data, model: Model, *, scored: bool = False) -> Summary:
    """If it is to be `scored`, the summary's error must be accurate as well as its minimiser."""
    check_size(data, model)
    parts = shards.each(data, lambda rows, _: reduce(rows, data.layout, model, scored=scored))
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
    return _gather(summaries, lambda parts: parts[0].merge(*parts[1:]))


def by_qr(blocks: Iterable[Summary]) -> Summary:
    """Of one chunk's blocks, whose rank is yet to be decided."""
    return _gather((block.compress() for block in blocks), lambda parts: stack(parts).compress())


def _gather(
    summaries: Iterable[Summary | None], join: Callable[[list[Summary]], Summary]
) -> Summary:
    """Join as they come, several at a time, so that memory stays bounded and QR is seldom run."""
    held: list[Summary] = []
    for summary in filter(None, summaries):
        held.append(summary)
        if sum(len(part.R) + 1 for part in held) > 4 * summary.R.shape[1] and len(held) > 1:
            held = [join(held)]
    if not held:
        raise ValueError("There are no rows with a weight above zero.")
    return join(held) if len(held) > 1 else held[0]


def reduce(rows: Rows, layout: Layout, model: Model, *, scored: bool = False) -> Summary | None:
    """The summary of one chunk, computed where the chunk lies. None if no row of it counts."""
    features = layout.features(model)
    p = features.count(len(layout.inputs))
    with jax.enable_x64(True), np.errstate(over="ignore", invalid="ignore"):
        if (count := rows.n_counted) == 0:
            return None
        summary = (
            _by_gram(rows, layout, features) if gram.worthwhile(count, p) and count > p else None
        )
        if summary is None or (scored and (summary.c < CANCELLED * (summary.z**2).sum(0)).any()):
            return _by_reflections(rows, layout, model)
        return replace(summary, layout=layout, expansion=(model.degree, model.passthrough))


def _by_reflections(rows: Rows, layout: Layout, model: Model) -> Summary:
    features = layout.features(model)
    p = features.count(len(layout.inputs))
    size = 2 * (block_rows(p) if on_host(rows.X) else block_size(rows, features))
    blocks = (block.counted() for block in rows.blocks(size if rows.n_counted > p else rows.n_rows))
    summary = by_qr(uncompressed(block, features) for block in blocks if len(block.X))
    parts = (summary.origin, summary.shift, summary.R, summary.z, np.sqrt(summary.c))
    if not all(a.min(initial=0) > -LARGEST and a.max(initial=0) < LARGEST for a in parts):
        check_values(rows, layout, model)
        raise ValueError("The data overflow float64. Rescale them, or the weights.")
    mean = summary.mean.high
    ulps = _ulps(rows, layout, features, summary.deviation, mean[:p])
    summary = replace(
        summary, layout=layout, expansion=(model.degree, model.passthrough), ulps=ulps
    )
    if not summary.in_doubt:
        return summary.without_noise()
    even = dependence.evenness(rows.weight)
    return summary.settle(
        dependence.OfRows(features, ulps, *summary.scatter(), rows, mean[p:], evenness=even)
    )


def _ulps(rows: Rows, layout: Layout, features: Features, sizes: Array, mean: Array) -> np.ndarray:
    ulps = dependence.input_ulps(rows, features, layout.single)
    far = dependence.far_inputs(features, len(ulps), sizes, mean)
    return dependence.with_whole(ulps, rows, far) if len(far) else ulps


def uncompressed(rows: Rows, features: Features) -> Summary:
    if features.degree == 1 or not on_host(rows.X):
        summary = centre(features.expand(rows.X), rows.Y, rows.weight)
        return summary if on_host(rows.X) else jax.device_get(summary.compress())
    F = features.expand_exactly(rows.X)
    return centre(F.high, rows.Y, rows.weight, F.low)


def _by_gram(rows: Rows, layout: Layout, features: Features) -> Summary | None:
    xp, p = namespace(rows.X), features.count(rows.X.shape[1])
    # Products are taken about a guess at the mean, or an offset would cancel their digits.
    some = dependence.sample(rows)
    guess = centre(Block.of(some, features).numbers, some.Y, some.weight)
    a, guessed = guess.R.shape[1], guess.origin + guess.shift
    origin, y_origin = np.zeros(p), guessed[a:]
    if (abs(guessed[:a]) > NEAR * guess.deviation).any():  # otherwise X is used as it lies
        origin[:a] = guessed[:a]

    def moments(part: Rows) -> list[Array]:
        block = Block.of(part, features, origin)
        Y = xp.hstack([part.Y - y_origin[None], xp.ones((part.n_rows, 1))])
        SY = block.weighted(Y)
        return [block.gram(), block.cross(Y), SY[:, -1] @ Y, xp.einsum("ij,ij->j", SY, Y)]

    sums = shards.total(moments, rows, block_size(rows, features))
    weight = float(sums[2][-1])
    xx, xy, y_mean, yy = (np.asarray(total) / weight for total in sums)
    xx = unpack(xx, p, features.levels)
    x_mean, xy, y_mean, yy = xy[:, -1], xy[:, :-1], y_mean[:-1], yy[:-1]
    sizes, spread, mean = np.sqrt(np.diag(xx)), yy - y_mean**2, Double.of(origin) + x_mean
    deviation = np.sqrt(abs(sizes**2 - x_mean**2))
    lengths = np.r_[sizes, abs(origin), np.sqrt(yy), abs(y_origin)]
    if (
        not (lengths < LARGEST).all()
        or ((sizes[:a] < SMALLEST) & (guess.deviation > 0)).any()
        or (yy > 16 * spread).any()  # the guess was bad
        or (features.degree > 1 and (abs(origin) > MAX_OFFSET * sizes)[sizes > 0].any())
    ):
        return None
    scale = dependence.unit_scale(sizes, mean.high)
    xx -= np.outer(x_mean, x_mean)
    xx /= scale
    xx /= scale[:, None]
    scatter = dependence.OfRows(
        features,
        _ulps(rows, layout, features, deviation, mean.high),
        mean,
        scale,
        xx,
        (xy - np.outer(x_mean, y_mean)) / scale[:, None],
        sizes / scale,
        rows,
        y_origin + y_mean,
        evenness=dependence.evenness(rows.weight),
    )
    if (found := scatter.reveal()) is None:
        return None
    R, z, null = found
    origin, shift = np.r_[origin, y_origin], np.r_[x_mean, y_mean]
    summary = Summary(weight, rows.n_counted, origin, shift, R, z, spread, True, ulps=scatter.ulps)
    return summary.with_factor(R, z, np.maximum(spread - (z**2).sum(axis=0), 0)).given(
        null, scatter.anchor
    )


def check_entries(rows: Rows, layout: Layout, model: Model) -> None:
    """`check_values`, for rows that no pass will reduce. A sparse X was checked on its way in."""
    if not isinstance(rows.X, np.ndarray):
        rows, layout, model = (
            rows._replace(X=np.zeros((rows.n_rows, 0))),
            replace(layout, inputs=()),
            Model(),
        )
    check_values(rows, layout, model)


def check_values(rows: Rows, layout: Layout, model: Model) -> None:
    """Name the first value that is not finite, or is too large to square, if there is one."""
    numbers = layout.inputs[: len(layout.inputs) - len(layout.levels)]
    features = replace(layout.features(model), levels=())
    names = features.names(numbers)
    size = block_rows(len(names) + len(layout.levels) + 1)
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
