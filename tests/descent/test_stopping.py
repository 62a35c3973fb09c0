"""Training's own status, with no closed form to correct it."""

from dataclasses import dataclass, replace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import exact, quintic, relative, table

from jaxridge import Params, descent, summarize
from jaxridge.descent import curvature, stop
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.options import Options
from jaxridge.descent.planning import Setup
from jaxridge.descent.precondition import precondition
from jaxridge.descent.training import train
from jaxridge.problem.model.options import Model
from jaxridge.problem.quadratic import pose
from jaxridge.study.grading import Grader
from jaxridge.support.status import Code


def posed(X, y, kind="diagonal", **model):
    summary = summarize(X, y, degree=model.get("degree", 1))
    return pose(summary, Model.of(**model), centring=kind != "none")


def trained(problem, lam, name, **options):
    options = Options.of(**options)
    (run,) = train(Setup(problem, None, Optimizer.of(name, options), options), lam)
    return Code(run.code).name, problem.params(run.records.theta[-1]).coef[0]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Operator:
    """A matrix that shows only its products."""

    hidden: np.ndarray
    shape = property(lambda self: self.hidden.shape)
    size = property(lambda self: self.hidden.size)
    lengths = property(lambda self: np.linalg.norm(self.hidden, axis=0))
    T = property(lambda self: Operator(self.hidden.T))

    def __matmul__(self, other):
        return self.hidden @ other


@settings(max_examples=60)
@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(30, 4), (5, 9)]),
    kind=st.sampled_from(["none", "diagonal", "whiten", "operator"]),
    lam=st.sampled_from([1e-3, 1.0, 1e9]),
    factor=st.sampled_from([1.0, 0.01]),
)
def test_the_bound_holds_along_every_eigenvector(seed, shape, kind, lam, factor):
    rng, (X, y) = np.random.default_rng(seed), table(*shape, seed=seed)
    X, y = X * 10 ** rng.uniform(-2, 2, shape[1]), y * 10 ** rng.uniform(-5, 5)
    model = {"penalty_factor": factor * rng.uniform(1, 4, shape[1])}
    dense = problem = posed(X, y, kind, **model)
    if kind == "operator":
        kind, problem = "diagonal", replace(dense, A=Operator(dense.A))
    task, right = precondition(problem, lam, kind), exact(X, y, lam, **model)[0]
    H = curvature.matrix(dense, lam, task.T)
    values, vectors = np.linalg.eigh(H)
    seen = values[values > 1e-14 * values[-1]]
    assert (
        task.hessian.smallest <= seen[0] * (1 + 1e-6)
        and seen[-1] <= task.hessian.largest * 1.000001
    )
    T = np.diag(task.T) if task.T.ndim == 1 else task.T
    best = np.linalg.lstsq(H, 2 * T.T @ dense.A.T @ task.z[:, 0])[0]
    for miss in 1e-3 * np.linalg.norm(best) * vectors.T[-len(seen) :]:
        error = relative(problem.params(task.theta(best + miss)).coef[0], right)
        assert error <= stop.error_bound(task, best + miss, np.linalg.norm(H @ miss)) * (1 + 1e-3)


@pytest.mark.parametrize("kind", ["none", "diagonal", "whiten"])
@pytest.mark.parametrize("name", ["momentum", pytest.param("lbfgs", marks=pytest.mark.slow)])
def test_converged_implies_accurate(name, kind):
    statuses = set()
    for X, y, model in [(*table(), {}), (*quintic(), {"degree": 5})]:
        for lam, tol in [(0.01, 1e-2), (0.01, 1e-9), (10.0, 1e-5), (10.0, 1e-17)]:
            problem = posed(X, y, kind, **model)
            status, coef = trained(problem, lam, name, precondition=kind, tol=tol, steps=3000)
            assert status != "converged" or relative(coef, exact(X, y, lam, **model)[0]) <= tol
            statuses.add(status)
    assert "converged" in statuses and len(statuses) > 1


def test_the_bound_also_covers_the_predictions():
    """Along the intercept, w stays exact."""
    X, y = table()
    X = 1e3 * (X - X.mean(axis=0))
    task, (coef, intercept) = precondition(posed(X, y, "none"), 0.1, "none"), exact(X, y, 0.1)
    bound = stop.error_bound(task, np.r_[coef, intercept + 0.5], 2 * 0.5)
    assert bound == pytest.approx(0.5 / np.mean(y**2) ** 0.5)


def test_a_gradient_that_rounds_to_zero_proves_only_what_rounding_allows(x64):
    task = precondition(posed(*table()), 0.1, "diagonal")
    point = stop.Point(np.ones(5), np.ones(1), np.zeros(5))
    for tol, right in [(1e-10, Code.converged), (1e-17, Code.precision_limit)]:
        goal = stop.Goal(10, tol, tol, np.False_)
        assert stop.stopping_test(task, goal, 1, point, point, line_search=False)[0] == right


def test_the_grader_overrules_a_run_in_both_directions():
    problem, (coef, intercept) = posed(*table()), exact(*table(), 0.1)
    grader = Grader(
        problem, Params(coef[None], np.r_[intercept]), 0.1, np.linalg.norm([coef], axis=1)
    )
    theta = coef[:, None]
    assert grader.status(Code.converged, theta * (1 + 2e-6), 1e-6) == "precision_limit"
    assert grader.status(Code.max_steps, theta * (1 + 5e-7), 1e-6) == "converged"


def test_training_needs_only_products():
    dense = posed(*table())
    problem = replace(dense, A=Operator(dense.A))
    status, coef = trained(problem, 0.1, "sgd")
    assert status == "converged" and relative(coef, exact(*table(), 0.1)[0]) <= 1e-6
    with pytest.raises(ValueError, match="dense factor"):
        trained(problem, 0.1, "sgd", precondition="whiten")


def test_a_run_that_overflows_keeps_its_last_finite_point():
    status, coef = trained(posed(*table()), 0.1, "sgd", learning_rate=1e200)
    assert status == "diverged" and not coef.any()


def test_float32_proves_an_easy_problem_by_default():
    X, y = (a.astype(np.float32) for a in table())
    fit = descent.train(X, y, 0.1, "sgd")
    assert fit.status == "converged" and relative(fit.coef, exact(*table(), 0.1)[0]) < 1e-4
    assert len(repr(fit)) < 300 and len(repr(descent.init(X, y, 0.1, "sgd"))) < 300


@pytest.mark.slow
@pytest.mark.parametrize("apart", [0, 1e-6, 1e-5, 1e-4, 1e-2, 1.0])
def test_float32_claims_nothing_that_whitening_has_lost(apart):
    for seed in range(5):
        X, y = (a.astype(np.float32) for a in table(seed=seed))
        X[:, 1] = X[:, 0] * (1 + apart * np.random.default_rng(seed).normal(size=len(X)))
        fit = descent.train(X, y, 0.0, "sgd", precondition="whiten", steps=100)
        error = relative(fit.coef, exact(X.astype(float), y.astype(float), 0)[0])
        assert error <= 1e-3 if fit.status == "converged" else 0 < apart < 1
