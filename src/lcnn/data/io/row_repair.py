"""Repair of rows that lost a separator between two numbers, as in `14.6 9,12.5,,label`."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcnn.data.cells import match_pattern, sample_cells

_NUMBER = r"-?\d+(?:[.,]\d+)?"
_JOINED_NUMBERS = rf"^ *{_NUMBER} +{_NUMBER} *$"
_GROUPED_NUMBER_PATTERN = re.compile(r" *-?\d{1,3} \d{3}\b.*")  # A space can mark thousands.
# A column proves to be numeric if this fraction of at least this many cells are single numbers.
_MIN_NUMERIC_FRACTION, _MIN_CELL_COUNT = 0.9, 10


def split_joined_numbers(columns: list[pa.Array]) -> tuple[list[pa.Array], list[int]]:
    """Return the repaired `columns` and the indices of the repaired rows.

    A row is repaired if a numeric column holds two numbers and exactly one later cell is empty.
    The cells between those two move one column to the right.
    """
    if not any(cells.null_count for cells in columns[1:]):
        return columns, []
    columns, repaired_indices = columns.copy(), []
    later_null_counts = np.zeros(len(columns[0]), np.int32)
    for column_index in reversed(range(len(columns))):
        cells = columns[column_index]
        if ord(" ") in np.frombuffer(cells.buffers()[2] or b"", np.uint8):
            candidates = np.flatnonzero(later_null_counts == 1)
            candidates = candidates[match_pattern(cells.take(candidates), _JOINED_NUMBERS)]
            if len(candidates) and _is_numeric_column(cells):
                repaired_indices += [
                    row_index
                    for row_index in candidates.tolist()
                    if _shift_row(columns, row_index, column_index)
                ]
        if cells.null_count:
            later_null_counts += cells.is_null().to_numpy(zero_copy_only=False)
    return columns, sorted(repaired_indices)


def _shift_row(columns: list[pa.Array], row_index: int, first_index: int) -> bool:
    """Split the cell at `first_index` in place. Return False if a cell would misfit its column."""
    texts = [cells[row_index].as_py() for cells in columns[first_index:]]
    if None not in texts or _GROUPED_NUMBER_PATTERN.fullmatch(texts[0]):
        return False
    shifted_texts = [*texts[0].split(), *texts[1 : texts.index(None)]]
    for index, text in enumerate(shifted_texts, first_index):
        if bool(re.fullmatch(_NUMBER, text.strip())) != _is_numeric_column(columns[index]):
            return False
    row_mask = np.arange(len(columns[0])) == row_index
    for index, text in enumerate(shifted_texts, first_index):
        columns[index] = pc.if_else(row_mask, text, columns[index])
    return True


def _is_numeric_column(cells: pa.Array) -> bool:
    is_number = match_pattern(sample_cells(cells), rf"^ *{_NUMBER} *$")
    return len(is_number) >= _MIN_CELL_COUNT and is_number.mean() >= _MIN_NUMERIC_FRACTION
