"""How a computation ended, and the warnings that the NumPy-facing layer makes of it."""

from __future__ import annotations

import enum
import inspect
import traceback
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxridge.support import checks

if TYPE_CHECKING:
    from jaxridge.support.convergence import ConvergenceWarning as ConvergenceWarning
else:

    def __getattr__(name: str) -> object:
        """Its base class takes as long to import as JAX does, so it is loaded on first use."""
        if name != "ConvergenceWarning":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from jaxridge.support.convergence import ConvergenceWarning

        return ConvergenceWarning


class Code(enum.IntEnum):
    running = 0
    converged = 1
    max_steps = 2
    diverged = 3
    stalled = 4  # a line search could not go downhill
    precision_limit = 5  # the gradient is down to rounding noise, short of tol
    inaccurate = 6  # a closed form with few correct digits
    invalid_input = 7  # NaN, infinity, or a negative lam or weight, under jit


def names(code: jax.Array | np.ndarray) -> str | np.ndarray:
    """A string for one code, and an array of strings for many."""
    found = np.array([member.name for member in Code])[np.asarray(code)]
    return found if found.ndim else str(found)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Status:
    """An integer that passes through jit and vmap, and compares with names like "converged"."""

    code: jax.Array | np.ndarray

    def __eq__(self, other: object) -> bool | jax.Array | np.ndarray:  # type: ignore[override]
        if isinstance(other, str):
            same = self.code == int(Code.__members__.get(other, -1))
        else:
            same = self.code == getattr(other, "code", -1)
        return same if checks.traced(same) or np.ndim(same) else bool(same)

    def __ne__(self, other: object) -> bool | jax.Array | np.ndarray:  # type: ignore[override]
        return (self == other) ^ True

    def __str__(self) -> str:
        return f"Status({self.code})" if checks.traced(self.code) else str(names(self.code))

    __repr__ = __str__


class AccuracyWarning(UserWarning):
    """Rounding leaves few correct digits."""


class GridEdgeWarning(UserWarning):
    """The best lam is at an end of the grid, so a better one may lie beyond it."""


class DataWarning(UserWarning):
    """The data can be used, but may not be what was meant, as when a column is an identifier."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    stack = traceback.walk_stack(inspect.currentframe())
    packages = (frame.f_globals.get("__name__", "").split(".")[0] for frame, _ in stack)
    inside = ("jaxridge", "sklearn", "contextlib")
    depth = next((i for i, name in enumerate(packages) if name not in inside), 0)
    warnings.warn(message, category, stacklevel=depth + 1)
