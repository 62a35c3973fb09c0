"""The cross-validation error at one lam, as a pure JAX function."""

from functools import partial
from typing import Literal, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxridge.exact.pure.arguments import Arguments, checked_numbers
from jaxridge.exact.pure.implicit import Inverse
from jaxridge.exact.pure.objective import Objective
from jaxridge.numerics.arrays import Array, constant, epsilon, full_precision
from jaxridge.numerics.compiled import compiled
from jaxridge.numerics.control import nan_unless, saved, unless
from jaxridge.numerics.mesh import partitioned
from jaxridge.problem.data.rows import valid
from jaxridge.problem.factors.qr import QR
from jaxridge.problem.model.options import ModelKeywords
from jaxridge.problem.traced import shares
from jaxridge.support import checks

# Leave-one-out's shortcut is taken if this share of the dtype's digits will survive it.
SHORTCUT_DIGITS = 0.6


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
    source = Arguments.of(X, y, sample_weight, options)
    rows = source.rows
    lam = checked_numbers("lam", lam, rows.X.dtype)
    folds = None if cv == "loo" else checks.integer('cv, unless it is "loo",', cv, minimum=2)
    if len(rows.X) < (folds or 2):
        raise ValueError(f"cv={cv!r} needs at least {folds or 2} rows, not {len(rows.X)}.")
    if lam.ndim:
        raise ValueError("lam must be one number. For several, use exact.path or jax.vmap.")
    return partitioned(partial(_cv_error, folds=folds), source, lam)


@compiled
def _cv_error(source: Arguments, lam: Array, *, folds: int | None) -> jax.Array:
    rows = source.rows
    whole = source.objective(residuals=True)
    share = shares(rows)
    n = len(share)
    fold = _folds(share, folds) if folds else jnp.arange(n)

    @jax.checkpoint
    def held_out(index: Array) -> Array:
        rest = source.weighted(jnp.where(fold == index, 0, share)).objective()
        rest = rest if folds else rest.with_penalty_of(whole)
        theta = _solved(rest, lam)[0]
        residuals = rest.problem.A @ theta - rest.problem.z
        return jnp.where(fold == index, share, 0) @ (residuals**2).mean(axis=1)

    def by_refits() -> Array:
        return jax.lax.map(held_out, jnp.arange(folds or n, dtype=fold.dtype)).sum()

    if folds or rows.weight is not None or n <= len(whole.problem.d) + 1:
        error = by_refits()
    else:
        error = unless(*_by_leverages(whole, lam * (n - 1) / n), by_refits)
    return jnp.asarray(nan_unless(valid(rows, lam), error))


def _solved(J: Objective, lam: Array) -> tuple[Array, Inverse, Array]:
    factor = QR.of(J.reduced(lam), constant(lam))
    inverse = Inverse.of(J, factor, lam)
    return inverse.minimiser(saved(factor.minimiser)), inverse, factor.condition


def _by_leverages(J: Objective, lam: Array) -> tuple[Array, Array]:
    """Whether the formula of leave-one-out can be trusted, and the error that it gives."""
    A = J.problem.A
    theta, inverse, condition = _solved(J, lam)
    slack = 1 - ((A * inverse.solve(A.T).T).sum(axis=1) + float(J.problem.centred)) / len(A)
    # With a leverage near 1, the formula would divide rounding errors by each other.
    trusted = slack.min() > epsilon(A) ** (1 - SHORTCUT_DIGITS) * condition
    residuals = (A @ theta - J.problem.z) / jnp.where(trusted, slack, 1)[:, None]
    return trusted, (residuals**2).mean()


def _folds(weight: Array, k: int) -> jax.Array:
    """Each row's fold, as KFold cuts them. Rows of weight 0 take no place in one."""
    place = jnp.cumsum(weight > 0) - 1
    count = (weight > 0).sum()
    index = np.arange(1, k + 1)
    return jnp.searchsorted(index * (count // k) + jnp.minimum(index, count % k), place, "right")
