"""lam is the Lagrange multiplier of ‖w‖ ≤ r. Training is told only r, and finds lam."""

import matplotlib.pyplot as plt
import numpy as np
from output import save

from jaxridge import Ridge, compare

LAM = 1.0
rng = np.random.default_rng(0)
X = rng.normal(size=(200, 2)) @ [[1.5, -0.5], [0, 0.7]]
y = X @ [1.5, 2.5] + rng.normal(size=200)

tangent, unconstrained = (Ridge(lam).fit(X, y).coef_ for lam in (LAM, 0))
radius = np.linalg.norm(tangent)
gentle = {"learning_rate": 0.03, "precondition": "none"}  # slow enough to see the way
runs = compare(X, y, radius=radius, optimizers=["sgd", "adam"], **gentle).runs


def mse(w):
    return np.var(w @ X.T - y, axis=-1)


figure, (plane, ascent) = plt.subplots(1, 2, figsize=(11, 4.8), layout="constrained")
w = np.stack(np.meshgrid(np.linspace(-1.2, 2.8, 200), np.linspace(-1.1, 2.9, 200)), axis=-1)
levels = mse(unconstrained) + (mse(tangent) - mse(unconstrained)) * (np.arange(1, 12) / 4) ** 2
plane.contour(*w.transpose(2, 0, 1), mse(w), levels, colors="0.75", linewidths=0.8)
plane.contour(*w.transpose(2, 0, 1), mse(w), [mse(tangent)], colors="0.2", linewidths=1.2)
plane.add_patch(plt.Circle((0, 0), radius, color="tab:green", alpha=0.18, label="‖w‖ ≤ r"))
for name, run in runs.items():
    plane.plot(*run.history.coef.T, ".-", markersize=3, linewidth=0.9, label=name)
    ascent.step(run.history.step, run.history.lam, where="post", label=name)
    print(f"{name}: multiplier {run.lam:.8f} against lam {LAM}, {run.status}")
plane.plot(*tangent, "k*", markersize=12, label=f"ridge at lam = {LAM:g}")
plane.plot(*unconstrained, "kx", label="least squares")
plane.set(aspect="equal", xlabel="w₁", ylabel="w₂", title="An MSE contour touches the disc")
plane.legend(loc="upper left")
ascent.axhline(LAM, color="k", linestyle=":", label="lam")
ascent.set(xlabel="step", ylabel="multiplier", title="The multiplier finds lam")
ascent.set_xlim(left=0)
ascent.legend()
save(figure, "multiplier")
