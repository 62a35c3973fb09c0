"""How far a solution can be trusted. Nothing here looks inside the solver that found it.

`backward_error` checks that it solves the normal equations, which catches a solver that went wrong.
`digits` estimates its distance from the exact solution, which also depends on the conditioning.
The same estimate for all the lams of a path is in exact/direct/path_error.py.
"""

import functools
import math
from collections.abc import Callable
from typing import Protocol, overload

import numpy as np

from jaxridge.numerics.arrays import (
    EPSILON,
    Array,
    Scalar,
    epsilon,
    hosted,
    namespace,
    nonzero,
    norms,
)
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem

MAX_DIGITS = 15.0
TINY = np.finfo(float).tiny
MAX_BACKWARD_ERROR = 1e-8  # sound solvers stay below 1e-10, and broken ones lie far above this
SAFETY = 2  # a factorisation's rounding errors, as a multiple of one rounding of its input
PROBES = 8  # their mean square understates an error threefold about once in a thousand times


class RowProducts(Protocol):
    """What the check reads of a `Summary`, or of any other reduction of the rows."""

    @property
    def origin(self) -> Array: ...
    @property
    def shift(self) -> Array: ...
    @property
    def target_deviation(self) -> Array: ...
    @property
    def noise(self) -> np.ndarray | None: ...
    def gradient(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


def few_digits(array: Array) -> float:
    """Below this many correct digits, a solution in this array's dtype is "inaccurate"."""
    return 6.0 if array.dtype.itemsize == 8 else 2.0


@overload
def as_digits(relative_error: np.ndarray) -> np.ndarray: ...
@overload
def as_digits(relative_error: Array) -> Array: ...
def as_digits(relative_error: Array) -> Array:
    """−log10 of the error, from 0 to MAX_DIGITS. NaN has no digits."""
    xp = namespace(relative_error)
    return abs(xp.log10(xp.maximum(xp.fmin(relative_error, 1), 10**-MAX_DIGITS)))


def passes_check(summary: RowProducts, problem: Problem, lam: Scalar, params: Params) -> np.ndarray:
    """For each solution, whether its `backward_error` is one that rounding can explain."""
    return backward_error(summary, problem, lam, params) <= MAX_BACKWARD_ERROR


@np.errstate(over="ignore", invalid="ignore")
def backward_error(
    summary: RowProducts, problem: Problem, lam: Scalar, params: Params
) -> np.ndarray:
    """The gradient of J at each solution, relative to the sizes of the terms that make it up.

    That is the least relative change in the normal equations that would make the solution exact
    (Oettli and Prager, 1964). It reads the products of the rows as they were first computed, and
    takes only the penalty and the prior from `problem`. The rule for rank may have perturbed the
    columns on purpose, so the terms are enlarged until a change of that size just passes.

    The `params` may have an axis for lams, and `lam` broadcasts to the shape of the intercepts,
    which the result has too.
    """
    w = hosted(params.coef)
    b = hosted(params.intercept)
    p = w.shape[-1]
    mean = hosted(summary.origin + summary.shift)
    gradient, lengths = summary.gradient(w)
    sizes = abs(w) if problem.prior is None else abs(w) + np.abs(problem.prior.T)
    spread = sizes @ lengths + summary.target_deviation
    terms = spread[..., None] * lengths
    if summary.noise is not None:
        allowance = summary.noise * (SAFETY / MAX_BACKWARD_ERROR)
        terms += spread[..., None] * allowance + (sizes @ allowance)[..., None] * lengths
        spread = spread + sizes @ allowance

    # The mean residual is the gradient in b. Unless centring removed it, it enters w's as well.
    residual = w @ mean[:p] + b - mean[p:]
    level = sizes @ abs(mean[:p]) + abs(b) + abs(mean[p:]) + spread
    if not problem.centred:
        gradient += residual[..., None] * mean[:p]
        terms += level[..., None] * abs(mean[:p])
    theta = w if problem.prior is None else w - problem.prior.T
    if problem.ones:
        gradient = np.concatenate([gradient, residual[..., None]], axis=-1)
        terms = np.concatenate([terms, level[..., None]], axis=-1)
        theta = np.concatenate([theta, b[..., None]], axis=-1)
        sizes = np.concatenate([sizes, abs(b)[..., None]], axis=-1)

    lams = np.asarray(lam)[..., None]
    gradient += lams * problem.penalty.gradient(theta)
    terms += lams * problem.penalty.absolute().gradient(sizes)
    error = (abs(gradient) / nonzero(terms)).max(axis=-1)
    return np.maximum(error, abs(residual) / nonzero(level)) if problem.centred else error


def digits(
    problem: Problem,
    lam: Scalar,
    theta: Array,
    solve: Callable[[Array], Array],
    *,
    precision: float | None = None,
    noise: Array | None = None,
    squared: Scalar = 0.0,
    correction: Array | None = None,
    drift: Array | None = None,
) -> Array:
    """The correct digits of θ in its worst target, on NumPy or on JAX.

    The error of θ is H⁻¹ times the gradient of J/2 at θ, where H = AᵀA + lam·LᵀL. A stable solver
    leaves a gradient that is all rounding, so only its size is known. H⁻¹ is therefore applied to a
    few random gradients of that size, which is the statistical condition estimate of Kenney and
    Laub (1994). The error is judged in the coefficients, in their effects on the fit, and in the
    intercept.

    Args:
        solve: Multiplies by H⁻¹. Where H is singular, it returns the solution of least penalty.
        precision: The relative rounding error in A, z and L. None is that of θ's dtype.
        noise: The length of any further error in each of A's columns.
        squared: 1 if H or A came from a Gram product, 0 if from QR alone, or a share in between.
        correction: H⁻¹ times the gradient, if that was computed precisely enough to be known.
        drift: A bound on θ's error in the directions that A does not see, which `solve` leaves out.
    """
    xp = namespace(theta, problem.z)
    p = problem.n_features
    lengths = problem.lengths
    w = theta if problem.prior is None else problem.unshifted(theta)
    size = norms(lengths[:, None] * w)
    # Below the rounding of y, a coefficient is 0 for any purpose.
    size = xp.maximum(size, epsilon(theta) * problem.spread)
    precision = SAFETY * (precision or epsilon(theta))

    # One set of gradients serves every target, in units of that target's size.
    errors = solve(_random_gradients(problem, lam, theta, size, precision, noise, squared))
    error = _root_mean_square(errors)[:, None] * size[None]
    if correction is not None:
        error = xp.maximum(error, abs(correction))

    # Each gradient has its full size in every direction, where a real one spreads over all k.
    k = max(min(problem.A.shape), 1)

    def total(error: Array) -> Array:
        return xp.maximum(error.max(axis=0), norms(error) / k**0.5)

    in_coefficients = total(error[:p]) + (0 if drift is None else norms(drift[:p]))
    floor = epsilon(theta) * problem.spread / nonzero(lengths.max())
    relative = [
        total(lengths[:, None] * error) / nonzero(size),
        in_coefficients / nonzero(xp.maximum(norms(w[:p]), floor)),
    ]
    if problem.centred:
        mean = (problem.origin + problem.shift)[:p]
        in_intercept = _root_mean_square((mean @ errors)[None]) * size
        in_intercept += precision * norms(mean[:, None] * theta)
        if correction is not None:  # a drift needs no such term, since it changes no prediction
            in_intercept += xp.abs(mean @ correction)
        level = xp.maximum(abs(problem.params(theta).intercept), problem.y_norm)
        relative.append(in_intercept / nonzero(level))
    return as_digits(functools.reduce(xp.maximum, relative).max())


def digits_at_least(
    problem: Problem, theta: np.ndarray, params: Params, lengths: np.ndarray, least: float
) -> float:
    """The worst case of `digits` after a Gram product, which takes far fewer calls.

    `least` is the least eigenvalue of H once it is divided by the `lengths` on both sides. No
    gradient is magnified by more than its inverse.
    """
    p = problem.n_features
    y_norm = hosted(problem.y_norm)
    size = norms(lengths * theta)
    share = (problem.lengths / lengths[:, 0]).max()  # small if the penalty outweighs every column
    error = SAFETY * EPSILON / least * (size + 2 * share * y_norm)
    size = np.minimum(size, norms(theta[:p]) * lengths[:p].min())
    if lever := np.hypot.reduce((problem.origin + problem.shift)[:p] / lengths[:p, 0]):
        size = np.minimum(size, np.maximum(np.abs(params.intercept), y_norm) / lever)
    relative = (error / np.maximum(size, error + TINY)).max() * problem.magnification(theta)
    return abs(math.log10(min(max(relative, 10**-MAX_DIGITS), 1)))


def _random_gradients(
    problem: Problem,
    lam: Scalar,
    theta: Array,
    size: Array,
    precision: float,
    noise: Array | None,
    squared: Scalar,
) -> Array:
    """(unknowns, PROBES): how rounding might change the gradient Aᵀ(Aθ − z) + lam·LᵀLθ.

    To first order (Björck, 1996, section 1.4) that is

        Aᵀ(δA·θ − δz)  +  δAᵀ(Aθ − z)  +  lam·Lᵀ(δL·θ)  +  lam·δLᵀ(Lθ),

    where each column of δA and δL is `precision` times as long as that of A and L. A Gram product
    rounds AᵀA·θ and Aᵀz apart, so there δAᵀ meets their sizes and not only their difference.
    """
    xp = namespace(theta, problem.z)
    A = problem.A
    L = problem.penalty
    divisor = nonzero(size)

    def worst(per_target: Array) -> Array:
        return (per_target / divisor).max()

    # A factorisation mixes the rows of A with those of √lam·L, so it rounds in proportion to both.
    # But where the penalty outweighs every column, it outweighs their errors too.
    stacked = xp.where(problem.lengths > 0, xp.hypot(problem.lengths, lam**0.5 * L.lengths), 0)
    rounding = precision * stacked * (problem.lengths / nonzero(stacked)).max()
    in_columns = rounding if noise is None else rounding + noise
    in_rows = norms(in_columns[:, None] * theta) + precision * problem.y_norm
    if noise is not None and problem.prior is not None:  # z holds the prior's predictions
        in_rows += norms(noise[:, None] * problem.unshifted(0.0))
    residual = norms(xp.concatenate([A @ theta - problem.z, xp.sqrt(problem.c)[None]]))
    terms = norms(problem.lengths[:, None] * theta) + problem.y_norm
    penalised = L @ theta
    in_penalty = lam * precision * L.lengths

    direct = in_columns * worst(residual) + rounding * squared * worst(terms)
    direct += in_penalty * worst(norms(penalised))
    gradients = direct[:, None] * probes(len(theta), theta.dtype, seed=0)
    gradients += A.T @ probes(A.shape[0], theta.dtype, seed=1) * worst(in_rows)
    through_penalty = L.adjoint(probes(len(penalised), theta.dtype, seed=2))
    return gradients + through_penalty * worst(norms(in_penalty[:, None] * theta))


@functools.lru_cache(maxsize=16)
def probes(length: int, dtype: np.dtype, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((length, PROBES)).astype(dtype)


def _root_mean_square(errors: Array) -> Array:
    return norms(errors.T) / PROBES**0.5
