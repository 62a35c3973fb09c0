"""From a study's results to the plain arrays that the figures take."""

from collections.abc import Sequence

import numpy as np

from jaxridge.support import checks


def position(kind: str, value: int | str, names: Sequence[str]) -> int:
    """The place of one of the names, given as itself or by its index."""
    if isinstance(value, int | np.integer) and -len(names) <= value < len(names):
        return int(value) % len(names)
    checks.known(kind, [value], names)
    return names.index(value)
