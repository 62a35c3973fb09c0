"""Showing a study's result, and writing it to the --out folder."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from jaxridge.cli import terminal
from jaxridge.cli.options import OutputFlags
from jaxridge.files.write import write_csv
from jaxridge.numerics.arrays import Array
from jaxridge.plots.report import Report
from jaxridge.problem.data.rows import Layout
from jaxridge.support.atomic import replacing

if TYPE_CHECKING:
    from jaxridge.plots.canvas import Figure


def present(
    name: str,
    report: Report,
    document: Callable[[], dict],
    output: OutputFlags,
    plot: Callable[[], Figure] | None = None,
) -> None:
    if output.json:
        terminal.print_json(document())
    else:
        show(report)
    if output.out is not None:
        write(output.out, name, report.to_frame(), (plot or report.plot)())


def show(report: Report) -> None:
    if heading := report._heading():
        terminal.say(heading + "\n")
    terminal.table(report._brief())
    terminal.say("\n" + "\n".join(report._notes()))


def write(
    folder: Path, name: str, frame: pd.DataFrame | None, figure: Figure | None = None
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    if frame is not None:
        written.append(folder / f"{name}.csv")
        with replacing(written[-1]) as draft:
            write_csv(draft, chain([frame.columns], frame.itertuples(index=False)))
    if figure is not None:
        from jaxridge.plots.canvas import save

        written.append(folder / f"{name}.png")
        with replacing(written[-1]) as draft:
            save(figure, draft)
    terminal.note(f"Wrote {' and '.join(map(str, written))}")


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
