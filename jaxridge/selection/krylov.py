"""A path by the Krylov solver: one run for all the rows, and one for each split."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from jaxridge.exact.krylov import probes
from jaxridge.exact.krylov.regression import KrylovRegression
from jaxridge.exact.krylov.solver import Fits, Krylov, lam_at_radius
from jaxridge.numerics import parallel
from jaxridge.numerics.arrays import norms
from jaxridge.problem.accuracy import as_digits
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import deviations
from jaxridge.problem.sparse.design import AT_ONCE
from jaxridge.problem.sparse.quadratic import pose_rows
from jaxridge.selection.candidate import Candidate
from jaxridge.selection.grid import Grid
from jaxridge.selection.held_out import HeldOut
from jaxridge.selection.path import Solved
from jaxridge.selection.schemes import Fold, Scheme, Split
from jaxridge.support import checks, progress

SPLIT_TOLERANCE = 1e-8  # for a split's coefficients; its error on the held-out rows is far closer


def krylov_candidate(scheme: Scheme, model: Model, grid: Grid) -> Candidate:
    regression = KrylovRegression.of(scheme.data, model)
    solver = regression.krylov
    problem = regression.problem
    t = len(problem.c)
    lams = _lams(solver, grid)
    size = len(lams) * len(solver.inverse) * (3 * t + 2)
    checks.fits_in_memory(size, f"A path of {len(lams):,} lams", "Use fewer.")
    scores = None
    if scheme.cv is not None:
        score = functools.partial(_score, regression, lams)
        folds = parallel.in_pairs(score, enumerate(scheme.splits(), 1))
        scores = scheme.pooled(folds, regression.deviations[1])

    jobs: list[Callable[[], Fits | probes.Estimate]]
    jobs = [functools.partial(solver.solve, lams, target) for target in range(t)]
    jobs.append(functools.partial(probes.degrees_of_freedom, solver, lams))
    *found, df = parallel.in_pairs(operator.call, iter(jobs))
    assert isinstance(df, probes.Estimate)
    fits = [each for each in found if isinstance(each, Fits)]
    params = problem.params(np.stack([each.theta.T for each in fits], axis=-1))
    held_out = HeldOut.of(scheme, regression)
    return Candidate.of(
        regression,
        lams,
        Solved(lams, params, held_out.solve),
        scores,
        held_out,
        df=df.value,
        df_se=df.se,
        radius=np.stack([problem.radius(each.theta) for each in fits], axis=-1),
        mse=np.stack([each.mse for each in fits], axis=-1),
        digits=as_digits(np.max([each.error for each in fits], axis=0)),
    )


def _lams(solver: Krylov, grid: Grid) -> np.ndarray:
    if grid.kind is None:
        return probes.default_lams(solver)
    if grid.kind == "lams":
        return np.asarray(grid.values)
    if len(solver.problem.c) > 1:
        raise ValueError("A path by radius needs one target: each has its own norm.")
    return np.array([lam_at_radius(solver, radius, 0) for radius in grid.values])


def _score(regression: KrylovRegression, lams: np.ndarray, numbered: tuple[int, Split]) -> Fold:
    number, split = numbered
    train, test = (part.collect("the Krylov solver").counted() for part in split.rows())
    solver = Krylov.of(pose_rows(train, regression.layout, regression.model))
    held_out = solver.problem.on_rows(test, regression.features)
    A = held_out.A
    errors = []
    bounds = []
    for target, z in enumerate(held_out.z.T):
        with progress.within(f"Split {number}"):
            fits = solver.solve(lams, target, SPLIT_TOLERANCE)
        parts = np.split(fits.theta, range(AT_ONCE, len(lams), AT_ONCE), axis=1)
        errors.append(np.concatenate([norms(A @ part - z[:, None]) ** 2 for part in parts]))
        bounds.append(fits.error)
    error = np.stack(errors, axis=-1)
    Y = np.asarray(test.Y, float)
    share = A.root**2
    weight = len(Y) if test.weight is None else float(test.weight.sum())
    floor = np.max(bounds, axis=0)
    deviation = deviations(Y, share)
    spread = solver.problem.spread
    return Fold(len(Y), weight, share @ Y, deviation, error, 0 * error, floor, spread)
