"""Where heavy-ball momentum is stable in the mean square.

On all the rows, momentum widens the range of rates to 2(1 + β)/M. On small batches it narrows it,
since each step's noise is applied 1/(1 − β) times over.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from output import save

from jaxridge import GridEdgeWarning, forecast, make_problem, sweep

LAM, TRIED = 1e-2, 16
problem = make_problem(1000, 20, random_state=0)
betas = np.r_[np.linspace(0, 0.9, 19), 0.93, 0.96, 0.98]


def plan(beta, batch_size):
    options = {"steps": 1, "batch_size": batch_size, "learning_rate": 1e-4}
    return forecast(problem.X, problem.y, LAM, f"momentum:momentum={beta}", **options)


M = plan(0, None).hessian.largest
limits = {size: [plan(b, size).stability_limit for b in betas] for size in (None, 64, TRIED, 4, 1)}

warnings.simplefilter("ignore", GridEdgeWarning)  # the best cell is of no interest here
rates, tried = np.geomspace(0.01, 5, 18) / M, betas[::2]
real = sweep(
    *(problem.X, problem.y, "momentum"),
    **{"lams": [LAM], "learning_rates": rates, "over": {"momentum": tried}},
    **{"batch_size": TRIED, "sampling": "iid", "steps": 2000},
)
diverged = real.status[0] == "diverged"
agreed = np.mean(diverged == (rates[:, None] > limits[TRIED][::2]))
print(f"The limit tells which real runs diverge in {agreed:.0%} of {diverged.size} cells.")

figure, ax = plt.subplots(figsize=(9, 4.8), layout="constrained")
for size, limit in limits.items():
    label = f"batches of {size}" if size else "all the rows: 2(1 + β)"
    ax.plot(M * np.array(limit), betas, linewidth=3 if size == TRIED else 1.5, label=label)
x, y = np.meshgrid(M * rates, tried, indexing="ij")
ax.plot(x[~diverged], y[~diverged], ".", color="0.6", label=f"a real run, batches of {TRIED}")
ax.plot(x[diverged], y[diverged], "kx", markersize=4, label="one that diverged")
ax.set(xscale="log", xlabel="learning rate × M", ylabel="momentum β")
ax.set_title("Stable to the left of each line")
figure.legend(loc="outside right center")
save(figure, "momentum_region")
