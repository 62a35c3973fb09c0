"""The commands keep JAX's compiled code between runs, in a private folder of bounded size."""

import os
import platform
from pathlib import Path

import platformdirs

MAX_BYTES = 100 * 10**6  # some thousands of programs
FOLDER = "JAX_COMPILATION_CACHE_DIR"
# JAX's warning of an entry that is damaged or finds no room. It then compiles as usual.
FAILED_ENTRY = "Error (reading|writing) persistent compilation cache entry"


def enable() -> None:
    """JAX reads these variables when first imported. A folder of the user's own is left alone."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if FOLDER not in os.environ and (folder := _private_folder()):
        os.environ[FOLDER] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_BYTES))


def _private_folder() -> Path | None:
    """Whoever can write to the cache can run code. Without one, commands only start more slowly."""
    try:
        home = platformdirs.user_cache_path("jaxridge").expanduser()  # raises if there is no home
        # Compiled code suits one processor, and machines may share a home folder.
        own = home / f"compiled-on-{platform.node()}"
        for folder in (home, own):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            folder.chmod(0o700)
    except (OSError, RuntimeError):
        return None
    return own
