"""A Cholesky factor of MᵀM, which is quicker than a QR of M but squares its condition number."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpstrf

from jaxridge.numerics.arrays import nonzero, smallest_singular_value
from jaxridge.numerics.parallel import serial_if_brief

MAX_CONDITION = 1e5  # of MᵀM, so that about 11 digits survive
TRUSTED = 3e-3  # of a column's length: a Gram product gives such a pivot 11 digits
FEW_COLUMNS = 64  # up to which a factorisation takes less time than the calls around it
SMALLEST = 1e-140  # below it, a square underflows
MIN_WORK = 2e6  # rows × columns², below which QR costs nothing worth saving


def worthwhile(rows: int, columns: int) -> bool:
    return rows * columns**2 >= MIN_WORK


def cholesky(gram: np.ndarray) -> np.ndarray | None:
    """Upper triangular R with RᵀR = gram, or None if it is ill-conditioned. It takes its place."""
    diagonal = np.diag(gram)
    if not np.isfinite(gram).all() or (diagonal < 0).any():
        return None
    scale = np.sqrt(diagonal)
    gram /= nonzero(scale)
    gram /= nonzero(scale)[:, None]
    np.fill_diagonal(gram, 1)  # a zero column stands apart from the rest
    with serial_if_brief(gram):
        R, failed = dpotrf(gram.T, overwrite_a=True)
    if failed or smallest_singular_value(R) ** 2 * MAX_CONDITION < 1:
        return None
    R *= scale
    return R


def pivoted_cholesky(
    gram: np.ndarray, least: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """R, the columns whose pivots exceed their `least`, and the rest. R[:, those] is triangular."""
    scale = nonzero(least)
    scaled = gram / scale
    scaled /= scale[:, None]
    rank = 0
    order = np.arange(len(gram))
    factor = scaled
    if np.diag(scaled).max(initial=0) > 1:  # LAPACK takes a first pivot of any size
        with serial_if_brief(gram):
            factor, order, rank, _ = dpstrf(scaled.T, tol=1.0, lower=1, overwrite_a=1)
        order = order - 1
    for i in range(1, rank):  # in place, since this matrix can be the largest that a fit holds
        factor[:i, i] = 0
    R = factor.T[:rank].take(np.argsort(order), axis=1)
    R *= scale
    return R, order[:rank], np.sort(order[rank:])
