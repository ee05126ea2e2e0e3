"""Fuzz targets of the file readers."""

import io
import zipfile
import zlib
from compression import bz2, gzip, lzma, zstd
from datetime import datetime

import pandas as pd
import xlsxwriter

from lcnn import read_table
from lcnn.data.io.read_options import ReadOptions
from lcnn.data.io.reader import open_table, read_all_chunks
from lcnn.data.io.training_data import ColumnRoles, read_training_data

ROWS = '1.5,2024-01-31,"Köln, DE",a\n-2,,Bonn,b\n3e2,2024-02-01,"two\nlines",a\nNA,2024-03-01,x,b\n'
CSV = "x,day,city,y\n" + ROWS
DELIMITED_SEEDS = [
    CSV.encode(),
    ROWS.encode(),
    f"Title\n\n{CSV},,,\n# note\n{CSV}Total,5,,\n".encode(),
    f"Size,,Where,y\nmin,(day),Response,Response\n{ROWS}".encode(),
    "x;n;y;;Notes\r\n1,5;1.200;é;;see\r\n2,5;7;b;;\r\n".encode("cp1252"),
    b" 1.5  2 a\n10.5  3 b\n",
]
ARFF = rb"""% comment
@relation r
@attribute x integer
@attribute 'the day' date "dd/MM/yyyy HH:mm Z"
@attribute iso date
@attribute note string
@attribute y {a, 'b c'}
@data
0.7,'01/02/2024 10:00 +0100',2024-01-31,'it\'s \u00e9\101',a % comment
?	?	?	word	'b c', {2}
{0 1, 4 a}
1,?,?,x,a
"""
LIBSVM_SEEDS = [b"# c\n1.0e+00 1:0.5 3:2 # d\n-1\n+1 qid:2 2:1e-3\n", b"0 0:1 7:2\n1 1:1\n0 2:5\n"]
FRAME = pd.DataFrame(
    {
        "x": [1.5, None, 3],
        "month": pd.period_range("2020-01", periods=3, freq="M"),
        "day": pd.date_range("2020", periods=3),
        "y": ["a", "b", "a"],
    }
)
SHEET_ENTRY = "xl/worksheets/sheet1.xml"


def read_file(content):
    for expected_names in ((), ("y",)):
        with open_table(io.BytesIO(content), ReadOptions(expected_names)) as table:
            read_all_chunks(table)
    if zlib.crc32(content) % 8 == 0:  # Type inference costs several times as much as reading.
        read_table(io.BytesIO(content))
        read_training_data(io.BytesIO(content), ColumnRoles("y"), ReadOptions())


def build_workbook():
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.merge_range("A1:A2", "y")
        sheet.merge_range("B1:C1", "group")
        sheet.write_row("B2", ["x", "day", None, "note"])
        for index, value in enumerate([2.257, "n/a", 3, True]):
            sheet.write_row(2 + index, 0, ["ab"[index % 2], value, datetime(2024, 1, 1 + index)])
    return content.getvalue()


def build_zip(entries):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, entry in entries.items():
            archive.writestr(zipfile.ZipInfo(name), entry)
    return content.getvalue()


def build_container_seeds():
    feather = io.BytesIO()
    FRAME.to_feather(feather, compression="uncompressed")
    return [
        *(module.compress(CSV.encode()) for module in (bz2, gzip, lzma, zstd)),
        build_zip({"table.csv": CSV}),
        build_workbook(),
        FRAME.to_parquet(),
        feather.getvalue(),
        b'{"x": 1, "d": "2024-01-31", "o": {"l": [1]}, "y": "a"}\n{"x": 2.5, "y": "b"}\n',
    ]


with zipfile.ZipFile(io.BytesIO(build_workbook())) as workbook_archive:
    WORKBOOK_ENTRIES = {name: workbook_archive.read(name) for name in workbook_archive.namelist()}


def read_sheet(content):
    read_file(build_zip(WORKBOOK_ENTRIES | {SHEET_ENTRY: content}))


TARGETS = {
    "delimited": (DELIMITED_SEEDS, read_file),
    "arff": ([ARFF], read_file),
    "libsvm": (LIBSVM_SEEDS, read_file),
    "workbook": ([WORKBOOK_ENTRIES[SHEET_ENTRY]], read_sheet),
    "containers": (build_container_seeds(), read_file),
}
