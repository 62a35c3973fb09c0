"""k-fold and any other splits: each training set is a summary, and so is each held-out set."""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxridge.exact.direct.spectrum import Spectrum
from jaxridge.exact.direct.svd_path import ACCEPTABLE, SvdPath
from jaxridge.numerics.arrays import Array, epsilon, hosted, namespace, norms
from jaxridge.numerics.placement import kernel
from jaxridge.problem.data import shards
from jaxridge.problem.data.reduce import by_qr, check_values, merge_all, reduce, summarize
from jaxridge.problem.data.rows import Data, Rows, block_rows
from jaxridge.problem.data.summary import Summary, centre
from jaxridge.problem.model.options import Model
from jaxridge.problem.quadratic import Problem, pose
from jaxridge.selection.schemes import Fold, Split
from jaxridge.selection.scores import relative

TOLERANCE = 1e-10  # the relative error allowed to the shortcut over lams
BATCH = 2**20  # residuals held at once
MAX_MERGED = 5  # folds that are merged directly; more are halved, so that the time stays linear


def consecutive(data: Data, model: Model, edges: list[int]) -> list[Summary]:
    """The summaries of the folds between these edges, in one pass."""

    def pieces(rows: Rows, start: int) -> list[Summary | None]:
        cuts = np.maximum(np.subtract(edges, start), 0)
        rows = rows.counted()
        return [_reduce(rows, slice(*cut), data, model) for cut in itertools.pairwise(cuts)]

    folds: list[Summary | None] = [None] * (len(edges) - 1)
    for parts in shards.each(data, pieces):
        folds = [merge_all([fold, part]) if part else fold for fold, part in zip(folds, parts)]
    return list(filter(None, folds))


def each_held_out(folds: list[Summary], *outside: Summary) -> Iterator[tuple[Summary, Summary]]:
    """For each fold, the summary of all the others and of those `outside`, and then its own."""
    size = len(folds) // 2 + len(folds) % 2 if len(folds) > MAX_MERGED else 1
    for start in range(0, len(folds), size):
        part = folds[start : start + size]
        first, *rest = [*outside, *folds[:start], *folds[start + size :]]
        others = first.merge(*rest) if rest else first
        yield from [(others, part[0])] if len(part) == 1 else each_held_out(part, others)


def score(
    split: Split, train: Summary, test: Summary, model: Model, lams: np.ndarray, *, reread: bool
) -> Fold:
    """With `reread`, the rows are read again if their summaries leave too few digits."""
    path = SvdPath.of(train, model)
    held_out = path.problem.with_rows(test)
    error, rounding = _scored(path, held_out.A @ path.lifted, held_out, lams)
    if test.noise is not None:
        rounding = rounding + _moved(path, hosted(test.noise), lams)
    spread = hosted(path.problem.spread)
    if reread and relative(rounding, error, spread, path.errors.floor(lams)).max() > ACCEPTABLE:
        path, held_out = _from_rows(split, model)
        error, rounding = _scored(path, held_out.A, held_out, lams)
    floor = path.errors.floor(lams)
    mean = test.mean.high[test.R.shape[1] :]
    deviation = test.target_deviation
    return Fold(int(test.count), test.weight, mean, deviation, error, rounding, floor, spread)


def _from_rows(split: Split, model: Model) -> tuple[SvdPath, Problem]:
    """A re-orthogonalised path, and the held-out rows in its directions."""
    train, test = split.rows()
    path = SvdPath.of(summarize(train, model, scored=True), model).reorthogonalised(train)
    blocks = test.blocks(block_rows(len(path.problem.d), 2**15))
    summary = by_qr(centre(*path.directions(block), block.weight).settled() for block in blocks)
    return path, pose(summary, Model(fit_intercept=False))


def _scored(
    path: SvdPath, directions: Array, held_out: Problem, lams: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(lams, targets): the held-out MSE, and the rounding error in its residuals."""
    rounding = path.errors.of_predictions(lams, np.maximum(norms(directions), 1))
    return _errors(path.spectrum, directions, held_out, lams), rounding


def _moved(path: SvdPath, noise: np.ndarray, lams: np.ndarray) -> np.ndarray:
    """(lams, targets): how far predictions move if the rule for rank changed the held-out rows."""
    lengths = norms(noise[:, None] * path.lifted[: len(noise)])
    return hosted(path.spectrum.filter_factors(lams) * lengths @ abs(path.spectrum.uz))


def _errors(
    spectrum: Spectrum, directions: Array, held_out: Problem, lams: np.ndarray
) -> np.ndarray:
    """(lams, targets): the MSE on the held-out rows."""
    errors: np.ndarray = np.full((len(lams), len(held_out.c)), np.nan)
    if errors.size > 2 * len(spectrum.uz):
        rows = directions, held_out.z, held_out.c
        errors = np.array(_by_partial_fractions(spectrum.squares, spectrum.uz, *rows, lams))
    left = np.flatnonzero(np.isnan(errors).any(axis=1))
    count = min(len(left) * held_out.z.size // BATCH + 1, len(left))
    for some in np.array_split(left, count) if count else []:
        filters = spectrum.filter_factors(lams[some])
        errors[some] = held_out.c + hosted(_squares(directions, filters, spectrum.uz, held_out.z))
    return errors


@kernel
def _squares(D: Array, filters: Array, uz: Array, z: Array) -> Array:
    xp = namespace(D, uz, z)
    residuals = xp.tensordot(D, filters.T[:, :, None] * uz[:, None], 1)
    residuals -= z[:, None]
    return xp.einsum("ilt,ilt->lt", residuals, residuals)


@kernel
@np.errstate(all="ignore")
def _by_partial_fractions(
    squares: Array, uz: Array, D: Array, z: Array, c: Array, lams: Array
) -> Array:
    """Every lam for the price of one product, and NaN wherever rounding would show.

    With s = σ², a = s∘Uᵀz and G = DᵀD, the error's quadratic term splits into simple poles:

        Σᵢⱼ Gᵢⱼaᵢaⱼ / (sᵢ+λ)(sⱼ+λ)  =  Σᵢ Gᵢᵢaᵢ² / (sᵢ+λ)²  +  2·Σᵢ aᵢ/(sᵢ+λ) · Σⱼ≠ᵢ Gᵢⱼaⱼ/(sⱼ−sᵢ)
    """
    xp = namespace(D, uz, z)
    k = len(uz) - len(squares)  # the free directions
    s = squares[:, None]
    z = z - D[:, :k] @ uz[:k] if k else z
    D = D[:, k:]
    a = s * uz[k:]
    poles = 1 / (s.T + lams[:, None])
    G = D.T @ D
    C = xp.where(xp.eye(len(G), dtype=bool), 0, G / (s.T - s))
    lengths = xp.sqrt(G.diagonal())
    positive = c + xp.einsum("ij,ij->j", z, z) + (poles * lengths) ** 2 @ a**2
    errors = positive + 2 * poles @ (a * (C @ a - D.T @ z))
    sizes = positive + (poles * lengths @ abs(a)) ** 2 + 2 * poles * norms(C.T) @ abs(a) * norms(a)
    return xp.where(epsilon(D) * sizes < TOLERANCE * errors, errors, np.nan)


def _reduce(whole: Rows, index: slice, data: Data, model: Model) -> Summary | None:
    try:
        return reduce(whole.take(index), data.layout, model, scored=True)
    except ValueError:  # to name the row by its place in the data, not in the fold
        check_values(whole, data.layout, model)
        raise
