"""Dates that look like numbers, and numbers that look like categories."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import lcnn
from lcnn.data.preprocessing.schema import Schema

DATES = pd.Series(pd.date_range("2023-12-20", periods=40, unit="s"))
COMPACT_DATES, UNIX_SECONDS = DATES.dt.strftime("%Y%m%d").astype(int), DATES.astype("int64")


def fit_column(name, values):
    schema, rows = Schema.fit(pd.DataFrame({name: values, "x": np.sin(np.arange(len(values)))}))
    return schema.columns[0], rows.numbers[:, :-1]


@pytest.mark.parametrize("convert", [pd.Series.copy, lambda values: values.astype("string")])
@pytest.mark.parametrize("dtype", ["Int64", float])
@pytest.mark.parametrize(
    ("name", "numbers"),
    [("opened", COMPACT_DATES), ("timestamp", UNIX_SECONDS), ("created_at", 1000 * UNIX_SECONDS)],
)
def test_numeric_dates_equal_typed_dates(name, numbers, dtype, convert):
    is_present = DATES.index != 3
    column, features = fit_column(name, convert(numbers.astype(dtype).where(is_present)))
    assert column.kind == "date"
    assert_array_equal(features, fit_column(name, DATES.where(is_present))[1])


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("revenue", UNIX_SECONDS),
        ("response_time", UNIX_SECONDS * (1 + DATES.index)),
        ("revenue", COMPACT_DATES + 13 * DATES.index**2),
        ("revenue", COMPACT_DATES.map("${:,}".format)),
    ],
)
def test_other_large_numbers_are_not_dates(name, numbers):
    assert fit_column(name, numbers)[0].kind == "numeric"


def test_read_table_keeps_numeric_dates_as_numbers(tmp_path):
    pd.DataFrame({"day": COMPACT_DATES, "x": 1}).to_csv(tmp_path / "table.csv", index=False)
    assert lcnn.read_table(tmp_path / "table.csv")["day"].to_pylist() == COMPACT_DATES.tolist()


@pytest.mark.parametrize("unit", ["", " years"])
@pytest.mark.parametrize(
    ("bound", "expected"),
    [
        ("Less than 1 year", 0.5),
        ("More than 50 years", 50.5),
        ("under 1", 0.5),
        ("65 or older", 65),
        ("2 and under", 2),
        ("at least 40", 40),
    ],
)
def test_worded_bound_is_a_number(bound, expected, unit):
    _, features = fit_column("tenure", [bound, *(f"{count}{unit}" for count in range(3, 30))] * 3)
    assert features[:3, 0].tolist() == [expected, 3, 4]


@pytest.mark.parametrize(
    ("template", "seconds"), [("1:{}.570", 70.57), ("2 Hours and {} Minutes", 7800)]
)
def test_duration_is_a_number(template, seconds):
    _, features = fit_column("elapsed", [template.format(count) for count in range(10, 50)])
    assert features[0, 0] == pytest.approx(seconds)
