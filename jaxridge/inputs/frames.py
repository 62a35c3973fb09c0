"""A table that comes in pieces, and can be read again: how files, and the commands, get in."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from narwhals.typing import IntoDataFrame

from jaxridge.inputs.containers import as_frame
from jaxridge.problem.data.rows import Data, Layout
from jaxridge.support import checks


class Frames:
    """A table that need not fit in memory. Give it as X to a fit or a study, with None for y.

    Args:
        read: Called for each pass over the table. It returns the table's pieces, as pandas,
            polars or pyarrow frames, and must give the same rows every time.
        target: The column to predict, or a list of them. Every other column is an input.
        weights: The column of sample weights, if there is one.

    >>> import pandas as pd
    >>> from jaxridge import Ridge
    >>> pieces = [pd.DataFrame({"x": [0.0, 1.0], "y": [1, 3]}), pd.DataFrame({"x": [2.0], "y": 5})]
    >>> Ridge(0).fit(Frames(lambda: pieces, "y")).coef_.round(9).tolist()
    [2.0]
    """

    def __init__(
        self,
        read: Callable[[], Iterable[IntoDataFrame]],
        target: str | Sequence[str],
        weights: str | None = None,
    ) -> None:
        if not callable(read):
            raise TypeError("Frames needs a function that returns the pieces: lambda: pieces.")
        self.read = read
        self.target = target
        self.weights = weights
        self._learnt: tuple[Hashable, Data] | None = None

    def pieces(self) -> Iterator[tuple[object, object, object]]:
        """X, y and the weights of each piece that has rows."""
        targets = [self.target] if isinstance(self.target, str) else list(self.target)
        taken = targets if self.weights is None else [*targets, self.weights]
        for piece in self.read():
            if (frame := as_frame(piece)) is None:
                raise TypeError(
                    f"The function of Frames must give data frames, and gave {type(piece)}. For a "
                    "single frame, return a list that holds it."
                )
            checks.known("column", taken, frame.columns)
            if len(frame):
                y = frame[self.target if isinstance(self.target, str) else targets].to_native()
                weight = None if self.weights is None else frame[self.weights].to_native()
                yield frame.drop(taken).to_native(), y, weight

    def remembered(self, key: Hashable, learn: Callable[[], Data]) -> Data:
        """Learning the encoding takes a pass, so a second fit with the same options skips it."""
        key = key, repr(self.target), self.weights, self.read
        if self._learnt is None or self._learnt[0] != key:
            self._learnt = key, learn()
        return self._learnt[1]

    @property
    def n_rows(self) -> int:
        """The rows of positive weight, once the table has been fitted."""
        return self._data.n_rows

    @property
    def layout(self) -> Layout:
        return self._data.layout

    @property
    def _data(self) -> Data:
        if self._learnt is None:
            raise AttributeError("These frames have not been read yet.")
        return self._learnt[1]
