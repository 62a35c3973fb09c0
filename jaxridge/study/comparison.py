"""What `compare` returns: the runs and the closed form, as tables, plots and a ranking."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import jax
import numpy as np

from jaxridge.descent import history, theory
from jaxridge.descent.curvature import Hessian
from jaxridge.descent.expectation.linear import NotLinearError
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.options import Options
from jaxridge.descent.planning import Setup
from jaxridge.descent.schedule import SHAPES, read_decay
from jaxridge.exact.solution import Solution
from jaxridge.inputs.data import Table
from jaxridge.numerics.arrays import STATIC, Array
from jaxridge.plots.report import Report, frame, lam_text
from jaxridge.problem.objective import Params
from jaxridge.problem.population.quadratic import GaussianDesign
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.sample import AnySample
from jaxridge.study.contours import plot_contours
from jaxridge.study.forecast import Forecast, forecast_of
from jaxridge.study.ranking import cheapest, ranking, verdict
from jaxridge.study.runs import Run
from jaxridge.support import checks
from jaxridge.support.display import Brief

if TYPE_CHECKING:
    import pandas as pd

    from jaxridge.plots.canvas import Figure, Where
    from jaxridge.plots.convergence import ErrorCurve, Standings

Measure: TypeAlias = Literal["coef_error", "loss_gap", "test_error"]
Metric: TypeAlias = Literal[Measure, "steps", "evaluations"]

COLUMNS = ["status", "steps", "evaluations", "coef_error", "loss_gap", "precondition"]
TIMES = ["time", "compile_time"]
SETTINGS = ["learning_rate", "momentum", "schedule", "tuning_steps"]
MANY = 6  # runs, beyond which a plot ranks them, and colours only the best
# A ranking gives every run the same steps and batches, so it does not advise changing them.
BUDGET_CAUSES = ("minibatch noise floor", "too few steps")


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
    _test: Problem | None
    _constrained: bool
    _random: bool  # there are seeds, and they change some run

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
        keys = COLUMNS + TIMES
        if self._constrained:
            keys.append("lam")
        keys += SETTINGS
        if self._first.test_error is not None:
            keys.append("test_error")
        columns = {key: [getattr(run, key) for _, run in rows] for key in keys}
        columns["schedule"] = ["own" if callable(each) else each for each in columns["schedule"]]
        columns["average"] = [int(run.options.get("average", 0)) or None for _, run in rows]
        if len(rows) > len(self.runs):
            columns["seed"] = [run.options["random_state"] for _, run in rows]
        return frame({"optimizer": [name for name, _ in rows], **columns})

    def ranking(self, metric: Metric = "loss_gap") -> pd.DataFrame:
        """The runs by label, best first: the `mean` of `metric` over the seeds and its standard
        error `se`, and the mean paired difference from the best, `behind`, with `behind_se`.
        Runs that reached tol come in the order of their gradients. By "steps" or "evaluations",
        runs that missed tol come after those, and runs that diverged come last.

        >>> import jaxridge
        >>> result = jaxridge.compare([[-1.0], [1.0]], [0.0, 4.0], 1.0, optimizers="sgd")
        >>> list(result.ranking().columns)
        ['mean', 'se', 'behind', 'behind_se']
        """
        self._check("metric", metric, get_args(Metric))
        return ranking(self.runs, metric)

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
        optimizer = Optimizer.of(run.optimizer, options)
        setup = Setup(self._problem, self._sample, optimizer, options).using(optimizer)
        return forecast_of(setup, float(run.lam), run._predictor, self._test)

    def plot(
        self,
        directions: str | None = None,
        *,
        show: Measure | None = None,
        forecast: bool | str | Iterable[str] = False,
        ax: Where = None,
    ) -> Figure:
        """`show` against steps: the median over any seeds, in a band from the 10th to the 90th
        percentile. With minibatches the default is "loss_gap", by which they are ranked. Beside
        "coef_error", the default otherwise, stands the error of the run named in
        `directions` (by default the first) along each eigenvector of the Hessian. Beside more
        than six runs stands their ranking instead. `forecast` lays the expected "loss_gap" or
        "test_error" over all the runs that have one, or over those it names. `ax` is where to draw.

        >>> import jaxridge
        >>> result = jaxridge.compare([[-1.0], [1.0]], [0.0, 4.0], 1.0, optimizers="sgd")
        >>> figure = result.plot(show="loss_gap")
        """
        from jaxridge.plots import convergence

        noisy = self._first.options.get("batch_size") and not self._constrained
        show = show or ("loss_gap" if forecast or (noisy and not directions) else "coef_error")
        self._check("show", show, ["loss_gap", "test_error"] if forecast else get_args(Measure))
        note = f"precondition={self._first.precondition}"
        curves = {name: self._curve(run, show) for name, run in self.runs.items()}
        for each, expected in self._forecasts(forecast).items():
            values = getattr(expected, show)
            curves[each] = curves[each]._replace(predicted_rate=None, forecast=values)
        if len(curves) > MANY and directions is None:
            return convergence.with_ranking(curves, note, show, self._standings(show), ax=ax)
        if show != "coef_error":
            return convergence.alone(curves, note, show, logarithmic=self._on_population, ax=ax)
        if self._constrained:
            lams = {name: (run.history.step, run.history.lam) for name, run in self.runs.items()}
            return convergence.with_multiplier(curves, note, self._tol, lams, self.exact.lam, ax=ax)
        name = directions or next(iter(self.runs))
        checks.known("run", [name], list(self.runs))
        return convergence.with_directions(
            curves, note, self._tol, name, self._directions(name), ax=ax
        )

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

    @property
    def _on_population(self) -> bool:
        return isinstance(self._problem.A, GaussianDesign)

    def _check(self, option: str, measure: str, choices: Iterable[str]) -> None:
        if getattr(self._first, checks.choice(option, measure, choices)) is None:
            raise ValueError("There is no test error: give compare test=(X_test, y_test).")

    def _forecasts(self, wanted: bool | str | Iterable[str]) -> dict[str, Forecast]:
        """Of the runs that are named, or with True, of all that have one."""
        if wanted is not True:
            names = [wanted] if isinstance(wanted, str) else wanted or []
            return {name: self.forecast(name) for name in filter(None, names)}
        found = {}
        for name in self.runs:
            with contextlib.suppress(NotLinearError):
                found[name] = self.forecast(name)
        return found or self._forecasts(self.runs)  # which says why there is none

    def _curve(self, run: Run, show: Measure) -> ErrorCurve:
        from jaxridge.plots.convergence import ErrorCurve

        step = max((each.history.step for each in run.replicas), key=lambda step: step[-1])
        values = np.array([getattr(history.at(each.history, step), show) for each in run.replicas])
        rate = None if self._constrained or show == "test_error" else run.predicted_rate
        return ErrorCurve(step, values, rate and rate ** (2 if show == "loss_gap" else 1))

    def _standings(self, show: Measure) -> Standings:
        """By the error, or if most runs reached tol, by their gradients."""
        from jaxridge.plots.convergence import Standings

        ends = {name: {each.status for each in run.replicas} for name, run in self.runs.items()}
        by_cost = 2 * sum(each == {"converged"} for each in ends.values()) > len(ends)
        table = self.ranking("evaluations" if by_cost else show)
        failures = {name: "missed tol" for name in ends if by_cost and ends[name] != {"converged"}}
        failures |= {name: "diverged" for name in ends if "diverged" in ends[name]}
        mean, se = table[["mean", "se"]].to_numpy().T
        return Standings(list(table.index), mean, se, "evaluations" if by_cost else show, failures)

    def _directions(self, name: str) -> tuple[Array, Array, Array] | None:
        run = self.runs[name]
        t = len(self._problem.c)

        def theta(coef: Array, intercept: Array) -> Array:
            return self._problem.theta(Params(coef.reshape(t, -1), np.reshape(intercept, t)))

        if np.ndim(run.lam):  # each target has its own Hessian
            return None
        thetas = np.array([theta(*pair) for pair in zip(run.history.coef, run.history.intercept)])
        errors = thetas - theta(self.exact.coef, self.exact.intercept)
        found = theory.along_directions(self._problem, run.lam, run.precondition, errors)
        return found and (run.history.step, *found)

    def _heading(self) -> str:
        options = self._first.options
        seeds = len(self._first.replicas)
        parts = [f"Trained with precondition={options['precondition']}"]
        if self._sample is None:
            parts.append("on the exact gradient" if self._on_population else "on all the rows")
        else:
            kind = "iid" if options.get("sampling") == "iid" else "shuffled"
            parts.append(f"on {kind} batches of {options['batch_size']:,}")
        if seeds > 1:
            parts.append(f"with {seeds} seeds")
        return ", ".join(parts) + "."

    def _brief(self) -> pd.DataFrame:
        table = self.to_frame().drop(columns=["precondition", *SETTINGS, "average"])
        if table["evaluations"].nunique() == 1 and table["evaluations"].equals(table["steps"]):
            table = table.drop(columns="evaluations")
        if "seed" not in table:
            return table
        groups = table.groupby("optimizer")
        ranked = self.ranking().rename(columns={"mean": "loss_gap"})
        ranked.insert(0, "status", groups["status"].agg(lambda each: "/".join(sorted(set(each)))))
        counts = {key: int for key in ("steps", "evaluations") if key in table}
        rest = [*counts, *(key for key in ("coef_error", "test_error", "time") if key in table)]
        means = groups[rest].mean().round(dict.fromkeys(counts, 0)).astype(counts)
        return ranked.join(means).reset_index()

    def _on_seeds(self) -> list[str]:
        several = len(self.runs) > 1
        if len(self._first.replicas) == 1:
            return cheapest(self.runs) if several else []
        if not self._random:
            return ["Without a batch size, every seed gives the same run.", *cheapest(self.runs)]
        return [
            "The table has means over the seeds. se is the standard error of loss_gap, and behind "
            "is its paired difference from the best.",
            *([verdict(self.runs)] if several else []),
        ]

    def _notes(self) -> list[str]:
        exact = self.exact
        first = self._first
        lam = "multiplier" if self._constrained else "lam"
        hessian = self.hessian
        account = f"method krylov, {exact.digits:.0f} proven digits."
        if exact.rank is not None:
            account = (
                f"method {exact.method}, rank {exact.rank}, about {exact.digits:.0f} correct "
                f"digits (its factor, scaled to unit columns, has condition {exact.condition:.3g})."
            )
        notes = [
            *self._on_seeds(),
            f"Closed form: {lam} {lam_text(exact.lam)}, {account}",
            f"The Hessian that the optimizers see: {hessian}.",
        ]
        if len(self._problem.c) > 1 and (self._constrained or np.ndim(first.lam)):
            notes.append("Each target has its own run. Hessian and settings are the worst one's.")
        if first.precondition == "whiten":
            notes.append("Whitening does the closed form's factorisation before the first step.")
        notes += [f"{name}: {text}." for name, run in self.runs.items() if (text := _settings(run))]
        ranked = self._random and len(first.replicas) > 1 and len(self.runs) > 1
        return notes + [
            f"{name}: {run.advice}"
            for name, run in self.runs.items()
            if run.advice and not (ranked and run.advice.cause in BUDGET_CAUSES)
        ]


def _settings(run: Run) -> str:
    """What was really run."""
    parts = [] if run.learning_rate is None else [f"rate {run.learning_rate:.4g}"]
    if isinstance(run.schedule, str) and run.schedule not in SHAPES:
        parts.append(f"decaying over {read_decay(run.schedule)[1]:,} steps")
    elif parts:
        shape = "own" if callable(run.schedule) else run.schedule or "no"
        parts.append(f"{shape} schedule")
    if first := run.options.get("average"):
        parts.append(f"averaged from step {first:,}")
    if run.momentum and "momentum" not in run._tuned:
        parts.append(f"momentum {run.momentum:.4g}")
    parts += [f"{name}={value!r}" for name, value in run._tuned.items()]
    if run.tuning_steps:
        seconds = sum(each.tuning_time for each in run.replicas)
        runs = f"{run.tuning_steps / max(run.steps, 1):,.0f} times this run, {seconds:.2g} s"
        parts.append(f"tuned in {run.tuning_steps:,} more steps ({runs})")
    text = ", ".join(parts)
    if edges := " and ".join(run.tuning_edges):
        text += f". The choice of {edges} lies at the edge of the values tried"
    if run._departures:
        text += f". Unlike optax's defaults, it runs with {' and '.join(run._departures)}"
    return text
