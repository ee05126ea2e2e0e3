import datetime
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lcnn import read_table
from lcnn.common.exceptions import DataError
from lcnn.data.preprocessing.schema import Schema

FORMATTERS = {
    "python": str,
    "pandas": lambda duration: str(pd.Timedelta(duration)),
    "iso": lambda duration: "-" * (duration.days < 0) + pd.Timedelta(abs(duration)).isoformat(),
}


def fit_column(cells):
    schema, rows = Schema.fit({"wait": cells})
    return schema, rows.numbers[:, 0]


@pytest.mark.parametrize("style", FORMATTERS)
@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.lists(st.timedeltas(-datetime.timedelta(999), datetime.timedelta(999)), max_size=4))
def test_duration_round_trips_in_batch_and_per_cell(style, durations):
    durations = [datetime.timedelta(9, 73_024), *durations]
    cells = list(map(FORMATTERS[style], durations))
    schema, seconds = fit_column(cells)
    assert_allclose(seconds, [duration.total_seconds() for duration in durations], atol=1e-7)
    assert schema.parse_rows({"wait": cells[-1:]}).numbers == seconds[-1]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["36:15:00", "1:02:03", "NaT"], [130_500, 3723, np.nan]),
        (["45:12", "1:02:03", "-0:30"], [2712, 3723, -30]),
        (["1h 30m", "45 min", "2 hrs, 5 secs", "1d"], [5400, 2700, 7205, 86_400]),
        (["PT15M", "P1W", "2.03:00:00"], [900, 604_800, 183_600]),
        ([f"{count} {unit}" for unit in ("s", "min") for count in range(6)], np.r_[0:6, 0:360:60]),
        (["10:00:00"] * 3000 + ["25:00:00"], [36_000] * 3000 + [90_000]),
    ],
    ids=["hours", "minutes", "units", "iso and .NET", "two units", "one long duration"],
)
def test_duration_text_is_parsed_as_seconds(cells, expected):
    assert_array_equal(fit_column(cells)[1], expected)


@pytest.mark.parametrize(
    ("cells", "expected_kind"),
    [
        (["09:30", "17:45:10", " 23:00"], "date"),
        (["1 month", "6 months", "1 year"], "categorical"),
        ([f"{row}{seat}" for row in range(20) for seat in "abcd"], "categorical"),
    ],
)
def test_other_text_is_not_a_duration(cells, expected_kind):
    assert Schema.fit({"wait": cells * 2})[0].columns[0].kind == expected_kind


def test_single_unit_is_kept_in_singular_and_plural():
    assert_array_equal(
        fit_column(["1 day", *(f"{days} days" for days in range(2, 20))])[1], range(1, 20)
    )


def test_model_fitted_on_typed_durations_reads_their_csv():
    frame = pd.DataFrame({"wait": pd.to_timedelta([850_624, 1.5, -3600, None], "s"), "x": 0.5})
    schema, rows = Schema.fit(frame)
    table = read_table(io.StringIO(frame.to_csv(index=False)))
    assert_array_equal(Schema.from_json(schema.to_json()).parse_rows(table).numbers, rows.numbers)
    with pytest.raises(DataError, match="'wait', row 1: 'soon' is not a duration"):
        schema.parse_rows({"wait": "soon", "x": 1})
