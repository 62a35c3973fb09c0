"""The choice of lam and degree along the path."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxridge.exact.direct.absorbed.fit import AbsorbedRegression
from jaxridge.exact.direct.regression import DirectRegression
from jaxridge.exact.krylov.regression import KrylovRegression
from jaxridge.exact.solvers import Need, Solver, with_solver
from jaxridge.problem.data.names import resolve
from jaxridge.problem.data.rows import Data
from jaxridge.problem.model.options import Model
from jaxridge.selection import schemes
from jaxridge.selection.absorbed import absorbed_candidate
from jaxridge.selection.candidate import Candidate
from jaxridge.selection.direct import direct_candidate
from jaxridge.selection.grid import Grid
from jaxridge.selection.groups.options import Groups, Search, learn
from jaxridge.selection.krylov import krylov_candidate
from jaxridge.selection.path import Path
from jaxridge.selection.scores import EACH, MEAN, SHARED
from jaxridge.support import checks
from jaxridge.support.status import DataWarning, warn

# By the name of a cross-validation scheme, or of a kind of grid.
NEEDS = {
    "loo": Need.LEAVE_ONE_OUT,
    "gcv": Need.GCV,
    "reml": Need.REML,
    "df": Need.PATH_BY_DF,
    "fraction": Need.PATH_BY_FRACTION,
}
CANDIDATES: dict[Solver, Callable[[schemes.Scheme, Model, Grid], Candidate]] = {
    DirectRegression: direct_candidate,
    AbsorbedRegression: absorbed_candidate,
    KrylovRegression: krylov_candidate,
}


@jax.enable_x64(True)
def select(
    data: Data,
    grid: Grid,
    cv: schemes.CV,
    rule: str,
    groups: ArrayLike | None,
    per_target: bool,
    options: Mapping[str, object],
    needs: Sequence[Need] = (),
    *,
    penalty_groups: Groups | None = None,
    one_lam: bool = False,
) -> tuple[Candidate, Search | None]:
    """The best degree, with the choice in its path, and the search for any `penalty_groups`.

    With `one_lam`, the caller wants only the best lam, and the path need have no other.
    """
    checks.known("rule", [rule], schemes.RULES)
    columns = EACH if checks.flag("per_target", per_target) else slice(SHARED + 1)
    degrees = options.get("degree", 1)
    tried = degrees if isinstance(degrees, list | tuple | range | np.ndarray) else [degrees]
    listed = tried is degrees
    models = [Model.of(**{**options, "degree": d}) for d in tried]
    if not models or (listed and cv is None):
        raise ValueError("A list of degrees must not be empty, and needs a cv to choose by.")
    models = sorted((resolve(model, data.layout) for model in models), key=lambda m: m.degree)
    lams = grid.values if grid.kind == "lams" else None
    own = [NEEDS[name] for name in (cv, grid.kind) if isinstance(name, str) and name in NEEDS]
    if penalty_groups is not None:
        own.insert(0, Need.PENALTY_GROUPS)
    by_reml = Need.REML in own or own == [Need.PENALTY_GROUPS]

    def choose(solver: Solver) -> tuple[Candidate, Search | None]:
        krylov = solver is KrylovRegression
        kind = "reml" if solver is AbsorbedRegression else cv
        scheme = schemes.Scheme(kind, groups, data, krylov=krylov, per_target=per_target)
        candidate = CANDIDATES[solver]
        search = None
        if penalty_groups is None:
            candidates = [candidate(scheme, model, grid) for model in models]
        else:
            regression = solver.of(data, models[0], scored=True).hosted()
            search = learn(regression, penalty_groups, str(scheme.cv))
            model = models[0].with_factor(search.penalty_factor)
            candidates = [candidate(scheme, model, Grid.of(lams=search.lam))]
        if cv is None:
            return candidates[0], None

        best, limit = _best_degree(candidates, rule)
        paths = {
            each.path.degree: _scored(each, scheme.name, rule, columns, each is best, limit)
            for each in candidates
        }
        path = paths[best.path.degree]
        if _cannot_tell(best):
            warn(
                f"The data cannot tell one lam from another: the {path.cv} error is the same at "
                "all of them, as when a category has a level for each row. The largest was chosen.",
                DataWarning,
            )
        elif grid.kind == "lams" or (krylov and grid.kind is None):
            schemes.warn_at_edge(path.lams, np.r_[path.lam_min, path.best_lam])
        return replace(best, path=replace(path, by_degree=paths if listed else {})), search

    # The highest degree chooses the solver, so that all are judged by one scheme.
    return with_solver(choose, data, models[-1], lams, [*own, *needs], one_lam=one_lam and by_reml)


def _cannot_tell(candidate: Candidate) -> bool:
    """Whether the fit changes along the path, by a degree of freedom, and its error does not."""
    assert candidate.scores is not None
    error = candidate.scores.error[:, SHARED]
    return bool(np.ptp(candidate.path.df) >= 1 and error.any() and schemes.is_flat(error))


def _best_degree(candidates: list[Candidate], rule: str) -> tuple[Candidate, float]:
    """The lowest degree that the rule allows, and the least error plus its standard error."""
    least = []
    limits = []
    for each in candidates:
        assert each.scores is not None
        best = schemes.lowest(each.path.lams, each.scores.error)
        least.append(each.scores.error[best[SHARED], SHARED])
        limits.append(schemes.one_se_limit(each.scores, best)[SHARED])
    limit = limits[np.argmin(least)]
    return candidates[np.argmax(np.array(least) <= (limit if rule == "1se" else min(least)))], limit


def _scored(
    candidate: Candidate, name: str, rule: str, columns: slice, chosen: bool, limit: float
) -> Path:
    scores = candidate.scores
    lams = candidate.path.lams
    assert scores is not None
    if rule == "1se" and np.isnan(scores.se).all():
        raise ValueError('rule="1se" needs a standard error, so cv must give at least two splits.')
    least = schemes.lowest(lams, scores.error)
    limits = schemes.one_se_limit(scores, least)
    limits[SHARED] = limit if chosen else limits[SHARED]
    picks = (least, schemes.largest_within(lams, scores.error, limits))
    single = columns != EACH or candidate.regression.layout.flat
    lam_min, lam_1se = (lams[i[columns]].item() if single else lams[i[columns]] for i in picks)
    return replace(
        candidate.path,
        cv=name,
        cv_error=scores.error[:, MEAN],
        cv_se=scores.se[:, MEAN],
        cv_error_per_target=scores.error[:, EACH],
        _cv_se_per_target=scores.se[:, EACH],
        lam_min=lam_min,
        lam_1se=lam_1se,
        best_lam=lam_min if rule == "min" else lam_1se,
    )
