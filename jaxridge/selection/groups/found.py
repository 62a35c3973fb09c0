"""What either search for the groups' lams returns."""

from typing import NamedTuple

import numpy as np

from jaxridge.support.status import ConvergenceWarning, warn

FAR = 1e10  # a lam this far beyond a group's variances is as good as 0, or as infinity


class Found(NamedTuple):
    lams: np.ndarray  # finite and positive, for the fit
    limits: np.ndarray  # the same, but 0 or infinity for those that ran there
    converged: bool
    steps: int
    confounded: list[int]  # the groups that the data cannot tell from the noise


def warn_if_unsettled(found: Found) -> None:
    if not found.converged:
        warn(
            "The search for the groups' lams did not converge, and the fit is at the best that "
            "it found. It helps to standardize, or to use fewer groups.",
            ConvergenceWarning,
        )
