"""Programs written against the released manuals. They change only as docs/upgrading.md says.

They use only what is documented, and leave room for more keys, columns and options.
"""

import gc
import json
import os
import runpy
import sys
from types import SimpleNamespace

import pytest
from textbook import TABLE


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs `python -m jaxridge` in this process and a scratch folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ | {"XDG_CACHE_HOME": str(tmp_path)})

    def call(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["jaxridge", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            runpy.run_module("jaxridge", run_name="__main__")
        out, err = capsys.readouterr()
        assert (end.value.code or 0) == code, err
        parsed = json.loads(out) if "--json" in arguments and code == 0 else None
        return SimpleNamespace(out=out, err=err, json=parsed)

    threshold = gc.get_threshold()
    callbacks = list(gc.callbacks)
    yield call
    # The program tunes the collector for a process of its own.
    gc.callbacks[:] = callbacks
    gc.set_threshold(*threshold)
    gc.unfreeze()


@pytest.fixture
def shell(cli):
    """Runs a line of arguments beside t.csv, which holds the table, and returns its JSON."""
    TABLE.to_csv("t.csv", index=False)

    def run(line, *more):
        return cli(*line.split(), *more, "--json").json

    return run
