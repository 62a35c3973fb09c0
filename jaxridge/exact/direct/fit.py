"""The closed form for NumPy data: judge the conditioning, and do as much as it takes."""

from dataclasses import replace

import numpy as np

from jaxridge.exact.direct import easy
from jaxridge.exact.direct.refine import misfit, refine
from jaxridge.exact.direct.spectrum import decompose
from jaxridge.exact.solution import MAX_DIGITS, Solution, basis_digits, few_digits, predicted_digits
from jaxridge.numerics.arrays import Array, hosted, nonzero
from jaxridge.numerics.double import Double
from jaxridge.numerics.parallel import serial_if_small
from jaxridge.problem.data.rows import Data, Rows
from jaxridge.problem.data.summary import MAX_WIDE
from jaxridge.problem.dual import Basis, narrow
from jaxridge.problem.factor import Factor, factorize
from jaxridge.problem.model.options import Model
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem, for_every_lam

ENOUGH_DIGITS = 10.5  # a large problem with this many is left as it is
PLENTY_OF_DIGITS = 13  # and so is a small one with this many
CHEAP = 50_000  # rows × features × targets, up to which refining takes a few milliseconds
MAX_PRIMAL = 1e12  # the condition number up to which refinement is sure to converge
SATURATED = 1e13  # one that may be the rounding of a long sum, which hides a worse one


def fit(problem: Problem, model: Model, lam: float | np.ndarray, data: Data | None) -> Solution:
    """Solve at one lam, or at one for each target. Without `data`, nothing can be refined."""
    if isinstance(lam, float) or np.ndim(lam) == 0:
        return _fit(problem, model, float(lam), data)
    groups = [np.flatnonzero(lam == value) for value in np.unique(lam)]
    fits = [
        _fit(problem.targets(group), model, lam[group[0]], data and data.targets(group))
        for group in groups
    ]
    back = np.argsort(np.concatenate(groups))

    def gather(parts: list[Params]) -> Params:
        return Params(*(np.concatenate(field)[back] for field in zip(*parts)))

    lows = [f.low or Params(0 * f.coef, 0 * f.intercept) for f in fits]
    return replace(
        min(fits, key=lambda f: f.digits),
        **gather([Params(f.coef, f.intercept) for f in fits])._asdict(),
        lam=lam,
        low=gather(lows) if any(f.low for f in fits) else None,
    )


def fit_radius(problem: Problem, model: Model, radius: np.ndarray, data: Data | None) -> Solution:
    """Minimise the MSE within the radius. Each target gets its own multiplier."""
    spectrum = decompose(problem)
    lam = spectrum.lam_at_radius(radius)
    for _ in range(6):  # Newton steps on the accurate solution, if the spectrum was not accurate
        solution = fit(problem, model, lam, data)
        norm = problem.radius(problem.theta(Params(solution.coef, solution.intercept)))
        excess = np.where((lam > 0) | (norm > radius), norm / radius - 1, 0)
        if (abs(excess) < 1e-13).all():
            break
        lam = np.maximum(lam + excess / nonzero(spectrum.shrink_rate(lam)), lam / 10)
    missed = -np.log10(max(abs(excess).max(), 1e-15))
    return _judged(replace(solution, digits=max(min(solution.digits, missed), 0.0)))


def _fit(problem: Problem, model: Model, lam: float, data: Data | None) -> Solution:
    def enough(solution: Solution, theta: Array) -> bool:
        return data is None or not _worth_refining(problem, model, solution, theta, data.n_rows)

    if found := easy.solve(problem, lam, _plain_rows(data, model), enough):
        return _judged(found)
    with serial_if_small(problem.A):
        small, basis = narrow(problem)
        factor = factorize(small, lam)
        solution, theta = _unrefined(problem, small, basis, factor, lam)
    if data is None or enough(solution, theta):
        return _judged(solution)
    if (problem.wide and len(theta) > MAX_WIDE) or (solution.digits > 0 and not factor.keep.all()):
        return _judged(solution)
    most = float(basis_digits(problem, basis, factor, factor.minimiser()))
    if lam and problem.wide and solution.rank == len(problem.A):
        # Independent rows hide no doubtful dependence, so the penalty alone may fix the rest.
        primal = factorize(problem, lam)
        if primal.keep.all() and primal.condition < MAX_PRIMAL:
            basis, factor, most = Basis(), primal, MAX_DIGITS
    with np.errstate(over="ignore", invalid="ignore"):
        refined = refine(data, model, problem, basis, factor, lam, hosted(theta))
        w, b = refined.coef.T, refined.intercept
        stalled = factor.condition > SATURATED and refined.digits < ENOUGH_DIGITS
        digits = min(refined.digits, most) if factor.keep.all() and not stalled else 0.0
        if not np.isfinite(w.high).all() or digits < solution.digits - 1:
            return _judged(solution)
        if digits < 1:  # beyond its reach, refinement can leave a good fit far behind
            plain = misfit(data, model, Double.of(solution.coef.T), Double.of(solution.intercept))
            if not misfit(data, model, refined.coef, b) <= 2 * plain:
                return _judged(replace(solution, digits=0.0))
    low = Params(w.low, b.low) if problem.cancels(theta) or digits < 1 else None
    return _judged(
        replace(solution, coef=w.high, intercept=b.high, digits=digits, method="refined", low=low)
    )


def _plain_rows(data: Data | None, model: Model) -> Rows | None:
    """The rows, if they are one array whose columns are the features."""
    if data is None or model.degree > 1 or data.layout.levels or not isinstance(data.source, Rows):
        return None
    return data.source if isinstance(data.source.X, np.ndarray) else None


def _worth_refining(
    problem: Problem, model: Model, solution: Solution, theta: Array, n_rows: int
) -> bool:
    if n_rows * solution.coef.size > CHEAP:
        return float(solution.digits) < ENOUGH_DIGITS or problem.cancels(theta)
    # Unknowns of unlike sizes or collinear columns leave the lesser coefficients fewer digits.
    if model.degree > 1 or problem.ones or solution.method == "qr":
        return True
    # An intercept far smaller than the terms that make it has fewer digits than the coefficients.
    terms = np.abs(solution.coef) @ np.abs(problem.origin + problem.shift)[: problem.n_features]
    lost = np.log10(max((terms / nonzero(np.abs(solution.intercept))).max(), 1))
    return float(solution.digits) - lost < PLENTY_OF_DIGITS


def _unrefined(
    problem: Problem, small: Problem, basis: Basis, factor: Factor, lam: float
) -> tuple[Solution, Array]:
    """The solution from one factor, and its θ."""
    theta = basis.lift(factor.minimiser())
    digits = float(predicted_digits(problem, small, basis, factor))
    if digits == 0:  # the way to the least norm may lead along directions that are not truly null
        basic = basis.lift(factor.back(factor.z))
        with np.errstate(over="ignore", invalid="ignore"):
            theta = np.where(problem.loss(theta, lam) <= 2 * problem.loss(basic, lam), theta, basic)
    method = "gram" if factor.squared else "qr"
    params = problem.params(theta)
    return Solution(*params, lam, "", rank(problem), factor.condition, digits, method), theta


@for_every_lam
def rank(problem: Problem) -> int:
    """Of the data alone: with a penalty, the factor's own rank is full."""
    small, basis = narrow(problem)
    if problem.null is not None and basis.Q is None:
        return len(problem.d) - len(problem.null.dependent)
    if basis.R is not None and not basis.free:  # the rows' Gram matrix was well conditioned
        return len(small.A)
    return int(factorize(small, 0.0).rank)


def _judged(solution: Solution) -> Solution:
    status = "converged" if solution.digits >= few_digits(solution.coef) else "inaccurate"
    return replace(solution, status=status, condition=float(solution.condition))
