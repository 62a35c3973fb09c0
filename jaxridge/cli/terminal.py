"""Results go to standard output, and all else to standard error. Names are never read as markup."""

from __future__ import annotations

import contextlib
import json
import math
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jaxridge.support import progress

if TYPE_CHECKING:
    import pandas as pd

# Control characters in a name must not reach the terminal.
_ESCAPES = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if code != 10}


def note(text: str) -> None:
    print(text.translate(_ESCAPES), file=sys.stderr)


def say(text: str = "") -> None:
    print(text.translate(_ESCAPES))


def table(frame: pd.DataFrame, digits: int = 4) -> None:
    """At its full width, since a number that is cut short misleads."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def cell(value: object) -> Text:
        text = f"{value:.{digits}g}" if isinstance(value, float) else str(value)
        return Text(text.translate(_ESCAPES))

    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, kind in frame.dtypes.items():
        drawn.add_column(cell(name), justify="right" if kind.kind in "if" else "left")
    for row in frame.itertuples(index=False):
        drawn.add_row(*map(cell, row))
    Console(width=10_000).print(drawn)


def print_json(document: dict) -> None:
    print(json.dumps(_plain(document), allow_nan=False))


def _plain(value: object) -> object:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextlib.contextmanager
def progress_bar() -> Iterator[None]:
    """One bar, for whatever the library last reported. It shows only on a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, TaskID

    bar = Progress(
        console=Console(stderr=True, markup=False), transient=True, redirect_stdout=False
    )
    shown: dict[str, TaskID] = {}

    def listen(task: str, done: int, total: int) -> None:
        finished = 0 < total <= done or done == total == 0
        for other in [name for name in shown if name != task or finished]:
            bar.remove_task(shown.pop(other))
        if not finished:
            if task not in shown:
                shown[task] = bar.add_task("", total=total or None)
            label = task if total else f"{task}: {done:,}"
            bar.update(shown[task], completed=done, description=label.replace("[", "("))

    token = progress.listener.set(listen)
    try:
        with bar:
            yield
    finally:
        progress.listener.reset(token)


def in_flags(message: object) -> str:
    """The library's advice, in the shell's spelling."""
    text = re.sub(
        r'\b(missing|unseen|solver|standardize|kind)="([\w-]+)"', r"--\1 \2", str(message)
    )
    return re.sub(r"baseline=\{'(.*?)': '(.*?)'\}", r"--baseline '\1=\2'", text)
