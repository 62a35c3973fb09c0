"""The regularization path, and the choice of lam and degree along it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import ArrayLike

from jaxridge.data.names import bound
from jaxridge.data.rows import Data
from jaxridge.model.options import MODEL_OPTIONS, CommonKeywords, Model
from jaxridge.study import selection
from jaxridge.study.candidate import Candidate, FactorCandidate
from jaxridge.study.grid import Grid
from jaxridge.study.inputs import Table, as_data, widest
from jaxridge.study.krylov_path import KrylovCandidate
from jaxridge.study.path_result import Path
from jaxridge.study.road import is_krylov
from jaxridge.support import checks

if TYPE_CHECKING:  # the closed form need not load optax
    from jaxridge.descent.optimizer import OptimizerLike
    from jaxridge.descent.options import TrainingKeywords

    class Keywords(CommonKeywords, TrainingKeywords, total=False):
        degree: int | Sequence[int]


def ridge_path(
    X: Table,
    y: Table,
    lams: ArrayLike | None = None,
    *,
    df: ArrayLike | None = None,
    radius: ArrayLike | None = None,
    fraction: ArrayLike | None = None,
    cv: selection.CV = "auto",
    rule: str = "min",
    groups: ArrayLike | None = None,
    per_target: bool = False,
    optimizer: OptimizerLike | None = None,
    sample_weight: ArrayLike | None = None,
    **options: Unpack[Keywords],
) -> Path:
    """The fit and its cross-validation error at every lam, from one factorisation.

    Args:
        X: (rows, inputs): an array, a data frame, a sparse matrix or `Frames`.
        y: (rows,) or (rows, targets).
        lams: The penalties. None takes a grid from the data's spectrum.
        df: In place of `lams`, the effective degrees of freedom to reach.
        radius: In place of `lams`, the norms of the coefficients.
        fraction: In place of `lams`, those norms as fractions of the least-squares norm.
        cv: "loo", "gcv", "reml", a number of consecutive folds, a scikit-learn splitter, a list of
            (train, test) indices, or None for no held-out errors. "auto" is 5 folds on the Krylov
            road, and otherwise "loo".
        rule: "min" for the least error, or "1se" for the largest lam within a standard error of it.
        groups: A label for each row, for a splitter such as `GroupKFold`.
        per_target: Choose a lam for each target.
        optimizer: Train at every lam as well, and compare with the exact path.
        sample_weight: A weight for each row, in the fits and in the held-out error.
        **options: The model options, where `degree` may be a list to choose from, and with an
            `optimizer` the training options.

    >>> path = ridge_path([[0.0], [1.0], [2.0], [3.0]], [1.0, 2.0, 4.0, 4.0], df=[0.5], cv=None)
    >>> round(float(path.lams[0]), 9)
    1.25
    """
    grid = Grid.of(lams=lams, df=df, radius=radius, fraction=fraction)
    model = {k: v for k, v in options.items() if optimizer is None or k in MODEL_OPTIONS}
    data = as_data(X, y, sample_weight, widest(model))
    path, chosen = select(
        data, grid, cv, rule, groups, per_target, model, options.get("precondition")
    )
    chosen.warn_if_blurred()
    if optimizer is None:
        return path
    from jaxridge.study.trained_path import train_along

    return train_along(path, chosen.regression, optimizer, options)


def select(
    data: Data,
    grid: Grid,
    cv: selection.CV,
    rule: str,
    groups: ArrayLike | None,
    per_target: bool,
    options: Mapping[str, object],
    *asked: object,
) -> tuple[Path, Candidate]:
    """The path of the best degree, and what it was computed from. `asked` is for `is_krylov`."""
    checks.known("rule", [rule], selection.RULES)
    columns = slice(1, None) if checks.flag("per_target", per_target) else slice(1)
    degrees = options.get("degree", 1)
    tried = degrees if isinstance(degrees, list | tuple | range | np.ndarray) else [degrees]
    listed = tried is degrees
    models = [Model.of(**{**options, "degree": d}) for d in tried]
    if not models or (listed and cv is None):
        raise ValueError("A list of degrees must not be empty, and needs a cv to choose by.")
    models = sorted((bound(model, data.layout) for model in models), key=lambda m: m.degree)
    least = grid.values.min() if grid.kind == "lams" else None
    # The highest degree chooses the road, so that all are judged by one scheme.
    krylov = is_krylov(data, models[-1], cv, grid.kind, *asked, least_lam=least)
    scheme, road = (
        selection.Scheme(cv, groups, data, krylov=krylov, per_target=per_target),
        KrylovCandidate if krylov else FactorCandidate,
    )
    candidates: list[Candidate] = [road.of(scheme, model, grid) for model in models]
    if cv is None:
        return candidates[0].path(), candidates[0]

    best, limit = _best_degree(candidates, rule)
    paths = {
        each.regression.model.degree: _scored(each, scheme.name, rule, columns, each is best, limit)
        for each in candidates
    }
    path = paths[best.regression.model.degree]
    if grid.kind == "lams" or (krylov and grid.kind is None):
        selection.warn_at_edge(path.lams, np.r_[path.lam_min, path.best_lam])
    return replace(path, by_degree=paths if listed else {}), best


def _best_degree(candidates: list[Candidate], rule: str) -> tuple[Candidate, float]:
    """The lowest degree that the rule allows, and the least error plus its standard error."""
    least, limits = [], []
    for each in candidates:
        assert each.scores is not None
        best = selection.lowest(each.lams, each.scores.error)
        least.append(each.scores.error[best[0], 0])
        limits.append(selection.one_se_limit(each.scores, best)[0])
    limit = limits[np.argmin(least)]
    return candidates[np.argmax(np.array(least) <= (limit if rule == "1se" else min(least)))], limit


def _scored(
    candidate: Candidate, name: str, rule: str, columns: slice, chosen: bool, limit: float
) -> Path:
    scores, lams = candidate.scores, candidate.lams
    assert scores is not None
    if rule == "1se" and np.isnan(scores.se).all():
        raise ValueError('rule="1se" needs a standard error, so cv must give at least two splits.')
    least = selection.lowest(lams, scores.error)
    limits = selection.one_se_limit(scores, least)
    limits[0] = limit if chosen else limits[0]
    picks = (least, selection.largest_within(lams, scores.error, limits))
    single = columns == slice(1) or candidate.regression.layout.flat
    lam_min, lam_1se = (lams[i[columns]].item() if single else lams[i[columns]] for i in picks)
    return replace(
        candidate.path(),
        cv=name,
        cv_error=scores.error[:, 0],
        cv_digits=candidate.cv_digits,
        cv_se=scores.se[:, 0],
        cv_error_per_target=scores.error[:, 1:],
        _cv_se_per_target=scores.se[:, 1:],
        lam_min=lam_min,
        lam_1se=lam_1se,
        best_lam=lam_min if rule == "min" else lam_1se,
    )
