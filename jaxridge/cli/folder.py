"""The --out folder, which holds the files of one run of a command."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from jaxridge.cli import terminal
from jaxridge.files.write import write_csv
from jaxridge.support.atomic import Drafts

if TYPE_CHECKING:
    import pandas as pd

    from jaxridge.plots.canvas import Figure
    from jaxridge.plots.report import Report


@dataclass
class Folder:
    path: Path
    drafts: Drafts
    written: list[Path] = field(default_factory=list)

    def file(self, name: str) -> contextlib.AbstractContextManager[Path]:
        self.written.append(self.path / name)
        return self.drafts.of(self.path / name)

    def table(self, name: str, frame: pd.DataFrame) -> None:
        with self.file(f"{name}.csv") as draft:
            write_csv(draft, chain([frame.columns], frame.itertuples(index=False)))

    def figure(self, name: str, figure: Figure) -> None:
        from jaxridge.plots.canvas import save

        with self.file(f"{name}.png") as draft:
            save(figure, draft)

    def report(self, name: str, report: Report) -> None:
        self.table(name, report.to_frame())
        self.figure(name, report.plot())


@contextlib.contextmanager
def writing(path: Path, earlier: Iterable[Path] = ()) -> Iterator[Folder]:
    """Nothing changes until all is written. Then go the `earlier` files that were not replaced."""
    path.mkdir(parents=True, exist_ok=True)
    with Drafts() as drafts:
        yield (folder := Folder(path, drafts))
    stale = sorted(filter(Path.is_file, set(earlier) - set(folder.written)))
    for file in stale:
        file.unlink()
    terminal.note(f"Wrote {', '.join(map(str, folder.written))}")
    if stale:
        terminal.note(f"Removed {', '.join(map(str, stale))}, which this run does not write.")
