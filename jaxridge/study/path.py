"""The regularization path, and the choice of lam and degree along it."""

from __future__ import annotations

import functools
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxridge.data.names import bound
from jaxridge.data.rows import Data
from jaxridge.exact.scores import Scores
from jaxridge.exact.spectrum import Spectrum, decompose
from jaxridge.model.options import MODEL_OPTIONS, Model
from jaxridge.numerics.arrays import Array, epsilon
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem
from jaxridge.study import selection
from jaxridge.study.grid import Grid
from jaxridge.study.inputs import as_data, widest
from jaxridge.study.path_result import Path
from jaxridge.study.regression import REMEDY, Regression
from jaxridge.support import checks
from jaxridge.support.status import AccuracyWarning

WELL_CONDITIONED = 1e6  # up to this condition number, the spectrum's coefficients have 9 digits
MAX_REFINED = 100_000  # rows × features × targets; refining reads the rows again for each lam


def ridge_path(
    X: Any,
    y: Any,
    lams: Any = None,
    *,
    df: Any = None,
    radius: Any = None,
    fraction: Any = None,
    cv: Any = "loo",
    rule: str = "min",
    groups: Any = None,
    per_target: bool = False,
    optimizer: Any = None,
    sample_weight: Any = None,
    **options: Any,
) -> Path:
    """The fit and its cross-validation error at every lam, from one factorisation.

    In place of `lams`, ask for degrees of freedom, radii, or fractions of the least-squares norm.
    It takes the model options, where `degree` may be a list, and with an `optimizer` the training
    options too.

    >>> path = ridge_path([[0.0], [1.0], [2.0], [3.0]], [1.0, 2.0, 4.0, 4.0], df=[0.5], cv=None)
    >>> round(float(path.lams[0]), 9)
    1.25
    """
    grid = Grid.of(lams=lams, df=df, radius=radius, fraction=fraction)
    model = options
    if optimizer is not None:
        model = {name: options.pop(name) for name in MODEL_OPTIONS if name in options}
    data = as_data(X, y, sample_weight, widest(model))
    path, chosen = select(data, grid, cv, rule, groups, per_target, model)
    chosen.warn_if_blurred(path.lams.min(), "smallest")
    if optimizer is None:
        return path
    from jaxridge.study.trained_path import train_along  # the closed form need not load optax

    return train_along(path, chosen.regression, optimizer, options)


@dataclass(frozen=True)
class Candidate:
    """One degree's path, before a choice is made."""

    regression: Regression
    spectrum: Spectrum
    lams: Array
    scores: Scores | None

    def warn_if_blurred(self, lam: float, which: str) -> None:
        """A larger lam is better conditioned, so one check speaks for all of those."""
        if self.spectrum.condition <= WELL_CONDITIONED:
            return
        fit = self.regression.fit(lam)
        if fit.status != "converged" or fit.condition * epsilon(fit.coef) >= 1e-4:
            warnings.warn(
                f"The path has few correct digits around its {which} lam, {lam:g}: the problem "
                f"is ill-conditioned there (condition number {fit.condition:.1e}). {REMEDY}",
                AccuracyWarning,
                stacklevel=3,
            )


def select(
    data: Data, grid: Grid, cv: Any, rule: str, groups: Any, per_target: bool, options: dict
) -> tuple[Path, Candidate]:
    """The path of the best degree, and what it was computed from."""
    checks.known("rule", [rule], selection.RULES)
    columns = slice(1, None) if checks.flag("per_target", per_target) else slice(1)
    scheme, degrees = selection.Scheme(cv, groups, data), options.get("degree", 1)
    listed = isinstance(degrees, list | tuple | range | np.ndarray)
    models = [Model.of(**{**options, "degree": d}) for d in (degrees if listed else [degrees])]
    if not models or (listed and cv is None):
        raise ValueError("A list of degrees must not be empty, and needs a cv to choose by.")
    candidates = []
    for model in sorted(models, key=lambda model: model.degree):
        regression = scheme.regression(bound(model, data.layout))
        spectrum = decompose(regression.problem)
        lams = grid.lams(spectrum)
        size = 6 * len(lams) * (spectrum.U.shape[1] + len(data.layout.targets))
        checks.fits_in_memory(size, f"A path of {len(lams):,} lams", "Use fewer.")
        candidates.append(
            Candidate(regression, spectrum, lams, scheme.score(regression, spectrum, lams))
        )
    if cv is None:
        return _path(candidates[0], refine=True), candidates[0]

    best, limit = _best_degree(candidates, rule)
    paths = {
        each.regression.model.degree: _scored(each, scheme.name, rule, columns, each is best, limit)
        for each in candidates
    }
    path = paths[best.regression.model.degree]
    if grid.kind == "lams":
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
        _path(candidate, refine=chosen),
        cv=name,
        cv_error=scores.error[:, 0],
        cv_se=scores.se[:, 0],
        cv_error_per_target=scores.error[:, 1:],
        _cv_se_per_target=scores.se[:, 1:],
        lam_min=lam_min,
        lam_1se=lam_1se,
        best_lam=lam_min if rule == "min" else lam_1se,
    )


def _path(candidate: Candidate, *, refine: bool) -> Path:
    regression, spectrum, lams = candidate.regression, candidate.spectrum, candidate.lams
    problem, layout = regression.problem, regression.layout
    # Only what maps θ to coefficients is kept of the problem.
    exact: Any = functools.partial(
        _params, replace(problem, A=problem.A[:0].copy()), spectrum, lams
    )
    work = regression.summary.count * len(problem.d) * len(layout.targets)
    if refine and spectrum.condition > WELL_CONDITIONED and work <= MAX_REFINED:
        exact = _refined(regression, lams, exact())
    elif len(lams) * len(layout.targets) <= max(len(problem.A), 2**16 // len(problem.d)):
        exact = exact()
    return Path(
        lams,
        spectrum.df(lams),
        layout.shape(spectrum.radius(lams)),
        spectrum.mse(lams).mean(axis=1),
        regression.model.degree,
        regression.names,
        layout,
        exact,
        regression.summary.deviation if regression.model.standardize else None,
    )


def _refined(regression: Regression, lams: Array, path: Params) -> Params:
    """From the smallest lam up, until the penalty has cured the conditioning."""
    for i in np.argsort(lams):
        fit = regression.fit(lams[i])
        path.coef[i], path.intercept[i] = fit.coef, fit.intercept
        if lams[i] and fit.condition <= WELL_CONDITIONED**0.5:
            break
    return path


def _params(problem: Problem, spectrum: Spectrum, lams: Array) -> Params:
    values = len(lams) * len(problem.d) * len(problem.c)
    checks.fits_in_memory(2 * values, "The coefficients of this path", "Use fewer lams.")
    return problem.params(spectrum.theta(lams))
