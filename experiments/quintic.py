"""Ten noisy points of a quintic: underfitting, overfitting, and what the penalty does.

The textbook formula (XᵀX + λI)⁻¹Xᵀy, with a column of ones, is lam = λ/n with the intercept
penalised. Each penalised panel is also trained, with the default options.
"""

import matplotlib.pyplot as plt
import numpy as np
from output import save

from jaxridge import Ridge, compare

OPTIMIZERS = ["momentum", "lbfgs", "sgd", "adam"]

quintic = np.polynomial.Polynomial([938, 36, -403, 161, -22, 1])
random = np.random.RandomState(3)
x = random.uniform(0, 10, (10, 1))
y = quintic(x[:, 0]) + random.normal(0, 30, 10)
grid = np.linspace(0, 10, 500)[:, None]

cases = [(2, 0), (5, 0), (10, 0)] + [(degree, λ) for degree in (5, 10) for λ in (0.1, 1, 10)]
figure, axes = plt.subplots(3, 3, figsize=(12, 9), sharex=True, sharey=True, layout="constrained")
for ax, (degree, λ) in zip(axes.flat, cases):
    model = {"lam": λ / len(x), "degree": degree, "penalize_intercept": λ > 0}
    exact, title = Ridge(**model).fit(x, y), f"degree {degree}, λ = {λ}"
    ax.plot(grid, quintic(grid), color="0.75", label="the quintic")
    ax.plot(grid, exact.predict(grid), linewidth=3, label="closed form")
    errors = ""
    if λ:
        runs = compare(x, y, optimizers=OPTIMIZERS, **model).runs
        ax.plot(grid, runs["momentum"].predict(grid), "--", color="orange", label="momentum")
        title += f": they differ by {runs['momentum'].coef_error:.0e}"
        errors = "".join(f"; {name} {run.coef_error:.0e}" for name, run in runs.items())
    ax.plot(x, y, "ko", markersize=4, label="data")
    ax.set(title=title, ylim=(-200, 1600))
    print(f"{title}; intercept {exact.intercept_:.9g}, highest power {exact.coef_[-1]:.9g}{errors}")
figure.legend(*axes[2, 2].get_legend_handles_labels(), loc="outside upper center", ncols=4)
figure.supxlabel("x")
figure.supylabel("y")
save(figure, "quintic")
