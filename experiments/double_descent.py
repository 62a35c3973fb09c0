"""Bias and variance along the ridge path, and the peak in risk where the rows equal the columns."""

import matplotlib.pyplot as plt
import numpy as np
from output import save

from jaxridge import make_problem, ridge_path

P, NOISE, DRAWS = 60, 0.5, 5
lams, sizes = np.geomspace(1e-6, 10, 29), np.r_[10:50:5, 50:70:2, 70:181:10]


def parts(n, seed):
    """The excess risk's two parts at each lam, exactly, given X.

    Ridge is linear in y. So the noiseless target gives the bias, and a target for each row's noise
    gives the variance, with no sampling.
    """
    problem = make_problem(n, P, noise=NOISE, random_state=seed)
    Y = np.c_[problem.X @ problem.coef, NOISE * np.eye(n)]
    coefs = ridge_path(problem.X, Y, lams, cv=None, fit_intercept=False).coefs
    bias = problem.risk(coefs[:, 0]) - NOISE**2
    return bias, (problem.risk(problem.coef + coefs[:, 1:]) - NOISE**2).sum(axis=1)


found = np.mean([[parts(n, seed) for n in sizes] for seed in range(DRAWS)], axis=0)
bias, variance = found.swapaxes(0, 1)
risk, square = bias + variance, list(sizes).index(P)
print(f"At n = p the excess risk is {risk[square, 0]:.3g} at lam {lams[0]:g}, ", end="")
print(f"and {risk[square].min():.3g} at the best lam.")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), sharey=True, layout="constrained")
for values, style, name in [(risk, "k", "sum"), (bias, "--", "bias²"), (variance, ":", "variance")]:
    left.loglog(lams, values[square], style, label=name)
left.set(xlabel="lam", ylabel="risk − noise²", ylim=(0.02, None), title=f"The path at n = p = {P}")
for i in (0, 8, 12, 20):
    right.plot(sizes, risk[:, i], label=f"lam = {lams[i]:.3g}")
right.plot(sizes, risk.min(axis=1), "k", label="the best lam")
right.set(xlabel="rows, n", title="More rows can hurt, unless lam is tuned")
left.legend()
right.legend()
save(figure, "double_descent")
