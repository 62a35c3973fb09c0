"""The regularization path of the diabetes data, exact and trained with Adam."""

from output import save
from sklearn.datasets import load_diabetes

from jaxridge import ridge_path

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
path = ridge_path((X - X.mean()) / X.std(ddof=0), y, optimizer="adam")
print(path)
save(path.plot(), "path")
