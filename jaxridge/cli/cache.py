"""The commands keep JAX's compiled code between runs, in a private folder of bounded size."""

import contextlib
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import platformdirs

MAX_BYTES = 100 * 10**6  # some thousands of programs
FOLDER = "JAX_COMPILATION_CACHE_DIR"
# JAX's warning of an entry that is damaged or finds no room. It then compiles as usual.
FAILED_ENTRY = "Error (reading|writing) persistent compilation cache entry"


@contextlib.contextmanager
def enabled() -> Iterator[None]:
    """JAX reads these variables when first imported. A folder of the user's own is left alone."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    home = None if FOLDER in os.environ else _private_folder()
    if home is not None:  # compiled code suits one processor, and machines may share a home folder
        os.environ[FOLDER] = str(home / platform.node())
    yield
    if home is not None:
        trim(home, MAX_BYTES)


def _private_folder() -> Path | None:
    """Whoever can write to the cache can run code. Without one, commands only start more slowly."""
    try:
        home = platformdirs.user_cache_path("jaxridge").expanduser()  # raises if there is no home
        for folder in (home, home / platform.node()):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            folder.chmod(0o700)
    except (OSError, RuntimeError):
        return None
    return home


def trim(home: Path, limit: int) -> None:
    """Keep the entries that were used last, of all machines, up to `limit` bytes."""
    with contextlib.suppress(OSError):  # another command is trimming too
        entries = {entry: entry.stat() for entry in home.glob("*/*-cache")}
        used = {entry: max(stat.st_atime, stat.st_mtime) for entry, stat in entries.items()}
        for entry in sorted(entries, key=used.__getitem__, reverse=True):
            limit -= entries[entry].st_size
            if limit < 0:
                entry.unlink()
