"""Reading a table from a file in any supported format."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import quote_value
from lcnn.data.cells import get_byte_offsets, is_string_array
from lcnn.data.column_names import check_unique_names
from lcnn.data.frame import DateOrder, Frame, Notation
from lcnn.data.io import limits
from lcnn.data.io.formats.arff import ARFF_SIGNATURE, open_arff
from lcnn.data.io.formats.delimited import open_delimited
from lcnn.data.io.formats.feather import FEATHER_SIGNATURES, open_feather
from lcnn.data.io.formats.json_lines import JSON_LINES_SIGNATURE, open_json_lines
from lcnn.data.io.formats.libsvm import LIBSVM_SIGNATURE, open_libsvm, stack_matrices
from lcnn.data.io.formats.parquet import PARQUET_SIGNATURE, open_parquet, open_parquet_directory
from lcnn.data.io.formats.workbook import WORKBOOK_SIGNATURES, open_workbook
from lcnn.data.io.read_options import ReadOptions, TableStream
from lcnn.data.io.signatures import reject_unsupported_format
from lcnn.data.io.streams import ByteSource, LineReader, TableSource, open_byte_source
from lcnn.data.io.typed_table import convert_to_arrow_table
from lcnn.data.parallel import map_columns

_OFFSET_BYTES_PER_CELL = 4  # Arrow's overhead for a string, which the size limit does not count.
_LENGTH_CHECK_STRIDE = 2048


def read_table(
    source: TableSource,
    *,
    target: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: DateOrder | None = None,
    missing: Iterable[str] = (),
) -> pa.Table:
    """Read a CSV, TSV, Excel, Parquet, Feather, JSON Lines, ARFF or LIBSVM file.

    The command line uses the same reader. The format is detected from the content, as is
    compression with gzip, bzip2, xz, Zstandard or zip.

    Parameters
    ----------
    source : str, path-like or file object
        The file to read, a directory of Parquet files, or `"-"` for standard input.
    target : str, optional
        Name of the label column, used to locate the header row and the sheet. Labels that
        `lcnn fit` treats as missing are returned as null.
    header : bool, optional
        Whether the table has a header row. Without one, the columns are named `"1"`, `"2"` and
        so on. Detected by default.
    sheet : str, optional
        Name or 1-based number of the workbook sheet. Detected by default.
    separator : str, optional
        The field separator, one character. Detected by default.
    encoding : str, optional
        The text encoding. Detected by default.
    decimal : {".", ","}, optional
        The decimal mark, for ambiguous numbers such as `1,234`.
    date_order : {"dmy", "mdy", "ymd"}, optional
        The field order, for ambiguous dates such as `01/02/2024`.
    missing : iterable of str, default=()
        Additional tokens that mean a missing value.

    Returns
    -------
    pyarrow.Table
        A table that the estimators accept directly; `to_pandas()` converts it. Unambiguous
        numbers and dates are converted, and every other column remains text. A fitted model
        parses such a column as it parsed its training data; `fit` rejects it if it is ambiguous.

    Raises
    ------
    ValueError
        If a parameter is invalid, or the file is malformed, has an unsupported format or exceeds
        a size limit. The message gives the location and the cause.
    OSError
        If the file cannot be opened.
    """
    missing_tokens = (missing,) if isinstance(missing, str) else tuple(missing)
    options = ReadOptions(
        expected_names=(target,) if target else (),
        header=header,
        sheet=sheet,
        separator=separator,
        encoding=encoding,
        notation=Notation(decimal, date_order, missing_tokens),
    )
    with open_table(source, options) as table:
        return convert_to_arrow_table(read_all_chunks(table), target)


@contextmanager
def open_table(source: TableSource, options: ReadOptions) -> Iterator[TableStream]:
    """Open `source` for reading in chunks, detecting the format from the content."""
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike) and source != "-" and Path(source).is_dir():
            source_name, table = str(source), open_parquet_directory(Path(source), options)
        else:
            byte_source = stack.enter_context(open_byte_source(source))
            source_name, table = byte_source.name, _open_detected_format(byte_source, options)
        if len(table.column_names) > limits.MAX_COLUMNS:
            raise limits.build_limit_error(source_name, f"{limits.MAX_COLUMNS:,} columns")
        with _name_sheet_in_errors(table):
            yield replace(
                table, chunks=_enforce_limits(table.chunks, source_name, options.streaming)
            )


@contextmanager
def _name_sheet_in_errors(table: TableStream) -> Iterator[None]:
    """Prefix a DataError with the sheet of `table`, if its workbook has several."""
    try:
        yield
    except DataError as error:
        if table.sheet_name is None:
            raise
        raise DataError(f"Sheet {quote_value(table.sheet_name)}: {error}") from None


def read_all_chunks(table: TableStream) -> Frame:
    """Concatenate the remaining chunks of `table` into one frame."""
    check_unique_names(table.column_names, table.column_names)
    chunks = list(table.chunks)
    if not any(chunk.row_count for chunk in chunks):
        raise DataError("The table has no rows of data.")
    chunk_offsets = [0, *accumulate(chunk.row_count for chunk in chunks)]
    row_locators = [chunk.locate_row for chunk in chunks]

    def locate_row(row_index: int) -> str:
        chunk_index = bisect_right(chunk_offsets, row_index) - 1
        if locate_chunk_row := row_locators[chunk_index]:
            return locate_chunk_row(row_index - chunk_offsets[chunk_index])
        return f"row {row_index + 1}"

    def concatenate_column(column_index: int) -> pa.Array:
        return pa.concat_arrays([chunk.get_cells(column_index) for chunk in chunks])

    matrices = [chunk.matrix for chunk in chunks if chunk.matrix is not None]
    return Frame.from_columns(
        table.column_names,
        map_columns(concatenate_column, len(table.column_names), chunk_offsets[-1]),
        notation=chunks[0].notation,
        locate_row=locate_row,
        matrix=stack_matrices(matrices) if matrices else None,
    )


def _open_detected_format(source: ByteSource, options: ReadOptions) -> TableStream:
    if source.prefix.startswith(PARQUET_SIGNATURE):
        return open_parquet(source, options)
    if source.prefix.startswith(WORKBOOK_SIGNATURES):
        return open_workbook(source, options)
    if not source.prefix:
        raise DataError(f"{source.name} is empty.")
    if source.prefix.startswith(FEATHER_SIGNATURES):
        return open_feather(source, options)
    reject_unsupported_format(source.prefix, source.name)
    lines = LineReader(source, options)
    if JSON_LINES_SIGNATURE.match(lines.prefix):
        return open_json_lines(lines, options)
    if ARFF_SIGNATURE.match(lines.prefix):
        return open_arff(lines, options)
    if LIBSVM_SIGNATURE.match(lines.prefix):
        return open_libsvm(lines)
    return open_delimited(lines, options)


def _enforce_limits(chunks: Iterator[Frame], source_name: str, streaming: bool) -> Iterator[Frame]:
    """Yield `chunks`, checking cell sizes and, unless `streaming`, the cumulative size."""
    cell_count = byte_count = 0
    for chunk in chunks:
        chunk = replace(chunk, get_cells=cache(chunk.get_cells))
        cell_count += chunk.row_count * len(chunk.column_names)
        for column_index, column_name in enumerate(chunk.column_names):
            cells = chunk.get_cells(column_index)
            buffer_size = cells.get_total_buffer_size()
            byte_count += buffer_size
            if is_string_array(cells) and buffer_size > limits.MAX_CELL_BYTES:
                _check_cell_lengths(chunk, column_name, get_byte_offsets(cells))
        if not streaming:
            if cell_count > limits.MAX_CELLS_IN_MEMORY:
                raise limits.build_limit_error(source_name, f"{limits.MAX_CELLS_IN_MEMORY:,} cells")
            if byte_count - _OFFSET_BYTES_PER_CELL * cell_count > limits.MAX_BYTES_IN_MEMORY:
                raise limits.build_byte_limit_error(source_name, limits.MAX_BYTES_IN_MEMORY)
        yield chunk


def _check_cell_lengths(chunk: Frame, column_name: str, byte_offsets: np.ndarray) -> None:
    # Fast path: if each run of cells is within the limit in total, so is every cell.
    run_offsets = [*byte_offsets[::_LENGTH_CHECK_STRIDE].tolist(), int(byte_offsets[-1])]
    if max(end - start for start, end in pairwise(run_offsets)) <= limits.MAX_CELL_BYTES:
        return
    cell_lengths = np.diff(byte_offsets)
    if cell_lengths.max() > limits.MAX_CELL_BYTES:
        location = chunk.describe_row_location(int(cell_lengths.argmax()))
        raise DataError(
            f"Column {quote_value(column_name)}, {location}: the cell is longer than the limit of "
            f"{limits.MAX_CELL_BYTES >> 10} KiB."
        )
