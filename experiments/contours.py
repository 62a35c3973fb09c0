"""Ridge in one picture: optimizers end where the ball ‖w‖ ≤ r touches a contour of the MSE."""

import numpy as np
from output import save

from jaxridge import compare

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 2)) @ [[1.5, -0.5], [0, 0.7]]
y = X @ [1.5, 2.5] + rng.normal(size=200)

# Without preconditioning, and slowly enough to see the way.
gentle = {"precondition": "none", "learning_rate": 0.06, "coef_init": [-2.2, -0.9]}
optimizers = {"sgd": "sgd", "momentum": "momentum:momentum=0.7", "adam": "adam"}
result = compare(X, y, 0.6, optimizers=optimizers, **gentle)
print(result)
save(result.plot_contours(), "contours")
