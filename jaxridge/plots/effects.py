"""Standardised coefficients and their intervals."""

import numpy as np
from matplotlib.figure import Figure

from jaxridge.plots.canvas import Where, literal, panels, styled

SHOWN = 20  # more names than this overprint


@styled
def draw(
    names: np.ndarray, effects: np.ndarray, margins: np.ndarray, level: float, *, ax: Where = None
) -> Figure:
    figure, (axis,) = panels(1, ax=ax)
    order = np.argsort(abs(effects))[-SHOWN:]
    places = np.arange(len(order))
    axis.axvline(0, color="black", linewidth=1)
    axis.errorbar(effects[order], places, xerr=margins[order], fmt="o")
    axis.set_yticks(places, [literal(str(name)) for name in names[order]])
    which = f"The {SHOWN} largest of {len(names):,} effects" if len(names) > SHOWN else "Effects"
    axis.set(xlabel="standardised coefficient", title=f"{which}, with {100 * level:g}% intervals")
    return figure
