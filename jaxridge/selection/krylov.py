"""A path by the Krylov solver: one run for all the rows, and one for each split."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxridge.exact.krylov import probes
from jaxridge.exact.krylov.regression import KrylovRegression
from jaxridge.exact.krylov.solver import Fits, Krylov, lam_at_radius
from jaxridge.numerics import parallel
from jaxridge.numerics.arrays import Array, T, hosted, norms
from jaxridge.problem.accuracy import as_digits
from jaxridge.problem.data.rows import Rows
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import deviations
from jaxridge.problem.objective import Params
from jaxridge.problem.sparse.design import AT_ONCE
from jaxridge.problem.sparse.features import expand
from jaxridge.problem.sparse.quadratic import SparseProblem, pose_rows
from jaxridge.selection.candidate import Candidate
from jaxridge.selection.grid import Grid
from jaxridge.selection.held_out import HeldOut, mean_by_row
from jaxridge.selection.schemes import Fold, Indices, Scheme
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
        folds = _over_splits(regression, scheme, lams, _score)
        scores = scheme.pooled(folds, regression.deviations[1])

    jobs: list[Callable[[], Fits | probes.Estimate]]
    jobs = [functools.partial(solver.solve, lams, target) for target in range(t)]
    jobs.append(functools.partial(probes.degrees_of_freedom, solver, lams))
    *found, df = parallel.in_pairs(operator.call, iter(jobs))
    assert isinstance(df, probes.Estimate)
    fits = [each for each in found if isinstance(each, Fits)]
    params = problem.params(np.stack([each.theta.T for each in fits], axis=-1))
    solved = Solved(lams, params, regression, _fingerprint(regression))
    return Candidate.of(
        regression,
        lams,
        solved,
        scores,
        HeldOut(scheme.data, functools.partial(solved.residuals, scheme), solved.predict),
        df=df.value,
        df_se=df.se,
        radius=np.stack([problem.radius(each.theta) for each in fits], axis=-1),
        mse=np.stack([each.mse for each in fits], axis=-1),
        digits=as_digits(np.max([each.error for each in fits], axis=0)),
    )


@dataclass
class Solved:
    """The solutions on a grid. Any other lam takes the rows, which are not copied or pickled."""

    lams: np.ndarray
    params: Params
    regression: KrylovRegression | None
    fingerprint: np.ndarray

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"regression": None}

    def path(self, lams: np.ndarray) -> Params:
        assert np.array_equal(lams, self.lams)
        return self.params

    def at(self, lam: np.ndarray) -> tuple[Params, None]:
        if np.isin(lam, self.lams).all():
            places = (lam[:, None] == self.lams).argmax(axis=1), np.arange(len(lam))
            return Params(*(part[places] for part in self.params)), None
        solution = self._unchanged().solve(lam)
        return Params(solution.coef, solution.intercept), None

    def predict(self, X: np.ndarray, lam: np.ndarray) -> np.ndarray:
        """From encoded inputs."""
        (coef, intercept), _ = self.at(lam)
        return expand(X, self._unchanged().features) @ coef.T + intercept

    def residuals(self, scheme: Scheme, lams: np.ndarray) -> np.ndarray:
        """(rows that count, lams, targets), as a mean over the splits that hold a row out."""
        regression = self._unchanged()
        if scheme.cv is None:
            raise ValueError("With the Krylov solver, held_out needs folds, such as cv=5.")
        return mean_by_row(_over_splits(regression, scheme, lams, _residuals), scheme.data, lams)

    def _unchanged(self) -> KrylovRegression:
        if self.regression is None:
            raise ValueError("A lam off the grid needs the rows, which a pickled path lacks.")
        if not np.allclose(_fingerprint(self.regression), self.fingerprint, 1e-12, 0):
            raise ValueError("The rows have changed since this path was made. Make it again.")
        return self.regression


def _fingerprint(regression: KrylovRegression) -> np.ndarray:
    X, Y, _ = regression.collected
    columns = np.c_[X @ np.cos(np.arange(X.shape[1])), Y]
    return np.asarray(norms(columns * np.linspace(1, 2, len(Y))[:, None]))


def _lams(solver: Krylov, grid: Grid) -> np.ndarray:
    if grid.kind is None:
        return probes.default_lams(solver)
    if grid.kind == "lams":
        return np.asarray(grid.values)
    if len(solver.problem.c) > 1:
        raise ValueError("A path by radius needs one target: each has its own norm.")
    return np.array([lam_at_radius(solver, radius, 0) for radius in grid.values])


class Split(NamedTuple):
    rows: Rows  # that are held out
    places: np.ndarray
    test: SparseProblem  # on those rows
    y_norm: Array  # of the training rows
    fits: Iterator[Fits]  # without them, for each target in turn


def _over_splits(
    regression: KrylovRegression, scheme: Scheme, lams: np.ndarray, measure: Callable[[Split], T]
) -> list[T]:
    rows = regression.collected

    def fit(numbered: tuple[int, Indices]) -> T:
        number, (train, index, places) = numbered
        solver = Krylov.of(pose_rows(rows.take(train), regression.layout, regression.model))
        held_out = rows.take(index)
        test = solver.problem.on_rows(held_out, regression.features)
        fits = (solver.solve(lams, target, SPLIT_TOLERANCE) for target in range(len(test.c)))
        with progress.within(f"Split {number}"):
            return measure(Split(held_out, places, test, solver.problem.spread, fits))

    return parallel.in_pairs(fit, enumerate(scheme.indices(rows), 1))


def _residuals(split: Split) -> tuple[np.ndarray, np.ndarray]:
    A = split.test.A
    fitted = np.stack([A @ fits.theta for fits in split.fits], axis=-1)
    return split.places, (hosted(split.test.z)[:, None] - fitted) / A.root[:, None, None]


def _score(split: Split) -> Fold:
    A = split.test.A
    errors = []
    bounds = []
    for z, fits in zip(split.test.z.T, split.fits):
        parts = np.split(fits.theta, range(AT_ONCE, fits.theta.shape[1], AT_ONCE), axis=1)
        errors.append(np.concatenate([norms(A @ part - z[:, None]) ** 2 for part in parts]))
        bounds.append(fits.error)
    error = np.stack(errors, axis=-1)
    Y = np.asarray(split.rows.Y, float)
    share = A.root**2
    weight = len(Y) if split.rows.weight is None else float(split.rows.weight.sum())
    floor = np.max(bounds, axis=0)
    deviation = deviations(Y, share)
    return Fold(len(Y), weight, share @ Y, deviation, error, 0 * error, floor, split.y_norm)
