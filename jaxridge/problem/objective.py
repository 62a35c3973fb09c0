"""The one objective:  J(w, b) = Σ sᵢ (xᵢ·w + b − yᵢ)² / Σ sᵢ  +  lam · ‖L(w − w₀)‖²."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, Protocol, Unpack, runtime_checkable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxridge.numerics.arrays import Array, Scalar, full_precision, on_device
from jaxridge.problem.data.names import array_layout, resolve_for_array
from jaxridge.problem.data.rows import Rows, traceable
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model, ModelKeywords
from jaxridge.problem.model.penalty import Penalty, deviations, penalty_of, prior_of
from jaxridge.support import labels


class Params(NamedTuple):
    """`coef` is (features,) for a 1-D y and (targets, features) otherwise.

    >>> import jaxridge
    >>> import numpy as np
    >>> jaxridge.Params(coef=np.array([1.0]), intercept=np.array(2.0)).coef.tolist()
    [1.0]
    """

    coef: Array
    intercept: Array


@runtime_checkable
class HasParams(Protocol):
    @property
    def coef(self) -> ArrayLike: ...
    @property
    def intercept(self) -> ArrayLike: ...


def objective(
    residuals: Array, L: Penalty, theta: Array, lam: Scalar, share: Array | None = None
) -> Array:
    """J for each target, where θ = w − w₀. Without `share`, the residuals hold √(sᵢ/Σs) already."""
    squares = residuals**2 if share is None else share[:, None] * residuals**2
    return squares.sum(axis=0) + lam * L.squared(theta)


@full_precision
def loss(
    params: HasParams | tuple[ArrayLike, ArrayLike] | Mapping[str, ArrayLike],
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    **options: Unpack[ModelKeywords],
) -> jax.Array:
    """MSE + lam·‖L(w − w₀)‖² on the rows, summed over targets. Works under jit, vmap and grad.

    Args:
        params: A `Params`, a (coef, intercept) pair, a dict with those keys, or a fitted result.
        X: The inputs, (rows, inputs).
        y: The targets, (rows,) or (rows, targets).
        lam: The weight of the penalty.
        sample_weight: One weight for each row.
        **options: The model options, which set the features, L and w₀.

    >>> float(loss(Params(jnp.array([1.0]), 0.0), jnp.array([[1.0], [2.0]]), jnp.ones(2), 0.25))
    0.75
    """
    rows, flat = traceable(X, y, sample_weight, lam)
    getattr(params, "_columns", labels.Columns()).check(labels.Columns.of(X, y))
    model = resolve_for_array(Model.of(**options), rows.X.shape[1], rows.Y.shape[1])
    lam = labels.by_target("lam", lam, array_layout(0, rows.Y.shape[1]).targets)
    if isinstance(params, Mapping):
        params = (params["coef"], params["intercept"])
    coef, intercept = (params.coef, params.intercept) if isinstance(params, HasParams) else params
    coef = jnp.asarray(coef)
    features = model.features.count(rows.X.shape[1])
    wanted = (features,) if flat else (rows.Y.shape[1], features)
    if coef.shape != wanted:
        raise ValueError(f"coef must have shape {wanted}, not {coef.shape}.")
    return _loss(Params(coef, jnp.asarray(intercept)), rows, jnp.asarray(lam), model)


@jax.jit  # which also lets sharded rows stay where they are
def _loss(params: Params, rows: Rows, lam: Array, model: Model) -> jax.Array:
    F = model.features.expand(rows.X)
    w = jnp.atleast_2d(params.coef).T
    b = params.intercept.reshape(1, -1) * float(model.fit_intercept)
    share = jnp.ones(len(F), F.dtype) if rows.weight is None else rows.weight
    share /= share.sum()
    residuals = F @ w + b - rows.Y
    L = penalty_of(model, deviations(F, share) if model.standardize else jnp.ones(len(w), F.dtype))
    prior = prior_of(model, len(w), residuals.sum(axis=0))
    theta = w if prior is None else w - prior
    if model.penalize_intercept:
        L = L.with_intercept(True)
        theta = jnp.vstack([theta, jnp.broadcast_to(b, w[:1].shape)])
    return jnp.sum(objective(residuals, L, theta, jnp.asarray(lam, residuals.dtype), share))


@full_precision
def predictions(
    fit: HasParams, X: ArrayLike, features: Features, columns: labels.Columns, *, flat: bool
) -> jax.Array:
    """Of a pure result. `flat` says that y was 1-D. Any axes that vmap gave the fit come first."""
    columns.check(labels.Columns.of(X))
    X = on_device(X)
    coef = jnp.asarray(fit.coef)
    if X.ndim != 2 or features.count(X.shape[1]) != coef.shape[-1]:
        raise ValueError(
            f"X must be (rows, inputs), with the inputs that were fitted. Its shape is {X.shape}, "
            f"and the fit has {coef.shape[-1]} features."
        )
    return _predictions(Params(coef, jnp.asarray(fit.intercept)), X, features, flat)


@partial(jax.jit, static_argnums=(2, 3))
def _predictions(params: Params, X: Array, features: Features, flat: bool) -> jax.Array:
    F = features.expand(X.astype(jnp.result_type(X, params.coef)))
    fitted = jnp.matmul(params.coef, F.T) + params.intercept[..., None]
    return fitted if flat else fitted.swapaxes(-1, -2)
