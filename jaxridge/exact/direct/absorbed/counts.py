"""Gram matrices of one-hot columns, and their exact dependencies.

These are the first two steps of problem/data/dependencies.py, with sparse null vectors: pivoted
Cholesky sets the weak columns aside, and their coefficients are rounded to whole numbers.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from jaxridge.numerics.gram import pivoted_cholesky
from jaxridge.numerics.triangular import solve_upper
from jaxridge.problem.data.blocks import dense

AnyMatrix: TypeAlias = np.ndarray | sparse.csr_array

RESOLVED = 3e-6  # of a column's length: a longer pivot is not the rounding of a Gram product
WHOLE = 1e-6  # an entry of a null vector of counts that is this near a whole number is one


class NullSpace(NamedTuple):
    independent: np.ndarray  # the columns that span the rest
    dependent: np.ndarray
    vectors: sparse.csr_array  # one for each dependent column, where it is 1
    R: np.ndarray  # the Cholesky factor of the independent ones


def null_space(gram: np.ndarray, squares: np.ndarray) -> NullSpace:
    """Of columns of whole numbers, whose products had the sizes `squares`."""
    R, strong, weak = pivoted_cholesky(gram, RESOLVED * np.sqrt(squares))
    triangle = R[:, strong]
    vectors = np.zeros((len(gram), len(weak)))
    vectors[weak, np.arange(len(weak))] = 1
    vectors[strong] = -solve_upper(triangle, R[:, weak])
    return NullSpace(strong, weak, made_whole(vectors), triangle)


def made_whole(vectors: AnyMatrix) -> sparse.csr_array:
    found = sparse.csr_array(vectors)
    whole = found.data.round()
    found.data = np.where(abs(found.data - whole) < WHOLE, whole, found.data)
    found.eliminate_zeros()
    return found


def weighted_gram(M: AnyMatrix, weights: np.ndarray) -> np.ndarray:
    """Mᵀ·diag(weights)·M."""
    rooted = sparse.diags_array(np.sqrt(weights)) @ M
    return dense(rooted.T @ rooted)
