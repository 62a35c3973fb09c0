"""The commands' cache of compiled code."""

import os
import subprocess
import sys

import numpy as np
import pytest

from jaxridge.cli import cache


def test_the_entries_used_last_are_kept_within_the_bound(tmp_path):
    for age, name in enumerate(["a/new-cache", "b/middle-cache", "a/old-cache", "a/notes.txt"]):
        (entry := tmp_path / name).parent.mkdir(exist_ok=True)
        entry.write_bytes(bytes(40))
        os.utime(entry, (1000 - age, 1000 - age))
    cache.trim(tmp_path, 100)
    assert {e.name for e in tmp_path.glob("*/*")} == {"new-cache", "middle-cache", "notes.txt"}


@pytest.mark.slow
def test_a_truncated_entry_is_replaced_in_silence(tmp_path):
    np.savetxt(tmp_path / "t.csv", np.random.default_rng(0).normal(size=(20, 3)), delimiter=",")
    command = [sys.executable, "-m", "jaxridge", "fit", tmp_path / "t.csv", "--target", "3"]
    command += ["--lam", "1", "--optimizer", "sgd"]
    settings = {cache.FOLDER: str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

    def run():
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, check=True)
        return done.stdout, done.stderr

    first, entries = run(), list(tmp_path.glob("*-cache"))
    for entry in entries:
        os.truncate(entry, 20)
    assert run() == first
    assert entries and all(entry.stat().st_size > 20 for entry in entries)
