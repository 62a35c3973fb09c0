"""The peak in risk where the rows equal the columns, with the theory laid over real fits."""

import matplotlib.pyplot as plt
import numpy as np
from output import save

from jaxridge import Population, ridge_path

P = 100
DRAWS = 20
population = Population.power_law(P, decay=1.0, coef_decay=0.25, noise=0.5)
lams = np.array([0, 1e-4, 1e-3, 1e-1])
sizes = np.array([20, 40, 60, 80, 90, 110, 120, 150, 200, 250, 300])
every = np.arange(10, 301)
path = np.geomspace(1e-6, 10, 57)


def fits(n, lams):
    """The mean risk of real fits, at each lam."""
    samples = (population.sample(n, random_state=seed) for seed in range(DRAWS))
    paths = (ridge_path(X, y, lams, cv=None, fit_intercept=False) for X, y in samples)
    return np.mean([population.risk(each.coefs) for each in paths], axis=0)


real = np.array([fits(n, lams) for n in sizes])
theory = np.array([population.ridge_risk(n, lams).risk for n in every])
tuned = np.array([population.ridge_risk(n, path).risk.min() for n in every])
miss = abs(real / theory[sizes - every[0]] - 1)
print(f"The mean of {DRAWS} fits is typically {np.median(miss):.1%} from the theory.")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), sharey=True, layout="constrained")
for i, lam in enumerate(lams):
    left.semilogy(every, theory[:, i], color=f"C{i}", label=f"lam = {lam:g}")
    left.plot(sizes, real[:, i], "o", color=f"C{i}", markersize=4)
left.plot(every, tuned, "k", label="the best lam")
left.set(xlabel="rows, n", ylabel="risk", title="More rows can hurt, unless lam is tuned")
square = population.ridge_risk(P, path)
right.loglog(path, square.risk, "k", label="risk, in theory")
right.plot(path, square.bias, "--", label="bias")
right.plot(path, square.variance, ":", label="variance")
right.plot(path[::4], fits(P, path[::4]), "ko", markersize=4, label=f"mean of {DRAWS} real fits")
right.set(xlabel="lam", ylim=(0.1, 30), title=f"The path at n = p = {P}")
left.legend()
right.legend()
save(figure, "double_descent")
