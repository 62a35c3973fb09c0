"""The fast route: a Cholesky factor of MᵀM in place of a QR of M, when the conditioning allows."""

import numpy as np

from jaxridge.numerics.arrays import Array, nonzero, smallest_singular_value

MAX_CONDITION = 1e5  # of MᵀM, so that about 11 digits survive
MIN_WORK = 2e6  # rows × columns², below which QR costs nothing worth saving


def worthwhile(rows: int, columns: int) -> bool:
    return rows * columns**2 >= MIN_WORK


def cholesky(gram: Array, penalty: Array = 0.0) -> Array | None:
    """Upper triangular R with RᵀR = gram, or None if gram + diag(penalty) is ill-conditioned."""
    diagonal = np.diag(gram)
    if not np.isfinite(gram).all() or (diagonal < 0).any():
        return None
    scale = np.sqrt(diagonal)
    unit = gram / nonzero(scale) / nonzero(scale)[:, None]
    np.fill_diagonal(unit, 1)  # a zero column stands apart from the rest
    R = _factor(unit)
    if _well_conditioned(R):
        return R * scale
    if not np.any(penalty):
        return None
    kept = np.sqrt(diagonal / nonzero(diagonal + penalty))
    penalised = unit * kept * kept[:, None]
    np.fill_diagonal(penalised, 1)
    if not _well_conditioned(_factor(penalised)):
        return None
    # The data alone may be singular. A shift the size of its rounding errors makes it definite.
    np.fill_diagonal(unit, 1 + 8 * np.finfo(float).eps * len(unit) ** 0.5)
    R = _factor(unit)
    return None if R is None else R * scale


def _factor(matrix: Array) -> Array | None:
    try:
        return np.linalg.cholesky(matrix, upper=True)
    except np.linalg.LinAlgError:
        return None


def _well_conditioned(R: Array | None) -> bool:
    return R is not None and smallest_singular_value(R) ** 2 * MAX_CONDITION >= 1
