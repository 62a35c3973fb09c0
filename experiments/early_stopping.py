"""Stopping early is nearly ridge: k steps of size η on the plain MSE pair with lam = 1/(2ηk).

For gradient flow, the expected squared error of the coefficients is at most 1.6862 times ridge's
(Ali, Kolter and Tibshirani 2019).
"""

import matplotlib.pyplot as plt
import numpy as np
from output import save
from sklearn.datasets import load_diabetes

from jaxridge import compare, ridge_path

RATE, STEPS, NOISE = 0.005, 200_000, 2.0
X = load_diabetes().data * 442**0.5
truth = np.random.default_rng(0).normal(size=10) / 2
# Both methods are linear in y, so the noiseless target gives the bias, and one target along each
# left singular vector of X gives the variance, with no sampling.
Y = np.column_stack([X @ truth, NOISE * np.linalg.svd(X, full_matrices=False).U])

options = {"learning_rate": RATE, "steps": STEPS, "tol": 0, "precondition": "none"}
history = compare(X, Y, 0, optimizers="sgd", fit_intercept=False, **options).runs["sgd"].history
lams, descent = 1 / (2 * RATE * history.step[1:]), history.coef[1:]
ridge = ridge_path(X, Y, lams, cv=None, fit_intercept=False).coefs


def risk(coefs):
    return ((coefs[:, 0] - truth) ** 2).sum(axis=1) + (coefs[:, 1:] ** 2).sum(axis=(1, 2))


figure, (paths, risks, ratio) = plt.subplots(1, 3, figsize=(14, 4.2), layout="constrained")
for coefs, name, style in [(ridge, "ridge", "-"), (descent, "gradient descent", "--")]:
    paths.set_prop_cycle(None)
    paths.plot(lams, coefs[:, 0], style, linewidth=1)
    risks.plot(lams, risk(coefs), "k" + style, label=name)
ratio.plot(lams, risk(descent) / risk(ridge), "k")
ratio.axhline(1.6862, color="tab:red", linestyle=":", label="the bound, 1.6862")
titles = ["Expected coefficients", "Expected ‖w − truth‖²", "Descent's risk over ridge's"]
for ax, title in zip(figure.axes, titles):
    ax.set(xscale="log", xlabel="lam, or 1/(2ηk)", title=title)
risks.legend()
ratio.legend(loc="center right")
print(f"The risk ratio peaks at {np.max(risk(descent) / risk(ridge)):.4f}.")
save(figure, "early_stopping")
