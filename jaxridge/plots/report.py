"""What the results of all the studies share: a table for the terminal, and one for notebooks."""

from __future__ import annotations

import abc
import html
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

    from jaxridge.plots.canvas import Figure

FLOATS = "{:.4g}".format
SHOWN = 12  # steps in a printed table


class Report(abc.ABC):
    @abc.abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """The whole result as a pandas table."""

    @abc.abstractmethod
    def plot(self) -> Figure:
        """A Matplotlib figure."""

    @abc.abstractmethod
    def _notes(self) -> list[str]:
        """The lines that go under the table."""

    def _heading(self) -> str | None:
        """The line that goes above the table."""
        return None

    def _brief(self) -> pd.DataFrame:
        """The part of the table that is worth a screen."""
        return self.to_frame()

    def __repr__(self) -> str:
        table = self._brief().to_string(index=False, float_format=FLOATS)
        return "\n".join([*filter(None, [self._heading()]), table, "", *self._notes()])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        heading = f"<p>{html.escape(text)}</p>" if (text := self._heading()) else ""
        return heading + self._brief().to_html(index=False, float_format=FLOATS, border=0) + notes


def frame(columns: Mapping[str, object]) -> pd.DataFrame:
    import pandas as pd  # slow to import, and most fits need no table

    return pd.DataFrame(columns)


def log_spaced(table: pd.DataFrame) -> pd.DataFrame:
    """A screenful of a run's rows, which thin out with time."""
    return table.iloc[np.unique(np.geomspace(1, len(table), SHOWN).round().astype(int)) - 1]


def lam_text(lam: object) -> str:
    values = np.ravel(np.asarray(lam)).tolist()
    text = ", ".join(f"{value:.6g}" for value in values[:6])
    return f"{text}, …" if len(values) > 6 else text
