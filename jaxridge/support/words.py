"""Pieces of messages."""

from collections.abc import Sequence


def listing(items: Sequence[str], most: int = 20, between: str = ", ") -> str:
    return between.join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)
