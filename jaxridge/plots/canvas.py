"""What all the figures share."""

import contextlib
import functools
import math
import os
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogFormatter, NullLocator, ScalarFormatter
from matplotlib.typing import ColorType

from jaxridge.numerics.arrays import P

Where: TypeAlias = Axes | Sequence[Axes] | None  # a plot's `ax=`

STYLE = {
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
    """Draw in our style, and leave the user's settings and other axes as they were."""

    @functools.wraps(draw)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with _style():
            figure = draw(*args, **kwargs)
        given = _listed(kwargs.get("ax"))
        for ax in given or figure.axes:
            _plain_ticks(ax.xaxis)
            _plain_ticks(ax.yaxis)
        if "inline" in mpl.get_backend():
            # A notebook shows a cell's value, and then every figure that is still open.
            vars(figure)["_repr_mimebundle_"] = functools.partial(_close, figure)
        return figure

    return wrapped


def _close(figure: Figure, **_: object) -> None:
    plt.close(figure)


@contextlib.contextmanager
def _style() -> Iterator[None]:
    """Unlike `rc_context`, it keeps what a notebook's backend sets when it starts in here."""
    installed = sorted(font_manager.get_font_names())
    fonts = [*mpl.rcParams["font.family"], *(f for f in installed if f.startswith(CJK_FONTS))]
    ours: dict = {**STYLE, "font.family": fonts}
    theirs = {key: mpl.rcParams[key] for key in ours}
    mpl.rcParams.update(ours)
    try:
        yield
    finally:
        mpl.rcParams.update(theirs)


def _plain_ticks(axis: Axis) -> None:
    low, high = sorted(axis.get_view_interval())
    formatter = axis.get_major_formatter()
    if axis.get_scale() in ("log", "symlog") and high > 100 * max(low, 0):
        # Minor ticks and typeset powers would take most of the time of drawing.
        axis.set_minor_locator(NullLocator())
        if isinstance(formatter, LogFormatter):
            axis.set_major_formatter(_power)
    elif isinstance(formatter, ScalarFormatter):
        formatter.format_ticks(list(axis.get_majorticklocs()))
        if formatter.get_offset():  # a "1e7" in the corner prints over titles and other ticks
            digits = 3 + math.ceil(math.log10(max(-low, high) / (high - low)))
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.{digits}g}"))


def _power(value: float, _: float) -> str:
    return f"10{f'{math.log10(value):.0f}'.translate(RAISED)}" if value > 0 else "0"


def panels(
    count: int, width: float = 5.8, height: float = 4.4, *, ax: Where = None
) -> tuple[Figure, list[Axes]]:
    """A row of new axes, or the user's. Given fewer than `count`, a plot leaves out its last."""
    if ax is None:
        figure = plt.figure(figsize=(width * count, height), layout="constrained")
        return figure, list(figure.subplots(1, count, squeeze=False)[0])
    axes = _listed(ax)
    if not 0 < len(axes) <= count or not all(isinstance(each, Axes) for each in axes):
        several = f", or a list of up to {count}" if count > 1 else ""
        raise ValueError(f"ax must be a Matplotlib Axes{several}, not {ax!r}.")
    return axes[0].figure.figure, axes  # the whole figure, from a subfigure too


def _listed(ax: object) -> list[Axes]:
    return [] if ax is None else list(np.ravel(np.asarray(ax, object)))


def inches_wide(axis: Axes) -> float:
    return axis.get_position().width * axis.figure.figure.get_figwidth()


def set_long_title(axis: Axes, title: str) -> None:
    """Wrapped to the panel's width."""
    characters = max(int(12 * inches_wide(axis)), 24)
    axis.set_title(textwrap.fill(literal(title, 160), characters), fontsize="medium")


def log_steps(axis: Axes) -> None:
    """A logarithmic x axis that has room for step 0."""
    axis.set_xscale("symlog", linthresh=1, linscale=0.3)


def literal(name: str, longest: int = 60) -> str:
    """A user's name as a label. Matplotlib would read `$…$` as maths, and hide a leading `_`."""
    name = name if len(name) <= longest else name[: longest - 1] + "…"
    name = name.replace("$", r"\$")
    return f" {name}" if name.startswith("_") else name


def colours(count: int) -> list[ColorType]:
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
