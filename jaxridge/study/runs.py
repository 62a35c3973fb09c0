"""Training for NumPy callers, with every status checked against the closed form."""

import functools
import time
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxridge.descent import lagrangian, theory
from jaxridge.descent.advice import Advice, Case, diagnose
from jaxridge.descent.bridge import Method
from jaxridge.descent.history import History
from jaxridge.descent.leg import Leg, side_by_side
from jaxridge.descent.options import Options
from jaxridge.descent.task import Task, batch_rows, prepare
from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import Array, epsilon, nonzero, norms
from jaxridge.numerics.parallel import serial_if_small
from jaxridge.problem.objective import Params, objective
from jaxridge.problem.quadratic import pose
from jaxridge.study.regression import Regression
from jaxridge.support import checks, status
from jaxridge.support.status import Code


@dataclass(frozen=True)
class Run:
    """One optimizer's result."""

    coef: Array
    intercept: Array
    lam: Array  # with a radius, the multiplier that training found
    status: str
    coef_error: float  # ‖w − w*‖ / ‖w*‖
    loss_gap: float  # J(w) − J(w*)
    advice: Advice | None
    steps: int
    evaluations: int  # of the gradient
    tuning_steps: int  # spent before this run, in the search for its learning rate
    learning_rate: float | None  # None for a finished transformation or a schedule
    predicted_rate: float | None  # theory's factor on the error per step, for sgd and momentum
    precondition: str
    time: float  # seconds, with tuning and without compilation
    compile_time: float
    history: History = field(repr=False)


class Trainer:
    """One optimizer with its options, on one data set."""

    def __init__(self, regression: Regression, optimizer: Any, options: Options) -> None:
        self.regression, self.options = regression, options
        self.method = Method.of(optimizer, options)
        self.problem = pose(
            regression.summary, regression.model, centring=options.precondition != "none"
        )
        self.rows = None
        if options.batch_size:
            if regression.data is None:
                raise ValueError("Minibatches need the rows, and a summary has none: use fit.")
            cells = regression.data.n_rows * len(self.problem.d)
            checks.fits_in_memory(3 * cells, "The expanded rows", "Train without batch_size.")
            rows = regression.data.collect("minibatches").counted().floats()
            self.rows = batch_rows(
                self.problem, rows._replace(X=regression.features.expand(rows.X))
            )

    def task(self, lam: float, target: int | None = None, start: Array = None) -> Task:
        problem, rows = self.problem, self.rows
        if target is not None:
            problem, rows = problem.targets([target]), rows and rows._replace(Y=rows.Y[:, [target]])
        with np.errstate(over="ignore"), serial_if_small(problem.A):
            return prepare(problem, lam, self.options.precondition, rows, start)

    def verdict(self, code: Array, theta: Array, exact: Params, lam: Array) -> tuple[Array, Array]:
        """The status and the coefficient error of any number of runs, by the closed form."""
        coef = self.problem.params(theta).coef
        scale = self.regression.problem
        # Where w* is 0 up to rounding, an error relative to it would mean nothing.
        longest = nonzero(norms(scale.A).max())
        floor = epsilon(coef) * scale.y_norm / (longest + lam * scale.d.max() ** 2 / longest)
        size = np.linalg.norm(exact.coef, axis=-1)
        size = np.where(size > floor, size, nonzero(floor / epsilon(coef)))
        apart = np.linalg.norm(coef - exact.coef, axis=-1)
        miss = self.problem.A @ (theta - self.problem.theta(exact))
        fit = np.linalg.norm(miss, axis=-2) / nonzero(self.problem.y_norm)
        tol = self.options.tol
        close = (apart <= tol * size).all(axis=-1)
        good = close & ((code == Code.converged) | (fit <= 10 * tol).all(axis=-1))
        code = np.where(code == Code.converged, Code.precision_limit, code)
        error = np.linalg.norm(apart, axis=-1) / np.linalg.norm(size, axis=-1)
        return status.names(np.where(good, Code.converged, code)), error

    def run(self, exact: Solution, radius: Array | None = None) -> Run:
        """Train once. `exact` gives lam, unless there is a radius, and then grades the result."""
        started, t = time.perf_counter(), len(self.problem.c)
        with jax.enable_x64(True):
            if radius is not None:
                legs = [self._constrained(i, r) for i, r in enumerate(np.broadcast_to(radius, t))]
            elif np.ndim(exact.lam):
                legs = [
                    self._descend(lam, None, self.options, i) for i, lam in enumerate(exact.lam)
                ]
            else:
                legs = [self._descend(exact.lam, None, self.options)]
            return self._report(legs, exact, time.perf_counter() - started)

    def _descend(self, lam: float, start: Array, options: Options, target: Any = None) -> Leg:
        return Leg.train(self.method, self.task(lam, target, start), options)

    def _constrained(self, target: int, radius: float) -> Leg:
        descend = functools.partial(self._descend, target=target)
        return lagrangian.ascend(self.problem.targets([target]), radius, self.options, descend)

    def _report(self, legs: list[Leg], exact: Solution, seconds: float) -> Run:
        records, lams = side_by_side(legs)
        worst = max(legs, key=lambda leg: (leg.code == Code.diverged, leg.code != Code.converged))
        answer, shape = Params(exact.coef, exact.intercept), self.regression.layout.shape
        statuses, errors = self.verdict(worst.code, records.theta, answer, exact.lam)
        coef, intercept = self.problem.params(records.theta)
        lams = lams[:, 0] if lams.shape[1] == 1 else lams
        steps = records.step.astype(int)  # int32 would overflow in a user's arithmetic
        past = History(steps, *records[1:3], shape(coef, -2), shape(intercept), lams, errors)
        case = Case(
            str(statuses[-1]),
            self.method,
            self.options.precondition,
            worst.task,
            worst.setting,
            past,
        )
        # J is quadratic about its minimum, so the gap needs no difference of near-equal losses.
        miss = records.theta[-1] - self.problem.theta(answer)
        gap = objective(self.problem.A @ miss, self.problem.d[:, None] * miss, exact.lam).sum()
        own_rate = self.method.tuning == "finished" or self.method.schedule
        compile_time = sum(leg.compile_time for leg in legs)
        return Run(
            coef=past.coef[-1],
            intercept=past.intercept[-1],
            lam=lams[-1],
            status=case.status,
            coef_error=float(errors[-1]),
            loss_gap=float(gap),
            advice=diagnose(case),
            steps=case.steps,
            evaluations=sum(leg.evaluations for leg in legs),
            tuning_steps=sum(leg.tuning_steps for leg in legs),
            learning_rate=None if own_rate else float(worst.setting.rate),
            predicted_rate=theory.predicted_rate(self.method, worst.task, worst.setting),
            precondition=self.options.precondition,
            time=seconds - compile_time,
            compile_time=compile_time,
            history=past,
        )
