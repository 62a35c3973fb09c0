"""Sparse rows: one canonical form for whatever scipy.sparse holds, and their features."""

import numpy as np
from scipy import sparse

from jaxridge.problem.model.features import Features
from jaxridge.support import checks
from jaxridge.support.words import bad_value

LARGEST = 1e150 / 4  # beyond it, a sum of squares overflows


def canonical(X: sparse.sparray | sparse.spmatrix) -> sparse.csr_array:
    """X by rows, sorted, without duplicates, and with every value checked.

    X is never changed. If it is in this form already, its memory is shared.
    """
    if X.ndim != 2:
        raise ValueError(f"X must be 2-D, (rows, inputs), but its shape is {X.shape}.")
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported, and X is complex.")
    rows = sparse.csr_array(X)
    rows.check_format()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    values = rows.data
    if not (float(values.min(initial=0)) > -LARGEST and float(values.max(initial=0)) < LARGEST):
        at = np.argmin(abs(values.astype(float)) < LARGEST)
        what = bad_value(values[at])
        row = np.searchsorted(rows.indptr, at, side="right") - 1
        raise ValueError(f"X contains {what} at row {row}, column 'x{rows.indices[at]}'.")
    return rows


def expand(X: np.ndarray | sparse.csr_array, features: Features) -> sparse.csr_array:
    """`features.expand`, with only the entries that are not 0."""
    numbers = X.shape[1] - len(features.levels)
    parts = [sparse.csr_array(X[:, :numbers] if features.levels else X, dtype=float)]
    if not features.linear and (raised := numbers - features.passthrough):
        parts = [_monomials(parts[0][:, :raised], features.degree), parts[0][:, raised:]]
    if features.levels:
        parts.append(features.one_hot(X))
    return sparse.hstack(parts, format="csr") if len(parts) > 1 else parts[0]


def _monomials(X: sparse.csr_array, degree: int) -> sparse.csr_array:
    from scipy.special import comb
    from sklearn.preprocessing import PolynomialFeatures

    entries = (comb(np.diff(X.indptr) + degree, degree) - 1).sum()
    checks.fits_in_memory(int(3 * entries), f"Degree {degree}", "Lower the degree.")
    return sparse.csr_array(PolynomialFeatures(degree, include_bias=False).fit_transform(X))
