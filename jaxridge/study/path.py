"""The regularization path: `ridge_path`, in closed form and by training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import ArrayLike

from jaxridge.exact.solvers import training_needs
from jaxridge.inputs.data import Table, as_data, widest
from jaxridge.problem.model.options import ALL_OPTIONS, CommonKeywords
from jaxridge.selection import schemes
from jaxridge.selection.choice import select
from jaxridge.selection.grid import Grid
from jaxridge.selection.path import Path
from jaxridge.support import labels

if TYPE_CHECKING:  # the closed form need not load optax
    from jaxridge.descent.optimizer import OptimizerLike
    from jaxridge.descent.options import TrainingKeywords
    from jaxridge.study.grading import TestSet

    class PathKeywords(CommonKeywords, TrainingKeywords, total=False):
        degree: int | Sequence[int]


def ridge_path(
    X: Table,
    y: Table,
    lams: ArrayLike | None = None,
    *,
    df: ArrayLike | None = None,
    radius: ArrayLike | None = None,
    fraction: ArrayLike | None = None,
    cv: schemes.CV = "auto",
    rule: str = "min",
    groups: ArrayLike | None = None,
    per_target: bool = False,
    optimizer: OptimizerLike | None = None,
    sample_weight: ArrayLike | None = None,
    test: TestSet | None = None,
    **options: Unpack[PathKeywords],
) -> Path:
    """The fit and its cross-validation error at every lam, from one factorisation.

    Args:
        X: (rows, inputs): an array, a data frame, a sparse matrix or `Frames`.
        y: (rows,) or (rows, targets).
        lams: The penalties. None takes a grid from the data's spectrum.
        df: In place of `lams`, the effective degrees of freedom to reach.
        radius: In place of `lams`, the norms of the coefficients.
        fraction: In place of `lams`, those norms as fractions of the least-squares norm.
        cv: "loo", "gcv", "reml", a number of consecutive folds, a scikit-learn splitter, a list of
            (train, test) indices, or None for no held-out errors. "auto" is 5 folds with the Krylov
            solver, and otherwise "loo".
        rule: "min" for the least error, or "1se" for the largest lam within a standard error of it.
        groups: A label for each row, for a splitter such as `GroupKFold`.
        per_target: Choose a lam for each target.
        optimizer: Train at every lam as well, and compare with the exact path.
        sample_weight: A weight for each row, in the fits and in the held-out error.
        test: (X_test, y_test), with any weights as a third, for the `test_error` at every lam.
        **options: The model options, where `degree` may be a list to choose from, and with an
            `optimizer` the training options.

    >>> path = ridge_path([[0.0], [1.0], [2.0], [3.0]], [1.0, 2.0, 4.0, 4.0], df=[0.5], cv=None)
    >>> round(float(path.lams[0]), 9)
    1.25
    """
    grid = Grid.of(lams=lams, df=df, radius=radius, fraction=fraction)
    model = {k: v for k, v in options.items() if optimizer is None or k in ALL_OPTIONS}
    data = as_data(X, y, sample_weight, widest(model))
    labels.check_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
    needs = training_needs(options.get("precondition"))
    chosen, _ = select(data, grid, cv, rule, groups, per_target, model, needs)
    path = chosen.path
    regression = chosen.regression.hosted()
    regression.warn_of_far_prior()
    chosen.warn_if_inaccurate()
    if optimizer is not None:
        from jaxridge.study.trained_path import trained_path

        return trained_path(path, regression, optimizer, options, test)
    if test is not None:
        from jaxridge.study.grading import errors_along

        return replace(path, test_error=np.asarray(errors_along(path, regression, test)))
    return path
