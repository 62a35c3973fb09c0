"""One optimizer over a grid of lams and learning rates, in one vmapped run."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxridge.descent import driver, rates, theory
from jaxridge.descent.options import split
from jaxridge.numerics import parallel
from jaxridge.numerics.arrays import Array
from jaxridge.problem.objective import Params
from jaxridge.study.inputs import as_data
from jaxridge.study.regression import Regression
from jaxridge.study.report import Report, frame
from jaxridge.study.runs import Trainer
from jaxridge.support import checks, progress


@dataclass(frozen=True, repr=False)
class Sweep(Report):
    """The first axes of each result are lams, learning rates and, if any were given, seeds."""

    optimizer: str
    lams: Array
    learning_rates: Array
    seeds: Array | None
    coefs: Array
    intercepts: Array
    coef_error: Array
    status: Array
    steps: Array
    stability_limit: Array | None  # for each lam, where theory has one
    precondition: str

    def to_frame(self) -> Any:
        axes = {"lam": self.lams, "learning_rate": self.learning_rates}
        axes |= {} if self.seeds is None else {"seed": self.seeds}
        columns = dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij")))
        columns |= {"status": self.status, "steps": self.steps, "coef_error": self.coef_error}
        return frame({name: values.ravel() for name, values in columns.items()})

    def plot(self) -> Any:
        """A heat map of the error, with the stability limit where theory has one."""
        from jaxridge.plots import heat

        title = f"{self.optimizer}, precondition={self.precondition}"
        return heat.draw(self.lams, self.learning_rates, self._worst(), self.stability_limit, title)

    def _worst(self) -> Array:
        """(lams, rates): the largest error over the seeds, and infinity if one diverged."""
        error = np.where(self.status == "diverged", np.inf, self.coef_error)
        return error.reshape(len(self.lams), len(self.learning_rates), -1).max(axis=2)

    def _brief(self) -> Any:
        cells = [
            ["diverged" if e == np.inf else f"{e:.1e}" for e in row] for row in self._worst().T
        ]
        columns = {f"{rate:.3g}": column for rate, column in zip(self.learning_rates, cells)}
        return frame({"lam \\ rate": self.lams, **columns})

    def _notes(self) -> list[str]:
        counts = zip(*np.unique(self.status, return_counts=True))
        worst = "" if self.seeds is None else ", the worst over the seeds"
        return [
            f"coef_error of {self.optimizer} with precondition={self.precondition}{worst}: "
            + ", ".join(f"{count} {status}" for status, count in counts)
            + "."
        ]


def sweep(
    X: Any,
    y: Any,
    optimizer: Any,
    *,
    lams: Any,
    learning_rates: Any,
    steps: int = 1000,
    seeds: Any = None,
    sample_weight: Any = None,
    **options: Any,
) -> Sweep:
    """Train at every lam and constant learning rate, and with every seed of the minibatches.

    It takes the model options and the training options. A cell equals the same run made alone.

    >>> X, y = [[0.0], [1.0], [2.0]], [1.0, 3.0, 4.0]
    >>> sweep(X, y, "sgd", lams=[0.1], learning_rates=[0.5, 2.5], steps=200).status.tolist()
    [['converged', 'diverged']]
    """
    if "learning_rate" in options:
        raise TypeError("A sweep takes learning_rates, not learning_rate.")
    model, training = split({**options, "steps": steps, "learning_rate": 1.0})
    lams = np.atleast_1d(checks.numbers("lams", lams))
    etas = np.atleast_1d(checks.numbers("learning_rates", learning_rates, positive=True))
    if seeds is not None:
        seeds = np.array([checks.integer("A seed", s, minimum=0) for s in np.ravel(seeds)])
    data = as_data(X, y, sample_weight)
    grid = (len(lams), len(etas), *(() if seeds is None else checks.numbers("seeds", seeds).shape))
    cells = len(lams) * len(etas) * (1 if seeds is None else len(seeds))
    values = (data.layout.features(model).count(len(data.layout.inputs)) + 1) * len(
        data.layout.targets
    )
    checks.fits_in_memory(
        cells * (3 * values + 20), f"A sweep of {cells:,} runs", "Use a coarser grid."
    )
    regression = Regression.of(data, model, lams)
    trainer = Trainer(regression, optimizer, training)
    variants = itertools.product(etas, [training.random_state] if seeds is None else seeds % 2**32)
    each = [replace(training, learning_rate=eta, random_state=seed) for eta, seed in variants]
    code, taken, theta, M = _train(trainer, lams, each)

    status, error = [], []
    for lam, codes, thetas in zip(lams, code, theta):
        exact = regression.solve(lam)
        graded = trainer.verdict(codes, thetas, Params(exact.coef, exact.intercept), lam)
        status.append(graded[0])
        error.append(graded[1])
    coefs, intercepts = trainer.problem.params(theta.reshape(*grid, *theta.shape[2:]))
    return Sweep(
        trainer.method.name,
        lams,
        etas,
        seeds,
        data.layout.shape(coefs, -2),
        data.layout.shape(intercepts),
        coef_error=np.reshape(error, grid),
        status=np.reshape(status, grid),
        steps=taken.reshape(grid).astype(int),
        stability_limit=theory.stability_limit(trainer.method, M),
        precondition=training.precondition,
    )


def _train(trainer: Trainer, lams: Array, each: list[Any]) -> list[Array]:
    """Codes, steps and θ for each lam and options, and the largest curvature at each lam."""
    method, device, M = trainer.method, jax.default_device.value, []

    def cells() -> Any:
        for i, lam in enumerate(lams):
            progress.report("Sweeping", i + 1, len(lams))
            task = trainer.task(lam)
            M.append(task.M)
            yield from ((task, rates.setting(method, one, task, one.steps)) for one in each)

    def run(chunk: tuple[list, list, int]) -> list[Array]:
        tasks, settings, count = chunk
        with jax.enable_x64(True), jax.default_device(device):  # each thread has its own
            outcome = driver.Runs(method, tasks, record=False).run(settings)
        return [a[:count] for a in (outcome.code, outcome.last.step, outcome.last.theta)]

    # A step is many small operations, which XLA spreads over the cores poorly.
    with jax.enable_x64(True):
        chunks = driver.in_chunks(cells(), len(lams) * len(each), paired=True)
        found = parallel.in_pairs(run, chunks)
    fields = (np.concatenate(parts) for parts in zip(*found))
    return [*(a.reshape(len(lams), len(each), *a.shape[1:]) for a in fields), np.array(M)]
