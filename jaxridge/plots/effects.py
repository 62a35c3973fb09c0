"""Standardised coefficients and their intervals."""

import numpy as np
from matplotlib.figure import Figure

from jaxridge.plots.canvas import Where, literal, panels, styled

MAX_SHOWN = 20  # more names than this overprint


@styled
def draw(
    names: np.ndarray, effects: np.ndarray, margins: np.ndarray, level: float, *, ax: Where = None
) -> Figure:
    figure, (axis,) = panels(1, ax=ax)
    order = np.argsort(abs(effects))[-MAX_SHOWN:]
    positions = np.arange(len(order))
    axis.axvline(0, color="black", linewidth=1)
    axis.errorbar(effects[order], positions, xerr=margins[order], fmt="o")
    axis.set_yticks(positions, [literal(str(name)) for name in names[order]])
    axis.locator_params(axis="x", nbins=6)
    axis.set_xlabel(f"standardised coefficient\nand {100 * level:g}% interval")
    axis.set_title(f"The {len(order)} largest of {len(names):,}" if len(order) < len(names) else "")
    return figure
