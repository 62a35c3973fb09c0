"""Optimizers against the closed form, on one problem."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike

from jaxridge.descent import bridge, history
from jaxridge.descent.catalogue import OPTIMIZERS, PRESETS
from jaxridge.descent.history import Probe, Probes
from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import FitKeywords, Options, checked_seeds, split
from jaxridge.descent.population import takes_population
from jaxridge.descent.training import train
from jaxridge.descent.tune import Grid
from jaxridge.exact.regression import shaped
from jaxridge.exact.solvers import regression_for, training_needs
from jaxridge.inputs.data import Table, lam_or_radius
from jaxridge.inputs.predictor import Predictor
from jaxridge.problem.population.gaussian import Population
from jaxridge.problem.quadratic import Problem
from jaxridge.study import grading
from jaxridge.study.comparison import Comparison, Exact
from jaxridge.study.runs import data_for, graded_run, setup_for
from jaxridge.support import checks, progress, status

Optimizers: TypeAlias = OptimizerLike | Iterable[OptimizerLike] | Mapping[str, OptimizerLike]


@takes_population
@progress.shown("Preparing the runs")
def compare(
    X: Table | Population,
    y: Table = None,
    lam: ArrayLike | None = None,
    *,
    radius: ArrayLike | None = None,
    optimizers: Optimizers = ("sgd", "momentum", "adam", "lbfgs"),
    sample_weight: ArrayLike | None = None,
    test: grading.TestSet | None = None,
    seeds: Iterable[int] | None = None,
    tune: Mapping[str, Mapping[str, Iterable[object]]] | None = None,
    record: Mapping[str, Probe] | Mapping[str, Mapping[str, Probe]] | None = None,
    **options: Unpack[FitKeywords],
) -> Comparison:
    """Train with each optimizer, and measure how far it ends from the closed form.

    `X` is (rows, inputs), `y` is (rows,) or (rows, targets), and `sample_weight` has a weight for
    each row. With a `radius`, `lam` is not read: the closed form and each run find the multiplier
    on their own. `optimizers` is one optimizer, a list, a dict from labels to optimizers, or
    "all". `test` is (X_test, y_test), whose MSE is recorded along each run. Each of `seeds` gives
    a replica, with that `random_state`, and all run the same settings. `tune` maps a run's label to
    values of its hyperparameters, which are searched along with the rate. `record` maps a name to
    a function of the optimizer's parameters and state, whose value becomes a column of each
    history, or a run's label to such a dict. `options` are the model and the training options. A
    `Population` stands for X and y: every batch is then new, and `test_error` is the exact risk.

    >>> result = compare([[0.0], [1.0], [2.0]], [1.0, 3.0, 4.0], 0.1, optimizers=["sgd"])
    >>> result.runs["sgd"].status
    'converged'
    """
    model, training = split(options)
    labelled = _labelled(optimizers, training)
    grids = _grids({} if tune is None else tune, labelled)
    probes = _probes({} if record is None else record, labelled)
    chosen = checked_seeds(seeds)
    data = data_for(X, y, sample_weight, model)
    lam, radius = lam_or_radius(lam, radius, data)
    regression = regression_for(data, model, lam, training_needs(training.precondition))
    setup = setup_for(regression, next(iter(labelled.values())), training)
    if chosen and training.batch_size:
        _check_histories(len(labelled) * len(chosen), setup.problem, training.steps)
    held_out = grading.test_problem(regression, setup.problem, test)
    # Any that cannot run is refused before the first has run.
    setups = {
        name: setup.using(each)._replace(probes=probes[name]) for name, each in labelled.items()
    }
    exact = regression.solve(lam, radius)
    runs = {}
    for name, own in setups.items():
        grid = grids.get(name, {})
        outcomes = train(own, exact.lam, radius, chosen, grid=grid)
        runs[name] = graded_run(
            regression, own, outcomes, exact, radius, test=held_out, seeds=chosen, tuned=grid
        )
        if lost := next((r for r in runs[name].replicas if r.status == "diverged"), None):
            status.warn(f"{name} diverged. {lost.advice}", status.ConvergenceWarning)
    predictor = Predictor(regression.model, regression.layout)
    coef = np.asarray(exact.coef)
    intercept = np.asarray(exact.intercept)
    predict = functools.partial(predictor, coef=coef, intercept=intercept, low=exact.low)
    solution = Exact(**vars(shaped(exact, regression.layout)), predict=predict)
    return Comparison(
        exact=solution,
        runs=runs,
        features=regression.names,
        _tol=float(training.tol),
        _problem=setup.problem,
        _sample=setup.sample,
        _test=held_out,
        _constrained=radius is not None,
    )


def _check_histories(runs: int, problem: Problem, steps: int | None) -> None:
    """Minibatch runs seldom stop early, so each will fill its history."""
    unknowns = problem.A.shape[1] * len(problem.c)
    records = min(history.capacity(unknowns), steps or history.MAX_RECORDS)
    floats = runs * records * (unknowns + len(history.History._fields))
    checks.fits_in_memory(floats, f"The histories of {runs:,} runs", "Use fewer seeds.")


def _labelled(given: Optimizers, options: Options) -> dict[str, Optimizer]:
    """A name is its own label, a function has its name, and a label that repeats gets a number."""
    listed: Iterable = given if isinstance(given, Iterable) else [given] * (given is not None)
    if isinstance(given, str) and given == "all":
        listed = [n for n in OPTIMIZERS if not (options.batch_size and PRESETS[n].full_batch)]
    elif isinstance(given, str) or bridge.is_transformation(given):  # which is a tuple
        listed = [given]
    pairs = [(each if isinstance(each, str) else None, each) for each in listed]
    if isinstance(given, Mapping):
        pairs = [(str(label), each) for label, each in given.items()]
    if not pairs:
        raise ValueError("optimizers is empty: name at least one.")
    labelled: dict[str, Optimizer] = {}
    for label, each in pairs:
        optimizer = Optimizer.of(each, options)
        name = label or optimizer.name
        labelled[f"{name} {len(labelled) + 1}" if name in labelled else name] = optimizer
    return labelled


def _probes(record: Mapping, labelled: Mapping[str, Optimizer]) -> dict[str, Probes]:
    """The option `record`, checked, for each run."""
    if not isinstance(record, Mapping):
        raise ValueError(
            f"record must map names to functions of (params, opt_state), not {record!r}."
        )
    if not all(isinstance(each, Mapping) for each in record.values()):
        return dict.fromkeys(labelled, Probes.of(record))
    by_label = {str(label): each for label, each in record.items()}
    checks.known("run in record", by_label, labelled)
    return {label: Probes.of(by_label.get(label, {})) for label in labelled}


def _grids(tune: Mapping, labelled: Mapping[str, Optimizer]) -> dict[str, Grid]:
    """The option `tune`, checked."""
    if not (isinstance(tune, Mapping) and all(isinstance(v, Mapping) for v in tune.values())):
        raise ValueError(
            'tune must map a run\'s label to its hyperparameters\' values, as {"adam": {"b1": '
            f"[0.8, 0.9]}}}} does. It is {tune!r}."
        )
    checks.known("run in tune", map(str, tune), labelled)
    grids: dict[str, Grid] = {}
    for label, given in tune.items():
        optimizer = labelled[str(label)]
        if optimizer.preset.tuning == "finished":
            raise ValueError(
                f"{label} is a finished transformation, which has nothing to tune. Pass a name, "
                "or a function of the rate and the hyperparameters."
            )
        optimizer.with_hyperparameters(given)  # refuses one that it does not take
        grids[str(label)] = {name: _values(name, values) for name, values in given.items()}
    return grids


def _values(name: str, given: object) -> list[object]:
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    values = [each.item() if hasattr(each, "item") else each for each in listed]
    if not values or any(isinstance(each, float) and not np.isfinite(each) for each in values):
        raise ValueError(f"tune needs a list of finite values for {name}, not {given!r}.")
    return values
