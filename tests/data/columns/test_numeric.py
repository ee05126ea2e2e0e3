import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import lcnn
from lcnn.common.exceptions import DataError
from lcnn.data.frame import Notation
from lcnn.data.preprocessing.schema import Schema


def fit_numbers(cells, **other_columns):
    schema, rows = Schema.fit(pa.table({"x": cells, **other_columns}))
    return schema, rows.numbers[:, 0]


def parse_numbers(schema, cells):
    return schema.parse_rows(pa.table({"x": cells})).numbers[:, 0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([" 1.5 ", "+2", "1E+03", ".5"], [1.5, 2, 1000, 0.5]),
        (["1,5", "2,250", "-3"], [1.5, 2.25, -3]),
        (["1,234.5", "2,000", "1,23,456"], [1234.5, 2000, 123456]),
        (["1.234,5", "2.000", "7"], [1234.5, 2000, 7]),
        (["1\xa0234,5", "1'000", "2 000"], [1234.5, 1000, 2000]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["(1.5)", "2-", "−3", "４"], [-1.5, -2, -3, 4]),
        (["$1,200.50", "-$3", "$4"], [1200.5, -3, 4]),
        (["($2.50)", "$ (3.00)", "$ 4.00"], [-2.5, -3, 4]),
        ([f"USD {number}" for number in range(12)], range(12)),
        (["<1", "1", "7", "20", ">20"], [0.5, 1, 7, 20, 20.5]),
        (["< 0,25", "0,25", "≥3", "<=4", "~5", "6+", ">-2"], [0.245, 0.25, 3, 4, 5, 6.5, -1.5]),
        (["<$5", "$5.50", "$9", "$7", ">$1,000", "$20+"], [4.5, 5.5, 9, 7, 1000.5, 20.5]),
        (["$67,349", "$900"], [67349, 900]),
        (["67.349 €", "900 €"], [67349, 900]),
        (["1,799 €", "1,8 €"], [1.799, 1.8]),
        (["$3.499", "$4"], [3.499, 4]),
        (["12,5 %", "7 %"], [12.5, 7]),
        ([f"{number} kg" for number in range(12)], range(12)),
        (["1", "NA", "n/a", "?", " ", "-", "NULL", "#DIV/0!", "None", "NaN"], [1] + [np.nan] * 9),
    ],
)
def test_numeric_column_parses_number_formats(cells, expected):
    assert_array_equal(fit_numbers(cells)[1], expected)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=8),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.integers(0, 4),
)
def test_numeric_column_round_trips_locales_in_batch_and_per_cell(integers, marks, precision):
    expected = [1234567.5, *(integer / 10**precision for integer in integers)]
    texts = ["1,234,567.5", *(f"{value:,.{precision}f}" for value in expected[1:])]
    cells = [text.translate(str.maketrans(",.", marks)) for text in texts]
    schema, values = fit_numbers(cells)
    assert_array_equal(values, expected)
    assert_array_equal([parse_numbers(schema, [cell])[0] for cell in cells], expected)


def test_numeric_column_resolves_ambiguous_comma_only_from_other_columns():
    with pytest.raises(DataError, match="'x', row 2: '1,234' is ambiguous"):
        fit_numbers(["900", "1,234"])
    assert_array_equal(fit_numbers(["900", "1,234"], y=["0.5", "1"])[1], [900, 1234])
    assert_array_equal(fit_numbers(["900", "1,234"], y=["0,5", "1"])[1], [900, 1.234])


def test_numeric_column_rejects_ambiguous_mark_unseen_at_fit():
    point_schema, comma_schema = fit_numbers(["1.5", "2"])[0], fit_numbers(["1,5", "2"])[0]
    assert_array_equal(parse_numbers(point_schema, ["2,5", "1,234"]), [2.5, 1.234])
    assert_array_equal(parse_numbers(comma_schema, ["2.5", "1.234"]), [2.5, 1.234])
    for schema, cells in (
        (point_schema, ["1,234"]),
        (comma_schema, ["1.234"]),
        (point_schema, ["1.234", "2,5"]),
    ):
        with pytest.raises(DataError, match="ambiguous"):
            parse_numbers(schema, cells)


@pytest.mark.parametrize("numbers", [np.arange(30) / 4, np.arange(30) % 3])
def test_numeric_column_reports_invalid_cell(numbers):
    cells = [*map(str, numbers), "about 3"]
    with pytest.raises(DataError, match="row 31: 'about 3' is not a number"):
        fit_numbers(cells)
    with pytest.raises(DataError, match="row 1: 'about 3' is not a number"):
        parse_numbers(fit_numbers(cells[:-1])[0], cells[-1:])


def test_numeric_column_reuses_fitted_thousands_separator():
    schema, _ = fit_numbers(["1,234.5", "2"])
    assert_array_equal(parse_numbers(schema, ["1,234", "7"]), [1234, 7])
    with pytest.raises(DataError, match="ambiguous"):
        parse_numbers(schema, ["1,234", "2,5"])


@pytest.mark.parametrize(
    "cells",
    [
        [f"see {number}" if number % 5 == 0 else f"{number}.5" for number in range(60)],
        ["pending" if number % 4 else str(number) for number in range(60)],
        [f"{number} {'kg' if number % 2 else 'lb'}" for number in range(60)],
        [f"{'$€£'[number % 3]}{number}" for number in range(60)],
    ],
    ids=["comments", "frequent placeholder", "two units", "three currencies"],
)
def test_type_inference_detects_measurements_among_invalid_cells(cells):
    with pytest.raises(DataError, match="is not a number"):
        fit_numbers(cells)


@pytest.mark.parametrize(
    "cells",
    [
        [f"PC {index % 20}" if index % 4 == 0 else str(index % 20 + 300) for index in range(60)],
        [f"{index % 20}{'abcd'[index % 4]}" for index in range(60)],
    ],
    ids=["tickets", "seats"],
)
def test_type_inference_treats_alphanumeric_codes_as_categorical(cells):
    assert Schema.fit(pa.table({"x": cells}))[0].columns[0].kind == "categorical"


def test_numeric_column_rejects_fractions_among_percentages():
    schema, _ = fit_numbers(["12%", "0.5%"])
    assert_array_equal(parse_numbers(schema, ["0.12%", "12", "0"]), [0.12, 12, 0])
    assert_array_equal(parse_numbers(schema, [12.5, 0]), [12.5, 0])
    for cell in ("0.12", 0.12):
        with pytest.raises(DataError, match=r"'0\.12' is ambiguous among percentages"):
            parse_numbers(schema, [cell])
    workbook_metadata = Notation(date_epoch="1899-12-30").to_metadata()
    with pytest.raises(DataError, match=r"row 2: '1\.5' is ambiguous among percentages"):
        schema.parse_rows(pa.table({"x": [0, 1.5]}, metadata=workbook_metadata))


def test_numeric_column_rejects_different_unit():
    schema, _ = fit_numbers([f"{number} kg" for number in range(12)])
    with pytest.raises(DataError, match=r"'500 g' is not a number.*in kg"):
        parse_numbers(schema, ["500 g"])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(-(10**6), 10**6), st.integers(0, 3), st.sampled_from(["{}", "${}", "{}%"]))
def test_bounds_sort_around_their_number_in_any_batch(integer, precision, template):
    number = template.format(f"{integer / 10**precision:.{precision}f}").replace("$-", "-$")
    cells = [f"<{number}", number, f">{number}", *map(template.format, ["2.5", "3.5", "4.5"])]
    schema, values = fit_numbers(cells)
    assert values[0] < values[1] == integer / 10**precision < values[2]
    assert parse_numbers(schema, cells[2:3]) == values[2]


def test_bounds_without_exact_numbers_are_categories():
    assert Schema.fit({"x": ["<30", ">30"] * 20})[0].columns[0].kind == "categorical"


def test_sentinel_is_missing_in_any_spelling_and_in_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    metadata = Notation(missing_tokens=("1e3",)).to_metadata()
    X = pa.table({"x": [1000.0, 1.5, 2.5, 7.5] * 10}, metadata=metadata)
    model = lcnn.LCNNClassifier(random_state=0).fit(X, [0, 0, 1, 1] * 10)
    assert np.isnan(parse_numbers(model.schema_, ["1000", "1000.0", "1E3"])).all()
    lcnn.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (probabilities,) = session.run(None, {"x": np.array([[1000.0]])})
    assert probabilities == pytest.approx(model.predict_proba({"x": 1000.0}), abs=1e-4)
    assert_array_equal(model.predict_proba({"x": 1000.0}), model.predict_proba({"x": None}))
