"""Detection of each column's type. It runs once, at fit."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcnn.common.exceptions import DataError
from lcnn.data.cells import (
    get_first_bytes,
    is_string_array,
    match_pattern,
    nullify_missing_tokens,
    sample_cells,
    to_boolean_mask,
    try_cast,
)
from lcnn.data.columns.base import ColumnType, FittedColumn, ParseContext
from lcnn.data.columns.categorical import CategoricalColumn
from lcnn.data.columns.dates import DateColumn
from lcnn.data.columns.numeric import NumericColumn
from lcnn.data.columns.statistics import round_stored_fraction
from lcnn.data.columns.text import TextColumn
from lcnn.data.frame import Frame
from lcnn.data.parallel import map_columns
from lcnn.data.parsing.date_scan import DateScan, has_false_month_matches, is_datetime_array
from lcnn.data.parsing.durations import are_durations
from lcnn.data.parsing.month_names import MONTH_NUMBERS
from lcnn.data.parsing.number_scan import NumberScan, detect_unit, scan_numbers

# Up to this many distinct numbers or dates may be categories.
_MAX_LOW_CARDINALITY = 10
# Up to this many distinct words among many numbers are placeholders, such as `pending`.
_MAX_PLACEHOLDER_COUNT = 3
# More non-numeric cells than this can be a category, such as `other` among the grades 9 to 12.
_MAX_TYPO_COUNT = 4
# With fewer distinct exact numbers, bounds are the names of categories, as in `<30` and `>30`.
_MIN_EXACT_NUMBER_COUNT = 3
_LEADING_WORD = re.compile(r"[^\W\d_]+")
# Nothing, a currency, a quarter, an ISO duration, infinity or a weekday.
_VALUE_PREFIX = re.compile(r"[A-Z]{0,3}|(?i:q|pt?|inf.*|(mon|tue|wed|thu|fri|sat|sun).*)")


class ColumnTypeDetector:
    """Detects the type of every column of `frame`, then fits or converts columns on request.

    Attributes
    ----------
    frame : Frame
        The given frame, with its cells cached.
    columns : list of ColumnType
        The unfitted columns.
    observed_missing_tokens : set of str
        The missing-value tokens found in the numeric and date columns.
    """

    def __init__(self, frame: Frame) -> None:
        column_count = len(frame.column_names)
        cached_cells = [frame.get_cells(column_index) for column_index in range(column_count)]
        self.frame = replace(frame, get_cells=cached_cells.__getitem__)
        self.observed_missing_tokens = set(frame.notation.observed_missing_tokens)
        self._scans: dict[int, NumberScan] = {}
        self.columns = map_columns(self._infer_column_type, column_count, frame.row_count)
        self._context = ParseContext(
            self.frame, dict(enumerate(self.columns)), self.observed_missing_tokens, self._scans
        )

    def fit_column(self, column_index: int) -> FittedColumn:
        """Fit the column. Raise DataError if a cell is invalid for the detected type."""
        fitted = self.columns[column_index].fit(self._context, column_index)
        if fitted.column.is_used:
            missing_fraction = round_stored_fraction(fitted.missing_count / self.frame.row_count)
            fitted.column = replace(fitted.column, missing_fraction=missing_fraction)
        return fitted

    def convert_column(self, column_index: int) -> pa.Array | None:
        """Return a string column as typed Arrow cells, or None if it must remain text."""
        try:
            return self.columns[column_index].convert_cells(self._context, column_index)
        except DataError:
            # A fitted model may be able to parse the column, and `fit_column` reports the cell.
            return None

    def _infer_column_type(self, column_index: int) -> ColumnType:
        cells = self.frame.get_cells(column_index)
        if self.frame.column_names[column_index] in self.frame.declared_text_names:
            return self._create_column(TextColumn, column_index)
        if pa.types.is_duration(cells.type):
            return self._create_column(NumericColumn, column_index, is_duration=True)
        if self.frame.column_names[column_index] in self.frame.declared_numeric_names:
            return self._create_declared_numeric_column(column_index, cells)
        if pa.types.is_dictionary(cells.type) or pa.types.is_boolean(cells.type):
            return self._create_column(CategoricalColumn, column_index)
        if is_string_array(cells):
            return self._infer_string_column_type(column_index, cells)
        column_type = DateColumn if is_datetime_array(cells) else NumericColumn
        return self._create_column(column_type, column_index)

    def _infer_string_column_type(self, column_index: int, cells: pa.Array) -> ColumnType:
        missing_tokens = self.frame.notation.missing_tokens
        sample = sample_cells(cells)
        if len(sample) and try_cast(sample, pa.float64()) is not None:
            return self._confirm_numeric_type(column_index, unit="")

        sample = nullify_missing_tokens(sample, missing_tokens)[0].drop_null()
        if len(sample) < 100 < len(cells):
            sample = sample_cells(nullify_missing_tokens(cells, missing_tokens)[0])
        if _are_words_or_codes(sample):
            return self._create_column(CategoricalColumn, column_index)
        has_digit = match_pattern(sample, r"\pN")
        if _are_words_placeholders(sample, is_word=~has_digit):
            sample = sample.filter(has_digit)  # The frequency of placeholders is irrelevant.
        elif 2 * has_digit.sum() <= len(sample):
            return self._create_column(CategoricalColumn, column_index)

        if scan_numbers(sample, missing_tokens).unparsed_mask.mean() < 0.5:
            return self._confirm_numeric_type(column_index, unit="")
        if are_durations(sample, cells):
            return self._create_column(NumericColumn, column_index, is_duration=True)
        # Dates precede units, because `PM` and `GMT` look like units.
        date_scan = DateScan(sample, missing_tokens, self.frame.notation.date_order)
        if _is_date_sample(sample, date_scan):
            self.observed_missing_tokens.update(date_scan.observed_missing_tokens)
            return self._create_column(DateColumn, column_index)
        if unit := detect_unit(sample):
            return self._confirm_numeric_type(column_index, unit)
        return self._create_column(CategoricalColumn, column_index)

    def _create_declared_numeric_column(self, column_index: int, cells: pa.Array) -> ColumnType:
        """Return a numeric column whatever `cells` are. Its `fit` rejects any that is no number."""
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if not is_string_array(cells):
            return self._create_column(NumericColumn, column_index)
        unit = detect_unit(cells, max_category_count=0)
        self._scans[column_index] = scan_numbers(cells, self.frame.notation.missing_tokens, unit)
        return self._create_column(NumericColumn, column_index, unit=unit)

    def _confirm_numeric_type(self, column_index: int, unit: str) -> ColumnType:
        """Scan all cells of a column whose sample is numeric, as they may be category codes."""
        missing_tokens = self.frame.notation.missing_tokens
        scan = scan_numbers(self.frame.get_cells(column_index), missing_tokens, unit)
        if (
            _has_zero_padded_codes(scan)
            or _are_bounds_categories(scan)
            or not _are_unparsed_cells_errors(scan, unit)
        ):
            return self._create_column(CategoricalColumn, column_index)
        self._scans[column_index] = scan
        self.observed_missing_tokens.update(scan.observed_missing_tokens)
        return self._create_column(NumericColumn, column_index, unit=unit)

    def _create_column(
        self, column_type: type[ColumnType], column_index: int, **fields: Any
    ) -> ColumnType:
        name = self.frame.column_names[column_index]
        return column_type(name, missing_tokens=self.frame.notation.missing_tokens, **fields)


def _are_words_or_codes(sample: pa.Array) -> bool:
    """Return whether all cells start with a word that no number, date or duration starts with.

    This spares most categorical columns the scans, whose patterns take milliseconds to compile.
    """
    texts = sample.unique().to_pylist()
    words = {match[0] if (match := _LEADING_WORD.match(text)) else "" for text in texts}
    return bool(words) and not any(
        word.lower() in MONTH_NUMBERS or _VALUE_PREFIX.fullmatch(word) for word in words
    )


def _is_date_sample(sample: pa.Array, scan: DateScan) -> bool:
    distinct_date_count = len(sample.filter(~scan.unparsed_mask).unique())
    max_unparsed_fraction = 0.75 if distinct_date_count > _MAX_LOW_CARDINALITY else 0.25
    if scan.unparsed_mask.mean() >= max_unparsed_fraction:
        return False
    return not has_false_month_matches(sample, scan.unparsed_mask)


def _has_zero_padded_codes(scan: NumberScan) -> bool:
    """Return whether the cells are codes such as 01234, whose leading zeros are significant."""
    if scan.contains_mark(scan.plain_mark):
        return False
    padded_cells = scan.cells.filter(get_first_bytes(scan.cells) == ord("0")).drop_null()
    padded_cells = padded_cells.filter(pc.not_equal(padded_cells, "0"))
    padded_cells = padded_cells.filter(match_pattern(padded_cells, r"^0\d+$"))
    if not len(padded_cells) or scan.contains_mark(",") or scan.contains_mark("."):
        return False
    # A few padded cells among numbers of varying length, such as the age 05, are numbers.
    lengths = pc.binary_length(scan.cells.drop_null()).to_numpy()
    padded_length = len(padded_cells[0].as_py())
    is_fixed_width = padded_length > 2 and (lengths == padded_length).mean() > 0.8
    return 10 * len(padded_cells) >= len(lengths) or is_fixed_width


def _are_bounds_categories(scan: NumberScan) -> bool:
    if scan.bound_directions is None:
        return False
    exact_cells = scan.cells.filter((scan.bound_directions == 0) & ~scan.unparsed_mask)
    return len(exact_cells.drop_null().unique()) < _MIN_EXACT_NUMBER_COUNT


def _are_unparsed_cells_errors(scan: NumberScan, unit: str) -> bool:
    """Distinguish numbers with invalid cells from categories such as 1, 2, 3+ or ticket codes."""
    cells, unparsed_mask = scan.cells, scan.unparsed_mask
    unparsed_count, present_count = int(unparsed_mask.sum()), len(cells) - cells.null_count
    if unparsed_count <= min(_MAX_TYPO_COUNT, max(1 + (present_count >= 20), present_count / 100)):
        return unparsed_count == 0 or present_count >= 5
    number_cells = cells.filter(~unparsed_mask & to_boolean_mask(cells.is_valid()))
    unparsed_cells = cells.filter(unparsed_mask)
    if len(number_cells.unique()) <= _MAX_LOW_CARDINALITY:
        return False
    are_measurements = bool(unit) or match_pattern(sample_cells(number_cells), "[.,]").mean() > 0.5
    return (
        are_measurements
        or unparsed_count <= present_count / 10
        or len(unparsed_cells.unique()) <= _MAX_PLACEHOLDER_COUNT
    )


def _are_words_placeholders(cells: pa.Array, is_word: np.ndarray) -> bool:
    return (
        len(cells.filter(is_word).unique()) <= _MAX_PLACEHOLDER_COUNT
        and len(cells.filter(~is_word).unique()) > _MAX_LOW_CARDINALITY
    )
