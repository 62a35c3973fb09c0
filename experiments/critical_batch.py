"""Doubling the batch halves the steps, up to a critical size. Past it, it only costs more rows.

At each batch size, the constant rate is the one that first brings the expected excess risk down to
a target. Momentum's curves are forecasts. Adam has none, so its curves are means of real runs.
A population's axes are its eigenvectors, which is the best case for Adam.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from output import save

from jaxridge import ConvergenceWarning, GridEdgeWarning, forecast, make_problem, sweep

warnings.simplefilter("ignore", ConvergenceWarning)  # some of the rates are too high
warnings.simplefilter("ignore", GridEdgeWarning)  # a sweep judges by the last step
TARGET = 0.02
STEPS = 4000
population = make_problem(1, 30, decay=1.5, noise=0.5, random_state=0).population
batches = 4 ** np.arange(5)
rates = 2.0 ** np.arange(-10, 1, 0.5)


def first_below(step, gap):
    """Between two recorded steps, by the logarithms."""
    if not (gap <= TARGET).any():
        return np.inf
    i = np.argmax(gap <= TARGET)
    return np.interp(np.log(TARGET), np.log(gap[[i, i - 1]]), step[[i, i - 1]])


def momentum(size, steps):
    options = {"optimizer": "momentum", "batch_size": size, "steps": STEPS}  # one compilation
    runs = (forecast(population, learning_rate=rate, **options) for rate in rates)
    return min(first_below(run.step, run.loss_gap) for run in runs)


def adam(size, steps):
    options = {"batch_size": size, "steps": steps, "seeds": range(4)}
    past = sweep(population, "adam", learning_rates=rates, **options).history
    gaps = past.test_error[0].mean(axis=1) - population.noise**2
    return min(first_below(past.step, gap) for gap in gaps)


found = {}
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
for fewest_steps, label in [(momentum, "momentum 0.9, forecast"), (adam, "Adam, real runs")]:
    steps = [STEPS]
    for size in batches:
        steps.append(fewest_steps(size, int(1.2 * steps[-1])))  # a larger batch needs no more
    steps = found[fewest_steps.__name__] = np.array(steps[1:])
    critical = steps[0] / steps.min()  # where the two asymptotes cross
    print(f"{label}: {steps.round()} steps. The critical batch size is {critical:.0f}.")
    (line,) = left.loglog(batches, steps, "o-", label=label)
    right.loglog(batches, steps * batches, "o-")
    for ax in (left, right):
        ax.axvline(critical, color=line.get_color(), linestyle=":")
left.loglog(batches[:4], found["momentum"][0] / batches[:4], "k--", label="steps ∝ 1 / batch size")
left.set(xlabel="batch size", ylabel="steps", title=f"Steps to an excess risk of {TARGET}")
right.set(xlabel="batch size", ylabel="rows drawn", title="Their cost, and the critical sizes")
left.legend(loc="upper right")
save(figure, "critical_batch")
