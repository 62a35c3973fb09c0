"""The expected loss gap along a run, in its two parts."""

import numpy as np
from matplotlib.figure import Figure

from jaxridge.plots.canvas import Where, literal, panels, styled

BELOW = 100  # the view ends this factor under the least expected gap,
ABOVE = 1e6  # and at most this factor over the first


@styled
def draw(bias: np.ndarray, variance: np.ndarray, title: str, *, ax: Where = None) -> Figure:
    figure, (axis,) = panels(1, width=6.6, ax=ax)
    total = bias + variance
    shown = total[(total > 0) & (total < np.inf)]
    low, high = (shown.min() / BELOW, min(shown.max(), ABOVE * shown[0])) if len(shown) else (1, 10)
    for gap, colour, dashes, label in [
        (total, "black", "-", "expected"),
        (bias, "tab:blue", "--", "left from the start (bias)"),
        (variance, "tab:orange", ":", "from the batches' noise (variance)"),
    ][: 3 if variance.any() else 1]:
        # A logarithmic axis overflows long before a float does.
        drawn = np.where(gap > 0, np.minimum(gap, ABOVE * high), np.nan)
        axis.plot(drawn, dashes, color=colour, label=label)
    axis.set_xscale("symlog", linthresh=1, linscale=0.3)
    axis.set(yscale="log", ylim=(low, 3 * high), ylabel="J(w) − J(w*)", title=literal(title, 80))
    axis.set(xlabel="step", xlim=(0, max(len(total) - 1, 1)))
    axis.legend()
    return figure
