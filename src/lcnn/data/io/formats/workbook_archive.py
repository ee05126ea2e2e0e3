"""What must be read from the zip archive of an .xlsx file because calamine does not report it."""

import re
import zipfile
from collections.abc import Iterator

from lcnn.data.io import limits

_READ_BUFFER_BYTES = 2**22
_ROW_NUMBER_PATTERN = re.compile(rb'row r="(\d{1,12})')
_MULTI_LETTER_COLUMN_PATTERN = re.compile(rb'c r="([A-Z]{2,7})')
# A cell element with content. One that only has a style, such as a color, is empty.
_FILLED_CELL_PATTERN = re.compile(rb'c r="([A-Z]{1,7})(\d{1,12})"[^<>]*+(?<!/)>(?!\s*</)')
_DATE_1904_PATTERN = re.compile(rb"date1904=.(1|true)")


def check_archive_size(archive: zipfile.ZipFile, source_name: str) -> None:
    """Check the limits before loading, because calamine allocates every blank between values."""
    if sum(entry.file_size for entry in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
        raise limits.build_byte_limit_error(source_name, limits.MAX_WORKBOOK_BYTES)
    for entry_name in archive.namelist():
        if (
            "worksheets/" in entry_name
            and _bound_cell_count(archive, entry_name) > limits.MAX_SHEET_CELLS
            and _count_used_cells(archive, entry_name) > limits.MAX_SHEET_CELLS
        ):
            limit = f"{limits.MAX_SHEET_CELLS:,} cells in a sheet's used range"
            raise limits.build_limit_error(source_name, limit)


def read_date_epoch(archive: zipfile.ZipFile) -> str | None:
    """Return the date that an .xlsx file stores as 0. An unformatted date is a count from it."""
    if "xl/workbook.xml" not in archive.namelist():
        return None
    uses_1904_epoch = _DATE_1904_PATTERN.search(archive.read("xl/workbook.xml"))
    return "1904-01-01" if uses_1904_epoch else "1899-12-30"


def _bound_cell_count(archive: zipfile.ZipFile, entry_name: str) -> int:
    """Return an upper bound of `_count_used_cells` that is several times faster to compute."""
    row_count, column_count = 0, 26  # Columns A to Z are assumed to be in use.
    for block in _read_blocks(archive, entry_name):
        row_count = max([row_count, *map(int, _ROW_NUMBER_PATTERN.findall(block))])
        column_labels = set(_MULTI_LETTER_COLUMN_PATTERN.findall(block))
        column_count = max([column_count, *map(_parse_column_number, column_labels)])
    return row_count * column_count


def _count_used_cells(archive: zipfile.ZipFile, entry_name: str) -> int:
    """Return the size of the range from A1 to the last row and column that have a value."""
    row_count = column_count = 0
    for block in _read_blocks(archive, entry_name):
        if references := _FILLED_CELL_PATTERN.findall(block):
            column_labels, row_numbers = map(set, zip(*references, strict=True))
            row_count = max(row_count, *map(int, row_numbers))
            column_count = max(column_count, *map(_parse_column_number, column_labels))
    return row_count * column_count


def _read_blocks(archive: zipfile.ZipFile, entry_name: str) -> Iterator[bytes]:
    with archive.open(entry_name) as entry_stream:
        while block := entry_stream.read(_READ_BUFFER_BYTES):
            yield block


def _parse_column_number(letters: bytes) -> int:
    """Convert a column label such as `AB` to its 1-based number."""
    digits = (letter - ord("A") + 1 for letter in reversed(letters))
    return sum(digit * 26**power for power, digit in enumerate(digits))
