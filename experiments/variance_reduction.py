"""SVRG and SAGA converge linearly at a constant rate, where SGD stops at its noise floor.

Each reads one row of the diabetes data a step, and all get the same number of rows' gradients. The
two are ordinary optax transformations that take the extra arguments `rows`, `value_fn` and
`full_value_fn`.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from output import save
from sklearn.datasets import load_diabetes

from jaxridge import compare

X, y = load_diabetes(return_X_y=True)
X = X / X.std(axis=0)
N = len(X)
PASSES = 60  # the budget, in gradients of all the rows
RATE = 0.015


def svrg(rate):
    """Johnson and Zhang (2013). Every N steps it takes the full gradient at a snapshot."""

    def update(gradient, state, params, *, value_fn, full_value_fn, **_):
        count, *old = state
        snapshot, full = jax.lax.cond(
            count % N == 0, lambda: [params, jax.grad(full_value_fn)(params)], lambda: old
        )
        estimate = gradient - jax.grad(value_fn)(snapshot) + full
        return -rate * estimate, (count + 1, snapshot, full)

    return optax.GradientTransformationExtraArgs(lambda u: (jnp.zeros((), int), u, u), update)


def saga(rate):
    """Defazio, Bach and Lacoste-Julien (2014). It keeps each row's last gradient."""

    def init(u):
        return jnp.zeros((N, *u.shape), u.dtype), jnp.zeros_like(u)

    def update(gradient, state, params, *, rows, **_):
        table, mean = state
        change = gradient - table[rows[0]]
        return -rate * (change + mean), (table.at[rows[0]].set(gradient), mean + change / N)

    return optax.GradientTransformationExtraArgs(init, update)


# Each with the gradients that a step costs. SVRG takes two, and N for a snapshot.
METHODS = {"SGD": ("sgd", 1), "SVRG": (svrg, 3), "SAGA": (saga, 1)}
OPTIONS = {"batch_size": 1, "sampling": "iid", "learning_rate": RATE, "tol": 0, "seeds": range(9)}

figure, ax = plt.subplots(figsize=(6.5, 4), layout="constrained")
curves = {}
for name, (optimizer, cost) in METHODS.items():
    result = compare(X, y, 0.1, optimizers={name: optimizer}, steps=PASSES * N // cost, **OPTIONS)
    run = result.runs[name]
    passes = run.history.step * cost / N
    gap = np.median([each.history.loss_gap for each in run.replicas], axis=0)
    curves[name] = passes, gap
    ax.semilogy(passes, gap, label=name)
    late = passes > PASSES / 3
    slope = np.polyfit(passes[late], np.log10(gap[late]), 1)[0]
    print(f"{name}: a loss gap of {gap[-1]:.1e}, and {-slope:.2f} digits a pass")
ax.set(xlabel="gradients, in passes over the rows", ylabel="J(w) − J(w*), median of 9 seeds")
ax.set_title(f"One row a step, at a constant rate of {RATE}")
ax.legend()
save(figure, "variance_reduction")
