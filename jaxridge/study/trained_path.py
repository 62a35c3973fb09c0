"""The path by gradient training: every lam in one vmapped run, or on sparse rows, in turn."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxridge.descent.driver import Trajectory, run_jobs
from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import split
from jaxridge.descent.trainer import Trainer
from jaxridge.descent.tune import with_best_rates
from jaxridge.exact.regression import Regression
from jaxridge.numerics.arrays import Array
from jaxridge.problem.objective import Params
from jaxridge.selection.path import Path
from jaxridge.study.grading import Grader
from jaxridge.study.runs import trainer_for
from jaxridge.support.status import Code, ConvergenceWarning, warn


def trained_path(
    path: Path, regression: Regression, optimizer: OptimizerLike, options: Mapping[str, object]
) -> Path:
    training = split(options)[1]
    trainer = trainer_for(regression, Optimizer.of(optimizer, training), training)
    if trainer.problem.dense:
        ends = run_jobs(map(trainer.job, path.lams), len(path.lams), _end, 1, with_best_rates)
    else:
        ends = _one_after_another(trainer, path.lams)
    graded = []
    for (code, theta), exact, lam in zip(ends, map(Params, *path._closed_form), path.lams):
        grader = Grader.of(regression, trainer.problem, exact, lam)
        graded.append(
            (grader.status(code, theta, trainer.options.tol), grader.coef_error(theta)[0])
        )
    status, error = map(np.array, zip(*graded))
    if (missed := status != "converged").any():
        warn(
            f"Training missed tol at {missed.sum()} of {len(missed)} lams, by up to "
            f"{error.max():.1e} ({', '.join(np.unique(status[missed]))}). For the reason, run "
            f"compare at lam {path.lams[error.argmax()]:g}.",
            ConvergenceWarning,
        )
    trained = trainer.problem.params(np.concatenate([theta for _, theta in ends]))
    return replace(path, status=status, coef_error=error, _trained=trained)


def _one_after_another(trainer: Trainer, lams: Array) -> list[tuple[int, Array]]:
    """From the largest lam down, each from its neighbour's answer."""
    ends = {}
    start = None
    for lam in np.unique(lams)[::-1]:
        (ends[lam],) = run_jobs([trainer.job(lam, start)], 1, _end, 1, with_best_rates)
        code, theta = ends[lam]
        start = start if code == Code.diverged else theta[0]
    return [ends[lam] for lam in lams]


def _end(run: Trajectory) -> tuple[int, Array]:
    return run.code, run.records.theta[-1:]
