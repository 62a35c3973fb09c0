"""Categories with hundreds of levels, against dense one-hot columns."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import refit, relative
from sklearn.model_selection import KFold
from sklearn.preprocessing import PolynomialFeatures

from jaxridge import Frames, GridEdgeWarning, Ridge, RidgeCV, ridge_path


def sales(n=9000, seed=0):
    """Shops within towns, and products of which some were sold once."""
    rng = np.random.default_rng(seed)
    shop, product = rng.integers(0, 40, n), np.minimum(rng.zipf(1.5, n), 220)
    X = pd.DataFrame({"price": rng.lognormal(3, 1, n), "year": rng.integers(1990, 2020, n)})
    X = X.assign(shop=shop, town=shop // 8, product=product)
    y = X["price"] / 9 + rng.normal(size=40)[shop] + rng.normal(size=221)[product]
    y = y.to_numpy() + rng.normal(size=n)
    return X, pd.get_dummies(X.astype(dict.fromkeys(CODED, str)), dtype=float).to_numpy(float), y


CODED = ["shop", "town", "product"]
X, F, Y = sales()


@pytest.mark.parametrize(("lam", "standardize"), [(0, False), (1e-4, False), (1e-2, True)])
def test_a_fit_of_nested_and_crossed_factors(lam, standardize):
    model = Ridge(lam, categorical=CODED, standardize=standardize).fit(X, Y)
    coef, _ = refit(F, Y, lam, scale=F.std(axis=0) if standardize else 1.0)
    assert relative(model.coef_, coef[:, 0]) < 1e-10 and model.rank_ == F.shape[1] - 7


@pytest.mark.parametrize(
    ("options", "weighted"),
    [
        ({}, False),
        ({"penalty_factor": {"town": 0}, "degree": 2, "standardize": True}, True),
        ({"penalize_intercept": True, "standardize": True, "prior": 0.1}, False),
    ],
)
def test_leave_one_out_is_the_refit_without_the_row(options, weighted):
    table, y = X.assign(year=X["year"] - 2005), np.c_[Y, 1e3 * Y**2]
    weight = np.random.default_rng(0).lognormal(size=len(y)) if weighted else np.ones(len(y))
    how = {"categorical": CODED, "sample_weight": weight, **options}
    found = ridge_path(table, y, [0, 1e-9, 1e-4, 1e-2, 1e9], **how)
    predictions = found.held_out(1e-4)
    errors = np.average((y - predictions) ** 2, axis=0, weights=weight)
    assert_allclose(found.cv_error_per_target[2], errors, rtol=1e-10)
    # The penalty is that of all the rows, so the refits take their scales from all of them.
    numbers = PolynomialFeatures(options.get("degree", 1), include_bias=False)
    A = np.c_[numbers.fit_transform(table[["price", "year"]]), F[:, 2:], np.ones(len(y))]
    variances = np.cov(A.T, aweights=weight, ddof=0).diagonal()
    penalty = np.where(options.get("standardize", False), variances, 1)
    penalty[-1] = options.get("penalize_intercept", False)
    penalty[:-1][np.char.startswith(found.features, "town=")] *= "penalty_factor" not in options
    prior = np.r_[np.full(len(penalty) - 1, options.get("prior", 0.0)), 0]
    rarest = X["product"].map(X["product"].value_counts()).argmin()
    for row in (0, rarest):
        root = np.sqrt(np.delete(weight, row) / np.delete(weight, row).sum())[:, None]
        rows = np.vstack([root * np.delete(A, row, 0), np.diag(np.sqrt(1e-4 * penalty))])
        left = root * np.delete(y - (A @ prior)[:, None], row, 0)
        coef = np.linalg.lstsq(rows, np.pad(left, [(0, len(penalty)), (0, 0)]))[0]
        assert_allclose(predictions[row], A[row] @ (coef + prior[:, None]), rtol=1e-8)


def test_a_long_grid_has_the_errors_of_a_short_one():
    table = X.assign(product=np.arange(len(Y)) % 220)
    lams = np.r_[0, np.geomspace(1e-12, 1e9, 99)]
    y = np.c_[Y, Y**2]
    how = {"categorical": CODED, "sample_weight": 1 + np.arange(len(Y)) % 3}
    long, short = (ridge_path(table, y, grid, **how) for grid in (lams, lams[::9]))
    assert_allclose(long.cv_error_per_target[::9], short.cv_error_per_target, rtol=1e-10)


def test_default_folds_are_dealt_by_a_fixed_seed_whatever_the_pieces():
    rng = np.random.default_rng(0)
    route = np.arange(400) // 8
    X = pd.DataFrame({"route": route.astype(str).astype(object) + "r"})
    y = rng.normal(size=50)[route] + 0.1 * rng.normal(size=400)

    def errors(*rows, **options):
        model = RidgeCV([1e-4, 1e-2, 1], solver="krylov", **options)
        with warnings.catch_warnings(action="ignore", category=GridEdgeWarning):
            return model.fit(*rows).path_.cv_error

    found = errors(X, y)
    assert found.min() < 0.02 < y.var() / 2 < errors(X, y, cv=5).min()
    assert_allclose(found, errors(X, y, cv=KFold(5, shuffle=True, random_state=0)))
    whole = X.assign(y=y, s=1.0)
    padded = pd.concat([whole[:7].assign(s=0.0), whole])
    for size in (33, 150):
        pieces = [padded[start : start + size] for start in range(0, 407, size)]
        assert_allclose(errors(Frames(pieces.copy, "y", "s")), found)
