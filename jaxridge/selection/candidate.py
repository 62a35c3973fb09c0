"""One degree's path and its scores, before a choice is made. Every solver's path is built here."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxridge.exact.regression import Regression
from jaxridge.inputs.predictor import Predictor
from jaxridge.problem.accuracy import as_digits, few_digits
from jaxridge.selection.held_out import HeldOut
from jaxridge.selection.path import Path, Solutions
from jaxridge.selection.scores import Scores
from jaxridge.support.status import AccuracyWarning, warn


@dataclass(frozen=True)
class Candidate:
    regression: Regression
    path: Path  # without its held-out errors
    scores: Scores | None

    @staticmethod
    def of(
        regression: Regression,
        lams: np.ndarray,
        solutions: Solutions,
        scores: Scores | None,
        held_out: HeldOut,
        *,
        df: np.ndarray,
        radius: np.ndarray,
        mse: np.ndarray,
        digits: np.ndarray,
        df_se: np.ndarray | None = None,
    ) -> Candidate:
        """`radius` and `mse` are (lams, targets)."""
        rounding = None if scores is None else scores.rounding
        deviation, target_deviation = regression.deviations
        path = Path(
            lams=lams,
            df=df,
            df_se=df_se,
            radius=regression.layout.shape(radius),
            train_error=mse.mean(axis=1),
            digits=digits,
            cv_digits=None if rounding is None else as_digits(rounding),
            degree=regression.model.degree,
            features=regression.names,
            _predictor=Predictor(regression.model, regression.layout),
            _solutions=solutions,
            _held_out=held_out,
            _deviation=deviation,
            _target_deviation=target_deviation,
        )
        return Candidate(regression, path, scores)

    def warn_if_inaccurate(self, among: np.ndarray | bool = True) -> None:
        path = self.path
        for digits, what in [(path.digits, "coefficients"), (path.cv_digits, "held-out errors")]:
            if digits is not None and (poor := among & (digits < few_digits(digits))).any():
                warn(
                    f"The path's {what} have only about {digits[poor].min():.0f} correct digits "
                    f"at {poor.sum()} of its lams, up to {path.lams[poor].max():g}: "
                    f"{self.regression.why_inaccurate}",
                    AccuracyWarning,
                )
                return
