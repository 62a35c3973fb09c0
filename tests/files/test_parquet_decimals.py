"""Parquet's decimals keep their values, at every width."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

AMOUNTS = ["1.25", "-2.50", "12345678.75", "0.00", "-0.01"]


# DuckDB 1.5 reads (40, 2) and (50, 10) as other numbers, with no error.
@pytest.mark.parametrize(("digits", "scale"), [(20, 2), (40, 2), (50, 10), (76, 38)])
def test_a_decimal256_is_read_as_its_value(cli, digits, scale):
    amounts = pa.array(map(Decimal, AMOUNTS), pa.decimal256(digits, scale))
    y = [2 * float(amount) + 1 for amount in AMOUNTS]
    pq.write_table(pa.table({"amount": amounts, "y": y}), "t.parquet")
    found = cli("fit", "t.parquet", "--target", "y", "--lam", 0, "--json").json
    assert [found["coef"]["amount"], found["intercept"]] == pytest.approx([2, 1])
