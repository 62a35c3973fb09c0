"""A singular value decomposition that keeps the small values of columns on different scales."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dgejsv

from jaxridge.numerics.arrays import EPSILON, Array, hosted, namespace, nonzero, norms, on_host
from jaxridge.numerics.triangular import pivoted_qr, smallest_singular_value
from jaxridge.problem import rank

FEW_COLUMNS = 48  # below it, squaring saves no time worth its digits
IN_PLACE = 512  # columns, beyond which a copy of the Gram matrix is worth sparing
MAX_OVERLAP = 1e-10  # a quick decomposition is kept if its directions are this near to orthonormal
MAX_CONDITION = 1e6  # and if its rank is clear
MAX_SPREAD = 1e3  # of the columns' lengths, up to which the usual method loses little


class Svd(NamedTuple):
    U: Array
    sigma: np.ndarray
    V: Array
    condition: float  # of the columns scaled by the lengths that were given
    orthogonality: float  # how far U is from orthonormal


def svd(B: Array, lengths: np.ndarray) -> Svd:
    """Of independent columns, or zeros, by the quickest method that keeps the small σ.

    The columns' rounding errors go with their `lengths`, which may be more than they have left.
    """
    k, p = B.shape
    if 0 < p <= k and lengths.all():
        for method in [_by_bidiagonal] if p < FEW_COLUMNS else [_by_eigh, _by_bidiagonal]:
            if found := _checked(B, lengths, method(B, np.argsort(-lengths))):
                return found
    B = hosted(B)
    if not (B.any() and lengths.any()):
        return Svd(np.zeros((k, 0)), np.zeros(0), np.zeros((p, 0)), 1.0, 0.0)
    Q, R, order = pivoted_qr(B / nonzero(lengths))
    r = np.count_nonzero(np.diag(R))
    Q = Q[:, :r]
    rows = R[:r, np.argsort(order)] * lengths
    condition = 1 / smallest_singular_value(R[:r, :r])
    if lengths.max() < MAX_SPREAD * lengths[lengths > 0].min():
        V, sigma, Ut = np.linalg.svd(rows.T, full_matrices=False)
        return Svd(Q @ Ut.T, sigma, V, condition, EPSILON * sigma[0] / sigma[-1])
    U, sigma, V = _by_jacobi(rows)
    return Svd(Q @ U, sigma, V, condition, 0.0)


def _by_jacobi(B: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """It keeps the small σ of columns on very different scales (Drmač and Veselić, 2008)."""
    sigma, V, U, work, _, info = dgejsv(B.T, joba=2, jobr=0, jobp=1)
    if info or not sigma.all():
        raise ValueError("The columns' scales are too far apart for a path. Use standardize=True.")
    sigma = sigma * work[0] / work[1]
    # It leaves each entry of V an absolute error, which a far longer column would magnify in B·V.
    for _ in range(3):
        stray = U.T @ (B @ V) / sigma[:, None]
        V -= V @ np.where((abs(stray) < rank.tolerance(B)) & (sigma[:, None] > sigma), stray, 0)
    return U, sigma, V


def _checked(B: Array, lengths: np.ndarray, V: Array) -> Svd | None:
    """For an orthogonal V, B·V has orthogonal columns only if they are the singular vectors."""
    U = B @ V
    if not (sigma := hosted(norms(U))).all():
        return None
    U /= sigma
    xp = namespace(V)
    top = lengths.max()
    p = len(V)
    condition = (np.sqrt(xp.einsum("i,ij,ij->j", (lengths / top) ** 2, V, V)) * top / sigma).max()
    # The loss of orthogonality at worst, even by way of BᵀB.
    loss = EPSILON * min(float(sigma.max()) / float(sigma.min()), 1 / EPSILON) ** 2
    if p < FEW_COLUMNS or loss > MAX_OVERLAP / 100:
        overlap = U.T @ U
        overlap -= xp.eye(p)
        loss = float(max(overlap.max(), -overlap.min()))
    good = loss < (MAX_OVERLAP if p >= FEW_COLUMNS else rank.tolerance(B))
    return Svd(U, sigma, V, condition, loss) if good and condition < MAX_CONDITION else None


def _by_eigh(B: Array, order: np.ndarray) -> Array:
    """V, with the longest columns eliminated first, which suits the short ones."""
    gram = (B.T @ B)[np.ix_(order, order)]
    if len(gram) <= IN_PLACE or not on_host(gram):
        V = namespace(gram).linalg.eigh(gram)[1]
    else:  # SciPy's threads compete with NumPy's for a moment, but it works in place
        V = scipy.linalg.eigh(gram.T, overwrite_a=True, check_finite=False, driver="evd")[1]
    return V[np.argsort(order), ::-1]


def _by_bidiagonal(B: Array, order: np.ndarray) -> Array:
    return namespace(B).linalg.svd(B[:, order], full_matrices=False)[2].T[np.argsort(order)]
