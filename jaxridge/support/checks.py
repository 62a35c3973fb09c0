"""Checks of single options, and of a request's size, with errors that name the cause."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
import psutil

from jaxridge.support.options import OPTIONS

SMALL = 2**24  # float64 values: too few to be worth asking the system about
CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


class TooLargeError(MemoryError, ValueError):
    """A request was refused before it began, because it needs too much memory or time."""


def traced(value: object) -> bool:
    if isinstance(value, float | int | np.ndarray):
        return False
    return any(
        isinstance(leaf, jax.core.Tracer | jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(value)
    )


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def integer(name: str, value: object, *, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def count(name: str, value: object, allowed: range) -> int:
    if (found := integer(name, value, minimum=allowed.start)) not in allowed:
        raise ValueError(f"{name} must be below {allowed.stop:,}, not {value}.")
    return found


def numbers(name: str, value: object, *, positive: bool = False) -> np.ndarray:
    """One finite, non-negative number or a list of them, as a float64 array."""
    array = np.asarray(value)
    real = array.dtype.kind in "iuf" or array.dtype == jax.dtypes.bfloat16
    if not real or array.ndim > 1 or array.size == 0:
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


def option(name: str, value: object) -> object:
    """A value of one of the options that have no structure."""
    default, values, _ = OPTIONS[name]
    if value is None and default is None:
        return None
    if isinstance(values, tuple):
        return choice(name, value, values)
    if isinstance(values, range):
        return count(name, value, values)
    return flag(name, value) if values is bool else number(name, value)


def fits_in_memory(floats: int, what: str, remedy: str) -> None:
    """Refuse work that holds this many float64 values at once, if the machine cannot."""
    if floats < SMALL:
        return
    limit, source = memory_limit()
    if 8 * floats > limit:
        raise TooLargeError(
            f"{what} would need about {_size(8 * int(floats))} of memory, "
            f"and {source} {_size(limit)}. {remedy}"
        )


def memory_limit() -> tuple[int, str]:
    """The most bytes that this process can take, and what sets that limit."""
    limits = [(psutil.virtual_memory().total, "this machine has")]
    limits += [(limit, "this container allows") for limit in _container_limits()]
    if hasattr(process := psutil.Process(), "rlimit"):  # Linux and FreeBSD
        allowed, _ = process.rlimit(psutil.RLIMIT_AS)
        if allowed != psutil.RLIM_INFINITY:
            limits.append((max(allowed - process.memory_info().vms, 0), "ulimit -v leaves"))
    return min(limits)


def _container_limits() -> Iterator[int]:
    """Of this process's control group and those above it, in cgroups version 2 or 1."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controller, group = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            own = Path(group.lstrip("/"))
            for folder in [own, *own.parents]:
                with contextlib.suppress(OSError, ValueError):  # no such limit, or "max"
                    yield int((CGROUPS / controller / folder / name).read_text())


def _size(n_bytes: int) -> str:
    for power, unit in [(6, "MB"), (9, "GB"), (12, "TB"), (15, "PB"), (18, "EB")]:
        if n_bytes < 10 ** (power + 3):
            return f"{n_bytes / 10**power:.1f} {unit}"
    return f"1e{int(n_bytes.bit_length() * 0.30103)} bytes"


def position(kind: str, value: int | str, names: Sequence[str]) -> int:
    """The place of one of the names, given as itself or by its index."""
    if isinstance(value, int | np.integer) and -len(names) <= value < len(names):
        return int(value) % len(names)
    known(kind, [value], names)
    return names.index(value)
