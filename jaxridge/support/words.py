"""Pieces of messages."""

import math
from collections.abc import Sequence


def listing(items: Sequence[str], most: int = 20, between: str = ", ") -> str:
    shown = between.join(items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def bad_value(value: float) -> str:
    """One that is not finite, or is too large."""
    if math.isnan(value):
        return "NaN"
    return "infinity" if math.isinf(value) else f"{value:g}, whose square overflows float64,"
