"""Stopping early is nearly ridge: k steps of size η on the plain MSE land near lam = 1/(2ηk)."""

from output import save
from sklearn.datasets import load_diabetes

from jaxridge import compare

RATE = 0.005
X, y = load_diabetes(return_X_y=True, as_frame=True)
options = {"learning_rate": RATE, "steps": 50_000, "tol": 0, "precondition": "none"}
along = compare(X / X.std(), y, 0, optimizers="sgd", **options).runs["sgd"].along_path()
print(along)
figure = along.plot()
figure.axes[1].plot(along.step[1:], 1 / (2 * RATE * along.step[1:]), "r:", label="1/(2ηk)")
figure.axes[1].legend()
save(figure, "early_stopping")
