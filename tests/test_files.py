"""Users' files, through the command line: read right, or refused with the cause."""

import gzip
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import refit, table
from python_calamine import CalamineWorkbook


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
        return cli("fit", file, "--target", target, "--lam", 0.1, "--json", *flags, code=code)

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
        ("t.xlsx", b"x,y\n1,2\n", "spreadsheet"),
        ("t.parquet", b"x,y\n1,2\n", "Cannot read"),
    ],
)
def test_a_bad_file_gets_one_clear_error(fit, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    failed = fit(name, code=2)
    assert cause in failed.err.partition("Error: ")[2] and not failed.out


def test_a_file_with_many_columns(fit):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 1200))).add_prefix("x")
    frame.to_csv("wide.csv", index=False)
    assert_fits(fit("wide.csv", target="x0").json, frame, "x0")
