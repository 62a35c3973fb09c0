"""Checks of single options, and of a request's size, with errors that name the cause."""

import difflib
from collections.abc import Iterable

import jax
import numpy as np
import psutil


class TooLargeError(MemoryError, ValueError):
    """A request was refused before it began, because it cannot fit in memory."""


def traced(value: object) -> bool:
    if isinstance(value, float | int | np.ndarray):
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def integer(name: str, value: object, *, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def numbers(name: str, value: object, *, positive: bool = False) -> np.ndarray:
    """One finite, non-negative number or a list of them, as a float64 array."""
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or array.ndim > 1 or array.size == 0:
        raise ValueError(f"{name} must be a number or a non-empty list of numbers, not {value!r}.")
    bad = ~np.isfinite(array) | (array <= 0 if positive else array < 0)
    if bad.any():
        wanted = "positive" if positive else "non-negative"
        raise ValueError(f"{name} must be finite and {wanted}, not {array[bad][0]}.")
    return array.astype(float)


def number(name: str, value: object, *, positive: bool = False) -> float:
    array = numbers(name, value, positive=positive)
    if array.ndim:
        raise ValueError(f"{name} must be a single number, not {value!r}.")
    return float(array)


def known(
    kind: str, given: Iterable[object], choices: Iterable[str], error: type[Exception] = ValueError
) -> None:
    choices = list(choices)
    for name in given:
        if name not in choices:
            near = difflib.get_close_matches(str(name), choices)
            hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
            raise error(f"Unknown {kind} {name!r}.{hint} The choices are: {', '.join(choices)}.")


def choice(name: str, value: object, choices: Iterable[str]) -> str:
    known(f"value of {name}", [value], choices)
    return str(value)


def fits_in_memory(floats: int, what: str, remedy: str) -> None:
    """Refuse work that holds this many float64 values at once, if the machine cannot."""
    if floats < 2**24:
        return
    total = psutil.virtual_memory().total
    if 8 * floats > total:
        raise TooLargeError(
            f"{what} would need about {_size(8 * floats)} of memory, "
            f"and this machine has {_size(total)}. {remedy}"
        )


def _size(n_bytes: int) -> str:
    for power, unit in [(9, "GB"), (12, "TB"), (15, "PB"), (18, "EB")]:
        if n_bytes < 10 ** (power + 3):
            return f"{n_bytes / 10**power:.1f} {unit}"
    return f"1e{int(n_bytes.bit_length() * 0.30103)} bytes"
