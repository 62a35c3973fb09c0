"""A smoothing spline and a random effect, each a ridge regression with its lam chosen by REML."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from output import save
from sklearn.preprocessing import SplineTransformer

from jaxridge import RidgeCV

rng = np.random.default_rng(0)
x = np.sort(rng.uniform(0, 10, 150))
y = np.sin(x**2 / 8) + rng.normal(0, 0.3, 150)
basis = SplineTransformer(n_knots=25).fit(x[:, None])
L = np.diff(np.eye(basis.n_features_out_), 2, axis=0)
spline = RidgeCV(cv="reml", penalty_matrix=L, fit_intercept=False)
spline.fit(basis.transform(x[:, None]), y)

NAMES, SIZES = list("ABCDEFGHIJKL"), [2, 2, 3, 3, 4, 5, 6, 8, 12, 16, 24, 40]
pupils = pd.DataFrame({"school": np.repeat(NAMES, SIZES), "hours": rng.uniform(0, 10, sum(SIZES))})
effects = rng.normal(0, 4, len(NAMES))
score = 50 + 2 * pupils["hours"] + np.repeat(effects, SIZES) + rng.normal(0, 8, len(pupils))
mixed = RidgeCV(cv="reml", penalty_factor={"hours": 0}).fit(pupils, score)
print(table := mixed.coef_table())

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
grid = np.linspace(x[0], x[-1], 400)
B, truth = basis.transform(grid[:, None]), np.sin(grid**2 / 8)
lower, upper = spline.predict_interval(B, noise=False)
left.plot(x, y, ".", color="0.6")
left.plot(grid, truth, "k:", label="truth")
left.plot(grid, spline.predict(B), label=f"fit, with {spline.df_:.1f} degrees of freedom")
left.fill_between(grid, lower, upper, alpha=0.25, label="95% interval of the mean")
left.set(title="A smoothing spline", xlabel="x", ylabel="y", ylim=(-2.3, None))
left.legend(loc="lower left", frameon=False)

found = table.to_frame().iloc[2:]
own = (score - mixed.intercept_ - mixed.coef_[0] * pupils["hours"]).groupby(pupils["school"]).mean()
right.axhline(0, color="black", linewidth=0.8)
right.plot(NAMES, own, "o", color="0.6", label="the school's own mean")
right.errorbar(NAMES, found.coef, found.upper - found.coef, fmt="o", label="fit, with 95% interval")
right.plot(NAMES, effects, "kx", label="truth")
right.set_xticks(NAMES, SIZES)
right.set(title="A random effect", xlabel="pupils in the school", ylabel="effect on the score")
right.set_ylim(-21, None)
right.legend(loc="lower left", frameon=False)
save(figure, "uncertainty")
