"""A singular value decomposition that keeps the small values of columns on different scales."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dgejsv

from jaxridge.numerics.arrays import (
    EPSILON,
    nonzero,
    norms,
    pivoted_qr,
    rank_tolerance,
    smallest_singular_value,
    solve_upper,
)
from jaxridge.numerics.parallel import SMALL

FEW_COLUMNS = 48  # below it, squaring saves no time worth its digits
MAX_SKEW = 1e-10  # a quick decomposition is kept if its directions are this near to orthonormal
MAX_CONDITION = 1e6  # and if its rank is beyond doubt
MAX_SPREAD = 1e3  # of the columns' lengths, up to which the usual method loses little


class Svd(NamedTuple):
    U: np.ndarray
    sigma: np.ndarray
    V: np.ndarray
    condition: float  # of the columns scaled by the lengths that were given
    skew: float  # how far U is from orthonormal
    lost: float = 0.0  # a bound on the singular values that were left out


def svd(B: np.ndarray, lengths: np.ndarray) -> Svd:
    """Without the null directions, and by the quickest method that keeps the small σ."""
    k, p = B.shape
    if 0 < p <= k and lengths.all():
        for method in [_by_eigh] * (p >= FEW_COLUMNS) + [_by_bidiagonal]:
            if found := _checked(B, lengths, method(B, np.argsort(-lengths))):
                return found
    rank = 0
    if B.size:  # the rank is judged on unit columns, so that it does not depend on their units
        Q, R, order = pivoted_qr(B / nonzero(lengths))
        rank = int((abs(np.diag(R)) > rank_tolerance(R)).sum())
    if rank == 0:
        return Svd(np.zeros((k, 0)), np.zeros(0), np.zeros((p, 0)), 1.0, 0.0)
    condition = float(1 / smallest_singular_value(R[:rank, :rank]))
    lost = _dropped(R, rank, lengths[order], condition)
    R = np.where(abs(R) > rank_tolerance(R) / 8, R, 0) if rank < p else R
    rows = R[:rank, np.argsort(order)] * lengths
    spread = lengths.max() / lengths[lengths > 0].min()
    if spread < MAX_SPREAD:
        V, sigma, Ut = np.linalg.svd(rows.T, full_matrices=False)
        return Svd(Q[:, :rank] @ Ut.T, sigma, V, condition, EPSILON * sigma[0] / sigma[-1], lost)
    # Jacobi's method keeps the small singular values of columns on very different scales.
    sigma, V, U, work, _, info = dgejsv(rows.T, joba=2, jobr=0, jobp=1)
    if info or not sigma.all():
        raise ValueError("The columns' scales are too far apart for a path. Use standardize=True.")
    sigma = sigma * work[0] / work[1]
    # It leaves each entry of V an absolute error, which a far longer column would magnify in B·V.
    for _ in range(3):
        stray = U.T @ (rows @ V) / sigma[:, None]
        V -= V @ np.where((abs(stray) < rank_tolerance(R)) & (sigma[:, None] > sigma), stray, 0)
    return Svd(Q[:, :rank] @ U, sigma, V, condition, 0.0, lost)


def _checked(B: np.ndarray, lengths: np.ndarray, V: np.ndarray) -> Svd | None:
    """For an orthogonal V, B·V has orthogonal columns only if they are the singular vectors."""
    U = B @ V
    if not (sigma := norms(U)).all():
        return None
    U /= sigma
    top, p = lengths.max(), len(V)
    condition = (np.sqrt(np.einsum("i,ij,ij->j", (lengths / top) ** 2, V, V)) * top / sigma).max()
    skew = (
        EPSILON * min(float(sigma.max()) / float(sigma.min()), 1 / EPSILON) ** 2
    )  # at worst, even by way of BᵀB
    if p < FEW_COLUMNS or skew > MAX_SKEW / 100:
        overlap = U.T @ U
        overlap.flat[:: p + 1] -= 1
        skew = max(overlap.max(), -overlap.min())
    good = skew < (MAX_SKEW if p >= FEW_COLUMNS else rank_tolerance(B))
    return Svd(U, sigma, V, condition, skew) if good and condition < MAX_CONDITION else None


def _dropped(R: np.ndarray, rank: int, lengths: np.ndarray, condition: float) -> float:
    """A bound on the singular values that a pivoted QR of unit columns has left out."""
    null = np.vstack([-solve_upper(R[:rank, :rank], R[:rank, rank:]), np.eye(R.shape[1] - rank)])
    null[:rank] *= abs(null[:rank]) > rank_tolerance(R) * condition
    null = null[:, lengths[rank:] > 0] / nonzero(lengths)[:, None]
    if null.size == 0:
        return 0.0
    least = max(np.linalg.svd(null, compute_uv=False)[-1], 1 / lengths.max())
    return float(rank_tolerance(R) / least)


def _by_eigh(B: np.ndarray, order: np.ndarray) -> np.ndarray:
    """V, with the longest columns eliminated first, which suits the short ones."""
    gram = (B.T @ B)[np.ix_(order, order)]
    if gram.size <= 4 * SMALL:
        V = np.linalg.eigh(gram)[1]
    else:  # SciPy's threads compete with NumPy's for a moment, but it works in place
        V = scipy.linalg.eigh(gram.T, overwrite_a=True, check_finite=False, driver="evd")[1]
    return V[np.argsort(order), ::-1]


def _by_bidiagonal(B: np.ndarray, order: np.ndarray) -> np.ndarray:
    return np.linalg.svd(B[:, order], full_matrices=False)[2].T[np.argsort(order)]
