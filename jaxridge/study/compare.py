"""Optimizers against the closed form, on one problem."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, TypeAlias, Unpack, get_args

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxridge.descent import bridge, history, theory
from jaxridge.descent.catalogue import OPTIMIZERS, PRESETS
from jaxridge.descent.curvature import Hessian
from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import Keywords, Options, checked_seeds, split
from jaxridge.descent.trainer import Trainer
from jaxridge.exact.regression import shaped
from jaxridge.exact.solution import Solution
from jaxridge.exact.solvers import regression_for, training_needs
from jaxridge.inputs.data import Table, as_data, lam_or_radius
from jaxridge.inputs.predictor import Predictor
from jaxridge.numerics.arrays import STATIC, Array
from jaxridge.plots.report import Report, frame, lam_text
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.sample import AnySample
from jaxridge.study import grading
from jaxridge.study.contours import plot_contours
from jaxridge.study.forecast import Forecast, check_request, forecast_of
from jaxridge.study.runs import Run, train, trainer_for
from jaxridge.support import checks
from jaxridge.support.display import Brief
from jaxridge.support.status import ConvergenceWarning

if TYPE_CHECKING:
    import pandas as pd

    from jaxridge.plots.canvas import Figure, Where
    from jaxridge.plots.convergence import Curve

Optimizers: TypeAlias = OptimizerLike | Iterable[OptimizerLike] | Mapping[str, OptimizerLike]
Measure: TypeAlias = Literal["coef_error", "loss_gap", "test_error"]

COLUMNS = ["status", "steps", "coef_error", "loss_gap", "precondition", "time", "compile_time"]
SETTINGS = ["learning_rate", "momentum", "schedule", "tuning_steps"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, kw_only=True)
class Exact(Brief, Solution):
    """The closed form, with `predict(X)`."""

    predict: Callable[[Table], np.ndarray] = field(metadata=STATIC, compare=False)
    _shown = ("status", "coef", "intercept", "lam", "method", "rank", "condition", "digits")


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    exact: Exact
    runs: dict[str, Run]
    features: list[str]
    _tol: float
    _problem: Problem  # as the optimizers had it
    _sample: AnySample | None
    _constrained: bool

    @property
    def hessian(self) -> Hessian:
        """Its `smallest` and `largest` eigenvalues and its `condition`, as optimizers see it."""
        return self._first.hessian

    def to_frame(self) -> pd.DataFrame:
        """A row for each run, or with seeds, for each replica.

        >>> import jaxridge
        >>> result = jaxridge.compare([[-1.0], [1.0]], [0.0, 4.0], 1.0, optimizers="sgd")
        >>> len(result.to_frame())
        1
        """
        rows = [(name, each) for name, run in self.runs.items() for each in run.replicas]
        keys = COLUMNS + ["lam"] * self._constrained + SETTINGS
        keys += ["test_error"] * (self._first.test_error is not None)
        columns = {key: [getattr(run, key) for _, run in rows] for key in keys}
        columns["schedule"] = ["own" if callable(each) else each for each in columns["schedule"]]
        if len(rows) > len(self.runs):
            columns["seed"] = [run.options["random_state"] for _, run in rows]
        return frame({"optimizer": [name for name, _ in rows], **columns})

    def forecast(self, name: str | None = None) -> Forecast:
        """The expected course of the run with this `name`, by default the first.

        >>> import jaxridge
        >>> result = jaxridge.compare([[-1.0], [1.0]], [0.0, 4.0], 1.0, optimizers="sgd")
        >>> float(result.forecast("sgd").loss_gap[0].round(6))
        2.0
        """
        checks.known("run", filter(None, [name]), self.runs)
        run = self.runs[name] if name else self._first
        if self._constrained or np.ndim(run.lam):
            raise ValueError("A forecast takes one lam, not a radius or a lam for each target.")
        options = Options.of(**run.options)
        trainer = Trainer(
            self._problem, self._sample, Optimizer.of(run.optimizer, options), options
        )
        check_request(len(self._sample or self._problem.z), run._predictor, options)
        return forecast_of(trainer, float(run.lam), run._predictor)

    def plot(
        self,
        directions: str | None = None,
        *,
        show: Measure | None = None,
        forecast: bool | str | Iterable[str] = False,
        ax: Where = None,
    ) -> Figure:
        """`show` against steps: the median over any seeds, in a band from the 10th to the 90th
        percentile. Beside "coef_error", the default, stands the error of the run named in
        `directions` (by default the first) along each eigenvector of the Hessian. `forecast` lays
        the expected "loss_gap" over all the runs, or over those it names. `ax` is where to draw.

        >>> import jaxridge
        >>> result = jaxridge.compare([[-1.0], [1.0]], [0.0, 4.0], 1.0, optimizers="sgd")
        >>> figure = result.plot(show="loss_gap")
        """
        from jaxridge.plots import convergence

        show = show or ("loss_gap" if forecast else "coef_error")
        checks.choice("show", show, ["loss_gap"] if forecast else get_args(Measure))
        if getattr(self._first, show) is None:
            raise ValueError("There is no test error: give compare test=(X_test, y_test).")
        curves = {name: self._curve(run, show) for name, run in self.runs.items()}
        if forecast:
            names = [forecast] if isinstance(forecast, str) else forecast
            for each in self.runs if names is True else names:
                expected = self.forecast(each).loss_gap
                curves[each] = curves[each]._replace(predicted_rate=None, forecast=expected)
        if show != "coef_error":
            return convergence.alone(curves, show, ax=ax)
        if self._constrained:
            lams = {name: (run.history.step, run.history.lam) for name, run in self.runs.items()}
            return convergence.with_multiplier(curves, self._tol, lams, self.exact.lam, ax=ax)
        name = directions or next(iter(self.runs))
        checks.known("run", [name], list(self.runs))
        return convergence.with_directions(curves, self._tol, name, self._directions(name), ax=ax)

    def plot_contours(
        self, x: int | str = 0, y: int | str = 1, target: int | str = 0, *, ax: Where = None
    ) -> Figure:
        """The runs' paths over the contours of the MSE, and the ball that touches one at the
        solution. `x` and `y` are features, by index or name, or "intercept", which comes after the
        last. `target` is one of several, and `ax` is where to draw.

        >>> import jaxridge
        >>> result = jaxridge.compare([[-1.0], [1.0]], [0.0, 4.0], 1.0, optimizers="sgd")
        >>> figure = result.plot_contours(0, "intercept")
        """
        return plot_contours(self.exact, self.runs, (x, y), target, ax)

    @property
    def _first(self) -> Run:
        return next(iter(self.runs.values()))

    def _curve(self, run: Run, show: Measure) -> Curve:
        from jaxridge.plots.convergence import Curve

        step = max((each.history.step for each in run.replicas), key=lambda step: step[-1])
        values = np.array([getattr(history.at(each.history, step), show) for each in run.replicas])
        rate = None if self._constrained or show == "test_error" else run.predicted_rate
        return Curve(step, values, rate and rate ** (2 if show == "loss_gap" else 1))

    def _directions(self, name: str) -> tuple[Array, Array, Array] | None:
        run, t = self.runs[name], len(self._problem.c)

        def theta(coef: Array, intercept: Array) -> Array:
            return self._problem.theta(Params(coef.reshape(t, -1), np.reshape(intercept, t)))

        if np.ndim(run.lam):  # each target has its own Hessian
            return None
        thetas = np.array([theta(*pair) for pair in zip(run.history.coef, run.history.intercept)])
        errors = thetas - theta(self.exact.coef, self.exact.intercept)
        found = theory.along_directions(self._problem, run.lam, run.precondition, errors)
        return found and (run.history.step, *found)

    def _brief(self) -> pd.DataFrame:
        table = self.to_frame().drop(columns=["precondition", *SETTINGS])
        if "seed" not in table:
            return table
        groups = table.drop(columns=["seed", "lam"], errors="ignore").groupby(
            "optimizer", sort=False
        )
        medians = groups.median(numeric_only=True).astype({"steps": int})
        medians.insert(0, "status", groups["status"].agg(lambda each: "/".join(sorted(set(each)))))
        return medians.reset_index()

    def _notes(self) -> list[str]:
        exact, first, seeds = self.exact, self._first, len(self._first.replicas)
        lam, hessian = "multiplier" if self._constrained else "lam", self.hessian
        account = f"method krylov, {exact.digits:.0f} proven digits."
        if exact.rank is not None:
            account = (
                f"method {exact.method}, rank {exact.rank}, about {exact.digits:.0f} correct "
                f"digits (its factor, scaled to unit columns, has condition {exact.condition:.3g})."
            )
        notes = [f"The table has medians over {seeds} seeds. The lines below tell of the first."]
        if self._sample is None:
            notes = ["Without a batch size, every seed gives the same run."]
        notes = notes * (seeds > 1) + [
            f"Closed form: {lam} {lam_text(exact.lam)}, {account}",
            f"The Hessian that the optimizers see, with precondition={first.precondition}: "
            f"{hessian}.",
        ]
        if len(self._problem.c) > 1 and (self._constrained or np.ndim(first.lam)):
            notes.append("Each target has its own run. Hessian and settings are the worst one's.")
        if first.precondition == "whiten":
            notes.append("Whitening does the closed form's factorisation before the first step.")
        notes += [f"{name}: {text}." for name, run in self.runs.items() if (text := _settings(run))]
        return notes + [f"{name}: {run.advice}" for name, run in self.runs.items() if run.advice]


def _settings(run: Run) -> str:
    """What was really run."""
    parts = [] if run.learning_rate is None else [f"rate {run.learning_rate:.4g}"]
    if isinstance(run.schedule, str):
        parts.append(f"decaying over {int(run.schedule.rpartition(':')[2]):,} steps")
    if run.momentum:
        parts.append(f"momentum {run.momentum:.4g}")
    if run.momentum and run.hessian.smallest == 0:
        parts.append("not Polyak's values, which need m > 0")
    if run.tuning_steps:
        parts.append(f"found in {run.tuning_steps:,} more steps ({run.tuning_time:.2g} s)")
    return ", ".join(parts)


def compare(
    X: Table,
    y: Table | None,
    lam: ArrayLike | None = None,
    *,
    radius: ArrayLike | None = None,
    optimizers: Optimizers = ("sgd", "momentum", "adam", "lbfgs"),
    sample_weight: ArrayLike | None = None,
    test: grading.TestSet | None = None,
    seeds: Iterable[int] | None = None,
    **options: Unpack[Keywords],
) -> Comparison:
    """Train with each optimizer, and measure how far it ends from the closed form.

    `X` is (rows, inputs), `y` is (rows,) or (rows, targets), and `sample_weight` has a weight for
    each row. With a `radius`, `lam` is not read: the closed form and each run find the multiplier
    on their own. `optimizers` is one optimizer, a list, a dict from labels to optimizers, or
    "all". `test` is (X_test, y_test), whose MSE is recorded along each run. Each of `seeds` gives
    a replica, with that `random_state`. `options` are the model and the training options.

    >>> result = compare([[0.0], [1.0], [2.0]], [1.0, 3.0, 4.0], 0.1, optimizers=["sgd"])
    >>> result.runs["sgd"].status
    'converged'
    """
    model, training = split(options)
    labelled, chosen = _labelled(optimizers, training.batch_size), checked_seeds(seeds)
    resolved = [Optimizer.of(optimizer, training) for _, optimizer in labelled]
    data = as_data(X, y, sample_weight, model)
    lam, radius = lam_or_radius(lam, radius, data)
    regression = regression_for(data, model, lam, training_needs(training.precondition))
    trainer = trainer_for(regression, resolved[0], training)
    held_out = grading.held_out(regression, trainer.problem, test)
    exact, runs = regression.solve(lam, radius), dict[str, Run]()
    for (label, _), optimizer in zip(labelled, resolved):
        name = label or optimizer.name
        name = f"{name} {len(runs) + 1}" if name in runs else name
        one = replace(trainer, optimizer=optimizer)
        runs[name] = train(regression, one, exact, radius, test=held_out, seeds=chosen)
        if lost := next((r for r in runs[name].replicas if r.status == "diverged"), None):
            warnings.warn(f"{name} diverged. {lost.advice}", ConvergenceWarning, stacklevel=2)
    predictor = Predictor(regression.model, regression.layout)
    coef, intercept = np.asarray(exact.coef), np.asarray(exact.intercept)
    predict = functools.partial(predictor, coef=coef, intercept=intercept, low=exact.low)
    solution = Exact(**vars(shaped(exact, regression.layout)), predict=predict)
    constrained = radius is not None
    posed = trainer.problem, trainer.sample
    return Comparison(solution, runs, regression.names, float(training.tol), *posed, constrained)


def _labelled(given: Optimizers, batch_size: int | None) -> list[tuple[str | None, OptimizerLike]]:
    """A name is its own label. A function or a transformation gets one later."""
    listed: Iterable = given if isinstance(given, Iterable) else [given] * (given is not None)
    if isinstance(given, str) and given == "all":
        listed = [name for name in OPTIMIZERS if not (batch_size and PRESETS[name].full_batch)]
    elif isinstance(given, str) or bridge.is_transformation(given):  # which is a tuple
        listed = [given]
    pairs = [(each if isinstance(each, str) else None, each) for each in listed]
    if isinstance(given, Mapping):
        pairs = [(str(label), each) for label, each in given.items()]
    if not pairs:
        raise ValueError("optimizers is empty: name at least one.")
    return pairs
