"""The commands keep JAX's compiled code between runs, in a cache that they bound and repair."""

import contextlib
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import platformdirs

MAX_BYTES = 100 * 10**6  # some thousands of programs
UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.<>-]+)'")
FOLDER = "JAX_COMPILATION_CACHE_DIR"


@contextlib.contextmanager
def enabled() -> Iterator[None]:
    """JAX reads these variables when first imported. A folder of the user's own is not trimmed."""
    home = platformdirs.user_cache_path("jaxridge")
    with contextlib.suppress(OSError):  # without a cache, commands only start more slowly
        # Compiled code suits one processor, and machines may share a home folder.
        (folder := home / platform.node()).mkdir(parents=True, exist_ok=True)
        os.environ.setdefault(FOLDER, str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    yield
    trim(home, MAX_BYTES)


def trim(home: Path, limit: int) -> None:
    """Keep the entries that were used last, of all machines, up to `limit` bytes."""
    with contextlib.suppress(OSError):  # another command is trimming too
        entries = {entry: entry.stat() for entry in home.glob("*/*-cache")}
        used = {entry: max(stat.st_atime, stat.st_mtime) for entry, stat in entries.items()}
        for entry in sorted(entries, key=used.__getitem__, reverse=True):
            limit -= entries[entry].st_size
            if limit < 0:
                entry.unlink()


def removed_damaged(warning: str) -> bool:
    """Whether this is JAX's warning of a damaged entry, which has now been removed.

    It names only the function, so all of that one's entries go. JAX then compiles, and fills the
    place that it would otherwise find taken.
    """
    if not (found := UNREADABLE.match(warning)) or FOLDER not in os.environ:
        return False
    try:
        for entry in Path(os.environ[FOLDER]).glob(f"{found[1]}-*-cache"):
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return True
