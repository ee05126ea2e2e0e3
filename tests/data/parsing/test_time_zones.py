import datetime
import io
import zoneinfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lcnn
from lcnn.data.columns.dates import DateColumn
from lcnn.data.preprocessing.schema import Schema

FRIDAY_NIGHTS = pd.date_range("2024-01-05 23:30", periods=52, freq="7D", tz="America/New_York")


def parse_weekday_and_hour(cells, column=None):
    """Return the two features, from the parsed values, of a given or a newly fitted column."""
    schema = Schema([column], True) if column else Schema.fit({"date": cells})[0]
    return schema.parse_rows({"date": cells}).numbers[:, 2:]


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series(FRIDAY_NIGHTS),
        list(map(str, FRIDAY_NIGHTS)),
        list(map(str, FRIDAY_NIGHTS[:4])),
        FRIDAY_NIGHTS.strftime("%a %b %d %H:%M:%S %Z %Y").tolist(),
        [datetime.datetime.fromisoformat(str(night)) for night in FRIDAY_NIGHTS],
        ["2024-01-05 23:30+09:00", "2024-01-12 23:30Z", "2024-01-19 23:30"],
    ],
    ids=["dtype", "text", "one offset", "ctime", "objects", "several zones"],
)
def test_date_column_has_local_weekday_and_hour(cells):
    assert_array_equal(parse_weekday_and_hour(cells), [[4, 23.5]] * len(cells))


@pytest.mark.parametrize("row_count", [4, 52])
def test_read_table_preserves_local_time(row_count):
    frame = pd.DataFrame({"date": FRIDAY_NIGHTS[:row_count], "x": 0.5})
    table = lcnn.read_table(io.StringIO(frame.to_csv(index=False)))
    assert_array_equal(Schema.fit(table)[1].numbers, Schema.fit(frame)[1].numbers)


def test_fitted_time_zone_applies_to_other_zones_and_not_to_naive_times():
    schema = Schema.from_json(Schema.fit({"date": pd.Series(FRIDAY_NIGHTS)})[0].to_json())
    for nights in (FRIDAY_NIGHTS.tz_convert("Asia/Tokyo"), FRIDAY_NIGHTS.tz_localize(None)):
        for cells in (pd.Series(nights), list(map(str, nights)), [nights[0]]):
            assert (parse_weekday_and_hour(cells, schema.columns[0]) == [4, 23.5]).all()


def test_format_1_column_keeps_utc():
    features = parse_weekday_and_hour(pd.Series(FRIDAY_NIGHTS[:1]), DateColumn("date"))
    assert_array_equal(features, [[5, 4.5]])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2037, 1, 1)),
    st.integers(-48, 56),
    st.sampled_from(["%Y-%m-%dT%H:%M%:z", "%Y%m%dT%H%M%z", "%d %b %Y, %I:%M %p UTC%:z"]),
    st.sampled_from(["Asia/Kathmandu", "Australia/Sydney", "America/St_Johns"]),
)
def test_offset_conversion_matches_zoneinfo(naive, quarter_hours, text_format, time_zone):
    offset = datetime.timezone(datetime.timedelta(minutes=15 * quarter_hours))
    written = naive.replace(second=0, microsecond=0, tzinfo=offset)
    local = written.astimezone(zoneinfo.ZoneInfo(time_zone))
    column = DateColumn("date", time_zone=time_zone)
    features = parse_weekday_and_hour([written.strftime(text_format)], column)
    assert_allclose(features, [[local.weekday(), local.hour + local.minute / 60]])


def test_onnx_converts_utc_to_fitted_time_zones(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    seconds = 1_710_054_000 + np.random.default_rng(0).integers(-(10**8), 10**8, 300)
    seconds[:2] = 1_710_053_999, 1_710_054_000  # New York's clocks change between these.
    instants = pd.to_datetime(seconds, unit="s", utc=True)
    zones = ["America/New_York", "Asia/Kolkata", "UTC"]
    X = pd.DataFrame({zone: instants.tz_convert(zone) for zone in zones})
    model = lcnn.LCNNClassifier(random_state=0).fit(X, X[zones[0]].dt.hour < 3)
    lcnn.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (probabilities,) = session.run(None, dict.fromkeys(zones, seconds[:, None].astype(float)))
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-4)
