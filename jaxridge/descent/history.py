"""What is kept of a run: every step of a short one, and a bounded sample of a long one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxridge.numerics.arrays import Array, Scalar, T
from jaxridge.support import checks

if TYPE_CHECKING:
    import pandas as pd

MAX_RECORDS = 1000
MIN_RECORDS = 8
CURVE = 64  # records kept of each cell of a sweep
MAX_VALUES = 2**23  # coefficients over all records: 64 MB
PER_DOUBLING = 32  # stopping tests with minibatches, so a run ends at most 3% later than it could

Probe: TypeAlias = Callable[[Array, optax.OptState], Scalar]


class Record(NamedTuple):
    """One moment of a run, as the loop has it, or many along a first axis."""

    step: Array
    loss: Array
    grad_norm: Array
    theta: Array
    lam: Array
    probed: dict[str, Array]


class History(NamedTuple):
    """The records in the user's units. The first axis of each field is the record."""

    step: Array
    loss: Array
    grad_norm: Array  # in the preconditioned variables
    coef: Array
    intercept: Array
    lam: Array  # with a radius, the multiplier so far
    coef_error: Array | None = None  # against the closed form, where a study has it
    loss_gap: Array | None = None  # likewise
    test_error: Array | None = None  # the MSE on a study's test rows
    recorded: dict[str, Array] | None = None  # by `record=`

    def __getattr__(self, name: str) -> Array:
        if name not in (self.recorded or {}):
            raise AttributeError(f"The history has no column {name!r}.")
        return self._columns()[name]

    def to_frame(self) -> pd.DataFrame:
        """A row for each record. A field with several values has a column for each: coef[0], …"""
        import pandas as pd  # slow to import, and most runs need no table

        columns = {}
        arrays = {name: np.asarray(values) for name, values in self._columns().items()}
        for name, values in sorted(arrays.items(), key=lambda pair: pair[1].ndim):
            for index in np.ndindex(values.shape[1:]):
                columns[f"{name}{list(index) or ''}"] = values[:, *index]
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        return f"History({np.shape(self.step)[-1]:,} records of {', '.join(self._columns())})"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(index=False, max_rows=10, max_cols=12, border=0)

    def _columns(self) -> dict[str, Array]:
        own = self._asdict()
        recorded = own.pop("recorded") or {}
        return {name: values for name, values in own.items() if values is not None} | recorded


@jax.tree_util.register_static
@dataclass(frozen=True)
class Probes:
    """The option `record`: named functions of an optimizer's parameters and state."""

    named: tuple[tuple[str, Probe], ...] = ()

    @staticmethod
    def of(given: Mapping[str, Probe]) -> Probes:
        for name, probe in given.items():
            if not (isinstance(name, str) and callable(probe)):
                raise ValueError(
                    f"record maps a name to a function of (params, opt_state), not {name!r} to "
                    f"{probe!r}."
                )
            if hasattr(History, name):
                raise ValueError(f"A history has {name!r} already. Record it under another name.")
        return Probes(tuple(given.items()))

    def read(self, params: Array, opt_state: optax.OptState) -> dict[str, Array]:
        found = {name: jnp.asarray(f(params, opt_state), params.dtype) for name, f in self.named}
        for name, value in found.items():
            if value.size != 1:
                raise ValueError(f"record[{name!r}] must give one number, not {value.shape}.")
        return {name: value.reshape(()) for name, value in found.items()}


Records = TypeVar("Records", Record, History)


def capacity(values: int) -> int:
    """How many records to keep, if each has this many values."""
    count = int(np.clip(MAX_VALUES // values, MIN_RECORDS, MAX_RECORDS))
    checks.fits_in_memory(3 * count * values, "The history of this run", "Fit fewer targets.")
    return count


def thinning(steps: int, per_doubling: int) -> np.ndarray:
    """Every step at first, then every second, every fourth, …, and the last two.

    Even steps alone would show a run that jumps to and fro as standing still.
    """
    strides = 2 ** np.arange(int(steps // per_doubling).bit_length())[:, None]
    later = (strides * np.arange(per_doubling, 2 * per_doubling)).ravel()
    return np.unique(np.clip(np.r_[np.arange(per_doubling), later, steps - 1, steps], 0, steps))


def recorded_steps(steps: int, count: int, per_doubling: int = 512) -> np.ndarray:
    """At most `count` steps after step 0, thinning out with time."""
    per_doubling = min(per_doubling, 2 ** count.bit_length())
    while len(found := thinning(steps, per_doubling)) > count + 1:
        if per_doubling == 1:
            return np.r_[0, found[-count:]]
        per_doubling //= 2
    return found


def evenly(steps: int, count: int) -> np.ndarray:
    return np.unique(np.linspace(0, steps, count + 1).round()).astype(np.int32)


def take(records: T, index: Array | tuple | slice | int) -> T:
    return jax.tree.map(lambda field: field[index], records)


def joined(parts: Iterable[T]) -> T:
    """Trees of arrays, end to end along their first axis."""
    return jax.tree.map(lambda *each: np.concatenate(each), *parts)


def at(records: Records, steps: Array) -> Records:
    """The latest record at each of these steps."""
    return take(records, np.searchsorted(records.step, steps, "right") - 1)


def without_repeats(records: Records) -> Records:
    """A run that has stopped is recorded again at each later stop."""
    return take(records, np.diff(records.step, prepend=-1) > 0)
