"""The training curve before the run: its expected loss at every step, and whether it is stable."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Unpack

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxridge.descent.curvature import Hessian
from jaxridge.descent.expectation import stability, work
from jaxridge.descent.expectation.course import Quadratic, expect, quadratic_of
from jaxridge.descent.expectation.linear import recurrence_of
from jaxridge.descent.expectation.modes import Modes
from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import FitKeywords, split
from jaxridge.descent.planning import MAX_GROWTH, Setup, reproducing
from jaxridge.descent.population import takes_population
from jaxridge.descent.precondition import Task
from jaxridge.descent.tune import tuned
from jaxridge.exact.solvers import Need, regression_for
from jaxridge.inputs.data import Table
from jaxridge.inputs.predictor import Predictor
from jaxridge.numerics.arrays import full_precision
from jaxridge.plots.report import Report, frame, log_spaced
from jaxridge.problem.population.gaussian import Population
from jaxridge.problem.quadratic import Problem
from jaxridge.study import grading
from jaxridge.study.runs import data_for, setup_for
from jaxridge.support import checks, progress, status
from jaxridge.support.pickling import Portable

if TYPE_CHECKING:
    import pandas as pd

    from jaxridge.plots.canvas import Figure, Where

STEPS = 1000  # unless the user says, as in a sweep


@dataclass(frozen=True, repr=False)
class Forecast(Report, Portable):
    """`loss_gap`, `bias`, `variance` and `test_error` have a value for each t = 0 … steps."""

    loss_gap: np.ndarray  # E[J(wₜ)] − J*
    bias: np.ndarray  # J(E[wₜ]) − J*: the error that is left from the start
    variance: np.ndarray  # the rest, which the batches' noise adds
    test_error: np.ndarray | None  # the expected MSE on the test rows, or a population's risk
    coef: np.ndarray  # the expected last ones
    intercept: np.ndarray
    features: list[str]
    stable: bool  # in the mean square
    hessian: Hessian
    optimizer: OptimizerLike
    options: dict[str, object]  # with `optimizer`, they give `compare` this run
    _used: Optimizer
    _batch_size: int | None
    _quadratic: Quadratic
    _start: np.ndarray

    @property
    def step(self) -> np.ndarray:
        return np.arange(len(self.loss_gap))

    @cached_property
    def stability_limit(self) -> float | None:
        """The constant rate above which the expected loss grows without bound, at this batch size.
        None if the optimizer sets its own rate, or changes from step to step."""
        if not stability.repeats(self._used, self._start, len(self.loss_gap) - 1):
            return None
        analysis = stability.Stability(self._quadratic)
        return analysis.limit(self._used, self._start, self._batch_size or np.inf)

    def to_frame(self) -> pd.DataFrame:
        """A row for each step.

        >>> import jaxridge
        >>> expected = jaxridge.forecast([[-1.0], [1.0]], [0.0, 4.0], 1.0, steps=10)
        >>> len(expected.to_frame())
        11
        """
        keys = ["step", "loss_gap", "bias", "variance"]
        if self.test_error is not None:
            keys.append("test_error")
        return frame({key: getattr(self, key) for key in keys})

    def plot(self, *, ax: Where = None) -> Figure:
        """The expected loss gap, its bias and its variance against steps, and beside them any
        test error. `ax` is where to draw.

        >>> import jaxridge
        >>> expected = jaxridge.forecast([[-1.0], [1.0]], [0.0, 4.0], 1.0, steps=10)
        >>> figure = expected.plot()
        """
        from jaxridge.plots import forecast

        title = f"{self._title}, precondition={self.options['precondition']}"
        if not self.stable:
            title += ": unstable"
        return forecast.draw(self.bias, self.variance, self.test_error, title, ax=ax)

    @property
    def _title(self) -> str:
        rate = self.options["learning_rate"]
        first = self.options.get("average")
        parts = [self._used.name]
        if isinstance(rate, float):
            parts.append(f"rate {rate:.4g}")
        elif self._used.schedule.decays:
            parts.append(f"rate {self._used.rate:.4g} decaying")
        if shape := self._used.schedule.shape:
            parts.append(f"{shape if isinstance(shape, str) else 'own'} schedule")
        whole = "the exact gradient" if isinstance(self._quadratic, Modes) else "all the rows"
        parts.append(f"batches of {self._batch_size:,}" if self._batch_size else whole)
        if first:
            parts.append(f"averaged from step {first:,}")
        return ", ".join(parts)

    def _brief(self) -> pd.DataFrame:
        return log_spaced(self.to_frame())

    def _notes(self) -> list[str]:
        M = self.hessian.largest
        limit = self.stability_limit
        notes = [
            f"The expected J(w) − J(w*) of {self._title}, with precondition="
            f"{self.options['precondition']}. Its bias is left from the start, and its variance "
            "comes from the batches' noise.",
            f"The Hessian that the optimizer sees: {self.hessian}, 2/M = {2 / M:.4g}.",
            f"The run is {'stable' if self.stable else 'unstable'} in the mean square.",
        ]
        if limit is not None:
            notes[-1] += f" At this batch size, constant rates are stable below {limit:.4g}."
        return notes


@takes_population
@progress.shown("Forecasting")
def forecast(
    X: Table | Population,
    y: Table = None,
    lam: float | None = None,
    optimizer: OptimizerLike = "sgd",
    *,
    sample_weight: ArrayLike | None = None,
    test: grading.TestSet | None = None,
    **options: Unpack[FitKeywords],
) -> Forecast:
    """The exact expected loss at every step of training on batches drawn with replacement.

    Args:
        X: (rows, inputs), or a `Population`, which stands for X and y. Its batches are new rows,
            lam is 0 and `precondition` "none" by default, and `test_error` is the exact risk.
        y: (rows,) or (rows, targets). The targets' gaps are summed.
        lam: The penalty, one number.
        optimizer: As in `compare`. Its update must be linear in the gradients, as those of "sgd",
            "momentum" and "nesterov" are. Any other is refused.
        sample_weight: A weight for each row.
        test: (X_test, y_test), with any weights as a third, for the expected `test_error`.
        options: The model and the training options: `steps`, `batch_size`, `learning_rate` and so
            on. `sampling` is "iid". No step is left out for `tol`.

    >>> X, y = [[-1.0], [1.0]], [0.0, 4.0]
    >>> result = forecast(X, y, 1.0, "sgd", steps=2, batch_size=1, learning_rate=0.5)
    >>> result.loss_gap.round(6).tolist(), result.stable
    ([2.0, 0.5, 0.125], True)
    """
    options.setdefault("sampling", "iid")
    options["steps"] = STEPS if options.get("steps") is None else options["steps"]
    model, training = split(options)
    resolved = Optimizer.of(optimizer, training)
    lam = checks.number("lam", lam)
    data = data_for(X, y, sample_weight, model)
    features = data.layout.features(model).count(len(data.layout.inputs))
    work.checked(data.n_rows, features + len(data.layout.targets), training)  # before any is read
    regression = regression_for(data, model, lam, [Need.FORECAST])
    regression.solve(np.asarray(lam))  # warns if J* is inaccurate
    setup = setup_for(regression, resolved, training)
    held_out = grading.test_problem(regression, setup.problem, test)
    result = forecast_of(setup, lam, Predictor(regression.model, regression.layout), held_out)
    if not result.stable:
        limit = result.stability_limit
        remedy = "Lower the rate" + ("" if limit is None else f" to below {limit:.4g}")
        message = f"{result._title} is unstable in the mean square. {remedy}"
        message += ", or use larger batches." if result._batch_size else "."
        status.warn(message, status.ConvergenceWarning)
    return result


@full_precision
def forecast_of(setup: Setup, lam: float, predictor: Predictor, test: Problem | None) -> Forecast:
    """Of the run that this setup would make. `test` is from `grading.held_out`."""
    task = setup.task(lam)
    operations = work.of_task(task, setup.options)
    steps = setup.steps(task)
    with jax.enable_x64(True):
        quadratic = quadratic_of(setup.problem, task, test)
        if setup.tuning == "search":  # refuse an optimizer that is not linear before tuning it
            recurrence_of(setup.plan(task).optimizer, task.start, steps)
        plan = tuned(setup, [task])[0].plan  # whose decay may end before the forecast does
        recurrence = recurrence_of(plan.optimizer, task.start, steps)
        found = expect(plan, recurrence, quadratic, operations)
    with np.errstate(over="ignore", invalid="ignore"):
        gap = np.asarray(found.bias + found.variance)
        coef, intercept = setup.problem.params(found.theta)
    used, again = reproducing(plan, setup.options)
    return Forecast(
        loss_gap=gap,
        bias=np.asarray(found.bias),
        variance=np.asarray(found.variance),
        test_error=None if test is None else np.asarray(found.test_error),
        coef=np.asarray(predictor.layout.shape(coef, -2)),
        intercept=np.asarray(predictor.layout.shape(intercept))[()],
        features=predictor.layout.names(predictor.model),
        stable=_stable(
            task, np.asarray(recurrence.steps), quadratic, again.batch_size or np.inf, gap
        ),
        hessian=jax.tree.map(float, task.hessian),
        optimizer=used.argument,
        options=replace(again, steps=steps).keywords(),
        _used=used,
        _batch_size=again.batch_size,
        _quadratic=quadratic,
        _start=np.asarray(task.start),
    )


def _stable(
    task: Task, steps: np.ndarray, quadratic: Quadratic, batch_size: float, gap: np.ndarray
) -> bool:
    """A repeated step has an exact test. A changing one is judged as a run is, by its end."""
    first = stability.settled(steps)
    if first > 1:  # some optimizers' very first step is special
        start = task.losses(task.start) @ task.scale**2
        at_zero = task.y_norm**2 @ task.scale**2
        if not start - gap[0] + gap[-1] <= MAX_GROWTH * max(start, at_zero):
            return False
    if not len(steps) or first > max(len(steps) // 2, 1):
        return True
    return stability.Stability(quadratic).least_batch(steps[-1]) < batch_size
