"""Short views of results that hold long arrays."""

import html

import numpy as np


class Brief:
    """Shows the attributes named in `_shown`: on one line, or in a notebook as a table."""

    _shown: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in self._cells())})"

    def _repr_html_(self) -> str:
        rows = (f"<tr><th>{k}</th><td>{html.escape(v)}</td></tr>" for k, v in self._cells())
        return f"<table>{''.join(rows)}</table>"

    def _cells(self) -> list[tuple[str, str]]:
        values = {name: getattr(self, name) for name in self._shown}
        return [(name, _text(value)) for name, value in values.items() if value is not None]


def _text(value: object) -> str:
    with np.printoptions(precision=4, threshold=6, edgeitems=2, linewidth=10_000):
        text = (
            f"{value:.4g}" if isinstance(value, float) else getattr(value, "__name__", str(value))
        )
    return " ".join(text.split())
