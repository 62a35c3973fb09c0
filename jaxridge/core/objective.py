"""The one objective:  J(w, b) = Σ sᵢ (xᵢ·w + b − yᵢ)² / Σ sᵢ  +  lam · ‖w‖²."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxridge.core.arrays import Array, full_precision, namespace, nonzero
from jaxridge.core.data import traceable
from jaxridge.core.features import expand
from jaxridge.core.model import Model
from jaxridge.core.summary import centre


class Params(NamedTuple):
    """`coef` is (features,) for a 1-D y and (targets, features) otherwise."""

    coef: Array
    intercept: Array


def objective(residuals: Array, penalised: Array, lam: Array) -> Array:
    """J for each target, from residuals scaled by √(sᵢ/Σs) and coefficients as penalised."""
    return (residuals**2).sum(axis=0) + lam * (penalised**2).sum(axis=0)


def penalty_scale(deviation: Array, model: Model) -> Array:
    """d such that the penalty is lam·‖d∘w‖², from the columns' standard deviations."""
    xp = namespace(deviation)
    d = nonzero(deviation) if model.standardize else xp.ones_like(deviation)
    if model.penalty_factor is None:
        return d
    factor = xp.asarray(model.penalty_factor, d.dtype)
    if factor.shape != d.shape:
        raise ValueError(
            f"penalty_factor needs one value for each of the {len(d)} features "
            f"(counted after polynomial expansion), not {factor.size}."
        )
    return d * xp.where(factor == 0, 0, xp.sqrt(nonzero(factor)))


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
    F = expand(X, options)
    wanted = F.shape[1:] if flat else (Y.shape[1], F.shape[1])
    if jnp.shape(coef) != wanted:
        raise ValueError(f"coef must have shape {wanted}, not {jnp.shape(coef)}.")
    w = jnp.atleast_2d(jnp.asarray(coef)).T
    b = jnp.reshape(jnp.asarray(intercept), (1, -1)) * float(options.fit_intercept)
    share = jnp.ones(len(F), F.dtype) if weight is None else weight
    residuals = jnp.sqrt(share / share.sum())[:, None] * (F @ w + b - Y)
    deviation = centre(F, Y, weight).deviation if options.standardize else jnp.ones_like(F[0])
    penalised = penalty_scale(deviation, options)[:, None] * w
    if options.penalize_intercept:
        penalised = jnp.vstack([penalised, jnp.broadcast_to(b, (1, Y.shape[1]))])
    return objective(residuals, penalised, jnp.asarray(lam, residuals.dtype)).sum()
