"""REML on a table with a large category. There is no spectrum, so the path is the one best lam."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jaxridge.exact.direct.absorbed.fit import AbsorbedRegression
from jaxridge.problem.model.options import Model
from jaxridge.problem.objective import Params
from jaxridge.selection.candidate import Candidate
from jaxridge.selection.grid import Grid
from jaxridge.selection.groups.found import warn_if_unsettled
from jaxridge.selection.groups.newton import infinite_log_lams, search_absorbed
from jaxridge.selection.held_out import HeldOut
from jaxridge.selection.path import Solved
from jaxridge.selection.reml import reml_scores
from jaxridge.selection.schemes import Scheme


def absorbed_candidate(scheme: Scheme, model: Model, grid: Grid) -> Candidate:
    """At the grid's one lam, or by default at the best."""
    regression = AbsorbedRegression.of(scheme.data, model)
    penalised = (regression.system.penalty > 0)[None]
    lams = grid.values
    if grid.kind is None:
        found = search_absorbed(regression, penalised)
        warn_if_unsettled(found)
        lams = found.lams
    fit = regression.reml(lams.item())
    infinite = replace(fit, log_lams=infinite_log_lams(regression, penalised))
    solution = regression.fit(lams.item())
    params = Params(solution.coef[None], solution.intercept[None])
    return Candidate.of(
        regression,
        lams,
        Solved(lams, params, replace(regression, data=None).fit),
        reml_scores(fit, np.ones(len(fit.J), bool), infinite.log_volume),
        HeldOut(),
        df=np.array([fit.factor.df - regression.problem.centred]),
        radius=np.sqrt(fit.penalties / lams),
        mse=fit.J - fit.penalties,
        digits=np.array([solution.digits]),
    )
