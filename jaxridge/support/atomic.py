"""Writing files so that a failure leaves the earlier ones whole."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Self


class Drafts:
    """A context whose files take their places together, once all of them have been written."""

    def __init__(self) -> None:
        self._places: dict[Path, Path] = {}  # of each draft

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                for draft, place in self._places.items():
                    with _naming(place):
                        draft.replace(place)
        finally:
            for draft in self._places:
                draft.unlink(missing_ok=True)

    @contextlib.contextmanager
    def of(self, file: str | os.PathLike) -> Iterator[Path]:
        """A path beside the file to write to."""
        path = Path(file).resolve()
        if not path.parent.is_dir():
            raise FileNotFoundError(f"Cannot save {path.name}: there is no folder {path.parent}.")
        if path.is_dir():
            raise IsADirectoryError(f"Cannot save to {path}: it is a folder. Name a file.")
        with _naming(file):
            if Path(file).exists() and not Path(file).is_file():  # a pipe or a device must stay one
                yield Path(file)
                return
            draft = path.with_name(f".{uuid.uuid4().hex}{Path(file).suffix}")
            self._places[draft] = path
            yield draft
            with draft.open("r+b") as stream:
                os.fsync(stream.fileno())
            if path.is_file():
                shutil.copymode(path, draft)


@contextlib.contextmanager
def replacing(file: str | os.PathLike) -> Iterator[Path]:
    """A path beside the file to write to. It takes the file's place once all has been written."""
    with Drafts() as drafts, drafts.of(file) as draft:
        yield draft


@contextlib.contextmanager
def _naming(file: str | os.PathLike) -> Iterator[None]:
    """The system's own error would name the draft, or no file at all."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"Cannot write {file}: {error.strerror or error}.") from None
