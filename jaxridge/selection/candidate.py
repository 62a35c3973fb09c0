"""One degree's path, before a choice is made. Each solver has its own kind."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from jaxridge.exact.direct.regression import DirectRegression
from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.exact.regression import Regression
from jaxridge.inputs.predictor import Predictor
from jaxridge.problem.accuracy import as_digits, few_digits
from jaxridge.problem.model.options import Model
from jaxridge.selection.grid import Grid
from jaxridge.selection.held_out import HeldOut
from jaxridge.selection.path import Path
from jaxridge.selection.schemes import Scheme
from jaxridge.selection.scores import Scores
from jaxridge.support import checks
from jaxridge.support.status import AccuracyWarning, warn


@dataclass(frozen=True)
class Candidate(ABC):
    regression: Regression
    lams: np.ndarray
    scores: Scores | None
    scheme: Scheme

    @property
    @abstractmethod
    def digits(self) -> np.ndarray: ...

    @abstractmethod
    def path(self) -> Path:
        """Without its held-out errors."""

    @property
    def cv_digits(self) -> np.ndarray | None:
        error = self.scores and self.scores.rounding
        return None if error is None else as_digits(error)

    def warn_if_inaccurate(self, among: np.ndarray | bool = True) -> None:
        for digits, what in [(self.digits, "coefficients"), (self.cv_digits, "held-out errors")]:
            if digits is not None and (poor := among & (digits < few_digits(digits))).any():
                warn(
                    f"The path's {what} have only about {digits[poor].min():.0f} correct digits "
                    f"at {poor.sum()} of its lams, up to {self.lams[poor].max():g}: "
                    f"{self.regression.why_inaccurate}",
                    AccuracyWarning,
                )
                return


@dataclass(frozen=True)
class DirectCandidate(Candidate):
    regression: DirectRegression
    svd: SvdPath

    @staticmethod
    def of(scheme: Scheme, model: Model, grid: Grid) -> DirectCandidate:
        regression = scheme.regression(model)
        svd = SvdPath.of(regression.summary, regression.model, regression.problem)
        lams = grid.lams(svd)
        size = 6 * len(lams) * (len(svd.spectrum.uz) + len(regression.layout.targets))
        checks.fits_in_memory(size, f"A path of {len(lams):,} lams", "Use fewer.")
        if (precise := svd.accurate(regression.rows, lams)) is not svd:
            svd = precise
            lams = grid.lams(precise)
        lams = scheme.refined(svd, lams, open_ended=grid.kind is None)
        scores = scheme.score(regression, svd, lams)
        return DirectCandidate(regression, lams, scores, scheme, svd)

    @functools.cached_property
    def digits(self) -> np.ndarray:
        return as_digits(self.svd.error(self.lams))

    def path(self) -> Path:
        regression = self.regression
        svd = self.svd
        lams = self.lams
        spectrum = svd.spectrum
        layout = regression.layout
        model = regression.model
        residuals = functools.partial(self.scheme.residuals, regression)
        return Path(
            lams=lams,
            df=spectrum.df(lams),
            radius=layout.shape(spectrum.radius(lams)),
            train_error=spectrum.mse(lams).mean(axis=1),
            digits=self.digits,
            degree=model.degree,
            features=regression.names,
            _predictor=Predictor(model, layout),
            _solutions=svd,
            _held_out=HeldOut(regression.data, residuals, svd.predict),
            _deviation=regression.summary.deviation,
            _target_deviation=regression.summary.target_deviation,
        )
