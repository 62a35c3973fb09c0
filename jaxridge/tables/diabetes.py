"""scikit-learn's bundled diabetes data, for the demo."""

from typing import Any


def diabetes() -> tuple[Any, Any]:
    from sklearn.datasets import load_diabetes

    return load_diabetes(return_X_y=True, as_frame=True, scaled=False)
