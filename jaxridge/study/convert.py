"""Other tools' penalties, as lam."""

from typing import Any

import numpy as np

from jaxridge.data.reduce import summarize
from jaxridge.model.options import Model
from jaxridge.numerics.arrays import Array
from jaxridge.study.inputs import as_data, numeric
from jaxridge.support import checks


def convert_lam(value: Any, source: str, y: Any, sample_weight: Any = None) -> Array:
    """The lam that gives the same fit as `value` does in "sklearn", "mass", "glmnet" or "spark".

    The first two penalise the sum of squares, so lam = value / Σs. The others scale y to unit
    variance, so lam = value / sd(y). All but scikit-learn standardise by default.

    >>> convert_lam(2.0, "sklearn", [1.0, 2.0, 4.0, 8.0])
    0.5
    """
    checks.known("source", [source], ["sklearn", "mass", "glmnet", "spark"])
    values, y = checks.numbers("value", value), numeric("y", y)
    summary = summarize(as_data(np.zeros((*y.shape[:1], 1)), y, sample_weight), Model())
    if source in ("sklearn", "mass"):
        lam = values / summary.weight
    else:
        variance = summary.c + (summary.z**2).sum(axis=0)
        if variance.size > 1 or variance == 0:
            raise ValueError(f"{source} divides by sd(y), so y must be one column that varies.")
        lam = values / np.sqrt(variance[0])
    return lam if np.ndim(lam) else float(lam)
