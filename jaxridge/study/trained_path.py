"""The path by gradient training: every lam in one vmapped run, or on sparse rows, in turn."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxridge.descent.lockstep import blocks_of, in_groups, lockstep
from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import split
from jaxridge.descent.planning import Setup
from jaxridge.descent.precondition import Task
from jaxridge.descent.tune import tuned
from jaxridge.exact.regression import Regression
from jaxridge.numerics import parallel
from jaxridge.numerics.arrays import Array
from jaxridge.problem.objective import Params
from jaxridge.selection.path import Path
from jaxridge.study.grading import Grader, TestSet, mse, test_problem
from jaxridge.study.runs import setup_for
from jaxridge.support import progress
from jaxridge.support.status import Code, ConvergenceWarning, warn


@progress.shown("Training")
def trained_path(
    path: Path,
    regression: Regression,
    optimizer: OptimizerLike,
    options: Mapping[str, object],
    test: TestSet | None,
) -> Path:
    training = split(options)[1]
    setup = setup_for(regression, Optimizer.of(optimizer, training), training)
    problem = setup.problem
    held_out = test_problem(regression, problem, test)
    if problem.dense:
        groups = in_groups((setup.plan(setup.task(lam)) for lam in path.lams), 1)
        ends = [end for plans in groups for end in _ends(setup, [plan.task for plan in plans])]
    else:
        ends = _one_after_another(setup, path.lams)
    graded = []
    for (code, theta), exact, lam in zip(ends, map(Params, *path._closed_form), path.lams):
        grader = Grader.of(regression, problem, exact, lam)
        graded.append(
            (grader.status(code, theta[0], setup.options.tol), grader.coef_error(theta)[0])
        )
    status, error = map(np.array, zip(*graded))
    if (missed := status != "converged").any():
        warn(
            f"Training missed tol at {missed.sum()} of {len(missed)} lams, by up to "
            f"{error.max():.1e} ({', '.join(np.unique(status[missed]))}). For the reason, run "
            f"compare at lam {path.lams[error.argmax()]:g}.",
            ConvergenceWarning,
        )
    thetas = np.concatenate([theta for _, theta in ends])
    return replace(
        path,
        radius=regression.layout.shape(np.array(list(map(problem.radius, thetas)))),
        train_error=np.asarray(mse(problem, thetas)),
        test_error=None if held_out is None else np.asarray(mse(held_out, thetas)),
        status=status,
        coef_error=error,
        _trained=problem.params(thetas),
    )


def _one_after_another(setup: Setup, lams: Array) -> list[tuple[int, Array]]:
    """From the largest lam down, each from its neighbour's answer."""
    ends = {}
    start = None
    for lam in np.unique(lams)[::-1]:
        (ends[lam],) = _ends(setup, [setup.task(lam, start)])
        code, theta = ends[lam]
        start = start if code == Code.diverged else theta[0]
    return [ends[lam] for lam in lams]


def _ends(setup: Setup, tasks: list[Task]) -> list[tuple[int, Array]]:
    """Tune and train. Each run gives its code and its last record's θ."""

    blocks = blocks_of([each.plan for each in tuned(setup, tasks)], None, 1)
    found = parallel.in_pairs(lockstep, blocks)
    return [end for runs in found for end in zip(runs.code[0], runs.records.theta[0, :, -1:])]
