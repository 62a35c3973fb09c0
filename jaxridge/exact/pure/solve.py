"""The closed form as a pure JAX function, for jit, vmap and grad, in the input's dtype."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from jaxridge.exact import method as closed_form
from jaxridge.exact.method import Factoriser, Method
from jaxridge.exact.pure import implicit
from jaxridge.exact.pure.arguments import (
    Arguments,
    Observations,
    by_method,
    checked_method,
    checked_numbers,
)
from jaxridge.exact.pure.equations import system_of
from jaxridge.exact.pure.objective import Objective
from jaxridge.exact.pure.rank import rank_of
from jaxridge.exact.pure.result import Deferred, PureSolution, status_of
from jaxridge.numerics.arrays import Array, constant, full_precision, nonzero, norms
from jaxridge.numerics.compiled import compiled
from jaxridge.numerics.control import nan_unless, saved
from jaxridge.numerics.mesh import partitioned
from jaxridge.numerics.roots import find_lam, multiplier_bound
from jaxridge.problem.data.names import array_layout
from jaxridge.problem.model.options import ModelKeywords
from jaxridge.support.labels import Columns, by_target


@full_precision
def solve(
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike | None = None,
    *,
    radius: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    method: Method = "auto",
    **options: Unpack[ModelKeywords],
) -> PureSolution:
    """Minimise MSE + lam·‖L(w − w₀)‖², or the MSE subject to ‖L(w − w₀)‖ ≤ radius.

    On centred data with the plain penalty this is w = (XᵀX + n·lam·I)⁻¹Xᵀy, computed with no
    inverse. It is differentiable in every array that it takes.

    Args:
        X: The inputs, (rows, inputs).
        y: The targets, (rows,) or (rows, targets).
        lam: The weight of the penalty: one number, or one for each target.
        radius: In place of lam, the bound. The solution's `lam` is then its multiplier.
        sample_weight: One weight for each row.
        method: "gram" is a Cholesky factorisation, which is fast. "qr" keeps more digits and solves
            singular problems. "auto" takes "gram" where that leaves digits to spare.
        **options: The model options, which set the features, L and w₀.

    >>> fit = solve(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), 1.0)
    >>> round(float(fit.coef[0]), 4), round(float(fit.intercept), 4), fit.status
    (1.0, 2.0, converged)
    """
    method = checked_method(method)
    source = Arguments.of(X, y, sample_weight, options)
    given = lam_or_radius(lam, radius, source.rows.Y.shape[1], source.rows.Y.dtype)
    return solution_of(source, given, method, Columns.of(X, y), constrained=lam is None)


def solution_of(
    source: Observations, given: Array, method: Method, columns: Columns, *, constrained: bool
) -> PureSolution:
    """At the lam that is given, or if it is `constrained`, at that radius."""
    found = by_method(partial(_solve, constrained=constrained), method, source, given)
    rank = Deferred(lambda: partitioned(partial(_rank, method=method), source))
    return replace(found, rank=rank, _columns=columns)  # type: ignore[arg-type]


def lam_or_radius(
    lam: ArrayLike | None, radius: ArrayLike | None, targets: int, dtype: DTypeLike
) -> Array:
    if (lam is None) == (radius is None):
        raise ValueError("Give either lam or radius.")
    name, value = ("radius", radius) if lam is None else ("lam", lam)
    ordered = by_target(name, value, array_layout(0, targets).targets)
    given = checked_numbers(name, ordered, dtype, positive=lam is None)
    if given.shape not in [(), (targets,)]:
        raise ValueError("lam or radius must be one number, or one for each target.")
    return given


@compiled
@full_precision
def _rank(source: Observations, *, method: Method) -> Array:
    return rank_of(constant(source).unweighted().objective(), by_products=method == "gram")


@compiled
def _solve(
    source: Observations, given: Array, *, method: Method, constrained: bool
) -> PureSolution:
    J = source.objective()
    flat = source.flat
    k = J.problem.z.shape[1]
    shared = not (given.ndim or constrained)
    minimise = partial(_minimise, method=method, constrained=constrained, shared=shared)
    if given.ndim or (constrained and not flat):  # each target has its own lam
        each = jax.vmap(lambda index, given: minimise(J.target(index), given))
        fits = each(jnp.arange(k), jnp.broadcast_to(given, (k,)))
        worst = fits.lam, fits.digits.min(), fits.condition.max(), jnp.any(fits.by_qr)
        fit = implicit.Fit(fits.theta[:, :, 0].T, *worst)
    else:
        fit = minimise(J, given)
    digits = jnp.where(((given >= 0) & jnp.isfinite(given)).all(), fit.digits, jnp.nan)
    sound = jnp.isfinite(digits)
    coef, intercept = (nan_unless(sound, part) for part in J.problem.params(fit.theta))
    return PureSolution(
        coef=coef[0] if flat else coef,
        intercept=intercept[0] if flat else intercept,
        lam=fit.lam,
        status=status_of(digits),
        rank=None,
        condition=fit.condition,
        digits=jnp.fmax(digits, 0),
        _by_qr=fit.by_qr,
        _features=source.model.features,
        _flat=flat,
    )


def _minimise(
    J: Objective, given: Array, *, method: Method, constrained: bool, shared: bool
) -> implicit.Fit:
    def use(factor_at: Factoriser) -> implicit.Fit:
        def fit_at(lam: Array) -> implicit.Fit:
            return implicit.fit(J, factor_at(constant(lam)), lam, replaced=method == "auto")

        return fit_at(_multiplier(J, fit_at, given) if constrained else given)

    least = 0 * given if constrained else given
    equations = partial(system_of(J).equations, given if shared else None)
    return closed_form.solve(J.method(method), equations, lambda: J.reduced(least), use)


def _multiplier(J: Objective, fit_at: Callable[[Array], implicit.Fit], radius: Array) -> Array:
    """The lam at which ‖Lθ‖ is the radius, by bisection, with the derivatives of that equation."""
    penalty = J.problem.penalty

    def norm(lam: Array) -> Array:
        fit = fit_at(lam)  # a factorisation that breaks down needs a larger lam
        return constant(jnp.where(jnp.isfinite(fit.digits), norms(penalty @ fit.theta)[0], jnp.inf))

    def excess(lam: Array) -> Array:
        return penalty.squared(fit_at(lam).theta / radius)[0] - 1

    highest = constant(multiplier_bound(J.y_norm()[0], radius))
    lam = jax.lax.custom_root(
        excess,
        highest,
        lambda _, highest: saved(find_lam(norm, constant(radius), highest)),
        lambda slope, v: v / nonzero(slope(jnp.ones_like(v))),
    )
    return jnp.where(lam > 0, lam, 0)
