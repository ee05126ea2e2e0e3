"""Excel and OpenDocument workbooks."""

import datetime
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import format_list, quote_value
from lcnn.data.cells import MISSING_TOKENS, format_cell
from lcnn.data.column_names import match_column_names
from lcnn.data.frame import Frame
from lcnn.data.io import limits
from lcnn.data.io.compression import ZIP_ERRORS, ZIP_SIGNATURE
from lcnn.data.io.formats.workbook_archive import check_archive_size, read_date_epoch
from lcnn.data.io.header_detection import (
    NumberedRow,
    TableLayout,
    count_name_matches,
    detect_layout,
    read_sample_rows,
)
from lcnn.data.io.read_options import ReadOptions, TableStream
from lcnn.data.io.row_filter import RowBlock, RowFilter
from lcnn.data.io.streams import ByteSource
from lcnn.data.typed_cells import format_mixed_cell

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # .xls
WORKBOOK_SIGNATURES = (ZIP_SIGNATURE, _OLE_SIGNATURE)

_INTEGER_RANGE = (-(2**53), 2**53)  # Beyond it, float64 cannot represent every integer.


@dataclass
class _SheetCandidate:
    sheet: CalamineSheet
    layout: TableLayout
    match_count: int  # How many of the expected names its header contains.

    @property
    def cell_count(self) -> int:
        return self.sheet.height * len(self.layout.column_names)


def open_workbook(source: ByteSource, options: ReadOptions) -> TableStream:
    """Load the workbook, select a sheet, and return a stream of its data rows."""
    try:
        source.check_size(limits.MAX_WORKBOOK_BYTES)
        notation = options.notation
        if source.prefix.startswith(ZIP_SIGNATURE):
            with zipfile.ZipFile(source.stream) as archive:
                check_archive_size(archive, source.name)
                notation = replace(notation, date_epoch=read_date_epoch(archive))
            source.stream.seek(0)
        workbook = CalamineWorkbook.from_filelike(source.stream)
        sheets = [
            workbook.get_sheet_by_name(name, load_merged_cells=True)
            for name in _find_sheet_names(workbook, options.sheet)
        ]
    except (CalamineError, *ZIP_ERRORS) as error:
        raise DataError(
            f"{source.name} is not a readable workbook ({error}). Save it again as .xlsx or CSV."
        ) from None
    selected = _select_sheet(sheets, options)
    row_filter = RowFilter(selected.layout, notation, "row")
    return TableStream(
        selected.layout.column_names,
        _read_chunks(selected.sheet, selected.layout, row_filter),
        f"workbook, sheet {quote_value(selected.sheet.name)}",
        has_header=bool(selected.layout.header_rows),
        sheet_name=selected.sheet.name if len(workbook.sheet_names) > 1 else None,
        notes=row_filter.notes,
    )


def _find_sheet_names(workbook: CalamineWorkbook, requested_name: str | None) -> list[str]:
    """Return the sheet with `requested_name` (or that number), or if None all visible sheets."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if requested_name is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    sheet_names = [sheet.name for sheet in sheets]
    (index,) = match_column_names([requested_name], sheet_names)
    if index is None and requested_name.isdecimal() and 1 <= int(requested_name) <= len(sheets):
        index = int(requested_name) - 1
    if index is None:
        raise DataError(
            f"There is no sheet {quote_value(requested_name)}. The workbook has "
            f"{format_list(sheet_names)}."
        )
    return [sheet_names[index]]


def _select_sheet(sheets: list[CalamineSheet], options: ReadOptions) -> _SheetCandidate:
    """Return the largest sheet with the most expected names. Raise DataError if it is ambiguous."""
    candidates = []
    for sheet in sheets:
        if sample_rows := read_sample_rows(_read_rows(sheet)):
            layout = detect_layout(sample_rows, options)
            header = layout.column_names if layout.header_rows else []
            match_counts = count_name_matches([header], options.expected_names)
            candidates.append(_SheetCandidate(sheet, layout, max(match_counts)))
    if not candidates:
        raise DataError("The workbook has no cells to read.")
    best = max(candidates, key=lambda candidate: (candidate.match_count, candidate.cell_count))
    matches_all_names = len(options.expected_names) == best.match_count > 1
    tied_names = [
        candidate.sheet.name
        for candidate in candidates
        if candidate.match_count == best.match_count
        and (matches_all_names or candidate.layout.column_names == best.layout.column_names)
    ]
    if len(tied_names) > 1:
        raise DataError(
            f"The sheets {format_list(tied_names)} each contain the table. Select one with --sheet."
        )
    return best


def _read_values(sheet: CalamineSheet) -> Iterator[tuple[int, list[Any]]]:
    """Yield each row's number and values. A vertically merged cell repeats in each of its rows."""
    # First row index -> (column index, last row index) of each merged range that starts there.
    merged_ranges: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    with suppress(MergedCellsNotSupported):
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            merged_ranges[top].append((left - (sheet.start or (0, 0))[1], bottom))
    # Column index -> (value, last row index) of the most recent merged range.
    active_ranges: dict[int, tuple[Any, int]] = {}
    for row_index, values in enumerate(sheet.iter_rows() if sheet.height else ()):
        for column_index, (value, bottom) in active_ranges.items():
            if row_index <= bottom:
                values[column_index] = value
        for column_index, bottom in merged_ranges.get(row_index, ()):
            if 0 <= column_index < len(values):
                active_ranges[column_index] = values[column_index], bottom
        yield row_index + 1, values


def _read_rows(sheet: CalamineSheet) -> Iterator[NumberedRow]:
    """Yield the rows as text, for layout detection."""
    for row_number, values in _read_values(sheet):
        yield row_number, [format_cell(value) or "" for value in values]


def _read_chunks(
    sheet: CalamineSheet, layout: TableLayout, row_filter: RowFilter
) -> Iterator[Frame]:
    """Yield all data rows as one frame, because a column's type depends on all of its cells."""
    first_row_number = layout.first_data_row_number
    rows = [
        [values[index] for index in layout.column_indices]
        for row_number, values in _read_values(sheet)
        if row_number >= first_row_number
    ]
    if not rows:
        return
    value_columns = list(zip(*rows, strict=True))
    text_columns = [
        pa.array([format_mixed_cell(value) or None for value in values], pa.string())
        for values in value_columns
    ]
    text_block = RowBlock(text_columns, first_row_number + np.arange(len(rows)))
    for block in row_filter.filter_blocks([text_block]):
        row_indices = (block.row_numbers - first_row_number).tolist()
        columns = [
            _restore_type([values[index] for index in row_indices], texts)
            for values, texts in zip(value_columns, block.columns, strict=True)
        ]
        yield row_filter.build_frame(replace(block, columns=columns))


def _restore_type(values: list[Any], texts: pa.Array) -> pa.Array:
    """Return `values` as numbers, dates or durations if all are of one kind, otherwise `texts`."""
    values = [
        None if isinstance(value, str) and value.strip().lower() in MISSING_TOKENS else value
        for value in values
    ]
    value_types = set(map(type, values)) - {NoneType}
    if not value_types:
        return texts
    if value_types <= {int, float}:
        numbers = np.array(values, np.float64)
        are_integers = (
            np.isnan(numbers) | (numbers == np.floor(numbers).clip(*_INTEGER_RANGE))
        ).all()
        cells = pa.array(numbers, from_pandas=True)
        return cells.cast(pa.int64()) if are_integers else cells
    if value_types <= {datetime.date, datetime.datetime}:
        return pa.array(np.array(values, "datetime64[us]"), from_pandas=True)
    return pa.array(values) if value_types == {datetime.timedelta} else texts
