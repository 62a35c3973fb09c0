"""Which lams a path visits: given, found from a quantity, or spread over the spectrum."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.inputs.containers import check_not_traced
from jaxridge.numerics.arrays import nonzero
from jaxridge.support import checks

POINTS = 100
MARGIN = 1e3  # beyond the spectrum: the ends are within 0.1% of least squares and of zero


@dataclass(frozen=True)
class Grid:
    kind: str | None  # "lams", "df", "radius", "fraction", or None for the default
    values: np.ndarray  # empty for the default

    @staticmethod
    def of(**asked: ArrayLike | None) -> "Grid":
        given = {kind: values for kind, values in asked.items() if values is not None}
        if len(given) > 1:
            raise ValueError(f"Give only one of {' and '.join(given)}.")
        for kind, values in given.items():
            check_not_traced(kind, values)
            return Grid(kind, np.atleast_1d(checks.numbers(kind, values, positive=kind != "lams")))
        return Grid(None, np.zeros(0))

    def lams(self, svd: SvdPath) -> np.ndarray:
        spectrum = svd.spectrum
        problem = svd.problem
        squares = spectrum.squares if len(spectrum.sigma) else np.ones(1)
        if self.kind is None:
            # A prior that predicts badly must be let go of further.
            margin = MARGIN * max((problem.y_norm / nonzero(problem.spread)).max(), 1)
            return np.geomspace(max(squares.min() / margin, 1e-300), squares.max() * MARGIN, POINTS)
        if self.kind == "lams":
            return self.values
        if self.kind == "df":
            least = spectrum.n_free
            most = spectrum.U.shape[1]
            if self.values.min() <= least or self.values.max() > most:
                raise ValueError(f"df must be above {least} and at most the rank, {most}.")
            return spectrum.lam_at_df(self.values)
        if spectrum.uz.shape[1] > 1:
            raise ValueError(f"A path by {self.kind} needs one target: each has its own norm.")
        if self.kind == "radius":
            return spectrum.lam_at_radius(self.values)
        if self.values.max() > 1:
            raise ValueError(f"fraction must be at most 1, not {self.values.max()}.")
        full = spectrum.radius(np.zeros(1)).item()
        lams = spectrum.lam_at_radius(self.values * (full or 1.0))
        return np.where(self.values == 1, 0, lams)
