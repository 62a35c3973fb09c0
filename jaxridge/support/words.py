"""Pieces of messages."""

from collections.abc import Sequence


def listing(items: Sequence[str], most: int = 20, between: str = ", ") -> str:
    shown = between.join(items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown
