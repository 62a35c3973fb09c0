"""Ridge regression at a given lam or radius, in closed form or by training."""

import os
import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from jaxridge.data import reduce
from jaxridge.data.summary import Summary
from jaxridge.descent.options import TRAINING_OPTIONS, Options
from jaxridge.estimators import storage
from jaxridge.estimators.base import Regressor
from jaxridge.estimators.fitted import Fitted
from jaxridge.exact.solution import MAX_DIGITS, Solution
from jaxridge.model.options import MODEL_OPTIONS, Model
from jaxridge.study.inputs import as_data, column_names
from jaxridge.study.regression import Regression, penalty
from jaxridge.study.runs import Run, Trainer
from jaxridge.support.status import ConvergenceWarning


@dataclass(repr=False, eq=False)
class Ridge(Regressor):
    """Minimise MSE + lam·‖w‖², or, given a `radius`, MSE regression to ‖w‖ ≤ radius.

    With no `optimizer` the closed form is used. docs/api.md lists the options and the attributes.

    >>> model = Ridge(1.0).fit([[-1.0], [1.0]], [0.0, 4.0])
    >>> model.coef_.tolist(), float(model.intercept_), model.status_
    ([1.0], 2.0, 'converged')
    """

    lam: Any = 0.1
    _: KW_ONLY
    radius: Any = None
    optimizer: Any = None
    learning_rate: Any = Options.learning_rate
    precondition: str = Options.precondition
    steps: int | None = Options.steps
    tol: float = Options.tol
    batch_size: int | None = Options.batch_size
    random_state: Any = Options.random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data = as_data(X, y, sample_weight)
        lam, _ = penalty(self.lam, self.radius, data)
        return self._solve(Regression.of(data, self._model(), lam))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to those seen so far. Any split of the rows gives the batch fit."""
        seen = getattr(self, "_summary", None)
        if hasattr(self, "coef_"):
            if seen is None:
                raise ValueError("A saved model keeps nothing of its rows, so none can be added.")
            self._matching(X)
        data = as_data(X, y, sample_weight, allow_zero=True)
        if data.n_rows == 0:
            return self
        if seen is not None:
            if len(data.layout.targets) != len(seen.layout.targets):
                raise ValueError(f"y must have {len(seen.layout.targets)} target(s), as before.")
            names, before = column_names(y), seen.layout.targets
            if names and names != before and set(names) & set(before):
                raise ValueError(f"y must have the targets {before}, in that order, as before.")
            data = replace(data, layout=seen.layout)
        summary = reduce.summarize(data, self._model())
        return self.fit_summary(summary if seen is None else seen.merge(summary))

    def fit_summary(self, summary: Summary) -> Self:
        """Fit the rows that `jaxridge.summarize` reduced, in one place or in many."""
        model = self._model()
        if not isinstance(summary, Summary):
            raise TypeError(f"Expected what jaxridge.summarize returns, not {type(summary)}.")
        if summary.expansion != (model.degree, model.passthrough):
            raise ValueError(
                f"The summary was made with (degree, passthrough) = {summary.expansion}, "
                f"and the model has {(model.degree, model.passthrough)}."
            )
        return self._solve(Regression(model, summary, None))

    def _model(self) -> Model:
        return Model.of(**self._options(MODEL_OPTIONS))

    def _solve(self, regression: Regression) -> Self:
        options = Options.of(**self._options(TRAINING_OPTIONS))
        lam, radius = penalty(self.lam, self.radius, regression.summary)
        trainer = None if self.optimizer is None else Trainer(regression, self.optimizer, options)
        solution, run = regression.solve(lam, radius), None
        if trainer is not None:
            run = trainer.run(solution, radius)
            solution = _trained(solution, run, trainer.method.name)
            if run.status != "converged":
                message = f"{solution.method} ended as {run.status!r}. {run.advice}"
                warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self._summary, self.run_ = regression.summary, run
        settings = {"lam": solution.lam if lam is None else lam, "radius": radius}
        if isinstance(self.optimizer, str) and not callable(options.learning_rate):
            settings |= {"optimizer": self.optimizer, **vars(options)}
        return self._adopt(Fitted(regression.model, regression.layout, solution), settings)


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
    """Read a model that `save` or `jaxridge fit --save` wrote."""
    fitted, options = storage.read(file)
    try:
        model = Ridge(**options)
    except TypeError as error:
        raise ValueError(f"{file} is damaged: {error}.") from None
    model.run_ = None
    return model._adopt(fitted, options)
