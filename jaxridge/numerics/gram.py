"""The fast route: a Cholesky factor of MᵀM in place of a QR of M, when the conditioning allows."""

import numpy as np
from scipy.linalg.lapack import dpotrf

from jaxridge.numerics.arrays import nonzero, smallest_singular_value
from jaxridge.numerics.parallel import serial_if_brief

MAX_CONDITION = 1e5  # of MᵀM, so that about 11 digits survive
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
