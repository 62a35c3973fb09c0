"""Each kind of file gives the same table, and any other kind gets one clear error."""

import bz2
import gzip
import lzma
import os
import subprocess
import sys
import threading
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import table
from saved_tables import assert_fits, csv
from sklearn.linear_model import Ridge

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


def test_a_sheet_without_the_table_points_to_the_others(fit, frame):
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"Exported on Monday": []}).to_excel(book, sheet_name="About", index=False)
        frame.to_excel(book, sheet_name="Data", index=False)
    assert "--sheet takes About, Data" in fit("book.xlsx", code=2).err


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
