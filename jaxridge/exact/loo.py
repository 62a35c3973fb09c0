"""Exact leave-one-out errors at every lam, from one spectrum.

Without row i the loss is a mean over the other rows, so the same lam acts on the full sum as
λᵢ = lam·(1 − qᵢ), where qᵢ is the row's share of the weight. Its held-out residual is then

    (rᵢ + λᵢ·Σⱼ Uᵢⱼ (Uᵀz)ⱼ / (σⱼ² + λᵢ))  /  (oᵢ + λᵢ·Σⱼ Uᵢⱼ² / (σⱼ² + λᵢ)),

with r the least-squares residual and o = 1 − the least-squares leverage, intercept included.
The usual form, residual / (1 − leverage), subtracts nearly equal numbers when lam is tiny.
"""

import math
from dataclasses import replace

import numpy as np

from jaxridge.data import shards
from jaxridge.data.reduce import uncompressed
from jaxridge.data.rows import Data, Rows
from jaxridge.data.summary import Summary, unreflect
from jaxridge.exact.scores import Scores, pooled
from jaxridge.exact.spectrum import Spectrum, decompose
from jaxridge.model.options import Model
from jaxridge.numerics.arrays import Array, epsilon, nonzero, norms
from jaxridge.problem.quadratic import Problem, pose
from jaxridge.support import checks

TOLERANCE = 1e-9  # the relative error allowed to the route that reads the rows in blocks
HEAVY = 0.05  # rows with more of the weight than this are too far apart to share a series


def leave_one_out(
    data: Data, model: Model, summary: Summary, problem: Problem, spectrum: Spectrum, lams: Array
) -> Scores:
    if data.n_rows < 2:
        raise ValueError("Leave-one-out needs at least 2 rows, but there is 1 sample.")
    sums = None
    if spectrum.U.shape[1] + 1 < data.n_rows and not problem.wide:
        sums = _in_blocks(data, model, summary.weight, problem, spectrum, lams)
    if sums is None:
        sums = _at_once(data, model, summary, problem, spectrum, lams)
    return pooled(sums[0], sums[1], data.n_rows)


def _in_blocks(
    data: Data, model: Model, weight: float, problem: Problem, spectrum: Spectrum, lams: Array
) -> list[Array] | None:
    """The rows of U are recomputed from the data. None if that would cost too many digits."""
    amplified = spectrum.condition ** (2 if problem.squared else 1)
    if model.degree > 1 and problem.centred:  # monomials are rounded before they are centred
        amplified *= max(
            1, np.max(abs(problem.origin[: len(problem.d)]) / nonzero(norms(problem.A)))
        )
    least = epsilon(spectrum.M) * amplified / TOLERANCE
    if least > 1:
        return None

    M = spectrum.basis.lift(spectrum.M)

    def terms(block: Rows) -> list[Array]:
        block = block.counted()
        share = (np.ones(len(block.X)) if block.weight is None else block.weight) / weight
        A, z = problem.rows(data.layout.features(model).expand(block.X), block.Y)
        U, root = A @ M, np.sqrt(share)[:, None]
        U *= root
        outside = 1 - np.einsum("ij,ij->i", U, U) - share * problem.centred
        residual = root * z - U @ spectrum.uz
        sums = _sums(U, np.maximum(outside, least), residual, share, spectrum, lams)
        return [*sums, (outside < least).sum()]

    size = max(2**17 // (len(problem.d) + len(lams)), 512)  # a block is passed over many times
    chunks = shards.each(data, lambda rows, _: shards.total(terms, rows.fetch(), size))
    *sums, doubtful = (sum(parts) for parts in zip(*chunks))
    return None if doubtful else sums


def _at_once(
    data: Data, model: Model, summary: Summary, problem: Problem, spectrum: Spectrum, lams: Array
) -> list[Array]:
    """U comes from factorising the rows themselves, so it is orthonormal to rounding level."""
    n, z = data.n_rows, problem.z
    checks.fits_in_memory(
        6 * n * min(n, len(problem.d)),
        "Leave-one-out on these data, which are ill-conditioned or have a leverage near 1,",
        "Use k-fold cross-validation, such as cv=10.",
    )
    rows = data.collect("leave-one-out").counted()
    if not (problem.wide and summary.reflected):
        whole = uncompressed(rows.floats(), data.layout.features(model))
        whole = replace(whole, R=whole.R * summary.R.any(axis=0))
        whole = whole if summary.null is None else whole.given(summary.null)
        whole = replace(pose(whole, model), penalty=problem.penalty)
        spectrum, z = decompose(whole), whole.z
    share = np.full(n, 1 / n) if rows.weight is None else rows.weight / rows.weight.sum()

    def by_row(M: Array) -> Array:
        if problem.centred:
            return unreflect(M, np.zeros(M.shape[1]), share)
        return unreflect(M[:-1], M[-1], share)

    U = by_row(spectrum.U)
    span = np.hstack([U, np.sqrt(share)[:, None]]) if problem.centred else U
    outside, residual = np.zeros(n), np.zeros((n, z.shape[1]))
    if span.shape[1] < n:
        outside, residual = 1 - (span**2).sum(axis=1), by_row(z - spectrum.U @ spectrum.uz)
        # Near leverage 1, take the row's part outside the span as a vector: nothing cancels then.
        close = np.flatnonzero(outside < 1e-4)
        apart = np.zeros((n, len(close)))
        apart[close, np.arange(len(close))] = 1
        for _ in range(2):
            apart -= span @ (span.T @ apart)
        apart *= norms(apart) > min(100 * epsilon(U) * spectrum.condition, 1e-10)
        outside[close], residual[close] = norms(apart) ** 2, apart.T @ residual
    alone = (outside == 0) & (norms(U[:, spectrum.n_free :].T) < 1e-10)
    if alone.any():
        raise ValueError(
            f"Leave-one-out is undefined: row {alone.argmax()} alone determines an unpenalised "
            "coefficient. Give it a penalty_factor above 0, or use k-fold cross-validation."
        )
    return _sums(U, outside, residual, share, spectrum, lams)


def _sums(
    U: Array, outside: Array, residual: Array, share: Array, spectrum: Spectrum, lams: Array
) -> list[Array]:
    """Over these rows, Σq·e² and Σq·e⁴, each (lams, 1 + targets): the mean over targets first."""
    U, uz, t = U[:, spectrum.n_free :], spectrum.uz[spectrum.n_free :], residual.shape[1]
    sums: Array = np.zeros((2, len(lams), 1 + t))
    heavy = share > HEAVY
    groups = [share == q for q in np.unique(share[heavy])] + [~heavy] if heavy.any() else [...]
    batch = max(2**22 // max(len(U) * t, uz.size, 1), 1)
    for rows in groups:
        q = share[rows]
        for start in range(0, len(lams) if len(q) else 0, batch):
            some = slice(start, start + batch)
            errors = _held_out(
                U[rows], outside[rows], residual[rows], q, uz, spectrum.sigma, lams[some]
            )
            errors *= errors  # q·e², as the rows were scaled by √q
            for part, values in [(0, errors.mean(axis=2)), (slice(1, None), errors)][: 1 + (t > 1)]:
                sums[0, some, part] += values.sum(axis=0)
                sums[1, some, part] += np.einsum("i,i...,i...->...", 1 / q, values, values)
    if t == 1:
        sums[:, :, 1] = sums[:, :, 0]
    return list(sums)


def _held_out(
    U: Array, outside: Array, residual: Array, share: Array, uz: Array, sigma: Array, lams: Array
) -> Array:
    """(rows, lams, targets). Each row has its own λᵢ, so 1/(σ² + λᵢ) is expanded in a geometric
    series about the middle one, which keeps the work in matrix products."""
    middle = (share.min() + share.max()) / 2
    inverse = 1 / (sigma[:, None] ** 2 + lams * (1 - middle))
    ratio = (share.max() - middle) / max(1 - middle, 1e-300)
    squares, shape = U * U, (len(U), len(lams), uz.shape[1])

    def products(weights: Array) -> tuple[Array, Array]:
        spread = (weights[:, :, None] * uz[:, None]).reshape(len(uz), shape[1] * shape[2])
        return (U @ spread).reshape(shape), squares @ weights

    top, bottom = products(inverse)
    for power in range(1, math.ceil(math.log(1e-16, ratio)) if ratio > 1e-16 else 0):
        more_top, more_bottom = products(inverse * (lams * inverse) ** power)
        step = ((share - middle) ** power)[:, None]
        top += step[:, :, None] * more_top
        bottom += step * more_bottom
    # Where least squares fits the row exactly, λᵢ cancels, which also gives the limit at lam = 0.
    lam = np.outer(1 - share, lams)
    lam[outside == 0] = 1
    top *= lam[:, :, None]
    top += residual[:, None]
    bottom *= lam
    bottom += outside[:, None]
    top /= bottom[:, :, None]
    return top
