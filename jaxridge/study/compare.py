"""Optimizers against the closed form, on one problem."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import optax

from jaxridge.descent import theory
from jaxridge.descent.catalogue import OPTIMIZERS
from jaxridge.descent.options import split
from jaxridge.exact.solution import Solution
from jaxridge.numerics.arrays import Array
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem
from jaxridge.study.inputs import as_data
from jaxridge.study.regression import Regression, penalty, shaped
from jaxridge.study.report import Report, frame, lam_text
from jaxridge.study.runs import Run, Trainer
from jaxridge.support import checks
from jaxridge.support.status import ConvergenceWarning

COLUMNS = ("status", "steps", "coef_error", "loss_gap", "precondition", "time", "compile_time")


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    exact: Solution
    runs: dict[str, Run]
    features: list[str]
    _tol: float
    _problem: Problem  # as the optimizers had it
    _constrained: bool

    def to_frame(self) -> Any:
        columns = {key: [getattr(run, key) for run in self.runs.values()] for key in COLUMNS}
        if self._constrained:
            columns["lam"] = [run.lam for run in self.runs.values()]
        return frame({"optimizer": list(self.runs), **columns})

    def plot(self, directions: str | None = None) -> Any:
        """The error against steps, with the rates that theory predicts, and the error of the run
        named in `directions` (by default the first) along each eigenvector of the Hessian."""
        from jaxridge.plots import convergence

        curves = {
            name: convergence.Curve(run.history.step, run.history.coef_error, run.predicted_rate)
            for name, run in self.runs.items()
        }
        if self._constrained:
            lams = {name: run.history.lam for name, run in self.runs.items()}
            return convergence.with_multiplier(curves, self._tol, lams, self.exact.lam)
        name = directions or next(iter(self.runs))
        checks.known("run", [name], list(self.runs))
        return convergence.with_directions(curves, self._tol, name, self._directions(name))

    def _directions(self, name: str) -> tuple[Array, Array] | None:
        run, t = self.runs[name], len(self._problem.c)

        def theta(coef: Array, intercept: Array) -> Array:
            return self._problem.theta(Params(coef.reshape(t, -1), np.reshape(intercept, t)))

        if np.ndim(run.lam):  # each target has its own Hessian
            return None
        thetas = np.array([theta(*pair) for pair in zip(run.history.coef, run.history.intercept)])
        errors = thetas - theta(self.exact.coef, self.exact.intercept)
        return theory.along_directions(self._problem, run.lam, run.precondition, errors)

    def _notes(self) -> list[str]:
        exact, lam = self.exact, "multiplier" if self._constrained else "lam"
        notes = [
            f"Closed form: {lam} {lam_text(exact.lam)}, method {exact.method}, rank {exact.rank}, "
            f"condition number {exact.condition:.3g}, about {exact.digits:.0f} correct digits."
        ]
        if any(run.precondition == "whiten" for run in self.runs.values()):
            notes.append("Whitening does the closed form's factorisation before the first step.")
        return notes + [f"{name}: {run.advice}" for name, run in self.runs.items() if run.advice]


def compare(
    X: Any,
    y: Any,
    lam: Any = None,
    *,
    radius: Any = None,
    optimizers: Any = ("sgd", "momentum", "adam", "lbfgs"),
    sample_weight: Any = None,
    **options: Any,
) -> Comparison:
    """Train with each optimizer, and measure how far it ends from the closed form.

    `optimizers` is one optimizer, a list, a dict from labels to optimizers, or "all". With a
    `radius`, lam is not read: the closed form and each run find the multiplier on their own.
    It takes the model options and the training options.

    >>> result = compare([[0.0], [1.0], [2.0]], [1.0, 3.0, 4.0], 0.1, optimizers=["sgd"])
    >>> result.runs["sgd"].status
    'converged'
    """
    model, training = split(options)
    labelled, data = _labelled(optimizers), as_data(X, y, sample_weight)
    lam, radius = penalty(lam, radius, data)
    regression = Regression.of(data, model, lam)
    trainers = [Trainer(regression, optimizer, training) for _, optimizer in labelled]
    exact, runs = regression.solve(lam, radius), dict[str, Run]()
    for (label, _), trainer in zip(labelled, trainers):
        name = label or trainer.method.name
        name = f"{name} {len(runs) + 1}" if name in runs else name
        runs[name] = run = trainer.run(exact, radius)
        if run.status == "diverged":
            warnings.warn(f"{name} diverged. {run.advice}", ConvergenceWarning, stacklevel=2)
    problem, constrained = trainers[0].problem, radius is not None
    return Comparison(
        shaped(exact, data.layout), runs, regression.names, training.tol, problem, constrained
    )


def _labelled(optimizers: Any) -> list[tuple[str | None, Any]]:
    if isinstance(optimizers, str | optax.GradientTransformation) or callable(optimizers):
        optimizers = OPTIMIZERS if optimizers == "all" else [optimizers]
    if not isinstance(optimizers, Mapping):
        pairs = [(each if isinstance(each, str) else None, each) for each in optimizers or ()]
    else:
        pairs = [(str(label), each) for label, each in optimizers.items()]
    if not pairs:
        raise ValueError("optimizers is empty: name at least one.")
    return pairs
