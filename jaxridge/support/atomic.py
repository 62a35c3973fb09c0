"""Writing a file so that a failure leaves the earlier one whole."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(file: str | os.PathLike) -> Iterator[Path]:
    """A path beside the file to write to. It takes the file's place once all has been written."""
    path = Path(file).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path.name}: there is no folder {path.parent}.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a folder. Name a file.")
    draft = path.with_name(f".{uuid.uuid4().hex}{Path(file).suffix}")
    try:
        if Path(file).exists() and not Path(file).is_file():  # a pipe or a device must stay one
            yield Path(file)
            return
        yield draft
        with draft.open("r+b") as stream:
            os.fsync(stream.fileno())
        if path.is_file():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise type(error)(f"Cannot write {file}: {error.strerror or error}.") from None
    finally:
        draft.unlink(missing_ok=True)
