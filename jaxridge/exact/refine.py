"""Iterative refinement: Newton steps whose gradient is computed from the rows to 32 digits.

The float64 factor only has to point roughly the right way. Each step gains about 16 − log10(κ)
digits, so the result is the exact solution for the given inputs whenever κ is below about 1e14.
"""

from dataclasses import dataclass

import numpy as np

from jaxridge.data.rows import Data, block_rows
from jaxridge.exact.solution import digits
from jaxridge.model.options import Model
from jaxridge.numerics import double
from jaxridge.numerics.arrays import Array, epsilon, nonzero, norms, solve_upper
from jaxridge.numerics.double import Double, power_of_two
from jaxridge.problem.factor import Factor, rounding_error
from jaxridge.problem.quadratic import Problem
from jaxridge.support import progress

MAX_STEPS = 30
EXACTLY_NULL = 1e-26  # a dependence that holds this well is exact, not an accident of rounding


@dataclass(frozen=True)
class Refined:
    coef: Double  # (features, targets)
    intercept: Double
    digits: float


def refine(data: Data, model: Model, problem: Problem, factor: Factor, lam: float) -> Refined:
    p, t = problem.n_features, problem.z.shape[1]
    # Null vectors are refined beside the targets: each is a fit of y = 0 with one entry held fixed.
    null = np.zeros((len(problem.d), 0)) if factor.null is None else factor.null[:, ~factor.keep]
    theta = Double.of(np.hstack([factor.back(factor.z), null]))
    level = Double.of(np.zeros((1, theta.high.shape[1])))  # the residual's offset, when centred
    lams = np.r_[np.full(t, lam), np.zeros(null.shape[1])]
    lengths, mean = factor.lengths[:, None], problem.origin + problem.shift
    missed = (Double.of(problem.origin) + problem.shift - mean).high[:p]
    floor = epsilon(mean) * problem.y_norm  # below it, a coefficient is 0 for any purpose

    best, change, blur = np.inf, 0.0, epsilon(mean) * factor.condition
    for count in range(MAX_STEPS):
        progress.report("Refining", count, MAX_STEPS)
        g, offset, residual = _descent(data, model, problem, theta, level, lams)
        if problem.centred:
            step = factor.solve(g - missed[:, None] * offset)
            level += offset - missed @ step
        else:
            step = factor.solve(g)
        theta += step
        size = np.maximum(norms(lengths * theta.high), np.r_[floor, 0 * lams[t:]])
        # Right after a large step, rounding can hide this much of what is left to do.
        change = max(np.max(norms(lengths * step) / nonzero(size)), blur**2 * change)
        # Null vectors go on to the limit, where exact dependence can be told from the near kind.
        if change < (1e-28 if null.size else 1e-19) or (count > 2 and not change < 0.7 * best):
            break
        best = min(best, change) if count else np.inf
    progress.report("Refining", MAX_STEPS, MAX_STEPS)

    error = np.maximum(
        abs(step[:, :t]), rounding_error(problem, factor, theta.high[:, :t], double.EPSILON)
    )
    dependent = (residual[t:] <= EXACTLY_NULL * factor.condition**0.5 * size[t:]).all()
    if null.size:
        # A factor that holds a penalty may fail to improve a null vector, which has none.
        noise = 4 * blur if lam else max(EXACTLY_NULL, 64 * double.EPSILON * factor.condition)
        theta, level, drift = _shortest(factor, theta, level, noise * size[t:])
        # Sliding along null vectors is right only if the penalty on their columns is negligible.
        felt = np.sqrt(lam) * (problem.d / nonzero(factor.lengths))[null.any(axis=1)].max()
        pull = (factor.condition * felt) ** 2 * norms(lengths * theta.high)
        error = np.maximum(error, drift + pull * (lengths > 0) / nonzero(lengths))
    w = theta.high
    found = min(
        digits(norms(lengths * error), np.maximum(norms(lengths * w), floor)),
        digits(norms(error[:p]), np.maximum(norms(w[:p]), floor / nonzero(lengths.max()))),
        14.0 if model.standardize and lam > 0 else np.inf,  # the deviations are float64
    )
    intercept = theta[p] if problem.ones else Double.of(np.zeros(t))
    if problem.centred:
        scale = power_of_two(mean[:p])
        slope = Double.of(mean[None, :p] / scale) @ theta.scaled(scale[:, None])
        intercept = (level + mean[p:] - slope)[0]
    return Refined(theta[:p], intercept, float(found) if dependent else 0.0)


def misfit(data: Data, model: Model, w: Double, intercept: Double) -> float:
    """The weighted sum of squared errors of the predictions themselves."""
    total = 0.0
    for X, Y, s in data.blocks(block_rows(len(w.high), 2**15)):
        squares = ((data.layout.features(model).predict_exactly(X, w, intercept) - Y) ** 2).sum(
            axis=1
        )
        total += squares.sum() if s is None else s @ squares
    return total


def _descent(
    data: Data, model: Model, problem: Problem, theta: Double, level: Double, lams: Array
) -> tuple[Array, Array, Array]:
    """−∇J/2 for θ and for the level, and the root mean square of the residuals."""
    p, m = problem.n_features, len(lams)
    mean = problem.origin + problem.shift
    sizes = norms(problem.A)
    scale = power_of_two(np.r_[sizes, 1.0] if problem.centred else sizes)
    unknowns = Double.join([theta, level], 0) if problem.centred else theta
    unknowns = unknowns.scaled(scale[:, None])
    g, weight, squares = Double.of(np.zeros((len(scale), m))), Double.of(0.0), np.zeros(m)
    for X, Y, s in data.blocks(min(block_rows(p, 2**15), 2047)):
        F = data.layout.features(model).expand_exactly(X)
        F = F - mean[:p] if problem.centred else F
        F = Double.join([F, np.ones((len(X), len(scale) - p))], 1).scaled(1 / scale)
        targets = Double.join([Double.of(Y) - mean[p:], np.zeros((len(X), m - Y.shape[1]))], 1)
        r = targets - F @ unknowns
        weighted = r if s is None else r * s[:, None]
        g += F.T @ weighted
        weight += len(X) if s is None else (Double.of(s[None]) @ np.ones((len(s), 1)))[0, 0]
        squares += (weighted.high * r.high).sum(axis=0)
    g, n = g.scaled(scale[:, None]), len(problem.d)
    d = problem.d[:, None]
    descent = g[:n] - theta * d * d * lams * weight
    return descent.high / weight.high, g.high[n:] / weight.high, np.sqrt(squares / weight.high)


def _shortest(
    factor: Factor, theta: Double, level: Double, noise: Array
) -> tuple[Double, Double, Array]:
    """Slide the targets' columns along the rest, the null vectors, to the least norm.

    Entries below a null vector's `noise` are 0: the ratio of the columns' units would magnify them.
    """
    both, t = Double.join([theta, level], 0), theta.high.shape[1] - len(noise)
    both, null = both[:, :t], both[:, t:]
    tie, lengths = factor.tie[:, None], factor.lengths[:, None]
    null = null * np.vstack([abs(lengths * null.high[:-1]) >= noise, np.ones_like(noise)])
    weighted = null[:-1] * tie
    R = np.linalg.qr(weighted.high, mode="r")
    for _ in range(4):
        overlap = (weighted.T @ (both[:-1] * tie)).high
        amounts = solve_upper(R, solve_upper(R, overlap, transpose=True))
        move = sum((null[:, [j]] * amounts[j] for j in range(len(R))), Double.of(0.0))
        both -= move
    return both[:-1], both[-1:], abs(move.high[:-1])
