"""The stability limits of a sweep's minibatch cells. They cost time, so only a reader pays it."""

import jax
import numpy as np

from jaxridge.descent.expectation import stability
from jaxridge.descent.expectation.course import quadratic_of
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.options import Options
from jaxridge.descent.trainer import Trainer
from jaxridge.numerics.arrays import Array

MAX_WORK = 4e11  # floating-point operations for all of a sweep's limits: some tens of seconds


def with_minibatches(
    known: Array, trainer: Trainer, lams: Array, variants: list[tuple[Optimizer, Options]]
) -> Array | None:
    """`known` has the limits that have a formula, by lam and variant, and NaN for the rest."""
    limits = np.reshape(known, (len(lams), -1)).copy()
    n = len(trainer.sample or ())
    task = trainer.job(lams[0]).task
    like = task.start
    possible = n and (trainer.problem.dense or task.is_population)
    wanted = {
        j: (optimizer, _independent(options, n))
        for j, (optimizer, options) in enumerate(variants if possible else [])
        if np.isnan(limits[0, j]) and stability.repeats(optimizer, like, options.steps or 0)
    }
    cost = stability.cost(n, trainer.problem.A.shape[1])
    if 0 < len(wanted) * len(lams) * cost <= MAX_WORK:
        for i, lam in enumerate(lams):
            with jax.enable_x64(True):
                analysis = stability.Stability(quadratic_of(trainer.problem, trainer.job(lam).task))
            limits[i, list(wanted)] = [
                analysis.limit(optimizer, like, size) for optimizer, size in wanted.values()
            ]
    return None if np.isnan(limits).all() else limits.reshape(known.shape)


def _independent(options: Options, n: int) -> float:
    """The size of an iid batch that is as noisy as one of these."""
    size = options.batch_size or np.inf
    if options.sampling == "iid":
        return size
    return size * (n - 1) / (n - size) if size < n else np.inf
