"""A regularization path, as a user reads it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import ArrayLike

from jaxridge.exact.solution import Solution
from jaxridge.inputs.data import Table
from jaxridge.inputs.predictor import Predictor
from jaxridge.numerics.arrays import Array, hosted, nonzero
from jaxridge.plots.report import Report, frame, lam_text
from jaxridge.problem.data.rows import Layout
from jaxridge.problem.objective import Params
from jaxridge.selection.held_out import HeldOut
from jaxridge.support import checks, labels
from jaxridge.support.checks import position

if TYPE_CHECKING:
    import pandas as pd

    from jaxridge.plots.canvas import Figure, Where

TUNED = "tuned leave-one-out"  # the `cv` of a path whose penalty was searched for by that error
SHOWN = 12  # rows of a printed path, besides the chosen ones


class Solutions(Protocol):
    """The closed form at any lam. Coefficients are made on request: they can outweigh it."""

    def path(self, lams: np.ndarray) -> Params: ...

    def at(self, lam: np.ndarray) -> tuple[Params, Params | None]: ...


@dataclass(frozen=True)
class Solved:
    """The `Solutions` on a grid, with a way to find those at any other lam."""

    lams: np.ndarray
    params: Params
    solve: Callable[[np.ndarray], Solution]

    def path(self, lams: np.ndarray) -> Params:
        assert np.array_equal(lams, self.lams)
        return self.params

    def at(self, lam: np.ndarray) -> tuple[Params, Params | None]:
        if not np.isin(lam, self.lams).all():
            solution = self.solve(lam)
            return Params(solution.coef, solution.intercept), solution.low
        return _on_grid(self.params, self.lams, lam), None


def _on_grid(params: Params, lams: np.ndarray, each: np.ndarray) -> Params:
    """From the fits at all the `lams`, those at one for `each` target."""
    places = (each[:, None] == lams).argmax(axis=1), np.arange(len(each))
    return Params(*(part[places] for part in params))


@dataclass(frozen=True, repr=False)
class Path(Report):
    """The first axis of each array is lam. Errors are means over the targets."""

    lams: np.ndarray
    df: np.ndarray  # effective degrees of freedom, without a free intercept
    radius: np.ndarray  # ‖w‖ as penalised: the constraint with the same solution
    train_error: np.ndarray
    digits: np.ndarray  # an estimate of the coefficients' correct digits
    degree: int
    features: list[str]
    _predictor: Predictor
    _solutions: Solutions
    _held_out: HeldOut
    _deviation: Array  # of each feature
    _target_deviation: Array
    df_se: np.ndarray | None = None  # the Krylov solver estimates df, with this standard error
    test_error: np.ndarray | None = None  # the MSE on rows given as `test`
    # From cross-validation:
    cv: str | None = None
    cv_error: np.ndarray | None = None
    cv_se: np.ndarray | None = None
    cv_digits: np.ndarray | None = None  # an estimate of cv_error's correct digits
    cv_error_per_target: np.ndarray | None = None
    _cv_se_per_target: np.ndarray | None = None
    lam_min: float | np.ndarray | None = None
    lam_1se: float | np.ndarray | None = None
    best_lam: float | np.ndarray | None = None  # one of those two, by the rule
    by_degree: dict[int, Path] = field(default_factory=dict)
    # From training:
    coef_error: np.ndarray | None = None
    status: np.ndarray | None = None
    _trained: Params | None = None

    @property
    def coefs(self) -> np.ndarray:
        """(lams, features), or (lams, targets, features). The optimizer's, if there was one."""
        return self._layout.shape(hosted((self._trained or self._closed_form).coef), -2)

    @property
    def intercepts(self) -> np.ndarray:
        return self._layout.shape(hosted((self._trained or self._closed_form).intercept))

    @property
    def exact_coefs(self) -> np.ndarray:
        return self._layout.shape(hosted(self._closed_form.coef), -2)

    @cached_property
    def _closed_form(self) -> Params:
        return self._solutions.path(self.lams)

    @property
    def _to_standardised(self) -> np.ndarray:
        """(targets, features): each feature's standard deviation over each target's."""
        return hosted(self._deviation) / nonzero(hosted(self._target_deviation))[:, None]

    @property
    def _layout(self) -> Layout:
        return self._predictor.layout

    def predict(self, X: Table, lam: ArrayLike | None = None) -> np.ndarray:
        """The predictions at one lam. Those of a trained path come from its own `coefs`.

        Args:
            X: Rows like the fitted ones.
            lam: One, or one for each target. None is `best_lam`. Unless the path was trained, it
                need not be on the grid.

        >>> import jaxridge
        >>> path = jaxridge.ridge_path([[-1.0], [1.0]], [0.0, 4.0], cv=None)
        >>> path.predict([[1.0]], 1.0).round(9).tolist()
        [3.0]
        """
        each = self._each_target(lam)
        if self._trained is None:
            params, low = self._solutions.at(each)
            return self._predictor(X, *params, low)
        if not np.isin(each, self.lams).all():
            raise ValueError(
                "A trained path predicts only at its own lams. For any other, make the path "
                "without an optimizer."
            )
        return self._predictor(X, *_on_grid(self._trained, self.lams, each))

    def held_out(self, lam: ArrayLike | None = None) -> np.ndarray:
        """Each row's prediction by the closed form without it, or without its fold.

        A row that several splits hold out gets their mean, and one that none does gets NaN. It
        reads the rows again, so they must not have changed.

        Args:
            lam: Any lam, or one for each target. None is `best_lam`.

        >>> import jaxridge
        >>> path = jaxridge.ridge_path([[0.0], [1.0], [2.0]], [0.0, 1.0, 4.0])
        >>> path.held_out(0).round(9).tolist()
        [-2.0, 2.0, 2.0]
        """
        return self._layout.shape(self._held_out(self._each_target(lam)))

    def _each_target(self, lam: ArrayLike | None) -> np.ndarray:
        if lam is None and self.best_lam is None:
            raise ValueError("Give a lam: with cv=None, the path has no best one.")
        given = labels.by_target("lam", lam, self._layout.targets)
        values = checks.numbers("lam", self.best_lam if lam is None else given)
        count = len(self._layout.targets)
        if np.size(values) not in (1, count):
            raise ValueError(f"lam must be one number, or one for each of the {count} target(s).")
        return np.broadcast_to(np.ravel(values), count)

    def to_frame(self) -> pd.DataFrame:
        """One row for each lam: the statistics, then the intercepts and coefficients.

        >>> import jaxridge
        >>> path = jaxridge.ridge_path([[-1.0], [1.0]], [0.0, 4.0], [0.1, 1.0], cv=None)
        >>> path.to_frame()["df"].round(2).tolist()
        [0.91, 0.5]
        """
        coefs, intercepts = self._trained or self._closed_form
        columns = self._statistics()
        for i, target in enumerate(self._layout.targets):
            prefix = f"{target}: " if len(self._layout.targets) > 1 else ""
            for name, values in zip(
                ["intercept", *self.features], [intercepts[:, i], *coefs[:, i].T]
            ):
                name = prefix + name
                while name in columns:  # a feature may be called "df" or "radius"
                    name += " (coef)"
                columns[name] = hosted(values)
        return frame(columns)

    def plot(self, target: int | str = 0, *, ax: Where = None) -> Figure:
        """One target's coefficients against lam, and beside them its held-out and test errors.

        Args:
            target: Its index or its name.
            ax: Axes to draw on: one for the coefficients, or two for the error as well.

        >>> import jaxridge
        >>> path = jaxridge.ridge_path([[-1.0], [1.0]], [0.0, 4.0], [0.1, 1.0], cv=None)
        >>> figure = path.plot()
        """
        from jaxridge.plots import path

        names = self._layout.targets
        i = position("target", target, names)
        of = f" of {names[i]}" if len(names) > 1 else ""
        standardised = self._predictor.model.standardize
        scale = self._to_standardised[i] if standardised else 1
        kind = "standardised " if standardised else ""
        coefs = self._closed_form.coef[:, i] * scale
        trained = self._trained and self._trained.coef[:, i] * scale
        trace = path.CoefficientPaths(
            self.lams, self.df, coefs, trained, self.features, f"{kind}coefficient{of}"
        )
        test = None
        if self.test_error is not None:
            label = "test error, all targets" if of else "test error"
            if trained is not None:
                label += ", trained"
            test = path.TestCurve(label, self.test_error)
        if self.cv is None:
            return path.draw(trace, None, test, ax=ax)
        assert self.cv_error_per_target is not None and self._cv_se_per_target is not None
        assert self.lam_min is not None and self.lam_1se is not None
        others = {
            degree: (other.lams, other.cv_error_per_target[:, i])
            for degree, other in self.by_degree.items()
            if degree != self.degree and other.cv_error_per_target is not None
        }
        errors = path.ValidationCurve(
            label=f"{self.cv} error{of}"
            + (f", degree {self.degree}" if others else "")
            + ("" if trained is None else ", closed form"),
            error=self.cv_error_per_target[:, i],
            se=self._cv_se_per_target[:, i],
            lam_min=np.broadcast_to(self.lam_min, len(names))[i],
            lam_1se=np.broadcast_to(self.lam_1se, len(names))[i],
            others=others,
            chosen_by=", all targets" if of and not np.ndim(self.lam_min) else "",
        )
        return path.draw(trace, errors, test, ax=ax)

    def _statistics(self) -> dict[str, np.ndarray]:
        radius = self.radius if self.radius.ndim == 1 else np.linalg.norm(self.radius, axis=1)
        estimated = {} if self.df_se is None else {"df_se": self.df_se}
        columns = {"lam": self.lams, "df": self.df, **estimated, "radius": radius}
        for name in ("train_error", "cv_error", "cv_se", "test_error", "coef_error", "status"):
            if getattr(self, name) is not None:
                columns[name] = getattr(self, name)
        return columns

    def _brief(self) -> pd.DataFrame:
        marks = np.full(len(self.lams), "", object)
        for name, lam in [("min", self.lam_min), ("1se", self.lam_1se)]:
            if lam is not None and np.ndim(lam) == 0:
                marks[self.lams == lam] += f" {name}"
        spread = np.linspace(0, len(marks) - 1, len(marks) if len(marks) <= 2 * SHOWN else SHOWN)
        shown = np.union1d(spread.round().astype(int), np.flatnonzero(marks != ""))
        exact = ("df", "df_se", "cv_error", "cv_se") if self._trained else ()
        table = frame({**self._statistics(), "": marks}).iloc[shown]
        return table.rename(columns={name: f"{name} (exact)" for name in exact})

    def _notes(self) -> list[str]:
        notes = [f"{len(self.lams)} lams, {len(self.features)} features, degree {self.degree}."]
        if self.df_se is not None:
            notes.append("The Krylov solver was used, so df is an estimate.")
        if self.cv == TUNED:
            notes.append("The groups' lams were tuned on this error, so it is no held-out error.")
        elif self.cv is not None:
            shared = len(self._layout.targets) > 1 and isinstance(self.lam_min, float)
            error = "error, relative to each target's variance," if shared else "error"
            notes.append(
                f"The {self.cv} {error} is least at lam {lam_text(self.lam_min)}, and within one "
                f"standard error up to lam {lam_text(self.lam_1se)}."
            )
        if self.by_degree:
            least = (
                f"{d}: {np.nanmin(p.cv_error):.4g}"
                for d, p in self.by_degree.items()
                if p.cv_error is not None
            )
            notes.append(f"Least error by degree: {', '.join(least)}.")
        if self.coef_error is not None:
            notes.append(
                f"The trained path is within {self.coef_error.max():.1e} of the exact one. "
                "Its df and any held-out errors are those of the closed form."
            )
        return notes
