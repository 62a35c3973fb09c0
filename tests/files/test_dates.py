"""`--cv time` is refused when the file's dates say that its rows are not in order of time."""

import pandas as pd
import pytest

DAYS = pd.date_range("2023-12-20", periods=30)
REFUSAL = "'day' are not in rising order"


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%Y-%m-%d %H:%M"])
def test_dates_in_text(fit, frame, form):
    frame["day"] = DAYS.strftime(form)
    frame.to_csv("rising.csv", index=False)
    frame[::-1].to_csv("falling.csv", index=False)
    assert "rising order" not in fit("rising.csv", "--cv", "time:3").err
    assert REFUSAL in fit("falling.csv", "--cv", "time:3", code=2).err


@pytest.mark.parametrize("days", [DAYS, DAYS.to_period("D")])
def test_dropped_dates_in_parquet_files_that_are_each_in_order(fit, frame, days):
    frame["day"] = days
    frame[15:].to_parquet("1.parquet")
    frame[:15].to_parquet("2.parquet")
    assert REFUSAL in fit("*.parquet", "--cv", "time:3", "--drop", "day", code=2).err
    assert "rising order" not in fit("2.parquet", "1.parquet", "--cv", "time:3").err


def test_one_rising_column_is_enough_and_a_time_of_day_says_nothing(fit, frame):
    frame["hour"] = ["23:00", "01:00"] * 15
    frame.to_csv("hours.csv", index=False)
    frame.assign(born=DAYS[::-1], day=DAYS.repeat(2)[:30]).to_csv("days.csv", index=False)
    for file in ("hours.csv", "days.csv"):
        assert "rising order" not in fit(file, "--cv", "time:3").err


def test_dates_that_are_a_category_must_be_in_order_too(fit, frame):
    frame.assign(day=DAYS[:10].repeat(3)[::-1]).to_csv("t.csv", index=False)
    assert REFUSAL in fit("t.csv", "--cv", "time:3", "--categorical", "day", code=2).err
