"""One lam for each group of features, found by the gradient of the leave-one-out error."""

import matplotlib.pyplot as plt
import numpy as np
from output import save

from jaxridge import RidgeCV

SIGNAL, SIZE, ROWS = {"strong": 1.0, "weak": 0.2, "noise": 0.0}, 20, 120
rng = np.random.default_rng(0)
truth = rng.normal(size=3 * SIZE) * np.repeat(list(SIGNAL.values()), SIZE)
X = rng.normal(size=(ROWS, 3 * SIZE))
y = X @ truth + rng.normal(size=ROWS)
groups = {name: range(k * SIZE, (k + 1) * SIZE) for k, name in enumerate(SIGNAL)}

single, grouped = RidgeCV().fit(X, y), RidgeCV(penalty_groups=groups).fit(X, y)
print(grouped.group_lams_)

figure, axes = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained", sharey=True)
for axis, model, title in zip(axes, [single, grouped], ["One lam", "A lam for each group"]):
    table, miss = model.coef_table(kind="posterior"), np.linalg.norm(model.coef_ - truth)
    print(f"{title}: ‖w − truth‖ {miss:.3f}")
    margin = table.to_frame().eval("upper - coef").to_numpy()[1:]
    for name, own in groups.items():
        lam = (model.group_lams_ or {}).get(name, model.lam_)
        axis.errorbar(
            own, (model.coef_ - truth)[own], margin[own], fmt=".", label=f"{name}: {lam:.2g}"
        )
    axis.axhline(0, color="black", linewidth=1)
    axis.set(title=title, xlabel="feature")
    axis.legend(title="lam", ncols=3, loc="upper center")
axes[0].set(ylabel="coefficient − truth, with 95% posterior intervals", ylim=(-0.7, 0.9))
save(figure, "group_penalties")
