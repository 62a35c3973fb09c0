"""A rate for every step, found by gradient descent through the forecast and tried in real runs.

The best constant and the best linear schedule are found in the same way. The learned one takes long
steps between short ones at first, as Chebyshev's method does, and then lets the rate fall.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
from output import save

from jaxridge import compare, descent, forecast, make_problem

jax.config.update("jax_enable_x64", True)
LAM, STEPS, SEEDS = 1e-3, 100, 400
problem = make_problem(500, 20, decay=1.5, noise=0.3, random_state=0)
data = (problem.X, problem.y, LAM)


def options(rates):
    schedule = {"learning_rate": lambda t: jnp.asarray(rates)[t], "steps": STEPS}
    return {"batch_size": 8, "sampling": "iid", "tol": 0, **schedule}


@jax.jit
@jax.value_and_grad
def log_gap(rates):
    return jnp.log(descent.forecast(*data, "sgd", **options(rates)).loss_gap[-1])


def best(basis, start):
    """Of the schedules basis @ z with z ≥ 0, by L-BFGS."""

    def objective(z):
        value, slope = log_gap(basis @ z)
        return value, basis.T @ slope

    limits = {"bounds": [(0, None)] * len(start), "options": {"maxiter": 150}}
    return basis @ scipy.optimize.minimize(objective, start, jac=True, **limits).x


time = np.linspace(0, 1, STEPS)
schedules = {"best constant": best(np.ones((STEPS, 1)), [0.1])}
schedules["best linear"] = best(np.c_[1 - time, time], schedules["best constant"][:2])
schedules["learned"] = best(np.eye(STEPS), schedules["best linear"])

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
found = {}
for name, rates in schedules.items():
    expected = forecast(*data, "sgd", **options(rates)).loss_gap
    run = compare(*data, optimizers="sgd", seeds=range(SEEDS), **options(rates)).runs["sgd"]
    gaps = np.array([each.history.loss_gap for each in run.replicas])
    found[name] = expected[-1], gaps[:, -1].mean(), gaps[:, -1].std() / SEEDS**0.5
    print("{}: forecast {:.5f}, real runs {:.5f} ± {:.5f}".format(name, *found[name]))
    (line,) = left.plot(rates, label=name)
    right.semilogy(expected, label=f"{name}: {expected[-1]:.4f}")
    right.plot(run.history.step[::-4], gaps.mean(axis=0)[::-4], ".", color=line.get_color())
left.set(xlabel="step", ylabel="learning rate", title="The schedules")
right.set(xlabel="step", ylabel="J(w) − J(w*)", title=f"Forecasts, and means of {SEEDS:,} runs")
left.legend()
right.legend()
save(figure, "learned_schedule")
