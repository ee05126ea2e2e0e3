import datetime
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from lcnn import read_table
from lcnn.common.exceptions import DataError
from lcnn.data.frame import Notation
from lcnn.data.preprocessing.schema import Schema

DATE_FORMATS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y/%m/%d %H:%M",
    "%d/%m/%Y %H:%M",
    "%m/%d/%y %I:%M %p",
    "%d.%m.%Y %H:%M",
    "%d-%b-%y %H:%M",
    "%B %d, %Y %I:%M%p",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%m/%d/%Y %I:%M:%S %p",
    "%Y/%m/%d %-I:%M:%S %p GMT",
    "%b %-d, %Y at %-I:%M %p",
    "%a %b %e %H:%M:%S %Y",
    "%Y%m%dT%H%M%SZ",
    "%d/%b/%Y:%H:%M:%S +0000",
    "%d-%b-%y %I.%M.%S.000000 %p",
    "%Y-%m-%d %H:%M:%S,000",
    "%d/%m/%Y %Hh%M",
]
MONTH_FORMATS = ["%Y-%m", "%Y/%m", "%YM%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%Y-%b"]


def fit_dates(cells):
    schema, rows = Schema.fit(pa.table({"date": cells}))
    assert schema.columns[0].kind == "date"
    return schema, rows.numbers


def parse_dates(schema, cells):
    return schema.parse_rows(pa.table({"date": cells})).numbers


@pytest.mark.parametrize("date_format", DATE_FORMATS)
@settings(max_examples=4, derandomize=True, deadline=None)
@given(st.lists(st.datetimes(datetime.datetime(1969, 1, 1), datetime.datetime(2068, 1, 1))))
def test_date_column_round_trips_formatted_text(date_format, datetimes):
    datetimes = [datetime.datetime(2024, 1, 31), *datetimes[:5]]
    datetimes = [value.replace(second=0, microsecond=0) for value in datetimes]
    cells = [value.strftime(date_format) for value in datetimes]
    schema, features = fit_dates(cells)
    assert_array_equal(features, fit_dates(datetimes)[1])
    assert_array_equal(np.vstack([parse_dates(schema, [cell]) for cell in cells]), features)


@pytest.mark.parametrize(
    "text_format", ["08/13/2023 %I:%M:%S %p", "%I:%M %p", "2023/08/08 %-I:%M:%S %p GMT+5:30"]
)
def test_date_column_does_not_mistake_meridiem_for_unit(text_format):
    hours = np.arange(96) / 4
    times = pd.Timestamp("2023") + pd.to_timedelta(hours, "h")
    assert_array_equal(fit_dates(times.strftime(text_format).tolist())[1][:, 3], hours)


def test_date_column_parses_month_names_of_other_languages():
    cells = ["1er août 2024", "1. August 2024", "1 de agosto de 2024", "01-Ago-24", "1 aug. 2024"]
    assert_array_equal(fit_dates(cells)[1], fit_dates(["2024-08-01"] * 5)[1])


def test_date_column_parses_hours_without_minutes():
    assert_array_equal(fit_dates(["5pm", "12 AM", "9:30 a.m."])[1][:, 3], [17, 0, 9.5])


@pytest.mark.parametrize("frequency", ["W", "W-WED", "D", "h"])
def test_date_column_parses_periods_as_their_start(frequency):
    periods = pd.period_range("2024-01-01", periods=30, freq=frequency)
    assert_array_equal(Schema.fit(periods.to_frame())[1].numbers, fit_dates(periods.start_time)[1])


def test_date_column_fitted_in_utc_converts_offsets_to_utc():
    cells = ["2024-03-01T12:00Z", "2024-03-01 17:30+05:30", "2024-03-01T11:30-0030"]
    schema, _ = fit_dates(cells[:1])
    features = parse_dates(schema, cells)
    assert_array_equal(features, [[19783.5, 60, 4, 12]] * 3)
    zoned_frame = pd.DataFrame({"date": [pd.Timestamp("2024-03-01 07:00", tz="America/New_York")]})
    assert_array_equal(schema.parse_rows(zoned_frame).numbers, features[:1])


def test_date_column_keeps_time_of_datetime_among_dates():
    cells = [[datetime.date(2024, 1, 31)], [datetime.datetime(2024, 1, 31, 5)]]
    assert_array_equal(Schema.fit(cells)[1].numbers[:, 3], [0, 5])


def test_date_column_encodes_missing_value_as_nan_in_every_feature():
    assert np.isnan(fit_dates(["2024-01-31", "", "NaT", None])[1][1:]).all()


def test_date_column_rejects_ambiguous_day_month_order():
    with pytest.raises(DataError, match="row 2: '01/02/2024' is ambiguous"):
        fit_dates(["05/05/2024", "01/02/2024"])
    with pytest.raises(DataError, match="ambiguous"):
        parse_dates(fit_dates(["2024-01-31"])[0], ["01/02/2024"])
    with pytest.raises(DataError, match="row 2: '01/31/2024' does not have the day first"):
        parse_dates(fit_dates(["31/01/2024"])[0], ["01/02/2024", "01/31/2024"])


def test_date_column_requires_order_for_leading_two_digit_year():
    dates = [datetime.date(2023, 12, 1) + datetime.timedelta(days) for days in range(0, 90, 7)]
    cells = [date.strftime("%y/%m/%d") for date in dates]
    with pytest.raises(DataError, match="the year may come first"):
        fit_dates(cells)
    metadata = Notation(date_order="ymd").to_metadata()
    schema, rows = Schema.fit(pa.table({"date": cells}, metadata=metadata))
    assert_array_equal(rows.numbers, fit_dates(dates)[1])
    assert_array_equal(parse_dates(schema, cells[:1]), rows.numbers[:1])
    assert_array_equal(fit_dates([date.strftime("%d/%m/%y") for date in dates])[1], rows.numbers)


@pytest.mark.parametrize("invalid_cell", ["never", "01.31.2024"])
def test_type_inference_detects_many_dates_among_invalid_cells(invalid_cell):
    with pytest.raises(DataError, match=f"'{invalid_cell}' is not a date"):
        fit_dates([invalid_cell] * 20 + [f"{day:02}.01.2024" for day in range(1, 21)])


@pytest.mark.parametrize("cell", ["2023-02-29", "soon", 45000, "2024-01-31 25:00"])
def test_date_column_reports_invalid_cell(cell):
    with pytest.raises(DataError, match=f"'{cell}' is not a date"):
        parse_dates(fit_dates(["2024-01-31"])[0], [cell])


@pytest.mark.parametrize("month_format", MONTH_FORMATS)
def test_date_column_parses_unseen_months_as_first_days(month_format):
    months = [datetime.date(2023 + index // 12, index % 12 + 1, 1) for index in range(16)]
    cells = [month.strftime(month_format) for month in months]
    assert_array_equal(parse_dates(fit_dates(cells[:3])[0], cells), fit_dates(months)[1])


def test_date_column_parses_quarters_and_periods_as_first_days():
    quarter_starts = pd.date_range("2023", periods=4, freq="QS")
    expected = fit_dates(quarter_starts)[1]
    assert_array_equal(fit_dates(["2023Q1", "2023-Q2", "Q3 2023", "q4/2023"])[1], expected)
    for frequency in "MQ":
        periods = quarter_starts.to_period(frequency).to_frame()
        assert_array_equal(Schema.fit(periods)[1].numbers, expected)


@pytest.mark.parametrize(
    "cells",
    [
        [f"2024-{week:02}" for week in range(1, 15)],
        [f"{year}-{year % 100 + 1:02}" for year in range(2000, 2012)],
        [f"7310-{suffix:02}" for suffix in range(1, 13)],
        [f"SET-{suffix}" for suffix in range(10, 20)],
    ],
    ids=["weeks", "seasons", "codes", "prefixed codes"],
)
def test_type_inference_treats_month_like_codes_as_categorical(cells):
    assert Schema.fit(pa.table({"date": cells * 2}))[0].columns[0].kind == "categorical"


@pytest.mark.parametrize("uses_1904_epoch", [False, True])
@pytest.mark.parametrize("formatted_row_count", [0, 1])
def test_date_column_parses_workbook_serial_dates(uses_1904_epoch, formatted_row_count):
    datetimes = [datetime.datetime(2024, 1, 31), datetime.datetime(1999, 3, 1, 17, 20)] * 2
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"date_1904": uses_1904_epoch}) as workbook:
        sheet = workbook.add_worksheet()
        date_format = workbook.add_format({"num_format": "yyyy-mm-dd"})
        sheet.write(0, 0, "date")
        for row_index, value in enumerate(datetimes):
            cell_format = date_format if row_index < formatted_row_count else None
            sheet.write_datetime(row_index + 1, 0, value, cell_format)
    table = read_table(io.BytesIO(content.getvalue()))
    assert not pa.types.is_temporal(table["date"].type)
    schema, expected = fit_dates(datetimes)
    assert_array_equal(schema.parse_rows(table).numbers, expected)


def test_date_column_rejects_serial_date_outside_workbook():
    with pytest.raises(DataError, match=r"bare number.*format the column as dates"):
        parse_dates(fit_dates(["2024-01-31"])[0], [45000])


@pytest.mark.parametrize(
    "cells",
    [
        [f"{term} {year}" for term in ("Fall", "Spring", "May") for year in range(2010, 2024)],
        [f"{year}-{period}" for period in ("Q1", "Q2", "Q3", "H1") for year in range(2015, 2024)],
        [f"{month}-{day:02}" for month in ("Mar", "Apr") for day in range(1, 31)],
    ],
    ids=["academic terms", "half years", "days without a year"],
)
def test_type_inference_treats_partial_dates_as_categorical(cells):
    assert Schema.fit({"date": cells * 3})[0].columns[0].kind == "categorical"
