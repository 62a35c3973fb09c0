"""Which solver a problem takes: the direct one, which factorises, or Krylov, which only multiplies.

docs/guide/scale.md states the rule for users.
"""

import enum
import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from jaxridge.exact.direct.regression import DirectRegression
from jaxridge.exact.krylov.regression import KrylovRegression
from jaxridge.exact.regression import Regression
from jaxridge.problem.data.names import bound
from jaxridge.problem.data.reduce import summarize
from jaxridge.problem.data.rows import Data, Rows
from jaxridge.problem.model.options import Model

Solver: TypeAlias = Literal["direct", "krylov"]

SMALL_FACTOR = 10**6  # cells: such a factor takes a moment, and has the most digits
KRYLOV_WORK = 2000  # multiplications in a factorisation that take as long as one entry on a run
CELLS_PER_ENTRY = 4  # a factor that is chosen by cost is never much larger than the entries
MAX_CELLS = 2 * 10**7  # of a factor that is needed, unless the user insists
MAX_WORK = 10**12  # operations for such a factor: about a minute


class Need(enum.Enum):
    """What a caller may need that the Krylov solver cannot give, and what to do instead."""

    LEAVE_ONE_OUT = "Exact leave-one-out", "Use k-fold cross-validation, such as cv=5"
    GCV = "GCV", "Use k-fold cross-validation, such as cv=5"
    REML = "REML", "Use k-fold cross-validation, such as cv=5"
    PATH_BY_DF = "A path by df", "Give lams, and read the estimated df from the path"
    PATH_BY_FRACTION = "A path by fraction", "Give lams or radii"
    WHITENING = 'precondition="whiten"', 'Use "diagonal"'
    PENALTY_MATRIX = "A penalty matrix", "Use penalty_factor"
    PENALTY_GROUPS = "The search of penalty_groups", "Use penalty_factor"
    PARTIAL_FIT = "partial_fit", "Fit all the rows at once"
    INTERVALS = "A table of intervals", "Leave out --intervals"
    FORECAST = "A forecast", "Use compare, with several seeds"


def training_needs(precondition: object) -> list[Need]:
    return [Need.WHITENING] if precondition == "whiten" else []


def regression_for(
    data: Data, model: Model, lam: ArrayLike | None = None, needs: Sequence[Need] = ()
) -> Regression:
    """The data and the model, with the solver that `choose_solver` gives them."""
    model = bound(model, data.layout)
    if choose_solver(data, model, lam, needs) == "krylov":
        return KrylovRegression(model, data)
    return DirectRegression(model, summarize(data, model), data)


def choose_solver(
    data: Data, model: Model, lam: ArrayLike | None = None, needs: Sequence[Need] = ()
) -> Solver:
    """The cheapest solver that meets the `needs` at these lams, or an error if none can."""
    if model.solver == "direct" or (model.solver == "auto" and _is_dense(data, model)):
        return "direct"
    if model.penalty_matrix is not None:
        needs = [*needs, Need.PENALTY_MATRIX]
    if model.solver == "krylov":
        if needs:
            what, instead = needs[0].value
            raise ValueError(f'{what} needs a dense factor, but solver="krylov". {instead}.')
        return "krylov"
    n = data.n_rows
    p = data.layout.features(model).count(len(data.layout.inputs))
    k = min(n, p)
    work = k * p * (10 * k + n)  # the factor's singular values, and a pass over the rows
    unpenalised = lam is not None and np.min(lam) == 0  # then Krylov can prove no digits
    if k * p <= MAX_CELLS and work <= MAX_WORK and (needs or unpenalised):
        return "direct"
    if needs:
        what, instead = needs[0].value
        raise ValueError(
            f"{what} needs a dense factor, and for {n:,} rows of {p:,} features that takes about "
            f"{work:.0e} operations and {32 * k * p / 1e9:,.1f} GB. {instead}, or insist with "
            'solver="direct".'
        )
    entries = _entries(data, model, p)
    cheaper = k * k * p <= KRYLOV_WORK * entries and k * p <= CELLS_PER_ENTRY * entries
    return "direct" if k * p <= SMALL_FACTOR or cheaper else "krylov"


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
