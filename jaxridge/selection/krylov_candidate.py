"""A path by the Krylov solver: one run for all the rows, and one for each split."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxridge.exact.krylov import probes
from jaxridge.exact.krylov.regression import KrylovRegression
from jaxridge.exact.krylov.solver import Fits, Krylov, lam_at_radius
from jaxridge.inputs.predictor import Predictor
from jaxridge.numerics import parallel
from jaxridge.numerics.arrays import norms
from jaxridge.problem.accuracy import as_digits
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import deviations
from jaxridge.problem.objective import Params
from jaxridge.problem.sparse.design import AT_ONCE
from jaxridge.problem.sparse.features import expand
from jaxridge.problem.sparse.quadratic import SparseProblem, pose_rows
from jaxridge.selection.candidate import Candidate
from jaxridge.selection.grid import Grid
from jaxridge.selection.held_out import HeldOut, is_counted, mean_by_row
from jaxridge.selection.path import Path
from jaxridge.selection.schemes import Scheme
from jaxridge.selection.scores import Scores, pooled, units, with_means
from jaxridge.support import checks, progress

SPLIT_TOLERANCE = 1e-8  # for a split's coefficients; its error on the held-out rows is far closer


@dataclass(frozen=True)
class KrylovCandidate(Candidate):
    regression: KrylovRegression
    fits: list[Fits]  # for each target
    df: probes.Estimate

    @staticmethod
    def of(scheme: Scheme, model: Model, grid: Grid) -> KrylovCandidate:
        regression = KrylovRegression(model, scheme.data)
        solver = regression.krylov
        t = len(regression.layout.targets)
        lams = _lams(solver, grid)
        size = len(lams) * len(solver.inverse) * (3 * t + 2)
        checks.fits_in_memory(size, f"A path of {len(lams):,} lams", "Use fewer.")
        scores = None if scheme.cv is None else _scores(regression, scheme, lams)
        jobs = [functools.partial(solver.solve, lams, target) for target in range(t)]
        with parallel.serial_blas():
            estimate = functools.partial(probes.degrees_of_freedom, solver, lams)
            every: list[Callable[[], Fits | probes.Estimate]] = [*jobs, estimate]
            *found, df = parallel.in_pairs(lambda job: job(), iter(every))
        assert isinstance(df, probes.Estimate)
        fits = [each for each in found if isinstance(each, Fits)]
        return KrylovCandidate(regression, lams, scores, scheme, fits, df)

    @property
    def digits(self) -> np.ndarray:
        return np.asarray(as_digits(np.max([each.error for each in self.fits], axis=0)))

    def path(self) -> Path:
        regression = self.regression
        problem = self.regression.problem
        lams = self.lams
        params = problem.params(np.stack([each.theta.T for each in self.fits], axis=-1))
        solved = Solved(lams, params, regression, _fingerprint(regression))
        radius = np.stack([problem.radius(each.theta) for each in self.fits], axis=-1)
        residuals = functools.partial(solved.residuals, self.scheme)
        return Path(
            lams=lams,
            df=self.df.value,
            df_se=self.df.se,
            radius=regression.layout.shape(radius),
            train_error=np.mean([each.mse for each in self.fits], axis=0),
            digits=self.digits,
            degree=regression.model.degree,
            features=regression.names,
            _predictor=Predictor(regression.model, regression.layout),
            _solutions=solved,
            _held_out=HeldOut(regression.data, residuals, solved.predict),
            _deviation=np.asarray(problem.deviation),
            _target_deviation=_target_deviation(regression),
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
        rows = regression.collected
        splits = _over_splits(regression, scheme, lams, _residuals)
        found = ((split.places, split.found) for split in splits)
        return mean_by_row(found, (rows.n_rows, len(lams), rows.Y.shape[1]))[is_counted(rows)]

    def _unchanged(self) -> KrylovRegression:
        if self.regression is None:
            raise ValueError("A lam off the grid needs the rows, which a pickled path lacks.")
        if not np.allclose(_fingerprint(self.regression), self.fingerprint, 1e-12, 0):
            raise ValueError("The rows have changed since this path was made. Make it again.")
        return self.regression


def _target_deviation(regression: KrylovRegression) -> np.ndarray:
    Y = np.asarray(regression.collected.counted().Y, float)
    return np.asarray(deviations(Y, regression.problem.A.root**2))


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


class HeldOutRows(NamedTuple):
    places: np.ndarray  # of those that count
    found: np.ndarray  # its last axes are lam and target
    error: np.ndarray  # for each lam, the bound on the fit without them


def _over_splits(
    regression: KrylovRegression,
    scheme: Scheme,
    lams: np.ndarray,
    measure: Callable[[SparseProblem, np.ndarray, np.ndarray], np.ndarray],
) -> list[HeldOutRows]:
    """`measure(test, z, θ)` for each target and split, where θ was fitted without the test rows."""
    rows = regression.collected
    counts = is_counted(rows)

    def fit(numbered: tuple[int, tuple[np.ndarray, np.ndarray]]) -> HeldOutRows | None:
        number, split = numbered
        train, index = (np.arange(rows.n_rows)[np.asarray(part)] for part in split)
        train = train[counts[train]]
        index = index[counts[index]]
        if len(index) == 0:
            return None
        if len(train) == 0:
            raise ValueError("A training split has no rows with a weight above zero.")
        solver = Krylov.of(pose_rows(rows.take(train), regression.layout, regression.model))
        test = solver.problem.on_rows(rows.take(index), regression.features)
        found = []
        error = 0 * lams
        for target, z in enumerate(test.z.T):
            with progress.within(f"Split {number}"):
                fits = solver.solve(lams, target, SPLIT_TOLERANCE)
            found.append(measure(test, z[:, None], fits.theta))
            error = np.maximum(error, fits.error)
        return HeldOutRows(index, np.stack(found, axis=-1), error)

    with parallel.serial_blas():
        return list(filter(None, parallel.in_pairs(fit, enumerate(scheme.indices(rows), 1))))


def _residuals(test: SparseProblem, z: np.ndarray, theta: np.ndarray) -> np.ndarray:
    return np.asarray(z - test.A @ theta) / test.A.root[:, None]


def _mse(test: SparseProblem, z: np.ndarray, theta: np.ndarray) -> np.ndarray:
    parts = np.split(theta, range(AT_ONCE, theta.shape[1], AT_ONCE), axis=1)
    return np.concatenate([norms(test.A @ part - z) ** 2 for part in parts])


def _scores(regression: KrylovRegression, scheme: Scheme, lams: np.ndarray) -> Scores:
    splits = _over_splits(regression, scheme, lams, _mse)
    deviation = _target_deviation(regression)
    unit = units(regression.problem.y_norm, deviation)
    weight = regression.collected.weight
    weights = [len(s.places) if weight is None else float(weight[s.places].sum()) for s in splits]
    errors = [with_means(split.found, deviation) / unit for split in splits]
    if not errors:
        raise ValueError("cv gave no split with held-out rows.")
    mean, square = (np.average(np.array(errors) ** k, axis=0, weights=weights) for k in (1, 2))
    return pooled(mean, square, len(errors), unit)._replace(
        rounding=np.max([s.error for s in splits], axis=0)
    )
