"""One penalty for each group of features, learned by Adam through the leave-one-out error."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from output import save

from jaxridge import RidgeCV, exact

jax.config.update("jax_enable_x64", True)
SIGNAL, SIZE, ROWS = {"strong": 1.0, "weak": 0.2, "noise": 0.0}, 20, 120
rng = np.random.default_rng(0)
truth = rng.normal(size=3 * SIZE) * np.repeat(list(SIGNAL.values()), SIZE)
X = rng.normal(size=(ROWS, 3 * SIZE))
y = X @ truth + rng.normal(size=ROWS)
adam = optax.adam(0.1)


def error(log_lams):
    return exact.cv_error(X, y, 1.0, penalty_factor=jnp.repeat(jnp.exp(log_lams), SIZE))


def step(carry, _):
    log_lams, state = carry
    value, gradient = jax.value_and_grad(error)(log_lams)
    updates, state = adam.update(gradient, state)
    return (optax.apply_updates(log_lams, updates), state), (jnp.exp(log_lams), value)


single = RidgeCV().fit(X, y)
start = jnp.log(jnp.ones(3) * single.lam_)
_, (lams, errors) = jax.lax.scan(step, (start, adam.init(start)), length=150)
grouped = exact.solve(X, y, 1.0, penalty_factor=np.repeat(lams[-1], SIZE))
for name, cv, coef in [("one", errors[0], single.coef_), ("three", errors[-1], grouped.coef)]:
    print(f"{name}: leave-one-out error {cv:.3f}, ‖w − truth‖ {np.linalg.norm(coef - truth):.3f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
left.semilogy(lams, label=list(SIGNAL))
left.set(xlabel="step", ylabel="lam", title="Each group finds its own penalty")
right.plot(errors, "k", label="one lam for each group")
right.axhline(errors[0], color="k", linestyle=":", label="the best single lam")
right.set(xlabel="step", ylabel="leave-one-out error", title="The error that is minimised")
left.legend()
right.legend(loc="center right")
save(figure, "group_penalties")
