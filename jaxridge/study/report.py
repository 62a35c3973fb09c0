"""What the results of all the studies share."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


class Report(abc.ABC):
    @abc.abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """The whole result as a pandas table."""

    @abc.abstractmethod
    def plot(self) -> Any:
        """A Matplotlib figure."""

    @abc.abstractmethod
    def _notes(self) -> list[str]:
        """The lines that go under the table."""

    def _brief(self) -> pd.DataFrame:
        """The part of the table that is worth a screen."""
        return self.to_frame()

    def __repr__(self) -> str:
        table = self._brief().to_string(index=False, float_format="{:.4g}".format)
        return "\n".join([table, "", *self._notes()])


def frame(columns: dict) -> pd.DataFrame:
    import pandas as pd  # slow to import, and most fits need no table

    return pd.DataFrame(columns)


def lam_text(lam: object) -> str:
    values = lam.tolist() if hasattr(lam, "tolist") else lam
    if not isinstance(values, list):
        return f"{values:.6g}"
    return ", ".join(f"{value:.6g}" for value in values[:6]) + ", …" * (len(values) > 6)
