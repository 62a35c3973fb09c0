"""A finished run in the user's units, with its status checked against the closed form."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxridge.descent import theory
from jaxridge.descent.advice.causes import Advice, diagnose
from jaxridge.descent.advice.evidence import Case
from jaxridge.descent.curvature import Hessian
from jaxridge.descent.history import History
from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import Options
from jaxridge.descent.outcome import Outcome
from jaxridge.descent.planning import Setup, reproducing
from jaxridge.exact.regression import Regression
from jaxridge.exact.solution import Solution
from jaxridge.inputs.data import Table, as_data
from jaxridge.inputs.predictor import Predictor
from jaxridge.numerics import placement
from jaxridge.numerics.arrays import Array, Scalar
from jaxridge.problem.data.rows import Data
from jaxridge.problem.model.options import Model
from jaxridge.problem.population.gaussian import Population
from jaxridge.problem.population.quadratic import PopulationData
from jaxridge.problem.quadratic import Problem
from jaxridge.study import grading
from jaxridge.study.nearest import AlongPath, along_path
from jaxridge.support import checks
from jaxridge.support.display import Brief
from jaxridge.support.pickling import Portable


@dataclass(frozen=True, repr=False)
class Run(Brief, Portable):
    """One optimizer's result. Its `optimizer` and `options`, passed back, give the same run.

    >>> from jaxridge import compare
    >>> run = compare([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], 0, optimizers="sgd").runs["sgd"]
    >>> run.predict([[3.0]]).round(3).tolist(), run.steps_to(1e-3), len(run.replicas)
    ([7.0], 1, 1)
    """

    status: str
    steps: int
    coef_error: float  # ‖w − w*‖ / ‖w*‖
    loss_gap: float  # J(w) − J(w*)
    test_error: float | None
    coef: Array
    intercept: Array
    lam: Array  # with a radius, the multiplier that training found
    optimizer: OptimizerLike
    learning_rate: float | None  # the peak; None if the user's own code sets it
    schedule: object  # a name, "decay:RATE:STEPS", the user's own, or None for a constant rate
    momentum: float | None  # of sgd and its kin
    predicted_rate: float | None  # theory's factor on the error per step, for the same
    precondition: str
    hessian: Hessian
    evaluations: int  # of the gradient
    tuning_steps: int  # spent before this run, in the search for its settings
    tuning_edges: tuple[str, ...]  # the chosen settings that lie at an end of those tried
    tuning_time: float
    time: float  # seconds, with tuning and without compilation
    compile_time: float
    options: dict
    history: History
    _advise: Callable[[], Advice | None]
    _tuned: dict  # the hyperparameters that `tune=` chose
    _departures: list[str]  # of the name's defaults from optax's
    _problem: Problem
    _predictor: Predictor
    _others: tuple[Run, ...] = ()
    _shown = (
        *("status", "steps", "coef_error", "loss_gap", "test_error"),
        *("learning_rate", "momentum", "schedule", "tuning_steps"),
    )

    @functools.cached_property
    def advice(self) -> Advice | None:
        """Why the run missed, or None. Finding out runs the optimizer, so only a reader pays."""
        with jax.enable_x64(True), jax.default_device(placement.host()):
            return self._advise()

    def _kept(self) -> dict[str, object]:
        """Without the problem as the optimizer saw it, which only the advice needs."""
        return vars(self) | {"advice": self.advice, "_advise": None}

    @property
    def replicas(self) -> list[Run]:
        """One run for each seed. This one is the first."""
        return [self, *self._others]

    def predict(self, X: Table) -> np.ndarray:
        """One prediction for each row of `X`, which has the columns that were trained on.

        >>> import jaxridge
        >>> run = jaxridge.compare([[-1.0], [1.0]], [0.0, 4.0], 1.0, optimizers="sgd").runs["sgd"]
        >>> run.predict([[1.0]]).round(3).tolist()
        [3.0]
        """
        return self._predictor(X, np.atleast_2d(self.coef), np.atleast_1d(self.intercept))

    def steps_to(self, error: float) -> int | None:
        """The first recorded step with a `coef_error` at or below `error`, or None.

        >>> import jaxridge
        >>> run = jaxridge.compare([[-1.0], [1.0]], [0.0, 4.0], 1.0, optimizers="sgd").runs["sgd"]
        >>> run.steps_to(1e-3) <= run.steps
        True
        """
        assert self.history.coef_error is not None
        close = self.history.step[self.history.coef_error <= checks.number("error", error)]
        return int(close[0]) if len(close) else None

    def along_path(self) -> AlongPath:
        """For each recorded step, the lam whose exact solution is nearest, and how near.

        >>> import jaxridge
        >>> run = jaxridge.compare([[-1.0], [1.0]], [0.0, 4.0], 1.0, optimizers="sgd").runs["sgd"]
        >>> float(run.along_path().lam[-1].round(2))
        1.0
        """
        return along_path(self.history, self._problem, self._predictor)


def data_for(
    X: Table | Population, y: Table, sample_weight: ArrayLike | None, model: Model
) -> Data:
    if isinstance(X, Population):
        return PopulationData.of(X)
    return as_data(X, y, sample_weight, model)


def setup_for(regression: Regression, optimizer: Optimizer, options: Options) -> Setup:
    dense = regression.problem.dense and not (regression.data and regression.data.sparse)
    options = options.resolved(regression.layout, regression.model, dense=dense)
    centring = options.precondition != "none"
    problem = regression.problem if centring else regression.pose(centring=False)
    if options.precondition == "orthogonal" and not regression.features.linear:
        problem = replace(problem, polynomials=_polynomials(regression))
    sample = regression.sample(problem) if options.batch_size else None
    return Setup(problem, sample, optimizer, options).using(optimizer)


def _polynomials(regression: Regression) -> Array:
    """On each input's range, or if none was kept, on that of even values with the same moments."""
    if regression.summary is None:
        raise ValueError('precondition="orthogonal" needs dense features. Use "diagonal".')
    layout = regression.layout
    count = len(layout.encoding.numbers) - regression.model.passthrough
    reach = 3**0.5 * regression.summary.deviation[:count]
    ends = regression.summary.mean.high[:count] + np.outer([-1, 1], reach)
    if layout.encoding.span:
        ends = np.nan_to_num(np.transpose(layout.encoding.span))
    return regression.features.chebyshev(ends, len(layout.inputs))


def graded_run(
    regression: Regression,
    setup: Setup,
    outcomes: Sequence[Outcome],
    exact: Solution,
    radius: Scalar | None = None,
    *,
    test: Problem | None = None,
    seeds: Sequence[int] | None = None,
    tuned: Iterable[str] = (),
) -> Run:
    """Hold the outcome of each seed against `exact`. `tuned` names the grid's hyperparameters."""
    grader = grading.Grader.of(regression, setup.problem, exact, exact.lam, test)
    single = radius is None and not np.ndim(exact.lam)
    n, p = regression.problem.A.shape  # the Krylov solver knows no rank, but wide rows lack one
    unique = bool(np.all(exact.lam)) or int(n if exact.rank is None else exact.rank) >= p

    def report(run: Outcome, seed: int) -> Run:
        options = replace(setup.options, random_state=seed)
        past = grader.history(run.records, regression.layout)
        assert past.coef_error is not None and past.loss_gap is not None
        status = str(grader.status(run.code, run.records.theta[-1], options.tol))
        distance = past.coef_error * np.linalg.norm(grader.size)
        plan = run.plan._replace(task=replace(run.plan.task, sample=None))  # a run keeps no rows
        case = Case(status, options, plan, past, unique, distance)
        if not unique and single and status not in ("converged", "diverged"):
            coef = setup.problem.params(run.records.theta[-1]).coef
            case = replace(case, unseen=grading.unseen(regression, grader.exact, coef))
        used, again = reproducing(run.plan, options)
        rate = None if used.preset.tuning == "finished" or used.schedule.own else used.rate
        in_the_rate = used.schedule.decays or used.schedule.own
        return Run(
            status=status,
            steps=int(past.step[-1]),
            coef_error=float(past.coef_error[-1]),
            loss_gap=float(past.loss_gap[-1]),
            test_error=None if past.test_error is None else float(past.test_error[-1]),
            coef=past.coef[-1],
            intercept=past.intercept[-1],
            lam=past.lam[-1],
            _advise=functools.partial(diagnose, case),
            # Unless there is a single lam, each round and each target was tuned for itself.
            optimizer=(used if single else setup.optimizer).argument,
            options=(again if single else options).keywords(),
            learning_rate=None if rate is None else float(rate),
            schedule=again.learning_rate if in_the_rate else again.schedule,
            momentum=(theory.momentum(used) or [None])[0],
            predicted_rate=theory.predicted_rate(run.plan, run.plan.task.hessian),
            precondition=options.precondition,
            hessian=jax.tree.map(float, run.plan.task.hessian),
            **run.cost._asdict(),
            tuning_edges=run.edges,
            history=past,
            _tuned={name: used.hyperparameters[name] for name in tuned},
            _departures=used.preset.departures(used.hyperparameters),
            _problem=regression.problem,
            _predictor=Predictor(regression.model, regression.layout),
        )

    first, *others = map(report, outcomes, seeds or [int(setup.options.random_state or 0)])
    return replace(first, _others=tuple(others))
