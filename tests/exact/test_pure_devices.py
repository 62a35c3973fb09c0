"""What the pure functions would run on other devices, as far as a CPU can tell."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from oracles import refit, relative, table

from jaxridge import descent, exact, loss

# cuSOLVER's routines run on the device. Pivoted QR and callbacks would go through the host.
ON_THE_DEVICE = re.compile(r"cusolver_\w+|cublas_\w+|cu_lu_pivots_to_permutation|cu_threefry\w+")
FUNCTIONS = {
    "solve": lambda X, y: exact.solve(X, y, 0.1),
    "path": lambda X, y: exact.path(X, y, [0.1, 1.0], penalty_matrix=np.eye(5)),
    "cv_error": lambda X, y: exact.cv_error(X, y, 0.1, cv=2),
    "Statistics": lambda X, y: exact.Statistics.empty(5).update(X, y).solve(0.1).predict(X),
    "train": lambda X, y: descent.train(X, y, 0.1, "sgd", steps=5).predict(X),
    "forecast": lambda X, y: descent.forecast(X, y, 0.1, steps=5, learning_rate=0.1).loss_gap,
    "loss": lambda X, y: loss((X[0], 0.0), X, y, 0.1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_lowers_for_accelerators_with_no_call_to_the_host(name):
    traced = jax.jit(FUNCTIONS[name]).trace(*table())
    assert "lapack" not in traced.lower(lowering_platforms=("tpu",)).as_text()
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    calls = set(re.findall(r"custom_call @(\w+)", program))
    assert [call for call in calls if not ON_THE_DEVICE.fullmatch(call)] == []


ON_A_MESH = """
import re
import jax
jax.config.update("jax_num_cpu_devices", 4)
from oracles import refit, relative, table
from jaxridge import exact

X, y = table(400, 3)
right = refit(X, y, 0.1)[0][:, 0]
def solve(X, y):
    fit = exact.solve(X, y, 0.1, method="gram")
    return fit.coef, fit.predict(X), fit.rank
def path(X, y):
    found = exact.path(X, y, [0.1], method="gram")
    return found.coefs[0], found.cv_error
def streamed(X, y):
    return (exact.Statistics.empty(3, method="gram").update(X, y).solve(0.1).coef,)

explicit = jax.make_mesh((4,), ("rows",))
automatic = jax.sharding.Mesh(jax.devices(), "rows")
for mesh, function in [(automatic, solve), *((explicit, f) for f in (solve, path, streamed))]:
    rows = jax.device_put((X, y), jax.NamedSharding(mesh, jax.P("rows")))
    compiled = jax.jit(function).lower(*rows).compile()
    gathered = re.findall(r"\\[(\\d+)\\S* all-gather", compiled.as_text())
    assert "all-reduce" in compiled.as_text() and set(gathered) <= {"4"}  # a sum from each device
    assert relative(compiled(*rows)[0], right) < 1e-5
"""


@pytest.mark.slow
def test_gram_leaves_sharded_rows_where_they_are():
    subprocess.run([sys.executable, "-c", ON_A_MESH], cwd=Path(__file__).parents[1], check=True)


def on_each_device(function):
    """One device is enough, since shard_map checks the types of what varies between devices."""
    mesh = jax.sharding.Mesh(jax.devices()[:1], "tasks")
    return jax.jit(
        jax.shard_map(function, mesh=mesh, in_specs=jax.P("tasks"), out_specs=jax.P("tasks"))
    )


@pytest.mark.parametrize(
    "coef",
    [
        lambda X, y: exact.solve(X, y, 0.1).coef,
        lambda X, y: exact.path(X, y, [0.1], method="gram").coefs,
        lambda X, y: exact.Statistics.empty(5).update(X, y).solve(0.1).coef,
    ],
    ids=["solve", "path", "Statistics"],
)
def test_a_fit_and_its_gradient_can_be_traced_under_shard_map(coef):
    on_each_device(jax.grad(lambda X, y: coef(X, y).sum())).trace(*table())


def test_the_gradient_under_shard_map(x64):
    X, y = table()
    gradient = jax.grad(lambda X, y: exact.solve(X, y, 0.1, method="gram").coef[0], argnums=1)
    # The fit is linear in y, so its gradient is the fit to each unit vector.
    assert relative(on_each_device(gradient)(X, y), refit(X, np.eye(len(X)), 0.1)[0][0]) < 1e-10
