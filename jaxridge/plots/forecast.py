"""The expected loss gap along a run, in its two parts, and the expected test error."""

import itertools

import numpy as np
from matplotlib.figure import Figure

from jaxridge.plots.canvas import Where, log_steps, panels, set_long_title, styled

BELOW = 100  # the view ends this factor under the least expected gap,
ABOVE = 1e6  # and at most this factor over the first
BINS = 2000  # of a long curve: more than a panel has pixels


def thinned(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Steps and values that look the same on a log axis: the extremes of each bin, and the ends."""
    step = np.arange(len(values))
    if len(values) > 2 * BINS:
        edges = np.unique(np.geomspace(1, len(values), BINS).round().astype(int))
        bins = itertools.pairwise(edges)
        extremes = [a + find(values[a:b]) for a, b in bins for find in (np.argmin, np.argmax)]
        step = np.unique([0, *extremes, len(values) - 1])
    return step, values[step]


@styled
def draw(
    bias: np.ndarray,
    variance: np.ndarray,
    test_error: np.ndarray | None,
    title: str,
    *,
    ax: Where = None,
) -> Figure:
    figure, (axis, *others) = panels(1 if test_error is None else 2, width=6.6, ax=ax)
    total = bias + variance
    shown = total[(total > 0) & (total < np.inf)]
    low, high = (shown.min() / BELOW, min(shown.max(), ABOVE * shown[0])) if len(shown) else (1, 10)
    curves = [(total, "black", "-", "expected")]
    if variance.any():
        curves.append((bias, "tab:blue", "--", "left from the start (bias)"))
        curves.append((variance, "tab:orange", ":", "from the batches' noise (variance)"))
    for gap, colour, dashes, label in curves:
        # A logarithmic axis overflows long before a float does.
        step, drawn = thinned(gap)
        drawn = np.where(drawn > 0, np.minimum(drawn, ABOVE * high), np.nan)
        axis.plot(step, drawn, dashes, color=colour, label=label)
    axis.set(yscale="log", ylim=(low, 3 * high), ylabel="J(w) − J(w*)")
    set_long_title(axis, title)
    axis.legend()
    if test_error is not None and others:
        others[0].plot(*thinned(np.minimum(test_error, ABOVE * test_error[0])), color="black")
        others[0].set(yscale="log", ylabel="test MSE", title="Expected error on new rows")
    for each in (axis, *others):
        log_steps(each)
        each.set(xlabel="step", xlim=(0, max(len(total) - 1, 1)))
    return figure
