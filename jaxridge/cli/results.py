"""Showing a study's result."""

from collections.abc import Callable

from jaxridge.cli import terminal
from jaxridge.cli.options import OutputFlags
from jaxridge.numerics.arrays import Array
from jaxridge.plots.report import Report
from jaxridge.problem.data.rows import Layout


def present(report: Report, document: Callable[[], dict], output: OutputFlags) -> None:
    if output.json:
        terminal.print_json(document())
    else:
        show(report)


def show(report: Report) -> None:
    if heading := report._heading():
        terminal.say(heading + "\n")
    terminal.table(report._brief())
    terminal.say("\n" + "\n".join(report._notes()))


def named(layout: Layout, features: list[str], coef: Array, intercept: Array) -> dict:
    """Coefficients by feature. With several targets, everything is first keyed by target."""
    if len(set(features)) < len(features):
        twice = next(name for name in features if features.count(name) > 1)
        raise ValueError(f"Two features would both be called {twice!r}. Rename a column.")
    if layout.flat:
        return {"coef": dict(zip(features, coef)), "intercept": intercept}
    return {
        "coef": {target: dict(zip(features, row)) for target, row in zip(layout.targets, coef)},
        "intercept": dict(zip(layout.targets, intercept)),
    }
