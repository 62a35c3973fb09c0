"""What the released manuals say of tables and the model options."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from textbook import (
    FIXTURES,
    KINDS,
    LAMS,
    LEVELS,
    MATRIX,
    NAMES,
    PRIOR,
    TABLE,
    TEST,
    THETA,
    WEIGHT,
    X,
    Y,
    agree,
    design,
    filled,
    held_out,
    mse,
    solve,
    uncertainty,
)

from jaxridge import (
    DataWarning,
    Frames,
    Ridge,
    RidgeCV,
    ridge_path,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxridge.GridEdgeWarning", "ignore::jaxridge.ConvergenceWarning"
)
RELEASED = FIXTURES / "released-0.2"
WITH_KIND = TABLE[[*NAMES, "kind"]]
NUMERIC = solve(np.c_[X, KINDS], L=np.diag([*X.std(axis=0), 1, 1, 1, 1]))


def test_the_options_for_tables_and_training_keep_their_defaults():
    model = dict.fromkeys(["penalty_matrix", "prior", "categorical"])
    model |= {"missing": "error", "unseen": "error", "solver": "auto"}
    training = {"sampling": "shuffle", "average": False, "coef_init": None}
    assert Ridge().get_params().items() >= (model | training).items()
    assert RidgeCV().get_params().items() >= (model | {"penalty_groups": None}).items()
    assert RidgeCV().cv == "auto"


@pytest.mark.parametrize(
    ("options", "right"),
    [
        ({"penalty_matrix": MATRIX, "prior": PRIOR}, solve(L=MATRIX, prior=PRIOR)),
        ({"prior": 2.0}, solve(prior=2.0)),
        ({"penalty_factor": {"a": 0, "c": 4}}, solve(L=np.diag([0, 1, 2]))),
        ({"solver": "direct"}, THETA),
        ({"solver": "krylov", "prior": PRIOR}, solve(prior=PRIOR)),
    ],
)
def test_a_penalty_matrix_a_prior_and_a_solver_give_the_exact_fit(options, right):
    for model in [Ridge(0.1, **options), RidgeCV([0.1], **options)]:
        model.fit(TABLE[NAMES], Y)
        agree(model.coef_, model.intercept_, right, 1e-7)
    path = ridge_path(TABLE[NAMES], Y, [0.1], **options)
    agree(path.coefs[0], path.intercepts[0], right, 1e-7)


def test_a_radius_bounds_the_penalty():
    radius = np.linalg.norm(MATRIX @ (solve(L=MATRIX, prior=PRIOR)[1:] - PRIOR))
    model = Ridge(radius=radius, penalty_matrix=MATRIX, prior=PRIOR).fit(X, Y)
    assert model.lam_ == pytest.approx(0.1)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_text_is_one_hot_encoded(kind):
    table = kind(TABLE[["kind", *NAMES]].to_dict("list"))
    model = Ridge(0.1, penalty_factor={"kind": 4}).fit(table, Y)
    right = solve(np.c_[X, KINDS], L=np.diag([1, 1, 1, 2, 2, 2, 2]))
    assert list(model.features_) == NAMES + LEVELS
    agree(model.coef_, model.intercept_, right)
    by_name = kind(TABLE[["z", "c", "b", "a", "kind"]].to_dict("list"))
    assert_allclose(model.predict(by_name), design(np.c_[X, KINDS]) @ right)


def test_a_category_is_named_by_label_or_place():
    codes = KINDS.argmax(axis=1)
    right = solve(np.c_[X, KINDS])
    model = Ridge(0.1, categorical=["code"]).fit(TABLE[NAMES].assign(code=codes), Y)
    assert list(model.features_) == NAMES + [f"code={code}" for code in range(4)]
    agree(model.coef_, model.intercept_, right)
    model = Ridge(0.1, categorical=[0]).fit(np.c_[codes, X], Y)
    agree(model.coef_, model.intercept_, right)


def test_gaps_are_imputed_and_unseen_levels_ignored_on_request():
    table = TABLE[["a", "kind", "gappy"]]
    model = Ridge(0.1, missing="impute").fit(table, Y)
    right = solve(filled())
    assert list(model.features_) == ["a", "gappy", "gappy is missing", *LEVELS]
    agree(model.coef_, model.intercept_, right)
    with pytest.warns(DataWarning):
        predictions = model.set_params(unseen="ignore").predict(table.assign(kind="unheard"))
    assert_allclose(predictions, design(filled()[:, :3]) @ right[:4])


def test_a_table_in_pieces_gives_the_whole_fit():
    def read():
        return pd.read_csv(RELEASED / "table.csv", usecols=[*NAMES, "kind", "w", "y"], chunksize=20)

    right = solve(np.c_[X, KINDS], weight=WEIGHT)
    model = Ridge(0.1).fit(Frames(read=read, target="y", weights="w"))
    agree(model.coef_, model.intercept_, right)
    path = ridge_path(Frames(read, "y", "w"), None, [0.1])
    agree(path.coefs[0], path.intercepts[0], right)


def test_sparse_rows_give_the_dense_fit():
    for solver in ["auto", "direct", "krylov"]:
        model = Ridge(0.1, solver=solver).fit(sparse.csr_array(X), Y, WEIGHT)
        agree(model.coef_, model.intercept_, solve(weight=WEIGHT), 1e-7)
        assert model.status_ == "converged"
        assert_allclose(model.predict(sparse.coo_matrix(X)), model.predict(X))
    assert model.method_ == "krylov"
    path = ridge_path(sparse.csc_array(X), Y, [0.1], cv=4, solver="krylov")
    assert_allclose(path.held_out(0.1), held_out(KFold(4).split(X)), atol=1e-6)
    assert abs(path.df[0] - uncertainty()[0]) <= 5 * path.df_se[0] + 1e-6


def test_numeric_scaling_leaves_levels_and_markers_unscaled():
    for model in [Ridge(0.1, standardize="numeric"), RidgeCV([0.1], standardize="numeric")]:
        model.fit(WITH_KIND, Y)
        agree(model.coef_, model.intercept_, NUMERIC)
    path = ridge_path(WITH_KIND, Y, [0.1], standardize="numeric")
    agree(path.coefs[0], path.intercepts[0], NUMERIC)
    model = Ridge(0.1, standardize="numeric", missing="impute")
    model.fit(TABLE[["a", "kind", "gappy"]], Y)
    L = np.diag([*filled()[:, :2].std(axis=0), 1, 1, 1, 1, 1])
    agree(model.coef_, model.intercept_, solve(filled(), L=L))


def test_the_direct_solver_takes_dense_and_sparse_rows():
    for rows in [X, sparse.csr_array(X)]:
        model = Ridge(0.1, solver="direct").fit(rows, Y)
        agree(model.coef_, model.intercept_, THETA)
        assert model.method_ in ["gram", "qr", "refined"]
        assert model.df_ == pytest.approx(uncertainty()[0])


def test_a_model_with_categories_matches_numbered_columns_by_label():
    table = WITH_KIND.set_axis([3, 2, 1, 0], axis=1)
    model = Ridge(0.1).fit(table, Y)
    right = design(np.c_[X, KINDS]) @ solve(np.c_[X, KINDS])
    assert_allclose(model.predict(table[[0, 1, 2, 3]]), right)


def test_ambiguous_names_are_errors():
    with pytest.raises(ValueError):
        Ridge(0.1).fit(WITH_KIND.set_axis(["a", "a", "c", "kind"], axis=1), Y)
    with pytest.raises(ValueError):
        Ridge(0.1).fit(X, TABLE[["y", "z"]]).score(X, TABLE[["z", "y"]])
    with pytest.raises(ValueError):
        RidgeCV(penalty_groups={"rest": "a"}).fit(TABLE[NAMES], Y)


def test_routed_groups_reach_the_splitter():
    groups = KINDS.argmax(axis=1)
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(RidgeCV([0.1], cv=GroupKFold(2)), {"degree": [1]}, cv=GroupKFold(4))
        path = search.fit(X, Y, groups=groups).best_estimator_.path_
    assert_allclose(path.held_out(), held_out(GroupKFold(2).split(X, Y, groups)))


def test_a_path_has_the_test_error_of_each_lam():
    thetas = np.array([solve(lam=lam) for lam in LAMS])
    assert_allclose(ridge_path(X, Y, LAMS, test=TEST).test_error, mse(thetas, *TEST))
    errors = (thetas @ design(TEST[0]).T - TEST[1]) ** 2
    path = ridge_path(X, Y, LAMS, test=(*TEST, WEIGHT[:10]))
    assert_allclose(path.test_error, np.average(errors, axis=1, weights=WEIGHT[:10]))
