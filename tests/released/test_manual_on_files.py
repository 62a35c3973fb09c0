"""What the released manuals say of files and their columns."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from first_table import (
    COEF,
    FILE,
    GROUPS,
    INTERCEPT,
    NAMES,
    TABLE,
    WEIGHT,
    YY,
    N,
    X,
    Y,
    agree,
    fits,
    squares,
)
from oracles import exact
from textbook import named

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")


def test_each_kind_of_file_gives_the_same_fit(shell):
    text = Path("t.csv").read_text()
    Path("t.tsv.gz").write_bytes(gzip.compress(text.replace(",", "\t").encode()))
    Path("aligned.txt").write_text(TABLE.to_string(index=False, float_format="{:.17g}".format))
    pl.DataFrame(TABLE.to_dict("list")).write_parquet("t.parquet")
    TABLE[:10].to_csv("part1.csv", index=False)
    TABLE[10:].to_csv("part2.csv", index=False)
    for files in ["t.tsv.gz", "aligned.txt", "t.parquet", "part1.csv part2.csv", "part*.csv"]:
        fits(shell, *files.split())
    with pd.ExcelWriter("t.xlsx") as book:
        TABLE[:10].to_excel(book, sheet_name="few", index=False)
        TABLE.to_excel(book, sheet_name="all", index=False)
    for sheet in ["all", 2]:
        fits(shell, "t.xlsx", "--sheet", sheet)


@slow
def test_standard_input_gives_the_same_fit(shell):
    command = [sys.executable, "-m", "jaxridge", "fit", "-", "--target", "y", "--lam", "0.1"]
    out = subprocess.check_output([*command, "--json"], input=Path("t.csv").read_bytes())
    agree(*named(json.loads(out)), (COEF, INTERCEPT))


def test_the_flags_of_a_file_are_obeyed(shell):
    text = Path("t.csv").read_text()
    for flag, sep in [("|", "|"), ("tab", "\t"), ("space", " ")]:
        Path("f.txt").write_text(text.replace(",", sep))
        fits(shell, "f.txt", "--sep", flag, "--decimal", ".")
    TABLE.to_csv("f.csv", index=False, sep=";", decimal=",")
    fits(shell, "f.csv")
    fits(shell, "f.csv", "--decimal", ",")
    for encoding in ["cp1252", "utf-16"]:
        TABLE.rename(columns={"a": "é"}).to_csv("f.csv", index=False, encoding=encoding)
        assert "é" in fits(shell, "f.csv", "--encoding", encoding)["coef"]
    Path("f.csv").write_text("A title\nand a second line\n" + text)
    fits(shell, "f.csv")
    fits(shell, "f.csv", "--skip", 2, "--header")
    TABLE.to_csv("f.csv", index=False, header=False)
    fits(shell, "f.csv", "--no-header", target=4)

    thousands = 1001 + 37 * np.arange(N)
    TABLE.assign(a=[f"{value:,}" for value in thousands]).round(2).to_csv("f.csv", index=False)
    assert "--decimal" in shell("fit", "f.csv", "--target", "y", code=2).err
    right = exact(np.c_[thousands, X[:, 1:].round(2)], Y.round(2), 0.1)
    fits(shell, "f.csv", "--decimal", ".", right=right)


def test_missing_values_are_refused_or_dropped(shell):
    marks = ["", "?", "NA", "n/a", "#N/A", "NaN", "<NA>", "NULL", "-200", "lost"]
    with Path("t.csv").open("a") as file:
        file.writelines([*(f"1,{mark},3,4\n" for mark in marks), "1,2,3,4\n"])
    flags = ["--na", -200, "--na", "lost"]
    shell("fit", *FILE, *flags, code=2)
    right = exact(np.r_[X, [[1, 2, 3]]], np.r_[Y, 4], 0.1)
    assert fits(shell, "t.csv", *flags, "--drop-missing", right=right)["n_rows"] == N + 1


def test_flags_choose_the_columns(shell):
    TABLE.assign(w=WEIGHT, z=YY[:, 1]).to_csv("f.csv", index=False)
    fits(shell, "f.csv", "--features", "A, b,c", target=" Y")
    fits(shell, "f.csv", "--drop", "z", "--weights", "w", right=exact(X, Y, 0.1, WEIGHT))
    found = shell("fit", "f.csv", "--target", "y,z", "--drop", "w", "--lam", 0.1, "--json").json
    for target, y in zip("yz", YY.T):
        agree(list(found["coef"][target].values()), found["intercept"][target], exact(X, y, 0.1))

    dates = pd.date_range("2020-01-01", periods=N)
    TABLE.assign(day=dates, key=[f"id-{i}" for i in range(N)], empty="").to_csv("f.csv")
    assert list(fits(shell, "f.csv")["coef"]) == NAMES
    TABLE.to_csv("f.csv", index_label=False)
    assert list(fits(shell, "f.csv")["coef"]) == NAMES


def test_text_columns_become_categories(shell):
    TABLE.assign(kind=np.array(["p", "q", "r"])[GROUPS]).to_csv("f.csv", index=False)
    right = exact(np.c_[squares(X), np.eye(3)[GROUPS]], Y, 0.1)
    found = fits(shell, "f.csv", "--degree", 2, "--save", "model.json", right=right)
    assert list(found["coef"])[-3:] == ["kind=p", "kind=q", "kind=r"]
    TABLE.assign(kind="unheard").to_csv("new.csv", index=False)
    assert "unheard" in shell("predict", "model.json", "new.csv", code=2).err
    TABLE.assign(kind=np.array(["1", "2", "NA"])[GROUPS]).to_csv("f.csv", index=False)
    right = exact(np.c_[X, np.eye(3)[GROUPS]], Y, 0.1)
    assert "kind=NA" in fits(shell, "f.csv", "--categorical", "kind", right=right)["coef"]
