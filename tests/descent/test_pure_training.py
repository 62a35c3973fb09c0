"""What the pure training functions promise beyond their numbers: predictions and devices."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import table
from sklearn.preprocessing import PolynomialFeatures

from jaxridge import descent

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("shape", [(40,), (40, 2)])
def test_a_result_predicts_with_its_own_features_inside_and_outside_vmap(shape, x64):
    X, Y = table(p=2, targets=2)
    y = Y if len(shape) == 2 else Y[:, 0]
    new = X[:7] + 1
    F = PolynomialFeatures(2, include_bias=False).fit_transform(new)

    def fit(lam):
        trained = descent.train(X, y, lam, "sgd", degree=2, steps=30)
        return trained, trained.predict(new)

    both, inside = jax.vmap(fit)(jnp.array([0.1, 1.0]))
    right = [F @ coef.T + b for coef, b in zip(np.asarray(both.coef), np.asarray(both.intercept))]
    assert inside.shape == (2, 7, *shape[1:])
    assert_allclose(inside, right, rtol=1e-12)
    assert_allclose(both.predict(new), right, rtol=1e-12)
    with pytest.raises(ValueError, match="inputs that were fitted"):
        both.predict(F)


ON_A_MESH = """
import jax
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_enable_x64", True)
import numpy as np
from oracles import relative, table
from jaxridge import descent, loss

mesh = jax.make_mesh((4,), ("rows",))
whole = (*table(12, 2), np.arange(1.0, 13))
sharded = jax.device_put(whole, jax.NamedSharding(mesh, jax.P("rows")))
run = {"steps": 5, "learning_rate": 0.1, "batch_size": 4, "degree": 2}
def value(X, y, s):
    return loss((np.ones(5), 1.0), X, y, 0.1, sample_weight=s, degree=2, standardize=True)
def plain(X, y, s): return loss((np.ones(5), 1.0), X, y, 0.1, degree=2, penalize_intercept=True)
def train(X, y, s): return descent.train(X, y, 0.1, "sgd", sample_weight=s, **run).predict(X)
def forecast(X, y, s): return descent.forecast(X, y, 0.1, **run).loss_gap
for function in [value, plain, jax.jit(jax.grad(value)), train, jax.jit(train), forecast]:
    right = function(*whole)
    assert relative(np.asarray(function(*sharded)), right) < 1e-12
with jax.set_mesh(mesh):
    for function in [value, train]:
        assert relative(np.asarray(function(*sharded)), np.asarray(function(*whole))) < 1e-12
"""


def test_rows_sharded_over_a_mesh_with_explicit_axes():
    subprocess.run([sys.executable, "-c", ON_A_MESH], cwd=Path(__file__).parents[1], check=True)
