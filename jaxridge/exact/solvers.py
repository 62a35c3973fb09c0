"""Which road a problem takes: through a dense factor, or by products alone."""

import math

import numpy as np
from scipy import sparse

from jaxridge.problem.data.rows import Data, Rows
from jaxridge.problem.model.options import Model

SMALL_FACTOR = 10**6  # cells: such a factor takes a moment, and has the most digits
KRYLOV_WORK = 2000  # multiplications in a factorisation that take as long as one entry on a run
CELLS_PER_ENTRY = 4  # a factor that is chosen by cost is never much larger than the entries
MAX_CELLS, MAX_WORK = 2 * 10**7, 10**12  # of a factor that is needed: about a minute's work

# What cannot be done by products, and what to do instead.
NEEDS_FACTOR = {
    "loo": ("Exact leave-one-out", "Use k-fold cross-validation, such as cv=5"),
    "gcv": ("GCV", "Use k-fold cross-validation, such as cv=5"),
    "reml": ("REML", "Use k-fold cross-validation, such as cv=5"),
    "df": ("A path by df", "Give lams, and read the estimated df from the path"),
    "fraction": ("A path by fraction", "Give lams or radii"),
    "whiten": ('precondition="whiten"', 'Use "diagonal"'),
    "penalty_matrix": ("A penalty matrix", "Use penalty_factor"),
    "penalty_groups": ("The search of penalty_groups", "Use penalty_factor"),
    "partial_fit": ("partial_fit", "Fit all the rows at once"),
    "intervals": ("A table of intervals", "Leave out --intervals"),
    "forecast": ("A forecast", "Use compare, with several seeds"),
}


def is_krylov(data: Data, model: Model, *asked: object, least_lam: float | None = None) -> bool:
    """`asked` are the values of other options. Those in NEEDS_FACTOR are met or refused here."""
    if model.solver == "factor" or (model.solver == "auto" and _is_dense(data, model)):
        return False
    n, p = data.n_rows, data.layout.features(model).count(len(data.layout.inputs))
    k, asked = min(n, p), (*asked, model.penalty_matrix is not None and "penalty_matrix")
    needs = [NEEDS_FACTOR[each] for each in asked if isinstance(each, str) and each in NEEDS_FACTOR]
    if model.solver == "krylov":
        for what, instead in needs:
            raise ValueError(f'{what} needs a dense factor, but solver="krylov". {instead}.')
        return True
    work = k * p * (10 * k + n)  # its singular values, and a pass over the rows
    if k * p <= MAX_CELLS and work <= MAX_WORK and (needs or least_lam == 0):
        return False
    for what, instead in needs:
        raise ValueError(
            f"{what} needs a dense factor, and for {n:,} rows of {p:,} features that takes about "
            f"{work:.0e} operations and {32 * k * p / 1e9:,.1f} GB. {instead}, or insist with "
            'solver="factor".'
        )
    entries = _entries(data, model, p)
    cheaper = k * k * p <= KRYLOV_WORK * entries and k * p <= CELLS_PER_ENTRY * entries
    return not (k * p <= SMALL_FACTOR or cheaper)


def _is_dense(data: Data, model: Model) -> bool:
    """An array, or a table in which most features are numbers."""
    if not data.layout.levels:
        return not data.sparse
    features = data.layout.features(model)
    return 2 * sum(features.levels) < features.count(len(data.layout.inputs))


def _entries(data: Data, model: Model, p: int) -> int:
    """Of the features, that are not 0."""
    if isinstance(rows := data.source, Rows) and data.sparse:
        counts = np.bincount(np.diff(sparse.csr_array(rows.X).indptr)).tolist()
        return sum(n * (math.comb(k + model.degree, k) - 1) for k, n in enumerate(counts) if n)
    return data.n_rows * (p - sum(len(levels) - 1 for levels in data.layout.levels))
