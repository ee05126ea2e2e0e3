"""Coarse classification of text cells, for layout detection before any column has a type."""

import re

from lcnn.data.cells import AMBIGUOUS_MISSING_TOKENS, MISSING_TOKENS

# Rows of equal length, with normalized whitespace.
type Grid = list[list[str]]

# A number, amount, date or time.
NUMERIC_PATTERN = re.compile(r"[-+−(]?[$€£]?[.,]?\d[\d.,:/ '+TZ-]*([eE][+-]?\d+)?[)%]?")
YEAR_PATTERN = re.compile(r"(19|20)\d\d")


def find_data_columns(body: Grid) -> list[int]:
    """Return the indices of the columns that have more cells than a side note would."""
    return [
        index
        for index, cells in enumerate(zip(*body, strict=True))
        if sum(map(bool, cells)) > min(len(body) / 2, max(5, len(body) / 10))
    ]


def get_present_cells(rows: Grid, column_index: int) -> list[str]:
    """Return the cells of a column that are not missing-value tokens."""
    return [row[column_index] for row in rows if not is_missing_cell(row[column_index])]


def is_mostly_numeric(cells: list[str]) -> bool:
    """Return whether more than half of `cells` are numbers, amounts, dates or times."""
    return 2 * sum(bool(NUMERIC_PATTERN.fullmatch(cell)) for cell in cells) > len(cells)


def is_missing_cell(cell: str) -> bool:
    """Return whether `cell` is a missing value in a numeric column."""
    return cell.lower() in MISSING_TOKENS or cell.lower() in AMBIGUOUS_MISSING_TOKENS
