import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lcnn
from lcnn.common.exceptions import DataError
from lcnn.data.preprocessing.schema import Schema

AGES = np.arange(60) % 49 + 1.0


def cut_ages(ages):
    return pd.DataFrame({"band": pd.cut(ages, [0, 25, 40, 50])})


@pytest.mark.parametrize("row_count", [5, 60])
@pytest.mark.parametrize("has_nan_at_fit", [False, True])
def test_missing_interval_leaves_other_rows_unchanged(row_count, has_nan_at_fit):
    schema, rows = Schema.fit(cut_ages(np.r_[AGES, [np.nan] * has_nan_at_fit]))
    for ages in (AGES[:row_count], np.r_[AGES[:row_count], np.nan]):
        codes = schema.parse_rows(cut_ages(ages)).codes
        assert_array_equal(codes[:row_count], rows.codes[:row_count])


def test_arrow_table_of_pandas_intervals_and_periods_parses_like_frame():
    frame = cut_ages(np.r_[AGES, np.nan]).assign(week=pd.period_range("2024", periods=61, freq="W"))
    schema, expected = Schema.fit(frame)
    table = pa.Table.from_pandas(frame)
    for row_count in (3, 61):
        rows = schema.parse_rows(table[:row_count])
        assert_array_equal(rows.codes, expected.codes[:row_count])
        assert_array_equal(rows.numbers, expected.numbers[:row_count])


def test_onnx_matches_intervals_with_integer_and_float_bounds(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = lcnn.LCNNClassifier(random_state=0).fit(cut_ages(np.r_[AGES[1:], np.nan]), AGES > 26)
    lcnn.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (probabilities,) = session.run(None, {"band": np.array([["(0, 25]"], ["(0.0, 25.0]"]], object)})
    assert_allclose(probabilities, model.predict_proba(cut_ages([1, 1])), atol=1e-4)


@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}, np.zeros(2), object()], ids=type)
def test_column_of_containers_is_rejected_by_name(cell):
    with pytest.raises(DataError, match=f"Column 'tags'.*got a {type(cell).__name__}"):
        Schema.fit(pd.DataFrame({"tags": [cell] * 3, "x": 0.5}))
    schema, _ = Schema.fit({"tags": ["a", "b"]})
    with pytest.raises(DataError, match="Column 'tags'"):
        schema.parse_rows(pd.DataFrame({"tags": [cell]}))


@pytest.mark.parametrize(
    ("values", "dtype", "expected_kind"),
    [
        (["a", "b", None], "Object", "categorical"),
        ([1.5, 2.5, None], "Object", "numeric"),
        ([1, -5, None], "Int128", "numeric"),
        ([10**30, 7, None], "Int128", "numeric"),
        ([[1, 2], [3, 4], None], "Array", "categorical"),
        ([[1], [3, 4], None], None, "categorical"),
        ([{"a": 1}, {"a": 2}, None], None, "categorical"),
    ],
)
def test_polars_dtype_is_read_identically_in_any_batch(values, dtype, expected_kind):
    pl = pytest.importorskip("polars")
    dtype = pl.Array(pl.Int64, 2) if dtype == "Array" else dtype and getattr(pl, dtype)
    frame = pl.DataFrame([pl.Series("x", values * 10, dtype)])
    schema, rows = Schema.fit(frame)
    assert schema.columns[0].kind == expected_kind
    assert (
        rows.numbers.size + rows.codes.size == 30
        and len(np.unique(np.c_[rows.numbers, rows.codes])) == 3
    )
    small_batch = schema.parse_rows(frame[:3])
    assert_array_equal(small_batch.numbers, rows.numbers[:3])
    assert_array_equal(small_batch.codes, rows.codes[:3])


@pytest.mark.parametrize("arrow_type", [pa.string(), pa.string_view(), pa.binary_view()])
def test_arrow_backed_pandas_column_parses_like_strings(arrow_type):
    colors = ["red", "green", None, "blue"] * 15
    schema, expected = Schema.fit(pd.DataFrame({"color": colors}))
    column = pd.arrays.ArrowExtensionArray(pa.array(colors, arrow_type))
    assert_array_equal(schema.parse_rows(pd.DataFrame({"color": column})).codes, expected.codes)
