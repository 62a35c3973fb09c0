"""The widths of intervals: a reference fit's standard error s, with the fit's distance d from it.

The posterior intervals are the case in which the reference is the fit itself.
"""

from __future__ import annotations

import contextlib
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from jaxridge.estimators.contrasts import Contrasts
from jaxridge.estimators.reference import References
from jaxridge.estimators.uncertainty import UnavailableError, Uncertainty
from jaxridge.numerics.arrays import hosted
from jaxridge.numerics.double import Double
from jaxridge.problem.data.rows import Rows, block_rows
from jaxridge.support import checks
from jaxridge.support.status import DataWarning

KINDS = ("bias-aware", "posterior")


@dataclass(frozen=True)
class Widths:
    references: References

    @property
    def fit(self) -> Uncertainty:
        return self.references.fit

    @property
    def reference(self) -> Uncertainty:
        return self.references.of_rows

    def of_terms(self, contrasts: Contrasts, level: float) -> tuple[np.ndarray, np.ndarray]:
        """(targets, terms): the standard errors, and half the widths of the intervals."""

        references = self.references

        def by(reference: Uncertainty) -> np.ndarray:
            s = reference.std_errors(contrasts).T
            d = contrasts.of_terms(self.fit.terms - reference.terms)
            return np.stack([np.hypot(s, d).T, _margin(s, d, reference.residual_df, level).T])

        found = by(self.reference)
        first_level = 1 + references.n_numbers
        for reference, terms in [
            (references.of_numbers, slice(1, first_level)),
            (references.of_levels, slice(first_level, None)),
        ]:
            if reference is not self.reference:
                # Freed levels may not be estimable, which is no concern of the numbers.
                with warnings.catch_warnings(action="ignore", category=DataWarning):
                    found[..., terms] = by(reference)[..., terms]
        return found[0], found[1]

    def of_rows(self, rows: Rows, level: float, *, noise: bool) -> np.ndarray:
        """(rows, targets): half the width of the interval for each row, or for its mean."""
        s = self.reference.std_errors_of_rows(rows, noise=noise)
        return _margin(s, self._bias(rows), self.reference.residual_df, level)

    def band(self, X: np.ndarray, level: float) -> np.ndarray | None:
        """The mean's margins for a figure, which does without them if they cannot be trusted."""
        with contextlib.suppress(UnavailableError), warnings.catch_warnings(action="ignore"):
            margins = self.of_rows(Rows(X, X[:, :0], None), level, noise=False)
            if np.isfinite(margins).all() and not self.reference.inaccurate:
                return margins
        return None

    def _bias(self, rows: Rows) -> np.ndarray | float:
        """The fit's predictions less the reference's. Far from 0, their terms cancel."""
        fit = self.fit
        if self.reference is fit:
            return 0.0
        difference = fit.terms - self.reference.terms
        d = Double.of(difference[1:])
        intercept = Double.of(difference[0])
        if fit.model.free_intercept:  # both fits pass through the means
            intercept = -(d * fit.feature_means[:, None]).sum()
        features = fit.layout.features(fit.model)
        blocks = rows.blocks(block_rows(len(difference) - sum(features.levels), 2**15))
        return np.concatenate([features.predict_exactly(hosted(r.X), d, intercept) for r in blocks])


def _margin(s: np.ndarray, d: np.ndarray | float, df: np.ndarray, level: float) -> np.ndarray:
    """t·√(s² + d²). At a low level that would not reach the reference, so it is at least d + t′·s.

    t is Student's quantile for two sides, and t′ for one.
    """
    level = checked_level(level)
    two_sided = -stdtrit(df, (1 - level) / 2)
    one_sided = np.maximum(-stdtrit(df, 1 - level), 0)
    with np.errstate(invalid="ignore"):  # 0 times an infinite error
        return np.fmax(two_sided * np.hypot(s, d), abs(d) + one_sided * s)


def checked_level(level: float) -> float:
    if not 0 < checks.number("level", level) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    return float(level)
