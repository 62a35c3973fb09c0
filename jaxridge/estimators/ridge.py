"""Ridge regression at a given lam or radius, in closed form or by training."""

from __future__ import annotations

import os
import pickle
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Self

import cloudpickle
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from jaxridge.descent.optimizer import Optimizer, OptimizerLike
from jaxridge.descent.options import TRAINING_OPTIONS, Options
from jaxridge.estimators import storage
from jaxridge.estimators.base import Regressor
from jaxridge.estimators.fitted import Fitted
from jaxridge.exact.regression import Regression
from jaxridge.exact.solution import Solution
from jaxridge.exact.solvers import (
    Need,
    Solver,
    regression_for,
    regression_from,
    training_needs,
    with_solver,
)
from jaxridge.inputs import data_warnings
from jaxridge.inputs.data import Table, as_data, lam_or_radius
from jaxridge.numerics.arrays import Array, PerTarget, Scalar
from jaxridge.problem.accuracy import MAX_DIGITS
from jaxridge.problem.data.names import resolve
from jaxridge.problem.data.rows import Data, Layout
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.encoding import NO_MEAN_YET
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import ALL_OPTIONS, Model
from jaxridge.support import progress
from jaxridge.support.status import AccuracyWarning, ConvergenceWarning, warn
from jaxridge.support.words import listing

if TYPE_CHECKING:
    import optax

    from jaxridge.descent.schedule import Shape
    from jaxridge.study.runs import Run

CODE = ("optimizer", "learning_rate", "schedule")  # the options that may be functions


def _can_add_rows(model: Ridge) -> bool:
    if model.solver == "krylov":
        raise ValueError('partial_fit needs a dense factor, but solver="krylov".')
    return True


@dataclass(repr=False, eq=False)
class Ridge(Regressor):
    """Minimise MSE + lam·‖w‖², or, given a `radius`, the MSE subject to ‖w‖ ≤ radius.

    Args:
        lam: The penalty, or one for each target. 0 gives least squares. None is 1 over the number
            of rows, or over the sum of the weights if that is larger.
        radius: In place of lam, the bound on ‖w‖. `lam_` is then its Lagrange multiplier.
        optimizer: None for the closed form. To train, a name such as "adam:b1=0.8", an optax
            transformation, or a function from a learning rate to one.
        degree: Use all monomials of the numeric inputs up to this degree.
        standardize: Penalise as if each feature had a standard deviation of 1. "numeric" does
            that only for the numbers, and not for levels or markers of missing values.
        fit_intercept: Whether there is an intercept.
        penalize_intercept: Put the intercept inside the norm.
        penalty_factor: A multiplier of lam for each feature, or a dict of some by name.
        penalty_matrix: L, to penalise ‖Lw‖².
        prior: The coefficients to shrink towards, in place of 0.
        passthrough: This many of the last numeric inputs enter no power or product.
        categorical: Columns to one-hot encode, by name or place, besides a frame's text.
        missing: "error", or "impute" to fill a missing value with the column's mean and mark it.
        unseen: "error", or "ignore" to give no effect to a level that the fit did not meet.
        solver: "auto", "direct" to factorise, or "krylov" to solve by products alone.
        learning_rate: "auto", a number or an optax schedule.
        precondition: "none", "diagonal", "orthogonal" or "whiten". "auto" is "orthogonal" for
            dense polynomials, and otherwise "diagonal".
        steps: The most steps to take. None sets a budget from the conditioning.
        tol: Training stops once this relative error is proven.
        batch_size: Rows to a minibatch. None uses all.
        random_state: The seed of the minibatches, and of the optimizer's own noise.
        coef_init: The coefficients to start from, in the data's units.
        sampling: "shuffle" for epochs, or "iid" to draw each batch with replacement.
        average: Report the mean of the iterates from this step on. True is 1.
        schedule: What multiplies the learning rate: "constant", "linear", "cosine", "wsd", or a
            function of t / steps.

    >>> model = Ridge(1.0).fit([[-1.0], [1.0]], [0.0, 4.0])
    >>> model.coef_.round(9).tolist(), round(float(model.intercept_), 9), model.status_
    ([1.0], 2.0, 'converged')
    """

    lam: ArrayLike | None = None
    _: KW_ONLY
    radius: ArrayLike | None = None
    optimizer: OptimizerLike | None = None
    learning_rate: float | str | optax.Schedule = Options.learning_rate
    precondition: str = Options.precondition
    steps: int | None = Options.steps
    tol: Scalar = Options.tol
    batch_size: int | None = Options.batch_size
    random_state: int | np.random.RandomState | None = None
    coef_init: ArrayLike | None = None
    sampling: str = Options.sampling
    average: bool | int = Options.average
    schedule: str | Shape | None = Options.schedule

    def fit(self, X: Table, y: Table = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and return it.

        Args:
            X: (rows, inputs): an array, a data frame, a sparse matrix or `Frames`.
            y: (rows,) or (rows, targets). `Frames` hold their own.
            sample_weight: A weight for each row. A weight of 0 equals dropping the row.

        >>> import pandas as pd
        >>> Ridge().fit(pd.DataFrame({"x": [1, 2], "town": ["Ely", "Rye"]}), [3, 5]).features_
        ['x', 'town=Ely', 'town=Rye']
        """
        model = self._model()
        data = as_data(X, y, sample_weight, model)
        lam, radius = self._lam_or_radius(data)
        resolved = resolve(model, data.layout)
        needs = [] if self.optimizer is None else training_needs(self.precondition)
        one_lam = self.optimizer is None and lam is not None

        def fit(solver: Solver) -> None:
            self._solve(solver.of(data, resolved), model, lam, radius)

        with_solver(fit, data, resolved, lam, needs, one_lam=one_lam)
        return self

    @available_if(_can_add_rows)
    def partial_fit(
        self, X: Table, y: Table = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows to those seen so far. Any split of the rows gives the batch fit.

        The arguments are those of `fit`. The first rows must have every level of each category,
        and no number may be missing.

        >>> model = Ridge(1.0).partial_fit([[-1.0], [1.0]], [0.0, 4.0])
        >>> model.partial_fit([[-1.0], [1.0]], [1.0, 3.0]).coef_.round(9).tolist()
        [0.75]
        """
        model = self._model()
        seen = None
        layout = None
        if hasattr(self, "coef_"):
            seen = self._fitted.dense_summary()
            layout = None if seen is None else seen.layout
            if layout is None:  # a loaded one lacks what merging needs
                raise ValueError("This model keeps nothing of its rows, so none can be added.")
            self._check_columns(X, self._fitted)
        data = as_data(X, y, sample_weight, model, like=layout, adding=True)
        if data.layout.markers:
            raise ValueError(NO_MEAN_YET)
        if data.n_rows == 0:
            return self
        summary = regression_for(data, model, needs=[Need.PARTIAL_FIT]).summary
        assert isinstance(summary, Summary)
        if seen is not None and layout is not None:
            _warn_if_unresolved(self._fitted)
            summary = replace(seen.merge(summary), layout=data_warnings.widened(layout, data))
        return self.fit_summary(summary)

    def fit_summary(self, summary: Summary) -> Self:
        """Fit rows that were reduced in one place or in many.

        Args:
            summary: From `jaxridge.summarize`, with this model's degree and passthrough.

        >>> from jaxridge import summarize
        >>> Ridge(1.0).fit_summary(summarize([[-1.0], [1.0]], [0.0, 4.0])).coef_.round(9).tolist()
        [1.0]
        """
        model = self._model()
        if not isinstance(summary, Summary) or summary.layout is None:
            raise TypeError(f"Expected what jaxridge.summarize returns, not {type(summary)}.")
        if summary.expansion != (model.degree, model.passthrough):
            raise ValueError(
                f"The summary was made with (degree, passthrough) = {summary.expansion}, "
                f"and the model has {(model.degree, model.passthrough)}."
            )
        layout = _with_means(summary.layout, summary.mean.high, model)
        regression = regression_from(replace(summary, layout=layout), model, layout)
        return self._solve(regression, model, *self._lam_or_radius(summary))

    def __getstate__(self) -> dict[str, object]:
        """An optimizer or a schedule may be a closure, which only cloudpickle can save."""
        state = dict(super().__getstate__())
        own = [name for name in CODE if not isinstance(state[name], str | Real | None)]
        code = {name: state.pop(name) for name in own}
        return state | {"_code": cloudpickle.dumps(code)} if code else state

    def __setstate__(self, state: dict) -> None:
        code = pickle.loads(state.pop("_code")) if "_code" in state else {}
        super().__setstate__(state | code)

    def _lam_or_radius(self, rows: Data | Summary) -> tuple[PerTarget | None, PerTarget | None]:
        if self.lam is not None or self.radius is not None:
            return lam_or_radius(self.lam, self.radius, rows)
        # scikit-learn's alpha of 1, but weights that sum to 1 must not shrink everything.
        count = rows.n_rows if isinstance(rows, Data) else int(rows.count)
        return 1 / max(float(rows.weight), count), None

    def _model(self) -> Model:
        if self.optimizer is None and (training := self._changed(TRAINING_OPTIONS)):
            Options.of(**training)  # a wrong value is an error even where it is not read
        return Model.of(**self._changed(ALL_OPTIONS))

    def _keep_run(self, fitted: Fitted, run: Run | None) -> Self:
        self.run_ = run
        return self._keep(fitted)

    def _solve(
        self, regression: Regression, model: Model, lam: PerTarget | None, radius: PerTarget | None
    ) -> Self:
        """`model` is as the user gave it, with any names."""
        settings = dict[str, object]()
        if self.optimizer is None:
            solution = regression.solve(lam, radius)
            run = None
        else:
            # These are slow to import, and the closed form needs neither.
            from jaxridge.descent.training import train
            from jaxridge.study import runs

            regression = regression.hosted()
            options = Options.of(**self._changed(TRAINING_OPTIONS))
            setup = runs.setup_for(regression, Optimizer.of(self.optimizer, options), options)
            exact = regression.solve(lam, radius)
            with progress.shown("Training"):
                outcomes = train(setup, exact.lam, radius)
            run = runs.graded_run(regression, setup, outcomes, exact, radius)
            solution = _trained(exact, run, setup.optimizer.name)
            if run.status != "converged":
                warn(f"{solution.method} ended as {run.status!r}. {run.advice}", ConvergenceWarning)
            if isinstance(self.optimizer, str) and not options.has_functions:
                settings = {"optimizer": self.optimizer, **options.keywords()}
        settings = {"lam": solution.lam if lam is None else lam, "radius": radius, **settings}
        fitted = Fitted(model, regression.layout, solution, settings, regression.hosted().summary)
        return self._keep_run(fitted, run)


def _warn_if_unresolved(fitted: Fitted) -> None:
    """An absorbed fit was refined against its rows, and a fit of its summary cannot be."""
    regression = fitted.uncertainty.regression
    if places := [i for i in regression.unresolved if regression.summary.deviation[i] > 0]:
        names = fitted.layout.names(fitted.model)
        warn(
            f"In the first rows, {listing([repr(names[i]) for i in places], 5)} is constant within "
            "each level, or depends on other features, to about 7 digits. partial_fit takes that "
            "as exact. If it is not, this fit and later ones have fewer correct digits than "
            "digits_ says: give the first rows to partial_fit too, and not to fit.",
            AccuracyWarning,
        )


def _with_means(layout: Layout, mean: Array, model: Model) -> Layout:
    """The layout, with the means of these complete rows to impute later missing values."""
    p = len(layout.encoding.numbers)
    end = Features(model.degree, model.passthrough).count(p)
    raised = p - model.passthrough
    means = tuple(np.r_[mean[:raised], mean[end - model.passthrough : end]].tolist())
    encoding = replace(layout.encoding, means=means if model.missing == "impute" else None)
    return replace(layout, encoding=encoding)


def _trained(exact: Solution, run: Run, name: str) -> Solution:
    digits = -np.log10(np.clip(run.coef_error, 10**-MAX_DIGITS, 1))
    return replace(
        exact,
        coef=run.coef.reshape(exact.coef.shape),
        intercept=np.reshape(run.intercept, exact.intercept.shape),
        lam=run.lam,
        status=run.status,
        method=name,
        digits=min(abs(float(digits)), exact.digits),
        low=None,
    )


def load(file: str | os.PathLike) -> Ridge:
    """Read a saved model, as a fitted `Ridge`.

    Args:
        file: What `save` or `jaxridge fit --save` wrote, in this release or an earlier one.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Ridge(1.0).fit([[-1.0], [1.0]], [0.0, 4.0]).save(f"{folder}/model.json")
    ...     load(f"{folder}/model.json").coef_.round(9).tolist()
    [1.0]
    """
    fitted = storage.read(file)
    try:
        model = Ridge(**storage.options(fitted.shown))
    except TypeError as error:
        raise ValueError(f"{file} is damaged: {error}.") from None
    return model._keep_run(fitted, None)
