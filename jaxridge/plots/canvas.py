"""What all the figures share."""

import functools
import math
import os
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullLocator

from jaxridge.numerics.arrays import P

STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": "small",
}
RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
# Used for any character that the default font lacks.
CJK_FONTS = ("Noto Sans CJK", "Source Han Sans", "WenQuanYi", "PingFang", "Microsoft YaHei")


def styled(draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Draw in our style, and leave the user's settings as they were."""

    @functools.wraps(draw)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> Figure:
        installed = sorted(font_manager.get_font_names())
        fonts = [*mpl.rcParams["font.family"], *(f for f in installed if f.startswith(CJK_FONTS))]
        with mpl.rc_context({**STYLE, "font.family": fonts}):
            figure = draw(*args, **kwargs)
        for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
            low, high = sorted(axis.get_view_interval())
            if axis.get_scale() in ("log", "symlog") and high > 100 * max(low, 0):
                # Minor ticks and typeset powers would take most of the time of drawing.
                axis.set_minor_locator(NullLocator())
                if isinstance(axis.get_major_formatter(), LogFormatter):
                    axis.set_major_formatter(_power)
        return figure

    return wrapped


def _power(value: float, _: float) -> str:
    return f"10{f'{math.log10(value):.0f}'.translate(RAISED)}" if value > 0 else "0"


def panels(count: int, width: float = 5.8, height: float = 4.4) -> tuple[Figure, list[Any]]:
    size = (width * count, height)
    figure, axes = plt.subplots(1, count, figsize=size, layout="constrained", squeeze=False)
    return figure, list(axes[0])


def literal(name: str, longest: int = 60) -> str:
    """A user's name as a label. Matplotlib would read `$…$` as maths, and hide a leading `_`."""
    name = name if len(name) <= longest else name[: longest - 1] + "…"
    return " " * name.startswith("_") + name.replace("$", r"\$")


def colours(count: int) -> list[Any]:
    palette = mpl.colormaps["tab10" if count <= 10 else "tab20"]
    return [palette(i % palette.N) for i in range(count)]


def save(figure: Figure, file: str | os.PathLike) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(file, dpi=120)
    plt.close(figure)
    if any("missing from" in str(warning.message) for warning in caught):  # one for each glyph
        message = "No installed font has all the characters in the labels. Install Noto Sans CJK."
        warnings.warn(message, stacklevel=2)
