"""Headers of several rows: column groups, units, and the extra rows of survey exports."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import starmap
from typing import Literal

from lcnn.data.column_names import normalize_column_name
from lcnn.data.io.grid_cells import (
    NUMERIC_PATTERN,
    YEAR_PATTERN,
    Grid,
    find_data_columns,
    get_present_cells,
    is_missing_cell,
    is_mostly_numeric,
)
from lcnn.data.io.read_options import ReadOptions

type _CellRole = Literal["number", "category", "constant", "word above numbers", "novel", "neutral"]

_MAX_HEADER_ROWS = 4
# With fewer rows below it, a row's text cannot show that it is not data.
_MIN_BODY_ROWS = 3
_MIN_CATEGORY_ROWS = 20
# SurveyMonkey writes these below each question that has a single column.
_SURVEY_PLACEHOLDERS = ("Response", "Open-Ended Response")
# A number with a bound or a unit, such as <5 or 12 kg.
_QUANTITY_PATTERN = re.compile(r"[<>≤≥~≈=$€£ +-]*\d")
_BRACKETED_PATTERN = re.compile(r"[\[(].*[\])]")


def find_header_span(grid: Grid, start_index: int, has_header: bool, options: ReadOptions) -> range:
    """Return the indices of the header's rows, given the table's first full row `start_index`.

    Without a header, the range is empty and starts at the first data row.
    """
    stop_index = start_index + has_header
    if options.header is False:
        return range(start_index, stop_index)
    while has_header and stop_index < min(len(grid), start_index + _MAX_HEADER_ROWS):
        header_rows = grid[start_index:stop_index]
        body = [row for row in grid[stop_index + 1 :] if row not in header_rows]
        if not _continues_header(grid[stop_index], header_rows, body, options):
            break
        stop_index += 1
    body = grid[stop_index:]
    data_indices = find_data_columns(body)
    for first_index in range(start_index, max(-1, stop_index - _MAX_HEADER_ROWS - 1), -1):
        rows = grid[first_index:stop_index]
        if first_index < start_index and not _may_name_columns(rows[0]):
            break
        # One full row above a headerless table was already rejected as its header.
        is_candidate = has_header or len(rows) > 1
        if is_candidate and _are_valid_names(combine_header_rows(rows, body), data_indices):
            # A vertically merged cell repeats its text in each of its rows.
            is_repeated = first_index > 0 and grid[first_index - 1] == grid[first_index]
            return range(first_index - is_repeated, stop_index)
    return range(start_index, stop_index)


def combine_header_rows(rows: Grid, body: Grid, preferred_names: Sequence[str] = ()) -> list[str]:
    """Return a name, or "", for each column of the header `rows`.

    A row that names every column by itself suffices. Otherwise a column takes its highest or
    lowest cell if that is unique, or else joins its cells. `preferred_names` take precedence.
    """
    if len(rows) == 1:
        return rows[0]
    data_indices = find_data_columns(body)
    complete_row = next((row for row in rows if _are_valid_names(row, data_indices)), None)
    columns = [
        [cell for cell in dict.fromkeys(cells) if cell]
        for cells in zip(*_fill_groups(rows), strict=True)
    ]
    preferred_keys = set(map(normalize_column_name, preferred_names))
    part_counts = Counter(part for parts in columns for part in parts)

    def select_name(column_index: int, parts: list[str]) -> str:
        parts = parts[:1] + [part for part in parts[1:] if part not in _SURVEY_PLACEHOLDERS]
        for part in parts:
            if part_counts[part] == 1 and normalize_column_name(part) in preferred_keys:
                return part
        if complete_row and complete_row[column_index]:
            return complete_row[column_index]
        for part in (*parts[:1], *parts[-1:]):
            if part_counts[part] == 1 and not YEAR_PATTERN.fullmatch(part):
                return part
        return " ".join(parts)

    return list(starmap(select_name, enumerate(columns)))


def _fill_groups(rows: Grid) -> Grid:
    """Repeat a group's name, which a merged cell stores once, above each named column after it."""
    filled_rows = [row.copy() for row in rows]
    for row_index, row in enumerate(filled_rows):
        for index in range(1, len(row)):
            has_lower_name = any(lower_row[index] for lower_row in rows[row_index + 1 :])
            starts_group = any(upper_row[index] for upper_row in rows[:row_index])
            # A vertically merged cell repeats its text, and is no group.
            follows_group = row[index - 1] != rows[-1][index - 1]
            if not row[index] and has_lower_name and follows_group and not starts_group:
                row[index] = row[index - 1]
    return filled_rows


def _continues_header(row: list[str], header_rows: Grid, body: Grid, options: ReadOptions) -> bool:
    """Return whether `row`, which is between `header_rows` and `body`, is part of the header."""
    # A cell that equals one above it is a vertically merged cell.
    new_cells = {
        index: cell
        for index, cell in enumerate(row)
        if cell and all(cell != header_row[index] for header_row in header_rows)
    }
    if not new_cells:
        return len(row) > 1
    cells_by_role: defaultdict[_CellRole, list[str]] = defaultdict(list)
    for index, cell in new_cells.items():
        role = _classify_cell(cell, get_present_cells(body, index), options.notation.missing_tokens)
        if role == "number":
            return False
        cells_by_role[role].append(cell)
    has_numbers = any(
        is_mostly_numeric(get_present_cells(body, index)) for index in range(len(row))
    )
    novel_counts, words = Counter(cells_by_role["novel"]), cells_by_role["word above numbers"]
    if sum(novel_counts[text] for text in _SURVEY_PLACEHOLDERS) > (not has_numbers):
        return True
    if cells_by_role["category"]:
        return False
    if has_numbers and _names_grouped_columns(row, header_rows, body):
        return True
    if words and all(map(_BRACKETED_PATTERN.fullmatch, new_cells.values())):
        return True
    if cells_by_role["constant"] or len(body) < _MIN_BODY_ROWS:
        return False
    # Units, or one label such as "Answer" repeated above categories that never include it.
    return (len(words) > 1 and set(words) != {"-"}) or (
        has_numbers
        and len(body) >= _MIN_CATEGORY_ROWS
        and any(
            count > 2 and all(text not in body_row for body_row in body)
            for text, count in novel_counts.items()
        )
    )


def _classify_cell(cell: str, body_cells: list[str], missing_tokens: Sequence[str]) -> _CellRole:
    """Compare `cell` with the non-missing `body_cells` below it."""
    is_numeric_column = is_mostly_numeric(body_cells)
    if cell == "-" and is_numeric_column:  # The unit of a dimensionless number.
        return "word above numbers"
    if is_missing_cell(cell) or cell.lower() in map(str.lower, missing_tokens):
        return "neutral"
    if YEAR_PATTERN.fullmatch(cell) and not any(map(YEAR_PATTERN.fullmatch, body_cells)):
        return "neutral"
    if NUMERIC_PATTERN.fullmatch(cell) or (is_numeric_column and _QUANTITY_PATTERN.match(cell)):
        return "number"
    if cell in body_cells:  # The cells of a checkbox column all equal the name of the box.
        return "constant" if len(set(body_cells)) == 1 else "category"
    return "word above numbers" if is_numeric_column else "novel"


def _names_grouped_columns(row: list[str], header_rows: Grid, body: Grid) -> bool:
    """Return whether `header_rows` leave columns without their own name, and `row` names all."""
    names = combine_header_rows(header_rows, body)
    indices = [
        index
        for index in find_data_columns(body)
        if index and names[index] in ("", names[index - 1])
    ]
    # The first column of a group is named too.
    return bool(indices) and not any(
        is_missing_cell(cell) for index in indices for cell in row[index - 1 : index + 1]
    )


def _may_name_columns(row: list[str]) -> bool:
    """Return whether `row`, above a table, has several names rather than a title or a figure."""
    return sum(map(bool, row)) > 1 and not any(
        NUMERIC_PATTERN.fullmatch(cell) and not YEAR_PATTERN.fullmatch(cell) for cell in row
    )


def _are_valid_names(row: list[str], data_indices: list[int]) -> bool:
    """Return whether `row` has a distinct name for each data column, except pandas' index."""
    names = [row[index] for index in data_indices if index or row[index]]
    return all(names) and len(set(names)) == len(names)
