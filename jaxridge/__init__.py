"""Ridge and polynomial regression in JAX: the closed form, training, and proof that they agree."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxridge import descent, exact
    from jaxridge.estimators.convert import convert_lam
    from jaxridge.estimators.ridge import Ridge, load
    from jaxridge.estimators.ridge_cv import RidgeCV
    from jaxridge.inputs.data import summarize
    from jaxridge.inputs.frames import Frames
    from jaxridge.problem.objective import Params, loss
    from jaxridge.problem.population.gaussian import Population
    from jaxridge.study.compare import compare
    from jaxridge.study.forecast import forecast
    from jaxridge.study.path import ridge_path
    from jaxridge.study.sweep import sweep
    from jaxridge.study.synthetic import make_problem
    from jaxridge.support.checks import TooLargeError
    from jaxridge.support.status import (
        AccuracyWarning,
        ConvergenceWarning,
        DataWarning,
        GridEdgeWarning,
    )

__version__ = "0.4.0"
__all__ = [
    "AccuracyWarning",
    "ConvergenceWarning",
    "DataWarning",
    "Frames",
    "GridEdgeWarning",
    "Params",
    "Population",
    "Ridge",
    "RidgeCV",
    "TooLargeError",
    "compare",
    "convert_lam",
    "descent",
    "exact",
    "forecast",
    "load",
    "loss",
    "make_problem",
    "ridge_path",
    "summarize",
    "sweep",
]

# Names load on first use, so that `jaxridge --help` does not wait for JAX.
_HOMES = {
    "support.checks": ["TooLargeError"],
    "problem.objective": ["Params", "loss"],
    "problem.population.gaussian": ["Population"],
    "support.status": ["AccuracyWarning", "ConvergenceWarning", "DataWarning", "GridEdgeWarning"],
    "estimators.ridge": ["Ridge", "load"],
    "estimators.ridge_cv": ["RidgeCV"],
    "study.compare": ["compare"],
    "estimators.convert": ["convert_lam"],
    "inputs.frames": ["Frames"],
    "study.forecast": ["forecast"],
    "inputs.data": ["summarize"],
    "study.path": ["ridge_path"],
    "study.sweep": ["sweep"],
    "study.synthetic": ["make_problem"],
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'jaxridge' has no attribute {name!r}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"jaxridge.{home}"), name)
    return importlib.import_module(f"jaxridge.{name}")


def __dir__() -> list[str]:
    return __all__
