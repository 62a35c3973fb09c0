"""k-fold and any other splits: each training set is a summary, and so is each held-out set."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxridge.data import shards
from jaxridge.data.reduce import check_values, merge_all, reduce
from jaxridge.data.rows import Data, Rows
from jaxridge.data.summary import Summary
from jaxridge.exact.scores import Scores, pooled, with_mean
from jaxridge.exact.spectrum import Spectrum, decompose
from jaxridge.model.options import Model
from jaxridge.numerics.arrays import Array, epsilon, norms
from jaxridge.problem.quadratic import Problem, pose
from jaxridge.support import progress

TOLERANCE = 1e-10  # the relative error allowed to the shortcut over lams
Split = tuple[Summary, Summary]  # training rows, held-out rows


def consecutive(data: Data, model: Model, k: int) -> list[Summary]:
    """The summaries of k consecutive folds, as scikit-learn's KFold cuts them, in one pass."""
    if k > data.n_rows:
        raise ValueError(f"cv={k} needs at least {k} rows, but there are {data.n_rows} sample(s).")
    index = np.arange(k + 1)
    edges = index * (data.n_rows // k) + np.minimum(index, data.n_rows % k)

    def pieces(rows: Rows, start: int) -> list[Summary | None]:
        cuts = np.maximum(edges - start, 0)
        with jax.enable_x64(True):
            rows = rows.counted()
            return [_reduce(rows, slice(*cut), data, model) for cut in itertools.pairwise(cuts)]

    folds: list[Summary | None] = [None] * k
    for parts in shards.each(data, pieces):
        folds = [merge_all([fold, part]) if part else fold for fold, part in zip(folds, parts)]
    return list(filter(None, folds))


def each_held_out(folds: list[Summary]) -> Iterator[Split]:
    for i, fold in enumerate(folds):
        progress.report("Cross-validating", i + 1, len(folds))
        first, *rest = folds[:i] + folds[i + 1 :]
        yield first.merge(*rest), fold


def from_indices(
    data: Data, model: Model, splits: Iterable[tuple[Array, Array]]
) -> Iterator[Split]:
    rows = data.collect("a splitter")
    for indices in splits:
        train, test = (_reduce(rows, np.asarray(part), data, model) for part in indices)
        if test is not None and train is None:
            raise ValueError("A training split has no rows with a weight above zero.")
        if test is not None and train is not None:
            yield train, test


def score(splits: Iterable[Split], model: Model, lams: Array) -> Scores:
    """The mean squared error over all held-out rows, with each split as one observation of it."""
    errors, weights = [], []
    for train, test in splits:
        problem = pose(train, model)
        errors.append(with_mean(_errors(decompose(problem), problem.on(test), lams)))
        weights.append(test.weight)
    if not errors:
        raise ValueError("cv gave no split with held-out rows.")
    moments = (np.average(np.array(errors) ** k, axis=0, weights=weights) for k in (1, 2))
    return pooled(next(moments), next(moments), len(errors))


def _errors(spectrum: Spectrum, held_out: Problem, lams: Array) -> Array:
    """(lams, targets): the MSE on the held-out rows."""
    directions = held_out.A @ spectrum.basis.lift(spectrum.M)
    errors = np.full((len(lams), len(held_out.c)), np.nan)
    if errors.size > 2 * len(spectrum.uz):
        errors = _by_partial_fractions(spectrum, directions, held_out, lams)
    for i in np.flatnonzero(np.isnan(errors).any(axis=1)):
        residuals = directions @ (spectrum.kept(lams[[i]]).T * spectrum.uz)
        residuals -= held_out.z
        errors[i] = held_out.c + np.einsum("ij,ij->j", residuals, residuals)
    return errors


@np.errstate(all="ignore")
def _by_partial_fractions(spectrum: Spectrum, D: Array, held_out: Problem, lams: Array) -> Array:
    """Every lam for the price of one product, and NaN wherever rounding would show.

    With s = σ², a = s∘Uᵀz and G = DᵀD, the error's quadratic term splits into simple poles:

        Σᵢⱼ Gᵢⱼaᵢaⱼ / (sᵢ+λ)(sⱼ+λ)  =  Σᵢ Gᵢᵢaᵢ² / (sᵢ+λ)²  +  2·Σᵢ aᵢ/(sᵢ+λ) · Σⱼ≠ᵢ Gᵢⱼaⱼ/(sⱼ−sᵢ)
    """
    k, s = spectrum.n_free, spectrum.sigma[:, None] ** 2
    z = held_out.z - D[:, :k] @ spectrum.uz[:k] if k else held_out.z
    D, a, poles = D[:, k:], s * spectrum.uz[k:], 1 / (s.T + lams[:, None])
    G = D.T @ D
    C, lengths = G / (s.T - s), np.sqrt(np.diag(G))
    np.fill_diagonal(C, 0)
    positive = held_out.c + np.einsum("ij,ij->j", z, z) + (poles * lengths) ** 2 @ a**2
    errors = positive + 2 * poles @ (a * (C @ a - D.T @ z))
    sizes = positive + (poles * lengths @ abs(a)) ** 2 + 2 * poles * norms(C.T) @ abs(a) * norms(a)
    return np.where(epsilon(D) * sizes < TOLERANCE * errors, errors, np.nan)


def _reduce(whole: Rows, index: Any, data: Data, model: Model) -> Summary | None:
    try:
        return reduce(whole.take(index), data.layout, model, scored=True)
    except ValueError:  # to name the row by its place in the data, not in the fold
        check_values(whole, data.layout, model)
        raise
