"""Early stopping as regularization: the exact solution that lies nearest to each iterate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.distance import cdist

from jaxridge.descent.history import History
from jaxridge.exact.direct.spectrum import decompose
from jaxridge.inputs.predictor import Predictor
from jaxridge.numerics.arrays import Array, hosted, nonzero
from jaxridge.plots.report import Report, frame, log_spaced
from jaxridge.problem.population.quadratic import GaussianDesign
from jaxridge.problem.quadratic import Problem
from jaxridge.support.checks import position

if TYPE_CHECKING:
    import pandas as pd

    from jaxridge.plots.canvas import Figure, Where

BEYOND = 25  # e-folds of lam past the Hessian's eigenvalues, where the path has all but ended
SPACING = 0.25  # of the first search, in log(lam): the path bends over about 1
SECTIONS = 40  # of the golden search, which leave lam 9 digits
GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, repr=False)
class AlongPath(Report):
    """Each field has a value for each recorded step. Several targets share one lam."""

    step: Array
    lam: Array  # infinite at w = 0
    distance: Array  # ‖w − w*(lam)‖ / ‖w‖
    _coef: Array  # (records, targets, features)
    _problem: Problem
    _predictor: Predictor

    def to_frame(self) -> pd.DataFrame:
        """A row for each recorded step.

        >>> import jaxridge
        >>> run = jaxridge.compare([[-1.0], [1.0]], [0.0, 4.0], 1.0, optimizers="sgd").runs["sgd"]
        >>> frame = run.along_path().to_frame()
        """
        return frame({"step": self.step, "lam": self.lam, "distance": self.distance})

    def plot(self, target: int | str = 0, *, ax: Where = None) -> Figure:
        """The run laid over the exact path of `target`, and its distance from the path.

        Args:
            target: Its index or its name.
            ax: Axes to draw on.

        >>> import jaxridge
        >>> run = jaxridge.compare([[-1.0], [1.0]], [0.0, 4.0], 1.0, optimizers="sgd").runs["sgd"]
        >>> figure = run.along_path().plot()
        """
        from jaxridge.plots import early_stopping

        layout = self._predictor.layout
        spectrum = decompose(self._problem)
        i = position("target", target, layout.targets)
        inside = (self.lam > 0) & (self.lam < np.inf)
        ends = self.lam[inside] if inside.any() else np.ones(1)
        lams = np.geomspace(ends.min() / 10, ends.max() * 10, 200)
        path = self._problem.params(spectrum.theta(lams)).coef[:, i]
        run = early_stopping.Trail(self.step, self.lam, self._coef[:, i], self.distance)
        return early_stopping.draw(lams, path, run, layout.names(self._predictor.model), ax=ax)

    def _brief(self) -> pd.DataFrame:
        return log_spaced(self.to_frame())

    def _notes(self) -> list[str]:
        return ["lam has the nearest exact solution, at this distance relative to ‖w‖."]


def along_path(history: History, problem: Problem, predictor: Predictor) -> AlongPath:
    if isinstance(problem.A, GaussianDesign):
        raise ValueError("along_path needs the rows of a table, and a Population has none.")
    if not problem.dense:
        raise ValueError('along_path needs the whole spectrum. Train with solver="direct".')
    spectrum = decompose(problem)
    count = len(history.step)
    iterates = history.coef.reshape(count, -1)

    def path(lams: Array) -> Array:
        return problem.params(spectrum.theta(hosted(lams))).coef.reshape(len(lams), -1)

    def apart(lams: Array) -> Array:
        return np.linalg.norm(path(lams) - iterates, axis=1)

    bends = 2 * np.log(spectrum.sigma) if len(spectrum.sigma) else np.zeros(1)
    grid = np.arange(bends.min() - BEYOND, bends.max() + BEYOND, SPACING)
    centre = grid[cdist(iterates, path(np.exp(grid))).argmin(axis=1)]
    low = centre - SPACING
    high = centre + SPACING
    for _ in range(SECTIONS):
        left = high - GOLDEN * (high - low)
        right = low + GOLDEN * (high - low)
        lower = apart(np.exp(left)) < apart(np.exp(right))
        low = np.where(lower, low, left)
        high = np.where(lower, right, high)
    candidates = np.stack([np.full(count, np.inf), np.zeros(count), np.exp(low)])
    distances = np.array([apart(lams) for lams in candidates])
    # At an end of the grid, only rounding could make a finite lam beat the path's own end.
    distances[2, np.isin(centre, grid[[0, -1]])] = np.inf
    best = distances.argmin(axis=0), np.arange(count)
    relative = distances[best] / nonzero(np.linalg.norm(iterates, axis=1))
    coef = history.coef.reshape(count, len(problem.c), -1)
    return AlongPath(history.step, candidates[best], relative, coef, problem, predictor)
