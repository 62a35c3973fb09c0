"""The closed form as pure JAX functions, for jit, vmap and grad, in the input's dtype."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, Unpack, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxridge.exact.pure.implicit import Objective, System, compact
from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import Array, constant, epsilon, full_precision, nonzero
from jaxridge.numerics.roots import find_lam, multiplier_bound
from jaxridge.problem import traced
from jaxridge.problem.accuracy import few_digits
from jaxridge.problem.data.names import bound_to_array
from jaxridge.problem.data.rows import Rows, traceable, valid
from jaxridge.problem.factor import factorize
from jaxridge.problem.factorization import Factorization
from jaxridge.problem.model.options import Model, ModelKeywords
from jaxridge.problem.model.penalty import prior_of
from jaxridge.support import checks
from jaxridge.support.status import Code, Status

# Leave-one-out's shortcut is taken if this share of the dtype's digits will survive it.
SHORTCUT_DIGITS = 0.6


@full_precision
def solve(
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike | None = None,
    *,
    radius: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    **options: Unpack[ModelKeywords],
) -> Solution:
    """Minimise MSE + lam·‖L(w − w₀)‖², or the MSE subject to ‖L(w − w₀)‖ ≤ radius.

    On centred data with the plain penalty this is w = (XᵀX + n·lam·I)⁻¹Xᵀy, computed by QR with no
    inverse. It is differentiable in every array that it takes.

    Args:
        X: The inputs, (rows, inputs).
        y: The targets, (rows,) or (rows, targets).
        lam: The weight of the penalty: one number, or one for each target.
        radius: In place of lam, the bound. The solution's `lam` is then its multiplier.
        sample_weight: One weight for each row.
        **options: The model options, which set the features, L and w₀.

    >>> fit = solve(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), 1.0)
    >>> round(float(fit.coef[0]), 4), round(float(fit.intercept), 4), fit.status
    (1.0, 2.0, converged)
    """
    if (lam is None) == (radius is None):
        raise ValueError("Give either lam or radius.")
    if radius is not None and not checks.traced(radius):
        checks.numbers("radius", radius, positive=True)
    rows, flat = traceable(X, y, sample_weight, lam)
    model = bound_to_array(Model.of(**options), rows.X.shape[1])
    given = jnp.asarray(radius if lam is None else lam, rows.X.dtype)
    if given.shape not in [(), rows.Y.shape[1:]]:
        raise ValueError("lam or radius must be one number, or one for each target.")
    model, eps = _hedged(model, rows), 2 * traced.input_roundoff(X, rows)
    return _solve(_gathered(rows), given, model, eps=eps, constrained=lam is None, flat=flat)


def _gathered(rows: Rows) -> Rows:
    """A QR needs all the rows, and on a mesh with explicit axes it will not gather them itself."""

    def whole(array: jax.Array) -> jax.Array:
        sharding = jax.typeof(array).sharding
        if not any(sharding.spec):
            return array
        mesh = (
            sharding.mesh if checks.traced(array) else cast(jax.NamedSharding, array.sharding).mesh
        )
        return jax.sharding.reshard(array, jax.NamedSharding(mesh, jax.P()))

    return jax.tree.map(whole, rows)


def _hedged(model: Model, rows: Rows) -> Model:
    """The dual form sets the free columns aside, and a traced penalty_factor hides which they are.

    So it is told to set aside as many as there are rows, and `_features` puts the least penalised
    in those places.
    """
    n, inputs = rows.X.shape
    if n <= model.features.count(inputs) and checks.traced(model.penalty_factor):
        return replace(model, free=tuple(range(n)))
    return model


def _features(rows: Rows, model: Model) -> tuple[Rows, Model, Array | slice]:
    """The expanded rows, their model with a prior for each target, and the columns' way back."""
    F = model.features.expand(rows.X)
    prior = prior_of(model, F.shape[1], rows.Y[0])
    model = replace(model, prior=None if prior is None else prior.T)
    if len(model.free) < len(F) or getattr(model.penalty_factor, "shape", ()) != F.shape[1:]:
        return rows._replace(X=F), model, slice(None)
    factor = jnp.asarray(model.penalty_factor)
    order = jnp.argsort(factor)
    model = replace(
        model,
        penalty_factor=factor[order],
        prior=None if prior is None else prior[order].T,
        free=tuple(range(len(model.free))),
    )
    return rows._replace(X=F[:, order]), model, jnp.argsort(order)


@functools.partial(jax.jit, static_argnames=("eps", "constrained", "flat"))
def _solve(
    rows: Rows, given: Array, model: Model, *, eps: float, constrained: bool, flat: bool
) -> Solution:
    features, model, back = _features(rows, model)

    def fit(Y: Array, given: Array, prior: Array | None) -> Solution:
        objective = Objective.of(features._replace(Y=Y), replace(model, prior=prior), eps)
        lam = _multiplier(objective, given) if constrained else given
        system = System.of(objective, lam)
        theta = system.minimiser()
        return Solution(
            *objective.rows.params(theta),
            lam=lam,
            status=Status(jnp.asarray(Code.running)),  # judged below, for all the targets
            rank=factorize(system.small, jnp.zeros_like(constant(lam))).rank,
            condition=system.factor.condition,
            digits=_digits(system, constant(theta)),
            method="qr",
        )

    Y = features.Y
    if given.ndim or (constrained and not flat):  # each target has its own lam
        each = jax.vmap(fit)(Y.T[:, :, None], jnp.broadcast_to(given, Y.shape[1:]), model.prior)
        found = replace(
            each,
            coef=each.coef[:, 0],
            intercept=each.intercept[:, 0],
            rank=jnp.asarray(each.rank)[0],
            condition=jnp.max(each.condition),
            digits=jnp.min(each.digits),
        )
    else:
        found = fit(Y, given, model.prior)
    ok = valid(features, given) & jnp.isfinite(found.coef).all()
    code = jnp.where(found.digits < few_digits(Y), Code.inaccurate, Code.converged)
    coef, intercept = (jnp.where(ok, a, jnp.nan) for a in (found.coef[:, back], found.intercept))
    return replace(
        found,
        coef=coef[0] if flat else coef,
        intercept=intercept[0] if flat else intercept,
        status=Status(jnp.where(ok, code, Code.invalid_input)),
    )


def _digits(system: System, theta: Array) -> Array:
    """A direction of length σ that was dropped would have added up to σ/(σ² + lam)·‖y‖ to Lθ."""
    objective = system.objective
    problem = objective.fixed
    lam = constant(system.lam)
    sigma = objective.lost / nonzero(problem.d)
    missed = sigma / nonzero(sigma**2 + jnp.where(problem.penalty.floor > 0, lam, 0))
    lost = (missed / nonzero(problem.d))[:, None] * problem.y_norm[None]
    factorization = Factorization(problem, lam, system.basis, system.factor)
    return factorization.digits(theta, objective.changes, lost=lost)


def _multiplier(objective: Objective, radius: Array) -> Array:
    small, _ = compact(objective.fixed)

    def search(_: Callable[[Array], Array], highest: Array) -> Array:
        def norm(lam: Array) -> Array:
            return small.radius(factorize(small, lam).minimiser())[0]

        return find_lam(norm, constant(radius), highest)

    def excess(lam: Array) -> Array:
        return objective.rows.penalty.squared(System.of(objective, lam).minimiser() / radius)[0] - 1

    highest = multiplier_bound(small.y_norm[0], constant(radius))
    lam = jax.lax.custom_root(
        excess, highest, search, lambda g, v: v / nonzero(g(jnp.ones_like(v)))
    )
    return jnp.where(lam > 0, lam, 0)


@full_precision
def cv_error(
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike,
    *,
    cv: int | Literal["loo"] = "loo",
    sample_weight: ArrayLike | None = None,
    **options: Unpack[ModelKeywords],
) -> jax.Array:
    """The cross-validation error at one lam, differentiable in every array that it takes.

    Args:
        X: The inputs, (rows, inputs).
        y: The targets, (rows,) or (rows, targets). The error is averaged over them.
        lam: The weight of the penalty.
        cv: "loo" for leave-one-out, or a number of consecutive folds.
        sample_weight: One weight for each row. With weights, "loo" refits for every row.
        **options: The model options, which set the features, L and w₀.

    >>> round(float(cv_error(jnp.zeros((2, 1)), jnp.array([0.0, 2.0]), 1.0)), 4)
    4.0
    """
    rows, _ = traceable(X, y, sample_weight, lam)
    model = bound_to_array(Model.of(**options), rows.X.shape[1])
    folds = None if cv == "loo" else checks.integer('cv, unless it is "loo",', cv, minimum=2)
    if len(rows.X) < (folds or 2):
        raise ValueError(f"cv={cv!r} needs at least {folds or 2} rows, not {len(rows.X)}.")
    if jnp.ndim(lam):
        raise ValueError("lam must be one number. For several, use jax.vmap or ridge_path.")
    model, eps = _hedged(model, rows), 2 * traced.input_roundoff(X, rows)
    return _cv_error(_gathered(rows), jnp.asarray(lam, rows.X.dtype), model, eps, folds)


@functools.partial(jax.jit, static_argnames=("eps", "folds"))
def _cv_error(rows: Rows, lam: Array, model: Model, eps: float, folds: int | None) -> jax.Array:
    features, model, _ = _features(rows, model)
    n, whole = len(features.X), Objective.of(features, model, eps)
    fold = _folds(whole.share, folds) if folds else jnp.arange(n)

    @jax.checkpoint
    def held_out(index: Array) -> Array:
        rest = Objective.of(
            features._replace(weight=jnp.where(fold == index, 0, whole.share)), model, eps
        )
        rest = rest if folds else rest.with_penalty_of(whole)
        residuals = rest.rows.A @ System.of(rest, lam).minimiser() - rest.rows.z
        return jnp.where(fold == index, whole.share, 0) @ (residuals**2).mean(axis=1)

    def by_refits() -> Array:
        return jax.lax.map(held_out, jnp.arange(folds or n, dtype=fold.dtype)).sum()

    if folds or features.weight is not None or n <= len(whole.fixed.d) + 1:
        error = by_refits()
    else:
        system, A, z = System.of(whole, lam * (n - 1) / n), whole.rows.A, whole.rows.z
        slack = 1 - ((A * system.solve(A.T).T).sum(axis=1) + float(whole.fixed.centred)) / n
        # With a leverage near 1, the shortcut would divide rounding errors by each other.
        noise = epsilon(A) * system.factor.condition
        error = jax.lax.cond(
            slack.min() > noise / epsilon(A) ** SHORTCUT_DIGITS,
            lambda: (((A @ system.minimiser() - z) / slack[:, None]) ** 2).mean(),
            by_refits,
        )
    return jnp.where(valid(features, lam), error, jnp.nan)


def _folds(weight: Array, k: int) -> jax.Array:
    """Each row's fold, as KFold cuts them. Rows of weight 0 take no place in one."""
    place, count, index = jnp.cumsum(weight > 0) - 1, (weight > 0).sum(), np.arange(1, k + 1)
    return jnp.searchsorted(index * (count // k) + jnp.minimum(index, count % k), place, "right")
