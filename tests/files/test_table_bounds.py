"""The commands lose no row and no file, and take no summary or placeholder for data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

A = np.arange(30) * 1.5
FRAME = pd.DataFrame({"a": A, "b": A % 7, "y": 2 * A + 1})
FIT = ("--target", "y", "--lam", 0)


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


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ([f"site {i}" for i in range(29)] + ["Total"], "total"),
        ([i / 2 if i % 3 == 0 else "-" for i in range(30)], "'-' in data row 2"),
        ([i / 2 if i % 3 == 0 else "<0.5" for i in range(30)], "'<0.5' in data row 2"),
        ([f"({i}.5)" for i in range(30)], "symbols"),
        ([f"-$ {i}" for i in range(30)], "symbols"),
        ([f"₹{i % 6}" for i in range(30)], "symbols"),
    ],
)
def test_what_is_neither_a_number_nor_a_category_is_refused(cli, column, cause):
    FRAME.assign(c=column).to_csv("t.csv", index=False)
    assert cause in cli("fit", "t.csv", *FIT, code=2).err


@pytest.mark.parametrize("date", ["2020年1月{}日", "Mon {} Feb 2020", "200{}Q1", "{}-Mar"])
def test_dates_are_not_categories(cli, date):
    FRAME.assign(c=[date.format(i % 6 + 1) for i in range(30)]).to_csv("t.csv", index=False)
    assert list(cli("fit", "t.csv", *FIT, "--json").json["coef"]) == ["a", "b"]


def test_a_series_that_doubles_has_no_total(cli):
    pd.DataFrame({"a": 2 ** np.arange(12), "y": 3 * 2 ** np.arange(12)}).to_csv("t.csv")
    assert cli("fit", "t.csv", *FIT, "--json").json["coef"] == {"a": pytest.approx(3)}


@pytest.mark.parametrize("sep", [",", " "])
def test_row_names_that_the_header_omits(cli, sep):
    FRAME.to_csv("t.txt", sep=sep, index_label=False)
    found = cli("fit", "t.txt", *FIT, "--json").json
    assert found["n_rows"] == 30 and found["coef"] == pytest.approx({"a": 2, "b": 0}, abs=1e-12)


def test_a_first_row_with_gaps_is_not_a_title(cli):
    Path("t.csv").write_text("k,,,,7\n" + "".join(f"k,{i},{i % 3},{i % 4},{i}\n" for i in range(9)))
    assert "missing" in cli("fit", "t.csv", "--target", 5, code=2).err


def test_a_model_of_decimal_commas_does_not_guess_at_a_point(cli):
    FRAME.to_csv("t.tsv", sep="\t", decimal=",", index=False)
    Path("new.tsv").write_text("a\tb\n1.200\t2\n950\t3\n")
    cli("fit", "t.tsv", *FIT, "--save", "m.json")
    assert "--decimal" in cli("predict", "m.json", "new.tsv", code=2).err
    found = cli("predict", "m.json", "new.tsv", "--decimal", ",", "--json").json["predictions"]
    assert found == pytest.approx([2401, 1901])


def test_a_run_that_missed_borrows_no_held_out_error(cli, recwarn):
    FRAME.to_csv("t.csv", index=False)
    found = cli("fit", "t.csv", *FIT, "--optimizer", "sgd", "--steps", 0, "--json").json
    assert (found["status"], found["cv_error"]) == ("max_steps", None)
