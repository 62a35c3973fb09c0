"""Weight decay inside Adam's gradient is ridge. AdamW's decoupled decay is not, at any lam.

AdamW settles where no weight exceeds 1/decay: it fits least squares in a box, not in a ball.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import optax
from output import save
from sklearn.datasets import load_diabetes

from jaxridge import compare, ridge_path

LAM, STEPS = 0.25, 20_000
X, y = load_diabetes(return_X_y=True)
X, y = X / X.std(axis=0), y / 8
rate = optax.exponential_decay(0.01, STEPS, 1e-3)
optimizers = {
    "Adam, with the penalty in its gradient": optax.chain(
        optax.add_decayed_weights(2 * LAM), optax.adam(rate)
    ),
    "AdamW, with the same decay": optax.adamw(rate, weight_decay=2 * LAM),
}
# The loss has lam = 0 here, so all the shrinking is the optimizer's own.
options = {"precondition": "none", "fit_intercept": False, "steps": STEPS, "tol": 0}
with warnings.catch_warnings(action="ignore"):
    runs = compare(X, y - y.mean(), 0, optimizers=optimizers, **options).runs
path = ridge_path(X, y, LAM * np.geomspace(1e-4, 1e2, 601), cv=None)
ridge = path.coefs[400]

figure, (steps, lams) = plt.subplots(1, 2, figsize=(11, 4.4), sharey=True, layout="constrained")
for name, run in runs.items():
    in_time = np.linalg.norm(run.history.coef - ridge, axis=1) / np.linalg.norm(ridge)
    in_lam = np.linalg.norm(path.coefs - run.coef, axis=1) / path.radius
    steps.loglog(run.history.step[1:], in_time[1:], label=name)
    lams.loglog(path.lams, in_lam)
    print(f"{name}: {in_lam.min():.1e} from the path; largest weight {abs(run.coef).max():.3f}")
steps.set(xlabel="step", ylabel="relative distance", title=f"From ridge at lam = {LAM}")
lams.set(xlabel="lam", title="From ridge at every lam, after the last step")
steps.legend()
save(figure, "adam_vs_adamw")
