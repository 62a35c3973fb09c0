"""Which solver a problem takes. `choose_solver` is the only place that decides.

The direct solver factorises a summary of the rows. The absorbed one does so too, after it has
eliminated the largest category. Krylov only multiplies.
docs/solvers.md states the rule for users.
"""

import enum
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from jaxridge.exact.direct.absorbed.fit import AbsorbedRegression
from jaxridge.exact.direct.absorbed.summary import LevelSummary, NotAbsorbableError
from jaxridge.exact.direct.regression import DirectRegression
from jaxridge.exact.krylov.regression import KrylovRegression
from jaxridge.exact.population import PopulationRegression
from jaxridge.exact.regression import Regression
from jaxridge.numerics.arrays import T
from jaxridge.problem.data.names import resolve
from jaxridge.problem.data.rows import Data, Layout, Rows
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.options import Model
from jaxridge.problem.population.quadratic import PopulationData

Solver: TypeAlias = type[Regression]
Summarised: TypeAlias = DirectRegression | AbsorbedRegression  # these have covariances and REML

SMALL_FACTOR = 10**6  # cells: such a factor takes a moment, and has the most digits
KRYLOV_WORK = 2000  # multiplications in a factorisation that take as long as one entry on a run
CELLS_PER_ENTRY = 4  # a factor that is chosen by cost is never much larger than the entries
FEW_FEATURES = 1000  # up to which the dense factor of a table takes a moment
FEW_LEVELS = 200  # up to which the dense search of penalty_groups does
SMALL_SCHUR = 1500  # columns: a Schur complement this small takes a moment
MAX_CELLS = 2 * 10**7  # of a factor that is needed, unless the user insists
MAX_WORK = 10**12  # operations for such a factor: about a minute
NOT_ABSORBABLE = (
    "REML cannot be computed accurately on a table this large: some numbers are nearly constant "
    "or linearly dependent, a category has a level for each row, the weights are very uneven, or "
    "the fit is perfect. Drop or centre such columns, "
    'or insist on a dense factor with solver="direct".'
)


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
    FORECAST = "A forecast", "Use compare, with several seeds"


def training_needs(precondition: object) -> list[Need]:
    return [Need.WHITENING] if precondition == "whiten" else []


def regression_for(
    data: Data, model: Model, lam: ArrayLike | None = None, needs: Sequence[Need] = ()
) -> Regression:
    """The data and the model, with a solver that serves any lam, and training too."""
    model = resolve(model, data.layout)
    return choose_solver(data, model, lam, needs).of(data, model).hosted()


def regression_from(summary: Summary | LevelSummary, model: Model, layout: Layout) -> Summarised:
    """With the solver that made this summary."""
    model = resolve(model, layout)
    if isinstance(summary, LevelSummary):
        return AbsorbedRegression(model, layout, None, summary)
    return DirectRegression(model, layout, None, summary)


def with_solver(
    work: Callable[[Solver], T],
    data: Data,
    model: Model,
    lam: ArrayLike | None,
    needs: Sequence[Need],
    *,
    one_lam: bool,
) -> T:
    """Do the work with the chosen solver, and again with the next best if absorbing fails."""
    try:
        return work(choose_solver(data, model, lam, needs, one_lam=one_lam))
    except NotAbsorbableError:
        if needs and model.solver == "auto" and not _dense_is_affordable(data, model):
            raise ValueError(NOT_ABSORBABLE) from None
    return work(choose_solver(data, model, lam, needs))


def choose_solver(
    data: Data,
    model: Model,
    lam: ArrayLike | None = None,
    needs: Sequence[Need] = (),
    *,
    one_lam: bool = False,
) -> Solver:
    """The cheapest solver that meets the `needs` at these lams, or an error if none can.

    With `one_lam`, the caller wants only the closed form at a lam that is given, or is REML's best.
    """
    if isinstance(data, PopulationData):
        return PopulationRegression
    if one_lam and _absorbs(data, model, lam, needs):
        return AbsorbedRegression
    if model.solver == "direct" or (model.solver == "auto" and _is_dense(data, model)):
        return DirectRegression
    if model.penalty_matrix is not None:
        needs = [*needs, Need.PENALTY_MATRIX]
    if model.solver == "krylov":
        if needs:
            what, instead = needs[0].value
            raise ValueError(f'{what} needs a dense factor, but solver="krylov". {instead}.')
        return KrylovRegression
    n, p = _shape(data, model)
    k = min(n, p)
    work = _dense_work(n, p)
    if _dense_is_affordable(data, model) and (needs or _has_zero(lam)):
        return DirectRegression
    # The Krylov solver factorises the unpenalised columns, as a dense block with all the rows.
    free = len(model.free)
    if n * free >= k * p and n * free**2 >= k * k * p and not needs:
        return DirectRegression
    if needs:
        what, instead = needs[0].value
        raise ValueError(
            f"{what} needs a dense factor, and for {n:,} rows of {p:,} features that takes about "
            f"{work:.0e} operations and {32 * k * p / 1e9:,.1f} GB. {instead}, or insist with "
            'solver="direct".'
        )
    entries = _entries(data, model, p)
    cheaper = k * k * p <= KRYLOV_WORK * entries and k * p <= CELLS_PER_ENTRY * entries
    return DirectRegression if k * p <= SMALL_FACTOR or cheaper else KrylovRegression


def _absorbs(data: Data, model: Model, lam: ArrayLike | None, needs: Sequence[Need]) -> bool:
    """Whether the largest category is worth eliminating."""
    largest = max(map(len, data.layout.levels), default=0)
    if largest <= FEW_LEVELS or model.solver == "krylov" or model.penalty_matrix is not None:
        return False
    # Groups that name no criterion get leave-one-out, unless only REML can be afforded.
    dense = model.solver == "direct" or _dense_is_affordable(data, model)
    if dense and Need.PENALTY_GROUPS in needs and Need.REML not in needs:
        return False
    n, p = _shape(data, model)
    others = p - largest
    if others > min(n, 2 * largest) or (p <= FEW_FEATURES and Need.PENALTY_GROUPS not in needs):
        return False
    if model.solver == "direct" or others <= SMALL_SCHUR:
        return True
    if needs or _has_zero(lam) or len(model.free) > FEW_LEVELS:
        return others**2 <= MAX_CELLS
    return others**3 <= KRYLOV_WORK * _entries(data, model, p)


def _dense_is_affordable(data: Data, model: Model) -> bool:
    n, p = _shape(data, model)
    return min(n, p) * p <= MAX_CELLS and _dense_work(n, p) <= MAX_WORK


def _shape(data: Data, model: Model) -> tuple[int, int]:
    return data.n_rows, data.layout.features(model).count(len(data.layout.inputs))


def _dense_work(n: int, p: int) -> int:
    """The factor's singular values, and a pass over the rows."""
    k = min(n, p)
    return k * p * (10 * k + n)


def _has_zero(lam: ArrayLike | None) -> bool:
    """At lam 0, the Krylov solver can prove no digits."""
    return lam is not None and bool(np.min(lam) == 0)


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
