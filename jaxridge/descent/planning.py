"""From a run as the user asked for it to its plan: the steps, and the rate if theory has one."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxridge.descent import theory
from jaxridge.descent.batches import Sampler
from jaxridge.descent.engine import Plan
from jaxridge.descent.history import Probes
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.options import Options
from jaxridge.descent.precondition import Task, task_for
from jaxridge.descent.schedule import Schedule
from jaxridge.descent.stop import Goal
from jaxridge.numerics.arrays import Array, Scalar, namespace
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.sample import AnySample

MIN_STEPS = 10_000
WORK = 4e9  # multiplications in a budget: a few seconds
STEP_COST = 2000  # of the loop itself, in multiplications
DRAW_COST = 10  # of a random number, likewise
STEPS_PER_KAPPA = 50  # gradient descent gains a digit in about κ steps, and Nesterov may lag
SEARCHED_STEPS = 128_000  # less than WORK allows, as a search repeats them
SEARCHED_BATCHES = 32_000  # the same, with minibatches
MARGIN = 1e-3  # of M, which keeps gradient descent off the edge of stability
MAX_GROWTH = 1 + 1e-3  # of its first loss: a run that ends higher was diverging, if slowly
MAX_NOISY_GROWTH = 4  # with minibatches, whose noise doubles the loss at half the stable rate


class Setup(NamedTuple):
    """One optimizer with its options, on one problem, in NumPy's arrays or in JAX's."""

    problem: Problem
    sample: AnySample | None
    optimizer: Optimizer
    options: Options
    probes: Probes = Probes()
    last_tol: Scalar | None = None  # as in `Goal`, if it is not tol

    def using(self, optimizer: Optimizer) -> Setup:
        """With this optimizer, prepared for the problem's unknowns."""
        problem = self.problem
        prepared = optimizer.for_unknowns(problem.n_features, len(problem.c), problem.ones)
        return self._replace(optimizer=prepared)

    def variant(self, optimizer: Optimizer, options: Options) -> Setup:
        """Another run of one study, whose options are resolved as these are."""
        own = self.options
        options = replace(options, precondition=own.precondition, coef_init=own.coef_init)
        options = replace(options, random_state=own.random_state)  # a generator is drawn once
        return self._replace(options=options).using(optimizer)

    @property
    def tuning(self) -> str:
        """How the rate is found. Theory holds only for the plain method, on all the rows."""
        if self.optimizer.rate is not None:
            return "given"
        tuning = self.optimizer.preset.tuning
        changed = self.optimizer.hyperparameters or self.options.batch_size
        return "search" if changed and tuning in ("gradient", "momentum") else tuning

    @property
    def is_random(self) -> bool:
        """Whether a seed changes anything."""
        unknowns = np.zeros((self.problem.A.shape[1], len(self.problem.c)))
        u = unknowns[:, 0] if unknowns.shape[1] == 1 else unknowns
        return self.sample is not None or replace(self.optimizer, rate=1.0).is_random(u)

    def task(self, lam: Scalar, start: Array | None = None) -> Task:
        """The problem at one lam, from θ = `start`, or else from `coef_init`."""
        return task_for(self.problem, self.sample, self.options, lam, start)

    def steps(self, task: Task) -> int:
        """As given, or enough for gradient descent at this conditioning, within a few seconds."""
        batch_size = self.options.batch_size or 0
        if self.options.steps is not None:
            return self.options.steps
        if self.optimizer.preset.tuning == "line_search":
            return MIN_STEPS
        row = DRAW_COST if task.is_population else 1 / len(task.z)  # beside a pass over A
        work = task.A.size * len(task.c) * (1 + batch_size * row) + STEP_COST
        most = max(int(WORK / work), MIN_STEPS)
        if self.tuning == "search":
            return min(most, SEARCHED_BATCHES if batch_size else SEARCHED_STEPS)
        return int(np.clip(STEPS_PER_KAPPA * task.hessian.working_condition, MIN_STEPS, most))

    def plan(self, task: Task, rate: Scalar = 1.0, steps: Array | int | None = None) -> Plan:
        """The run in numbers. A search proposes the peak `rate`, and may shorten the `steps`."""
        options = self.options
        xp = namespace(task.lam)
        dtype = task.lam.dtype
        steps = self.steps(task) if steps is None else steps
        length = xp.maximum(xp.asarray(steps, dtype), 1)
        optimizer = self._by_theory(task, length)
        if self.tuning == "search":
            optimizer = replace(optimizer, rate=rate)
        if self.tuning in ("search", "parameter_free") and optimizer.preset.scheduled:
            # Under noise a linear fall ends lowest. Without, an exponential one reaches tol.
            shape = options.schedule or ("linear" if options.batch_size else None)
            optimizer = replace(optimizer, schedule=Schedule(shape, steps=None))
        optimizer = replace(optimizer, schedule=optimizer.schedule.over(length))
        sampler = None
        if options.batch_size and task.sample is not None:
            sampler = Sampler.of(len(task.sample), options.batch_size, options.sampling)
        max_growth = MAX_NOISY_GROWTH if sampler else MAX_GROWTH
        tol = xp.asarray(options.tol, dtype)
        last_tol = tol if self.last_tol is None else xp.asarray(self.last_tol, dtype)
        return Plan(
            task=task,
            optimizer=jax.tree.map(lambda number: xp.asarray(number, dtype), optimizer),
            goal=Goal(xp.asarray(steps, np.int32), tol, last_tol, xp.asarray(max_growth, dtype)),
            sampler=sampler,
            seed=xp.asarray(options.random_state, np.uint32),
            average_from=np.asarray(options.average, np.int32) if options.average else None,
            probes=self.probes,
            replica=np.asarray(False),
        )

    def _by_theory(self, task: Task, steps: Array) -> Optimizer:
        """The optimizer, with whatever the Hessian's extreme eigenvalues m and M decide.

        Where m is unknown or too small, it takes the most that the steps can resolve.
        """
        optimizer = self.optimizer
        xp = namespace(task.lam)
        m = task.hessian.least
        M = task.hessian.largest
        rate = 1.0 if optimizer.rate is None else optimizer.rate
        values = {}
        if optimizer.preset.tuning not in ("gradient", "momentum", "chebyshev"):
            return replace(optimizer, rate=rate)
        kappa = task.hessian.working_condition
        is_usable = m > 0
        if self.tuning == "momentum" and self.options.steps is None:  # its first steps climb
            is_usable &= theory.polyak_growth(kappa, steps) <= 1
        kappa = xp.where(is_usable, kappa, xp.maximum(steps / 10, 1) ** 2)
        if optimizer.preset.tuning == "chebyshev":
            values = {"condition": kappa}
        elif optimizer.preset.tuning == "momentum" and not optimizer.hyperparameters:
            values = dict(optimizer.preset.defaults)  # traced as Polyak's is, to compile once
        if self.tuning == "gradient":
            rate = 2 / (M + xp.maximum(m, MARGIN * M))
        elif self.tuning == "momentum":  # Polyak's values
            rate = 4 / M / (1 + 1 / xp.sqrt(kappa)) ** 2
            values = {"momentum": theory.polyak_momentum(kappa)}
        elif self.tuning == "chebyshev":
            rate = 2 / M / (1 + 1 / kappa)
        return replace(optimizer, rate=rate, traced=values | optimizer.traced)


def reproducing(plan: Plan, options: Options) -> tuple[Optimizer, Options]:
    """The optimizer, in Python's floats, and the options that give this plan with no search."""
    used = jax.tree.map(float, plan.optimizer)
    return used, replace(
        options,
        learning_rate=used.learning_rate,
        schedule=used.schedule.shape if used.schedule.varies else options.schedule,
        steps=int(plan.goal.steps),
    )
