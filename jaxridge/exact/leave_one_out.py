"""The formula for leave-one-out at every lam (Allen, 1974), on NumPy or on JAX.

Without row i the loss is a mean over the other rows, so the same lam acts on the full sum as
λᵢ = lam·(1 − qᵢ), where qᵢ is the row's share of the weight. Its held-out residual is then

    (rᵢ + λᵢ·Σⱼ Uᵢⱼ (Uᵀz)ⱼ / (σⱼ² + λᵢ))  /  (oᵢ + λᵢ·qᵢ·Σⱼ Uᵢⱼ² / (σⱼ² + λᵢ)),

with r the least-squares residual and o = 1 − the least-squares leverage, intercept included.
The usual form, residual / (1 − leverage), subtracts nearly equal numbers when lam is tiny.
"""

from __future__ import annotations

from typing import NamedTuple

from jaxridge.numerics.arrays import Array, namespace, nonzero


class Leverage(NamedTuple):
    """What the formula needs of some rows."""

    squares: Array  # σ², of the penalised directions
    uz: Array
    share: Array  # q
    U: Array  # each row's values in those directions, not scaled by its share
    one_minus_h: Array  # o
    residual: Array  # r

    def take(self, index: Array | slice) -> Leverage:
        return Leverage(self.squares, self.uz, *(part[index] for part in self[2:]))


def fraction(rows: Leverage, lams: Array, terms: int = 1) -> tuple[Array, Array]:
    """The numerator, (rows, lams, targets), and the denominator, (rows, lams), each over 1 − qᵢ.

    Where least squares fits a row exactly they are over lam as well, which gives the limit at 0.
    To keep the work in matrix products, 1/(σ² + λᵢ) is expanded in a geometric series about the
    middle share. One of its `terms` is exact if the shares are equal.
    """
    squares, uz, q, U, one_minus_h, residual = rows
    middle = (q.min() + q.max()) / 2
    inverse = 1 / (squares[:, None] + lams[None] * (1 - middle))
    U_squared = U * U

    def products(weights: Array) -> tuple[Array, Array]:
        spread = (weights[:, :, None] * uz[:, None]).reshape(len(uz), len(lams) * uz.shape[1])
        return (U @ spread).reshape(len(U), len(lams), uz.shape[1]), U_squared @ weights

    top, bottom = products(inverse)
    for power in range(1, terms):
        more_top, more_bottom = products(inverse * (lams[None] * inverse) ** power)
        step = ((q - middle) ** power)[:, None]
        top += step[:, :, None] * more_top
        bottom += step * more_bottom
    lam = namespace(U).where(one_minus_h[:, None] == 0, 1, lams[None])
    others = nonzero(1 - q)[:, None]
    top *= lam[:, :, None]
    top += (residual / others)[:, None]
    bottom *= lam * q[:, None]
    bottom += one_minus_h[:, None] / others
    return top, bottom
