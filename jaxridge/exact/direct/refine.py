"""Iterative refinement: Newton steps whose gradient is computed from the rows to 32 digits.

The float64 factor only has to point roughly the right way. Each step gains about 16 − log10(κ)
digits, so the result is the exact solution for the given inputs whenever κ is below about 1e14.
"""

from dataclasses import dataclass

import numpy as np

from jaxridge.exact.solution import digits
from jaxridge.numerics import double
from jaxridge.numerics.arrays import EPSILON, nonzero, norms
from jaxridge.numerics.double import Double, power_of_two
from jaxridge.problem.data import shards
from jaxridge.problem.data.rows import Data, Rows, block_rows
from jaxridge.problem.dual import Basis
from jaxridge.problem.factor import Factor, rounding_error
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import Diagonal, Penalty
from jaxridge.problem.quadratic import Problem
from jaxridge.support import progress

MAX_STEPS = 30
SETTLED = 1e-19  # a relative error that leaves even small coefficients their digits
FEW = 2**15  # entries whose gradient is quick at any precision
QUICK_DIGITS = 14  # gradients of 22 digits will do if they leave this many


@dataclass(frozen=True)
class Refined:
    coef: Double  # (features, targets)
    intercept: Double
    digits: float


def refine(
    data: Data,
    model: Model,
    problem: Problem,
    basis: Basis,
    factor: Factor,
    lam: float,
    start: np.ndarray,
) -> Refined:
    """From θ = `start`, with steps from the factor of the problem in that basis."""
    p, t = problem.n_features, problem.z.shape[1]
    theta, level = Double.of(start), Double.of(np.zeros((1, t)))  # level: the residual's offset
    lengths = np.hypot(norms(problem.A), np.sqrt(lam) * problem.d)[:, None]
    mean = problem.origin + problem.shift
    missed = (Double.of(problem.origin) + problem.shift - mean).high[:p]
    floor = EPSILON * problem.spread  # below it, a coefficient is 0 for any purpose

    best, change, kappa = np.inf, 0.0, float(factor.condition)
    shrink = min(16 * EPSILON * kappa**2, 1)  # at worst, the share of its error that a step leaves

    def size_of(theta: Double) -> np.ndarray:
        return np.maximum(norms(lengths * _with_prior(problem, theta).high), floor)

    def digits_of(theta: Double, pending: np.ndarray | float, precision: float) -> float:
        """With this much of a step still to take, and gradients of this precision."""
        if basis.identity:
            error = rounding_error(problem, factor, theta.high, precision)
        else:  # the same bound, on the original columns
            size = np.maximum(norms(lengths * theta.high), floor)
            error = 2 * precision * kappa * (size + (1 + kappa) * problem.y_norm)
            error = error * (lengths > 0) / nonzero(lengths)
        error, w = np.maximum(pending, error), _with_prior(problem, theta).high[:p]
        return min(
            float(digits(norms(lengths * error), size_of(theta))),
            float(digits(norms(error[:p]), np.maximum(norms(w), floor / nonzero(lengths.max())))),
            14.0 if model.standardize and lam > 0 else np.inf,  # the deviations are float64
        )

    # The quick gradient centres nothing, so an offset costs it digits.
    coarse = double.SPLIT_EPSILON * np.max(1 + (mean[:p] / nonzero(lengths[:p, 0])) ** 2)
    quick = isinstance(data.source, Rows) and data.source.weight is None and data.n_rows * p > FEW
    quick = quick and p < double.SPLIT_TERMS and digits_of(theta, 0.0, coarse) >= QUICK_DIGITS
    settled = max(coarse * kappa**2, SETTLED) if quick else SETTLED
    for count in range(MAX_STEPS):
        progress.report("Refining", count, MAX_STEPS)
        g, offset = _descent(data, model, problem, theta, level, lam, quick)
        g = g - missed[:, None] * offset if problem.centred else g
        step = basis.lift(factor.solve(basis.lower(g)))
        level += offset - missed @ step if problem.centred else 0.0
        theta += step
        # Right after a large step, rounding can hide this much of what is left to do.
        hidden = (EPSILON * kappa) ** 2 * change
        change = max(np.max(norms(lengths * step) / nonzero(size_of(theta))), hidden)
        if shrink * change < settled or (count > 2 and not change < 0.7 * best):
            break
        best = min(best, change) if count else np.inf
    progress.report("Refining", MAX_STEPS, MAX_STEPS)

    found = digits_of(theta, shrink * np.abs(step), coarse if quick else double.EPSILON)
    w = _with_prior(problem, theta)
    intercept = w[p] if problem.ones else Double.of(np.zeros(t))
    if problem.centred:
        intercept = level[0] + mean[p:] - (w * mean[:p, None]).sum()
    return Refined(w[:p], intercept, float(found))


def misfit(data: Data, model: Model, w: Double, intercept: Double) -> float:
    """The weighted sum of squared errors of the predictions themselves."""
    total, features = 0.0, data.layout.features(model)
    for X, Y, s in data.blocks(block_rows(len(w.high), 2**15)):
        squares = ((features.predict_exactly(X, w, intercept) - Y) ** 2).sum(axis=1)
        total += squares.sum() if s is None else s @ squares
    return total


def _descent(
    data: Data,
    model: Model,
    problem: Problem,
    theta: Double,
    level: Double,
    lam: float,
    quick: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """−∇J/2 for θ, and for the level."""
    p, n, features = problem.n_features, len(problem.d), data.layout.features(model)
    w = _with_prior(problem, theta)
    size = min(block_rows(p, 2**16 if quick else 2**15), double.SPLIT_TERMS)
    if quick:
        g, weight = _quickly(data, features, problem, w, level, size), Double.of(data.n_rows)
    else:
        g, weight = _fully(data, features, problem, w, level, size)
    descent = g[:n] - _penalty_gradient(problem.penalty, theta) * lam * weight
    return descent.high / weight.high, g.high[n:] / weight.high


def _quickly(
    data: Data, features: Features, problem: Problem, w: Double, level: Double, size: int
) -> Double:
    """[F | 1]ᵀr to 22 digits. The rows are used as they lie, and the sums are centred."""
    p, mean = problem.n_features, (problem.origin + problem.shift)[:, None]
    if not problem.ones:
        w = Double.join([w, level + mean[p:].T - (w * mean[:p]).sum()], 0)

    def terms(block: Rows) -> list[Double]:
        F = features.expand_split(block.X)
        return [F.cross(-(F @ w) + block.Y)]

    (g,) = shards.total_of(data, terms, size)
    return Double.join([g[:p] - g[p:] * mean[:p], g[p:]], 0)


def _fully(
    data: Data, features: Features, problem: Problem, w: Double, level: Double, size: int
) -> list[Double]:
    """[F | 1]ᵀSr to 32 digits, and the sum of the weights."""
    p, mean, sizes = problem.n_features, problem.origin + problem.shift, norms(problem.A)
    scale = power_of_two(np.r_[sizes, 1.0] if problem.centred else sizes)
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

    g, weight = shards.total_of(data, terms, size)
    return [g.scaled(scale[:, None]), weight]


def _penalty_gradient(penalty: Penalty, theta: Double) -> Double:
    """LᵀLθ."""
    if isinstance(penalty, Diagonal):
        return theta * penalty.lengths[:, None] * penalty.lengths[:, None]
    return theta.T.times(penalty.L.T).times(penalty.L).T


def _with_prior(problem: Problem, theta: Double) -> Double:
    return theta if problem.prior is None else theta + problem.unshifted(0.0)
