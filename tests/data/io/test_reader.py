import csv
import datetime
import gzip
import io
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from lcnn import read_table
from lcnn.common.exceptions import DataError
from lcnn.data.columns.categorical import CategoricalColumn
from lcnn.data.io import limits, streams
from lcnn.data.preprocessing.schema import Schema

COLUMN_NAMES = ["city", "size", "visits", "zip", "day", "label"]
ROWS = [
    ["Zürich", 1.5, 1200, "01234", datetime.datetime(2024, 1, 31), "yes"],
    ["São Paulo", -2.25, 7, "90210", datetime.datetime(2024, 2, 1), "no"],
    ["None", None, 35000, "01234", datetime.datetime(2023, 12, 25), "yes"],
    ["Zürich", 1000.125, 0, "00501", None, "no"],
    ["São Paulo", 3.0, 18, "90210", datetime.datetime(2024, 3, 2), "no"],
]
EXPECTED_ROWS = [dict(zip(COLUMN_NAMES, row, strict=True)) for row in ROWS]
CLEAN_CSV = """city,size,visits,zip,day,label
Zürich,1.5,1200,01234,2024-01-31,yes
São Paulo,-2.25,7,90210,2024-02-01,no
None,,35000,01234,2023-12-25,yes
Zürich,1000.125,0,00501,,no
São Paulo,3.0,18,90210,2024-03-02,no
"""
LINES = CLEAN_CSV.splitlines()


def read_content(content, **options):
    content = content.encode() if isinstance(content, str) else content
    return read_table(io.BytesIO(content), **options)


def join_lines(*lines):
    return "\n".join(lines) + "\n"


def map_lines(transform):
    return join_lines(*map(transform, LINES))


def build_workbook(*sheets, origin=(0, 0)):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for rows in sheets:
            sheet = workbook.add_worksheet()
            for row_index, row in enumerate(rows, origin[0]):
                sheet.write_row(row_index, origin[1], row)
    return content.getvalue()


def build_parquet(table):
    content = io.BytesIO()
    pyarrow.parquet.write_table(table, content)
    return content.getvalue()


def build_zip(name, content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(name, content)
    return archive.getvalue()


EUROPEAN_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")
EQUIVALENT_FILES = {
    "clean": CLEAN_CSV,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "decimal commas": EUROPEAN_CSV,
    "thousands periods": EUROPEAN_CSV.replace("1200", "1.200").replace("35000", "35.000"),
    "thousands commas": CLEAN_CSV.replace("1200", '"1,200"'),
    "separator line": "sep=;\n" + EUROPEAN_CSV,
    "windows": CLEAN_CSV.replace("\n", "\r\n").encode("cp1252"),
    "carriage returns": CLEAN_CSV.replace("\n", "\r"),
    "byte order mark": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.replace(",", "\t").encode("utf-16"),
    "zip": build_zip("data/table.csv", CLEAN_CSV),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "no final newline": CLEAN_CSV.strip(),
    "quoted": map_lines(lambda line: '"' + line.replace(",", '","') + '"'),
    "quoted and spaced": map_lines(lambda line: '"' + line.replace(",", '", "') + '"'),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "title": "Survey, spring 2024\n\n" + CLEAN_CSV,
    "padded title": "label,,,,,\n,,,,,\n" + CLEAN_CSV,
    "key-value preamble": "Target,label,,,,\nRows,5,,,,\n" + CLEAN_CSV,
    "two-level header": "Place,Figures,,,,\n" + CLEAN_CSV,
    "comments": join_lines("# exported", *LINES[:3], "# checked", *LINES[3:]),
    "units": join_lines(LINES[0], ",kg,-,,,", *LINES[1:]),
    "empty rows": join_lines(*LINES[:2], "", ",,,,,", "  ", *LINES[2:], ",,,,,", ""),
    "offset origin": ",,,,,,,\n" + map_lines(lambda line: ",," + line),
    "trailing separator": map_lines(lambda line: line + ","),
    "side notes": join_lines(LINES[0], LINES[1] + ",,check this", *LINES[2:]),
    "padded side notes": join_lines(LINES[0] + ",,Notes", *(f"{line},," for line in LINES[1:])),
    "code fence": f"```csv\n{CLEAN_CSV}```\n",
    "footer": CLEAN_CSV + "\nSource: the 2024 survey\n",
    "totals": CLEAN_CSV + "Total,1002.375,36225,,,\n",
    "repeated header": join_lines(*LINES[:3], ",,,,,", "Second region,,,,,", LINES[0], *LINES[3:]),
    "missing tokens": CLEAN_CSV.replace("None,,", "None,NA,").replace(",,no", ",n/a,no"),
    "mixed date formats": CLEAN_CSV.replace("2024-01-31", "31/01/2024").replace(
        "2024-02-01", "1 Feb 2024"
    ),
    "workbook": build_workbook([COLUMN_NAMES, *ROWS]),
    "later sheet": build_workbook(
        [["Read me"], ["First draft"]], [], [COLUMN_NAMES, *ROWS], origin=(3, 2)
    ),
    "sheet with notes": build_workbook(
        [["Survey"], [], COLUMN_NAMES, [*ROWS[0], None, "odd"], *ROWS[1:]]
    ),
    "parquet": build_parquet(pa.Table.from_pylist(EXPECTED_ROWS)),
}


@pytest.mark.parametrize("target", [None, "LABEL"])
@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_read_table_variants_match_clean_csv(content, target):
    assert read_content(content, target=target).to_pylist() == EXPECTED_ROWS


@pytest.mark.parametrize(
    "name", ["clean", "empty rows", "repeated header", "totals", "footer", "title"]
)
def test_read_table_is_invariant_to_block_size(name, monkeypatch):
    for block_size in (70, 110):
        monkeypatch.setattr(streams, "BLOCK_CHARS", block_size)
        assert read_content(EQUIVALENT_FILES[name]).to_pylist() == EXPECTED_ROWS


TEXT_CELLS = st.text("abé東 ,;|\t\"'\n#=", max_size=6).map(lambda text: f"w{text}w")
NUMERIC_CELLS = st.none() | st.floats(allow_nan=False, allow_infinity=False) | st.integers(-99, 99)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(TEXT_CELLS, NUMERIC_CELLS, TEXT_CELLS), min_size=1, max_size=12),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([40, 2**21]),
)
@example([("w,,\nw", None, "ww")], ",", "\n", csv.QUOTE_MINIMAL, "utf-8", 40)
def test_read_table_round_trips_csv(rows, separator, newline, quoting, encoding, block_size):
    rows = [("first", 0.5, "row"), *rows]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=newline, quoting=quoting)
    writer.writerows([("a", "x", "label"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_CHARS", block_size)
        table = read_content(text.getvalue().encode(encoding), target="label")
    assert [tuple(row.values()) for row in table.to_pylist()] == rows


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.tuples(TEXT_CELLS, st.none() | st.integers(-(10**9), 10**9)), max_size=8))
def test_read_table_round_trips_workbook(rows):
    rows = [("first", 0.5), *((word, number and number / 8) for word, number in rows)]
    table = read_content(build_workbook([("label", "x"), *rows]), target="label")
    assert [tuple(row.values()) for row in table.to_pylist()] == rows


@pytest.mark.parametrize(
    ("content", "expected_names", "expected_row_count"),
    [
        (join_lines(*LINES[1:]), ["1", "2", "3", "4", "5", "6"], 5),
        ("39, State-gov, a\n50, ?, b\n38, Private, a\n", ["1", "2", "3"], 3),
        ("low,red,no\nhigh,red,yes\nlow,blue,no\n", ["1", "2", "3"], 3),
        ("price,color,sold\nhigh,red,yes\nlow,blue,no\n", ["price", "color", "sold"], 2),
        ("0,1,2,3\n0.5,1.5,2.5,1\n0.1,1.1,2.1,0\n", ["0", "1", "2", "3"], 2),
        ("name,2019,2020\na,1.5,2\nb,3,4\n", ["name", "2019", "2020"], 2),
        (",x,y\n0,1.5,a\n1,2.5,b\n", ["column 1", "x", "y"], 2),
        (" 1.5  2 a\n10.5  3 b\n", ["1", "2", "3"], 2),
        ("1,5;2,5;a\n3,5;4,5;b\n", ["1", "2", "3"], 2),
        ("p,,,a\nq,u,v,b\np,u,v,a\nq,u,v,a\n", ["1", "2", "3", "4"], 4),
        pytest.param("9" * 5000 + ",a\n1,b\n", ["1", "2"], 2, id="long integer"),
        ('x\n1\n""\n3\n', ["x"], 3),
    ],
)
def test_read_table_detects_header(content, expected_names, expected_row_count):
    table = read_content(content)
    assert (table.column_names, len(table)) == (expected_names, expected_row_count)


def test_read_table_distinguishes_header_from_label_equal_to_target_name():
    rows = "0,1.5,churn\n1,2.5,stay\n2,3.5,churn\n"
    assert read_content(",x,churn\n" + rows, target="churn").shape == (3, 3)
    assert read_content("n,x,left\n" + rows, target="churn").column_names == ["n", "x", "left"]


ARFF = """% a comment
@RELATION demo
@attribute 'wall size'\treal
@attribute grade { 1 , 2 , 'n, a' }
@attribute day date "yyyy-MM-dd"
@data
1.5,2,2024-01-31
% among the rows
?,'n, a',?
"""


def test_read_table_keeps_arff_attribute_types():
    table = read_content(ARFF.replace("\n", "\r\n"))
    assert table.to_pydict() == {
        "wall size": [1.5, None],
        "grade": ["2", "n, a"],
        "day": [datetime.datetime(2024, 1, 31), None],
    }
    schema, _ = Schema.fit(table[:1])
    assert isinstance(schema.columns[1], CategoricalColumn)


def test_read_table_returns_dense_libsvm_features():
    table = read_content("# comment\n-1\n+1 1:0.5 3:2 # trailing comment\n")
    assert table.to_pydict() == {"x0": [0, 0.5], "x1": [0, 0], "x2": [0, 2], "target": [-1, 1]}


def test_read_table_options_resolve_ambiguous_cells():
    content = 'x;day;z\n"1,234";01/02/2024;-999\n2;03/04/2024;5\n'
    table = read_content(content, decimal=".", date_order="mdy", missing=["-999"])
    assert table.to_pylist()[0] == {"x": 1234, "day": datetime.datetime(2024, 1, 2), "z": None}


def test_read_table_leaves_ambiguous_column_for_schema_to_parse():
    schema, _ = Schema.fit(pa.table({"x": ["1.234,5"], "day": ["31/01/2024"]}))
    row = read_content("x;day\n2.500;01/02/2024\n")
    assert_array_equal(schema.parse_rows(row).numbers[0, :3], [2500, 19754, 31])
    with pytest.raises(DataError, match=r"'2\.500' is ambiguous"):
        Schema.fit(row)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("14.6 9,12.5,,b", [14.6, 9, 12.5, "b"]),
        ("1,14.6 9,b,", [1, 14.6, 9, "b"]),
        ("14 600,12.5,,b", [14_600, 12.5, None, "b"]),
        ("14.6 9,12.5,3,b", ["14.6 9", 12.5, 3, "b"]),
        ("14.6 9,12.5,3,", ["14.6 9", 12.5, 3, None]),
    ],
)
def test_read_table_restores_lost_separator_only_if_row_proves_it(line, expected):
    table = read_content("x,y,z,label\n" + "1.5,2,3,a\n" * 20 + line)
    assert list(table.to_pylist()[-1].values()) == expected


def test_read_table_preserves_digits_of_long_ids():
    assert read_content("id,x\n12345678901234567891,1\n")["id"].to_pylist() == [
        "12345678901234567891"
    ]


MALFORMED_FILES = {
    "short row": (
        join_lines(*LINES[:3], "Lima,2", *LINES[3:]),
        "Line 4 has 2 cells, but the header has 6",
    ),
    "long row": (CLEAN_CSV + "Lima, Peru,1,2,01234,,no\n", "Line 7 has 7 cells"),
    "every row long": ("x,label\n1,5,a\n2,5,b\n", "Line 2 has 3 cells"),
    "truncated row": (CLEAN_CSV + "Lim", "Line 7 has 1 cell"),
    "short row after multiline cell": ('a,b\n"x\ny",1\nz\n', "Line 4 has 1 cell"),
    "unclosed quote": (CLEAN_CSV.replace("None", '"None'), "Line 4 opens a quote"),
    "unclosed quote in last cell": (CLEAN_CSV[:-3] + '"no\n', "Line 6 opens a quote"),
    "ditto marks": ('a,b,c\nx,1,2\n",3,4\n",5,6\n', "Line 3 opens a quote"),
    "two stray quotes": ('a,b,c\n"x,1,2\n' + "y,3,4\n" * 4 + '5",6,7\n', "Line 2 opens a quote"),
    "duplicate column name": (
        CLEAN_CSV.replace("zip", "size"),
        "'size' is repeated, in columns 2 and 4",
    ),
    "empty": (b"", "is empty"),
    "blank": ("\n \n", "no rows"),
    "header only": (LINES[0], "no rows"),
    "image": (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "is an image"),
    "binary": (bytes(range(256)), "Line 3 .* is not utf-8 text"),
    "html": ('<html><table border="1"><tr><td>a', "is HTML"),
    "json": ('[{"a": 1, "label": "x"}]', "is JSON"),
    "truncated gzip": (gzip.compress(CLEAN_CSV.encode())[:-20], "truncated"),
    "truncated workbook": (EQUIVALENT_FILES["workbook"][:-300], "not a readable workbook"),
    "truncated parquet": (EQUIVALENT_FILES["parquet"][:-30], "corrupted Parquet"),
    "duplicate sheets": (
        build_workbook([COLUMN_NAMES, *ROWS], [COLUMN_NAMES, *ROWS[:2]]),
        "--sheet",
    ),
    "arff": (ARFF + "1,7,?\n", "Line 10 has '7' for 'grade'"),
    "libsvm": ("1 1:2\n0 2:1\n1 2:x\n0 1:1\n", "Line 3 is not"),
    "long cell": ("a,b\n" + "1,2\n" * 300 + "x" * 200_000 + ",1\n", "line 302.*limit of 128 KiB"),
    "long line": (gzip.compress(b"1," * 5_000_000), "Line 1 is longer than the limit"),
    "too many columns": ("a," * 60_000 + "\n", "limit is 50,000"),
    "large used range": (
        build_workbook([["a"]] + [[]] * 9000 + [[None] * 16_000 + [1]]),
        "used range",
    ),
    "large feature index": ("1 999999999:1\n", "limit is 2,000,000"),
}


@pytest.mark.parametrize(
    ("content", "expected_message"), MALFORMED_FILES.values(), ids=MALFORMED_FILES
)
def test_read_table_reports_cause_of_malformed_file(content, expected_message):
    with pytest.raises(DataError, match=expected_message):
        read_content(content, target="label")


def test_read_table_repeats_vertically_merged_cell():
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row("C3", ["region", "x"])
        sheet.merge_range("C4:C5", "North")
        sheet.write_column("D4", [1, 2, 3])
    assert read_content(content.getvalue()).to_pydict() == {
        "region": ["North", "North", None],
        "x": [1, 2, 3],
    }


def test_read_table_selects_sheet_by_name():
    content = MALFORMED_FILES["duplicate sheets"][0]
    assert read_content(content, sheet="sheet2").to_pylist() == EXPECTED_ROWS[:2]
    with pytest.raises(DataError, match="has 'Sheet1', 'Sheet2'"):
        read_content(content, sheet="Data")


def test_read_table_limits_decoded_size_of_parquet_dictionary(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES_IN_MEMORY", 2**24)
    repeated = pa.DictionaryArray.from_arrays(pa.repeat(0, 20_000), ["x" * 10**5])
    content = io.BytesIO()
    pyarrow.parquet.write_table(pa.table({"a": repeated}), content, store_schema=False)
    with pytest.raises(DataError, match="limit of 16 MiB"):
        read_content(content.getvalue())


@pytest.mark.parametrize("cell", [" a", "a ", "\ta"])
def test_read_table_trims_padded_cell_at_end_of_long_column(cell):
    table = read_content("x,y\n" + "a,1\n" * 40_000 + f"{cell},1\n")
    assert table["x"].unique().to_pylist() == ["a"]


def test_read_table_limits_decompressed_size(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES_IN_MEMORY", 2**24)
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 2**20)
    with pytest.raises(DataError, match="limit of 16 MiB"):
        read_content(gzip.compress(b"a,b\n" + b"1,2\n" * 2**23, 1))
    with pytest.raises(DataError, match="limit of 1 MiB"):
        read_content(build_zip("xl/sharedStrings.xml", " " * 2**21))


def test_read_table_returns_missing_labels_of_target_as_null():
    text = "mass,sex\n3.5,male\nNA,NA\n4.5,female\n"
    assert read_content(text, target="Sex")["sex"].to_pylist() == ["male", None, "female"]
    assert read_content(text)["sex"].to_pylist() == ["male", "NA", "female"]


def test_reading_text_file_issues_no_resource_warning(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a,b\n1,2\n3,4\n")
    code = "import sys, lcnn; lcnn.read_table(sys.argv[1])"
    command = [sys.executable, "-W", "always::ResourceWarning", "-c", code, path]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""
