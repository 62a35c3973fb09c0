"""Doubling the batch halves the steps, up to a critical size. Past it, it only costs more rows.

At each batch size, forecasts find the constant rate that first brings the expected loss gap down to
a target. No seeds are drawn.
"""

import matplotlib.pyplot as plt
import numpy as np
from output import save

from jaxridge import forecast, make_problem

LAM, TARGET, STEPS = 1e-3, 1e-2, 1500
problem = make_problem(1000, 20, noise=0.3, random_state=0)
batches = 2 ** np.arange(11)


def fewest_steps(batch_size):
    def at(rate):
        options = {"steps": STEPS, "batch_size": batch_size, "learning_rate": rate}
        return forecast(problem.X, problem.y, LAM, "sgd", **options)

    # Small batches need a small share of the limit, and large ones nearly all of it.
    rates = at(1e-3).stability_limit / (1 + np.geomspace(0.04, 20, 14))
    gaps = [at(rate).loss_gap for rate in rates]
    return min(np.argmax(gap <= TARGET) for gap in gaps if gap.min() <= TARGET)


steps, least = np.array([fewest_steps(size) for size in batches]), fewest_steps(None)
critical = steps[0] / least  # where the two asymptotes cross
print(f"Steps at batch sizes 1, 2, 4, …: {steps}. The critical batch size is {critical:.0f}.")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
left.loglog(batches, steps, "ko-", label="sgd at its best constant rate")
left.loglog(batches, steps[0] / batches, "--", label="steps ∝ 1 / batch size")
left.axhline(least, color="tab:orange", linestyle="--", label="all the rows")
left.set(ylabel="steps", ylim=(least / 2, None), title=f"Steps to an expected gap of {TARGET}")
right.loglog(batches, steps * batches, "ko-")
right.set(ylabel="rows read", title="What those steps cost")
for ax in (left, right):
    ax.axvline(critical, color="grey", linestyle=":", label=f"critical size, {critical:.0f}")
    ax.set_xlabel("batch size")
left.legend()
save(figure, "critical_batch")
