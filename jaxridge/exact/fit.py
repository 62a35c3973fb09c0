"""The closed form for NumPy data: judge the conditioning, and do as much as it takes."""

from dataclasses import replace

import numpy as np

from jaxridge.data.rows import Data
from jaxridge.exact.refine import misfit, refine
from jaxridge.exact.solution import Solution, few_digits, predicted_digits
from jaxridge.exact.spectrum import decompose
from jaxridge.model.options import Model
from jaxridge.numerics.arrays import Array, nonzero, norms
from jaxridge.numerics.double import Double
from jaxridge.numerics.parallel import serial_if_small
from jaxridge.problem.dual import narrow
from jaxridge.problem.factor import Factor, factorize
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem, for_every_lam

ENOUGH_DIGITS = 10.5  # a large problem with this many is left as it is
ALWAYS_REFINE = 50_000  # rows × features × targets, up to which refining takes a few milliseconds
MAX_WIDE_REFINE = 512  # features; refining a wide problem takes a features × features factor
CANCELLATION = 1e3  # predictions whose terms cancel by this factor are summed in double-double


def fit(problem: Problem, model: Model, lam: Array, data: Data | None) -> Solution:
    """Solve at one lam, or at one for each target. Without `data`, nothing can be refined."""
    if np.ndim(lam) == 0:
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


def fit_radius(problem: Problem, model: Model, radius: Array, data: Data | None) -> Solution:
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
    with serial_if_small(problem.A):
        solution, theta, factor, deficient = _unrefined(problem, lam)
    general = model.penalty_matrix is not None or model.prior is not None
    if data is None or general or (problem.wide and len(theta) > MAX_WIDE_REFINE):
        return _judged(solution)
    doubtful = solution.digits < ENOUGH_DIGITS or deficient
    cancels = _cancels(problem, theta)
    if not (doubtful or cancels or data.n_rows * theta.size <= ALWAYS_REFINE):
        return _judged(solution)
    primal = factorize(problem, lam) if problem.wide else factor
    with np.errstate(over="ignore", invalid="ignore"):
        refined = refine(data, model, problem, primal, lam)
    w, b = refined.coef.T, refined.intercept
    worse = problem.wide and not deficient and refined.digits < solution.digits
    if worse or not np.isfinite(w.high).all():
        return _judged(solution)
    if refined.digits < 1:  # beyond its reach, refinement can leave a good fit far behind
        plain = misfit(data, model, Double.of(solution.coef.T), Double.of(solution.intercept))
        with np.errstate(over="ignore", invalid="ignore"):
            if not misfit(data, model, refined.coef, b) <= 2 * plain:
                return _judged(replace(solution, digits=0.0))
    low = Params(w.low, b.low) if cancels or refined.digits < 1 else None
    improved = {"coef": w.high, "intercept": b.high, "digits": refined.digits, "low": low}
    return _judged(replace(solution, method="refined", **improved))


def _unrefined(problem: Problem, lam: float) -> tuple[Solution, Array, Factor, bool]:
    """The solution from one factor, its θ, that factor, and whether the rank falls short."""
    small, basis = narrow(problem)
    factor = factorize(small, lam)
    theta = basis.lift(factor.minimiser())
    digits = float(predicted_digits(problem, small, basis, factor))
    if digits == 0:  # the way to the least norm may lead along directions that are not truly null
        basic = basis.lift(factor.back(factor.z))
        with np.errstate(over="ignore", invalid="ignore"):
            theta = np.where(problem.loss(theta, lam) <= 2 * problem.loss(basic, lam), theta, basic)
    method = "gram" if factor.squared else "qr"
    rank = _rank(small) if lam or small.squared else int(factor.rank)
    solution = Solution(*problem.params(theta), lam, "", rank, factor.condition, digits, method)
    # Below full rank, only refinement can tell an exact dependence from a near one.
    deficient = factor.null is not None or (basis.Q is not None and not small.A.any(axis=0).all())
    return solution, theta, factor, deficient


def _cancels(problem: Problem, theta: Array) -> bool:
    mean = (problem.origin + problem.shift)[: problem.n_features]
    sizes = np.sqrt(np.einsum("ij,ij->j", problem.A, problem.A))
    sizes[: len(mean)] += abs(mean)
    level = np.hypot(problem.y_norm, problem.origin[len(mean) :])
    return bool((norms(sizes[:, None] * theta) > CANCELLATION * level).any())


@for_every_lam
def _rank(problem: Problem) -> int:
    """Of the data alone: with a penalty, the factor's own rank is full."""
    if not problem.squared:
        return int(factorize(problem, 0.0).rank)
    # A Gram product resolves singular values only down to the root of the rounding error.
    A = problem.A / nonzero(norms(problem.A))
    if len(A) == A.shape[1] and abs(np.diag(A)).min() > 1e-3 and _triangular(A):
        return len(A)
    return int(np.linalg.matrix_rank(A, tol=1e-6))


def _triangular(A: Array) -> bool:
    return not np.tril(A, -1).any() or not np.triu(A, 1).any()


def _judged(solution: Solution) -> Solution:
    status = "converged" if solution.digits >= few_digits(solution.coef) else "inaccurate"
    return replace(solution, status=status, condition=float(solution.condition))
