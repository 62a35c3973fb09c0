"""A factor of the centred features, and the dependencies among them, in three steps.

1. Pivoted Cholesky sets aside the weak columns: those that lie near the span of the others.
2. One-hot columns, copies and constants depend on others through round numbers such as 1 and −1.
   Their coefficients are rounded to 16 bits, and one cheap pass tests that every row then agrees.
3. Any other weak column is measured again by cholesky_qr.py, and judged by the rule for rank.

Within this file the features are in the units of their `Scatter`, and a null vector has a last
entry for the constant, so that [features | 1]·v = 0.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.numerics import gram
from jaxridge.numerics.arrays import EPSILON, Array, hosted, nonzero, norms, on_host
from jaxridge.numerics.triangular import pivoted_qr, solve_upper
from jaxridge.problem.data.cholesky_qr import Residuals, reorthogonalise
from jaxridge.problem.data.null import Null
from jaxridge.problem.data.sources import MARGIN, Source
from jaxridge.problem.rank import tolerance

LEVELS_FIRST = 4  # a number's handicap as a pivot, so that levels depend on levels alone
ROUND_BITS = 16  # of a coefficient that people wrote; a Gram matrix gives it more than that
SIGNIFICANT = 4  # times its error: a smaller entry of a null vector may well be 0
SMALL_TERM = 1e-6  # of its dependency: a term that is known to be shorter is taken for none


class Factored(NamedTuple):
    """In the features' own units."""

    R: Array  # (rank, features), with RᵀR = FᵀF
    z: Array  # Rᵀz = FᵀY
    null: Null
    noise: np.ndarray | None = None  # how far each column is from one that obeys `null` exactly
    # Of each inexact dependency: what it explains of the targets, and its length over its noise.
    dropped: tuple[np.ndarray, np.ndarray] | None = None


class _Found(NamedTuple):
    vectors: np.ndarray
    dependent: np.ndarray
    error: np.ndarray  # of each entry
    misfit: np.ndarray  # a bound on the length of each combination


def factor_with_null_space(source: Source) -> Factored | None:
    """None if the rank cannot be decided."""
    scale = source.scatter.scale
    least = np.maximum(gram.TRUSTED * source.scatter.sizes, MARGIN * source.noise.columns)
    if n_levels := sum(source.features.levels):
        least[:-n_levels] *= LEVELS_FIRST
    if not on_host(G := source.scatter.gram):
        if gram.exceeds(G, least):  # then no column is weak, in any order
            upper = jnp.linalg.cholesky(G, upper=True)
            targets = solve_upper(upper, source.scatter.cross, transpose=True)
            return Factored(upper * scale, targets, Null.empty(len(scale) + 1))
        source = replace(source, scatter=jax.device_get(source.scatter))
    R, strong, weak = gram.pivoted_cholesky(hosted(source.scatter.gram), least)
    T = R[:, strong]
    z = solve_upper(T, hosted(source.scatter.cross)[strong], transpose=True)
    if len(weak) == 0:
        return Factored(np.multiply(R, scale, out=R), z, Null.empty(len(scale) + 1))

    found = _exact(R, strong, weak, source)
    if len(rest := np.setdiff1d(weak, found.dependent)):
        source = source.examined()
        if (residuals := reorthogonalise(T, z, strong, rest, source)) is None:
            return None
        R = np.pad(R, [(0, len(residuals.z)), (0, 0)])
        R[:, rest] = residuals.R
        z = np.vstack([z, residuals.z])
        if len(residuals.left):
            more = _inexact(residuals, T, strong, rest, source)
            for _ in range(2):  # the first round makes the other entries precise enough to judge
                more = _simplified(more, R, source)
            found = _Found(*map(np.hstack, zip(found, more)))

    V, dependent, error, misfit = found
    if misfit.any() and not source.holds_row_by_row(V[:-1, misfit > 0], error[:-1, misfit > 0]):
        return None
    ratio = scale[dependent] / np.append(scale, 1)[:, None]
    null = Null(V * ratio, dependent, error * ratio)
    # What a shorter combination seems to explain is the rounding of the Gram product.
    measured = misfit > MARGIN * tolerance(R) * (source.scatter.sizes @ abs(V[:-1]))
    W = V[:-1, measured]
    lengths = misfit[measured]
    explained = ((W.T @ source.scatter.cross - (R @ W).T @ z) / lengths[:, None]) ** 2
    dropped = explained, lengths / nonzero(source.noise.combinations(W))
    return Factored(np.multiply(R, scale, out=R), z, null, _noise(found, source), dropped=dropped)


def _exact(R: np.ndarray, strong: np.ndarray, weak: np.ndarray, source: Source) -> _Found:
    """The weak columns that are constant, or a round combination of the strong ones."""
    sizes = source.scatter.sizes
    deviation = source.scatter.deviation[weak]
    constant = deviation <= source.noise.columns[weak]
    V = np.zeros((len(sizes), len(weak)))
    V[strong] = np.where(constant, 0, -solve_upper(R[:, strong], R[:, weak]))
    fraction, exponent = np.frexp(V)
    V = np.ldexp(np.round(fraction * 2**ROUND_BITS), exponent - ROUND_BITS)
    V[abs(V) * sizes[:, None] <= EPSILON**0.5 * (sizes @ abs(V) + sizes[weak])] = 0
    V[weak, np.arange(len(weak))] = 1
    # A residual that the Gram matrix shows clearly is not worth the pass.
    squares = deviation**2 - (R[:, weak] ** 2).sum(axis=0)
    tried = ~constant & (squares <= (2.0**-ROUND_BITS * sizes[weak]) ** 2)
    proven = constant.copy()
    if tried.any():
        proven[tried] = source.is_constant(V[:, tried])

    V = V[:, proven]
    misfit = (deviation * constant)[proven]
    value = source.values(V)
    error = source.noise.in_float64().columns @ abs(V) + source.rounding(V, True) + misfit
    nonzero_value = abs(value) > error
    errors = np.vstack([0 * V, error * nonzero_value])
    return _Found(np.vstack([V, -value * nonzero_value]), weak[proven], errors, misfit)


def _inexact(
    residuals: Residuals, T: np.ndarray, strong: np.ndarray, weak: np.ndarray, source: Source
) -> _Found:
    """The null vectors that re-orthogonalisation left, each with one dependent column."""
    k = len(residuals.pivots)
    W = residuals.W[:, k:]
    dependent = weak[pivoted_qr(W.high[weak].T)[2][: len(residuals.left)]]
    # Reducing them to that form can cancel many digits, so it is done in double-double.
    mix = np.linalg.inv(W.high[dependent])
    V = W.times(mix).high
    V = V @ np.linalg.inv(V[dependent])
    V[dependent] = np.eye(len(dependent))
    misfit = norms(residuals.left @ mix) + residuals.rounding @ abs(mix)
    # A narrow dtype's errors show in what was measured. Those of float64 may not.
    misfit += source.noise.in_float64().combinations(V) + source.perturbation @ abs(V)

    # V holds regression coefficients, so a misfit moves them by the rows of R⁻¹.
    inverse = np.zeros((len(V), len(strong)))
    inverse[strong] = solve_upper(T, np.eye(len(T)))
    inverse = np.hstack([inverse, residuals.W.high[:, :k] / residuals.pivots])
    inverse -= V @ inverse[dependent]  # projected, so that the dependent entries stay fixed
    error = np.outer(norms(inverse.T), misfit) + EPSILON * abs(V)
    error[dependent] = 0
    point = source.point.high / source.scatter.scale
    # As the standard error of a regression's intercept.
    in_value = (1 + np.linalg.norm(point @ inverse)) * misfit + EPSILON * abs(point) @ abs(V)
    return _Found(
        np.vstack([V, -source.values(V)]), dependent, np.vstack([error, in_value]), misfit
    )


def _simplified(found: _Found, R: np.ndarray, source: Source) -> _Found:
    """Backward elimination: each null vector is fitted again without its insignificant entries.

    Feet are a multiple of metres and of nothing else. The rounding errors in the other entries
    would be magnified by the ratio of the columns' units.
    """
    V, dependent, error, misfit = (part.copy() for part in found)
    point = source.point.high / source.scatter.scale
    rows = np.block([[R, np.zeros((len(R), 1))], [point, 1]])  # a factor of [features | 1]
    lengths = np.append(source.scatter.deviation, 1)[:, None]
    # An entry is judged beside the centred columns, and the constant beside the uncentred ones.
    whole = np.tile(lengths[:-1].T @ abs(V[:-1]), (len(V), 1))
    whole[-1] = source.noise.magnitudes @ abs(V[:-1])
    # An entry that may be 0 is dropped only if its term is surely negligible, or is within the
    # misfit. Otherwise it is a real term that is poorly determined.
    small = (error * lengths < SMALL_TERM * whole) | (abs(V) * lengths <= SIGNIFICANT * misfit)
    insignificant = (error > 0) & (abs(V) <= SIGNIFICANT * error) & small
    for j in np.flatnonzero(insignificant.any(axis=0)):
        used = np.flatnonzero((error[:, j] > 0) & ~insignificant[:, j])
        removed = rows @ (V[:, j] * insignificant[:, j])
        Q, T, order = pivoted_qr(rows[:, used])
        left = np.linalg.norm(removed - Q @ (Q.T @ removed))
        # As in an F test, each entry that is dropped may add its share to the squared misfit.
        allowed = SIGNIFICANT * misfit[j] * insignificant[:, j].sum() ** 0.5
        if left <= allowed and np.diag(T).all():
            inverse = solve_upper(T, np.eye(len(T)))
            V[insignificant[:, j], j] = error[insignificant[:, j], j] = 0
            V[used[order], j] += inverse @ (Q.T @ removed)
            misfit[j] += left
            error[used[order], j] = norms(inverse.T) * misfit[j] + EPSILON * abs(V[used[order], j])
    return _Found(V, dependent, error, misfit)


def _noise(found: _Found, source: Source) -> np.ndarray | None:
    """Nothing tells which column of a dependency is off, so each takes its share of the misfit."""
    if not found.misfit.any():
        return None
    V = found.vectors[:-1]
    deviation = source.scatter.deviation
    relative = np.where(V != 0, found.misfit / nonzero(deviation @ abs(V)), 0).max(axis=1)
    return relative * deviation * source.scatter.scale
