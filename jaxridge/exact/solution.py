"""A closed-form solution, with an account of how far it can be trusted."""

from dataclasses import dataclass, field, replace
from typing import overload

import jax
import numpy as np

from jaxridge.numerics.arrays import (
    STATIC,
    Array,
    Scalar,
    epsilon,
    hosted,
    namespace,
    nonzero,
    norms,
    on_host,
)
from jaxridge.problem.data.ulps import ULPS
from jaxridge.problem.dual import Basis
from jaxridge.problem.factor import CLEAR_RANK, Factor, rounding_error, worst_error
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.standard import standard
from jaxridge.support.status import Status

MAX_DIGITS = 15.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Solution:
    """The closed form at one lam, or at one for each target, and how far to trust it.

    >>> import jaxridge
    >>> found = jaxridge.exact.solve([[-1.0], [1.0]], [0.0, 4.0], 1.0)
    >>> round(float(found.coef[0]), 3), bool(found.status == "converged")
    (1.0, True)
    """

    coef: Array
    intercept: Array
    lam: Scalar  # with a radius, the Lagrange multiplier
    status: str | Status  # "converged", "inaccurate" or "invalid_input"
    rank: int | Array | None  # of the features, centred if the intercept is free
    condition: Scalar  # of the penalised problem, with its columns scaled to unit length
    digits: Scalar  # an estimate of the coefficients' correct digits
    method: str = field(metadata=STATIC)  # "gram", "qr" or "refined"
    low: Params | None = None  # further digits, kept where predictions would cancel the first 16


def few_digits(array: Array) -> float:
    """Below this many correct digits a solution is "inaccurate"."""
    return 6.0 if array.dtype.itemsize == 8 else 2.0


@overload
def as_digits(relative_error: np.ndarray) -> np.ndarray: ...
@overload
def as_digits(relative_error: Array) -> Array: ...
def as_digits(relative_error: Array) -> Array:
    xp = namespace(relative_error)
    return abs(xp.log10(xp.clip(relative_error, 10**-MAX_DIGITS, 1)))


def digits(error: Array, size: Array) -> Array:
    """−log10 of the worst relative error."""
    xp = namespace(error, size)
    relative = xp.max(xp.where(error == 0, 0, error / nonzero(xp.maximum(size, error))))
    return as_digits(relative)


def predicted_digits(problem: Problem, small: Problem, basis: Basis, factor: Factor) -> Array:
    """The digits that survive rounding, by perturbation theory, when nothing is refined."""
    if basis.T is not None:  # the change to standard form is only as good as L's conditioning
        diagonal, form = standard(problem)
        diagonal = replace(diagonal, prior=None)  # which belongs to θ, not to these unknowns
        found = predicted_digits(diagonal, small, replace(basis, T=None), factor)
        xp, theta = namespace(found), basis.lift(factor.minimiser())
        return xp.maximum(found - xp.log10(form.condition * problem.magnification(theta)), 0)
    v = factor.minimiser()
    xp, theta = namespace(v), basis.lift(v)
    # Rows that are dependent only up to rounding are as good as perturbed by that much.
    misfit = basis.deflation.misfit / ULPS if basis.deflation and problem.centred else 0.0
    error = rounding_error(small, factor, v, eps := max(epsilon(v), misfit))
    lengths, p = factor.lengths[:, None], problem.n_features
    found = digits(xp.max(lengths * error, axis=0, initial=0), norms(lengths * v))
    if basis.Q is not None:  # an orthonormal basis keeps the error's size, but not its direction
        n_free = len(basis.free)
        stretch = xp.max(basis.inverse) * xp.max(error[n_free:], axis=0)
        worst = xp.maximum(stretch, xp.max(error[:n_free], axis=0, initial=0))
    else:
        error = error if basis.deflation is None else basis.deflation.bound(hosted(error))
        worst = xp.max(error[:p], axis=0)
        if problem.centred:
            mean = (problem.origin + problem.shift)[:p, None]
            slip = norms(mean * error)
            if factor.uneven:  # the errors of nearly collinear columns cancel in the intercept
                drift = 0 if basis.deflation is None else basis.deflation.drift(hosted(theta))
                shared = factor.exposure(basis.lower(mean)) * worst_error(small, factor, v, eps)
                slip = xp.minimum(slip, shared + norms(mean * (ULPS * eps * xp.abs(theta) + drift)))
            intercept = abs(problem.params(theta).intercept)
            found = xp.minimum(found, digits(slip, xp.maximum(intercept, problem.y_norm)))
    found = xp.minimum(found, digits(worst, norms(theta[:p])))
    found = xp.minimum(found, basis_digits(problem, basis, factor, v))
    if problem.prior is not None:
        found = xp.maximum(found - xp.log10(problem.magnification(theta)), 0)
    # Where dependencies were looked for, a column that is dropped all the same is not dependent.
    unclear = factor.condition > CLEAR_RANK if problem.null is None else True
    return xp.where(~factor.keep.all() & unclear, 0, found)


def basis_digits(problem: Problem, basis: Basis, factor: Factor, v: Array) -> Array:
    """The digits that survive the doubt in the basis, which no refinement within it can mend."""
    xp, theta, p = namespace(v), basis.lift(v), problem.n_features
    if basis.T is not None or basis.identity or (on_host(v) and not problem.A.any()):
        return xp.asarray(MAX_DIGITS)
    if basis.Q is None and basis.deflation is not None:
        drift, size = norms(basis.deflation.drift(hosted(theta))[:p]), norms(theta[:p])
        return digits(drift + basis.deflation.magnified(float(factor.condition)) * size, size)
    if problem.null is not None:  # null vectors were looked for, and these could not be proven
        return xp.asarray(0.0)
    return digits(xp.max(basis.inverse) * _basis_error(problem, basis, factor, v), norms(theta[:p]))


def _basis_error(problem: Problem, basis: Basis, factor: Factor, v: Array) -> Array:
    """Rounding a wide problem's columns tilts the span of its rows, unseen by the narrow one."""
    assert basis.Q is not None and basis.inverse is not None
    xp, sizes, n_free = namespace(v), norms(problem.A), len(basis.free)
    kept = factor.keep[xp.argsort(factor.order)] & (factor.lengths > 0)
    reach = xp.where(kept, factor.condition / nonzero(factor.lengths), 0)[n_free:]
    outside = 1 if basis.R is not None else xp.sqrt(abs(1 - (basis.Q**2).sum(axis=1)))
    tilt = norms((sizes * basis.inverse * outside)[:, None]) * norms(reach[:, None] * v[n_free:])
    return epsilon(v) * (tilt + reach.max() * norms(sizes[:, None] * basis.lift(v)))
