import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from lcnn.data.preprocessing.schema import Schema

CONVERTERS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "text": lambda frame: frame.astype(str),
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "objects": lambda frame: frame.to_numpy(object),
    "lists": lambda frame: frame.to_numpy(object).tolist(),
}


def make_mixed_frame(row_count=60):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, row_count),
            "income": np.where(rng.random(row_count) < 0.2, np.nan, rng.normal(size=row_count)),
            "city": rng.choice(np.array(["Lima", "Oslo", "None", None]), row_count),
            "member": rng.random(row_count) < 0.5,
            "joined": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 9999, row_count), "h"),
            "customer": [f"c{row_index}" for row_index in range(row_count)],
        }
    )


def assert_rows_equal(actual, expected):
    assert_array_equal(actual.numbers, expected.numbers)
    assert_array_equal(actual.codes, expected.codes)


@pytest.mark.parametrize("convert_frame", CONVERTERS.values(), ids=CONVERTERS)
def test_schema_parses_every_container_identically(convert_frame):
    frame = make_mixed_frame()
    schema, expected = Schema.fit(frame)
    assert_rows_equal(Schema.fit(convert_frame(frame))[1], expected)
    assert_rows_equal(schema.parse_rows(convert_frame(frame)), expected)
    small_batch = convert_frame(frame.iloc[3:9])
    assert_rows_equal(schema.parse_rows(small_batch), expected.take_rows(slice(3, 9)))


def test_fit_returns_features_and_source_columns():
    frame = make_mixed_frame()
    schema, rows = Schema.fit(frame)
    kinds = [column.kind for column in schema.columns]
    assert kinds == ["numeric", "numeric", "categorical", "categorical", "date", "ignored"]
    assert schema.numeric_feature_sources == [0, 1, 4, 4, 4, 4]
    assert schema.categorical_feature_sources == [2, 3]
    assert schema.cardinalities == [3, 2]
    assert_array_equal(rows.numbers[:, :2], frame[["age", "income"]])
    dates = frame["joined"].dt
    assert_array_equal(
        rows.numbers[:, 3:].T, [dates.day_of_year - 1, dates.day_of_week, dates.hour]
    )
    cities = np.array([*schema.columns[2].categories, "blank"])[rows.codes[:, 0]]
    assert_array_equal(cities, frame["city"].fillna("blank"))
    assert rows.codes.dtype == np.int32 and rows.codes.flags.c_contiguous


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(0, 59), min_size=1, max_size=30),
    st.permutations(range(6)),
    st.sampled_from(["pandas", "text", "polars", "arrow"]),
)
def test_loaded_schema_parses_any_batch_and_column_order(row_indices, column_order, container):
    frame = make_mixed_frame()
    schema, expected = Schema.fit(frame)
    loaded_schema = Schema.from_json(json.loads(json.dumps(schema.to_json())))
    assert loaded_schema.columns == schema.columns
    batch = CONVERTERS[container](frame.iloc[row_indices, column_order].assign(extra=1))
    assert_rows_equal(loaded_schema.parse_rows(batch), expected.take_rows(np.array(row_indices)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_schema_does_not_copy_float_array(dtype):
    X = np.ones((5, 3), dtype)
    schema, rows = Schema.fit(X)
    assert np.shares_memory(rows.numbers, X) and schema.parse_rows(X).numbers is X
    assert Schema.from_json(schema.to_json()).columns == schema.columns


def test_fit_keeps_input_sparse_and_sums_duplicate_entries():
    X = sparse.coo_array(([1, 2, 5], ([0, 0, 1], [1, 1, 0])), shape=(2, 3))
    numbers = Schema.fit(X)[1].numbers
    assert numbers.format == "csr"
    assert_array_equal(numbers.toarray(), [[0, 3, 0], [5, 0, 0]])


def test_parse_rows_reports_absent_column_and_suggests_similar_name():
    frame = make_mixed_frame()
    schema, _ = Schema.fit(frame)
    with pytest.raises(ValueError, match=r"lacks the column 'income'.*Did you mean 'incme'"):
        schema.parse_rows(frame.rename(columns={"income": "incme"}))
    with pytest.raises(ValueError, match="X has 2 features, but Net is expecting 6"):
        schema.parse_rows(np.ones((1, 2)), estimator_name="Net")


def test_parse_rows_matches_normalized_names_one_to_one():
    frame = pd.DataFrame({"a": [1.0], "A": [2.0], "unit_price": [3.0]})
    schema, expected = Schema.fit(frame)
    renamed_frame = frame.rename(columns={"unit_price": "Unit Price "})
    assert_rows_equal(schema.parse_rows(renamed_frame), expected)
    with pytest.raises(ValueError, match="lacks the column 'A'"):
        schema.parse_rows(frame.drop(columns="A"))


def test_schema_neither_stores_nor_requires_ignored_columns():
    notes = [f"secret number {row_index} of a long story" for row_index in range(60)]
    frame = make_mixed_frame().assign(note=notes)
    schema, expected = Schema.fit(frame)
    stored = json.dumps(schema.to_json())
    assert "secret" not in stored and "c17" not in stored
    assert_rows_equal(schema.parse_rows(frame.drop(columns=["note", "customer"])), expected)


def test_summarize_column_describes_every_type():
    frame = pd.DataFrame(
        {
            "day": ["2024-01-01", "2024-01-05", "2024-02-01", None],
            "constant": "x",
            "size": ["L", "L", "S", None],
            "weight": [1.0, 2.0, 3000.0, np.nan],
        }
    )
    schema, rows = Schema.fit(frame)
    assert [schema.summarize_column(column_index, rows) for column_index in range(4)] == [
        (0.25, "2024-01-01 to 2024-02-01, median 2024-01-05"),
        (None, "constant"),
        (0.25, "'L' 50%, 'S' 25%"),
        (0.25, "1 to 3,000, median 2"),
    ]


@pytest.mark.parametrize(
    ("X", "error_type", "message"),
    [
        (np.ones(3), ValueError, "Reshape your data"),
        (pd.Series({"age": 3, "city": "Oslo"}), ValueError, r"to_frame\(\)\.T"),
        ("new.csv", ValueError, r"read_table\('new.csv'\)"),
        ({"a": [1, 2], "b": [1]}, ValueError, "columns of equal length"),
        ({"a": [1, 2], "b": "xy"}, ValueError, "columns of equal length"),
        (np.ones((0, 3)), ValueError, "0 sample"),
        (np.ones((3, 0)), ValueError, "0 feature"),
        (np.ones((2, 2)) * 1j, ValueError, "Complex data"),
        (np.array([[{"a": 1}], [2]], object), TypeError, "must be a string"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "'a' is repeated"),
        (pd.DataFrame({"a": ["x", "x"]}), ValueError, "each is constant"),
    ],
)
def test_fit_rejects_invalid_input(X, error_type, message):
    with pytest.raises(error_type, match=message):
        Schema.fit(X)


@pytest.mark.parametrize("row_count", [1, 60])
def test_parse_rows_treats_dicts_like_source_frame(row_count):
    frame = make_mixed_frame()
    schema, expected = Schema.fit(frame)
    first_record, *other_records = frame[:row_count].to_dict("records")
    records_without_nulls = [
        {name: cell for name, cell in record.items() if pd.notna(cell)} for record in other_records
    ]
    inputs = [frame[:row_count].to_dict("list"), [first_record, *records_without_nulls]]
    if row_count == 1:
        inputs.append(first_record)
    for X in inputs:
        assert_rows_equal(schema.parse_rows(X), expected.take_rows(slice(row_count)))


def test_fit_rejects_dict_of_misaligned_series():
    with pytest.raises(ValueError, match="different indexes"):
        Schema.fit({"a": pd.Series([1.0, 2.0]), "b": pd.Series([3.0, 4.0], index=[1, 0])})


def test_parse_rows_distinguishes_arrow_null_from_none_text():
    schema, rows = Schema.fit({"a": pa.array(["None", "Some", None] * 10)})
    small_batch = schema.parse_rows({"a": pa.array(["None", "Some", None])})
    assert_array_equal(small_batch.codes, rows.codes[:3])


@pytest.mark.parametrize("convert_frame", CONVERTERS.values(), ids=CONVERTERS)
@pytest.mark.parametrize("names", [["count", "price"], ["count", "title", "price", "plan"]])
def test_fast_paths_match_training_rows(convert_frame, names):
    rng = np.random.default_rng(0)
    words = rng.choice(["Red", "wine,", "café", "oak", "dry", "sweet", "old", "new"], (200, 6))
    frame = pd.DataFrame(
        {
            "count": rng.integers(9, size=200),
            "title": [None, " N/A\t", "?!", *map(" ".join, words[3:])],
            "price": [np.nan, *rng.integers(99, size=199) / 4],
            "plan": [" pro ", None, *rng.choice(["basic", "pro"], 198)],
        }
    )[names]
    schema, expected = Schema.fit(frame)
    for row_count in (3, 200):
        actual = schema.parse_rows(convert_frame(frame[:row_count]))
        assert_rows_equal(actual, expected.take_rows(slice(row_count)))
        assert_array_equal(actual.texts, expected.texts[:row_count])
    assert "title" not in names or expected.texts[:2].tolist() == [[""], [""]]


def test_pickled_schema_omits_predicted_categories():
    schema, _ = Schema.fit(pd.DataFrame({"plan": ["basic", "pro"] * 9}))
    schema.parse_rows({"plan": ["confidential"]})
    assert b"confidential" not in pickle.dumps(schema)
