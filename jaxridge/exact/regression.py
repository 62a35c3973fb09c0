"""A data set with its model, and its closed form in the user's shapes."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jaxridge.exact.direct.fit import fit, fit_radius
from jaxridge.exact.krylov import solver as krylov
from jaxridge.exact.krylov.solver import Krylov
from jaxridge.exact.solution import Solution
from jaxridge.exact.solvers import is_krylov
from jaxridge.numerics.arrays import Array, PerTarget
from jaxridge.problem.data.names import bound
from jaxridge.problem.data.reduce import check_entries, summarize
from jaxridge.problem.data.rows import Data, Layout, Rows
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.factor import factorize
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem, pose
from jaxridge.problem.sample import AnySample, Sample
from jaxridge.problem.sparse.quadratic import SparseProblem, SparseSample, pose_rows
from jaxridge.support.status import AccuracyWarning, DataWarning, warn

P = TypeVar("P", bound=Problem)
FAR_PRIOR = 1e6  # times the error of predicting 0: such a prior is more likely a slip than a belief

REMEDY = (
    "It helps to centre and scale the inputs before a polynomial expansion, to lower the degree, "
    "to drop nearly duplicate columns, or to raise lam."
)


UNPROVEN = (
    "the Krylov road bounds the error by a residual over lam, so it cannot prove a lam that is 0, "
    'or tiny beside the variance of the columns. Raise lam, standardize, or use solver="factor".'
)


@dataclass(frozen=True)
class Regression(ABC):
    """What every study works on: the design seam, with a subclass for each road."""

    model: Model
    why_blurred: ClassVar[str]  # the cause of few digits, and the remedy

    @staticmethod
    def of(data: Data, model: Model, lam: ArrayLike | None = None, *asked: object) -> Regression:
        """`asked` are the values of options that may need a factor, such as "whiten"."""
        model = bound(model, data.layout)
        if is_krylov(data, model, *asked, least_lam=None if lam is None else np.min(lam)):
            return KrylovRegression(model, data)
        return FactorRegression(model, summarize(data, model), data)

    if TYPE_CHECKING:

        @property
        def data(self) -> Data | None: ...
        @property
        def summary(self) -> Summary | None: ...

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    def names(self) -> list[str]:
        return self.layout.names(self.model)

    @property
    def features(self) -> Features:
        return self.layout.features(self.model)

    @cached_property
    def problem(self) -> Problem:
        return _checked(self.pose())

    @abstractmethod
    def pose(self, *, centring: bool = True) -> Problem:
        """With `centring=False` a free intercept stays an unknown."""

    @abstractmethod
    def on(self, problem: Problem, data: Data) -> Problem:
        """A problem from `pose`, with its error taken on other rows."""

    @abstractmethod
    def sample(self, problem: Problem) -> AnySample:
        """The rows behind a problem from `pose`, for minibatches."""

    @abstractmethod
    def fit(self, lam: PerTarget | None, radius: PerTarget | None = None) -> Solution:
        """The closed form, with an axis for the targets."""

    def solve(self, lam: PerTarget | None, radius: PerTarget | None = None) -> Solution:
        """`fit`, with a warning if few digits are left."""
        solution = self.fit(lam, radius)
        if solution.status != "converged":
            warnings.warn(self._doubt(solution), AccuracyWarning, stacklevel=4)
        return solution

    @abstractmethod
    def _doubt(self, solution: Solution) -> str: ...


@dataclass(frozen=True)
class FactorRegression(Regression):
    """The rows, reduced to their summary. Without `data`, only that is left of them."""

    summary: Summary
    data: Data | None
    why_blurred = f"the problem is ill-conditioned there. {REMEDY}"

    @property
    def layout(self) -> Layout:
        assert self.summary.layout is not None
        return self.summary.layout

    @property
    def rows(self) -> Data | None:
        """What refinement may read. Sharded rows stay on their devices."""
        return None if self.data is None or self.data.sharded else self.data

    def pose(self, *, centring: bool = True) -> Problem:
        return pose(self.summary, self.model, centring=centring)

    def on(self, problem: Problem, data: Data) -> Problem:
        return problem.on(summarize(data, self.model, scored=True))

    def sample(self, problem: Problem) -> AnySample:
        if self.data is None:
            raise ValueError("Minibatches need the rows, and a summary has none: use fit.")
        if self.data.sparse:
            by_rows = KrylovRegression(self.model, self.data)
            return by_rows.sample(by_rows.pose(centring=problem.centred))
        return Sample.of(
            problem, self.data.collect("minibatches").counted().floats(), self.features
        )

    def fit(self, lam: PerTarget | None, radius: PerTarget | None = None) -> Solution:
        if radius is None:
            assert lam is not None
            solution = fit(self.problem, self.model, lam, self.rows)
        else:
            radii = np.broadcast_to(radius, self.problem.c.shape)
            solution = fit_radius(self.problem, self.model, radii, self.rows)
        if not self.summary.unsure:
            return solution
        # No direction was proven null, which does not make the rank full.
        solution = replace(solution, rank=int(factorize(self.problem, 0.0).rank))
        return replace(solution, status="inaccurate", digits=0.0) if self.rows is None else solution

    def _doubt(self, solution: Solution) -> str:
        cause = f"condition number {solution.condition:.1e}"
        if solution.rank is not None and solution.rank < min(self.problem.A.shape):
            cause = f"columns that are collinear to within rounding leave rank {solution.rank}"
        text = (
            f"The coefficients have only about {solution.digits:.0f} correct digits: the "
            f"problem is ill-conditioned ({cause}). "
        )
        if self.rows is None:
            text += "A fit on all the rows at once could do better. "
        return text + REMEDY


@dataclass(frozen=True)
class KrylovRegression(Regression):
    """The rows, kept sparse, and read only through products."""

    data: Data
    summary: None = None
    why_blurred = UNPROVEN

    @property
    def layout(self) -> Layout:
        return self.data.layout

    @cached_property
    def collected(self) -> Rows:
        rows = self.data.collect("the Krylov road")
        check_entries(rows, self.layout, self.model)
        return rows

    @cached_property
    def problem(self) -> SparseProblem:
        return _checked(self.pose())

    @cached_property
    def krylov(self) -> Krylov:
        return Krylov.of(self.problem)

    def pose(self, *, centring: bool = True) -> SparseProblem:
        return pose_rows(self.collected.counted(), self.layout, self.model, centring=centring)

    def on(self, problem: Problem, data: Data) -> Problem:
        assert isinstance(problem, SparseProblem)
        return problem.on_rows(replace(self, data=data).collected.counted(), self.features)

    def sample(self, problem: Problem) -> AnySample:
        assert isinstance(problem, SparseProblem)
        return SparseSample(problem.A, problem.z)

    def fit(self, lam: PerTarget | None, radius: PerTarget | None = None) -> Solution:
        if radius is not None:
            radii = enumerate(np.broadcast_to(radius, self.problem.c.shape))
            lam = np.array([krylov.lam_at_radius(self.krylov, r, target) for target, r in radii])
        assert lam is not None
        return krylov.fit(self.krylov, lam)

    def _doubt(self, solution: Solution) -> str:
        return (
            f"The coefficients have only {solution.digits:.0f} proven digits at lam "
            f"{np.min(solution.lam):g}: {UNPROVEN}"
        )


def _checked(problem: P) -> P:
    if problem.prior is not None:
        spread = problem.spread
        if (miss := (problem.y_norm / np.where(spread > 0, spread, np.inf)).max()) > FAR_PRIOR:
            warn(
                f"The prior's own predictions miss y by {miss:.0e} times its spread, which costs "
                "paths and intervals that many digits. A prior is in the coefficients' units.",
                DataWarning,
            )
    return problem


def shaped(solution: Solution, layout: Layout) -> Solution:
    """Without the axis for the targets, if y had none."""

    def shape(coef: Array, intercept: Array) -> Params:
        return Params(layout.shape(coef, -2), layout.shape(intercept))

    return replace(
        solution,
        **shape(solution.coef, solution.intercept)._asdict(),
        lam=float(np.ravel(solution.lam)[0]) if np.size(solution.lam) == 1 else solution.lam,
        low=solution.low and shape(*solution.low),
    )
