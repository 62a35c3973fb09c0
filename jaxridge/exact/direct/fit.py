"""The closed form of a summary at one lam: solve, and refine against the rows if need be."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxridge.exact import method
from jaxridge.exact.direct.refine import refine, squared_error
from jaxridge.exact.direct.spectrum import decompose
from jaxridge.exact.method import DenseFactor
from jaxridge.exact.solution import Solution, at_each_lam
from jaxridge.numerics import double
from jaxridge.numerics.arrays import Array, PerTarget, hosted, nonzero, norms
from jaxridge.numerics.double import Double
from jaxridge.numerics.parallel import blas_threads
from jaxridge.numerics.placement import kernel
from jaxridge.problem import accuracy
from jaxridge.problem.data.null import Null
from jaxridge.problem.data.rows import Data
from jaxridge.problem.data.summary import MAX_WIDE
from jaxridge.problem.factors.cholesky import Cholesky, NormalEquations, has_dual_form
from jaxridge.problem.factors.dual import RowSpace, row_products, scaled_rows
from jaxridge.problem.factors.qr import QR
from jaxridge.problem.factors.reduced import Basis, Reduced, full_rank_form
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import Matrix
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem

PLENTY_OF_DIGITS = 13  # a small problem with this many is not refined
CHEAP = 50_000  # rows × features × targets, up to which refining takes a few milliseconds
MAX_REFINABLE = 1e12  # the condition number up to which refinement is sure to converge
NEWTON_STEPS = 6  # on the multiplier of a radius; each doubles its digits
ON_THE_SPHERE = 1e-13  # the relative distance from the radius at which they stop


class Attempt(NamedTuple):
    factor: DenseFactor
    digits: Array


@dataclass(frozen=True)
class DirectSolver:
    problem: Problem
    model: Model
    data: Data | None  # without the rows, nothing can be refined

    def fit(self, lam: PerTarget) -> Solution:
        """At one lam, or at one for each target."""
        if np.ndim(lam) == 0:
            return self._solve(float(lam))
        return at_each_lam(lambda lam, own: self._targets(own)._solve(lam), lam, np.size(lam))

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
        return _with_digits(solution, min(solution.digits, accuracy.as_digits(abs(excess).max())))

    def _targets(self, index: np.ndarray) -> "DirectSolver":
        data = self.data and self.data.targets(index)
        return replace(self, problem=self.problem.targets(index), data=data)

    @np.errstate(all="ignore")  # whatever overflows has no digits
    def _solve(self, lam: float) -> Solution:
        problem = self.problem
        with blas_threads(problem.A):
            factor, digits = method.solve(
                "auto" if _is_exact(problem) else "qr",
                lambda: _equations_of(problem),
                lambda: full_rank_form(problem),
                lambda factor_at: _judged(factor_at(lam)),
            )
        name = "qr" if isinstance(factor, QR) and not factor.reduced.small.squared else "gram"
        params = problem.params(factor.minimiser)
        solution = Solution(*params, lam, "", _rank_of(problem), float(factor.condition), 0.0, name)
        solution = _with_digits(solution, digits)
        if self.data is not None and digits < (wanted := self._digits_wanted(factor.minimiser)):
            solution = self._refined(factor, solution, wanted)
        return solution

    def _digits_wanted(self, theta: Array) -> float:
        """Infinite where the error's norm says too little, and refining is cheap."""
        problem = self.problem
        assert self.data is not None
        if problem.wide and len(theta) > MAX_WIDE:
            return 0.0
        if problem.cancels(theta):
            return np.inf
        if self.data.n_rows * theta.size > CHEAP or self.data.device:
            return accuracy.spare_digits(theta)
        if not (self.model.degree == 1 and problem.squared and not problem.ones):
            return np.inf  # unknowns of unlike sizes, or collinear columns
        terms = np.abs(problem.origin + problem.shift)[: len(theta)] @ np.abs(theta)
        lost = (terms / nonzero(np.abs(problem.params(theta).intercept))).max()
        return PLENTY_OF_DIGITS + np.log10(max(lost, 1))

    def _refined(self, factor: DenseFactor, solution: Solution, wanted: float) -> Solution:
        problem = self.problem
        lam = factor.lam
        assert self.data is not None
        start = hosted(factor.minimiser)
        if isinstance(factor, Cholesky) and factor.equations.dual:
            factor = QR.of(full_rank_form(problem), lam)
        if isinstance(factor, QR) and solution.digits < accuracy.spare_digits(start):
            factor = _best_to_refine(factor, start)
        w, b, digits = refine(self.data, self.model, problem, factor, start, wanted)
        if not np.isfinite(w.high).all() or digits < solution.digits - 1:
            return solution
        if digits < 1:  # beyond its reach, refinement can leave a good fit far behind
            first = Double.of(solution.coef.T), Double.of(solution.intercept)
            errors = [squared_error(self.data, self.model, *each) for each in [(w, b), first]]
            if not errors[0] <= 2 * errors[1]:
                return _with_digits(solution, 0.0)
        low = Params(w.low.T, b.low) if problem.cancels(start) or digits < 1 else None
        refined = replace(solution, coef=w.high.T, intercept=b.high, method="refined", low=low)
        return _with_digits(refined, digits)


def on_its_device(problem: Problem, lam: PerTarget) -> Solution | None:
    """By Cholesky, or None if that leaves no digits to spare. Only the coefficients are fetched.

    Each distinct lam solves for every target, since a subset's shape would compile anew.
    """
    if not _is_exact(problem):
        return None
    dual = problem.null is None
    theta: Array = np.zeros(())
    condition = 1.0
    digits = np.inf
    for each in np.unique(lam):
        found, kappa, correct = _cholesky(replace(problem, null=None), float(each), dual=dual)
        theta = jnp.where(lam == each, found, theta) if theta.ndim else found
        condition = max(condition, float(kappa))
        digits = min(digits, float(correct))
    if digits < accuracy.spare_digits(theta) or problem.cancels(theta):
        return None
    params = problem.params(np.asarray(theta))
    return Solution(*params, lam, "converged", _rank_of(problem), condition, digits, "gram")


@kernel
def _cholesky(problem: Problem, lam: PerTarget, *, dual: bool) -> tuple[Array, Array, Array]:
    """A summary with dependent columns is on the host, so a tall one here has none."""
    if not dual:
        problem = replace(problem, null=Null.empty(len(problem.d)))
    factor, digits = _judged(Cholesky.of(_equations_of(problem), lam))
    return factor.minimiser, factor.condition, digits


def _best_to_refine(factor: QR, theta: Array) -> QR:
    """The penalty alone can settle what the rows do not see, without the rounding of a basis."""
    problem, _, basis = factor.reduced
    if not (factor.lam and basis.steps and basis.certain):
        return factor
    whole = QR.of(Reduced.unchanged(problem), factor.lam)
    if not whole.condition < MAX_REFINABLE:
        return factor
    return max(factor, whole, key=lambda each: float(each.digits(theta, precision=double.EPSILON)))


def _is_exact(problem: Problem) -> bool:
    """Whether the null space has no error, which only the estimate of a QR allows for."""
    null = problem.null
    if null is None:
        return problem.wide and has_dual_form(problem) and len(problem.A) > 0
    tied = isinstance(problem.penalty, Matrix) and len(null.dependent) > 0
    return null.certain and problem.noise is None and not null.error.any() and not tied


def _equations_of(problem: Problem) -> NormalEquations:
    if problem.null is not None:
        return NormalEquations.of(full_rank_form(problem))
    B, inverse = scaled_rows(problem)
    basis = Basis((RowSpace(B.T, inverse),))
    return NormalEquations.of_dual(problem, row_products(problem), problem.z, problem.y_norm, basis)


def _judged(factor: DenseFactor) -> Attempt:
    if isinstance(factor, QR):
        return Attempt(factor, factor.digits())
    problem = factor.equations.problem
    if problem.noise is None:
        return Attempt(factor, factor.digits())
    # Very wide rows were not tested for dependencies, so each has its part of the inputs' rounding.
    each = norms((problem.noise / problem.d)[:, None]) / len(problem.A) ** 0.5
    return Attempt(factor, factor.digits(noise=factor.noise(each.repeat(len(problem.A)))))


def _rank_of(problem: Problem) -> int:
    """Of the data alone."""
    if problem.null is not None:
        return len(problem.d) - len(problem.null.dependent)
    return int(np.count_nonzero(full_rank_form(problem).small.lengths))


def _with_digits(solution: Solution, digits: Array | float) -> Solution:
    status = "inaccurate" if digits < accuracy.few_digits(solution.coef) else "converged"
    return replace(solution, digits=float(digits), status=status)
