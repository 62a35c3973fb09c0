"""Optimizers against the closed form, on one problem."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike

from jaxridge.descent import bridge, history
from jaxridge.descent.catalogue import OPTIMIZERS, PRESETS
from jaxridge.descent.history import Probe, Probes
from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import Options, SharedKeywords, checked_seeds, split
from jaxridge.descent.population import takes_population
from jaxridge.descent.training import train
from jaxridge.descent.tune import Grid
from jaxridge.exact.regression import shaped
from jaxridge.exact.solvers import regression_for, training_needs
from jaxridge.inputs.data import Table, lam_or_radius
from jaxridge.inputs.predictor import Predictor
from jaxridge.numerics.arrays import Scalar
from jaxridge.problem.model.options import ModelKeywords
from jaxridge.problem.population.gaussian import Population
from jaxridge.problem.quadratic import Problem
from jaxridge.study import grading
from jaxridge.study.comparison import Comparison, Exact
from jaxridge.study.runs import data_for, graded_run, setup_for
from jaxridge.support import checks, progress, status

Optimizers: TypeAlias = OptimizerLike | Iterable[OptimizerLike] | Mapping[str, OptimizerLike]
BY_LABEL = ("learning_rate", "schedule", "average")


class CompareKeywords(ModelKeywords, SharedKeywords, total=False):
    """The model and training options, of which three may be dicts by label."""

    steps: int | None
    learning_rate: Scalar | str | Callable | Mapping[str, Scalar | str | Callable]
    schedule: str | Callable | Mapping[str, str | Callable | None] | None
    average: bool | int | Mapping[str, bool | int]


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
    **options: Unpack[CompareKeywords],
) -> Comparison:
    """Train with each optimizer, and measure how far it ends from the closed form.

    `X` is (rows, inputs), `y` is (rows,) or (rows, targets), and `sample_weight` has a weight for
    each row. With a `radius`, `lam` is not read: the closed form and each run find the multiplier
    on their own. `optimizers` is one optimizer, a list, a dict from labels to optimizers, or
    "all". `test` is (X_test, y_test), whose MSE is recorded along each run. Each of `seeds` gives
    a replica, with that `random_state`, and all run the same settings. `tune` maps a run's label to
    values of its hyperparameters, which are searched along with the rate. `record` maps a name to
    a function of the optimizer's parameters and state, whose value becomes a column of each
    history, or a run's label to such a dict. `options` are the model and the training options, and
    `learning_rate`, `schedule` and `average` may be dicts by label. A `Population` stands for X and
    y: every batch is then new, and `test_error` is the exact risk.

    >>> result = compare([[0.0], [1.0], [2.0]], [1.0, 3.0, 4.0], 0.1, optimizers=["sgd"])
    >>> result.runs["sgd"].status
    'converged'
    """
    own = {k: v for k, v in options.items() if k in BY_LABEL and isinstance(v, Mapping)}
    shared = {k: v for k, v in options.items() if k not in own}
    model, training = split(shared)
    variants = _variants(_labelled(optimizers, training), shared, own)
    labelled = {label: optimizer for label, (optimizer, _) in variants.items()}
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
        name: setup.variant(*each)._replace(probes=probes[name]) for name, each in variants.items()
    }
    exact = regression.solve(lam, radius)
    runs = {}
    for name, each in setups.items():
        grid = grids.get(name, {})
        outcomes = train(each, exact.lam, radius, chosen, grid=grid)
        runs[name] = graded_run(
            regression, each, outcomes, exact, radius, test=held_out, seeds=chosen, tuned=grid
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
        _random=bool(chosen) and any(each.is_random for each in setups.values()),
    )


def _check_histories(runs: int, problem: Problem, steps: int | None) -> None:
    """Minibatch runs seldom stop early, so each will fill its history."""
    unknowns = problem.A.shape[1] * len(problem.c)
    records = min(history.capacity(unknowns), steps or history.MAX_RECORDS)
    floats = runs * records * (unknowns + len(history.History._fields))
    checks.fits_in_memory(floats, f"The histories of {runs:,} runs", "Use fewer seeds.")


def _labelled(given: Optimizers, options: Options) -> dict[str, OptimizerLike]:
    """A name is its own label, a function has its name, and a label that repeats gets a number."""
    listed: Iterable = given if isinstance(given, Iterable) else [given]
    if given is None:
        listed = []
    elif isinstance(given, str) and given == "all":
        listed = [n for n in OPTIMIZERS if not (options.batch_size and PRESETS[n].full_batch)]
    elif isinstance(given, str) or bridge.is_transformation(given):  # which is a tuple
        listed = [given]
    pairs = [(each if isinstance(each, str) else None, each) for each in listed]
    if isinstance(given, Mapping):
        pairs = [(str(label), each) for label, each in given.items()]
    if not pairs:
        raise ValueError("optimizers is empty: name at least one.")
    labelled: dict[str, OptimizerLike] = {}
    for label, each in pairs:
        name = label or Optimizer.of(each, Options()).name
        labelled[f"{name} {len(labelled) + 1}" if name in labelled else name] = each
    return labelled


def _variants(
    labelled: Mapping[str, OptimizerLike], shared: Mapping, by_label: Mapping[str, Mapping]
) -> dict[str, tuple[Optimizer, Options]]:
    """Each run's optimizer and options. A label that a dict does not name keeps the default."""
    own: dict[str, dict] = {label: {} for label in labelled}
    for option, values in by_label.items():
        checks.known(f"run in {option}", map(str, values), labelled)
        for label, value in values.items():
            own[str(label)][option] = value
    options = {label: split({**shared, **each})[1] for label, each in own.items()}
    return {label: (Optimizer.of(labelled[label], each), each) for label, each in options.items()}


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
