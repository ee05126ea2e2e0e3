"""Removing non-data rows from a table's body: empty rows, comments, repeated headers, totals."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import format_count, format_list
from lcnn.data.cells import get_first_bytes, normalize_whitespace, to_boolean_mask
from lcnn.data.frame import Frame, Notation
from lcnn.data.io.header_detection import NumberedRow, TableLayout
from lcnn.data.io.row_repair import split_joined_numbers

_PROSE_PATTERN = re.compile(r"\D.*[ :].*", re.DOTALL)
_TOTAL_PATTERN = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_NON_EXPONENT_LETTER_PATTERN = re.compile(r"[^\W\deE]")
_BLANK_CHARACTERS = " \t\n\0\x1a"


@dataclass
class RowBlock:
    """Consecutive rows of the table's columns, with their 1-based numbers in the file."""

    columns: list[pa.Array]
    row_numbers: np.ndarray
    row_lengths: np.ndarray | None = None  # Each row's cell count, if rows can be too short.

    @classmethod
    def from_rows(
        cls, rows: Sequence[NumberedRow], layout: TableLayout, record_lengths: bool = False
    ) -> Self:
        """Transpose `rows` into the columns of `layout`. Empty and absent cells become null."""
        grid_columns = list(zip_longest(*(cells for _, cells in rows), fillvalue=""))
        grid_columns += [("",) * len(rows)] * (layout.grid_width - len(grid_columns))
        columns = [pa.array(grid_columns[index], pa.string()) for index in layout.column_indices]
        return cls(
            [pc.if_else(pc.equal(cells, ""), None, cells) for cells in columns],
            np.array([row_number for row_number, _ in rows], np.int64),
            np.array([len(cells) for _, cells in rows]) if record_lengths else None,
        )

    def drop_rows(self, row_mask: np.ndarray) -> RowBlock:
        """Return the block without the rows where `row_mask` is true."""
        if not row_mask.any():
            return self
        keep_mask = pa.array(~row_mask)
        columns = [cells.filter(keep_mask) for cells in self.columns]
        return RowBlock(columns, self.row_numbers[~row_mask])

    def get_row(self, row_index: int) -> list[str]:
        """Return a row's cells with normalized whitespace, and "" for null."""
        return [normalize_whitespace(cells[row_index].as_py() or "") for cells in self.columns]


class RowFilter:
    """Converts row blocks to frames of data rows, and records what it skips in `notes`.

    `row_noun` precedes a row number in messages.
    """

    def __init__(
        self, layout: TableLayout, notation: Notation, row_noun: Literal["line", "row"]
    ) -> None:
        self.notes: list[str] = []
        if len(layout.header_rows) > 1:
            self.notes.append(f"The header has {len(layout.header_rows)} {row_noun}s.")
        if layout.margin_cells:
            self.notes.append(f"Skipped {format_list(layout.margin_cells)}: outside the table.")
        self._layout, self._notation, self._row_noun = layout, notation, row_noun
        self._last_data_row_number = -1
        self._skipped_by_reason: dict[str, tuple[int, int]] = {}  # First row number, row count.
        self._record_skipped_rows("above the table", np.array(layout.preamble_row_numbers))

    def filter_blocks(self, blocks: Iterable[RowBlock]) -> Iterator[RowBlock]:
        """Yield the data rows of each of `blocks` that has any."""
        # Each block is yielded one iteration late, because only the last can end in a total row.
        pending_block = None
        for block in map(self._drop_non_data_rows, blocks):
            if len(block.row_numbers):
                if pending_block:
                    yield pending_block
                pending_block = block
        if pending_block:
            yield self._drop_total_row(pending_block)
        for reason, (first_row_number, row_count) in sorted(
            self._skipped_by_reason.items(), key=lambda item: item[1]
        ):
            remainder = f" and {row_count - 1:,} more" if row_count > 1 else ""
            self.notes.append(f"Skipped {self._row_noun} {first_row_number}{remainder}: {reason}.")

    def repair_rows(self, block: RowBlock) -> RowBlock:
        """Restore the separators that `split_joined_numbers` finds to be lost."""
        columns, row_indices = split_joined_numbers(block.columns)
        if row_indices:
            numbers = format_list(block.row_numbers[row_indices].tolist(), formatter=str)
            self.notes.append(
                f"Restored a lost separator between two numbers in {self._row_noun} {numbers}."
            )
        return RowBlock(columns, block.row_numbers)

    def build_frame(self, block: RowBlock) -> Frame:
        """Return a block of data rows as a frame that reports their numbers in the file."""
        row_numbers = block.row_numbers
        return Frame.from_columns(
            self._layout.column_names,
            block.columns,
            notation=self._notation,
            locate_row=lambda row_index: f"{self._row_noun} {row_numbers[row_index]}",
        )

    def _drop_non_data_rows(self, block: RowBlock) -> RowBlock:
        if not len(block.row_numbers):
            return block
        skip_mask = np.zeros(len(block.row_numbers), bool)
        for header in self._layout.header_rows:
            skip_mask |= self._find_repeated_header(block, header)
        self._record_skipped_rows("repeated header", block.row_numbers[skip_mask])
        if len(block.columns) > 1:
            empty_mask, single_cell_mask = _find_empty_and_single_cell_rows(block)
            skip_mask |= empty_mask
            skip_mask |= self._find_comments(block, single_cell_mask, skip_mask)
            data_indices = np.flatnonzero(~skip_mask)
            if len(data_indices):
                last_index = data_indices[-1]  # Trailing empty rows are not reported.
                empty_row_numbers = block.row_numbers[:last_index][empty_mask[:last_index]]
                self._record_skipped_rows("empty", empty_row_numbers)
                self._last_data_row_number = block.row_numbers[last_index]
        if block.row_lengths is not None:
            is_short = ~skip_mask & (block.row_lengths <= self._layout.column_indices[-1])
            if is_short.any():
                row_index = is_short.argmax()
                raise build_row_length_error(
                    block.row_numbers[row_index], block.row_lengths[row_index], self._layout
                )
        return block.drop_rows(skip_mask)

    def _find_repeated_header(self, block: RowBlock, header: list[str]) -> np.ndarray:
        header_mask = np.zeros(len(block.row_numbers), bool)
        if len(header) < 2 or not any(header):
            return header_mask
        # For speed, filter on the first byte of one column, preferably with an alphabetic name.
        column_index = max(range(len(header)), key=lambda index: header[index][:1].isalpha())
        name, cells = header[column_index], block.columns[column_index]
        first_bytes = get_first_bytes(cells)
        candidates = np.flatnonzero(
            (first_bytes == ord(" ")) | (first_bytes == (name.encode() or b" ")[0])
        )
        if not len(candidates):
            return header_mask
        candidate_cells = pc.utf8_trim_whitespace(cells.take(candidates))
        for row_index in candidates[to_boolean_mask(pc.equal(candidate_cells, name))]:
            header_mask[row_index] = block.get_row(int(row_index)) == header
        return header_mask

    def _find_comments(
        self, block: RowBlock, single_cell_mask: np.ndarray, skip_mask: np.ndarray
    ) -> np.ndarray:
        """Mark single-cell rows that are `#` comments, code fences or prose apart from data."""
        comment_mask = np.zeros(len(single_cell_mask), bool)
        for row_index in np.flatnonzero(single_cell_mask):
            text = "".join(block.get_row(int(row_index)))
            previous_row_number = block.row_numbers[row_index] - 1
            if row_index:
                follows_data = not (skip_mask[row_index - 1] or comment_mask[row_index - 1])
                follows_data &= block.row_numbers[row_index - 1] == previous_row_number
            else:
                follows_data = self._last_data_row_number in (-1, previous_row_number)
            lacks_separator = block.row_lengths is not None and block.row_lengths[row_index] == 1
            comment_mask[row_index] = (lacks_separator and text.startswith(("#", "```"))) or (
                not follows_data and len(block.columns) > 2 and bool(_PROSE_PATTERN.fullmatch(text))
            )
        self._record_skipped_rows("comment", block.row_numbers[comment_mask])
        return comment_mask

    def _drop_total_row(self, block: RowBlock) -> RowBlock:
        """Drop the last row if it has "Total", an empty cell and otherwise only numbers."""
        first_cell, *other_cells = block.get_row(-1)
        if (
            not _TOTAL_PATTERN.fullmatch(first_cell)
            or all(other_cells)
            or _NON_EXPONENT_LETTER_PATTERN.search("".join(other_cells))
        ):
            return block
        is_only_row = block.row_numbers[-1] == self._layout.first_data_row_number
        if is_only_row or pc.equal(block.columns[0][:-1], first_cell).true_count:
            return block
        self._record_skipped_rows("totals", block.row_numbers[-1:])
        return block.drop_rows(block.row_numbers == block.row_numbers[-1])

    def _record_skipped_rows(self, reason: str, row_numbers: np.ndarray) -> None:
        if len(row_numbers):
            first_number, row_count = self._skipped_by_reason.get(reason, (int(row_numbers[0]), 0))
            self._skipped_by_reason[reason] = first_number, row_count + len(row_numbers)


def build_row_length_error(line_number: int, cell_count: int, layout: TableLayout) -> DataError:
    """Return the error for a line whose `cell_count` differs from that of the table's first row."""
    expected_count = layout.column_indices[-1] + 1
    reference_row = "the header" if layout.header_rows else "the first row"
    is_short = cell_count < expected_count
    remedy = "Add the missing cells" if is_short else "Quote any cell that contains the separator"
    return DataError(
        f"Line {line_number} has {format_count(cell_count, 'cell')}, but {reference_row} has "
        f"{expected_count:,}. {remedy}, or delete the line."
    )


def _find_empty_and_single_cell_rows(block: RowBlock) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the rows with no non-blank cell, and with exactly one."""
    first_column, second_column, *other_columns = block.columns
    filled_counts = _find_filled_cells(first_column).astype(np.int8)
    filled_counts += _find_filled_cells(second_column)
    # A row's count stops at 2, so most columns are never examined.
    undecided_rows = np.flatnonzero(filled_counts < 2)
    for cells in other_columns:
        if not len(undecided_rows):
            break
        filled_counts[undecided_rows] += _find_filled_cells(cells.take(undecided_rows))
        undecided_rows = undecided_rows[filled_counts[undecided_rows] < 2]
    return filled_counts == 0, filled_counts == 1


def _find_filled_cells(cells: pa.Array) -> np.ndarray:
    filled_mask = get_first_bytes(cells) > ord(" ")
    if len(padded_indices := np.flatnonzero(~filled_mask)) > cells.null_count:
        trimmed_cells = pc.ascii_trim(cells.take(padded_indices), _BLANK_CHARACTERS)
        filled_mask[padded_indices] = to_boolean_mask(pc.not_equal(trimmed_cells, ""))
    return filled_mask
