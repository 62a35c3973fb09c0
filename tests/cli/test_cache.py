"""The commands' cache of compiled code."""

import os
import stat
import subprocess
import sys

import numpy as np
import platformdirs
import pytest

from jaxridge.cli import cache


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(platformdirs, "user_cache_path", tmp_path.joinpath)
    return tmp_path / "jaxridge"


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
@pytest.mark.parametrize("exists", [False, True])
def test_only_its_owner_can_enter_the_cache(home, exists):
    if exists:
        home.mkdir()
        home.chmod(0o777)
    cache.enable()
    assert os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] == str(10**8)
    folders = [home, os.environ[cache.FOLDER]]
    assert [stat.S_IMODE(os.stat(folder).st_mode) for folder in folders] == [0o700, 0o700]


def test_a_folder_of_the_users_own_is_not_bounded(home):
    os.environ[cache.FOLDER] = "mine"
    cache.enable()
    assert os.environ[cache.FOLDER] == "mine"
    assert "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ


def test_without_a_home_folder_there_is_no_cache(monkeypatch, tmp_path):
    def unknown(_):
        raise KeyError

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(pytest.importorskip("pwd"), "getpwuid", unknown)
    cache.enable()
    assert cache.FOLDER not in os.environ and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_damaged_entry_is_passed_over_in_silence_and_nothing_is_deleted(tmp_path):
    np.savetxt(tmp_path / "t.csv", np.random.default_rng(0).normal(size=(20, 3)), delimiter=",")
    command = [sys.executable, "-m", "jaxridge", "fit", tmp_path / "t.csv", "--target", "3"]
    command += ["--lam", "1", "--optimizer", "sgd"]
    settings = os.environ | {cache.FOLDER: str(tmp_path)}
    settings.pop("TF_CPP_MIN_LOG_LEVEL", None)  # which importing JAX has set in this process

    def run():
        done = subprocess.run(command, env=settings, capture_output=True, check=True)
        return done.stdout, done.stderr

    first, damaged = run(), next(tmp_path.glob("*-cache"))
    os.truncate(damaged, 20)
    damaged.with_name(damaged.name.replace("-cache", "0-cache")).write_text("another program's")
    files = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert run() == first
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == files
