"""Work runs where it should. Without an accelerator, a second host device stands in for one."""

import contextlib
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import refit, relative, table
from sklearn.datasets import load_digits
from sklearn.model_selection import KFold

from jaxridge import Ridge, RidgeCV, TooLargeError, compare, ridge_path, sweep
from jaxridge.descent import lockstep
from jaxridge.exact.direct import regression
from jaxridge.numerics import placement
from jaxridge.problem.data import reduce, summary

slow = pytest.mark.slow
LAMS = np.geomspace(1e-3, 10, 7)
FEW_STEPS = {"lams": [0.1], "learning_rates": [0.01, 0.1], "steps": 20, "batch_size": 16}
JOBS = {
    "fit": lambda *rows: Ridge(0.1).fit(*rows).coef_,
    "path": lambda X, y, s: ridge_path(X, y, LAMS, cv=None, sample_weight=s).coefs,
    "leave-one-out": lambda *rows: RidgeCV(LAMS).fit(*rows).path_.cv_error_per_target,
    "folds": lambda *rows: RidgeCV(LAMS, cv=3, per_target=True).fit(*rows).coef_,
    "splitter": lambda *rows: RidgeCV(LAMS, cv=KFold(2)).fit(*rows).path_.cv_error,
    "sweep": lambda X, y, s: sweep(X, y, "adam", seeds=[0, 1], sample_weight=s, **FEW_STEPS).coefs,
}
pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")


@pytest.fixture
def card(monkeypatch):
    device = jax.devices()[-1]
    assert device != placement.host()
    monkeypatch.setattr(placement, "accelerator", lambda: device)
    return device


@pytest.fixture
def large(monkeypatch):
    """Every summary stays on its device, as those of thousands of features do."""
    monkeypatch.setattr(summary, "HOST_CELLS", 0)
    monkeypatch.setattr(reduce, "HOST_CELLS", 0)


@contextlib.contextmanager
def fetches(card):
    """The sizes of the arrays that NumPy takes from the card."""
    sizes = []

    def watched(convert):
        def call(array, *args, **options):
            if isinstance(array, jax.Array) and array.devices() == {card}:
                sizes.append(array.size)
            return convert(array, *args, **options)

        return call

    kind = type(jax.numpy.zeros(1))
    with pytest.MonkeyPatch.context() as patch:
        # NumPy reads a host device's memory without asking, so its own functions are watched too.
        for owner, name in [(kind, "__array__"), (np, "asarray"), (np, "array")]:
            patch.setattr(owner, name, watched(getattr(owner, name)))
        yield sizes


def on(card, *arrays):
    with jax.enable_x64(True):
        return jax.device_put(arrays, card)


@pytest.mark.parametrize(
    "job", [job if job == "fit" else pytest.param(job, marks=slow) for job in JOBS]
)
@pytest.mark.parametrize("kind", ["small summary", "large summary", "weighted"])
def test_nothing_of_the_rows_size_reaches_numpy(card, job, kind, request):
    if kind != "small summary":
        request.getfixturevalue("large")
    X, Y = table(60_000, 24, targets=2)
    weight = 1.0 + np.arange(len(X)) % 3 if kind == "weighted" else None
    rows = X.astype(np.float32), Y, weight
    right = JOBS[job](*rows)
    with fetches(card) as sizes:
        found = JOBS[job](*on(card, *rows))
    is_split_by_weight = job == "splitter" and weight is not None
    assert 0 < max(sizes) < len(X) + is_split_by_weight
    assert relative(found, right) < 1e-10


@slow
@pytest.mark.filterwarnings("ignore::jaxridge.DataWarning")
@pytest.mark.parametrize(
    "model",
    [
        {},
        {"standardize": True, "fit_intercept": False},
        {"prior": 0.5, "penalize_intercept": True},
        {"penalty_factor": {"x3": 0}},
        {"degree": 2, "passthrough": 58},
    ],
    ids=str,
)
def test_a_real_table_gives_the_hosts_results(card, large, model):
    X, y = load_digits(return_X_y=True)
    X = X[:, 1:] if "degree" in model else X[:, X.std(axis=0) > 0]  # some pixels are constant
    for cv in ["loo", 3, "gcv"]:
        ours, right = (
            RidgeCV(LAMS, cv=cv, **model).fit(*each) for each in (on(card, X, y), (X, y))
        )
        ours = pickle.loads(pickle.dumps(ours))
        assert ours.rank_ == right.rank_
        assert relative(ours.coef_, right.coef_) < 1e-8
        assert relative(ours.path_.coefs, right.path_.coefs) < 1e-8
        assert_allclose(ours.path_.cv_error, right.path_.cv_error, rtol=1e-8)
        assert_allclose(ours.df_, right.df_, rtol=1e-8)


@slow
@pytest.mark.parametrize("cv", ["loo", 3])
def test_wide_rows_are_solved_in_dual_form_there(card, large, cv):
    X, Y = table(120, 600, targets=3)
    ours, right = (RidgeCV(LAMS, cv=cv).fit(*each) for each in (on(card, X, Y), (X, Y)))
    assert_allclose(ours.path_.cv_error, right.path_.cv_error, rtol=1e-9)
    assert relative(ours.coef_.T, refit(X, Y, ours.lam_)[0]) < 1e-9
    assert_allclose(ours.path_.held_out(), right.path_.held_out(), atol=1e-9)


@slow
def test_a_lam_for_each_target_stays_there(card, large, monkeypatch, diabetes):
    X, y = diabetes
    Y = np.c_[y, np.log(y), y**2]
    lams = np.array([1.0, 0.1, 1.0])
    right = Ridge(lams).fit(X, Y)
    monkeypatch.setattr(regression, "DirectSolver", None)  # the host's
    found = Ridge(lams).fit(*on(card, X, Y))
    assert_allclose(found.predict(X), right.predict(X), rtol=1e-10)


@slow
def test_one_hot_columns_are_found_dependent_there(card):
    X, y = table(30_000, 4)
    X = np.c_[X, np.eye(6)[np.arange(len(X)) % 6]]
    with fetches(card) as sizes:
        model = Ridge(0).fit(*on(card, X, y))
    assert model.rank_ == 9 and max(sizes) < len(X)
    assert relative(model.coef_, Ridge(0).fit(X, y).coef_) < 1e-10


def test_a_small_problem_stays_on_the_host(card, monkeypatch, diabetes):
    def watched(plan, levels):
        devices.add(jax.default_device.value)
        return first_state(plan, levels)

    devices, first_state = set(), lockstep.first_state
    monkeypatch.setattr(lockstep, "first_state", watched)
    with fetches(card) as sizes:
        RidgeCV().fit(*diabetes)
        compare(*diabetes, 0.1, optimizers="sgd")
    assert sizes == [] and devices == {placement.host()}


@slow
def test_numpy_rows_travel_in_parts_when_the_work_repays_it(card, monkeypatch):
    X, y = table(6000, 24)
    right = Ridge(0.1).fit(X, y).coef_
    monkeypatch.setattr(placement, "HOST_FLOPS", 1.0)
    monkeypatch.setattr(placement, "memory", lambda device: 4 * X.nbytes)
    with fetches(card) as sizes:
        assert relative(Ridge(0.1).fit(X, y).coef_, right) < 1e-10
    assert sizes.count(24 * 24) == 3


def test_the_default_device_overrules(card):
    X, y = table(6000, 24)
    with fetches(card) as sizes, jax.default_device(card):
        there = Ridge(0.1).fit(X, y).coef_
    assert 0 < max(sizes) < len(X)
    with fetches(card) as sizes, jax.default_device(placement.host()):
        assert relative(Ridge(0.1).fit(*on(card, X, y)).coef_, there) < 1e-10
    assert max(sizes) == X.size


def test_a_device_without_float64_gets_no_work(card, monkeypatch):
    monkeypatch.setattr(placement, "WITH_FLOAT64", ())
    large = placement.Work(flops=1e18, copied=1, held=1)
    assert placement.device_for(on(card, np.ones(3))[0], large) == placement.host()
    assert placement.device_for(np.ones(3), large) == placement.host()


def test_what_cannot_fit_on_its_device_is_refused(card, monkeypatch):
    monkeypatch.setattr(placement, "memory", lambda device: 1000)
    with pytest.raises(TooLargeError, match="GB free"):
        Ridge().fit(*on(card, *table()))
