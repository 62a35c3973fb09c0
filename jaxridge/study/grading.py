"""Holds what training found against the closed form, and against rows that it has not seen."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from jaxridge.descent.history import History, Record
from jaxridge.exact.regression import Regression
from jaxridge.inputs.data import Table, as_data
from jaxridge.numerics.arrays import Array, Scalar, epsilon, nonzero, norms
from jaxridge.problem.data.rows import Layout
from jaxridge.problem.factors.qr import QR
from jaxridge.problem.factors.reduced import full_rank_form
from jaxridge.problem.objective import HasParams, Params
from jaxridge.problem.population.quadratic import GaussianDesign
from jaxridge.problem.quadratic import Problem
from jaxridge.selection.path import Path
from jaxridge.support.status import Code, names

TestSet: TypeAlias = tuple[Table, Table] | tuple[Table, Table, Table]  # X, y and any weights
RESIDUALS = 2**22  # values that are held at once
FIT_SLACK = 10  # how much further than tol the predictions of an unproven run may be off


@dataclass(frozen=True)
class Grader:
    """Its methods take θ as (records, unknowns, targets), and give a value for each record."""

    problem: Problem  # as the optimizer has it
    exact: Params
    lam: Scalar
    size: Array  # for each target, what an error in w is relative to
    test: Problem | None = None  # from `held_out`

    @staticmethod
    def of(
        regression: Regression,
        problem: Problem,
        fit: HasParams,
        lam: Scalar,
        test: Problem | None = None,
    ) -> Grader:
        exact = Params(np.asarray(fit.coef), np.asarray(fit.intercept))
        centred = regression.problem
        eps = epsilon(exact.coef)
        # Where w* is 0 up to rounding, an error relative to it would mean nothing.
        longest = nonzero(centred.lengths.max())
        stiffest = centred.penalty.lengths.max()
        natural = centred.y_norm / (longest + lam * stiffest**2 / longest)
        size = np.linalg.norm(exact.coef, axis=-1)
        size = np.where(size > eps * natural, size, nonzero(natural))
        return Grader(problem, exact, lam, size, test)

    def history(self, records: Record, layout: Layout) -> History:
        coef, intercept = self.problem.params(records.theta)
        return History(
            step=records.step.astype(int),  # int32 would overflow in a user's arithmetic
            loss=records.loss,
            grad_norm=records.grad_norm,
            coef=layout.shape(coef, -2),
            intercept=layout.shape(intercept),
            lam=records.lam,
            coef_error=self.coef_error(records.theta),
            loss_gap=self.loss_gap(records.theta),
            test_error=self.test_error(records.theta),
            recorded=records.probed or None,
        )

    def test_error(self, theta: Array) -> Array | None:
        return None if self.test is None else mse(self.test, theta)

    def coef_error(self, theta: Array) -> Array:
        return np.linalg.norm(self._apart(theta), axis=-1) / np.linalg.norm(self.size)

    def loss_gap(self, theta: Array) -> Array:
        """J is quadratic about its minimum, so this needs no difference of near-equal losses."""
        miss = theta - self.problem.theta(self.exact)
        lam = np.broadcast_to(self.lam, theta.shape[::2]).ravel()
        penalty = (lam * norms(self.problem.penalty @ _columns(miss)) ** 2).reshape(len(theta), -1)
        return (_misfit(self.problem.A, miss, 0 * self.problem.z) + penalty).sum(axis=1)

    def status(self, code: Array | int, theta: Array, tol: Scalar) -> Array | str:
        """Of runs that ended at θ, along any axes. One has "converged" if it is within tol."""
        within = (self._apart(theta) <= tol * self.size).all(axis=-1)
        miss = (theta - self.problem.theta(self.exact)).reshape(-1, *theta.shape[-2:])
        fit = np.sqrt(
            _misfit(self.problem.A, miss / nonzero(self.problem.y_norm), 0 * self.problem.z)
        )
        close = (fit <= FIT_SLACK * tol).all(axis=-1).reshape(within.shape)
        code = np.where(~within & (code == Code.converged), Code.precision_limit, code)
        return names(np.where(within & close, Code.converged, code))

    def _apart(self, theta: Array) -> Array:
        return np.linalg.norm(self.problem.params(theta).coef - self.exact.coef, axis=-1)


def unseen(regression: Regression, exact: Params, coef: Array) -> float | None:
    """At lam 0, the share of the error in `coef` that changes no prediction. It needs a factor."""
    problem = regression.problem
    if not problem.dense:
        return None
    alike = replace(problem, z=problem.A @ problem.theta(Params(coef, exact.intercept)))
    shortest = problem.params(QR.of(full_rank_form(alike), 0.0).minimiser).coef
    return float(np.linalg.norm(coef - shortest) / nonzero(np.linalg.norm(coef - exact.coef)))


def test_problem(regression: Regression, problem: Problem, test: TestSet | None) -> Problem | None:
    """What gives a study's test error, if anything does. A population's own error is its risk."""
    if test is not None:
        return held_out(regression, problem, test)
    return problem if isinstance(problem.A, GaussianDesign) else None


def held_out(regression: Regression, problem: Problem, test: TestSet) -> Problem:
    """The same unknowns on the test rows, reduced once so that each record costs little."""
    if not isinstance(test, tuple | list) or len(test) not in (2, 3):
        raise ValueError("test must be (X_test, y_test), with sample weights as a third if any.")
    X, y, weight = (*test, None)[:3]
    data = as_data(X, y, weight, regression.model, like=regression.layout)
    return regression.with_rows(problem, data)


def errors_along(path: Path, regression: Regression, test: TestSet) -> Array:
    """The closed form's MSE on the test rows, at each lam."""
    problem = regression.problem
    theta = np.array([problem.theta(Params(*each)) for each in zip(*path._closed_form)])
    return mse(held_out(regression, problem, test), theta)


def mse(test: Problem, theta: Array) -> Array:
    """As a mean over the targets."""
    return (_misfit(test.A, theta, test.z) + test.c).mean(axis=1)


def _misfit(A: Array, theta: Array, z: Array) -> Array:
    """‖Aθ − z‖², as (records, targets). A sparse A has many rows, so records go a few at a time."""
    size = max(RESIDUALS // max(z.size, 1), 1)
    parts = np.split(theta, range(size, len(theta), size))
    squares = [((A @ _columns(part) - np.tile(z, len(part))) ** 2).sum(axis=0) for part in parts]
    return np.concatenate(squares).reshape(len(theta), -1)


def _columns(theta: Array) -> Array:
    """All the records side by side, so that one matrix product serves them."""
    return theta.swapaxes(0, 1).reshape(theta.shape[1], -1)
