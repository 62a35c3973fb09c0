"""The closed form at one lam, for NumPy data: solve, refine if need be, and check the answer."""

from dataclasses import dataclass, replace

import numpy as np

from jaxridge.exact.direct import small
from jaxridge.exact.direct.refine import ENOUGH_DIGITS, refine, squared_error
from jaxridge.exact.direct.spectrum import decompose
from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import Array, PerTarget, hosted, nonzero
from jaxridge.numerics.double import Double
from jaxridge.numerics.parallel import serial_if_small
from jaxridge.problem import accuracy
from jaxridge.problem.data.rows import Data, Rows
from jaxridge.problem.data.summary import MAX_WIDE, Summary
from jaxridge.problem.dual import reduced_form
from jaxridge.problem.factor import factorize
from jaxridge.problem.factorization import Factorization
from jaxridge.problem.model.options import Model
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem, cached_per_problem

PLENTY_OF_DIGITS = 13  # a small problem with this many is not refined
CHEAP = 50_000  # rows × features × targets, up to which refining takes a few milliseconds
MAX_REFINABLE = 1e12  # the condition number up to which refinement is sure to converge
MAX_UNREDUCED = 3000  # features of wide rows, up to which a square factor takes only seconds
NEWTON_STEPS = 6  # on the multiplier of a radius; each doubles its digits
ON_THE_SPHERE = 1e-13  # the relative distance from the radius at which they stop


@dataclass(frozen=True)
class DirectSolver:
    problem: Problem
    summary: Summary  # that the problem was posed from
    model: Model
    data: Data | None  # without the rows, nothing can be refined

    def fit(self, lam: PerTarget) -> Solution:
        """At one lam, or at one for each target."""
        solution = self._each_lam(lam, unreduced=False)
        passed = self._passes(solution)
        if not passed or (_is_inaccurate(solution) and not reduced_form(self.problem)[1].identity):
            again = self.fit_unreduced(lam)
            if again is not None and (again.digits > solution.digits * passed):
                return again
        return _with_status(solution if passed else replace(solution, digits=0.0))

    def fit_unreduced(self, lam: PerTarget) -> Solution | None:
        """With no change of unknowns. None if that is too large, or fails the check as well."""
        if self.problem.wide and len(self.problem.d) > MAX_UNREDUCED:
            return None
        solution = self._each_lam(lam, unreduced=True)
        return _with_status(solution) if self._passes(solution) else None

    def fit_radius(self, radius: np.ndarray) -> Solution:
        """Minimise the MSE within the radius. Each target gets its own multiplier."""
        problem = self.problem
        spectrum = decompose(problem)
        lam = spectrum.lam_at_radius(radius)
        for _ in range(NEWTON_STEPS):  # the spectrum may have fewer digits than a refined fit
            solution = self.fit(lam)
            norm = problem.radius(problem.theta(Params(solution.coef, solution.intercept)))
            excess = np.where((lam > 0) | (norm > radius), norm / radius - 1, 0)
            if (abs(excess) < ON_THE_SPHERE).all():
                break
            lam = np.maximum(lam + excess / nonzero(spectrum.shrink_rate(lam)), lam / 10)
        met = float(accuracy.as_digits(abs(excess).max()))
        return _with_status(replace(solution, digits=min(solution.digits, met)))

    def _passes(self, solution: Solution) -> bool:
        params = Params(solution.coef, solution.intercept)
        return bool(accuracy.passes_check(self.summary, self.problem, solution.lam, params).all())

    def _each_lam(self, lam: PerTarget, *, unreduced: bool) -> Solution:
        if isinstance(lam, float) or np.ndim(lam) == 0:
            return self._solve(float(lam), unreduced)
        groups = [np.flatnonzero(lam == value) for value in np.unique(lam)]
        fits = [self._targets(group)._solve(lam[group[0]], unreduced) for group in groups]
        back = np.argsort(np.concatenate(groups))

        def gather(parts: list[Params]) -> Params:
            return Params(*(np.concatenate(field)[back] for field in zip(*parts)))

        lows = [fit.low or Params(0 * fit.coef, 0 * fit.intercept) for fit in fits]
        return replace(
            min(fits, key=lambda fit: fit.digits),
            **gather([Params(fit.coef, fit.intercept) for fit in fits])._asdict(),
            lam=lam,
            low=gather(lows) if any(fit.low for fit in fits) else None,
        )

    def _targets(self, index: np.ndarray) -> "DirectSolver":
        data = self.data and self.data.targets(index)
        return replace(self, problem=self.problem.targets(index), data=data)

    def _solve(self, lam: float, unreduced: bool) -> Solution:
        problem = self.problem
        if not unreduced and (
            found := small.solve(problem, lam, self._feature_rows(), self._is_enough)
        ):
            return found
        with serial_if_small(problem.A):
            system = (Factorization.unreduced if unreduced else Factorization.of)(problem, lam)
            solution, theta = self._unrefined(system)
        if self._is_enough(solution, theta) or (problem.wide and len(theta) > MAX_WIDE):
            return solution
        if solution.digits > 0 and not system.factor.keep.all():
            return solution
        if lam and problem.wide and solution.rank == len(problem.A):
            # Independent rows leave the rule for rank nothing to drop. So the penalty alone can
            # settle the other directions, which spares them the rounding of a basis.
            whole = Factorization.unreduced(problem, lam)
            if whole.factor.keep.all() and whole.factor.condition < MAX_REFINABLE:
                system = whole
        return self._refined(system, solution, hosted(theta))

    def _unrefined(self, system: Factorization) -> tuple[Solution, Array]:
        """The solution from one factor, and its θ."""
        problem = self.problem
        factor = system.factor
        theta = system.minimiser()
        with np.errstate(over="ignore", invalid="ignore"):
            digits = float(system.digits(theta, self.summary.noise))
            if digits == 0:  # the way to the least norm may lead along directions that are not null
                basic = system.basis.lift(factor.back(factor.z))
                fits = problem.loss(theta, system.lam) <= 2 * problem.loss(basic, system.lam)
                theta = np.where(fits, theta, basic)
        method = "gram" if factor.squared else "qr"
        params = problem.params(theta)
        condition = float(factor.condition)
        return Solution(*params, system.lam, "", rank(problem), condition, digits, method), theta

    @np.errstate(over="ignore", invalid="ignore")
    def _refined(self, system: Factorization, solution: Solution, theta: np.ndarray) -> Solution:
        assert self.data is not None
        w, b, digits = refine(self.data, self.model, system, theta, self.summary.noise)
        if not np.isfinite(w.high).all() or digits < solution.digits - 1:
            return solution
        if digits < 1:  # beyond its reach, refinement can leave a good fit far behind
            start = Double.of(solution.coef.T), Double.of(solution.intercept)
            errors = [squared_error(self.data, self.model, *each) for each in [(w, b), start]]
            if not errors[0] <= 2 * errors[1]:
                return replace(solution, digits=0.0)
        low = Params(w.low.T, b.low) if self.problem.cancels(theta) or digits < 1 else None
        return replace(
            solution, coef=w.high.T, intercept=b.high, digits=digits, method="refined", low=low
        )

    def _feature_rows(self) -> Rows | None:
        """The rows, if they are one array whose columns are the features."""
        data = self.data
        if data is None or not isinstance(data.source, Rows) or data.layout.levels:
            return None
        as_given = isinstance(data.source.X, np.ndarray) and data.layout.features(self.model).linear
        return data.source if as_given and data.source.X.size <= CHEAP else None

    def _is_enough(self, solution: Solution, theta: Array) -> bool:
        """Whether refinement is impossible, or not worth its time."""
        problem = self.problem
        if self.data is None:
            return True
        if self.data.n_rows * solution.coef.size > CHEAP:
            return float(solution.digits) >= ENOUGH_DIGITS and not problem.cancels(theta)
        # Unknowns of unlike sizes or collinear columns leave the lesser coefficients fewer digits.
        if (
            not self.data.layout.features(self.model).linear
            or problem.ones
            or solution.method == "qr"
        ):
            return False
        # So does an intercept that is far smaller than the terms that make it.
        terms = np.abs(solution.coef) @ np.abs(problem.origin + problem.shift)[: problem.n_features]
        lost = np.log10(max((terms / nonzero(np.abs(solution.intercept))).max(), 1))
        return float(solution.digits) - lost >= PLENTY_OF_DIGITS


@cached_per_problem
def rank(problem: Problem) -> int:
    """Of the data alone: with a penalty, the factor's own rank is full."""
    if problem.null is not None and problem.null.certain:
        return len(problem.d) - len(problem.null.dependent)
    reduced, basis = reduced_form(problem)
    if basis.R is not None and not basis.free:  # the rows' Gram matrix was well conditioned
        return len(reduced.A)
    return int(factorize(reduced, 0.0).rank)


def _is_inaccurate(solution: Solution) -> bool:
    return bool(solution.digits < accuracy.few_digits(solution.coef))


def _with_status(solution: Solution) -> Solution:
    status = "inaccurate" if _is_inaccurate(solution) else "converged"
    return solution if solution.status == status else replace(solution, status=status)
