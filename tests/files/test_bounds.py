"""Where a table starts and ends, and what separates its cells."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import table
from saved_tables import FIT, FRAME, assert_fits, csv

import jaxridge
from jaxridge.files import plan, source, stream, text
from jaxridge.files.table import open_table


@pytest.mark.parametrize("title", ["", "Prices\n\n"])
def test_decimal_commas_that_outnumber_the_semicolons(fit, frame, tmp_path, title):
    (tmp_path / "t.csv").write_text(title + csv(frame[["a", "y"]], sep=";", decimal=","))
    assert_fits(fit("t.csv").json, frame[["a", "y"]], "y")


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
        found = pd.concat(block.frame for block in stream.parse(table, chosen, stream.RowCounts()))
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


def test_a_series_that_doubles_has_no_total(cli):
    pd.DataFrame({"a": 2 ** np.arange(12), "y": 3 * 2 ** np.arange(12)}).to_csv("t.csv")
    assert cli("fit", "t.csv", *FIT, "--json").json["coef"] == {"a": pytest.approx(3)}


@pytest.mark.parametrize("sep", [",", " "])
def test_row_names_that_the_header_omits(cli, sep):
    FRAME.to_csv("t.txt", sep=sep, index_label=False)
    found = cli("fit", "t.txt", *FIT, "--json").json
    assert found["n_rows"] == 30 and found["coef"] == pytest.approx({"a": 2, "b": 0}, abs=1e-12)


def test_a_first_row_with_missing_values_is_not_a_title(cli):
    Path("t.csv").write_text("k,,,,7\n" + "".join(f"k,{i},{i % 3},{i % 4},{i}\n" for i in range(9)))
    assert "missing" in cli("fit", "t.csv", "--target", 5, code=2).err
