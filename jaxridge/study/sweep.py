"""One optimizer over a grid of lams, learning rates and other settings, under vmap."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, Unpack

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxridge.descent import history, theory
from jaxridge.descent.driver import Trajectory, run_jobs
from jaxridge.descent.job import Job
from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import Options, RunKeywords, checked_seeds, split
from jaxridge.descent.population import takes_population
from jaxridge.descent.trainer import Trainer
from jaxridge.exact.solvers import regression_for, training_needs
from jaxridge.inputs.data import Table
from jaxridge.numerics.arrays import Array
from jaxridge.problem.model.options import ModelKeywords
from jaxridge.problem.population.gaussian import Population
from jaxridge.study import grading, limits
from jaxridge.study.runs import data_for, trainer_for
from jaxridge.study.sweep_result import Curves, Sweep
from jaxridge.support import checks, progress
from jaxridge.support.status import GridEdgeWarning, warn

CURVE = 64  # records kept of each cell
# Any other axis of a sweep belongs to the optimizer.
SWEPT_OPTIONS = ("learning_rate", "random_state", "batch_size", "average")


class SweepKeywords(ModelKeywords, RunKeywords, total=False):
    """The model and training options that a sweep takes."""


class Cell(NamedTuple):
    theta: Array
    status: str
    steps: int
    stability_limit: float
    loss: Array
    coef_error: Array
    test_error: Array | None


@takes_population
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
    axes = {"learning_rate": rates.tolist(), **more, **({"random_state": chosen} if chosen else {})}
    grid = (len(lams), *map(len, axes.values()))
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
    trainer = trainer_for(regression, variants[0][0], batched)
    variants = [(trainer.prepared(each), settings) for each, settings in variants]
    held_out = grading.test_problem(regression, trainer.problem, test)
    graders = {
        lam: grading.Grader.of(regression, trainer.problem, regression.solve(lam), lam, held_out)
        for lam in lams
    }
    marks = history.recorded_steps(steps, CURVE, history.PER_DOUBLING)
    found = _cells(trainer, lams, variants, lambda run: _cell(run, marks, graders))
    all_ = jax.tree.map(lambda *parts: np.reshape(parts, grid + np.shape(parts[0])), *found)

    coefs, intercepts = trainer.problem.params(all_.theta)
    limit = all_.stability_limit[:, 0][(..., 0) if chosen else ...]
    at_one_rate = variants[: len(variants) // len(rates) : len(chosen or [0])]
    labels: dict[str, Array] = {"lam": lams, "learning_rate": rates}
    labels |= {name: np.array(values) for name, values in more.items()}
    labels |= {"seed": np.array(chosen)} if chosen else {}
    result = Sweep(
        optimizer=optimizer if isinstance(optimizer, str) else trainer.optimizer.name,
        lams=lams,
        learning_rates=rates,
        over={name: labels[name] for name in more},
        seeds=labels.get("seed"),
        coefs=layout.shape(coefs, -2),
        intercepts=layout.shape(intercepts),
        coef_error=all_.coef_error[..., -1],
        test_error=None if held_out is None else all_.test_error[..., -1],
        status=all_.status,
        steps=all_.steps,
        precondition=training.precondition,
        schedule=training.schedule,
        history=Curves(marks, all_.loss, all_.coef_error, all_.test_error, labels),
        _tol=float(training.tol),
        _limits=functools.partial(limits.with_minibatches, limit, trainer, lams, at_one_rate),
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
    trainer: Trainer,
    lams: Array,
    variants: list[tuple[Optimizer, Options]],
    report: Callable[[Trajectory], Cell],
) -> list[Cell]:
    """A cell for each lam and variant. Variants that differ only in numbers share a compilation."""
    groups = defaultdict(list)
    cells = dict[tuple[int, int], Cell]()
    for i, (optimizer, options) in enumerate(variants):
        groups[jax.tree.structure(optimizer), options.batch_size, bool(options.average)].append(i)

    def jobs(members: list[int]) -> Iterator[Job]:
        for done, lam in enumerate(lams):
            progress.report(
                "Sweeping", len(cells) + (done + 1) * len(members), len(lams) * len(variants)
            )
            task = trainer.job(lam).task
            yield from (Job(task, *variants[i]) for i in members)

    for members in groups.values():
        places = list(itertools.product(range(len(lams)), members))
        cells.update(zip(places, run_jobs(jobs(members), len(places), report, CURVE)))
    return [cells[place] for place in sorted(cells)]


def _cell(run: Trajectory, marks: Array, graders: dict[float, grading.Grader]) -> Cell:
    grader = graders[float(run.task.lam)]
    plan = run.plan
    M = run.task.hessian.largest
    curve = history.at(run.records, marks)
    limit = None if plan.sampler else theory.stability_limit(plan.optimizer, M)
    return Cell(
        theta=curve.theta[-1].copy(),
        status=grader.status(run.code, curve.theta, plan.goal.tol),
        steps=int(curve.step[-1]),
        stability_limit=float(limit or np.nan),
        loss=curve.loss,
        coef_error=grader.coef_error(curve.theta),
        test_error=grader.test_error(curve.theta),
    )
