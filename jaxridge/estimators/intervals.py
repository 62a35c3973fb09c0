"""The estimators' account of how sure a fit is. It is worked out when first asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from jaxridge.estimators.coef_table import CoefTable
from jaxridge.estimators.contrasts import Contrasts
from jaxridge.estimators.fitted import Fitted
from jaxridge.inputs.data import Table
from jaxridge.support import labels

if TYPE_CHECKING:
    from jaxridge.estimators.uncertainty import Uncertainty

Kind: TypeAlias = Literal["bias-aware", "posterior"]


class Intervals:
    """docs/guide/uncertainty.md says what these numbers mean for a biased estimate."""

    _fitted: Fitted
    _reader: Callable[[Table], Fitted]
    unseen: str

    @property
    def df_(self) -> float | np.ndarray:
        """The effective degrees of freedom, without a free intercept: one for each lam."""
        df = self._uncertainty().df
        return df if np.size(self._fitted.solution.lam) > 1 else float(df[0])

    @property
    def sigma2_(self) -> float | np.ndarray:
        """The variance of the noise, RSS / (n − df_ − 1): one for each target if y was 2-D."""
        fit = self._uncertainty()
        return fit.layout.shape(fit.sigma2())

    def covariance(self, kind: Literal["posterior", "sampling"] = "posterior") -> np.ndarray:
        """The covariance matrix of the intercept, if there is one, and then the coefficients.

        If y was 2-D, there is a matrix for each target.

        Args:
            kind: "posterior" reads the penalty as a prior. "sampling" is only the scatter of the
                estimate over repeated noise.

        >>> from jaxridge import Ridge
        >>> Ridge(0).fit([[-1.0], [1.0]] * 4, [0, 1, 2, 3] * 2).covariance().round(3).tolist()
        [[0.167, 0.0], [0.0, 0.167]]
        """
        fit = self._uncertainty()
        return fit.layout.shape(fit.covariance(kind), 0)

    def coef_table(
        self,
        level: float = 0.95,
        baseline: Mapping[str, object] | None = None,
        *,
        kind: Kind = "bias-aware",
    ) -> CoefTable:
        """Each coefficient with its standard error, interval and standardised effect.

        Args:
            level: The probability of each interval.
            baseline: A level for each of some categories, as in {"education": "HS"}. Their rows
                are then differences from that level. The other rows stay as they are.
            kind: "bias-aware" covers each numeric coefficient, however much lam has shrunk it.
                "posterior" is narrower, and covers only if the coefficients come from the prior.

        >>> from jaxridge import Ridge
        >>> table = Ridge(0).fit([[-1.0], [1.0]] * 4, [0, 1, 2, 3] * 2).coef_table()
        >>> table.to_frame().loc["x0", ["coef", "lower", "upper"]].round(2).tolist()
        [0.5, -0.5, 1.5]
        """
        fit = self._uncertainty()
        fitted = self._fitted
        contrasts = Contrasts.of(fit.layout, fit.model, baseline)
        return CoefTable.of(
            fitted.widths(kind), level, contrasts, fitted.held_out, fitted.group_lams
        )

    def predict_interval(
        self,
        X: Table,
        level: float = 0.95,
        noise: bool = True,
        sample_weight: ArrayLike | None = None,
        *,
        kind: Kind = "bias-aware",
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper end of an interval about each prediction.

        Args:
            X: Rows, as for `predict`.
            level: The probability of each interval.
            noise: True for an interval that holds a new y, and False for one that holds its mean.
            sample_weight: The new rows' weights, on the scale of the fitted ones. The default is
                the mean of those.
            kind: As for `coef_table`.

        >>> from jaxridge import Ridge
        >>> model = Ridge(0).fit([[-1.0], [1.0]] * 4, [0, 1, 2, 3] * 2)
        >>> [end.round(2).tolist() for end in model.predict_interval([[0.0]], noise=False)]
        [[0.5], [2.5]]
        """
        labels.check_rows(X=X, sample_weight=sample_weight)
        fitted = self._reader(X)
        found = fitted.interval(X, self.unseen, level, noise=noise, weight=sample_weight, kind=kind)
        return found[1:]

    def __dir__(self) -> list[str]:
        """scikit-learn's would read every property, and these cost a factorisation."""
        costly = ("df_", "sigma2_", "variances_")
        return [name for name in object.__dir__(self) if name in costly or hasattr(self, name)]

    def _uncertainty(self) -> Uncertainty:
        check_is_fitted(self)
        return self._fitted.uncertainty
