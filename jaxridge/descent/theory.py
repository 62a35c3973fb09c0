"""What theory says of gradient descent and momentum on a quadratic."""

import numpy as np

from jaxridge.descent import curvature
from jaxridge.descent.curvature import Hessian
from jaxridge.descent.engine import Plan
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.precondition import precondition, whitened
from jaxridge.numerics.arrays import EPSILON, Array, Scalar, nonzero
from jaxridge.problem.quadratic import Problem

MAX_DIRECTIONS = 2000  # beyond it, the eigenvectors cost more than the picture is worth


def momentum(optimizer: Optimizer) -> tuple[float, bool] | None:
    """The momentum, and whether it is Nesterov's, for sgd and its kin."""
    if optimizer.source not in ("sgd", "momentum", "nesterov"):
        return None
    given: dict = {**optimizer.preset.defaults, **optimizer.hyperparameters}
    return float(given.get("momentum") or 0), bool(given.get("nesterov"))


def polyak_momentum(condition: Scalar) -> Scalar:
    """The best momentum at this κ, ((√κ − 1)/(√κ + 1))², in a form that is 1 at κ = ∞."""
    return (1 - 2 / (condition**0.5 + 1)) ** 2


def polyak_growth(condition: Scalar, steps: Scalar) -> Scalar:
    """A bound on the factor by which these steps multiply any error, with Polyak's values."""
    return (1 + 2 * steps) * (1 - 2 / (condition**0.5 + 1)) ** steps


def stability_limit(optimizer: Optimizer, M: Scalar) -> Scalar | None:
    """The constant rate above which such a method diverges on all the rows; None for others."""
    if (linear := momentum(optimizer)) is None:
        return None
    beta, nesterov = linear
    return 2 * (1 + beta) / M / (1 + 2 * beta * nesterov)


def underdamped(optimizer: Optimizer, m: Scalar) -> bool:
    """Whether such a method overshoots even along the flattest direction."""
    beta, nesterov = momentum(optimizer) or (0, False)
    trace, determinant = _characteristic(np.asarray(optimizer.rate) * m, beta, nesterov)
    return beta >= 1 or (not optimizer.schedule.varies and bool(trace**2 < 4 * determinant))


def predicted_rate(plan: Plan, hessian: Hessian) -> float | None:
    """By how much a step of such a method shrinks the error along its slowest direction."""
    optimizer = plan.optimizer
    rate = np.asarray(optimizer.rate)
    linear = momentum(optimizer)
    if optimizer.source == "chebyshev":  # in the limit, it is momentum
        beta = float(polyak_momentum(float(optimizer.traced["condition"])))
        linear = beta, False
        rate = rate * (1 + beta)
    if linear is None or optimizer.schedule.varies or plan.sampler or plan.average_from:
        return None
    extremes = np.array([hessian.least, hessian.largest])
    trace, determinant = _characteristic(rate * extremes, *linear)
    return float(abs(np.abs(trace) / 2 + np.emath.sqrt(trace**2 / 4 - determinant)).max())


def _characteristic(scaled_rate: Array, beta: float, nesterov: bool) -> tuple[Array, Array]:
    """Along an eigenvector, the error obeys eₖ₊₁ = trace·eₖ − determinant·eₖ₋₁.

    `scaled_rate` is the learning rate times the eigenvalue.
    """
    determinant = beta * (1 - scaled_rate * nesterov)
    return 1 - scaled_rate + determinant, determinant


def along_directions(
    problem: Problem, lam: Array, kind: str, errors: Array
) -> tuple[Array, Array] | None:
    """The Hessian's eigenvalues, and the size of each error in θ along each eigenvector."""
    if len(errors[0]) > MAX_DIRECTIONS or not problem.dense:
        return None
    T = precondition(problem, lam, kind).T
    values, vectors = np.linalg.eigh(curvature.matrix(problem, lam, T))
    flat = np.hstack(list(errors))
    if T.ndim == 1:
        along = vectors.T @ (flat / nonzero(T)[:, None])
    else:
        resolved = np.maximum(values, EPSILON * nonzero(values[-1]))
        along = vectors.T @ whitened(problem, lam, T, flat) / resolved[:, None]
    sizes = np.linalg.norm(along.reshape(len(values), len(errors), -1), axis=-1).T
    return values, sizes / nonzero(np.linalg.norm(sizes[0]))
