"""One blocked pass from rows to their summary: by a Gram product if that is enough, else by QR."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import jax
import numpy as np
from scipy.linalg.lapack import dpocon, dpotrf

from jaxridge.numerics import gram
from jaxridge.numerics.arrays import EPSILON, Array, hosted, namespace, on_host
from jaxridge.numerics.double import Double
from jaxridge.numerics.triangular import solve_upper
from jaxridge.problem.data import dependencies, shards
from jaxridge.problem.data.blocks import Block, block_size, moments, split_mean, whole_gram
from jaxridge.problem.data.noise import FAR, far_inputs, input_uncertainty
from jaxridge.problem.data.null import Null
from jaxridge.problem.data.rows import Data, Layout, Rows, block_rows
from jaxridge.problem.data.sources import RowSource, Scatter, sample
from jaxridge.problem.data.summary import CANCELLED, HOST_CELLS, Summary, centre, stack
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.support import checks
from jaxridge.support.words import bad_value

LARGEST = 1e150  # beyond it, a square overflows
FEW_CELLS = 2**18  # entries that are copied sooner than they are cut into blocks
MAX_SMALL_CONDITION = 3e3  # of a small Gram matrix, which then keeps about 13 digits
MAX_SMALL_NOISE = 3e-6  # of a column's deviation: too little to make such columns dependent
MAX_OFFSET = 100  # deviations from 0, up to which monomials may be rounded before they are centred


def summarize(data: Data, model: Model, *, scored: bool = False) -> Summary:
    """If it is to be `scored`, the summary's error must be accurate as well as its minimiser."""
    return summarize_in_place(data, model, scored=scored).hosted()


@jax.enable_x64(True)
def summarize_in_place(data: Data, model: Model, *, scored: bool = False) -> Summary:
    """`summarize`, but a large factor stays on its device, where it needs float64 enabled."""
    check_size(data, model)
    parts = shards.each(data, lambda rows, _: reduce(rows, data.layout, model, scored=scored))
    return merge_all(parts)


def check_size(data: Data, model: Model) -> None:
    n_inputs = len(data.layout.inputs)
    t = len(data.layout.targets)
    p = data.layout.features(model).count(n_inputs)
    checks.fits_in_memory(
        4 * min(data.n_rows + 4, 3 * p) * (p + t),
        f"Degree {model.degree} in {n_inputs:,} inputs gives {p:,} features. Fitting them",
        'Lower the degree, use fewer inputs, or for many categories, leave solver at "auto".',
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
    with np.errstate(all="ignore"):
        if (count := rows.n_counted) == 0:
            return None
        summary = _by_small_gram(rows, layout, features, scored)
        if summary is None and count > p and gram.worthwhile(count, p):
            summary = _by_gram(rows, layout, features)
        if summary is None or (scored and (summary.c < CANCELLED * (summary.z**2).sum(0)).any()):
            summary = _by_householder(rows, layout, model)
        summary = replace(summary, layout=layout, expansion=(model.degree, model.passthrough))
        return summary if rows.weight is None else _confirmed(summary, rows, layout, model)


def _confirmed(summary: Summary, rows: Rows, layout: Layout, model: Model) -> Summary:
    """With its rank in doubt if some of the rows, evenly weighted, show fewer dependencies.

    The rank does not depend on the weights, but what only light rows tell apart can hide below the
    rounding of the heavy ones.
    """
    null = summary.null
    if null is None or summary.noise is None:  # any dependency is exact
        return summary
    even = _by_householder(sample(rows).fetch()._replace(weight=None), layout, model).null
    if even is not None and even.certain and len(even.dependent) < len(null.dependent):
        return replace(summary, null=null._replace(certain=False))
    return summary


def _by_small_gram(rows: Rows, layout: Layout, features: Features, scored: bool) -> Summary | None:
    """A few columns of plain numbers, far from dependent, whose time would be all overhead."""
    n, p = rows.X.shape
    t = rows.Y.shape[1]
    plain = isinstance(rows.X, np.ndarray) and features.linear and not features.levels
    if not (plain and p < n and p + t <= gram.FEW_COLUMNS and n * p <= FEW_CELLS):
        return None
    weight = n if rows.weight is None else rows.weight.sum(dtype=float)
    share = np.full(n, 1 / n) if rows.weight is None else rows.weight.astype(float) / weight
    M = np.concatenate([rows.X, rows.Y], axis=1, dtype=float)
    origin = share @ M
    M -= origin
    shift = share @ M
    M = M if rows.weight is None else M * np.sqrt(n * share)[:, None]
    scatter = M.T @ M / n - shift * shift[:, None]
    sizes = np.sqrt(scatter.diagonal())
    offsets = abs(origin) / sizes
    offset = offsets.max()
    if not (
        sizes.min() > gram.SMALLEST
        and sizes.max() * (1 + offset) < LARGEST
        and offset * max(layout.roundoff, default=EPSILON) < MAX_SMALL_NOISE
    ):
        return None
    T, failed = dpotrf(scatter[:p, :p] / (sizes[:p] * sizes[:p, None]))
    if failed or dpocon(T, 1.0)[0] < MAX_SMALL_CONDITION**-1:
        return None
    z = solve_upper(T, scatter[:p, p:] / sizes[:p, None], transpose=True)
    c = sizes[p:] ** 2 - (z * z).sum(axis=0)
    if scored and (c * MAX_SMALL_CONDITION < sizes[p:] ** 2).any():
        return None
    return Summary(
        weight,
        rows.n_counted,
        origin,
        shift,
        R=T * sizes[:p],
        z=z,
        c=np.maximum(c, 0),
        squared=True,
        uncertainty=input_uncertainty(rows, layout, offsets[:p] > FAR),
        null=Null.empty(p + 1),
    )


def _by_householder(rows: Rows, layout: Layout, model: Model) -> Summary:
    features = layout.features(model)
    p = features.count(len(layout.inputs))
    size = 2 * rows.block_size(p)
    blocks = (block.counted() for block in rows.blocks(size if rows.n_counted > p else rows.n_rows))
    summary = by_qr(uncompressed(block, features) for block in blocks if len(block.X))
    parts = (summary.origin, summary.shift, summary.R, summary.z, np.sqrt(summary.c))
    if not all(a.min(initial=0) > -LARGEST and a.max(initial=0) < LARGEST for a in parts):
        check_values(rows, layout, model)
        raise ValueError("The data overflow float64. Rescale them, or the weights.")
    mean = summary.mean
    uncertainty = _uncertainty(rows, layout, features, summary.deviation, mean.high[:p])
    expansion = (model.degree, model.passthrough)
    summary = replace(summary, layout=layout, expansion=expansion, uncertainty=uncertainty)
    if not summary.needs_null_vectors:
        return summary.as_wide()
    source = RowSource(
        summary.products(), features, mean[:p], uncertainty, rows, layout, mean.high[p:]
    )
    return summary.with_rank(dependencies.factor_with_null_space(source), source)


def _uncertainty(
    rows: Rows, layout: Layout, features: Features, deviation: Array, mean: Array
) -> np.ndarray:
    return input_uncertainty(
        rows, layout, far_inputs(features, len(layout.inputs), deviation, mean)
    )


def uncompressed(rows: Rows, features: Features) -> Summary:
    if features.linear or not on_host(rows.X):
        summary = centre(features.expand(rows.X), rows.Y, rows.weight)
        return summary if on_host(rows.X) else summary.compress().settled()
    F = features.expand_exactly(rows.X)
    return centre(F.high, rows.Y, rows.weight, F.low)


def _by_gram(rows: Rows, layout: Layout, features: Features) -> Summary | None:
    p = features.count(rows.X.shape[1])
    # Products are taken about a guess at the mean, or an offset would cancel their digits.
    some = sample(rows)
    guess = centre(Block.of(some, features).numbers, some.Y, some.weight)
    a = guess.R.shape[1]
    guessed = hosted(guess.origin) + hosted(guess.shift)
    numbers = replace(features, levels=())
    origin = np.pad(split_mean(Double.of(guessed[:a]), guess.deviation, numbers)[0], (0, p - a))
    y_origin = guessed[a:]
    size = block_size(rows, features)
    sums = shards.total(lambda part: moments(part, origin, y_origin, features=features), rows, size)
    weight = float(hosted(sums[0])[-1])
    y_mean, yy = (hosted(each)[:-1] / weight for each in sums[:2])
    xx = whole_gram(*sums[3:])
    xy = sums[2]
    if xx.size + xy.size <= HOST_CELLS:
        xx, xy = np.array(xx), np.array(xy)
    xp = namespace(xx)
    x_mean = hosted(xy[:, -1]) / weight
    xx /= weight
    xy = xy[:, :-1] / weight
    sizes = np.sqrt(hosted(xx.diagonal()))
    spread = yy - y_mean**2
    mean = Double.of(origin) + x_mean
    deviation = np.sqrt(abs(sizes**2 - x_mean**2))
    lengths = np.r_[sizes, abs(origin), np.sqrt(yy), abs(y_origin)]
    if (
        not (lengths < LARGEST).all()
        or ((sizes[:a] < gram.SMALLEST) & (guess.deviation > 0)).any()
        or (yy > 16 * spread).any()  # the guess was bad
        or (not features.linear and (abs(origin) > MAX_OFFSET * sizes)[sizes > 0].any())
    ):
        return None
    scale = Scatter.units(sizes, mean.high)
    xx -= xp.outer(x_mean, x_mean)
    xx /= scale
    xx /= scale[:, None]
    scatter = Scatter(scale, xx, (xy - xp.outer(x_mean, y_mean)) / scale[:, None], sizes / scale)
    uncertainty = _uncertainty(rows, layout, features, deviation, mean.high)
    source = RowSource(scatter, features, mean, uncertainty, rows, layout, y_origin + y_mean)
    if (found := dependencies.factor_with_null_space(source)) is None:
        return None
    # With no factor yet, all of y's variance is residual.
    means = np.r_[origin, y_origin], np.r_[x_mean, y_mean]
    summary = Summary(
        weight, rows.n_counted, *means, xx[:0], xy[:0], spread, True, uncertainty=uncertainty
    )
    return summary.with_rank(found, source)


def check_entries(rows: Rows, layout: Layout, model: Model) -> None:
    """`check_values`, for rows that no pass will reduce. A sparse X was checked on its way in."""
    if not isinstance(rows.X, np.ndarray):
        rows = rows._replace(X=np.zeros((rows.n_rows, 0)))
        layout = replace(layout, inputs=())
        model = Model()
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
            for i, j in np.argwhere(~(np.abs(values) < LARGEST / 4))[:1]:
                where = f"row {index * size + i}"
                if kind == "monomial":
                    raise ValueError(
                        f"The monomial {labels[j]} overflows at {where}: its square must fit in "
                        "float64. Rescale the inputs or lower the degree."
                    )
                what = bad_value(float(values[i, j]))
                is_missing = kind == "X" and what == "NaN"
                hint = ' To fill missing values, fit with missing="impute".' if is_missing else ""
                raise ValueError(f"{kind} contains {what} at {where}, column {labels[j]!r}.{hint}")
