"""Iterative refinement (Björck, 1967): Newton steps whose gradient is computed from the rows.

The float64 factor only has to point roughly the right way. With gradients in double-double, the
result is the exact solution for the given inputs whenever κ is below about 1e14. Gradients in
float64 are much quicker, and win back only the digits that a Gram product lost.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from jaxridge.numerics import double
from jaxridge.numerics.arrays import EPSILON, hosted, nonzero, norms
from jaxridge.numerics.double import Double, power_of_two
from jaxridge.problem import accuracy
from jaxridge.problem.data import shards
from jaxridge.problem.data.blocks import Block, block_size, split_mean
from jaxridge.problem.data.rows import Data, Rows, block_rows
from jaxridge.problem.factors import Factor
from jaxridge.problem.factors.qr import QR
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import Diagonal, Penalty
from jaxridge.problem.quadratic import Problem
from jaxridge.support import progress

MAX_STEPS = 30
SETTLED = 1e-19  # a relative error that leaves even small coefficients their digits
STALLED = 0.7  # a step that is this much of the smallest before it gains nothing more
SATURATED = 1e13  # a condition number that may be the rounding of a long sum, and hide a worse one
CELLS = 2**15  # of a block in double-double, so that its many slices stay in cache
STANDARDISED_DIGITS = 14.0  # the standard deviations in the penalty are only float64


class Refined(NamedTuple):
    coef: Double  # (features, targets)
    intercept: Double
    digits: float


def refine(
    data: Data, model: Model, problem: Problem, factor: Factor, start: np.ndarray, wanted: float
) -> Refined:
    """From θ = `start`, in float64 if that gives the digits that are `wanted`."""
    lam = float(factor.lam)
    noise = problem.noise
    p = problem.n_features
    features = data.layout.features(model)
    mean = problem.origin + problem.shift
    mean_error = (problem.mean - mean).high[:p]
    lengths = np.hypot(problem.lengths, np.sqrt(lam) * problem.d)[:, None]

    # A Cholesky factor is only used where the null space has no errors to allow for.
    digits_of = (
        factor.digits
        if isinstance(factor, QR)
        else partial(accuracy.digits, problem, lam, solve=factor.solve)
    )
    precision = double.EPSILON
    settled = SETTLED
    if wanted < accuracy.MAX_DIGITS:
        rounded = noise
        if not features.linear:  # monomials are rounded before they are centred
            rounded = EPSILON * np.pad(np.abs(mean[:p]), (0, len(start) - p))
            rounded += 0 if noise is None else noise
        if (expected := float(digits_of(start, noise=rounded))) >= wanted:
            precision = EPSILON
            noise = rounded
            settled = 10**-expected
    gradient = _in_float64 if precision == EPSILON else _in_double_double

    kappa = float(factor.condition)
    # At worst, a step leaves this share of the error.
    contraction = min(16 * EPSILON * kappa**2, 1)
    theta = Double.of(start)
    level = Double.of(np.zeros((1, len(problem.c))))  # the intercept of the centred rows
    smallest = np.inf
    change = 0.0
    for count in range(MAX_STEPS):
        progress.report("Refining", count, MAX_STEPS)
        w = _with_prior(problem, theta)
        sums, weight = gradient(data, features, problem, w, level)
        descent = (
            sums[: len(start)] - _penalty_gradient(problem.penalty, theta) * lam * weight
        ).high
        offset = sums.high[len(start) :]  # the sum of the residuals, if the rows are centred
        step = factor.solve(descent - mean_error[:, None] * offset if problem.centred else descent)
        step /= weight.high
        theta += step
        if problem.centred:
            level += offset / weight.high - mean_error @ step
        size = np.maximum(norms(lengths * w.high), EPSILON * problem.spread)
        # Right after a large step, rounding can hide some of what is left to do.
        change = max(np.max(norms(lengths * step) / nonzero(size)), (EPSILON * kappa) ** 2 * change)
        if contraction * change < settled:
            step *= contraction  # what is left of the error
            break
        if count > 2 and not change < STALLED * smallest:
            break
        smallest = min(smallest, change) if count else np.inf
    progress.report("Refining", MAX_STEPS, MAX_STEPS)

    digits = float(digits_of(theta.high, noise=noise, precision=precision, correction=step))
    if kappa > SATURATED and digits < accuracy.spare_digits(start):
        digits = 0.0
    if model.standardize and lam > 0:
        digits = min(digits, STANDARDISED_DIGITS)
    w = _with_prior(problem, theta)
    intercept = w[p] if problem.ones else Double.of(np.zeros(len(problem.c)))
    if problem.centred:
        intercept = level[0] + mean[p:] - (w * mean[:p, None]).sum()
    return Refined(w[:p], intercept, digits)


def squared_error(data: Data, model: Model, w: Double, intercept: Double) -> float:
    """The weighted sum of squared errors of the predictions themselves."""
    features = data.layout.features(model)
    total = 0.0
    for X, Y, s in data.blocks(block_rows(len(w.high), CELLS)):
        squares = ((features.predict_exactly(X, w, intercept) - Y) ** 2).sum(axis=1)
        total += squares.sum() if s is None else s @ squares
    return total


def _in_float64(
    data: Data, features: Features, problem: Problem, w: Double, level: Double
) -> list[Double]:
    """[F | 1]ᵀSr for the centred features F, and the sum of the weights."""
    p = problem.n_features
    mean = hosted(problem.origin + problem.shift)
    centring = split_mean(Double.of(mean[:p]), problem.lengths[:p], features)
    constant = mean[p:] + level.high + w.high[p:].sum(axis=0)

    def terms(rows: Rows) -> list[np.ndarray]:
        block = Block.of(rows, features, *centring)
        r = rows.Y - constant - block.times(w.high[:p])
        total = block.weighted(r).sum(axis=0, keepdims=True)
        weight = rows.n_rows if rows.weight is None else rows.weight.sum()
        return [np.vstack([block.cross(r), total]), np.asarray(weight, float)]

    size = block_size(next(data.chunks()).fetch(), features)
    return [Double.of(each) for each in shards.total_of(data, terms, size)]


def _in_double_double(
    data: Data, features: Features, problem: Problem, w: Double, level: Double
) -> list[Double]:
    """The same to 32 digits."""
    p = problem.n_features
    mean = problem.origin + problem.shift
    scale = power_of_two(np.r_[problem.lengths, 1.0] if problem.centred else problem.lengths)
    unknowns = (Double.join([w, level], 0) if problem.centred else w).scaled(scale[:, None])

    def terms(block: Rows) -> list[Double]:
        X, Y, s = block.counted()
        F = features.expand_exactly(X)
        F = F - mean[:p] if problem.centred else F
        F = Double.join([F, np.ones((len(Y), len(scale) - p))], 1).scaled(1 / scale)
        r = Double.of(Y) - mean[p:] - F @ unknowns
        if s is None:
            return [F.T @ r, Double.of(len(Y))]
        return [F.T @ (r * s[:, None]), Double.of(np.append(s, 0)).sum()]

    sums, weight = shards.total_of(data, terms, block_rows(p, CELLS))
    return [sums.scaled(scale[:, None]), weight]


def _penalty_gradient(penalty: Penalty, theta: Double) -> Double:
    """LᵀLθ."""
    if isinstance(penalty, Diagonal):
        return theta * penalty.lengths[:, None] * penalty.lengths[:, None]
    return theta.T.times(penalty.L.T).times(penalty.L).T


def _with_prior(problem: Problem, theta: Double) -> Double:
    return theta if problem.prior is None else theta + problem.unshifted(0.0)
