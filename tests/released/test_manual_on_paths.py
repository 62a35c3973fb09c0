"""What the released manuals say of paths."""

import numpy as np
import pandas as pd
import pytest
from first_table import (
    GROUPS,
    LAMS,
    LOO,
    LOO_NAME,
    NAMES,
    RADIUS,
    SPECTRUM,
    TABLE,
    YY,
    N,
    X,
    Y,
    agree,
    objective,
    shows,
    squares,
)
from numpy.testing import assert_allclose, assert_array_equal
from oracles import exact, held_out
from sklearn.model_selection import GroupKFold, KFold

from jaxridge import (
    ridge_path,
)

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")


def test_a_path_holds_the_exact_fits_and_their_errors():
    path = ridge_path(TABLE[NAMES], Y, lams=LAMS)
    coefs, intercepts = map(np.array, zip(*(exact(X, Y, lam) for lam in LAMS)))
    agree(path.coefs, path.intercepts, (coefs, intercepts))
    assert (list(path.lams), list(path.features), path.degree) == (LAMS, NAMES, 1)
    assert path.cv == LOO_NAME
    assert_allclose(path.df, [np.sum(SPECTRUM / (SPECTRUM + lam)) for lam in LAMS])
    assert_allclose(path.radius, np.linalg.norm(coefs, axis=1))
    assert_allclose(path.train_error, [objective(*fit, 0) for fit in zip(coefs, intercepts)])
    each_row = np.array([held_out(X, Y, LAMS, [split]) for split in LOO])
    error, se = each_row.mean(axis=0), each_row.std(axis=0, ddof=1) / np.sqrt(N)
    assert_allclose(path.cv_error, error)
    assert_allclose(path.cv_se, se)
    assert path.best_lam == path.lam_min == LAMS[error.argmin()]
    assert path.lam_1se == np.array(LAMS)[error <= (error + se)[error.argmin()]].max()
    assert ridge_path(X, Y, LAMS, rule="1se").best_lam == path.lam_1se


def test_a_grid_may_be_of_lams_fractions_or_df():
    lams = ridge_path(X, Y).lams
    assert len(lams) == 100
    assert_allclose([min(lams), max(lams)], [SPECTRUM[0] / 1000, SPECTRUM[-1] * 1000])
    fraction = RADIUS / np.linalg.norm(exact(X, Y, 0)[0])
    df = np.sum(SPECTRUM / (SPECTRUM + 0.1))
    for grid in [{"df": [df]}, {"radius": [RADIUS]}, {"fraction": [fraction]}]:
        assert_allclose(ridge_path(X, Y, **grid).lams, [0.1], rtol=1e-6)


def test_each_scheme_gives_the_error_of_refits():
    folds = list(KFold(5).split(X))
    for cv in [5, KFold(5), folds]:
        assert_allclose(ridge_path(X, Y, LAMS, cv=cv).cv_error, held_out(X, Y, LAMS, folds))
    path = ridge_path(X, Y, LAMS, cv=GroupKFold(3), groups=GROUPS)
    assert_allclose(path.cv_error, held_out(X, Y, LAMS, GroupKFold(3).split(X, Y, GROUPS)))
    path = ridge_path(X, Y, LAMS, cv="gcv")
    assert path.cv == "GCV"
    assert_allclose(path.cv_error, path.train_error / (1 - path.df / N) ** 2)
    assert ridge_path(X, Y, LAMS, cv=None).cv_error is None
    path = ridge_path(X, Y, LAMS, degree=[1, 2])
    assert_allclose(path.by_degree[1].cv_error, held_out(X, Y, LAMS, LOO))
    assert_allclose(path.by_degree[2].cv_error, held_out(squares(X), Y, LAMS, LOO))


@slow
def test_a_path_chooses_for_each_target():
    path = ridge_path(X, pd.DataFrame(YY, columns=["u", "v"]), LAMS, per_target=True)
    errors = np.column_stack([held_out(X, y, LAMS, LOO) for y in YY.T])
    assert path.coefs.shape == (4, 2, 3) and path.intercepts.shape == (4, 2)
    assert_allclose(path.cv_error_per_target, errors)
    assert_array_equal(path.best_lam, np.array(LAMS)[errors.argmin(axis=0)])
    shows(path, 1)
    shows(path, target="v")
