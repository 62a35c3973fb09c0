"""Other tools' penalties, as lam."""

import numpy as np
from numpy.typing import ArrayLike

from jaxridge.inputs.containers import numeric
from jaxridge.inputs.data import summarize
from jaxridge.support import checks, labels


def convert_lam(
    value: ArrayLike, source: str, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> float | np.ndarray:
    """The lam that gives the same fit as another tool's penalty.

    scikit-learn and MASS penalise the sum of squares, so lam = value / Σs. glmnet and Spark scale
    y to unit variance, so lam = value / sd(y). All but scikit-learn standardise by default.

    Args:
        value: That tool's penalty, or a list of them.
        source: "sklearn", "mass", "glmnet" or "spark".
        y: The target that was fitted.
        sample_weight: The weights that it was fitted with.

    >>> convert_lam(2.0, "sklearn", [1.0, 2.0, 4.0, 8.0])
    0.5
    """
    checks.known("source", [source], ["sklearn", "mass", "glmnet", "spark"])
    values = checks.numbers("value", value)
    labels.check_rows(y=y, sample_weight=sample_weight)
    y = numeric("y", y)
    summary = summarize(np.zeros((*y.shape[:1], 1)), y, sample_weight)
    if source in ("sklearn", "mass"):
        lam = values / summary.weight
    else:
        variance = summary.c + (summary.z**2).sum(axis=0)
        if variance.size > 1 or variance == 0:
            raise ValueError(f"{source} divides by sd(y), so y must be one column that varies.")
        lam = values / np.sqrt(variance[0])
    return lam if np.ndim(lam) else float(lam)
