"""The closed form as pure JAX functions, for jit, vmap and grad, in the input's dtype."""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.data.rows import Rows, traceable, valid
from jaxridge.data.summary import centre
from jaxridge.exact.implicit import System, compact
from jaxridge.exact.solution import Solution, few_digits, predicted_digits
from jaxridge.model.options import Model
from jaxridge.numerics.arrays import Array, constant, epsilon, full_precision, nonzero
from jaxridge.numerics.roots import find_lam, multiplier_bound
from jaxridge.problem.factor import factorize
from jaxridge.problem.quadratic import Problem, pose
from jaxridge.support import checks
from jaxridge.support.status import Code, Status


@full_precision
def solve(
    X: Array,
    y: Array,
    lam: Array = None,
    *,
    radius: Array = None,
    sample_weight: Array = None,
    **model: Any,
) -> Solution:
    """Minimise MSE + lam·‖w‖², or MSE regression to ‖w‖ ≤ radius.

    On centred data this is w = (XᵀX + n·lam·I)⁻¹Xᵀy, computed by QR with no inverse.

    >>> fit = solve(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), 1.0)
    >>> round(float(fit.coef[0]), 4), round(float(fit.intercept), 4), fit.status
    (1.0, 2.0, converged)
    """
    if (lam is None) == (radius is None):
        raise ValueError("Give either lam or radius.")
    if radius is not None and not checks.traced(radius):
        checks.numbers("radius", radius, positive=True)
    rows, flat = traceable(X, y, sample_weight, lam)
    given = jnp.asarray(radius if lam is None else lam, rows.X.dtype)
    if given.shape not in [(), rows.Y.shape[1:]]:
        raise ValueError("lam or radius must be one number, or one for each target.")
    return _solve(rows, given, Model.of(**model), lam is None, flat)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _solve(rows: Rows, given: Array, model: Model, constrained: bool, flat: bool) -> Solution:
    F = model.features.expand(rows.X)

    def fit(Y: Array, given: Array) -> Solution:
        problem = pose(centre(F, Y, rows.weight), model)
        lam = _multiplier(problem, given) if constrained else given
        system = System.of(problem, lam)
        coef, intercept = problem.params(system.minimiser())
        digits = predicted_digits(constant(problem), system.small, system.basis, system.factor)
        rank = factorize(system.small, jnp.zeros_like(constant(lam))).rank
        return Solution(coef, intercept, lam, None, rank, system.factor.condition, digits, "qr")

    if given.ndim or (constrained and not flat):  # each target has its own lam
        each = jax.vmap(fit)(rows.Y.T[:, :, None], jnp.broadcast_to(given, rows.Y.shape[1:]))
        found = Solution(
            each.coef[:, 0], each.intercept[:, 0], each.lam, None,
            each.rank[0], each.condition.max(), each.digits.min(), "qr",
        )  # fmt: skip
    else:
        found = fit(rows.Y, given)
    ok = valid(rows, given) & jnp.isfinite(found.coef).all()
    code = jnp.where(found.digits < few_digits(F), Code.inaccurate, Code.converged)
    coef, intercept = (jnp.where(ok, a, jnp.nan) for a in (found.coef, found.intercept))
    return replace(
        found,
        coef=coef[0] if flat else coef,
        intercept=intercept[0] if flat else intercept,
        status=Status(jnp.where(ok, code, Code.invalid_input)),
    )


def _multiplier(problem: Problem, radius: Array) -> Array:
    small, _ = compact(constant(problem))

    def search(_: Any, highest: Array) -> Array:
        def norm(lam: Array) -> Array:
            return small.radius(factorize(small, lam).minimiser())[0]

        return find_lam(norm, constant(radius), highest)

    def excess(lam: Array) -> Array:
        return problem.radius(System.of(problem, lam).minimiser())[0] - radius

    highest = multiplier_bound(small.y_norm[0], constant(radius))
    lam = jax.lax.custom_root(
        excess, highest, search, lambda g, v: v / nonzero(g(jnp.ones_like(v)))
    )
    return jnp.where(lam > 0, lam, 0)


@full_precision
def cv_error(
    X: Array,
    y: Array,
    lam: Array,
    *,
    cv: int | str = "loo",
    sample_weight: Array = None,
    **model: Any,
) -> Array:
    """The cross-validation error at one lam, differentiable in lam, X, y and `penalty_factor`.

    `cv` is "loo" or a number of consecutive folds. The error is averaged over the targets.

    >>> round(float(cv_error(jnp.zeros((2, 1)), jnp.array([0.0, 2.0]), 1.0)), 4)
    4.0
    """
    rows, _ = traceable(X, y, sample_weight, lam)
    folds = None if cv == "loo" else checks.integer('cv, unless it is "loo",', cv, minimum=2)
    if len(rows.X) < (folds or 2):
        raise ValueError(f"cv={cv!r} needs at least {folds or 2} rows, not {len(rows.X)}.")
    if jnp.ndim(lam):
        raise ValueError("lam must be one number. For several, use jax.vmap or ridge_path.")
    return _cv_error(rows, jnp.asarray(lam, rows.X.dtype), Model.of(**model), folds)


@functools.partial(jax.jit, static_argnums=3)
def _cv_error(rows: Rows, lam: Array, model: Model, folds: int | None) -> Array:
    F, Y, n = model.features.expand(rows.X), rows.Y, len(rows.X)
    weight = jnp.ones(n, F.dtype) if rows.weight is None else rows.weight
    whole = pose(centre(F, Y, weight), model)
    # Rows of weight 0 take no place in a fold.
    k, place, count = folds or n, jnp.cumsum(weight > 0) - 1, (weight > 0).sum()
    index = np.arange(1, k + 1)
    fold = jnp.searchsorted(index * (count // k) + jnp.minimum(index, count % k), place, "right")

    @jax.checkpoint
    def held_out(index: Array) -> Array:
        problem = pose(centre(F, Y, jnp.where(fold == index, 0, weight)), model)
        problem = problem if folds else replace(problem, penalty=whole.penalty)
        A, z = problem.rows(F, Y)
        errors = ((A @ System.of(problem, lam).minimiser() - z) ** 2).mean(axis=1)
        return jnp.where(fold == index, weight, 0) @ errors

    def by_refits() -> Array:
        return jax.lax.map(held_out, jnp.arange(k, dtype=fold.dtype)).sum() / weight.sum()

    if folds or rows.weight is not None or n <= len(whole.d) + 1:
        error = by_refits()
    else:
        system, (A, z) = System.of(whole, lam * (n - 1) / n), whole.rows(F, Y)
        slack = 1 - ((A * system.solve(A.T).T).sum(axis=1) + float(whole.centred)) / n
        # With a leverage near 1, the shortcut would divide rounding errors by each other.
        noise = epsilon(F) * system.factor.condition
        error = jax.lax.cond(
            slack.min() > noise / epsilon(F) ** 0.6,
            lambda: (((A @ system.minimiser() - z) / slack[:, None]) ** 2).mean(),
            by_refits,
        )
    return jnp.where(valid(rows, lam), error, jnp.nan)
