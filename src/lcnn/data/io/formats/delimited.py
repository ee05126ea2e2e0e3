"""CSV, TSV and other delimited text."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from lcnn.common.exceptions import DataError
from lcnn.data.io import limits
from lcnn.data.io.header_detection import (
    NumberedRow,
    TableLayout,
    count_name_matches,
    detect_layout,
    read_sample_rows,
)
from lcnn.data.io.read_options import ReadOptions, TableStream
from lcnn.data.io.row_filter import RowBlock, RowFilter, build_row_length_error
from lcnn.data.io.streams import LineReader
from lcnn.data.parallel import get_thread_count

# In tie-breaking order: a comma is more likely than the first three to occur inside a cell.
_SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", "|": "pipes", ",": "commas", " ": "spaces"}
_SEPARATOR_SAMPLE_CHARS = 2**18
_MAX_COINCIDENT_SEPARATORS = 8


def open_delimited(lines: LineReader, options: ReadOptions) -> TableStream:
    """Detect the separator and the layout, and return a stream of the data rows."""
    separator = options.separator or _detect_separator(lines.prefix, options.expected_names)
    sample_rows = read_sample_rows(_read_rows(lines, separator))
    if not sample_rows:
        raise DataError("The file has no rows, only blank lines or separators.")
    layout = detect_layout(sample_rows, options)
    lines.seek_line(layout.first_data_row_number)
    row_filter = RowFilter(layout, replace(options.notation, delimiter=separator), "line")
    blocks = row_filter.filter_blocks(_read_blocks(lines, separator, layout))
    separator_name = _SEPARATOR_NAMES.get(separator, separator)
    return TableStream(
        layout.column_names,
        (row_filter.build_frame(row_filter.repair_rows(block)) for block in blocks),
        f"text separated by {separator_name}, {lines.describe_encoding()}",
        has_header=bool(layout.header_rows),
        encoding=lines.encoding,
        guessed_cell=lines.guessed_cell,
        notes=row_filter.notes,
    )


def _detect_separator(prefix: str, expected_names: tuple[str, ...]) -> str:
    """Return the separator that yields most `expected_names`, then most rows of equal length."""
    sample = prefix[: prefix.find("\n", _SEPARATOR_SAMPLE_CHARS) + 1 or None]
    non_numeric_names = [name for name in expected_names if not name.isdecimal()]

    def score_separator(separator: str) -> tuple[int, bool, float]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(islice(filter(None, _parse_records(io.StringIO(sample), separator)), 100))
        length_counts = Counter(len(cells) for cells in rows if len(cells) > 1)
        consistency = max(length_counts.values(), default=0) / max(1, len(rows))
        match_count = max(count_name_matches(rows[:30], non_numeric_names))
        if separator == " ":  # Spaces also occur between words, so they need more evidence.
            return match_count if consistency > 0.9 else 0, consistency > 0.9, consistency - 0.6
        return match_count, consistency > 0.3, consistency

    candidates = (
        separator for separator in _SEPARATOR_NAMES if separator in sample or separator == ","
    )
    return max(candidates, key=score_separator)


def _parse_records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _read_rows(lines: LineReader, separator: str) -> Iterator[NumberedRow]:
    """Yield each record that is not a blank line, with the number of its first line."""
    record_lines: list[str] = []

    def track_lines() -> Iterator[str]:
        continuation_length = 0
        for line in lines:
            continuation_length = continuation_length + len(line) if record_lines else 0
            record_lines.append(line)
            if continuation_length > limits.MAX_LINE_BYTES:
                raise csv.Error
            yield line

    try:
        for cells in _parse_records(track_lines(), separator):
            line_number = lines.line_number - len(record_lines) + 1
            if len(record_lines) > 1 or (cells and cells[-1].endswith("\n")):
                _check_quotes_closed(record_lines, len(cells), separator, line_number)
            if not record_lines[0].isspace():
                yield line_number, cells
            record_lines.clear()
    except csv.Error:
        raise DataError(
            f"Line {lines.line_number - len(record_lines) + 1} has a cell longer than the limit "
            f"of {limits.MAX_CELL_BYTES >> 10} KiB, or a quote that is never closed."
        ) from None


def _check_quotes_closed(
    record_lines: list[str], cell_count: int, separator: str, line_number: int
) -> None:
    """Reject an unclosed quote, which would merge the following rows into one multiline cell."""
    line_cells = [line.removesuffix("\n").split(separator) for line in record_lines]
    # Each line of a valid record can have a full row's separators by chance, if those are few.
    are_separate_rows = (
        cell_count > 2
        and all(len(cells) == cell_count for cells in line_cells)
        and (
            any('"' in cells for cells in line_cells)  # Ditto marks.
            or (len(record_lines) - 1) * (cell_count - 1) > _MAX_COINCIDENT_SEPARATORS
        )
    )
    closed_pattern = rf'(?:[^"]*+"(?:[^"]|"")*+" *?(?=[\n{re.escape(separator)}]))*+[^"]*+'
    if are_separate_rows or not re.fullmatch(closed_pattern, "".join(record_lines)):
        raise DataError(
            f'Line {line_number} opens a quote (") that is not closed. Close or delete the quote.'
        )


def _read_blocks(lines: LineReader, separator: str, layout: TableLayout) -> Iterator[RowBlock]:
    """Parse blocks speculatively on threads, assuming that each ends at a record boundary.

    If Arrow cannot parse a block, the pending blocks are unread and Python parses that block.
    """
    pending: deque[tuple[bytes, range, Future[list[pa.Array] | None]]] = deque()
    thread_count = get_thread_count()
    with ThreadPoolExecutor(thread_count) as pool:
        while True:
            first_line_number = lines.line_number + 1
            if block := lines.read_block():
                line_numbers = range(first_line_number, lines.line_number + 1)
                future = pool.submit(_parse_with_arrow, block, len(line_numbers), separator, layout)
                pending.append((block, line_numbers, future))
                if len(pending) <= thread_count:
                    continue
            if not pending:
                return
            block, line_numbers, future = pending.popleft()
            if (columns := future.result()) is not None:
                yield RowBlock(columns, np.arange(line_numbers.start, line_numbers.stop))
            elif not block.isspace():
                lines.unread_block(block + b"".join(later_block for later_block, _, _ in pending))
                pending.clear()
                yield _parse_with_python(lines, line_numbers[-1], separator, layout)


def _parse_with_arrow(
    block: bytes, line_count: int, separator: str, layout: TableLayout
) -> list[pa.Array] | None:
    """Fast path: return the table's columns, or None unless each line is one complete row."""
    if separator == " " or not separator.isascii() or layout.grid_width == 1:
        return None
    if b'"' in block and _has_padded_quote(block, separator):
        return None  # Arrow treats a quote after a space as part of the cell.
    column_names = [str(index) for index in range(layout.grid_width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 1, column_names=column_names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(column_names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != line_count or (table[-1][-1].as_py() or "").endswith("\n"):
        return None
    return [table[index].chunk(0) for index in layout.column_indices]


def _has_padded_quote(block: bytes, separator: str) -> bool:
    """Return whether a cell of `block` may start with spaces followed by a quote."""
    # Comparing byte pairs is several times faster than `in`, and usually finds no match.
    pair_views = (
        np.frombuffer(block, "<u2", (len(block) - offset) // 2, offset) for offset in (0, 1)
    )
    if not any((pairs == int.from_bytes(b' "', "little")).any() for pairs in pair_views):
        return False
    byte_values = np.frombuffer(block, np.uint8)
    space_indices = np.flatnonzero((byte_values[:-1] == ord(" ")) & (byte_values[1:] == ord('"')))
    return bool(np.isin(byte_values[space_indices - 1], list(f" \n{separator}".encode())).any())


def _parse_with_python(
    lines: LineReader, last_line_number: int, separator: str, layout: TableLayout
) -> RowBlock:
    """Slow path: parse through `last_line_number`, allowing ragged and multiline rows."""
    rows, end_index = [], layout.column_indices[-1] + 1
    for line_number, cells in _read_rows(lines, separator):
        # Extra cells after an empty cell are side notes. Adjacent to the table, they indicate
        # that the row's cells are shifted.
        if len(cells) > layout.grid_width and cells[end_index].strip():
            cell_count = len(cells) - (layout.grid_width - end_index)
            raise build_row_length_error(line_number, cell_count, layout)
        rows.append((line_number, cells[: layout.grid_width]))
        if lines.line_number >= last_line_number:
            break
    return RowBlock.from_rows(rows, layout, record_lengths=True)
