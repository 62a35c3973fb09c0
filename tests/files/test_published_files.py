"""Published files and the reference cases, as they are: read right, or refused with the cause."""

import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook
from saved_tables import assert_fits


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
