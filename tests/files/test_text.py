"""The compiled reader gives what the csv module gives, line by line."""

from pathlib import Path

import numpy as np
import pytest

from jaxridge.files import plan, source, stream, text
from jaxridge.files.source import ParsedColumn
from jaxridge.files.table import open_table

CELLS = ["", "NA", "Null", "inf", "1_0", "1,5", "True", "#3", '"2"', '"a\nb"', '"open', " 3 ", "1e"]
LINES = ["", "# note", "a remark", "1", "x,kind,y", ",,", "remark,,", "1,p", "1,p,2,3", "1,p,"]


def read(file, **roles):
    try:
        with open_table([file], source.Format()) as table:
            chosen = plan.for_fitting(table, plan.Roles(["y"], **roles))
            parts = stream.parse(table, chosen, stream.RowCounts())
            rows = [row for part in parts for row in part.frame.astype(object).to_numpy().tolist()]
            return repr((chosen, table.sources[0].notes, rows))
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize("sep", ",\t ;")
@pytest.mark.parametrize("halved", [0, np.inf], ids=["in halves", "whole"])
def test_any_odd_cell_or_line_is_read_the_same_both_ways(cli, monkeypatch, sep, halved):
    monkeypatch.setattr(text, "MIN_HALVED", halved)
    monkeypatch.setattr(source, "CHUNK_CELLS", 0)
    monkeypatch.setattr(source, "MIN_ROWS", 8)
    odd = [*LINES, *(f"{cell},p,1" for cell in CELLS), *(f"1,q,{cell}" for cell in CELLS)]
    for k, line in enumerate(odd):
        lines = ["x,kind,y", *(f"{i / 4},{'pq'[i % 2]},{i}" for i in range(16))]
        lines.insert(6 + k % 5, line)
        Path("t.txt").write_text("\n".join(lines).replace(",", sep))
        found = []
        for fewest in (1, np.inf):
            monkeypatch.setattr(text, "MIN_COMPILED_ROWS", fewest)
            found.append(read("t.txt", categorical=["x"] * (k % 4 == 0)))
        assert found[0] == found[1], line


def test_a_long_file_is_parsed_at_once_and_correctly_rounded(cli):
    rng = np.random.default_rng(0)
    values = rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500)
    Path("t.csv").write_text("Title\n\nx,y\n" + "".join(f"{v:.17g},{v:.30e}\n" for v in values))
    with open_table(["t.csv"], source.Format()) as table:
        ((*_, chunk),) = table.read([0, 1], [])
        for column in chunk.columns:
            assert isinstance(column, ParsedColumn) and (column.values == values).all()
        assert list(chunk.lines) == list(range(4, 504))
