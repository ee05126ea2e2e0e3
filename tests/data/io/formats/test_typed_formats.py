import io
import subprocess
import sys
from datetime import datetime, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import lcnn
from lcnn.common.exceptions import DataError
from lcnn.data.io.read_options import ReadOptions
from lcnn.data.io.training_data import ColumnRoles, read_training_data
from lcnn.data.preprocessing.schema import Schema

TABLE = pd.DataFrame({"x": [2.257, None, 3.0], "zip": ["01234", "01234", "90210"], "n": [1, 2, 3]})
EXPECTED = pa.Table.from_pandas(TABLE).to_pydict()


def build_parquet(columns, **options):
    content = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), content, **options)
    return content.getvalue()


@pytest.mark.parametrize("decimal", [None, ","])
@pytest.mark.parametrize("source", ["sheet", "mixed sheet", "decimal", "json", "objects"])
def test_typed_number_ignores_decimal_mark(source, decimal, read_content, build_sheet):
    schema, _ = Schema.fit(pa.table({"x": ["1.234,5", "2,5"]}))
    if source == "objects":
        table = pd.DataFrame({"x": [2.257, "1,5"]})
    else:
        content = {
            "sheet": lambda: build_sheet([["x"], [2.257], [1.5]]),
            "mixed sheet": lambda: build_sheet([["x"], [2.257], ["1,5"]]),
            "decimal": lambda: build_parquet({"x": [Decimal("2.257"), Decimal("1.500")]}),
            "json": lambda: '{"x": 2.257}\n{"x": 1.5}\n',
        }[source]()
        table = read_content(content, decimal=decimal)
    assert schema.parse_rows(table).numbers[:, 0].tolist() == [2.257, 1.5]


def test_sheet_columns_keep_their_types(read_content, build_sheet):
    def add_durations(workbook, sheet):
        sheet.write_column("D2", [1.5, 0.25], workbook.add_format({"num_format": "[h]:mm"}))

    rows = [["n", "x", "day", "wait"], [1, "n/a", datetime(2024, 2, 1, 6)], [-999, 0.5, None]]
    assert read_content(build_sheet(rows, add_durations), missing="-999").to_pydict() == {
        "n": [1, None],
        "x": [None, 0.5],
        "day": [datetime(2024, 2, 1, 6), None],
        "wait": [timedelta(1.5), timedelta(0.25)],
    }


def test_typed_date_sentinel_of_model_is_missing():
    schema, _ = Schema.fit(lcnn.read_table(io.StringIO("day\n2024-01-31\n"), missing="1900-01-01"))
    rows = schema.parse_rows(pa.table({"day": [datetime(1900, 1, 1), datetime(2024, 1, 1)]}))
    assert pd.isna(rows.numbers[:, 0]).tolist() == [True, False]


def test_distant_colored_cells_do_not_count_as_used(read_content, build_sheet):
    def color_cells(workbook, sheet):
        for cell in ("XFD1", "A1048576"):
            sheet.write_blank(cell, None, workbook.add_format({"bg_color": "red"}))

    assert read_content(build_sheet([["x", "y"], [1, 2]], color_cells)).shape == (1, 2)


@pytest.mark.parametrize(("target", "message"), [("y", "row 12: 'oops'"), ("z", "no column 'z'")])
def test_error_names_sheet_if_there_are_several(target, message, build_sheet):
    rows = [["x", "y"], *([index / 4, index % 2] for index in range(10)), ["oops", 1]]
    content = build_sheet(rows, lambda workbook, _: workbook.add_worksheet().write("A1", "Notes"))
    with pytest.raises(DataError, match=f"Sheet 'Data': .*{message}"):
        read_training_data(io.BytesIO(content), ColumnRoles(target), ReadOptions())


def test_int96_timestamp_beyond_nanosecond_range(read_content):
    columns = {"day": [datetime(9999, 12, 31), datetime(1500, 1, 1)]}
    content = build_parquet(columns, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_content(content).to_pydict() == columns


FREQUENCIES = ["Y", "Y-JUN", "Q", "Q-FEB", "M", "2M", "W", "W-WED", "D", "h", "min", "s"]


@pytest.mark.parametrize("frequency", FREQUENCIES)
def test_period_is_its_start(frequency, read_content):
    periods = pd.PeriodIndex(["1961-03-05 07:08", None, "2020-01-01"], freq=frequency)
    table = read_content(pd.DataFrame({"p": periods}).to_parquet())
    assert table["p"].to_pylist() == [periods[0].start_time, None, periods[2].start_time]


def test_pandas_types_are_read_without_registered_extensions(tmp_path):
    columns = {"p": pd.period_range("2020-01", periods=1, freq="M"), "i": pd.interval_range(0, 1)}
    pd.DataFrame(columns).to_parquet(path := tmp_path / "table.parquet")
    expected = [{"p": datetime(2020, 1, 1), "i": "(0, 1]"}]
    assert lcnn.read_table(path).to_pylist() == expected
    code = f"import lcnn; print(lcnn.read_table({str(path)!r}).to_pylist())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(expected)


def test_feather_equals_its_frame(tmp_path):
    table = pa.Table.from_pandas(TABLE)
    for open_writer in (pa.ipc.new_file, pa.ipc.new_stream):
        with open_writer(str(tmp_path / "table"), table.schema) as writer:
            writer.write_table(table, max_chunksize=2)
        assert lcnn.read_table(tmp_path / "table").to_pydict() == EXPECTED


def test_partitioned_parquet_equals_its_frame(tmp_path):
    TABLE.to_parquet(tmp_path, partition_cols=["zip"])
    for name in ("_SUCCESS", ".part.crc", "predictions.csv"):
        (tmp_path / name).write_text("other")
    assert lcnn.read_table(tmp_path).to_pydict() == EXPECTED


def test_parquet_parts_are_ordered_by_number_and_unified(tmp_path):
    (tmp_path / "part.9.parquet").write_bytes(build_parquet({"x": [1]}))
    (tmp_path / "part.10.parquet").write_bytes(build_parquet({"x": [1.5], "y": ["a"]}))
    assert lcnn.read_table(tmp_path).to_pydict() == {"x": [1, 1.5], "y": [None, "a"]}
    (tmp_path / "part.11.parquet").write_bytes(b"PAR1")
    with pytest.raises(DataError, match="corrupted Parquet"):
        lcnn.read_table(tmp_path)


def test_json_lines_are_flattened(read_content):
    assert read_content(TABLE.to_json(orient="records", lines=True)).to_pydict() == EXPECTED
    content = '\ufeff{"x": 1}\r\n\r\n{"x": 1.5, "home": {"city": "Köln"}}'
    assert read_content(content).to_pydict() == {"x": [1, 1.5], "home.city": [None, "Köln"]}
    content = '{"x": NaN, "home": null}\n{"x": "n/a"}\n{"x": 2.257, "home": {"floor": 3}}'
    expected = {"x": [None, None, 2.257], "home.floor": [None, None, 3]}
    assert read_content(content).to_pydict() == expected
    with pytest.raises(DataError, match="Line 2 is not a JSON object"):
        read_content('{"x": 1}\n{"x": 2,}\n')


@pytest.mark.parametrize("label", ["1.000000e+00", "+1", "1.", "10E-1"])
def test_libsvm_is_detected_with_any_number_syntax(label, read_content):
    assert read_content(f"{label} 1:2e-1\n0 1:3\n").to_pydict() == {
        "x0": [0.2, 3],
        "target": [1, 0],
    }
