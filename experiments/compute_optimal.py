"""The compute-optimal frontier of one-pass SGD on power-law random features, from forecasts.

The model is that of Paquette, Paquette, Xiao and Pennington, arXiv:2405.15074. At these exponents,
theory has the least risk fall as compute^(−0.643) in the limit, where compute is steps × features.
An argument sets the largest number of features, and with it the most compute.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from output import save

from jaxridge import Population, forecast

THEORY = -0.643
largest = int(sys.argv[1]) if len(sys.argv) > 1 else 3200
sizes = np.geomspace(largest / 8, largest, 7).round().astype(int)
budget = 2e7 * (largest / 3200) ** 2  # about where a larger size would take over
compute = np.geomspace(budget / 1000, budget, 200)


def risks(d):
    """At each amount of compute."""
    population = Population.power_law(4 * d, decay=1.4, coef_decay=0.7, noise=0)
    seen = population.random_features(d, random_state=0)
    rate = 0.25 / seen.eigenvalues.sum()
    expected = forecast(seen, steps=int(budget / d) + 1, batch_size=1, learning_rate=rate)
    return np.interp(compute, expected.step * d, expected.test_error)


curves = np.array([risks(d) for d in sizes])
frontier = curves.min(axis=0)
fitted = compute >= budget / 20
slope, level = np.polyfit(np.log(compute[fitted]), np.log(frontier[fitted]), 1)
best = sizes[curves.argmin(axis=0)][fitted]
print(f"From {budget / 20:.2g} to {budget:.2g}, the least risk falls as compute^{slope:.3f}.")
print(f"In the limit, theory gives {THEORY}.")
print(f"The best number of features rises from {best[0]} to {best[-1]}.")

figure, ax = plt.subplots(figsize=(7.5, 5), layout="constrained")
for d, curve, colour in zip(sizes, curves, plt.cm.viridis(np.linspace(0, 0.9, len(sizes)))):
    ax.loglog(compute, curve, color=colour, label=f"d = {d}")
ax.loglog(compute, np.exp(level) * compute**slope, "r--", label=f"compute^{slope:.3f}")
ax.set(xlabel="compute = steps × d", ylabel="risk", title="Each size is best for a while")
ax.legend(ncols=2)
save(figure, "compute_optimal")
