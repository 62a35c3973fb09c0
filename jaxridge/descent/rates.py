"""Learning rates and step budgets, from the Hessian's extreme eigenvalues m and M."""

import numpy as np

from jaxridge.descent.bridge import Method
from jaxridge.descent.loop import Setting
from jaxridge.descent.options import Options
from jaxridge.descent.task import Task
from jaxridge.numerics.arrays import Array, namespace, nonzero

N_RATES = 9  # searched, evenly spaced on a log scale
FLAT = 0.25  # the share of a searched run before its rate starts to fall
FALL = 1e-8  # what the rate has fallen by at the end


def condition(task: Task) -> Array:
    return namespace(task.M).where(task.m > 0, task.M / nonzero(task.m), np.inf)


def searched(method: Method, options: Options) -> bool:
    return options.automatic and method.tuning == "search"


def budget(method: Method, options: Options, task: Task) -> int:
    """Enough steps for gradient descent at this conditioning, within a few seconds' work."""
    if options.steps is not None:
        return options.steps
    if method.tuning == "line_search":
        return 10_000
    work = (task.A.shape[0] + (method.batch_size or 0)) * np.prod(task.shape) + 2_000
    most = max(int(4e9 / work), 10_000)
    if searched(method, options):
        return min(most, 32_000 if method.batch_size else 128_000)
    return int(np.clip(50 * condition(task), 10_000, most))


def setting(method: Method, options: Options, task: Task, steps: int, choice: Array = 0) -> Setting:
    """The run that the options ask for. If its rate is searched, the `choice`-th candidate."""
    xp = namespace(task.M)
    rate, momentum, decay = options.learning_rate, 0.9, 0.0
    if searched(method, options):
        rate, decay = _candidate(method, task, choice), -np.log(FALL) / (1 - FLAT) / max(steps, 1)
    elif options.automatic and method.tuning == "gradient":
        rate = 2 / (task.M + xp.maximum(task.m, task.M / 1e3))  # never on the edge of stability
    elif options.automatic and method.tuning == "momentum":
        # Polyak's values. Tuned for more than the steps can resolve, they would only oscillate.
        root = xp.sqrt(xp.minimum(condition(task), max(steps / 10, 1.0) ** 2))
        rate, momentum = 4 / task.M / (1 + 1 / root) ** 2, ((root - 1) / (root + 1)) ** 2
    elif options.automatic or callable(rate):
        rate = 1.0

    def real(value: Array) -> Array:
        return xp.asarray(value, task.M.dtype)

    return Setting(
        real(rate), real(momentum), np.int32(FLAT * steps), real(decay), np.int32(steps),
        real(options.tol), xp.asarray(options.random_state, np.uint32),
    )  # fmt: skip


def _candidate(method: Method, task: Task, choice: Array) -> Array:
    """Rates that scale the gradient go as 1/M, and those that normalise it as the distance to go.
    Preconditioning makes both about 1; without it the candidates span the two."""
    xp = namespace(task.M)
    gradient = task.first_gradient
    distance = nonzero(xp.max(abs(gradient) / nonzero(2 * task.lengths**2)[:, None]))
    low, high = 3e-3 * xp.minimum(distance, 1 / task.M), 3 * xp.maximum(distance, 1 / task.M)
    return method.preset.scale * high * (low / high) ** (choice / (N_RATES - 1))
