"""Sparse rows with either solver, against exact arithmetic and refits of the dense array."""

import pickle
import tracemalloc

import numpy as np
import oracles
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import relative
from samples import scattered, words
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import GroupKFold, KFold

from jaxridge import AccuracyWarning, Ridge, RidgeCV, load, ridge_path
from jaxridge.exact.krylov import lanczos
from jaxridge.support import progress

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")
both_solvers = pytest.mark.parametrize("solver", ["direct", "krylov"])


OPTIONS = [
    {},
    {"standardize": True},
    {"fit_intercept": False},
    {"fit_intercept": False, "standardize": True},
    {"penalize_intercept": True},
    {"penalty_factor": [0, 1, 2, 0.5, 0, 30, 1, 1]},
    {"penalty_factor": [0, 1, 0, 1, 1, 1, 0, 1], "standardize": True},
    {"prior": np.linspace(-1, 1, 8), "penalize_intercept": True},
    {"prior": 0.5},
]


@both_solvers
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "+".join(options))
@pytest.mark.parametrize("weighted", [False, True])
def test_each_option_gives_the_exact_fit(solver, options, weighted):
    X, y = scattered()
    weight = np.arange(len(y)) % 4 / 2 if weighted else None
    model = Ridge(0.01, solver=solver, **options).fit(sparse.csr_array(X), y, weight)
    coef, intercept = oracles.exact(X, y, 0.01, weight, **options)
    assert relative(np.r_[model.coef_, model.intercept_], np.r_[coef, intercept]) < 1e-9
    assert (model.method_ == "krylov") == (solver == "krylov") == (model.rank_ is None)
    assert relative(model.predict(sparse.coo_matrix(X)), X @ coef + intercept) < 1e-9


def untidy(X):
    """Unsorted, with each entry in two halves, and with stored zeros."""
    rows, columns = np.nonzero((X != 0) | (np.arange(X.shape[1]) == 1))
    order = np.lexsort([-np.r_[columns, columns], np.r_[rows, rows]])
    values, columns = np.tile(X[rows, columns] / 2, 2)[order], np.tile(columns, 2)[order]
    ends = np.r_[0, 2 * np.bincount(rows, minlength=len(X)).cumsum()]
    return sparse.csr_matrix((values, columns, ends), X.shape)


@both_solvers
@pytest.mark.parametrize(
    "form",
    [
        untidy,
        sparse.csc_array,
        sparse.lil_matrix,
        sparse.dok_array,
        lambda X: sparse.csr_array(X.astype(np.int8)),
        lambda X: sparse.csr_array(X.astype(np.float32)),
    ],
)
def test_any_form_is_read_and_left_as_it_was(solver, form):
    X, y = scattered()
    given = form(X := 28 * X)  # its squares overflow int8
    before = given.copy()
    model = Ridge(0.5, solver=solver, standardize=True).fit(given, y)
    assert relative(model.coef_, oracles.exact(X, y, 0.5, standardize=True)[0]) < 1e-9
    for part in {"data", "indices", "indptr"} & set(vars(given)):
        assert np.array_equal(getattr(given, part), getattr(before, part))


@both_solvers
@pytest.mark.parametrize("offset, unit", [(1e9, 1.0), (1.5e9, 1e8), (2000.0, 30.0), (0.0, 1e-7)])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_column_with_a_large_mean_or_an_odd_unit(solver, offset, unit, standardize):
    X, y = scattered()
    X[:, 0] = offset + unit * np.random.default_rng(1).normal(size=len(y))
    lams, options = [1e-4, 0.01, 10.0], {"standardize": standardize}
    path = ridge_path(sparse.csr_array(X), y, lams, cv=None, solver=solver, **options)
    for lam, coef, intercept in zip(lams, path.coefs, path.intercepts):
        right = oracles.exact(X, y, lam, **options)
        assert relative(coef, right[0]) < 1e-9
        assert intercept == pytest.approx(right[1], rel=1e-9)


@both_solvers
def test_a_constant_up_to_rounding_is_a_constant(solver):
    X, y = scattered()
    X[:, 0] = np.where(np.arange(len(y)) % 2, 0.3, 0.1 + 0.2)
    assert Ridge(solver=solver, standardize=True).fit(sparse.csr_array(X), y).coef_[0] == 0


@both_solvers
@pytest.mark.parametrize("n, p", [(60, 12), (15, 50)])
def test_targets_radii_and_degrees(solver, n, p):
    X, y = scattered(n, p)
    Y, S = np.c_[y, 1e6 * y[::-1]], sparse.csr_array(X)
    for options in [{"lam": [0.1, 1e-3]}, {"radius": [0.5, 1e5]}, {"degree": 2, "passthrough": 9}]:
        ours, dense = Ridge(solver=solver, **options).fit(S, Y), Ridge(**options).fit(X, Y)
        assert max(map(relative, ours.coef_, dense.coef_)) < 1e-9
        assert ours.lam_ == pytest.approx(dense.lam_, rel=1e-9)
        assert relative(ours.predict(S), dense.predict(X)) < 1e-9
    path = ridge_path(S, y, radius=[0.1, 0.7], cv=None, solver=solver)
    assert np.linalg.norm(path.coefs, axis=1) == pytest.approx([0.1, 0.7], rel=1e-9)


@both_solvers
@pytest.mark.parametrize("n, p", [(90, 30), (30, 90)])
def test_held_out_errors_are_those_of_refits(solver, n, p):
    X, y = scattered(n, p)
    X[:, 0] += 1e5
    Y, lams, weight = np.c_[y, y**2], np.geomspace(1e-4, 10, 20), 1.0 + np.arange(n) % 3
    groups = np.arange(n) % 7
    for cv, splits, by in [(4, KFold(4), None), (GroupKFold(3), GroupKFold(3), groups)]:
        path = ridge_path(
            sparse.csr_array(X), Y, lams, cv=cv, groups=by, sample_weight=weight, solver=solver
        )
        right = oracles.held_out(X, Y, lams, splits.split(X, Y, by), weight)
        assert path.cv_error == pytest.approx(right, rel=1e-9)
    dense = ridge_path(X, Y, lams, cv=None, sample_weight=weight)
    assert path.train_error == pytest.approx(dense.train_error, rel=1e-7)
    assert path.radius == pytest.approx(dense.radius, rel=1e-9)


@settings(max_examples=15)
@given(
    n=st.integers(2, 60),
    p=st.integers(4, 60),
    spread=st.floats(0, 4),
    least=st.floats(-12, -1),
    seed=st.integers(0, 999),
)
@pytest.mark.filterwarnings("ignore::jaxridge.AccuracyWarning")
def test_the_bound_holds(n, p, spread, least, seed):
    (X, y), rng = scattered(n, p, seed), np.random.default_rng(seed)
    X *= 2 ** np.round(rng.normal(size=p) * spread)
    lams = np.geomspace(10**least, 1, 4)
    path = ridge_path(sparse.csr_array(X), y, lams, cv=None, solver="krylov")
    for lam, coef, digits in zip(lams, path.coefs, path.digits):
        right = Ridge(lam).fit(X, y)
        allowed = 10**-digits + 10**-right.digits_
        assert digits < 1 or np.linalg.norm(coef - right.coef_) <= 2 * allowed * np.linalg.norm(
            coef
        )


@pytest.mark.parametrize("lam", [0, 1e-20])
def test_a_lam_too_small_to_prove_says_so(lam):
    X, y = scattered()
    with pytest.warns(AccuracyWarning, match="cannot prove"):
        model = Ridge(lam, solver="krylov").fit(X, y)
    assert (model.status_, model.digits_) == ("inaccurate", 0)
    assert relative(model.coef_, oracles.exact(X, y, 0)[0]) < 1e-8  # though it is the limit
    with pytest.warns(AccuracyWarning, match="cannot prove"):
        path = ridge_path(X, y, [lam, 1], solver="krylov")
    assert path.digits[0] == 0 and path.digits[1] > 9


@pytest.mark.parametrize("n, p, even", [(2000, 300, False), (200, 900, False), (15_000, 300, True)])
def test_df_is_an_estimate_with_an_honest_error(n, p, even):
    X, y = words(n, p)
    if even:  # one probe, and a df that comes close to p
        X = sparse.csr_array(np.random.default_rng(0).random((n, p)) < 0.03)
    path = ridge_path(X, y, solver="krylov")
    squares = np.linalg.eigvalsh(np.cov(X.toarray().T, bias=True))
    df = (squares / (squares + path.lams[:, None])).sum(axis=1)
    assert (abs(path.df - df) <= 4 * path.df_se).all() and np.median(path.df_se / df) < 0.05
    assert path.lams.max() == pytest.approx(squares.max(), rel=0.02)
    assert path.cv == "5-fold" and path.digits.min() > 6 and "estimate" in str(path)
    assert ridge_path(X, y, solver="direct").df_se is None


@pytest.mark.parametrize("offset", [0, 1e7])
@pytest.mark.parametrize("weighted", [False, True])
def test_few_thin_columns_keep_every_digit_and_stay_sparse(offset, weighted, monkeypatch):
    rng = np.random.default_rng(0)
    X = np.c_[np.eye(120)[rng.integers(0, 120, 6000)], offset + rng.normal(size=6000)]
    y = X[:, :120] @ rng.normal(size=120) + X[:, -1] + rng.normal(size=6000)
    weight, lams = rng.integers(0, 4, 6000) if weighted else None, [0, 1e-4, 0.1]
    dense, filled = ridge_path(X, y, lams, sample_weight=weight), []
    toarray = sparse.csr_array.toarray
    monkeypatch.setattr(sparse.csr_array, "toarray", lambda A: filled.append(A.shape) or toarray(A))
    model = Ridge(0).fit(sparse.csr_array(X), y, weight)
    assert model.rank_ == 120 and relative(model.coef_, dense.coefs[0]) < 1e-11
    assert max(map(np.prod, filled)) < X.size / 2
    path = ridge_path(sparse.csr_array(X), y, lams, sample_weight=weight)
    assert path.cv == "leave-one-out" and path.cv_error == pytest.approx(dense.cv_error, rel=1e-10)


@both_solvers
def test_held_out_predictions_and_lams_off_the_grid(solver):
    X, y = scattered()
    S, weight = sparse.csr_array(X), np.arange(40) % 4 / 2
    path = ridge_path(S, y, [0.1, 1], cv=KFold(4), sample_weight=weight, solver=solver)
    coef, intercept = oracles.refit(X, y, 0.3, weight)
    right = (X @ coef + intercept)[:, 0]
    assert relative(path.predict(S, 0.3), right) < 1e-9
    for train, test in KFold(4).split(X):
        coef, intercept = oracles.refit(X[train], y[train], 0.3, weight[train])
        test = test[weight[test] > 0]
        right[test] = (X[test] @ coef + intercept)[:, 0]
    assert relative(path.held_out(0.3), right) < 1e-8
    assert np.array_equal(pickle.loads(pickle.dumps(path)).predict(S), path.predict(S))
    S.data *= 2
    with pytest.raises(ValueError, match="have changed"):
        path.held_out(0.3)


@pytest.mark.parametrize(
    "x_unit, y_unit, options",
    [
        (1e-100, 1, {}),
        (1, 1e-170, {}),
        (1, 1e140, {"radius": 0.5}),
        (1e-170, 1, {"standardize": True}),
        (1, 0, {}),
        (0, 1, {"radius": 1}),
        (1, 1, {"penalty_factor": [0] * 8}),
    ],
)
def test_extreme_units_and_empty_problems(x_unit, y_unit, options):
    X, y = scattered()
    ours = Ridge(solver="krylov", **options).fit(sparse.csr_array(X * x_unit), y * y_unit)
    dense = Ridge(**options).fit(X * x_unit, y * y_unit)
    assert ours.coef_ == pytest.approx(dense.coef_, rel=0, abs=1e-9 * abs(dense.coef_).max())
    assert ours.status_ == "converged"


@pytest.mark.slow
def test_free_levels_that_sum_to_the_intercept_in_many_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.integers(0, 7, 300_000), "b": rng.integers(0, 90, 300_000)})
    y, options = table.a + table.b % 3 + rng.normal(size=300_000), {"categorical": ["a", "b"]}
    ours, factor = (
        Ridge(1e-3, solver=solver, penalty_factor={"a": 0}, **options).fit(table, y)
        for solver in ("krylov", "direct")
    )
    assert relative(ours.coef_, factor.coef_) < 1e-9


@pytest.mark.parametrize("dwarfing", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_fine_grid_on_uneven_columns(dwarfing):
    X, y = words(6000, 500, per_row=12)
    scale = np.r_[1e6 if dwarfing else 30, np.ones(499)]
    X, lams = X @ sparse.diags_array(scale), np.geomspace(1e-5, 1, 50)
    ours, factor = (ridge_path(X, y, lams, cv=None, solver=s) for s in ("krylov", "direct"))
    assert max(map(relative, ours.coefs, factor.coefs)) < 1e-9


@pytest.mark.slow
def test_memory_grows_with_the_entries():
    X, y = words(20_000, 40_000)
    tracemalloc.start()
    path = ridge_path(X, y, np.geomspace(1e-2, 1, 20))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert path.digits.min() > 9
    assert peak < 8 * (10 * X.nnz + (2 * lanczos.MAX_BASIS + 400) * X.shape[1])  # X dense: 6.4 GB


def test_a_long_run_reuses_its_basis():
    values, b = np.geomspace(1e-4, 1, 3000), np.ones(3000)
    shifts, steps = np.array([1e-5, 1e-3, 1.0]), []

    def product(v):
        steps.append(1)
        return values[:, None] * v

    found = lanczos.solve_shifted(product, b, shifts, 1e-10)
    assert len(steps) > 2 * lanczos.MAX_BASIS
    assert max(map(relative, found, b / (values + shifts[:, None]))) < 1e-10


def test_the_solver_is_chosen_by_cost():
    X, y = words(3000, 4000)
    assert Ridge().fit(X, y).method_ == "krylov"
    assert Ridge().fit(X[:, :50], y).method_ != "krylov"
    assert RidgeCV([0.1, 1]).fit(X, y).path_.cv == "5-fold"
    assert RidgeCV([0.1, 1]).fit(X[:, :50], y).path_.cv == "leave-one-out"
    assert Ridge().fit(X[:300].toarray(), y[:300]).method_ != "krylov"


def test_what_needs_a_factor_is_refused_with_the_cost():
    X, y = words(20_000, 200_000, per_row=2)
    for attempt in [
        lambda: RidgeCV(cv="loo").fit(X, y),
        lambda: ridge_path(X, y, df=[5]),
        lambda: Ridge(optimizer="adam", precondition="whiten").fit(X, y),
        lambda: Ridge(penalty_matrix=np.ones((1, 200_000))).fit(X, y),
        lambda: Ridge().partial_fit(X, y),
    ]:
        with pytest.raises(ValueError, match=r"needs a dense factor.* operations and .* GB\. \w+"):
            attempt()
    with pytest.raises(ValueError, match="leave-one-out .*cv=5"):
        RidgeCV(cv="loo", solver="krylov").fit(*scattered())


@both_solvers
def test_bad_values_are_named(solver):
    X, y = scattered()
    with pytest.raises(ValueError, match="y contains NaN at row 3"):
        Ridge(solver=solver).fit(sparse.csr_array(X), np.where(np.arange(40) == 3, np.nan, y))
    X[5, 4] = np.inf
    for form in (X, sparse.csr_array(X)):
        with pytest.raises(ValueError, match="X contains infinity at row 5, column 'x4'"):
            Ridge(solver=solver).fit(form, y)


@pytest.mark.slow
def test_categories_with_many_levels(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"user": rng.integers(0, 300, 4000), "film": rng.integers(0, 1500, 4000)})
    table["time"] = rng.integers(10**9, 15 * 10**8, 4000)
    table["rating"] = table.user % 5 + table.film % 3 + table.time / 1e9 + rng.normal(size=4000)
    table.to_csv("ratings.csv", index=False)
    flags = ["--target", "rating", "--categorical", "user,film", "--save", "model.json", "--json"]
    fit = cli("fit", "ratings.csv", *flags).json
    assert (fit["method"], fit["cv"], fit["status"]) == ("krylov", "5-fold", "converged")
    X, model = table.iloc[:, :3], load("model.json")
    dense = Ridge(fit["lam"], categorical=["user", "film"], solver="direct").fit(X, table.rating)
    assert relative(model.predict(X), dense.predict(X)) < 1e-9 and model.rank_ is None


def test_a_wide_libsvm_file(cli):
    X, y = words(1500, 2500)
    X = sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    dump_svmlight_file(X, y, "words.svm")
    out = cli("fit", "words.svm", "--lam", 0.01, "--save", "model.json").out
    assert "method krylov" in out and "20 largest of" in out and len(out.splitlines()) < 40
    coef = load("model.json").coef_
    assert relative(coef, Ridge(0.01).fit(X, y).coef_[: len(coef)]) < 1e-9


def test_a_run_reports_its_steps_and_an_interrupt_loses_nothing():
    X, y = words(300, 200)
    model, tasks = RidgeCV([1e-3, 1e-2, 0.1], solver="krylov").fit(X, y), []
    before = model.coef_

    def listen(task, done, total):
        tasks.append(task)
        if task.startswith("Split 3"):
            raise KeyboardInterrupt

    token = progress.listener.set(listen)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, -y)
    progress.listener.reset(token)
    assert model.coef_ is before and len(tasks) > 10
