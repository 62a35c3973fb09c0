"""What a column and its cells are taken to hold."""

import re
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from saved_tables import FIT, FRAME, assert_fits, csv


def test_columns_are_chosen_and_all_is_said(fit, frame):
    weight = np.arange(30) % 4 + 1.0
    dates, ids = pd.date_range("2024-01-01", periods=30), [f"P-{i}" for i in range(30)]
    frame["a"] *= 1e4
    frame.assign(w=weight, day=dates, patient=ids).to_csv("t.csv", index=False)
    done = fit("t.csv", "--weights", "w", target=" Y ")
    assert_fits(done.json, frame, "y", weight)
    assert all(word in done.err for word in ["day", "patient", "30 used", "--standardize"])
    assert_fits(fit("t.csv", "--features", "a,b c").json, frame.drop(columns="année"), "y")
    assert "'année'" in fit("t.csv", target="annee", code=2).err


def test_categories_are_never_raised_to_powers(fit, frame):
    frame[["a", "y"]].assign(kind=["p", "q", "r"] * 10).to_csv("t.csv", index=False)
    assert list(fit("t.csv", "--degree", 2).json["coef"]) == [
        "a",
        "a^2",
        "kind=p",
        "kind=q",
        "kind=r",
    ]


def test_an_ambiguous_number_needs_decimal(fit, frame):
    frame["a"] = 1001 + 37 * np.arange(30)
    frame.assign(a=frame["a"].map("{:,}".format)).to_csv("t.csv", index=False)
    assert "--decimal" in fit("t.csv", code=2).err
    assert_fits(fit("t.csv", "--decimal", ".").json, frame, "y")


@pytest.mark.parametrize("typo", ["1.2.3", "12o", "1_5", "inf"])
@pytest.mark.parametrize("row", [1, 30_000])
def test_one_typo_is_an_error_with_its_row_and_value(fit, row, typo):
    values = [f"{i}.5" for i in range(30_000)]
    values[row - 1] = typo
    pd.DataFrame({"x": values, "y": range(30_000)}).to_csv("t.csv", index=False)
    assert f"{typo!r} in data row {row} " in fit("t.csv", code=2).err


def test_missing_values_stop_the_run_with_their_counts(fit, frame):
    frame.loc[[3, 4], "a"] = frame.loc[9, "y"] = np.nan
    frame.to_csv("t.csv", index=False)
    assert "2 in 'a', 1 in 'y'" in fit("t.csv", code=2).err
    assert_fits(fit("t.csv", "--drop-missing").json, frame.dropna(), "y")


def test_levels_that_start_with_a_digit_are_no_units(fit, frame):
    styles = ["1Story", "2Story", "1.5Fin", "2.5Fin", "2.5Unf", "SLvl"] * 5
    frame.assign(style=styles).to_csv("t.csv", index=False)
    assert_fits(fit("t.csv").json, pd.get_dummies(frame.assign(style=styles), prefix_sep="="), "y")


def test_all_faulty_columns_are_named_at_once(fit, frame):
    mass, size = [f"{i} kg" for i in range(30)], [f"{i}cm" for i in range(30)]
    frame.assign(mass=mass, size=size).to_csv("t.csv", index=False)
    assert re.findall(r"column '(\w+)' seems", fit("t.csv", code=2).err) == ["mass", "size"]
    typos = frame.astype(str)
    typos.loc[2, "a"], typos.loc[20, "y"] = "1o", "n.d."
    Path("t.csv").write_text("Title\n\n" + csv(typos))
    assert re.findall(r"has (\S+) .*line (\d+)", fit("t.csv", code=2).err) == [
        ("'1o'", "6"),
        ("'n.d.'", "24"),
    ]


@pytest.mark.parametrize("marks", [",.", ".,", "\xa0,", "'."])
def test_thousands_beside_a_decimal_mark_read_one_way(fit, frame, marks):
    frame = frame[["a", "y"]].mul([3000, 1]).round(2)
    spelled = frame.map(lambda v: f"{v:,.2f}".translate(str.maketrans(",.", marks)))
    spelled.to_csv("t.csv", index=False, sep=";")
    assert_fits(fit("t.csv").json, frame, "y")


@pytest.mark.parametrize("mark", "\xa0'")
def test_whole_thousands_need_no_decimal_mark_unless_theirs_could_be_one(fit, frame, mark):
    frame = frame[["a", "y"]].assign(a=(3000 * frame["a"]).round())
    spelled = frame.assign(a=frame["a"].map(lambda v: f"{v:,.0f}".replace(",", mark)))
    spelled.to_csv("t.csv", index=False)
    assert_fits(fit("t.csv").json, frame, "y")


def test_spaces_and_accents_in_other_encodings_make_no_new_level_or_name(fit, frame):
    frame["town"] = ["São Paulo", "Oslo"] * 15
    odd = csv(frame).replace("São Paulo", "São\xa0Paulo", 1).replace("Oslo", "Oslo\0", 1)
    Path("t.csv").write_text(odd.replace("São", unicodedata.normalize("NFD", "São"), 3), "utf-8")
    found = fit("t.csv", target=unicodedata.normalize("NFD", "année")).json
    frame.to_csv("t.csv", index=False)
    assert_allclose(
        [*found["coef"].values()], [*fit("t.csv", target="année").json["coef"].values()]
    )


def test_levels_that_differ_in_case_are_named(fit, frame):
    frame.assign(side=["north", "North", "south"] * 10).to_csv("t.csv", index=False)
    assert "'North' and 'north'" in fit("t.csv").err


def test_a_column_with_units_and_a_faulty_cell_are_reported_together(cli):
    rows = [f"{i} kg,{'1..2' if i == 4 else i / 3},{i}" for i in range(12)]
    Path("both.csv").write_text("\n".join(["x,z,y", *rows]))
    error = cli("fit", "both.csv", "--target", "y", code=2).err
    assert "units" in error and "1..2" in error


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


def test_a_model_of_decimal_commas_does_not_guess_at_a_point(cli):
    FRAME.to_csv("t.tsv", sep="\t", decimal=",", index=False)
    Path("new.tsv").write_text("a\tb\n1.200\t2\n950\t3\n")
    cli("fit", "t.tsv", *FIT, "--save", "m.json")
    assert "--decimal" in cli("predict", "m.json", "new.tsv", code=2).err
    found = cli("predict", "m.json", "new.tsv", "--decimal", ",", "--json").json["predictions"]
    assert found == pytest.approx([2401, 1901])


@pytest.mark.parametrize("flags", [[], ["--features", "a"]])
def test_data_in_last_columns_without_names_get_a_warning(fit, flags):
    Path("t.csv").write_text("a,b,y,,\n" + "".join(f"{i},{i % 7},5,{i % 4},2\n" for i in range(20)))
    warning = fit("t.csv", *flags).err.partition("Warning: ")[2]
    assert "after 'y', hold data but have no name" in warning and "decimal commas" in warning
    Path("t.csv").write_text("a,b,y,,\n" + "".join(f"{i},{i % 7},{i % 4},,\n" for i in range(20)))
    assert "no name" not in fit("t.csv", *flags).err
