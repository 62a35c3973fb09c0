"""The one objective:  J(w, b) = Σ sᵢ (xᵢ·w + b − yᵢ)² / Σ sᵢ  +  lam · ‖w‖²."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxridge.data.rows import traceable
from jaxridge.data.summary import centre
from jaxridge.model.options import Model
from jaxridge.model.penalty import penalty_of
from jaxridge.numerics.arrays import Array, full_precision


class Params(NamedTuple):
    """`coef` is (features,) for a 1-D y and (targets, features) otherwise."""

    coef: Array
    intercept: Array


def objective(residuals: Array, penalised: Array, lam: Array) -> Array:
    """J for each target, from residuals scaled by √(sᵢ/Σs) and coefficients as penalised."""
    return (residuals**2).sum(axis=0) + lam * (penalised**2).sum(axis=0)


@full_precision
def loss(
    params: Any, X: Array, y: Array, lam: Array, *, sample_weight: Array = None, **model: Any
) -> Array:
    """MSE + lam·‖w‖² on the rows, summed over targets. Works under jit, vmap and grad.

    `params` is a `Params`, a (coef, intercept) pair, a dict with those keys, or a fitted result.

    >>> float(loss(Params(jnp.array([1.0]), 0.0), jnp.array([[1.0], [2.0]]), jnp.ones(2), 0.25))
    0.75
    """
    options, (X, Y, weight), flat = Model.of(**model), *traceable(X, y, sample_weight, lam)
    if isinstance(params, Mapping):
        params = Params(**params)
    coef, intercept = (params.coef, params.intercept) if hasattr(params, "coef") else params
    F = options.features.expand(X)
    wanted = F.shape[1:] if flat else (Y.shape[1], F.shape[1])
    if jnp.shape(coef) != wanted:
        raise ValueError(f"coef must have shape {wanted}, not {jnp.shape(coef)}.")
    w = jnp.atleast_2d(jnp.asarray(coef)).T
    b = jnp.reshape(jnp.asarray(intercept), (1, -1)) * float(options.fit_intercept)
    share = jnp.ones(len(F), F.dtype) if weight is None else weight
    residuals = jnp.sqrt(share / share.sum())[:, None] * (F @ w + b - Y)
    deviation = centre(F, Y, weight).deviation if options.standardize else jnp.ones_like(F[0])
    penalised = penalty_of(options, deviation) @ w
    if options.penalize_intercept:
        penalised = jnp.vstack([penalised, jnp.broadcast_to(b, (1, Y.shape[1]))])
    return objective(residuals, penalised, jnp.asarray(lam, residuals.dtype)).sum()
