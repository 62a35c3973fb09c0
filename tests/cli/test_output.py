"""What the commands write loses nothing, and overwrites nothing that they need."""

import errno
import io
import itertools
import os
import sys
from pathlib import Path

import pandas as pd
import pytest
from saved_tables import FIT, FRAME

import jaxridge
from jaxridge.cli import app


@pytest.mark.parametrize(("terminal", "written"), [(True, b"??"), (False, "東京".encode())])
def test_output_is_utf8_unless_it_goes_to_a_terminal(cli, monkeypatch, terminal, written):
    class Stream(io.BytesIO):
        def isatty(self):
            return terminal

    FRAME.assign(city="東京").to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "--drop", "city", "--save", "m.json")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(Stream(), "cp1252", write_through=True))
    app.configure_streams()
    assert app.run(["predict", "m.json", "t.csv", "--keep", "city"]) == 0
    assert sys.stdout.buffer.getvalue().splitlines()[1].split(b",")[0] == written


def test_kept_numbers_stay_numbers_and_formulas_stay_text(cli):
    FRAME.assign(key=["-5", "=1+1", "007"] * 10).to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "--drop", "key", "--save", "m.json")
    lines = cli("predict", "m.json", "t.csv", "--keep", "key").out.splitlines()
    assert [line.split(",")[0] for line in lines[1:4]] == ["-5", "'=1+1", "007"]


@pytest.mark.parametrize(
    ("features", "text", "flags"),
    [("a", "a\n1\n\n3\n\n", ["--drop-missing"]), ("a,b", "a,b\n1,10\n,\n3,30\n,\n\n", [])],
)
def test_an_empty_row_keeps_its_place_in_the_predictions(cli, features, text, flags):
    FRAME.to_csv("t.csv", index=False)
    Path("new.csv").write_text(text)
    cli("fit", "t.csv", *FIT, "--features", features, "--save", "m.json")
    found = cli("predict", "m.json", "new.csv", "--json", *flags).json["predictions"]
    assert found == [pytest.approx(3), None, pytest.approx(7)]


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("t.csv", ["fit", "t*.csv", *FIT, "--save", "t.csv"]),
        ("coefficients.csv", ["fit", "coefficients.csv", *FIT, "--out", "."]),
        ("path.csv", ["path", "path.csv", "--target", "y", "--out", "."]),
        ("predictions.csv", ["predict", "m.json", "predictions.csv", "--out", "."]),
    ],
)
def test_no_command_writes_over_its_input(cli, file, command):
    FRAME.to_csv(file, index=False)
    cli("fit", file, *FIT, "--save", "m.json")
    assert "overwrite" in cli(*command, code=2).err
    assert pd.read_csv(file).equals(FRAME)


def test_a_run_that_missed_borrows_no_held_out_error(cli, recwarn):
    FRAME.to_csv("t.csv", index=False)
    found = cli("fit", "t.csv", *FIT, "--optimizer", "sgd", "--steps", 0, "--json").json
    assert (found["status"], found["cv_error"]) == ("max_steps", None)


@pytest.mark.parametrize(
    "name", ["coefficients.csv", "fit.png", "fit-2.png", "../out/path.png", ""]
)
def test_the_model_is_not_saved_where_out_writes(cli, name):
    FRAME.to_csv("t.csv", index=False)
    failed = cli("fit", "t.csv", *FIT, "--out", "out", "--save", f"out/{name}", code=2)
    assert "overwrite the model" in failed.err and not Path("out").exists()


def test_predictions_do_not_overwrite_their_model(cli):
    FRAME.to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "--save", "predictions.csv")
    assert "overwrite" in cli("predict", "predictions.csv", "t.csv", "--out", ".", code=2).err
    assert jaxridge.load("predictions.csv").coef_ == pytest.approx([2, 0], abs=1e-12)


@pytest.mark.parametrize(
    ("command", "name", "whole"),
    [
        (["predict", "out/m.json", "t.csv"], "predictions.csv", 0),
        (["fit", "t.csv", *FIT], "coefficients.csv", 0),
        (["fit", "t.csv", *FIT], "fit.png", 2),
    ],
)
def test_a_full_disk_leaves_the_earlier_file_and_names_it(cli, monkeypatch, command, name, whole):
    def fill_up(_):
        if next(calls) == whole:
            raise OSError(errno.ENOSPC, "No space left on device")

    FRAME.to_csv("t.csv", index=False)
    Path("out").mkdir()
    cli("fit", "t.csv", *FIT, "--save", "out/m.json")
    Path("out", name).write_text("earlier")
    calls = itertools.count()
    monkeypatch.setattr(os, "fsync", fill_up)
    assert f"{name}: No space left" in cli(*command, "--out", "out", code=2).err
    assert Path("out", name).read_text() == "earlier" and not list(Path("out").glob(".*"))


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_save_refuses_a_data_file_before_it_reads_anything(cli):
    for name in ("train.csv", "test.csv"):
        FRAME.to_csv(name, index=False)
    error = cli("fit", "train.csv", *FIT, "--save", "test.csv", code=2).err
    assert error.startswith("Error: test.csv exists") and pd.read_csv("test.csv").equals(FRAME)
    Path("m.json").touch()
    for _ in range(2):
        cli("fit", "train.csv", *FIT, "--save", "m.json")


@pytest.mark.parametrize(
    ("command", "first", "second"),
    [
        ("fit", "--target y --intervals", "--target a --lam 5 --cv gcv"),
        ("fit", "--target y,a --lam 1", "--target y --penalty-groups a"),
        ("path", "--target y", "--target a --cv reml"),
        (
            "compare",
            "--target y --optimizers lbfgs --test t.csv",
            "--target y --optimizers lbfgs --features a",
        ),
    ],
)
def test_a_folder_holds_one_runs_files_and_the_users_own(cli, command, first, second):
    FRAME.assign(y=FRAME["y"] + FRAME.index % 3).to_csv("t.csv", index=False)
    cli(command, "t.csv", *first.split(), "--out", "out")
    own = dict.fromkeys(["notes.csv", "fit-2024.png", "sweep.csv", "predictions.csv"], b"mine")
    for name, text in own.items():
        Path("out", name).write_bytes(text)
    for folder in ("out", "fresh"):
        cli(command, "t.csv", *second.split(), "--out", folder)
    assert contents("out").keys() == contents("fresh").keys() | own.keys()
    assert own.items() <= contents("out").items()


def test_an_input_with_the_name_of_an_earlier_output_stays(cli):
    FRAME.to_csv("intervals.csv", index=False)
    cli("fit", "intervals.csv", *FIT, "--out", ".")
    assert pd.read_csv("intervals.csv").equals(FRAME)


@pytest.mark.parametrize("whole", range(4))
def test_a_failed_write_leaves_the_earlier_set_whole(cli, monkeypatch, whole):
    def fill_up(_):
        if next(calls) == whole:
            raise OSError(errno.ENOSPC, "No space left on device")

    FRAME.to_csv("t.csv", index=False)
    Path("out").mkdir()
    for name in ("coefficients.csv", "held-out.csv", "fit.png", "intervals.csv"):
        Path("out", name).write_text("earlier")
    Path("out/m.json").touch()
    earlier = contents("out")
    calls = itertools.count()
    monkeypatch.setattr(os, "fsync", fill_up)
    cli("fit", "t.csv", *FIT, "--out", "out", "--save", "out/m.json", code=2)
    assert contents("out") == earlier
