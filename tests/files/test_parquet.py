"""Parquet's types and folders."""

import gzip
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from saved_tables import assert_fits

import jaxridge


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


@pytest.mark.parametrize("writer", ["pandas", "polars", "duckdb"])
def test_durations_and_periods_are_left_out_as_dates_are(fit, frame, writer):
    timed = frame.assign(wait=pd.to_timedelta(np.arange(30) ** 2, "h"))[["wait", *frame]]
    if writer == "pandas":
        timed.assign(month=pd.period_range("2020-01", periods=30, freq="M")).to_parquet("t.parquet")
    elif writer == "polars":
        pl.from_pandas(timed).write_parquet("t.parquet")
    else:
        duckdb.from_df(timed).to_parquet("t.parquet")
    done = fit("t.parquet")
    assert_fits(done.json, frame, "y")
    assert "Left out (dates or times): wait" in done.err
    assert "'wait' holds dates or times" in fit("t.parquet", target="wait", code=2).err


@pytest.mark.parametrize("files", ["_sales", "_sales/**/*.parquet"])
def test_the_leftovers_of_a_job_are_skipped(fit, frame, files):
    for name in ["part-0", "_temporary/0/part-1", ".staging/part-2", "_part-3", ".part-4"]:
        file = Path("_sales", f"{name}.parquet")
        file.parent.mkdir(parents=True, exist_ok=True)
        frame.to_parquet(file)
    assert_fits(fit(files).json, frame, "y")


def test_a_delta_table_is_refused(fit, frame):
    frame.assign(city=["a", "b"] * 15).to_parquet("sales", partition_cols=["city"])
    Path("sales/_delta_log").mkdir()
    for files in ["sales", "sales/city=a", "sales/*/*.parquet"]:
        assert "Delta table" in fit(files, code=2).err


@pytest.mark.parametrize("whole_file", [False, True])
def test_parquet_under_a_name_that_ends_in_gz(fit, frame, whole_file):
    content = (
        gzip.compress(frame.to_parquet()) if whole_file else frame.to_parquet(compression="gzip")
    )
    Path("t.parquet.gz").write_bytes(content)
    assert_fits(fit("t.parquet.gz").json, frame, "y")


@pytest.mark.parametrize(("digits", "scale"), [(20, 2), (40, 2), (50, 10), (76, 38)])
def test_a_decimal256_is_read_as_its_value(cli, digits, scale):
    written = ["1.25", "-2.50", "12345678.75", "0.00", "-0.01"]
    amounts = pa.array(map(Decimal, written), pa.decimal256(digits, scale))
    y = [2 * float(amount) + 1 for amount in written]
    pq.write_table(pa.table({"amount": amounts, "y": y}), "t.parquet")
    found = cli("fit", "t.parquet", "--target", "y", "--lam", 0, "--json").json
    assert [found["coef"]["amount"], found["intercept"]] == pytest.approx([2, 1])


def test_each_type_has_the_text_that_a_csv_would(cli, fit, frame):
    fit_on = frame.assign(one=1)
    kept = {
        "single": pa.array([0.1, None] * 15, pa.float32()),
        "whole": pa.array([2**62 + 1, None] * 15),
        "flag": pa.array([True, None] * 15),
        "level": pa.array(["a", None] * 15).dictionary_encode(),
        "day": pa.array([pd.Timestamp("2020-01-02 03:04:05"), None] * 15),
    }
    pq.write_table(pa.table(fit_on.to_dict("list") | kept), "t.parquet")
    fit("t.parquet", "--drop", ",".join(["one", *kept]), "--save", "m.json")
    rows = cli("predict", "m.json", "t.parquet", "--keep", ",".join(kept)).out.splitlines()
    assert rows[1].startswith("0.1,4611686018427387905,true,a,2020-01-02 03:04:05,")
    assert rows[2].startswith(",,,,,")


def test_a_file_that_is_cut_short_is_named(fit, frame):
    Path("t.parquet").write_bytes(frame.to_parquet()[:-20])
    assert "Cannot read t.parquet" in fit("t.parquet", code=2).err
