"""What theory says of gradient descent and momentum on a quadratic."""

import numpy as np

from jaxridge.descent.bridge import Method
from jaxridge.descent.loop import Setting
from jaxridge.descent.task import Task, hessian, prepare
from jaxridge.numerics.arrays import Array, nonzero
from jaxridge.problem.quadratic import Problem

MAX_DIRECTIONS = 2000  # beyond it, the eigenvectors cost more than the picture is worth


def stability_limit(method: Method, M: Array, momentum: Array = 0.9) -> Array | None:
    """The constant rate above which a linear method diverges; None for the others."""
    if (linear := _linear(method, momentum)) is None:
        return None
    beta, nesterov = linear
    return 2 * (1 + beta) / M / (1 + 2 * beta * nesterov)


def predicted_rate(method: Method, task: Task, setting: Setting) -> float | None:
    """By how much a step of a linear method shrinks the error along its slowest direction."""
    linear = _linear(method, setting.momentum)
    if linear is None or setting.decay or method.batch_size:
        return None
    beta, nesterov = linear
    pull = setting.rate * np.array([task.m, task.M])
    # The error obeys eₖ₊₁ = trace·eₖ − determinant·eₖ₋₁.
    determinant = beta * (1 - pull * nesterov)
    trace = 1 - pull + determinant
    return float(abs(abs(trace) / 2 + np.emath.sqrt(trace**2 / 4 - determinant)).max())


def along_directions(
    problem: Problem, lam: float, precondition: str, errors: Array
) -> tuple[Array, Array] | None:
    """The Hessian's eigenvalues, and the size of each error in θ along each eigenvector."""
    if len(problem.d) > MAX_DIRECTIONS:
        return None
    task = prepare(problem, lam, precondition)
    values, vectors = np.linalg.eigh(hessian(task))
    if task.T.ndim == 1:
        parts = vectors.T @ (errors / nonzero(task.T)[:, None])
    else:  # TᵀHT = I, so T⁻¹ = TᵀH
        curved = task.A.T @ (problem.A @ errors) + lam * task.T.T @ (task.d[:, None] ** 2 * errors)
        parts = vectors.T @ (2 * curved)
    sizes = np.linalg.norm(parts, axis=-1)
    return values, sizes / nonzero(np.linalg.norm(sizes[0]))


def _linear(method: Method, momentum: Array) -> tuple[Array, bool] | None:
    """The momentum, and whether it is Nesterov's, if each update is linear in the gradients."""
    if method.source not in ("sgd", "momentum", "nesterov") or method.schedule:
        return None
    given = method.preset.defaults | dict(method.hyperparameters)
    beta = momentum if method.tuning == "momentum" else given.get("momentum") or 0.0
    return beta, bool(given.get("nesterov"))
