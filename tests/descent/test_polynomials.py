"""Training in an orthogonal basis, and theory's settings where the Hessian is nearly singular."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import exact, quintic, relative, table

from jaxridge import Ridge, compare, descent, make_problem, summarize

pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
slow = pytest.mark.slow


@pytest.mark.parametrize("degree", [5, 10])
@pytest.mark.parametrize("name", ["momentum", pytest.param("adam", marks=slow)])
def test_the_quintic_trains_by_default(name, degree):
    model = Ridge(0.01, degree=degree, optimizer=name).fit(*quintic())
    assert model.run_.precondition == "orthogonal"
    assert relative(model.coef_, exact(*quintic(), 0.01, degree=degree)[0]) < 1e-5


@pytest.mark.parametrize("columns", [[0, 2], [0, 2, 3]])
@pytest.mark.parametrize(
    "options",
    [{}, {"penalize_intercept": True}, {"standardize": True}, {"passthrough": 1}],
    ids=str,
)
def test_cubics_in_several_real_inputs_train(diabetes, columns, options):
    X, y = diabetes[0][:, columns], diabetes[1]
    model = {"lam": 1e-3, "degree": 3, **options}
    trained = Ridge(optimizer="momentum", **model).fit(X, y)
    assert relative(trained.coef_, Ridge(**model).fit(X, y).coef_) < 1e-6


def test_the_hessian_is_that_of_chebyshevs_polynomials():
    x, y = quintic()
    t = 2 * (x[:, 0] - x.min()) / np.ptp(x) - 1
    right = np.linalg.eigvalsh(np.corrcoef(np.polynomial.chebyshev.chebvander(t, 5)[:, 1:].T))
    found = compare(x, y, 0, degree=5, optimizers="sgd", steps=1).hessian
    assert_allclose([found.smallest, found.largest], right[[0, -1]], rtol=1e-8)


@pytest.mark.parametrize("lam", [1e-9, 0.1, 1e3])
def test_the_default_is_never_worse_conditioned_than_the_monomials(diabetes, lam):
    options = {"degree": 3, "standardize": True, "optimizers": "sgd", "steps": 1}
    rows = diabetes[0][:, [0, 2]], diabetes[1]
    default, plain = (
        compare(*rows, lam, precondition=each, **options).hessian for each in ("auto", "diagonal")
    )
    assert default.condition <= 1.001 * plain.condition


def test_categories_and_summaries_train_in_the_same_basis():
    x, y = quintic()
    X = pd.DataFrame({"x": x[:, 0], "kind": list("ab") * 5})
    right = Ridge(0.01, degree=5).fit(X, y).coef_
    model = Ridge(0.01, degree=5, optimizer="momentum")
    assert relative(model.fit(X, y).coef_, right) < 1e-6
    assert relative(model.fit_summary(summarize(X, y, degree=5)).coef_, right) < 1e-6


@slow
def test_the_pure_functions_train_polynomials_and_have_their_derivatives(x64):
    x, y = quintic()
    fit = jax.jit(lambda x: descent.train(x, y, 0.01, "momentum", degree=5))(x)
    assert fit.status == "converged"
    assert relative(fit.coef, exact(x, y, 0.01, degree=5)[0]) < 1e-6

    def end(scale):
        options = {"degree": 3, "learning_rate": 0.2, "steps": 5, "tol": 0}
        return descent.train(scale * x, y, 0.01, "sgd", **options).loss

    assert_allclose(jax.grad(end)(1.0), (end(1 + 1e-6) - end(1 - 1e-6)) / 2e-6, rtol=1e-4)


@pytest.mark.parametrize("columns", [200, 700])
def test_on_wide_rows_theory_reads_the_least_eigenvalue_that_is_not_0(columns):
    made = make_problem(40, columns, noise=0.3, random_state=0)
    options = {"optimizers": "momentum", "fit_intercept": False, "precondition": "none"}
    run = compare(made.X, made.y, 0, **options).runs["momentum"]
    sigma = np.linalg.svd(made.X, compute_uv=False)
    assert run.momentum == pytest.approx(((sigma[0] - sigma[-1]) / (sigma[0] + sigma[-1])) ** 2)
    assert run.steps < 400 and relative(run.coef, np.linalg.pinv(made.X) @ made.y) < 1e-6


@pytest.mark.parametrize("steps", [None, 5, 1000])
def test_momentum_ends_below_its_start_or_says_that_it_diverged(steps):
    options = {"degree": 10, "optimizers": "momentum", "precondition": "diagonal", "steps": steps}
    run = compare(*quintic(), 0.1, **options).runs["momentum"]
    assert (run.history.loss[-1] > run.history.loss[0]) == (run.status == "diverged")
    assert (run.status == "diverged") == (steps is not None)
    assert run.advice.cause == "ill conditioning"


@pytest.mark.parametrize("name", ["sgd", "momentum:momentum=0.9999999999"])
def test_no_advice_asks_for_more_steps_than_anyone_would_take(name):
    run = compare(*table(), 0.1, optimizers={"a": name}, learning_rate=1e-9, steps=50).runs["a"]
    assert (run.advice.options.get("steps") or 0) <= 10**7
