"""What a sweep returns: every cell's result and curve, the best cell, a table and a heat map."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jaxridge.descent.tune import at_edge
from jaxridge.numerics.arrays import Array
from jaxridge.plots.report import Report, frame
from jaxridge.support import checks
from jaxridge.support.display import Brief
from jaxridge.support.pickling import Portable

if TYPE_CHECKING:
    import pandas as pd

    from jaxridge.plots.canvas import Figure, Where


@dataclass(frozen=True, repr=False)
class Curves(Brief):
    """Each has the sweep's axes, and then one for `step`. A run that ends keeps its last value."""

    step: Array
    loss: Array
    coef_error: Array
    test_error: Array | None
    _axes: dict[str, Array]
    _shown = ("step",)

    def to_frame(self) -> pd.DataFrame:
        """A row for each cell and recorded step.

        >>> import jaxridge
        >>> X, y = [[-1.0], [1.0]], [0.0, 4.0]
        >>> grid = jaxridge.sweep(X, y, "sgd", lams=[0.1, 1.0], learning_rates=[0.1, 0.2])
        >>> frame = grid.history.to_frame()
        """
        values = {"loss": self.loss, "coef_error": self.coef_error, "test_error": self.test_error}
        return _long(self._axes | {"step": self.step}, values)


@dataclass(frozen=True, repr=False)
class Sweep(Report, Portable):
    """The first axes of each result are lams, learning rates, each key of `over`, and any seeds."""

    optimizer: str
    lams: Array
    learning_rates: Array
    over: dict[str, Array]
    seeds: Array | None
    coefs: Array
    intercepts: Array
    coef_error: Array
    loss_gap: Array
    test_error: Array | None
    status: Array
    steps: Array
    precondition: str
    schedule: object  # the option, which makes each rate a peak
    history: Curves
    _tol: float
    _limits: Callable[[], Array | None]

    @cached_property
    def stability_limit(self) -> Array | None:
        """The rate above which runs diverge, by lam and each key of `over`, where theory has one.
        With minibatches it is the limit in the mean square, as in `forecast`."""
        return self._limits()

    def _kept(self) -> dict[str, object]:
        """Without the rows and the optimizer, which only the limits need."""
        return vars(self) | {"stability_limit": self.stability_limit, "_limits": None}

    @property
    def best(self) -> dict[str, float]:
        """The settings with the least test error, or else the least `coef_error`, by the median
        over seeds. Errors within `tol` count as equal, and the fewest steps decide among them."""
        return {
            name: values.tolist()[i] for (name, values), i in zip(self._axes.items(), self._best)
        }

    def to_frame(self) -> pd.DataFrame:
        """A row for each cell.

        >>> import jaxridge
        >>> X, y = [[-1.0], [1.0]], [0.0, 4.0]
        >>> grid = jaxridge.sweep(X, y, "sgd", lams=[0.1, 1.0], learning_rates=[0.1, 0.2])
        >>> len(grid.to_frame())
        4
        """
        names = ["status", "steps", "coef_error", "loss_gap", "test_error"]
        return _long(self.history._axes, {name: getattr(self, name) for name in names})

    def plot(self, x: str | None = None, y: str | None = None, *, ax: Where = None) -> Figure:
        """A heat map of the error, drawn on `ax` if given. `x` and `y` are each "lam",
        "learning_rate" or a key of `over`. The other settings are those of the best cell.

        >>> import jaxridge
        >>> X, y = [[-1.0], [1.0]], [0.0, 4.0]
        >>> grid = jaxridge.sweep(X, y, "sgd", lams=[0.1, 1.0], learning_rates=[0.1, 0.2])
        >>> figure = grid.plot("lam", "learning_rate")
        """
        from jaxridge.plots import heat

        x, y = self._pair(x, y)
        limit = self.stability_limit
        names = list(self._axes)
        if limit is not None:
            limit = np.broadcast_to(limit[:, None], self._score.shape)
            limit = self._plane(limit, x, y) if "learning_rate" in (x, y) else None
        across, up = (heat.Side(n, self._axes[n], self._best[names.index(n)]) for n in (x, y))
        title = ", ".join([self.optimizer, *self._held(x, y)])
        error = self._plane(self._score, x, y)
        return heat.draw(across, up, error, limit, measure=self._measure, title=title, ax=ax)

    @property
    def _axes(self) -> dict[str, Array]:
        return {"lam": self.lams, "learning_rate": self.learning_rates, **self.over}

    @property
    def _measure(self) -> str:
        return "coef_error" if self.test_error is None else "test_error"

    @property
    def _score(self) -> Array:
        return self._median(
            np.where(self.status == "diverged", np.inf, getattr(self, self._measure))
        )

    @property
    def _best(self) -> tuple[int, ...]:
        score = np.maximum(self._score, self._tol if self.test_error is None else 0)
        first = np.lexsort((self._median(self.steps).ravel(), score.ravel()))[0]
        return tuple(map(int, np.unravel_index(first, score.shape)))

    def _median(self, values: Array) -> Array:
        return values if self.seeds is None else np.median(values, axis=-1)

    def _edge(self) -> str | None:
        """A warning, if a better setting may lie beyond the grid."""
        if np.isinf(self._score).all():
            return None
        ends = []
        for name, value in self.best.items():
            values = [np.inf if each is None else each for each in self._axes[name].tolist()]
            # Without a test set the largest lam is merely the easiest problem.
            chosen = name != "lam" or self.test_error is not None
            if chosen and at_edge(value, values, floor=int(name == "batch_size")):
                ends.append(f"{name}={value:g}")
        text = f"The best cell lies on the grid's edge, at {' and '.join(ends)}. Widen the grid."
        return text if ends else None

    def _pair(self, x: str | None, y: str | None) -> tuple[str, str]:
        """By default, the first two axes that vary."""
        checks.known("axis", filter(None, (x, y)), self._axes)
        if x is not None and x == y:
            raise ValueError(f"x and y must be different axes, but both are {x!r}.")
        names = [name for name in ["learning_rate", "lam", *self.over] if name not in (x, y)]
        rest = iter(sorted(names, key=lambda name: len(self._axes[name]) == 1))
        x = x or next(rest)
        y = y or next(rest)
        return x, y

    def _plane(self, values: Array, x: str, y: str) -> Array:
        """(y, x), through the best cell."""
        names = list(self._axes)
        plane = values[tuple(slice(None) if n in (x, y) else i for n, i in zip(names, self._best))]
        return plane if names.index(y) < names.index(x) else plane.T

    def _held(self, x: str, y: str) -> list[str]:
        """The settings that a table or a map over x and y does not vary."""
        held = [f"precondition={self.precondition}"]
        if self.schedule:
            held.append(f"schedule={self.schedule if isinstance(self.schedule, str) else 'own'}")
        return held + [f"{k}={_label(v)}" for k, v in self.best.items() if k not in (x, y)]

    def _brief(self) -> pd.DataFrame:
        x, y = self._pair("learning_rate", None)
        form = ".1e" if self.test_error is None else ".5g"
        columns = {
            _label(rate): ["diverged" if error == np.inf else f"{error:{form}}" for error in column]
            for rate, column in zip(self.learning_rates, self._plane(self._score, x, y).T)
        }
        return frame({f"{y} \\ rate": self._axes[y], **columns})

    def _notes(self) -> list[str]:
        counts = zip(*np.unique(self.status, return_counts=True))
        held = self._held(*self._pair("learning_rate", None))
        median = "" if self.seeds is None else ", the median over the seeds"
        best = ", ".join(f"{name}={_label(value)}" for name, value in self.best.items())
        return [
            f"{self._measure} of {self.optimizer} with {', '.join(held)}{median}.",
            "All the runs: " + ", ".join(f"{count} {status}" for status, count in counts) + ".",
            "No cell is best." if np.isinf(self._score).all() else f"Best: {best}.",
        ]


def _label(value: float | None) -> str:
    return "None" if value is None else f"{value:.4g}"


def _long(axes: dict[str, Array], values: dict[str, Array | None]) -> pd.DataFrame:
    columns = dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij"))) | values
    return frame({name: each.ravel() for name, each in columns.items() if each is not None})
