"""What n rows are worth to ridge, which keeps them all, and to training that sees each row once.

Every method is tuned anew at each n: lam on ridge's theory, and the rates on the forecast.
"""

import matplotlib.pyplot as plt
import numpy as np
from output import save

from jaxridge import Population, forecast

BATCH = 8
population = Population.power_law(500, decay=1.5, coef_decay=0.5, noise=0.3)
sizes = BATCH * np.array([12, 100, 800, 6400])
methods = {
    "SGD, constant rate": lambda steps: {"schedule": "constant"},
    "SGD, falling rate": lambda steps: {"schedule": "linear"},
    "SGD, second half averaged": lambda steps: {"schedule": "constant", "average": steps // 2},
    "momentum, falling rate": lambda steps: {"optimizer": "momentum", "schedule": "linear"},
}

lams = np.geomspace(1e-6, 1, 61)
ridge = [population.ridge_risk(n, lams).risk.min() for n in sizes]
excess = {"ridge, best lam": np.array(ridge) - population.noise**2}
for name, options in methods.items():
    runs = (forecast(population, steps=k, batch_size=BATCH, **options(k)) for k in sizes // BATCH)
    excess[name] = np.array([run.loss_gap[-1] for run in runs])

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
for name, values in excess.items():
    slope = np.polyfit(np.log(sizes), np.log(values), 1)[0]
    print(f"{name}: {values[-1]:.2e} at {sizes[-1]:,} rows, falling as n^{slope:.2f}")
    left.loglog(sizes, values, "o-", label=name)
    right.semilogx(sizes, values / excess["ridge, best lam"], "o-")
left.set(xlabel="rows, n", ylabel="risk − noise²", title=f"One pass in batches of {BATCH}")
right.set(xlabel="rows, n", ylabel="times ridge's", title="Against the closed form")
left.legend()
save(figure, "one_pass")
