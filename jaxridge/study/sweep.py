"""One optimizer over a grid of lams, learning rates and other settings, under vmap."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, Unpack

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxridge.descent import history
from jaxridge.descent.engine import Plan
from jaxridge.descent.history import CURVE
from jaxridge.descent.lockstep import Block, Ended, blocks_of, in_groups, lockstep
from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import Options, RunKeywords, checked_seeds, split
from jaxridge.descent.planning import Setup
from jaxridge.descent.population import takes_population
from jaxridge.exact.solvers import regression_for, training_needs
from jaxridge.inputs.data import Table
from jaxridge.numerics import parallel
from jaxridge.numerics.arrays import Array, Scalar
from jaxridge.problem.model.options import ModelKeywords
from jaxridge.problem.population.gaussian import Population
from jaxridge.study import grading, limits
from jaxridge.study.runs import data_for, setup_for
from jaxridge.study.sweep_result import Curves, Sweep
from jaxridge.support import checks, progress
from jaxridge.support.status import GridEdgeWarning, warn

# Any other axis of a sweep belongs to the optimizer.
SWEPT_OPTIONS = ("learning_rate", "batch_size", "average")


class SweepKeywords(ModelKeywords, RunKeywords, total=False):
    """The model and training options that a sweep takes."""


class Cells(NamedTuple):
    """The first axis of each is the cell."""

    theta: Array
    status: Array
    steps: Array
    loss: Array
    coef_error: Array
    loss_gap: Array
    test_error: Array | None


@takes_population
@progress.shown("Preparing the sweep")
def sweep(
    X: Table | Population,
    y: Table = None,
    optimizer: OptimizerLike = "sgd",
    *,
    lams: ArrayLike | None = None,
    learning_rates: ArrayLike,
    over: Mapping[str, Iterable[float | None]] | None = None,
    steps: int = 1000,
    seeds: Iterable[int] | None = None,
    sample_weight: ArrayLike | None = None,
    test: grading.TestSet | None = None,
    **options: Unpack[SweepKeywords],
) -> Sweep:
    """Train for `steps` steps at each of `lams`, `learning_rates`, `over` and `seeds`.

    `X`, `y`, `sample_weight`, `test` and `options` are as in `compare`. `optimizer` is a name or a
    function of the rate. `over` maps "batch_size", "average", or a hyperparameter of the name or
    an argument of the function, to its values. With a `schedule`, the rates are its peaks. A cell
    equals the same run made alone.

    >>> X, y = [[0.0], [1.0], [2.0]], [1.0, 3.0, 4.0]
    >>> sweep(X, y, "sgd", lams=[0.1], learning_rates=[0.5, 2.5], steps=200).status.tolist()
    [['converged', 'diverged']]
    """
    if "learning_rate" in options:
        raise TypeError("A sweep takes learning_rates, not learning_rate.")
    steps = checks.integer("steps", steps, minimum=0)
    model, training = split({**options, "steps": steps, "learning_rate": 1.0})
    lams = np.atleast_1d(checks.numbers("lams", lams))
    rates = np.atleast_1d(checks.numbers("learning_rates", learning_rates, positive=True))
    more = _axes({} if over is None else over)
    chosen = checked_seeds(seeds)
    axes = {"learning_rate": rates.tolist(), **more}
    settings = (len(lams), *map(len, axes.values()))
    grid = (*settings, len(chosen)) if chosen else settings
    data = data_for(X, y, sample_weight, model)
    layout = data.layout
    cells = math.prod(grid)
    values = (layout.features(model).count(len(layout.inputs)) + 1) * len(layout.targets)
    checks.fits_in_memory(
        cells * (3 * values + 8 * CURVE), f"A sweep of {cells:,} runs", "Use a coarser grid."
    )
    variants = [
        _variant(optimizer, training, dict(zip(axes, each)))
        for each in itertools.product(*axes.values())
    ]
    regression = regression_for(data, model, lams, training_needs(training.precondition))
    batched = max((each for _, each in variants), key=lambda each: each.batch_size or 0)
    setup = setup_for(regression, variants[0][0], batched)
    setups = [setup.variant(*each) for each in variants]
    held_out = grading.test_problem(regression, setup.problem, test)
    graders = [
        grading.Grader.of(regression, setup.problem, regression.solve(lam), lam, held_out)
        for lam in lams
    ]
    marks = history.recorded_steps(steps, CURVE, history.PER_DOUBLING)
    found = _cells(setups, graders, chosen, marks)
    all_ = jax.tree.map(lambda part: part.reshape(grid + part.shape[1:]), found)
    coefs, intercepts = setup.problem.params(all_.theta)
    at_one_rate = setups[: len(setups) // len(rates)]
    labels: dict[str, Array] = {"lam": lams, "learning_rate": rates}
    labels |= {name: np.array(values) for name, values in more.items()}
    labels |= {"seed": np.array(chosen)} if chosen else {}
    result = Sweep(
        optimizer=optimizer if isinstance(optimizer, str) else setup.optimizer.name,
        lams=lams,
        learning_rates=rates,
        over={name: labels[name] for name in more},
        seeds=labels.get("seed"),
        coefs=layout.shape(coefs, -2),
        intercepts=layout.shape(intercepts),
        coef_error=all_.coef_error[..., -1],
        loss_gap=all_.loss_gap,
        test_error=None if held_out is None else all_.test_error[..., -1],
        status=all_.status,
        steps=all_.steps,
        precondition=setup.options.precondition,
        schedule=training.schedule,
        history=Curves(marks, all_.loss, all_.coef_error, all_.test_error, labels),
        _tol=float(training.tol),
        _limits=functools.partial(limits.of_settings, at_one_rate, lams, settings[2:]),
    )
    if edge := result._edge():
        warn(edge, GridEdgeWarning)
    return result


def _axes(over: Mapping[str, Iterable[float | None]]) -> dict[str, list]:
    if not isinstance(over, Mapping):
        raise ValueError(f'over must be a dict, such as {{"b1": [0.8, 0.9]}}, not {over!r}.')
    axes = {}
    for name, given in over.items():
        if name in ("lam", "learning_rate", "random_state", "seed", "steps"):
            raise ValueError(
                f"over cannot vary {name}. Use lams, learning_rates, seeds or history."
            )
        values = np.ravel(np.array(given, object))
        axes[name] = [value.item() if hasattr(value, "item") else value for value in values]
        good = (v is None or (isinstance(v, int | float) and math.isfinite(v)) for v in axes[name])
        if not (axes[name] and all(good)):
            raise ValueError(f"over[{name!r}] must be a list of finite numbers, not {given!r}.")
    return axes


def _variant(optimizer: OptimizerLike, options: Options, cell: dict) -> tuple[Optimizer, Options]:
    own = {name: cell.pop(name) for name in SWEPT_OPTIONS if name in cell}
    checked = Options.of(**own)
    options = replace(options, **{name: getattr(checked, name) for name in own})
    return Optimizer.of(optimizer, options, cell), options


def _cells(
    setups: list[Setup], graders: list[grading.Grader], seeds: list[int] | None, marks: Array
) -> Cells:
    """For each grader's lam and each setup. Setups that differ only in numbers run together."""
    alike = defaultdict(list)
    for i, setup in enumerate(setups):
        structure = jax.tree.structure(setup.optimizer)
        alike[structure, setup.options.batch_size, bool(setup.options.average)].append(i)

    def plans(members: list[int]) -> Iterator[Plan]:
        for grader in graders:
            task = setups[0].task(grader.lam)
            yield from (setups[i].plan(task) for i in members)

    def grade(places: Array, block: Block) -> tuple[Array, Cells]:
        runs = lockstep(block)
        own = places[block.settings]
        parts = []
        for lam in np.unique(own // len(setups)):
            same = own // len(setups) == lam
            parts.append(_graded(runs, same, graders[lam], marks, setups[0].options.tol))
        order = own[:, None] * count + np.array(block.seeds)
        return order.ravel(), history.joined(parts)

    count = len(seeds or [0])
    found = []
    for members in alike.values():
        places = (np.arange(len(graders))[:, None] * len(setups) + members).ravel()
        for group in in_groups(plans(members), CURVE):
            blocks = blocks_of(group, seeds, CURVE)
            found += parallel.in_pairs(functools.partial(grade, places), blocks)
            places = places[len(group) :]
            done = sum(len(order) for order, _ in found)
            progress.report("Sweeping", done, len(graders) * len(setups) * count)
    order, cells = history.joined(found)
    return history.take(cells, np.argsort(order))


def _graded(runs: Ended, chosen: Array, grader: grading.Grader, marks: Array, tol: Scalar) -> Cells:
    """The chosen settings of a block, which share a lam."""

    def flat(part: Array) -> Array:
        return part[:, chosen].swapaxes(0, 1).reshape(-1, *part.shape[2:])

    # The runs were recorded at the first marks, until all had ended.
    at = np.arange(len(marks)).clip(max=runs.records.step.shape[2] - 1)
    theta = flat(runs.records.theta)[:, at]
    records = theta.reshape(-1, *theta.shape[2:])
    test_error = grader.test_error(records)
    return Cells(
        theta=theta[:, -1].copy(),
        status=np.asarray(grader.status(flat(runs.code), theta[:, -1], tol)),
        steps=flat(runs.records.step)[:, -1].astype(int),
        loss=flat(runs.records.loss)[:, at],
        coef_error=grader.coef_error(records).reshape(len(theta), -1),
        loss_gap=grader.loss_gap(theta[:, -1]),
        test_error=None if test_error is None else test_error.reshape(len(theta), -1),
    )
