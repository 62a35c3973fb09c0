"""The path by gradient training: every lam in one vmapped run."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxridge.descent import driver
from jaxridge.descent.options import split
from jaxridge.problem.objective import Params
from jaxridge.study.path_result import Path
from jaxridge.study.regression import Regression
from jaxridge.study.runs import Trainer
from jaxridge.support.status import ConvergenceWarning


def train_along(
    path: Path, regression: Regression, optimizer: Any, options: dict[str, Any]
) -> Path:
    trainer, found = Trainer(regression, optimizer, split(options)[1]), []
    with jax.enable_x64(True):
        cells = ((trainer.task(lam), None) for lam in path.lams)
        for tasks, _, count in driver.in_chunks(cells, len(path.lams)):
            outcome = driver.Runs(trainer.method, tasks, record=False).train(trainer.options)
            found.append((outcome.code[:count], outcome.last.theta[:count]))
    code, theta = map(np.concatenate, zip(*found))
    graded = map(trainer.verdict, code, theta, map(Params, *path._closed_form), path.lams)
    status, error = map(np.array, zip(*graded))
    if (missed := status != "converged").any():
        warnings.warn(
            f"Training missed tol at {missed.sum()} of {len(missed)} lams, by up to "
            f"{error.max():.1e} ({', '.join(np.unique(status[missed]))}). For the reason, run "
            f"compare at lam {path.lams[error.argmax()]:g}.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return replace(path, status=status, coef_error=error, _trained=trainer.problem.params(theta))
