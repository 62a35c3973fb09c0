"""float32 on many rows, and the precision that each product asks of a GPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import refit, relative, table

from jaxridge import descent, exact, loss

pytestmark = pytest.mark.slow
FUNCTIONS = {
    "solve": lambda X, y: exact.solve(X, y, 0.1).coef,
    "path": lambda X, y: exact.path(X, y, [0.1, 1.0]).cv_error,
    "cv_error": lambda X, y: exact.cv_error(X, y, 0.1, cv=2),
    "Statistics": lambda X, y: exact.Statistics.empty(5).update(X, y).solve(0.1).predict(X),
    "train": lambda X, y: descent.train(X, y, 0.1, "sgd", steps=5).predict(X),
    "forecast": lambda X, y: (
        descent.forecast(X, y, 0.1, steps=5, batch_size=4, learning_rate=0.1).loss_gap
    ),
    "loss": lambda X, y: loss((X[0], 0.0), X, y, 0.1),
}


def rough_products(function, *arguments):
    program = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo.dot_general.*", program)
    assert products
    return [line for line in products if "[HIGHEST, HIGHEST]" not in line]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_product_of_a_gradient_through_jit_has_full_precision(name):
    gradient = jax.grad(jax.jit(lambda X, y: FUNCTIONS[name](X, y).sum()), (0, 1))
    assert rough_products(gradient, *map(jnp.asarray, table())) == []


def test_only_the_gram_matrix_of_many_rows_takes_the_tensor_cores():
    def solve(X, y):
        return exact.solve(X, y, 0.1, method="gram").coef

    def rough(n):
        shapes = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(n, 512), (n,)])
        return rough_products(solve, *shapes)

    assert rough(10_000) == []
    assert {re.search(r"(\d+x\d+)xf32>$", line)[1] for line in rough(100_000)} == {"256x256"}


@pytest.mark.parametrize("values", ["activations", "0 or 1"])
@pytest.mark.parametrize("way", ["solve", "path", "Statistics"])
def test_a_million_rows_keep_four_digits_without_the_fallback(way, values):
    rng = np.random.default_rng(0)
    X = np.maximum(rng.normal(size=(10**6, 24)) + 0.3 * rng.normal(size=(10**6, 1)), 0)
    X = (X if values == "activations" else X > 0.5).astype(np.float32)
    y = (X @ rng.normal(size=24) + rng.normal(size=len(X))).astype(np.float32)
    if way == "solve":
        fit = exact.solve(X, y, 0.1)
    elif way == "path":
        fit = exact.path(X, y, [0.1])
    else:
        fit = exact.Statistics.empty(24, method="gram").update(X, y).solve(0.1)
    coef = fit.coefs[0] if way == "path" else fit.coef
    assert fit.method == "gram" and np.min(fit.digits) > 4
    assert relative(coef, refit(X.astype(float), y.astype(float), 0.1)[0][:, 0]) < 1e-5


@pytest.mark.parametrize("lam", [0.1, 1e-4])
def test_a_broad_table_of_many_rows_is_right_and_so_is_its_derivative(lam):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70_000, 512)).astype(np.float32)
    X[:, 0] = X[:, 1] + 0.05 * X[:, 0]
    y = (X @ rng.normal(size=512) / 20 + rng.normal(size=len(X))).astype(np.float32)
    A = X - X.mean(axis=0, dtype=float)
    H = A.T @ A / len(A) + lam * np.eye(512)
    right = np.linalg.solve(H, A.T @ y / len(A))

    def coef(lam):
        return exact.solve(X, y, lam, method="gram").coef

    value, slope = jax.jvp(coef, (lam,), (1.0,))
    assert relative(value, right) < 1e-4
    assert relative(slope, -np.linalg.solve(H, right)) < 2e-3
