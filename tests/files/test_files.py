"""Users' files, through the command line: read right, or refused with the cause."""

import bz2
import gzip
import lzma
import os
import re
import subprocess
import sys
import threading
import unicodedata
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import refit, table
from python_calamine import CalamineWorkbook
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import Ridge

import jaxridge
from jaxridge.files import plan, source, stream, text
from jaxridge.files.table import open_table


def sheet(file):
    names, *rows = CalamineWorkbook.from_path(file).get_sheet_by_index(0).to_python()
    return pd.DataFrame(rows, columns=[name.strip() for name in names]).replace("", np.nan)


def numbered(file, **options):
    frame = pd.read_csv(file, header=None, sep=r"\s+", **options)
    return frame.rename(columns=lambda i: str(i + 1))


def air(file):
    frame = pd.read_csv(file, sep=";", decimal=",").iloc[:, 2:15]
    return frame.drop(columns="NMHC(GT)").replace(-200, np.nan)


CONCRETE = "Concrete compressive strength(MPa, megapascals)"
PUBLISHED = [  # file, loaded by hand, target, flags, rows
    ("winequality-red.csv", lambda f: pd.read_csv(f, sep=";"), "quality", [], 1599),
    ("AirQualityUCI.csv", lambda f: pd.read_csv(f, sep=";", decimal=",").iloc[:, 2:15],
     "T", [], 9357),
    ("AirQualityUCI.csv", air, "T", ["--na", -200, "--drop", "NMHC(GT)", "--drop-missing"], 6941),
    ("auto-mpg.data", lambda f: numbered(f, na_values="?").iloc[:, :8],
     "1", ["--drop-missing"], 392),
    ("airfoil_self_noise.dat", numbered, "6", [], 1503),
    ("Advertising.csv", lambda f: pd.read_csv(f, index_col=0), "sales", [], 200),
    ("insurance.csv", lambda f: pd.get_dummies(pd.read_csv(f), prefix_sep="="),
     "charges", [], 1338),
    ("Concrete_Data.xls", sheet, CONCRETE, [], 1030),
    ("ENB2012_data.xlsx", lambda f: sheet(f).iloc[:, :9].dropna(), "Y1", ["--drop", "Y2"], 768),
]  # fmt: skip


def assert_fits(found, frame, target, weight=None):
    X = frame.drop(columns=target)
    coef, intercept = refit(X.to_numpy(float), frame[target].to_numpy(float), 0.1, weight)
    assert found["n_rows"] == len(frame) and sorted(found["coef"]) == sorted(X.columns)
    assert_allclose([found["coef"][name] for name in X], coef[:, 0], rtol=1e-8, atol=1e-11)
    assert found["intercept"] == pytest.approx(intercept[0], rel=1e-8)


@pytest.fixture
def fit(cli):
    def call(file, *flags, target="y", code=0):
        flags += ("--target", target) if target else ()
        return cli("fit", file, "--lam", 0.1, "--json", *flags, code=code)

    return call


@pytest.fixture
def frame():
    X, y = table(30, 3)
    return pd.DataFrame(np.c_[X, y].round(4), columns=["a", "b c", "année", "y"])


@pytest.mark.parametrize(("name", "by_hand", "target", "flags", "rows"), PUBLISHED)
def test_published_files(fit, shared, name, by_hand, target, flags, rows):
    file = shared / "tables" / name
    found, frame = fit(file, *flags, target=target).json, by_hand(file).dropna()
    assert found["n_rows"] == rows
    assert_fits(found, frame, next(c for c in frame if c.lower() == target.lower()))


@pytest.mark.parametrize(
    ("name", "target", "flags", "said"),
    [
        ("comment-lines.csv", "price", [], "lines 1-4"),
        ("quoted-title.csv", "price", [], "lines 1, 3"),
        ("trailing-notes.csv", "price", [], "lines 43-44"),
        ("wide-footer.csv", "price", [], "line 43"),
        ("year-header.csv", "2024", [], "region"),
        ("pipes-in-text.csv", "price", ["--drop", "extras"], "extras"),
        ("digit-levels.csv", "price", ["--drop", "style,kind"], "style"),
        ("sparse.svm", None, [], "LIBSVM"),
    ],
)
def test_reference_cases_give_the_clean_result(fit, shared, name, target, flags, said):
    clean = pd.read_csv(shared.parent / "cases/clean.csv")
    done = fit(shared.parent / "cases" / name, *flags, target=target)
    assert_fits(done.json, clean.set_axis([*done.json["coef"], "y"], axis=1), "y")
    assert said in done.err


@pytest.mark.parametrize(
    ("name", "target", "cause"),
    [
        ("two-tables.csv", "price", "second table starts at line 43"),
        ("stray-quote.csv", "price", "quote opens in line 10"),
        ("year-header.csv", "5", "no column '5'"),
    ],
)
def test_reference_cases_that_are_refused(fit, shared, name, target, cause):
    assert cause in fit(shared.parent / "cases" / name, target=target, code=2).err


def test_a_table_below_a_report_with_tables_of_its_own(fit, shared):
    file = shared / "nist/Norris.dat"
    assert "(line 61)" in fit(file, target="1", code=2).err
    assert_fits(fit(file, "--skip", 60, target="1").json, numbered(file, skiprows=60), "1")


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


SAVED = {
    "bom-crlf.csv": lambda f: csv(f, lineterminator="\r\n").encode("utf-8-sig"),
    "semicolons.csv": lambda f: csv(f, sep=";", decimal=",").encode(),
    "tabs.tsv": lambda f: csv(f, sep="\t").encode(),
    "title.csv": lambda f: f"Survey of 2024\n\n{csv(f)}".encode(),
    "title-semicolons.csv": lambda f: f"Survey, 2024\n{csv(f, sep=';', decimal=',')}".encode(),
    "title-tabs.txt": lambda f: ("Survey\nof 2024\n\n" + csv(f, sep="\t")).encode(),
    "padded-title.csv": lambda f: f"Survey of 2024,,,\n,,,\n{csv(f)}".encode(),
    "empty-rows.csv": lambda f: f"{csv(f)},,,\n,,,\n\n".encode(),
    "empty-column.csv": lambda f: csv(f.assign(notes=None)).encode(),
    "index.csv": lambda f: f.to_csv().encode(),
    "zipped.csv.gz": lambda f: gzip.compress(csv(f).encode()),
    "zipped.csv.bz2": lambda f: bz2.compress(csv(f).encode()),
    "zipped.csv.xz": lambda f: lzma.compress(csv(f).encode()),
    "old-mac.csv": lambda f: csv(f, lineterminator="\r").encode(),
    "ctrl-z.csv": lambda f: csv(f).encode() + b"\x1a",
    "sep-line.csv": lambda f: f"sep=;\n{csv(f, sep=';')}".encode(),
    "fenced.csv": lambda f: f"```csv\n{csv(f)}```\n".encode(),
    "units.csv": lambda f: csv(f).replace("\n", "\nkg,-,,$\n", 1).encode(),
    "groups.csv": lambda f: f"in,in,in,out\n{csv(f)}".encode(),
    "comments-inside.csv": lambda f: csv(f).replace("\n", "\n# checked, twice\n", 4).encode(),
    "markdown.txt": lambda f: csv(f, sep="|").replace("\n", "\n---|---|---|---\n", 1).encode(),
    "it's [odd]*.csv": lambda f: csv(f).encode(),
    "aligned.txt": lambda f: csv(f, sep=" ").replace(" ", "   ").replace("b   c", "b c").encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_one_table_saved_in_many_ways(fit, frame, tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name](frame))
    assert_fits(fit(name).json, frame, "y")


@pytest.mark.parametrize("title", ["", "Prices\n\n"])
def test_decimal_commas_that_outnumber_the_semicolons(fit, frame, tmp_path, title):
    (tmp_path / "t.csv").write_text(title + csv(frame[["a", "y"]], sep=";", decimal=","))
    assert_fits(fit("t.csv").json, frame[["a", "y"]], "y")


def test_spreadsheets_and_parquet(fit, frame):
    with pd.ExcelWriter("book.xlsx") as book:
        frame.to_excel(book, sheet_name="all", index=False, startrow=2)
        frame[:10].to_excel(book, sheet_name="some", index=False)
    duckdb.from_df(frame).to_parquet("table.parquet")
    assert_fits(fit("book.xlsx").json, frame, "y")
    assert_fits(fit("book.xlsx", "--sheet", "some").json, frame[:10], "y")
    assert_fits(fit("table.parquet").json, frame, "y")


def test_standard_input(frame, cli):
    frame.to_csv("t.csv", index=False)
    command = ["fit", "--target", "y", "--lam", "0.1", "--json"]
    piped = subprocess.check_output(
        [sys.executable, "-m", "jaxridge", *command, "-"], input=csv(frame), encoding="utf-8"
    )
    assert piped == cli(*command, "t.csv").out


def test_another_encoding_is_asked_for_and_never_guessed(fit, frame):
    frame.to_csv("t.csv", index=False, encoding="cp1252")
    assert "--encoding" in fit("t.csv", code=2).err
    assert_fits(fit("t.csv", "--encoding", "cp1252").json, frame, "y")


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


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", b"", "empty"),
        ("t.csv", b"x,y\n", "no rows"),
        ("t.csv", b"x,z,y\n1,2,3\n4,5\n6,7,8\n", "row 2"),
        ("t.csv", b"x,y\n1,2\n3,4,5\n6,7\n", "row 2"),
        ("t.csv", b"x,x,y\n1,2,3\n4,5,7\n", "both called 'x'"),
        ("t.csv", b"x,y\n1,a\n2,b\n", "'a'"),
        ("t.csv", b"y\n1\n2\n", "feature"),
        ("t.csv", bytes(range(256)), "encoding"),
        ("t.csv.gz", gzip.compress(b"x,y\n1,2\n3,5\n", mtime=0)[:-9], "gzip"),
        ("t.csv.bz2", b"x,y\n1,2\n", "bzip2"),
        ("t.xlsx", b"x,y\n1,2\n", "spreadsheet"),
        ("t.parquet", b"x,y\n1,2\n", "Cannot read"),
        ("t.csv", "x,y\n1,2\n3,5\n".encode("utf-16-le"), "--encoding"),
        ("t.csv", b"x,z,y\n1,2,3\n4,5,7\n6,7", "(line 4)"),
        ("t.csv", b"x,z,y\n-,-,-\n4,5,7\n6,7,9\n", "'-' in data row 1"),
        ("t.csv", b"k,y\na,1o\nb,2\na,3\nb,5\n", "'1o' in data row 1"),
        ("t.csv", b"1,.,3\n4,5,7\n6,7,9\n", "no header"),
        ("t.csv", b"x,y\n1,2\n3,5\nx,y\n4,6\n", "second table starts at line 4"),
        ("t.csv", b"x,y\n1,2\n3,5\n\nu,v\n4,6\n", "second table starts at line 5"),
        (
            "t.csv",
            b"x,y\n1,2\n3,5\n4,4\n7,1\n8,1\n\nu,v,w\n4,6,1\n",
            "second table starts at line 8",
        ),
        (
            "t.csv",
            b"u,v\n1,2\n3,5\n4,6\n\nx,z,y\n" + b"1,2,3\n" * 9,
            "second table starts at line 6",
        ),
        ("t.csv", b'x,y,k\n1,2,a\n3,5,"b\n4,6,c\n', "quote opens in line 3"),
        ("t.csv", b'x,y\na,"b\nc,d\ne,f"\ng,h\n', "quote opens in line 2"),
        ("t.csv", b"x,y\n1,2\n3,5\n4,4\n2,3\n10,14\n", "total"),
        ("t.csv", b'[{"x": 1, "y": 2}]', "JSON"),
        ("t.txt", b'{"x": 1, "y": 2}\n{"x": 2, "y": 3}\n', "JSON"),
        ("t.txt", b"% data\n@relation r\n@attribute x real\n@data\n1,2\n", "ARFF"),
        (
            "t.txt",
            b"%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 5\n",
            "Matrix Market",
        ),
        ("t.csv", b"<!DOCTYPE html>\n<p>Not found</p>", "HTML"),
        ("t.csv", b"PK\x03\x04....", "ZIP"),
        ("t.feather", b"ARROW1", "Feather"),
        ("t.dta", b"\x72\x02", "Stata"),
        ("t.svm", b"1 2:1 1:4\n", "as LIBSVM"),
        ("t.svm", b"1 1:2 2000000000:1\n", "indices below"),
        ("t.txt", b"1 1:2\n2 1:3\n", "no columns for --target"),
    ],
)
def test_a_bad_file_gets_one_clear_error(fit, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    failed = fit(name, code=2)
    assert cause in failed.err.partition("Error: ")[2] and not failed.out


@pytest.mark.parametrize("count", [1200, pytest.param(20_000, marks=pytest.mark.slow)])
def test_a_file_with_many_columns(fit, count):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, count))).add_prefix("x")
    frame.to_csv("wide.csv", index=False)
    found, X = fit("wide.csv", target="x0").json, frame.drop(columns="x0")
    right = Ridge(0.1 * 30, solver="svd").fit(X.to_numpy(), frame["x0"])
    assert found["n_rows"] == 30 and list(found["coef"]) == list(X)
    assert_allclose([*found["coef"].values()], right.coef_, rtol=1e-8, atol=1e-11)
    assert found["intercept"] == pytest.approx(right.intercept_, rel=1e-8)


# Where a table starts and ends

TITLES = ["Survey of 2024", "# a comment, with, many, commas, in it", "", "Source: 12 sites", "#"]
NOTES = ["Figures are rounded", "# checked, twice", "", "Source: survey, table 4"]
CELLS = st.integers(-9999, 9999).map(lambda k: k / 8)


@settings(max_examples=60, phases=[Phase.generate])
@given(
    st.integers(2, 5).flatmap(
        lambda width: st.lists(st.tuples(*[CELLS] * width), min_size=4, max_size=9, unique=True)
    ),
    st.lists(st.sampled_from(TITLES), max_size=3),
    st.lists(st.sampled_from(NOTES), max_size=3),
    st.sampled_from(",;\t| "),
    st.sets(st.integers(1, 3)),
)
def test_every_line_is_a_row_the_header_or_named(tmp_path_factory, rows, above, below, sep, blanks):
    names = ["y", *"abcd"[: len(rows[0]) - 1]]
    inside = [sep.join(names)]
    for i, row in enumerate(rows):
        inside += [""] * (i in blanks) + [sep.join(f"{value:.4f}" for value in row)]
    lines = [*above, "", *inside, "", *below]
    (file := tmp_path_factory.mktemp("lines") / "t.txt").write_text("\n".join(lines))
    with open_table([str(file)], source.Format()) as table:
        chosen = plan.for_fitting(table, plan.Roles(["y"]))
        found = pd.concat(block.frame for block in stream.blocks(table, chosen, stream.Tally()))
    assert found[names].to_numpy().tolist() == [list(row) for row in rows]
    spans = ", ".join(re.findall(r"lines? ([-\d, ]+) of", "".join(table.sources[0].notes.values())))
    ends = [[int(end) for end in span.split("-")] for span in spans.split(", ") if span]
    named = sorted(number for end in ends for number in range(end[0], end[-1] + 1))
    assert named == [i + 1 for i, line in enumerate(lines) if line and line not in inside]


@pytest.mark.parametrize(
    "names", [range(2015, 2025), range(10), np.arange(400, 405, 0.5), range(2024, 2014, -1)]
)
def test_names_that_are_numbers(fit, names):
    frame = pd.DataFrame(table(30, 10)[0], columns=[str(name) for name in names])
    frame.to_csv("t.csv", index=False)
    assert_fits(fit("t.csv", target=frame.columns[3]).json, frame, frame.columns[3])


def test_rows_that_all_hold_years_have_no_header(fit):
    frame = pd.DataFrame({"1": 1950 + np.arange(12), "2": 1990 + np.arange(12) % 5})
    frame.to_csv("t.csv", index=False, header=False)
    assert_fits(fit("t.csv", target="2").json, frame, "2")


def test_two_columns_of_whole_numbers_are_not_decimals(fit):
    frame = pd.DataFrame({"1": [-4, -3, 0, 2, 3], "2": [0, 1, 7, -5, 5]})
    frame.to_csv("t.csv", index=False, header=False)
    assert_fits(fit("t.csv", target="2").json, frame, "2")


def test_the_header_that_numpy_writes(fit, frame):
    frame.columns = ["y", "a", "b", "c"]
    for sep in ", ":
        np.savetxt("t.txt", frame, delimiter=sep, header=sep.join(frame))
        assert_fits(fit("t.txt").json, frame, "y")


def test_skip_and_header_overrule_the_rule(fit, frame):
    Path("t.csv").write_text("u,v\n1,2\n3,5\n4,6\n\n" + csv(frame))
    assert_fits(fit("t.csv", "--skip", 5).json, frame, "y")
    numbered = frame.set_axis(["7", "3", "9", "1"], axis=1)
    numbered.to_csv("t.csv", index=False)
    assert_fits(fit("t.csv", "--header", target="1").json, numbered, "1")
    assert fit("t.csv", "--no-header", target="1").json["n_rows"] == 31


def test_spaces_within_text_do_not_separate(fit, frame):
    frame = frame.set_axis(list("1234"), axis=1)
    frame.assign(room=[f"Room {i}" for i in range(30)]).to_csv(
        "t.tsv", sep="\t", header=False, index=False
    )
    assert_fits(fit("t.tsv", target="4").json, frame, "4")


def test_comments_above_lines_that_are_very_long(fit, frame, monkeypatch):
    monkeypatch.setattr(text, "HEAD_SIZE", 25)
    Path("t.csv").write_text("#\n" * 9 + csv(frame), "utf-8")
    assert_fits(fit("t.csv").json, frame, "y")


def test_names_that_wrap(fit, frame):
    frame.columns = ["a", "b\nin m", "c\nin s", "y"]
    frame.to_csv("t.csv", index=False)
    assert_fits(fit("t.csv").json, frame, "y")


def test_a_quoted_cell_may_hold_line_breaks(fit, frame):
    frame.assign(remark=[f"Seen {i} times,\nor more" for i in range(30)]).to_csv("t.csv")
    assert_fits(fit("t.csv").json, frame, "y")


def test_one_column_of_decimal_commas_and_files_of_text_alone(cli, frame):
    frame.assign(kind=["Grade 1", "Grade 2"] * 15).to_csv("t.csv", index=False)
    for feature, content, X in [
        ("a", "a\n1,5\n-2,25\n", [1.5, -2.25]),
        ("kind", "id,kind\np,Grade 2\nq,Grade 1\n", ["Grade 2", "Grade 1"]),
    ]:
        cli("fit", "t.csv", "--target", "y", "--features", feature, "--lam", 1, "--save", "m.json")
        Path("new.csv").write_text(content)
        found = cli("predict", "m.json", "new.csv", "--json").json["predictions"]
        assert_allclose(found, jaxridge.load("m.json").predict(pd.DataFrame({feature: X})))


# Cells and columns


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


@pytest.mark.slow
def test_a_name_that_the_terminal_lacks_is_replaced(cli, frame):
    frame.to_csv("t.csv", index=False)
    command = [sys.executable, "-m", "jaxridge", "fit", "t.csv", "--target", "y", "--lam", "1"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert b"ann?e" in printed


def test_kept_numbers_stay_numbers_and_formulas_stay_text(cli, fit, frame):
    frame.assign(key=["-5", "=1+1", "007"] * 10).to_csv("t.csv", index=False)
    fit("t.csv", "--drop", "key", "--save", "m.json")
    lines = cli("predict", "m.json", "t.csv", "--keep", "key").out.splitlines()
    assert [line.split(",")[0] for line in lines[1:4]] == ["-5", "'=1+1", "007"]


def test_a_sheet_without_the_table_points_to_the_others(fit, frame):
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"Exported on Monday": []}).to_excel(book, sheet_name="About", index=False)
        frame.to_excel(book, sheet_name="Data", index=False)
    assert "--sheet takes About, Data" in fit("book.xlsx", code=2).err


# Parquet, and many files


def test_a_code_for_missing_in_single_precision(fit, frame):
    single = frame.astype("float32")
    single.assign(a=single["a"].mask(frame.index == 4, -999.9)).to_parquet("t.parquet")
    found = fit("t.parquet", "--na", -999.9, "--drop-missing").json
    assert_fits(found, single.drop(4), "y")


def test_single_precision_has_the_rank_that_it_has_in_python(cli, frame):
    single = frame.assign(feet=frame["a"] / 0.3048).astype("float32")
    single.to_parquet("t.parquet")
    X, y = single.drop(columns="y"), single["y"]
    found = cli("fit", "t.parquet", "--target", "y", "--lam", 0, "--save", "m.json", "--json").json
    assert_allclose([*found["coef"].values()], jaxridge.Ridge(0).fit(X, y).coef_, rtol=1e-9)
    right = X.to_numpy(float) @ [*found["coef"].values()] + found["intercept"]
    assert_allclose(
        cli("predict", "m.json", "t.parquet", "--json").json["predictions"], right, 1e-12
    )


@pytest.mark.parametrize("files", ["sales", "sales/*/*.parquet"])
def test_parquet_folders_are_a_category(cli, fit, frame, files):
    frame["city"] = ["a", "b c", "d'e"] * 10
    frame.to_parquet("sales", partition_cols=["city"], index=False)
    found = fit(files, "--save", "m.json").json
    assert_fits(found, pd.get_dummies(frame, prefix_sep="="), "y")
    predicted = cli("predict", "m.json", "sales/city=a", "--json").json["predictions"]
    assert_allclose(predicted, jaxridge.load("m.json").predict(frame[::3].drop(columns="y")))
    assert_fits(fit("sales/city=a").json, frame[::3].drop(columns="city"), "y")


@pytest.mark.parametrize("target", ["price", "Price"])
def test_the_exact_name_wins(fit, frame, target):
    frame.columns = ["a", "price", "b", "Price"]
    frame.to_parquet("t.parquet")
    assert_fits(fit("t.parquet", target=target).json, frame, target)


@pytest.mark.parametrize("flags", [[], ["--drop", "tags,place"]])
def test_lists_and_records_are_left_out(fit, frame, flags):
    nested = {"tags": [[1, 2]] * 30, "place": [{"y": 1, "x": [2]}] * 30}
    pq.write_table(pa.table(nested | frame.to_dict("list")), "t.parquet")
    done = fit("t.parquet", *flags)
    assert_fits(done.json, frame, "y")
    assert "tags, place" in done.err


def test_levels_from_parquet_are_known_in_csv(cli, fit, frame):
    frame = frame.assign(flag=[True, False] * 15, grade=[1.0, 2.0, 3.0] * 10)
    frame.to_parquet("t.parquet")
    frame.astype({"grade": int}).to_csv("t.csv", index=False)
    fit("t.parquet", "--categorical", "grade", "--save", "m.json")
    assert cli("predict", "m.json", "t.csv").out == cli("predict", "m.json", "t.parquet").out


@pytest.mark.slow
def test_a_file_for_each_day_of_the_year(fit):
    frame = pd.DataFrame(np.c_[table(365 * 40, 3)].round(5), columns=["a", "b", "c", "y"])
    for day in range(365):
        frame[40 * day : 40 * day + 40].to_csv(f"day-{day:03}.csv", index=False)
    assert_fits(fit("day-*.csv").json, frame, "y")


@pytest.mark.skipif(os.name != "posix", reason="makes a named pipe")
def test_a_pipe_is_read_once(fit, frame):
    os.mkfifo("pipe")
    threading.Thread(
        target=Path("pipe").write_text, args=[csv(frame), "utf-8"], daemon=True
    ).start()
    assert_fits(fit("pipe").json, frame, "y")


# LIBSVM


@pytest.mark.parametrize(("name", "first"), [("t.svm", 1), ("train", 0)])
def test_libsvm_is_fitted_predicted_and_scored_by_index(cli, fit, name, first):
    X, y = table(30, 4)
    X[np.random.default_rng(0).random(X.shape) < 0.4] = 0
    dump_svmlight_file(X, y, name, zero_based=first == 0, comment="made up")
    frame = pd.DataFrame(X, columns=[str(first + j) for j in range(4)]).assign(y=y)
    found = fit(name, "--save", "m.json", "--out", "out", target=None).json
    assert_fits(found, frame, "y")
    # These rows lack the first and the last index, and have one that the fit never met.
    Path("new.txt").write_text(f"3 {first + 1}:2 9:1\n0\n")
    right = found["intercept"] + np.array([2 * found["coef"][str(first + 1)], 0])
    assert_allclose(cli("predict", "m.json", "new.txt", "--json").json["predictions"], right)
    mse = cli("score", "m.json", "new.txt", "--json").json["mse"]
    assert mse == pytest.approx(np.mean((right - [3, 0]) ** 2))


def test_libsvm_files_of_different_widths_are_one_sparse_table(fit, monkeypatch):
    Path("1.svm").write_text("1 1:2\n4 1:1 2:5\n")
    Path("2.svm.bz2").write_bytes(bz2.compress(b"2 3:1\n7 1:3 3:4\n"))
    given_X, pieces = [], jaxridge.Frames.remembered
    monkeypatch.setattr(
        jaxridge.Frames,
        "remembered",
        lambda self, *how: given_X.append(next(self.pieces())[0]) or pieces(self, *how),
    )
    rows = [[2, 0, 0, 1], [1, 5, 0, 4], [0, 0, 1, 2], [3, 0, 4, 7]]
    assert_fits(fit("*.svm*", target=None).json, pd.DataFrame(rows, columns=list("123y")), "y")
    assert sparse.issparse(given_X[0])


def test_any_other_file_needs_a_target(fit, frame):
    frame.to_csv("t.csv", index=False)
    assert "--target: one of a, b c" in fit("t.csv", target=None, code=2).err


def test_a_column_with_units_and_a_faulty_cell_are_reported_together(cli):
    rows = [f"{i} kg,{'1..2' if i == 4 else i / 3},{i}" for i in range(12)]
    Path("both.csv").write_text("\n".join(["x,z,y", *rows]))
    error = cli("fit", "both.csv", "--target", "y", code=2).err
    assert "units" in error and "1..2" in error
