"""A closed-form solution, with an account of how far it can be trusted."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from jaxridge.numerics.arrays import STATIC, Array, PerTarget, Scalar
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


def at_each_lam(
    solve: Callable[[float, np.ndarray], Solution], lam: PerTarget, n_targets: int
) -> Solution:
    """One solution from those of each distinct lam, which `solve` finds for the targets given."""
    lams = np.broadcast_to(lam, n_targets)
    groups = [np.flatnonzero(lams == value) for value in np.unique(lams)]
    fits = [solve(float(lams[group[0]]), group) for group in groups]
    if len(fits) == 1:
        return replace(fits[0], lam=lam)
    back = np.argsort(np.concatenate(groups))

    def gather(parts: list[Params]) -> Params:
        return Params(*(np.concatenate(field)[back] for field in zip(*parts)))

    lows = [fit.low or Params(0 * fit.coef, 0 * fit.intercept) for fit in fits]
    return replace(
        min(fits, key=lambda fit: fit.digits),
        **gather([Params(fit.coef, fit.intercept) for fit in fits])._asdict(),
        lam=lam,
        low=gather(lows) if any(fit.low for fit in fits) else None,
    )
