"""The penalty seam: the L of lam·‖L(w − w₀)‖², and the directions that it leaves free."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

import jax

from jaxridge.model.options import Model
from jaxridge.numerics.arrays import STATIC, Array, namespace, nonzero


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Diagonal:
    """L = diag(lengths)."""

    lengths: Array  # of L's columns
    free: tuple[int, ...] = field(default=(), metadata=STATIC)  # where they are 0

    @staticmethod
    def standard(n_free: int, n_penalised: int, like: Array) -> Diagonal:
        """The identity, after some free columns."""
        lengths = namespace(like).arange(n_free + n_penalised) >= n_free
        return Diagonal(lengths.astype(like.dtype), tuple(range(n_free)))

    def __matmul__(self, theta: Array) -> Array:
        return self.lengths[:, None] * theta

    def adjoint(self, v: Array) -> Array:
        """Lᵀv."""
        return self @ v

    def dense(self) -> Array:
        return namespace(self.lengths).diag(self.lengths)

    def with_intercept(self, penalised: bool) -> Diagonal:
        """The same penalty, with one more unknown at the end."""
        xp, d = namespace(self.lengths), self.lengths
        free = self.free if penalised else (*self.free, len(d))
        return Diagonal(xp.append(d, xp.asarray(penalised, d.dtype)), free)


Penalty: TypeAlias = Diagonal


def penalty_of(model: Model, deviation: Array) -> Penalty:
    """What the options ask for, given the features' standard deviations."""
    xp = namespace(deviation)
    d = nonzero(deviation) if model.standardize else xp.ones_like(deviation)
    if model.penalty_factor is None:
        return Diagonal(d)
    factor = xp.asarray(model.penalty_factor, d.dtype)
    if factor.shape != d.shape:
        raise ValueError(
            f"penalty_factor needs one value for each of the {len(d)} features "
            f"(counted after polynomial expansion), not {factor.size}."
        )
    return Diagonal(d * xp.where(factor == 0, 0, xp.sqrt(nonzero(factor))), model.free)
