"""How a study is called on a `Population`: with no y, and with defaults of its own."""

import functools
import inspect
from collections.abc import Callable

import numpy as np

from jaxridge.numerics.arrays import P, T
from jaxridge.problem.population.gaussian import Population

DEFAULTS = {"precondition": "none", "sampling": "iid", "fit_intercept": False}
REFUSED_OPTIONS = {
    "y": "A Population stands for both X and y, so give no y.",
    "sample_weight": "A Population has no rows to weigh, so it takes no sample_weight.",
    "test": "A Population takes no test rows: its test_error is the exact risk.",
}


def takes_population(study: Callable[P, T]) -> Callable[P, T]:
    """For a function of (X, y, …) with `lam` or `lams`, which is then 0 by default."""
    signature = inspect.signature(study)
    penalty = "lam" if "lam" in signature.parameters else "lams"

    @functools.wraps(study)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        if not isinstance(args[0] if args else kwargs.get("X"), Population):
            return study(*args, **kwargs)
        if penalty == "lam" and len(args) > 1 and isinstance(args[1], str):
            raise ValueError(f"After a Population comes lam. Give {args[1]!r} by keyword.")
        skips_y = len(args) > 1 and args[1] is not None and np.size(args[1]) == 1  # type: ignore[arg-type]
        given = (args[0], None, *args[1:]) if skips_y else args
        call = signature.bind(*given, **DEFAULTS | kwargs)
        call.arguments.setdefault(penalty, 0.0)
        for name, reason in REFUSED_OPTIONS.items():
            if (call.arguments | call.kwargs).get(name) is not None:
                raise ValueError(reason)
        if call.kwargs["sampling"] == "shuffle":
            raise ValueError('A Population has no rows to shuffle: each batch is new, or "iid".')
        return study(*call.args, **call.kwargs)

    return wrapped
