"""Locating a table in a grid of text cells: its header row, first data row and columns."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import dropwhile, groupby, pairwise

from lcnn.common.exceptions import DataError
from lcnn.data.cells import normalize_whitespace
from lcnn.data.column_names import normalize_column_name
from lcnn.data.io import limits
from lcnn.data.io.grid_cells import (
    NUMERIC_PATTERN,
    YEAR_PATTERN,
    Grid,
    find_data_columns,
    get_present_cells,
    is_missing_cell,
    is_mostly_numeric,
)
from lcnn.data.io.multirow_header import combine_header_rows, find_header_span
from lcnn.data.io.read_options import ReadOptions

# A row's 1-based number in its file, and its cells.
type NumberedRow = tuple[int, list[str]]

# The size of the sample from which the layout is detected.
_MAX_SAMPLE_ROWS = 200
_MAX_SAMPLE_CELLS = 200_000
_MAX_HEADER_SEARCH_ROWS = 100
_MAX_INTEGER_NAME_DIGITS = 18


@dataclass(frozen=True)
class TableLayout:
    """The position of a table in its grid."""

    column_names: list[str]
    column_indices: list[int]  # The grid columns that belong to the table.
    grid_width: int  # The cell count of the table's first row, including cells outside the table.
    header_rows: list[list[str]]  # The header's cells in the table's columns. Empty without one.
    first_data_row_number: int
    preamble_row_numbers: list[int]  # The non-empty rows above the table, such as a title.
    margin_cells: list[str]  # The non-empty cells of the first row that are outside the table.


def read_sample_rows(rows: Iterable[NumberedRow]) -> list[NumberedRow]:
    """Return the first non-empty `rows`, as many as `detect_layout` needs."""
    sample_rows, cell_count = [], 0
    for row_number, cells in rows:
        cell_count += len(cells)
        if any(cell.strip() for cell in cells):
            sample_rows.append((row_number, cells))
        if len(sample_rows) == _MAX_SAMPLE_ROWS or (
            cell_count > _MAX_SAMPLE_CELLS and len(sample_rows) > 5
        ):
            break
    return sample_rows


def detect_layout(sample_rows: Sequence[NumberedRow], options: ReadOptions) -> TableLayout:
    """Detect the table's layout from the result of `read_sample_rows`."""
    row_numbers = [row_number for row_number, _ in sample_rows]
    row_lengths = [len(cells) for _, cells in sample_rows]
    max_length = max(row_lengths)
    if max_length > limits.MAX_COLUMNS:
        raise DataError(
            f"The table has {max_length:,} columns; the limit is {limits.MAX_COLUMNS:,}."
        )
    grid = [
        [normalize_whitespace(cell) for cell in cells] + [""] * (max_length - len(cells))
        for _, cells in sample_rows
    ]
    start_index, has_header = _find_table_start(grid, row_lengths, options)
    header_span = find_header_span(grid, start_index, has_header, options)
    start_index, data_index = header_span.start, header_span.stop
    grid_width = max(row_lengths[start_index : max(data_index, start_index + 1)])
    if header_rows := grid[start_index:data_index]:
        body = [row for row in grid[data_index:] if row not in header_rows]
        preferred_names = (*options.expected_names, *options.known_names)
        first_row = combine_header_rows(header_rows, body, preferred_names)
        column_indices = _find_table_columns(first_row[:grid_width], body, options.expected_names)
        column_names = [first_row[index] or f"column {index + 1}" for index in column_indices]
    else:
        first_row, column_indices = grid[start_index], list(range(grid_width))
        column_names = [str(index + 1) for index in column_indices]
    table_indices = set(column_indices)
    return TableLayout(
        column_names=column_names,
        column_indices=column_indices,
        grid_width=grid_width,
        header_rows=[[row[index] for index in column_indices] for row in header_rows],
        first_data_row_number=row_numbers[data_index] if data_index < len(grid) else sys.maxsize,
        preamble_row_numbers=row_numbers[:start_index],
        margin_cells=[
            cell for index, cell in enumerate(first_row) if cell and index not in table_indices
        ],
    )


def count_name_matches(rows: Sequence[Sequence[str]], expected_names: Sequence[str]) -> list[int]:
    """Count the `expected_names` in each leading row. The result is never empty."""
    expected_keys = {normalize_column_name(name) for name in expected_names}
    match_counts = []
    for cells in rows[:_MAX_HEADER_SEARCH_ROWS] if expected_keys else ():
        keys = map(normalize_column_name, cells[: limits.MAX_COLUMNS])
        match_counts.append(len(expected_keys.intersection(keys)))
        if match_counts[-1] == len(expected_keys) > 3:
            break
    return match_counts or [0]


def _find_table_start(grid: Grid, row_lengths: list[int], options: ReadOptions) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether that row is a header."""
    filled_counts = [sum(map(bool, row)) for row in grid]
    # The most frequent number of non-empty cells in a row. The larger number wins a tie.
    modal_count = max(Counter(filled_counts).items(), key=lambda item: (item[1], item[0]))[0]
    if options.header is not False:
        header_index = _find_header_by_name(
            grid, filled_counts, modal_count, options.expected_names
        )
        if header_index is not None:
            return header_index, True

    def is_table_row(row_index: int) -> bool:
        row, filled_count = grid[row_index], filled_counts[row_index]
        if row[0].startswith("#") and row_lengths[row_index] != row_lengths[-1]:
            return False
        if filled_count >= min(modal_count, max(3, modal_count - 1)):
            return True
        if filled_count == modal_count - 1 > 1 and not row[0]:  # pandas' index column has no name.
            return True
        # A row with many empty cells is still data if its cells resemble those below.
        allows_numeric = not options.expect_header or 2 * filled_count > modal_count
        return row_lengths[row_index] >= modal_count and any(
            sum(later_row[column_index] == cell for later_row in grid[row_index + 1 :]) > 1
            or (allows_numeric and NUMERIC_PATTERN.fullmatch(cell))
            for column_index, cell in enumerate(row)
            if cell
        )

    start_index = next(filter(is_table_row, range(len(grid))), 0)
    if options.header is not None:
        return start_index, options.header
    first_row = grid[start_index]
    body = [row for row in grid[start_index + 1 :] if row != first_row]
    max_body_rows = max(10, 10_000 // len(first_row))
    return start_index, _is_header_row(first_row, body[:max_body_rows], options.expect_header)


def _find_header_by_name(
    grid: Grid, filled_counts: list[int], modal_count: int, expected_names: Sequence[str]
) -> int | None:
    """Return the index of the row with the most `expected_names`, unless it is a title or data."""
    # A decimal name is a column number, so a row that contains it need not be the header.
    match_counts = count_name_matches(
        grid, [name for name in expected_names if not name.isdecimal()]
    )
    if not (max_match_count := max(match_counts)):
        return None
    candidates = [index for index, count in enumerate(match_counts) if count == max_match_count]
    # A title or a label may repeat the target's name, so the fullest row wins. An empty first
    # cell counts as filled, because pandas' index column has no name.
    row_index = max(
        candidates, key=lambda index: min(filled_counts[index] + (not grid[index][0]), modal_count)
    )
    row = grid[row_index]
    is_title = filled_counts[row_index] == 1 < modal_count and row[0]
    is_data = max_match_count == 1 < len(candidates) and any(map(NUMERIC_PATTERN.fullmatch, row))
    return None if is_title or is_data else row_index


def _is_header_row(row: list[str], body: Grid, expect_header: bool) -> bool:
    """Decide by vote: each column compares its cell of `row` with its cells of `body`."""
    header_votes = data_votes = 0
    integers = []
    for column_index, cell in enumerate(row):
        body_cells = get_present_cells(body, column_index)
        if is_mostly_numeric(body_cells) and not NUMERIC_PATTERN.fullmatch(cell):
            body_cells = list(dropwhile(cell.__eq__, body_cells))  # A vertically merged name.
        if is_missing_cell(cell) or not body_cells:
            continue
        if YEAR_PATTERN.fullmatch(cell) and not any(map(YEAR_PATTERN.fullmatch, body_cells)):
            header_votes += 1
        elif cell.isdecimal() and len(cell) <= _MAX_INTEGER_NAME_DIGITS:
            integers.append(int(cell))
        elif cell in body_cells or NUMERIC_PATTERN.fullmatch(cell):
            data_votes += 1
        elif is_mostly_numeric(body_cells):
            header_votes += 2
        elif expect_header and 2 * len(set(body_cells)) <= len(body_cells):
            header_votes += 1
    # Names such as 0, 1, 2, 3 increase in equal steps, which data rarely does.
    steps = {following - preceding for preceding, following in pairwise(integers)}
    allows_integer_names = expect_header or any("." in cell for cells in body for cell in cells)
    if allows_integer_names and len(integers) >= 4 and len(steps) == 1 and min(steps) > 0:
        header_votes += 1
    else:
        data_votes += len(integers)
    if header_votes == data_votes:
        return expect_header and not any(map(NUMERIC_PATTERN.fullmatch, row))
    return header_votes > data_votes


def _find_table_columns(header: list[str], body: Grid, expected_names: Sequence[str]) -> list[int]:
    """Return the indices of the table's columns, excluding margins and side notes."""
    expected_keys = {normalize_column_name(name) for name in expected_names}
    filled_counts = [sum(bool(row[index]) for row in body) for index in range(len(header))]
    is_dense = [2 * count > len(body) for count in filled_counts]
    data_indices = set(find_data_columns(body))
    # Empty columns split the grid into runs of adjacent columns.
    groups = groupby(range(len(header)), lambda index: bool(header[index] or filled_counts[index]))
    runs = [list(indices) for is_filled, indices in groups if is_filled]
    table_runs = [
        run
        for run in runs
        if any(
            header[index]
            and (index in data_indices or normalize_column_name(header[index]) in expected_keys)
            for index in run
        )
    ]
    column_indices: list[int] = []
    for run in table_runs or runs:
        if core_indices := [index for index in run if header[index] or is_dense[index]]:
            column_indices += range(core_indices[0], core_indices[-1] + 1)
    return column_indices
