"""How far a solution can be trusted: a statistical estimate of its rounding errors' effect.

The same estimate for all the lams of a path is in exact/direct/path_error.py.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxridge.numerics import gram
from jaxridge.numerics.arrays import (
    Array,
    Either,
    Scalar,
    all_rough_norms,
    epsilon,
    namespace,
    nonzero,
    norms,
    on_host,
    rough_norms,
    smallest_exact,
    sums,
)
from jaxridge.problem.quadratic import Problem

MAX_DIGITS = 15.0
# A Gram product squares the condition number only up to this: shorter directions are measured on
# the rows. The 10 is by how much pivots can understate a condition number.
MAX_SQUARED = 10 / gram.TRUSTED
SAFETY = 2  # a factorisation's rounding errors, as a multiple of one rounding of its input
PROBES = 8  # their mean square understates an error threefold about once in a thousand times


def few_digits(array: Array) -> float:
    """Below this many correct digits, a solution in this array's dtype is "inaccurate"."""
    return 6.0 if array.dtype.itemsize == 8 else 2.0


def spare_digits(array: Array) -> float:
    """With this many, a solution is not worth a slower method."""
    return 10.5 if array.dtype.itemsize == 8 else 3.5


def amplification(kappa: Array, squared: bool) -> Array:
    """By how much a factor with this condition number magnifies its rounding errors."""
    return kappa * namespace(kappa).clip(kappa, 1, MAX_SQUARED) if squared else kappa


def as_digits(relative_error: Either) -> Either:
    """−log10 of the error, from 0 to MAX_DIGITS. NaN has no digits."""
    xp = namespace(relative_error)
    return abs(xp.log10(xp.maximum(xp.fmin(relative_error, 1), 10**-MAX_DIGITS)))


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
        noise: The length of any further error in each of A's columns. None is the problem's.
        squared: 1 if H or A came from a Gram product, 0 if from QR alone, or a share in between.
        correction: H⁻¹ times the gradient, if that was computed precisely enough to be known.
        drift: A bound on θ's error in the directions that A does not see, which `solve` leaves out.
    """
    xp = namespace(theta, problem.z)
    lengths = problem.lengths
    y_norm = problem.y_norm
    eps = epsilon(theta)
    precision = precision or eps
    noise = problem.noise if noise is None else noise
    sizes = _sizes(problem, lengths, y_norm, theta)

    # One set of gradients serves every target, in units of that target's size and of one rounding.
    unit = nonzero(sizes.fit)
    errors = solve(_random_gradients(problem, lam, theta, unit, precision, noise, squared))
    error = _gain(problem, lengths, sizes, errors) * (eps * unit) + sizes.floor(precision)
    if drift is not None:  # which changes no prediction
        error += rough_norms(drift[: problem.n_features] / nonzero(sizes.coef)[None])
    if correction is not None:
        error += sizes.relative(
            norms(correction[: problem.n_features]),
            norms(lengths[:, None] * correction),
            xp.abs(_mean(problem) @ correction),
        )
    return as_digits(xp.max(error))


def sensitivity(
    problem: Problem, lengths: Array, y_norm: Array, theta: Array, errors: Array
) -> tuple[Array, Array]:
    """For each target, θ's relative error if it is off by random `errors`, and if it is not."""
    sizes = _sizes(problem, lengths, y_norm, theta)
    return _gain(problem, lengths, sizes, errors), sizes.floor(epsilon(theta))


class _Sizes(NamedTuple):
    """What a solution's errors are relative to, for each target."""

    coef: Array
    fit: Array  # of the coefficients' effects
    intercept: Array
    terms: Array  # of those that make up the intercept
    underflows: Array

    def relative(self, coef: Array, fit: Array, intercept: Array) -> Array:
        xp = namespace(self.coef)
        worse = xp.maximum(coef / nonzero(self.coef), fit / nonzero(self.fit))
        return xp.maximum(worse, intercept / nonzero(self.intercept))

    def floor(self, precision: float) -> Array:
        """The error that even exact unknowns leave."""
        error = SAFETY * precision * self.terms / nonzero(self.intercept)
        return namespace(error).where(self.underflows, 1, error)


def _sizes(problem: Problem, lengths: Array, y_norm: Array, theta: Array) -> _Sizes:
    xp = namespace(theta)
    w = theta if problem.prior is None else problem.unshifted(theta)
    mean = _mean(problem)
    parts = [_is_coef(problem, lengths)[:, None] * w, lengths[:, None] * w, mean[:, None] * theta]
    coef, fit, terms = all_rough_norms(*parts)
    longest = rough_norms(lengths[:, None])
    intercept = abs(problem.params(theta).intercept) if problem.centred else 0 * fit
    # Below the rounding of y, a coefficient is 0 for any purpose.
    least = epsilon(theta) * y_norm
    smallest = 0.0 if on_host(theta) else smallest_exact(theta) ** 0.5  # for `rough_norms`
    return _Sizes(
        coef=xp.maximum(coef, least / nonzero(longest)),
        fit=xp.maximum(fit, least),
        intercept=xp.maximum(intercept, y_norm),
        terms=terms,
        underflows=(xp.minimum(coef, fit) < smallest) & (y_norm > 0) & (lengths > 0).any(),
    )


def _is_coef(problem: Problem, like: Array) -> np.ndarray:
    """1 for each unknown but the intercept."""
    return (np.arange(len(like)) < problem.n_features).astype(like.dtype)


def _mean(problem: Problem) -> Array:
    """What takes θ to the intercept. It is 0 unless centring has removed that."""
    mean = (problem.origin + problem.shift)[: problem.n_features]
    return namespace(mean).append(mean, 0 * mean[:1]) if problem.ones else mean


def _gain(problem: Problem, lengths: Array, sizes: _Sizes, errors: Array) -> Array:
    """Each probe has its full size in every direction, where a real error spreads over them all."""
    xp = namespace(errors)
    spread = max(min(problem.A.shape[0] or len(lengths), len(lengths)), 1) ** 0.5
    each = rough_norms(errors.T)[:, None]
    parts = [_is_coef(problem, lengths)[:, None] * each, lengths[:, None] * each]
    coef, fit, coef_root, fit_root = all_rough_norms(*parts, *map(xp.sqrt, parts))

    def total(norm: Array, root_of_sum: Array) -> Array:
        """Σe²/Σ|e| is about the largest entry if a few outweigh the rest."""
        return xp.maximum((norm / nonzero(root_of_sum)) ** 2, norm / spread)

    in_intercept = rough_norms((_mean(problem) @ errors)[:, None])
    return sizes.relative(total(coef, coef_root), total(fit, fit_root), in_intercept)


def _random_gradients(
    problem: Problem,
    lam: Scalar,
    theta: Array,
    unit: Array,
    precision: float,
    noise: Array | None,
    squared: Scalar,
) -> Array:
    """(unknowns, PROBES): how rounding might change the gradient Aᵀ(Aθ − z) + lam·LᵀLθ.

    To first order (Björck, 1996, section 1.4) that is

        Aᵀ(δA·θ − δz)  +  δAᵀ(Aθ − z)  +  lam·Lᵀ(δL·θ)  +  lam·δLᵀ(Lθ),

    where each column of δA and δL is `precision` times as long as that of A and L. A Gram product
    rounds AᵀA·θ and Aᵀz apart, so there δAᵀ meets their sizes and not only their difference. The
    result is in roundings of θ's dtype, for the worst target in its own `unit`.
    """
    xp = namespace(theta, problem.z)
    A = problem.A
    L = problem.penalty
    lengths = problem.lengths
    precision *= SAFETY / epsilon(theta)
    theta = theta / unit[None]
    y_norm = problem.y_norm / unit

    # A factorisation mixes the rows of A with those of √lam·L, so it rounds in proportion to both.
    # But where the penalty outweighs every column, it outweighs their errors too.
    stacked = xp.where(lengths > 0, xp.hypot(lengths, lam**0.5 * L.lengths), 0)
    rounding = precision * stacked * (lengths / nonzero(stacked)).max()
    noise = 0 * lengths if noise is None else noise / epsilon(theta)
    in_columns = rounding + noise
    in_penalty = lam**0.5 * precision * L.lengths
    moved, terms, through_penalty = all_rough_norms(
        *(sizes[:, None] * theta for sizes in (in_columns, lengths, in_penalty))
    )
    in_rows = moved + precision * y_norm
    if problem.prior is not None:  # z holds the prior's predictions
        in_rows += rough_norms(noise[:, None] * problem.unshifted(0.0) / unit[None])
    residual = (sums((A @ theta - problem.z / unit[None]) ** 2)[0] + problem.c / unit / unit) ** 0.5
    penalised = lam**0.5 * (L @ theta)

    direct = in_columns * residual.max() + rounding * squared * (terms + y_norm).max()
    direct += in_penalty * rough_norms(penalised).max()
    gradients = direct[:, None] * probes(len(theta), theta.dtype, seed=0)
    gradients += A.T @ probes(A.shape[0], theta.dtype, seed=1) * in_rows.max()
    in_gradient = lam**0.5 * L.adjoint(probes(len(penalised), theta.dtype, seed=2))
    return gradients + in_gradient * through_penalty.max()


@functools.lru_cache(maxsize=16)
def probes(length: int, dtype: np.dtype, seed: int) -> np.ndarray:
    """Random columns whose outer product is the identity, on average."""
    found = np.random.default_rng(seed).standard_normal((length, PROBES)) / PROBES**0.5
    return found.astype(dtype)
