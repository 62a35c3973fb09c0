"""The coefficients with their standard errors and intervals, as a user reads them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxridge.estimators.contrasts import Contrasts
from jaxridge.estimators.uncertainty import Uncertainty
from jaxridge.estimators.widths import Widths
from jaxridge.numerics.arrays import Scalar
from jaxridge.plots.report import FLOATS, Report, frame
from jaxridge.selection.path import TUNED, Path
from jaxridge.support.checks import position
from jaxridge.support.status import DataWarning, warn
from jaxridge.support.words import listing

if TYPE_CHECKING:
    import pandas as pd

    from jaxridge.plots.canvas import Figure, Where

COLUMNS = ("coef", "std_error", "lower", "upper", "standardised")
# Shares of a level's standard error that come from the mean of all the levels:
MOSTLY_MEAN = 0.9  # from which the table says so
ONLY_MEAN = 0.9999  # from which it warns too, since the errors are 70 times those about the mean


class HeldOutError(NamedTuple):
    """The cross-validation error of a fit."""

    cv: str
    error: np.ndarray  # for each target

    @staticmethod
    def along(path: Path, lam: float | np.ndarray) -> HeldOutError | None:
        """At one of the path's lams, or at one for each target. None if nothing was held out."""
        if path.cv is None or path.cv in ("REML", TUNED):
            return None
        errors = np.asarray(path.cv_error_per_target)
        places = [np.argmax(path.lams == each) for each in np.broadcast_to(lam, errors.shape[1])]
        return HeldOutError(path.cv, errors[places, np.arange(len(places))])


@dataclass(frozen=True, repr=False)
class CoefTable(Report):
    """What `coef_table` returns. It prints, and has `to_frame` and `plot`."""

    level: float
    r2: Scalar  # on the fitted rows; one for each target if y was 2-D
    cv_error: Scalar | None  # the held-out MSE, if cross-validation chose lam
    _values: np.ndarray  # (targets, terms, COLUMNS)
    _terms: list[str]
    _targets: tuple[str, ...] | None  # None if y was 1-D
    _lines: list[str]

    @staticmethod
    def of(
        widths: Widths,
        level: float,
        contrasts: Contrasts,
        held_out: HeldOutError | None,
        group_lams: dict[str, float] | None,
    ) -> CoefTable:
        fit = widths.fit
        reference = widths.reference
        layout = fit.layout
        errors, margin = widths.of_terms(contrasts, level)
        coef = contrasts.of_terms(fit.terms).T
        spread = np.where(fit.summary.target_deviation > 0, fit.summary.target_deviation, np.nan)
        effects = coef * np.r_[np.nan, fit.summary.deviation] / spread[:, None]
        terms = ["intercept", *layout.names(fit.model)]
        first = int(not fit.model.fit_intercept)
        r2 = 1 - fit.mse / spread**2
        kind = "posterior" if widths.references.posterior else "bias-aware"
        lines = [f"{100 * level:g}% {kind} intervals."]
        lines += [
            f"The levels of {name!r} are differences from {terms[place]!r}."
            for name, place in contrasts.baselines.items()
        ]
        if contrasts.baselines and not first:
            lines.append("The intercept does not move to the baseline: it is `intercept_`.")
        lines += _about_common_means(widths.references.of_levels, contrasts, errors)
        sigma = np.sqrt(float(fit.summary.weight) * reference.mse / reference.residual_df)
        groups = ", ".join(f"{lam:.4g} for {name}" for name, lam in (group_lams or {}).items())
        for i, target in enumerate(layout.targets):
            lam = f"{groups};" if groups else f"{fit.lams[i]:.4g},"
            lines.append(
                ("" if layout.flat else f"{target}: ")
                + f"lam {lam} df {fit.df[i]:.4g}, R² {r2[i]:.4g}; "
                + f"σ {sigma[i]:.4g} on {reference.residual_df[i]:.6g} degrees of freedom"
                + (f"; {held_out.cv} MSE {held_out.error[i]:.4g}." if held_out else ".")
            )
        return CoefTable(
            level,
            layout.shape(r2),
            None if held_out is None else layout.shape(held_out.error),
            np.stack([coef, errors, coef - margin, coef + margin, effects], axis=-1)[:, first:],
            terms[first:],
            None if layout.flat else layout.targets,
            lines,
        )

    def to_frame(self) -> pd.DataFrame:
        """coef, std_error, lower, upper and standardised, by feature, and first by any target.

        A standardised coefficient is in standard deviations of y for one of the feature.

        >>> import jaxridge
        >>> model = jaxridge.Ridge(0).fit([[-1.0], [1.0]] * 4, [0, 1, 2, 3] * 2)
        >>> model.coef_table().to_frame()["coef"].round(3).tolist()
        [1.5, 0.5]
        """
        targets = {"target": np.repeat(self._targets, len(self._terms))} if self._targets else {}
        index = targets | {"feature": self._terms * len(self._values)}
        columns = dict(zip(COLUMNS, self._values.reshape(-1, len(COLUMNS)).T))
        return frame(index | columns).set_index(list(index))

    def plot(self, target: int | str = 0, *, ax: Where = None) -> Figure:
        """The largest standardised coefficients of one target, with their intervals.

        Args:
            target: Its index or its name.
            ax: Axes to draw on.

        >>> import jaxridge
        >>> model = jaxridge.Ridge(0).fit([[-1.0], [1.0]] * 4, [0, 1, 2, 3] * 2)
        >>> figure = model.coef_table().plot()
        """
        from jaxridge.plots import effects

        coef, _, _, upper, effect = self._values[
            position("target", target, self._targets or ["y"])
        ].T
        shown = np.isfinite(effect) & (effect != 0)
        margin = (upper - coef)[shown] * effect[shown] / coef[shown]
        return effects.draw(np.array(self._terms)[shown], effect[shown], margin, self.level, ax=ax)

    def _brief(self) -> pd.DataFrame:
        table = self.to_frame().reset_index()
        effects = table["standardised"]
        return table.assign(standardised=effects.map(FLOATS).where(effects.notna(), ""))

    def _notes(self) -> list[str]:
        return self._lines


def _about_common_means(fit: Uncertainty, contrasts: Contrasts, errors: np.ndarray) -> list[str]:
    """Only the penalty parts the mean of a category's levels from the intercept."""
    shares = {}
    for name, levels in contrasts.categories.items():
        typical = np.median(errors[:, levels], axis=1)
        several = levels.stop > levels.start + 1
        if several and name not in contrasts.baselines and (typical > 0).all():
            shares[name] = (fit.std_error_of_mean(contrasts, name) / typical).max()
    names = [name for name, share in shares.items() if share > MOSTLY_MEAN]
    if not names:
        return []
    example = {names[0]: fit.layout.encoding.categories[names[0]][0]}
    note = (
        f"The standard errors of the levels of {listing(list(map(repr, names)), 5)} are mostly the "
        "uncertainty of their common mean, which the data cannot tell from the intercept. To "
        f"compare the levels, name a baseline, as in baseline={example!r}."
    )
    if max(shares.values()) > ONLY_MEAN:
        warn(note, DataWarning)
    return [note]
