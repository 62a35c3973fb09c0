"""REML on a table with a large category. There is no spectrum, so the path is the one best lam."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxridge.exact.direct.absorbed.fit import AbsorbedSolver
from jaxridge.exact.direct.absorbed.summary import LevelSummary, summarize_levels
from jaxridge.exact.solution import Solution
from jaxridge.inputs.predictor import Predictor
from jaxridge.problem.data.names import resolve
from jaxridge.problem.data.rows import Data
from jaxridge.problem.model.options import Model
from jaxridge.problem.objective import Params
from jaxridge.selection.groups.newton import RemlPoint, infinite_log_lams, search_absorbed
from jaxridge.selection.groups.options import Groups, Search, membership
from jaxridge.selection.held_out import HeldOut
from jaxridge.selection.path import Path
from jaxridge.selection.reml import likelihood_scores
from jaxridge.selection.scores import EACH, MEAN


class AbsorbedChoice(NamedTuple):
    path: Path
    search: Search | None  # if there were groups
    solution: Solution
    summary: LevelSummary


@dataclass(frozen=True)
class AbsorbedSolutions:
    """The `Solutions` of a path, by a factorisation for each lam."""

    summary: LevelSummary
    model: Model

    def path(self, lams: np.ndarray) -> Params:
        solver = AbsorbedSolver(self.summary, self.model)
        fits = (solver.params(solver.minimiser(solver.factor(lam))) for lam in lams)
        return Params(*map(np.stack, zip(*fits)))

    def at(self, lam: np.ndarray) -> tuple[Params, None]:
        lams, places = np.unique(lam, return_inverse=True)
        return Params(*(part[places, np.arange(len(lam))] for part in self.path(lams))), None


def choose_by_reml(data: Data, model: Model, groups: Groups | None) -> AbsorbedChoice:
    """It raises `NotAbsorbableError` if only the dense solver can do this."""
    model = resolve(model, data.layout)
    summary = summarize_levels(data, model)
    solver = AbsorbedSolver(summary, model)
    penalised = np.roll(solver.system.penalty > 0, -1)  # there, the intercept comes last
    named = membership(groups, data.layout, model, penalised)
    member = np.roll(list(named.values()), 1, axis=1)
    found = search_absorbed(solver, member)
    search = Search.of(found, named, model, len(summary.deviation))
    if groups is not None:
        model = model.with_factor(search.penalty_factor)
        solver = AbsorbedSolver(summary, model)
    lam = float(found.lams[0]) if groups is None else search.lam
    solution = solver.fit(lam, data)
    point = RemlPoint(solver, (solver.system.penalty > 0)[None], np.log([lam]))
    path = _path(point, data, solution)
    return AbsorbedChoice(path, None if groups is None else search, solution, summary)


def _path(point: RemlPoint, data: Data, solution: Solution) -> Path:
    summary = point.solver.summary
    model = point.solver.model
    lam = float(solution.lam)
    # The determinant of the free columns alone is what is left of the volume at an infinite lam.
    infinite = infinite_log_lams(point.solver, point.member)
    free = replace(point, log_lams=infinite).log_volume
    V = point.J * np.exp((point.log_volume - free) / point.m)
    scores = likelihood_scores(V[None], point.m, np.ones(len(V), bool))
    return Path(
        lams=np.array([lam]),
        df=np.array([point.factor.df - model.free_intercept]),
        radius=data.layout.shape(np.sqrt(point.penalties / lam)),
        train_error=(point.J - point.penalties).mean(axis=1),
        digits=np.array([solution.digits]),
        degree=model.degree,
        features=data.layout.names(model),
        _predictor=Predictor(model, data.layout),
        _solutions=AbsorbedSolutions(summary, model),
        _held_out=HeldOut(None, None, None),
        _deviation=summary.deviation,
        _target_deviation=summary.target_deviation,
        cv="REML",
        cv_error=scores.error[:, MEAN],
        cv_se=scores.se[:, MEAN],
        cv_error_per_target=scores.error[:, EACH],
        _cv_se_per_target=scores.se[:, EACH],
        lam_min=lam,
        lam_1se=lam,
        best_lam=lam,
    )
