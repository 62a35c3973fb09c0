"""A closed-form solution, with an account of how far it can be trusted."""

from dataclasses import dataclass, field

import jax

from jaxridge.numerics.arrays import (
    STATIC,
    Array,
    Scalar,
)
from jaxridge.problem.objective import Params
from jaxridge.support.status import Status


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
